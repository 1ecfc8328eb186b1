"""A flag as data, the flags that stand for the functions' keywords, and the spelling of their values."""

import argparse
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import numpy as np

import jitdnn as jd

PostOp = str | tuple[Any, ...]

_NUMPY_NAMES = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "c128": "complex128",
    "c64": "complex64",
    "s64": "int64",
    "s32": "int32",
    "s16": "int16",
    "s8": "int8",
    "u8": "uint8",
}
_WIDTHS = re.compile(r"[0-9]{1,9}(:[0-9]{1,9})?")
_BETWEEN_POST_OPS = re.compile(r",|(?<!:)\+(?=[a-z])")  # a plus may also be a number's sign


class Parser(argparse.ArgumentParser):
    """Raises where argparse would print its usage and exit, so that an error is one line."""

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


class Flag:
    """An option of the command line and of batch files, which gives a value to the setting `key`."""

    def __init__(
        self,
        usage: str,  # its names, then a word that stands for its value, unless it is a switch
        help: str,
        read: Callable[[str], Any] = str.lower,
        default: Any = None,
        note: str | Callable[[Any], Iterable[str]] | None = None,  # for the title of a case that sets it
        sets: tuple[str, Any] | None = None,  # the key and value, for a switch that stands for another flag
    ) -> None:
        names, _, self.metavar = usage.partition(" ")
        self.names, self.help, self.read, self.default = names.split("|"), help, read, default
        key = self.names[0][2:].replace("-", "_")
        self.names += [f"--{key}"] * ("_" in key)
        self.key = sets[0] if sets else key
        self.switched_on = sets[1] if sets else True
        self._note = (f"{key}={{}}" if self.metavar else key) if note is None else note

    def add_to(self, parser: argparse.ArgumentParser) -> None:
        add = partial(parser.add_argument, *self.names, dest=self.key, default=self.default, help=self.help)
        if self.metavar:
            add(type=self.read, metavar=self.metavar)
        else:
            add(action="store_const", const=self.switched_on)

    def notes(self, value: Any) -> Iterable[str]:
        return self._note(value) if callable(self._note) else [self._note.format(value)]


def checked(convert: Callable[[str], Any], is_valid: Callable[[Any], bool], what: str) -> Callable[..., Any]:
    """A reader of values, which says `what` it wanted."""

    def read(text: str) -> Any:
        with suppress(ValueError):
            if is_valid(value := convert(text)):
                return value
        raise argparse.ArgumentTypeError(f"{text[:80]!r} is not {what}")

    return read


def one_of(*choices: str) -> Callable[..., Any]:
    return checked(str.lower, choices.__contains__, " or ".join(choices))


number = checked(float, lambda _: True, "a number")
integer = checked(int, lambda _: True, "an integer")
positive_integer = checked(int, lambda value: value > 0, "a positive integer")


def short_name(name: str) -> str:
    for short, long in _NUMPY_NAMES.items():
        if name.strip().lower() in (short, long):
            return short
    choices = ", ".join(_NUMPY_NAMES)
    raise argparse.ArgumentTypeError(f"unknown type {name!r}: choose from {choices}, or numpy's names")


def dtype_named(name: str) -> np.dtype[Any]:
    short = short_name(name)
    return np.dtype(jd.bfloat16 if short == "bf16" else _NUMPY_NAMES[short])


def _post_ops(text: str) -> list[PostOp]:
    """`add,clip:0:6` is ["add", ("clip", 0.0, 6.0)]. The library judges names and parameters."""
    steps = (step.strip().split(":") for step in _BETWEEN_POST_OPS.split(text.lower()))
    return [(name, *map(number, values)) if values else name for name, *values in steps]


def _spelled(op: PostOp) -> str:
    return op if isinstance(op, str) else ":".join([op[0], *(f"{value:g}" for value in op[1:])])


def _scale(text: str) -> Any:
    return "per-column" if text.lower() == "per-column" else number(text)


def _widths(text: str) -> list[tuple[int, int]]:
    if not all(map(_WIDTHS.fullmatch, entries := text.split(","))):
        raise argparse.ArgumentTypeError(f"{text[:80]!r} is not a list of widths, such as 0,0,1,2:3")
    return [(int(ends[0]), int(ends[-1])) for ends in (entry.split(":") for entry in entries)]


TYPES = Flag(
    "--types|--dt A[:B...]",
    "one type for all operands, or one for each and then perhaps the result's: "
    "f32 (the default), f64, f16, bf16, s32, s8, u8; for matmul, s16, s64, c64, c128; or numpy's names",
    lambda text: [short_name(name) for name in text.split(":")],
    default=["f32"],
    note="",
)

# A primitive takes each of these whose key is a parameter of its function.
KEYWORD_FLAGS = (
    Flag("--dtype TYPE", "the result's type", short_name, note=""),
    Flag("--ftz", "flush subnormal inputs and results to zero"),
    Flag("--sat", "clamp the result to [0, 1]"),
    Flag("--relu", "clamp the result at 0"),
    Flag("--propagate-nan", "give NaN if either operand is NaN"),
    Flag("--xorsign-abs", "compare magnitudes, and give the result the sign of the product"),
    Flag("--axis N", "the axis to work along; default: the last", integer, -1),
    Flag("--eps X", "what is added to the variance", number),
    Flag("--pad-width LIST", "for all axes, or for each, as in 0,0,1,2:3; default: 1", _widths, [(1, 1)], ""),
    Flag("--fpmath MODE", "strict, bf16, f16 or any: what f32 may round to"),
    Flag("--accumulation MODE", "strict, or relaxed to allow short f16 sums"),
    Flag("--isa LEVEL", "the CPU level to generate for; `jitdnn probe` lists them"),
    Flag("--zero-point N", "subtract N from an integer input", integer),
    Flag("--scale X|per-column", "multiply the sums", _scale),
    Flag("--weight", "multiply by one value per column"),
    Flag("--bias", "add one value per column"),
    Flag("--post-ops|--attr-post-ops LIST", "as in add,clip:0:6", _post_ops, [], partial(map, _spelled)),
)
