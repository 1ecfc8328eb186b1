"""The product of a sparse operand and a dense one, as a `Call`."""

from __future__ import annotations

import math

from ... import reference
from ...isa.levels import REFERENCE
from ...isa.types import F64
from ...kernels.sparse import schedule
from ...kernels.sparse.compressed import Storage
from ...kernels.sparse.problem import Blocking
from ...runtime.cache import Cache
from ..arrays import Array, Layout, as_operand, as_out, is_untyped, numpy_type, result_type
from ..call import Call
from ..machine import machine
from ..matmul_planner import Shapes
from ..options import Options, default_type
from ..precision import sum_type
from .analysis import profile
from .checker import verify
from .csr import Prepared, is_sparse
from .formats import Compressed, compressed
from .layout import Contents, lay_out
from .planner import Product, plan_compressed, plan_stream

_LAYOUTS_KEPT = 4  # each holds all the entries, and suits some widths of the dense operand


class ConstantSparse(Prepared):
    """A checked copy of a sparse operand. It is laid out when the dense operand's shape is first seen."""

    def __init__(self, options: Options, value: object, on_left: bool) -> None:
        matrix = compressed(value, F64, on_left)
        if not on_left:
            options.check_columns(matrix.shape[1] if len(matrix.shape) > 1 else 1)
        matrix = Compressed(*(array.copy() for array in matrix[:3]), *matrix[3:])
        verify(matrix)
        self.matrix = matrix.sorted() if matrix.lines_are_outputs(on_left) else matrix.flipped()
        self.profile = profile(self.matrix)
        self._layouts: Cache[tuple[Array, Contents]] = Cache(_LAYOUTS_KEPT)

    def laid_out(self, blocking: Blocking, parts: int) -> tuple[Array, Contents]:
        key = blocking.sums, blocking.height, blocking.depth or self.matrix.limit, blocking.panel, parts
        return self._layouts.get(key, lambda: lay_out(self.matrix, blocking, parts))


def operands(a: object, b: object) -> tuple[Compressed | ConstantSparse, Array, bool]:
    """The sparse operand, checked; the dense one; and whether the sparse one is on the left."""
    on_left, on_right = is_sparse(a), is_sparse(b)
    if on_left and on_right:
        raise TypeError("a and b are both sparse: make one of them dense, as with .toarray()")
    sparse, value, name = (a, b, "b") if on_left else (b, a, "a")
    dense = as_operand(value, name, F64)
    if not isinstance(sparse, ConstantSparse):
        sparse = compressed(sparse, Layout.of(dense).type, on_left)
        verify(sparse)
    if is_untyped(value):
        dense = as_operand(
            value, name, (sparse.matrix if isinstance(sparse, ConstantSparse) else sparse).type
        )
    return sparse, dense, on_left


def bind_sparse(
    options: Options,
    sparse: Compressed | ConstantSparse,
    dense: Array,
    on_left: bool,
    out: object,
    post_args: object,
) -> Call:
    matrix = sparse.matrix if isinstance(sparse, ConstantSparse) else sparse
    types = matrix.type, Layout.of(dense).type
    if types[1].integer:
        raise TypeError(f"cannot multiply a sparse matrix by {types[1].numpy_name}: cast that to float32")
    sums = sum_type(*types)
    shapes = Shapes.of(*((matrix.shape, dense.shape) if on_left else (dense.shape, matrix.shape)))
    options.check_columns(shapes.n)
    chain, sides = options.chain(types[0], sums, shapes.result, post_args)
    result = None if out is None else as_out(out, shapes.result)
    stored = result_type(result, options.dtype, default_type(*types, chain, sides))
    level = options.precision.level

    def compute() -> Array:
        lines, m = matrix.lines(), shapes.m if on_left else shapes.n
        outputs, inputs = (
            (lines, matrix.indices) if matrix.lines_are_outputs(on_left) else (matrix.indices, lines)
        )
        product = reference.sparse_product(matrix.data, outputs, inputs, m, dense, on_left).reshape(
            shapes.result
        )
        steps = [(op.name, *op.parameters) for op in chain]
        return reference.finish_sums(product, numpy_type(sums), steps, sides, numpy_type(stored))

    if level is REFERENCE:
        return Call(level, (), result, shapes.result, stored, plan_stream, (), compute, 0)
    product = Product(
        level, options.threads, sums, chain, shapes, on_left, tuple(map(Layout.of, (dense, *sides)))
    )
    target, entries = machine().target(level), len(matrix.data)
    if isinstance(sparse, ConstantSparse) and math.prod(shapes.result):
        problem = product.problem(Layout.contiguous(stored, shapes.result))
        chosen = schedule.by_rows(problem, sparse.profile, target)
        buffer, contents = sparse.laid_out(
            chosen.blocking, schedule.row_parts(problem, chosen, product.threads)
        )
        key = product, chosen, entries, contents
        return Call(
            level, [buffer, dense, *sides], result, shapes.result, stored, plan_stream, key, compute, 2
        )
    given = matrix
    if not given.lines_are_outputs(on_left) and given.limit > schedule.most_scattered_rows(target, sums.size):
        given = given.flipped()
    storage = Storage(given.type, given.indices.itemsize, given.indptr.itemsize)
    inputs, how = [*given[:3], dense, *sides], (product, storage, entries, given.lines_are_outputs(on_left))
    return Call(level, inputs, result, shapes.result, stored, plan_compressed, how, compute, 4)
