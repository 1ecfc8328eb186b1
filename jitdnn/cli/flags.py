"""The flags that several primitives share, and the spelling of their values."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

import jitdnn as jd
from jitdnn.isa.types import BF16, TYPES

PostOp = str | tuple[Any, ...]

_TYPES = {name: element for element in TYPES for name in (element.name, element.numpy_name)}


class Parser(argparse.ArgumentParser):
    """Raises where argparse would print its usage and exit, so that an error is one line."""

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def add_isa_flag(add: Callable[..., object]) -> None:
    add("--isa", metavar="LEVEL", help="the CPU level to generate for; `jitdnn probe` lists them")


def add_post_ops_flag(add: Callable[..., object]) -> None:
    add("--post-ops", "--post_ops", type=_post_ops, default=(), metavar="LIST", help="as in add,clip:0:6")


def add_product_flags(parser: argparse.ArgumentParser) -> None:
    """The keywords of a sum of products, such as matmul's."""
    add = parser.add_argument_group("types and arithmetic").add_argument
    add(
        "--types",
        "--dt",
        type=_operand_types,
        default="f32",
        metavar="A[:B[:RESULT]]",
        help="f64, f32 (the default), f16, bf16, s32, s8, u8, or numpy's names",
    )
    add("--dtype", type=dtype_named, metavar="TYPE", help="the result's type")
    add("--fpmath", type=str.lower, metavar="MODE", help="strict, bf16, f16 or any: what f32 may round to")
    add("--accumulation", type=str.lower, metavar="MODE", help="strict, or relaxed to allow short f16 sums")
    add_isa_flag(add)

    add = parser.add_argument_group("before and after the sums").add_argument
    add("--zero-point", "--zero_point", type=int, metavar="N", help="subtract N from an integer input")
    add("--scale", type=_scale, metavar="X|per-column", help="multiply the sums")
    add("--bias", action="store_true", help="add one value per column")
    add_post_ops_flag(add)


def result_type(*named: np.dtype[Any] | None) -> np.dtype[Any] | None:
    """That of `--types` or of `--dtype`."""
    if len(results := {dtype for dtype in named if dtype is not None}) > 1:
        raise ValueError("--types and --dtype name different result types")
    return results.pop() if results else None


def spelled(op: PostOp) -> str:
    return op if isinstance(op, str) else ":".join([op[0], *(f"{number:g}" for number in op[1:])])


def dtype_named(name: str) -> np.dtype[Any]:
    element = _TYPES.get(name.strip().lower())
    if element is None:
        choices = ", ".join(element.name for element in TYPES)
        raise argparse.ArgumentTypeError(f"unknown type {name!r}: choose from {choices}, or numpy's names")
    return np.dtype(jd.bfloat16 if element is BF16 else element.numpy_name)


def short_name(dtype: np.dtype[Any]) -> str:
    return _TYPES[dtype.name].name


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _operand_types(text: str) -> tuple[np.dtype[Any], np.dtype[Any], np.dtype[Any] | None]:
    match [dtype_named(name) for name in text.split(":")]:
        case [both]:
            return both, both, None
        case [a, b]:
            return a, b, None
        case [a, b, result]:
            return a, b, result
    raise argparse.ArgumentTypeError(f"{text!r} names more than three types")


def _scale(text: str) -> float | str:
    return "per-column" if text.lower() == "per-column" else _number(text)


def _post_ops(text: str) -> tuple[PostOp, ...]:
    """`add,clip:0:6` is ("add", ("clip", 0.0, 6.0)). The library judges names and parameters."""
    steps = (step.strip().split(":") for step in text.lower().split(","))
    return tuple((name, *map(_number, values)) if values else name for name, *values in steps)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number") from None
