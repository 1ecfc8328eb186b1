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
    Shape,
    as_operand,
    as_out,
    element_type,
    is_untyped,
    numpy_type,
    result_type,
)
from ..call import Call, LazyDispatcher
from ..machine import machine
from ..matmul_planner import Shapes
from ..options import Options, default_type
from ..precision import sum_type
from .checker import interned, verify
from .constant import ConstantSparse
from .csr import is_sparse
from .formats import Compressed, compressed
from .planner import Product, plan_compressed


def _operands(a: object, b: object) -> tuple[Compressed, Array, bool]:
    """The sparse operand, checked; the dense one; and whether the sparse one is on the left."""
    on_left = is_sparse(a)
    sparse, other, name = (a, b, "b") if on_left else (b, a, "a")
    if on_left and is_sparse(other):
        raise TypeError("a and b are both sparse: make one of them dense, as with .toarray()")
    dense = as_operand(other, name, F64)
    if (element := element_type(dense.dtype, name)).integer:
        raise TypeError(f"cannot multiply a sparse matrix by {element.numpy_name}: cast {name} to float32")
    if isinstance(sparse, ConstantSparse):
        matrix = sparse.matrix
    else:
        matrix = compressed(sparse, element, on_left)
        verify(matrix)
    return matrix, as_operand(other, name, matrix.type) if is_untyped(other) else dense, on_left


def bind_sparse(options: Options, a: object, b: object, out: object, post_args: object) -> Call:
    constant = next((value for value in (a, b) if isinstance(value, ConstantSparse)), None)
    return _bind(options, *_operands(a, b), out, post_args, constant)


def _bind(
    options: Options,
    matrix: Compressed,
    dense: Array,
    on_left: bool,
    out: object,
    post_args: object,
    constant: ConstantSparse | None = None,
) -> Call:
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
    if constant and not product.is_empty:
        buffer, planner, key = constant.prepared(product, Layout.contiguous(stored, shapes.result))
        inputs = [buffer, dense]
    else:
        is_too_tall = not by_rows and matrix.limit > most_scattered_rows(machine().target(level), sums.size)
        data, indices, indptr, *_ = matrix.flipped() if is_too_tall else matrix
        storage = Storage(matrix.type, indices.itemsize, indptr.itemsize)
        planner, key = plan_compressed, (product, storage, len(data), by_rows or is_too_tall)
        inputs = [data, indices, indptr, dense]
    return Call(level, [*inputs, *sides], result, shapes.result, stored, planner, key, compute, len(inputs))


def _bind_arrays(
    out: object, arrays: tuple[Array, Array, Array, Shape, bool], dense: Array, on_left: bool, *options: Any
) -> Call:
    post_args, *parsed = options
    return _bind(Options.parse(*parsed), Compressed(*arrays), dense, on_left, out, post_args)


_on_arrays = LazyDispatcher(_bind_arrays, out_at=0)


def multiply_once(a: object, b: object, out: object, *options: object) -> Array:
    """`matmul`, with the sparse operand checked and then taken apart into what the fast entry knows."""
    (data, indices, indptr, shape, by_rows), dense, on_left = _operands(a, b)
    return _on_arrays.call(out, (data, indices, indptr, interned(shape), by_rows), dense, on_left, *options)
