"""Checks `post_ops` and the arrays that go with them."""

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import NamedTuple

from ..isa.types import F32, F64, Type
from .arrays import Array, Traced, as_real, converted, known_type

PostOps = Sequence[str | Sequence[str | float]]

MAX_POST_OPS = 32
_PARAMETERS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh", "exp", "hardswish"), ()),
    "leaky_relu": ("slope",),
    "clip": ("low", "high"),
    "linear": ("scale", "shift"),
    "add": (),
    "mul": (),
}


class PostOp(NamedTuple):
    name: str
    parameters: tuple[float, ...] = ()

    def __str__(self) -> str:
        return ":".join([self.name, *(f"{parameter:g}" for parameter in self.parameters)])


def parse_post_ops(post_ops: object) -> tuple[PostOp, ...]:
    if post_ops is None:
        return ()
    if not isinstance(post_ops, list | tuple):
        raise ValueError(f"post_ops must be a list, such as ['relu'], not {post_ops!r}")
    if len(post_ops) > MAX_POST_OPS:
        raise ValueError(f"post_ops has {len(post_ops)} entries, and the limit is {MAX_POST_OPS}")
    return tuple(map(_parse, post_ops))


def _parse(entry: object) -> PostOp:
    name, *values = entry if isinstance(entry, list | tuple) and entry else [entry]
    if not isinstance(name, str) or name not in _PARAMETERS:
        raise ValueError(f"unknown post-op {entry!r} in post_ops: choose from {', '.join(_PARAMETERS)}")
    names, numbers = _PARAMETERS[name], tuple(map(_number, values))
    if len(numbers) != len(names) or any(map(math.isnan, numbers)):
        form = f"({', '.join([repr(name), *names])}), with numbers" if names else repr(name)
        raise ValueError(f"post-op {entry!r} in post_ops must be written {form}")
    if name == "clip" and numbers[0] > numbers[1]:
        raise ValueError(f"post-op {entry!r} in post_ops has its low bound above its high one")
    return PostOp(name, numbers)


def _number(value: object) -> float:
    """NaN for anything but one real number. -0 becomes +0, as the caches cannot tell them apart."""
    if isinstance(value, Traced):
        return float(value)  # which explains why it cannot be one
    try:
        if isinstance(value, Real):
            return float(value) + 0.0
        array = as_real(value, "a parameter")
    except (TypeError, ValueError, OverflowError):
        return math.nan
    return math.nan if array.ndim else float(array) + 0.0


def post_arguments(
    chain: Sequence[PostOp], post_args: object, read: Callable[[object, str], Array] = as_real
) -> list[Array]:
    if post_args is None:
        post_args = ()
    if not isinstance(post_args, list | tuple):
        raise ValueError(f"post_args must be a list of arrays, not {type(post_args).__name__}")
    wanted = sum([op.name in ("add", "mul") for op in chain])
    if len(post_args) != wanted:
        raise ValueError(f"post_args has {len(post_args)} arrays, but post_ops has {wanted} 'add' or 'mul'")
    return [read(value, f"post_args[{index}]") for index, value in enumerate(post_args)]


def loadable(array: Array, lanes: Type, what: str) -> Array:
    """`array` in a type that a kernel can load into such lanes. Most need no copy."""
    element = known_type(array.dtype)
    if element is None or (element is F64 and lanes is F32):
        return converted(array, lanes, what)
    return array
