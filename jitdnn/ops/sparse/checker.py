"""Checks a compressed matrix's indices in generated code, as the one-call form does on every call."""

from functools import lru_cache

from ...isa.levels import REFERENCE, Level
from ...isa.types import F64, S32
from ...kernels.sparse import check
from ..arrays import Array, Layout, Shape
from ..call import Call, LazyDispatcher
from ..machine import machine
from ..plan import Plan, kernel
from .formats import Parts, as_indices, check_contents, checked

_LONG_CALL_INDICES = 200_000


@lru_cache(1024)
def interned(shape: Shape) -> Shape:
    """The fast entry tells integers apart by identity, so equal shapes must be one object."""
    return shape


def _plan(
    level: Level, index_size: int, pointer_size: int, entries: int, lines: int, limit: int, _: Layout
) -> Plan:
    greatest = min(limit, 1 << 8 * index_size - 1) - 1
    return Plan(
        level,
        kernel(check.generate, level, index_size, pointer_size),
        [[[0, 0, 0, entries, lines, greatest]]],
        lambda: ["checks a sparse operand's indices"],
        is_long=entries + lines > _LONG_CALL_INDICES,
    )


def _no_reference() -> Array:
    raise AssertionError("without generated code, `verify` checks in numpy")


def _bind(given_indices: object, given_indptr: object, shape: Shape, by_rows: bool, out: None) -> Call:
    indices, indptr = as_indices(given_indices, "indices"), as_indices(given_indptr, "indptr")
    if not len(indptr):
        raise ValueError("indptr has length 0, but must at least hold a 0")
    level, limit = machine().best, shape[-1 if by_rows else 0]
    key = level, indices.itemsize, indptr.itemsize, len(indices), len(indptr) - 1, limit
    return Call(level, [indices, indptr], out, (1,), S32, _plan, key, _no_reference, 2)


_is_malformed = LazyDispatcher(_bind, out_at=4)


def verify(parts: Parts) -> None:
    """Checks the indices' values. The arrays' lengths are left to `checked`, which need not be repeated."""
    _, indices, indptr, shape, by_rows = parts
    if machine().best is REFERENCE or _is_malformed.call(indices, indptr, interned(shape), by_rows, None)[0]:
        check_contents(checked(parts, F64))
