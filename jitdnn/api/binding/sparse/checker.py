"""Checks a compressed matrix's indices in generated code, as the one-call form does on every call."""

from functools import lru_cache

from ....isa.types import F64
from ....ops.machine import machine
from ....ops.op import Shape
from ....ops.run import Call
from ....ops.sparse.check import IndexCheckOp
from ....ops.sparse.compressed import check_contents
from ...arrays import is_untyped
from ...dispatch import LazyDispatcher
from .formats import Parts, as_indices, checked


@lru_cache(1024)
def interned(shape: Shape) -> Shape:
    """One object for equal shapes, since a repeated call is recognised by its integers' identity."""
    return shape


def _bind(indices: object, indptr: object, shape: Shape, by_rows: bool, out: None) -> Call:
    inputs = as_indices(indices, "indices"), as_indices(indptr, "indptr")
    return Call(IndexCheckOp(shape[-1 if by_rows else 0]), inputs, out, machine().best, 1)


_is_malformed = LazyDispatcher(_bind, out_at=4)


def _passes(parts: Parts) -> bool:
    _, indices, indptr, shape, by_rows = parts
    return not _is_malformed.call(indices, indptr, interned(shape), by_rows, None)[0]


def verified(parts: Parts) -> Parts:
    """Checks the indices' values, and cuts off any spare room after `indptr[-1]`.

    The arrays' lengths are left to `checked`, which a repeated call skips.
    """
    if _passes(parts):
        return parts
    matrix = checked(parts, F64)
    if not _passes(matrix):
        check_contents(matrix)
    return (parts[0][: len(matrix.data)] if is_untyped(parts[0]) else matrix.data, *matrix[1:])
