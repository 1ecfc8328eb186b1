"""Turns a sparse operand of any format into three compressed arrays, sharing them where it can."""

from __future__ import annotations

from itertools import chain
from operator import index
from typing import Any

import numpy as np

from ....isa.types import F64, Type
from ....ops.op import Shape
from ....ops.sparse.compressed import (
    INDEX_TYPES,
    Compressed,
    check_contents,
    check_range,
    compress,
    index_type,
    line_count,
    spread,
)
from ...arrays import Array, as_array, as_operand, is_untyped, known_type
from ...csr import CSR, Transposed

Parts = tuple[Any, Any, Any, Shape, bool]  # the fields of a `Compressed`, with arrays that are not checked


def _vector(array: Array, what: str) -> Array:
    if array.ndim != 1:
        raise ValueError(f"{what} must have one dimension, not shape {array.shape}")
    return np.ascontiguousarray(array)


def is_whole(data: Array) -> bool:
    """Integers and booleans, which take the dense operand's type once that is known."""
    return data.dtype.kind in "biu"


def _values(value: object, other: Type = F64) -> Array:
    data = as_operand(value, "the sparse matrix's data", other) if is_untyped(value) else as_array(value)
    if not (known_type(data.dtype) or is_whole(data)):
        raise TypeError(
            f"the sparse matrix holds {data.dtype}: cast it to floats, as with .astype(np.float32)"
        )
    return data


def as_indices(value: object, what: str) -> Array:
    array = as_array(value)
    if not array.size:
        array = array.astype(np.int32)
    elif array.dtype not in INDEX_TYPES:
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
    """Without any spare room after `indptr[-1]`. Values that have no type of their own take `other`."""
    data, indices, indptr, shape, by_rows = parts
    data = _vector(_values(data, other), "data")
    return _lines_of(data, as_indices(indices, "indices"), as_indices(indptr, "indptr"), shape, by_rows)


def _lines_of(data: Array, indices: Array, indptr: Array, shape: Shape, by_rows: bool) -> Compressed:
    _same_length(data, indices, "indices")
    if len(indptr) != (wanted := line_count(shape, by_rows) + 1):
        raise ValueError(f"indptr has length {len(indptr)}, but shape {shape} needs {wanted}")
    if 0 <= (entries := indptr[-1]) < len(indices):
        data, indices = data[:entries], indices[:entries]
    return Compressed(data, indices, indptr, shape, by_rows)


def _from_coordinates(matrix: Any, shape: Shape, by_rows: bool) -> Compressed:
    data = _vector(_values(matrix.data), "data")
    rows, columns = as_indices(matrix.row, "row"), as_indices(matrix.col, "col")
    for what, indices, limit in zip(("row", "col"), (rows, columns), (1, *shape)[-2:], strict=True):
        _same_length(data, indices, what)
        check_range(indices, limit, what)
    if by_rows or len(shape) == 1:
        return compress(data, columns, rows, shape, True)
    return compress(data, rows, columns, shape, False)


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
        np.broadcast_to(first.astype(np.int64)[:, None, None] * side + inner, blocks.data.shape).ravel()
        for first, side, inner in ((blocks.lines(), height, down), (blocks.indices, width, across))
    )
    return compress(blocks.data.ravel(), columns, rows, shape, True)


def _from_diagonals(matrix: Any, shape: Shape, by_rows: bool) -> Compressed:
    """Stored zeros are entries, as in scipy's product, though its `tocoo` drops them."""
    matrix = type(matrix)((matrix.data, matrix.offsets), shape)  # checks that each diagonal has an offset
    data, offsets = _values(matrix.data), np.clip(matrix.offsets.astype(np.int64), -shape[0], shape[1])
    firsts = np.maximum(offsets, 0)
    lengths = np.maximum(np.minimum(offsets + shape[0], min(shape[1], data.shape[1])) - firsts, 0)
    diagonals, columns = np.repeat(np.arange(len(offsets)), lengths), spread(firsts, lengths, 1)
    rows = columns - offsets[diagonals]
    indices, lines = (columns, rows) if by_rows else (rows, columns)
    return compress(data[diagonals, columns], indices.astype(index_type(max(shape))), lines, shape, by_rows)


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
    if name == "dia":
        return _from_diagonals(matrix, shape, on_left)
    return _from_coordinates(matrix if name == "coo" else matrix.tocoo(), shape, on_left)
