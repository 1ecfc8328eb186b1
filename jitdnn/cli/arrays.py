"""Operands to plan with and to test with, and the comparison of results."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .memory import untouched_pages

Array = NDArray[Any]
Shape = tuple[int, ...]

SIGNIFICAND_BITS = {"float64": 53, "float32": 24, "float16": 11, "bfloat16": 8}
SIGNIFICAND_BITS |= {"complex128": 53, "complex64": 24}

_CHUNK = 1 << 18  # elements compared at a time, which bounds the temporaries


@dataclass(frozen=True)
class Tolerance:
    """An element may be off by `absolute + relative * abs(expected)`."""

    absolute: float = 0.0
    relative: float = 0.0

    @classmethod
    def last_place(cls, result: np.dtype[Any], absolute: float = 0.0, relative: float = 0.0) -> Tolerance:
        """One unit of the result's last place, beside any other error."""
        if result.kind in "iu":
            return cls(absolute + 1, relative)
        return cls(absolute, relative + 2.0 ** (1 - SIGNIFICAND_BITS[result.name]))


@dataclass(frozen=True)
class Operand:
    """An array that is yet to be made. Floats are multiples of `bound / 2**bits`, up to `bound` in size."""

    shape: Shape
    dtype: np.dtype[Any]
    bits: int = 8
    bound: float = 2.0
    view: Callable[[Array], Any] = np.asarray  # from the C-contiguous array to what the function is given
    is_written: bool = False
    integer_bits: int = 8

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def placeholder(self) -> Any:
        """Zeros in no memory: a page needs no backing until it is written."""
        try:
            pages = untouched_pages(self.size * self.dtype.itemsize or 1, self.is_written)
        except (OSError, OverflowError):
            raise ValueError(f"an array of shape {self.shape} does not fit in the address space") from None
        return self.view(np.ndarray(self.shape, self.dtype, pages))

    def sample(self, rng: np.random.Generator) -> Any:
        """Random values; for an integer type, any of `integer_bits` bits."""
        if self.dtype.kind in "iu":
            span = 2**self.integer_bits
            low = 0 if self.dtype.kind == "u" else -span // 2
            return self.view(rng.integers(low, low + span, self.shape, self.dtype))
        if self.dtype.kind == "c":
            parts = replace(self, shape=(*self.shape, 2), dtype=np.finfo(self.dtype).dtype, view=np.asarray)
            return self.view(parts.sample(rng).view(self.dtype)[..., 0])
        steps = rng.integers(-(2**self.bits), 2**self.bits, self.shape, np.int32, endpoint=True)
        values = np.empty(self.shape, self.dtype)
        np.multiply(steps, self.bound / 2**self.bits, out=values, casting="unsafe")
        return self.view(values)


def poisoned_like(expected: Array) -> Array:
    """An array that is wrong everywhere, so that an element left unwritten cannot pass."""
    if expected.dtype.kind in "iu":
        return np.asarray(expected ^ 0x40, order="C")
    return np.full(expected.shape, np.nan, expected.dtype)


def mismatch(result: Array, expected: Array, tolerance: Tolerance) -> str | None:
    """How many elements are wrong and which is the first, or None if all are right."""
    count, first = 0, 0
    flat = result.reshape(-1), expected.reshape(-1)
    for start in range(0, expected.size, _CHUNK):
        got, wanted = (values[start : start + _CHUNK] for values in flat)
        if expected.dtype.kind in "iu" and tolerance == Tolerance():  # float64 would lose an int64's low bits
            wrong = got != wanted
        else:
            got, wanted = (
                each.astype(complex if each.dtype.kind == "c" else float) for each in (got, wanted)
            )
            wrong = ~np.isclose(got, wanted, tolerance.relative, tolerance.absolute, equal_nan=True)
        if count == 0:
            first = start + int(wrong.argmax())
        count += int(wrong.sum())
    if count == 0:
        return None
    index = [int(position) for position in np.unravel_index(first, expected.shape)]
    return f"{count} of {expected.size} values differ; {index} is {flat[0][first]}, not {flat[1][first]}"
