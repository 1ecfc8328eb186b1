"""Operands to plan with and to test with, and the comparison of results."""

from __future__ import annotations

import math
import mmap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
Make = Callable[[Shape, np.dtype[Any]], Array]  # a placeholder, or a sample

SIGNIFICAND_BITS = {"float64": 53, "float32": 24, "float16": 11, "bfloat16": 8}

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


def placeholder(shape: Shape, dtype: np.dtype[Any], is_writable: bool = False) -> Array:
    """A C-contiguous array of zeros in no memory: a page needs no backing until it is written."""
    size = math.prod(shape) * dtype.itemsize
    try:
        access = mmap.PROT_READ | mmap.PROT_WRITE * is_writable
        pages = mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE, prot=access)
    except (OSError, OverflowError):
        raise ValueError(f"an array of shape {shape} does not fit in the address space") from None
    return np.ndarray(shape, dtype, pages)


def sample(rng: np.random.Generator, shape: Shape, dtype: np.dtype[Any], bits: int, bound: float) -> Array:
    """Random multiples of `bound / 2**bits` up to `bound` in size; or any 8-bit values of an integer type."""
    if dtype.kind in "iu":
        low = 0 if dtype.kind == "u" else -128
        return rng.integers(low, low + 256, shape, dtype)
    steps = rng.integers(-(2**bits), 2**bits, shape, np.int32, endpoint=True)
    values = np.empty(shape, dtype)
    np.multiply(steps, bound / 2**bits, out=values, casting="unsafe")
    return values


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
        got, wanted = (values[start : start + _CHUNK].astype(np.float64) for values in flat)
        wrong = ~np.isclose(got, wanted, tolerance.relative, tolerance.absolute, equal_nan=True)
        if count == 0:
            first = start + int(wrong.argmax())
        count += int(wrong.sum())
    if count == 0:
        return None
    index = [int(position) for position in np.unravel_index(first, expected.shape)]
    return f"{count} of {expected.size} values differ; {index} is {flat[0][first]}, not {flat[1][first]}"
