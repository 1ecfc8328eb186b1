"""A list of post-ops as one expression."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import NamedTuple

from ...isa.types import F32, Type
from ...kernels.expr.node import Expr, apply, at_least, at_most, fma, read, select
from ..postops import PostOp

_WITH_PARAMETERS: dict[str, Callable[..., Expr]] = {
    "relu": lambda x: at_least(x, 0),
    "leaky_relu": lambda x, slope: select(x < 0, x * slope, x),
    "clip": lambda x, low, high: at_most(at_least(x, low), high),
    "linear": fma,
}


class Chain(NamedTuple):
    root: Expr
    arrays: tuple[Type, ...]  # the lanes that each is read into
    words: str


def is_whole(step: PostOp) -> bool:
    """Whether a step that takes no array keeps integers whole."""
    return step.name in ("relu", "clip") and all(
        math.isinf(each) or each % 1 == 0 for each in step.parameters
    )


@lru_cache(512)
def chain_of(
    key: Hashable,
    start: Type,
    steps: tuple[PostOp, ...],
    integer_arrays: tuple[bool, ...],
    multiplies_whole: bool = False,
) -> Chain:
    """It starts from the operand `key`. The arrays of "add" and "mul" are numbered from 0, or else after it.

    Integers stay whole, and wrap around, until the first step that is not whole. That one makes them float32.
    """
    x, first, arrays = read(key, start), key + 1 if isinstance(key, int) else 0, list[Type]()
    for step in steps:
        name, parameters = step
        has_whole_form = name == "add" or (name == "mul" and multiplies_whole)
        stays_whole = integer_arrays[len(arrays)] if has_whole_form else is_whole(step)
        x = x.convert(F32) if x.type.integer and not stays_whole else x
        if name in ("add", "mul"):
            x = apply(name, x, read(first + len(arrays), x.type))
            arrays.append(x.type)
        else:
            x = _WITH_PARAMETERS[name](x, *parameters) if name in _WITH_PARAMETERS else apply(name, x)
    return Chain(x, tuple(arrays), ", ".join(map(str, steps)))
