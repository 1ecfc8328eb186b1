"""Turns a sparse operand of any format into three compressed arrays, sharing them where it can."""

from __future__ import annotations

from itertools import chain
from operator import index
from typing import Any, NamedTuple

import numpy as np

from ...isa.types import F64, Type
from ..arrays import Array, Shape, as_array, as_operand, is_untyped, known_type
from .csr import CSR, Transposed

_INDEX_TYPES = np.dtype(np.int32), np.dtype(np.int64)

Parts = tuple[Any, Any, Any, Shape, bool]  # the fields of a `Compressed`, with arrays that are not checked


class Compressed(NamedTuple):
    """A *line* is a row, or a column if not `by_rows`. Types and lengths are checked, but not contents."""

    data: Array
    indices: Array
    indptr: Array
    shape: Shape  # as the caller sees it: a vector is stored as one line
    by_rows: bool

    @property
    def type(self) -> Type:
        element = known_type(self.data.dtype)
        assert element
        return element

    @property
    def limit(self) -> int:
        """The length of a line, which every index is below."""
        return self.shape[-1 if self.by_rows else 0]

    def lines(self) -> Array:
        """Each entry's line."""
        return np.repeat(
            np.arange(len(self.indptr) - 1, dtype=index_type(len(self.indptr))), np.diff(self.indptr)
        )

    def lines_are_outputs(self, on_left: bool) -> bool:
        """Whether a line is summed over, so that it gives one row or column of the product."""
        return len(self.shape) == 1 or self.by_rows == on_left

    def flipped(self) -> Compressed:
        """Compressed along its other axis, with sorted indices. It must have been checked."""
        return _compress(self.data, self.lines(), self.indices, self.shape, not self.by_rows)

    def sorted(self) -> Compressed:
        """With ascending indices in each line. It must have been checked."""
        lines = self.lines()
        if not np.any((self.indices[1:] < self.indices[:-1]) & (lines[1:] == lines[:-1])):
            return self
        order = stable_order(lines, self.indices)
        return self._replace(data=self.data[order], indices=self.indices[order])


def index_type(count: int) -> np.dtype[Any]:
    return _INDEX_TYPES[count >= 2**31]


def stable_order(*keys: Array) -> Array:
    """Sorts by the first key, then the next. In linear time: numpy sorts 16-bit digits by counting."""
    digits = [
        (key >> shift if shift else key).astype(np.uint16)
        for key in reversed(keys)
        for shift in range(0, int(key.max(initial=0)).bit_length(), 16)
    ]
    return np.lexsort(digits) if digits else np.arange(len(keys[0]))


def _line_count(shape: Shape, by_rows: bool) -> int:
    return shape[0 if by_rows else 1] if len(shape) > 1 else 1


def _compress(data: Array, indices: Array, lines: Array, shape: Shape, by_rows: bool) -> Compressed:
    count = _line_count(shape, by_rows)
    indptr = np.zeros(count + 1, np.int64)
    np.cumsum(np.bincount(lines, minlength=count), out=indptr[1:])
    if np.any(lines[1:] < lines[:-1]):
        order = stable_order(lines)
        data, indices = data[order], indices[order]
    return Compressed(data, indices, indptr, shape, by_rows)


def _vector(array: Array, what: str) -> Array:
    if array.ndim != 1:
        raise ValueError(f"{what} must have one dimension, not shape {array.shape}")
    return np.ascontiguousarray(array)


def _values(value: object, other: Type = F64) -> Array:
    data = as_operand(value, "the sparse matrix's data", other) if is_untyped(value) else as_array(value)
    if (element := known_type(data.dtype)) is None or element.integer:
        raise TypeError(
            f"the sparse matrix holds {data.dtype}: cast it to floats, as with .astype(np.float32)"
        )
    return data


def as_indices(value: object, what: str) -> Array:
    array = as_array(value)
    if not array.size:
        array = array.astype(np.int32)
    elif array.dtype not in _INDEX_TYPES:
        raise TypeError(f"{what} has type {array.dtype}: cast it to int32 or int64")
    return _vector(array, what)


def _shape(value: Any) -> Shape:
    try:
        shape = tuple(map(index, value))
    except TypeError:
        shape = ()
    if len(shape) not in (1, 2) or min(shape) < 0 or max(shape) >= 2**62:
        raise ValueError(f"a sparse matrix's shape must be one or two lengths, not {value!r}")
    return shape


def _same_length(data: Array, indices: Array, what: str) -> None:
    if len(data) != len(indices):
        raise ValueError(f"the sparse matrix has {len(data)} values in data, but {len(indices)} in {what}")


def checked(parts: Parts, other: Type) -> Compressed:
    """Values that have no type of their own take `other`."""
    data, indices, indptr, shape, by_rows = parts
    data = _vector(_values(data, other), "data")
    return _lines_of(data, as_indices(indices, "indices"), as_indices(indptr, "indptr"), shape, by_rows)


def _lines_of(data: Array, indices: Array, indptr: Array, shape: Shape, by_rows: bool) -> Compressed:
    _same_length(data, indices, "indices")
    if len(indptr) != (wanted := _line_count(shape, by_rows) + 1):
        raise ValueError(f"indptr has length {len(indptr)}, but shape {shape} needs {wanted}")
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


def _from_coordinates(matrix: Any, shape: Shape, by_rows: bool) -> Compressed:
    data = _vector(_values(matrix.data), "data")
    rows, columns = as_indices(matrix.row, "row"), as_indices(matrix.col, "col")
    for what, indices, limit in zip(("row", "col"), (rows, columns), (1, *shape)[-2:], strict=True):
        _same_length(data, indices, what)
        check_range(indices, limit, what)
    if by_rows or len(shape) == 1:
        return _compress(data, columns, rows, shape, True)
    return _compress(data, rows, columns, shape, False)


def _from_blocks(matrix: Any, shape: Shape) -> Compressed:
    data = _values(matrix.data)
    if data.ndim != 3 or not all(side and length % side == 0 for length, side in zip(shape, data.shape[1:])):  # noqa: B905
        raise ValueError(f"blocks of shape {data.shape[1:]} do not tile a sparse matrix of shape {shape}")
    _, height, width = data.shape
    indices, indptr = as_indices(matrix.indices, "indices"), as_indices(matrix.indptr, "indptr")
    blocks = _lines_of(data, indices, indptr, (shape[0] // height, shape[1] // width), True)
    check_contents(blocks)
    down, across = np.arange(height)[:, None], np.arange(width)
    rows, columns = (
        np.broadcast_to(first.astype(np.int64)[:, None, None] * side + inner, data.shape).ravel()
        for first, side, inner in ((blocks.lines(), height, down), (blocks.indices, width, across))
    )
    return _compress(data.ravel(), columns, rows, shape, True)


def _from_lists(matrix: Any, shape: Shape) -> Parts:
    lengths = list(map(len, matrix.rows))
    if lengths != list(map(len, matrix.data)):
        raise ValueError("the sparse matrix's lists in rows and in data differ in length")
    data = np.fromiter(chain.from_iterable(matrix.data), matrix.dtype)
    return data, np.array(list(chain.from_iterable(matrix.rows))), np.cumsum([0, *lengths]), shape, True


def parts_of(matrix: Any, on_left: bool) -> Parts:
    """scipy's own conversions trust the indices, so most formats are converted here."""
    if isinstance(matrix, Transposed):
        data, indices, indptr, shape, _ = parts_of(matrix.T, not on_left)
        return data, indices, indptr, shape[::-1], len(shape) == 1
    shape, name = _shape(matrix.shape), "csr" if isinstance(matrix, CSR) else matrix.format
    if name in ("csr", "csc"):
        return matrix.data, matrix.indices, matrix.indptr, shape, name == "csr"
    if name == "bsr":
        return _from_blocks(matrix, shape)
    if name == "lil":
        return _from_lists(matrix, shape)
    if name == "dia":  # the constructor checks that each diagonal has an offset
        matrix = type(matrix)((matrix.data, matrix.offsets), shape)
    return _from_coordinates(matrix if name == "coo" else matrix.tocoo(), shape, on_left)
