"""Symbolic sizes where they stand in slices, and inside other values."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from ..kernels.symbolic import Size, is_symbolic, now

_N = TypeVar("_N")


def as_size(number: Any) -> Any:
    """As `operator.index`, but a size stays one."""
    return number if isinstance(number, Size) else operator.index(number)


def selected(length: int, part: slice) -> tuple[int, int, int]:
    """The start, the count and the step of a slice of an axis."""
    if not is_symbolic((length, part.start, part.stop)):
        chosen = range(length)[part]
        return chosen.start, len(chosen), chosen.step
    step = range(0)[:: part.step].step
    ends = (0, length) if step > 0 else (length - 1, -1)

    def place(given: Any, default: int) -> int:
        if given is None:
            return default
        index = as_size(given)
        low, high = ends[:: 1 if step > 0 else -1]
        inside: int = min(max(index + length if index < 0 else index, low), high)
        return inside

    start, stop = map(place, (part.start, part.stop), ends)
    return start, max(-((start - stop) // step), 0), step


def parts_of(value: Any) -> tuple[Callable[[Any], Any], Sequence[Any]]:
    """What might hold sizes, and a function that makes such a value from a tuple of others."""
    kind: Any = type(value)
    if isinstance(value, tuple):
        return tuple if kind is tuple else partial(tuple.__new__, kind), value
    if kind is list:
        return list, value
    if kind is partial:
        return lambda parts: partial(*parts, **value.keywords), (value.func, *value.args)
    if hasattr(kind, "__dataclass_fields__") and kind.__dataclass_params__.frozen:
        return lambda parts: kind(*parts), [getattr(value, field.name) for field in dataclasses.fields(value)]
    return tuple, ()


def replaced(value: _N, number: Callable[[Size], int]) -> _N:
    """With a number in place of each size in it."""
    if isinstance(value, Size):
        return number(value)  # type: ignore[return-value]
    make, parts = parts_of(value)
    new = tuple([each if type(each) is int else replaced(each, number) for each in parts])
    return value if all(map(operator.is_, parts, new)) else make(new)


def as_now(value: _N) -> _N:
    return replaced(value, now)  # type: ignore[arg-type]
