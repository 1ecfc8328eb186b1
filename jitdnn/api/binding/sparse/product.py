"""The operands of a `matmul` or `Matmul` in which one is sparse."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....isa.levels import REFERENCE
from ....isa.types import F64, Type
from ....kernels.sparse.schedule import fits_by_columns
from ....ops.op import Context
from ....ops.precision import sum_type
from ....ops.product import Shapes
from ....ops.run import Call
from ....ops.sparse.compressed import Compressed
from ....ops.sparse.prepared import PreparedMatrix
from ....ops.sparse.product import CompressedOp, PreparedOp
from ....ops.sparse.sorted_matrix import SortedMatrix
from ....reference.cast import type_of
from ...arrays import Array, as_operand, converted, is_untyped, known_type
from ...csr import CSR, Prepared, Transposed, is_sparse
from ...dispatch import LazyDispatcher
from ...options import Options
from ..product import bind_product
from .checker import interned, verified
from .formats import Parts, checked, is_whole, parts_of


class ConstantSparse(Prepared):
    """A checked and sorted copy. How it is laid out depends on the dense operand, so waits for a call."""

    def __init__(self, options: Options, value: object, on_left: bool) -> None:
        parts = parts_of(value, on_left)
        given = checked(parts, F64)
        if not on_left:
            options.check_columns(given.shape[1] if len(given.shape) > 1 else 1)
        copy = given._replace(data=given.data.copy(), indices=given.indices.copy())
        verified(copy)
        self.prepared, self._is_untyped = PreparedMatrix(SortedMatrix.of(copy, on_left)), is_untyped(parts[0])
        self._converted: dict[Type, Array] = {}

    def plain(self) -> CSR | Transposed:
        own = data, indices, _, _, shape, by_rows = self.prepared.matrix
        sides: Any = shape if by_rows else shape[::-1]
        matrix = CSR(data.tolist() if self._is_untyped else data, indices, own.full_indptr(), sides)
        return matrix if by_rows else matrix.T

    def beside(self, other: Type) -> SortedMatrix:
        """The matrix, whose values take the dense operand's type if they are whole or came in a list."""
        matrix = self.prepared.matrix
        if not (self._is_untyped or is_whole(matrix.data)):
            return matrix
        if other not in self._converted:
            self._converted[other] = converted(matrix.data, other, "data")
        return matrix._replace(data=self._converted[other])


def _sides(a: object, b: object) -> tuple[object, object, bool]:
    """The sparse operand, the dense one, and whether the sparse one is on the left."""
    return (a, b, True) if is_sparse(a) else (b, a, False)


def _operands(
    sparse: Parts | ConstantSparse, other: object, on_left: bool
) -> tuple[Compressed | SortedMatrix, Array]:
    if is_sparse(other):
        raise TypeError("a and b are both sparse: make one of them dense, as with .toarray()")
    name = "b" if on_left else "a"
    dense = as_operand(other, name, F64)
    if (element := type_of(dense.dtype)).integer:
        raise TypeError(f"cannot multiply a sparse matrix by {element.numpy_name}: cast {name} to float32")
    matrix = sparse.beside(element) if isinstance(sparse, ConstantSparse) else checked(sparse, element)
    if is_whole(matrix.data):
        matrix = matrix._replace(data=converted(matrix.data, element, "data"))
    return matrix, as_operand(other, name, type_of(matrix.data.dtype)) if is_untyped(other) else dense


def bind_sparse(options: Options, a: object, b: object, out: object, post_args: object) -> Call:
    sparse, other, on_left = _sides(a, b)
    if not isinstance(sparse, ConstantSparse):
        sparse = verified(parts_of(sparse, on_left))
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
    types = type_of(matrix.data.dtype), type_of(dense.dtype)
    shapes = Shapes.of(matrix.shape, dense.shape) if on_left else Shapes.of(dense.shape, matrix.shape)
    options.check_columns(shapes.n)
    a, b = types if on_left else types[::-1]
    fields, arrays, result = bind_product(options, a, b, shapes.result, out, post_args)
    context = Context(options.level, options.threads)
    if isinstance(sparse, ConstantSparse):
        op = PreparedOp(*fields, matrix.shape, on_left)
        return Call(
            *sparse.prepared.prepare(op, matrix.data, [dense, *arrays], context), result, *context[:2]
        )
    assert isinstance(matrix, Compressed)
    if not (matrix.lines_are_outputs(on_left) or _fits_by_columns(matrix, sum_type(a, b), context)):
        matrix = matrix.flipped()
    by_rows, inputs = matrix.lines_are_outputs(on_left), [*matrix[:3], dense, *arrays]
    return Call(CompressedOp(*fields, matrix.shape, on_left, by_rows), inputs, result, *context[:2])


def _fits_by_columns(matrix: Compressed, sums: Type, context: Context) -> bool:
    if context.level is REFERENCE:
        return True
    return fits_by_columns(context.target, sums, matrix.limit, len(matrix.data), sums.size)


def _bind_parts(out: object, parts: Parts, other: object, on_left: bool, *options: Any) -> Call:
    post_args, *parsed = options
    return _bind(Options.parse(*parsed), parts, other, on_left, out, post_args)


_on_parts = LazyDispatcher(_bind_parts, out_at=0)


def multiply_once(a: object, b: object, out: object, *options: object) -> Array:
    """`matmul`, with the sparse operand taken apart into what the fast entry knows.

    A repeated call is thus two builtins: one checks the indices, and one multiplies.
    """
    sparse, other, on_left = _sides(a, b)
    data, indices, indptr, shape, by_rows = verified(parts_of(sparse, on_left))
    if type(data) is type(other) is np.ndarray and is_whole(data):  # here, so that the fast entry sees floats
        element = known_type(other.dtype)
        data = converted(data, element, "data") if element and not element.integer else data
    return _on_parts.call(out, (data, indices, indptr, interned(shape), by_rows), other, on_left, *options)
