"""The product of a sparse operand and a dense one, as a `Call`."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from ... import reference
from ...isa.levels import REFERENCE
from ...isa.types import F64
from ...kernels.sparse.compressed import Storage
from ...kernels.sparse.schedule import most_scattered_rows
from ..arrays import (
    Array,
    Layout,
    as_operand,
    as_out,
    element_type,
    is_untyped,
    numpy_type,
    result_type,
)
from ..call import Call, LazyDispatcher
from ..machine import machine
from ..matmul.planner import Shapes
from ..options import Options, default_type
from ..precision import sum_type
from .checker import interned, verify
from .constant import ConstantSparse
from .csr import is_sparse
from .formats import Compressed, Parts, checked, parts_of
from .planner import Product, plan_compressed


def _sides(a: object, b: object) -> tuple[object, object, bool]:
    """The sparse operand, the dense one, and whether the sparse one is on the left."""
    return (a, b, True) if is_sparse(a) else (b, a, False)


def _operands(sparse: Parts | ConstantSparse, other: object, on_left: bool) -> tuple[Compressed, Array]:
    if is_sparse(other):
        raise TypeError("a and b are both sparse: make one of them dense, as with .toarray()")
    name = "b" if on_left else "a"
    dense = as_operand(other, name, F64)
    if (element := element_type(dense.dtype, name)).integer:
        raise TypeError(f"cannot multiply a sparse matrix by {element.numpy_name}: cast {name} to float32")
    matrix = sparse.beside(element) if isinstance(sparse, ConstantSparse) else checked(sparse, element)
    return matrix, as_operand(other, name, matrix.type) if is_untyped(other) else dense


def bind_sparse(options: Options, a: object, b: object, out: object, post_args: object) -> Call:
    sparse, other, on_left = _sides(a, b)
    if not isinstance(sparse, ConstantSparse):
        verify(sparse := parts_of(sparse, on_left))
    return _bind(options, sparse, other, on_left, out, post_args)


def _bind(
    options: Options,
    sparse: Parts | ConstantSparse,
    other: object,
    on_left: bool,
    out: object,
    post_args: object,
) -> Call:
    """The sparse operand's indices have been verified."""
    matrix, dense = _operands(sparse, other, on_left)
    types = matrix.type, Layout.of(dense).type
    sums, level = sum_type(*types), options.precision.level
    shapes = Shapes.of(matrix.shape, dense.shape) if on_left else Shapes.of(dense.shape, matrix.shape)
    options.check_columns(shapes.n)
    chain, sides = options.chain(types[not on_left], sums, shapes.result, post_args)
    result = None if out is None else as_out(out, shapes.result)
    stored = result_type(result, options.dtype, default_type(*types, chain, sides))
    by_rows = matrix.lines_are_outputs(on_left)

    def compute() -> Array:
        outputs, inputs = (matrix.lines(), matrix.indices)[:: 1 if by_rows else -1]
        m = shapes.m if on_left else shapes.n
        exact = reference.sparse_product(matrix.data, outputs, inputs, m, dense, on_left)
        steps = [(op.name, *op.parameters) for op in chain]
        return reference.finish_sums(
            exact.reshape(shapes.result), numpy_type(sums), steps, sides, numpy_type(stored)
        )

    if level is REFERENCE:
        return Call(level, (), result, shapes.result, stored, plan_compressed, (), compute, 0)
    layouts = tuple(map(Layout.of, (dense, *sides)))
    product = Product(level, options.threads, sums, chain, shapes, on_left, layouts)
    key: tuple[Hashable, ...]
    if isinstance(sparse, ConstantSparse) and not product.is_empty:
        buffer, planner, key = sparse.prepared(matrix, product, Layout.contiguous(stored, shapes.result))
        inputs = [buffer, dense]
    else:
        is_too_tall = not by_rows and matrix.limit > most_scattered_rows(machine().target(level), sums.size)
        data, indices, indptr, *_ = matrix.flipped() if is_too_tall else matrix
        storage = Storage(matrix.type, indices.itemsize, indptr.itemsize)
        planner, key = plan_compressed, (product, storage, len(data), by_rows or is_too_tall)
        inputs = [data, indices, indptr, dense]
    return Call(level, [*inputs, *sides], result, shapes.result, stored, planner, key, compute, len(inputs))


def _bind_parts(out: object, parts: Parts, other: object, on_left: bool, *options: Any) -> Call:
    post_args, *parsed = options
    return _bind(Options.parse(*parsed), parts, other, on_left, out, post_args)


_on_parts = LazyDispatcher(_bind_parts, out_at=0)


def multiply_once(a: object, b: object, out: object, *options: object) -> Array:
    """`matmul`, with the sparse operand taken apart into what the fast entry knows.

    A repeated call is thus two builtins: one checks the indices, and one multiplies.
    """
    sparse, other, on_left = _sides(a, b)
    data, indices, indptr, shape, by_rows = parts = parts_of(sparse, on_left)
    verify(parts)
    return _on_parts.call(out, (data, indices, indptr, interned(shape), by_rows), other, on_left, *options)
