"""A sparse matrix as three compressed arrays, and the index arithmetic that preparing one takes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...reference.cast import Array
from ..op import Shape

INDEX_TYPES = np.dtype(np.int32), np.dtype(np.int64)


class Compressed(NamedTuple):
    """A *line* is a row, or a column if not `by_rows`. Types and lengths are checked, but not contents."""

    data: Array
    indices: Array
    indptr: Array
    shape: Shape  # as the caller sees it: a vector is stored as one line
    by_rows: bool

    @property
    def limit(self) -> int:
        """The length of a line, which every index is below."""
        return self.shape[-1 if self.by_rows else 0]

    def lines(self) -> Array:
        """Each entry's line."""
        indptr, dtype = self.indptr, index_type(len(self.indptr))
        if 2 * len(self.indices) < len(indptr):  # the same, without an array of all the lines
            entries = np.arange(len(self.indices), dtype=indptr.dtype)
            return (np.searchsorted(indptr, entries, "right") - 1).astype(dtype)
        return np.repeat(np.arange(len(indptr) - 1, dtype=dtype), np.diff(indptr))

    def lines_are_outputs(self, on_left: bool) -> bool:
        """Whether a line is summed over, so that it gives one row or column of the product."""
        return len(self.shape) == 1 or self.by_rows == on_left

    def flipped(self) -> Compressed:
        """Compressed along its other axis, with sorted indices. It must have been checked."""
        return compress(self.data, self.lines(), self.indices, self.shape, not self.by_rows)


def index_type(count: int) -> np.dtype[Any]:
    return INDEX_TYPES[count >= 2**31]


def stable_order(*keys: Array) -> Array:
    """Sorts by the first key, then the next. In linear time: numpy sorts 16-bit digits by counting."""
    digits = [
        (key >> shift if shift else key).astype(np.uint16)
        for key in reversed(keys)
        for shift in range(0, int(key.max(initial=0)).bit_length(), 16)
    ]
    return np.lexsort(digits) if digits else np.arange(len(keys[0]))


def spread(starts: Array, lengths: Array, strides: Array | int) -> Array:
    """start + stride * arange(length) for each of the three, one after another."""
    places = np.arange(lengths.sum())
    places *= strides if isinstance(strides, int) else np.repeat(strides, lengths)
    places += np.repeat(starts - (np.cumsum(lengths) - lengths) * strides, lengths)
    return places


def line_count(shape: Shape, by_rows: bool) -> int:
    return shape[0 if by_rows else 1] if len(shape) > 1 else 1


def compress(data: Array, indices: Array, lines: Array, shape: Shape, by_rows: bool) -> Compressed:
    count = line_count(shape, by_rows)
    indptr = np.zeros(count + 1, np.int64)
    np.cumsum(np.bincount(lines, minlength=count), out=indptr[1:])
    if np.any(lines[1:] < lines[:-1]):
        order = stable_order(lines)
        data, indices = data[order], indices[order]
    return Compressed(data, indices, indptr, shape, by_rows)


def check_range(indices: Array, limit: int, what: str) -> None:
    if indices.size and (indices.min() < 0 or indices.max() >= limit):
        place = np.argmax((indices < 0) | (indices >= limit))
        raise ValueError(f"{what}[{place}] is {indices[place]}, which is out of range for an axis of {limit}")


def check_contents(matrix: Compressed) -> None:
    """In numpy, and with the details of what is wrong."""
    indptr = matrix.indptr
    if indptr[0] != 0:
        raise ValueError(f"indptr must start at 0, not {indptr[0]}")
    if (falls := np.flatnonzero(indptr[1:] < indptr[:-1])).size:
        place = falls[0] + 1
        raise ValueError(
            f"indptr must not decrease, but indptr[{place}] is {indptr[place]}, after {indptr[place - 1]}"
        )
    if indptr[-1] != len(matrix.indices):
        raise ValueError(f"indptr ends at {indptr[-1]}, but there are {len(matrix.indices)} indices")
    check_range(matrix.indices, matrix.limit, "indices")
