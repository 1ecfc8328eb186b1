"""The end of a tile: out = convert(expression(sums, arrays)), with the sums still in their registers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from typing import ClassVar, NamedTuple

from ..isa import convert
from ..isa.access import Count, most
from ..isa.operands import Gpr, Mem, Number, Vec
from ..isa.types import BF16, Type
from ..isa.vector import Vectors
from .expr.emit import emit
from .expr.legalise import operations
from .expr.node import Expr, read

SUMS = "sums"  # the key of the read that stands for them. Array number i has the key i.

_SPARE_VECTORS = 2  # that an expression or a conversion needs
_MOST_LIGHT_OPERATIONS = 10


class Matrix(NamedTuple):
    """How a 2-D operand lies in memory. Strides are in bytes."""

    type: Type
    row_stride: Number
    column_stride: Number

    def transposed(self) -> Matrix:
        return Matrix(self.type, self.column_stride, self.row_stride)

    @property
    def rows_are_dense(self) -> bool:
        return self.column_stride == self.type.size

    @property
    def columns_are_dense(self) -> bool:
        return self.row_stride == self.type.size


class Strides(NamedTuple):
    """A matrix whose strides are known, as planners see it."""

    type: Type
    row_stride: int
    column_stride: int

    @property
    def rows_are_dense(self) -> bool:
        return self.column_stride == self.type.size

    @property
    def columns_are_dense(self) -> bool:
        return self.row_stride == self.type.size


_operations = lru_cache(256)(operations)


class DenseBuffers:
    """For a product whose `matrices` end with B, the epilogue's arrays and the result."""

    __slots__ = ()

    B_INDEX: ClassVar[int]
    matrices: tuple[Strides, ...]
    expr: Expr | None  # of the epilogue

    @property
    def b(self) -> Strides:
        return self.matrices[self.B_INDEX]

    @property
    def out(self) -> Strides:
        return self.matrices[-1]

    @property
    def epilogue(self) -> Epilogue:
        return Epilogue.of(self.expr, self.matrices[self.B_INDEX + 1 :])


class Epilogue(NamedTuple):
    expr: Expr | None  # None leaves the sums as they are
    arrays: tuple[Matrix, ...]
    out: Matrix
    sums_are_flushed: bool = False  # by the instruction that made them, so none is subnormal
    updates: tuple[Expr, ...] = ()  # further results, which replace the first arrays

    @classmethod
    def of(cls, expr: Expr | None, matrices: Iterable[Matrix | Strides]) -> Epilogue:
        """The last of the matrices is the result."""
        *arrays, out = (Matrix(*matrix) for matrix in matrices)
        return cls(expr, tuple(arrays), out)

    @property
    def matrices(self) -> tuple[Matrix, ...]:
        return *self.arrays, self.out

    def transposed(self) -> Epilogue:
        return self._replace(
            arrays=tuple([array.transposed() for array in self.arrays]), out=self.out.transposed()
        )

    def is_light(self, vec: Vectors) -> bool:
        """Whether it is short enough to write out for every vector of a tile."""
        is_short = not self.expr or _operations((self.expr,), vec.asm.level) <= _MOST_LIGHT_OPERATIONS
        return is_short and len(self.arrays) <= 4

    def finish_registers(
        self, vec: Vectors, rows: Sequence[Sequence[Vec]], columns: int | Count, at: Sequence[Gpr | Mem]
    ) -> None:
        """A light epilogue is written out for every row. Others go through memory, to be written once."""
        asm = vec.asm
        asm.comment(f"finish, and store as {self.out.type}")
        is_dense = all(
            matrix.column_stride in (0, matrix.type.size) or columns == 1 for matrix in self.matrices
        )
        is_short = self.is_light(vec) and is_dense and self.out.type.size <= vec.type.size
        with asm.scope():
            if is_short and asm.free_vectors() >= _SPARE_VECTORS:
                pointers, down = (
                    [asm.gpr(cursor) for cursor in at],
                    [matrix.row_stride for matrix in self.matrices],
                )
                for index, row in enumerate(rows):
                    starts = [index * stride if isinstance(stride, int) else 0 for stride in down]
                    for pointer, stride in zip(pointers, down, strict=True):
                        asm.advance(pointer, stride if index and not isinstance(stride, int) else 0)
                    for vector, value in enumerate(row):
                        self._finish(vec, value, vector * vec.lanes, columns, pointers, starts)
                return
            pitch = len(rows[0]) * vec.bytes
            spilled = asm.slot(size=len(rows) * pitch)
            for index, row in enumerate(rows):
                for vector, value in enumerate(row):
                    asm.vmovups(spilled + index * pitch + vector * vec.bytes, value)
                asm.release(*row)
            self.finish_memory(vec, asm.pointer(spilled), pitch, len(rows), columns, at)

    def finish_memory(
        self,
        vec: Vectors,
        source: Gpr,
        pitch: int,
        rows: int | Mem,
        columns: int | Count,
        at: Sequence[Gpr | Mem],
    ) -> None:
        """It moves `source` past the sums."""
        asm = vec.asm
        with asm.scope():
            is_known = all(isinstance(matrix.column_stride, int) for matrix in self.matrices)
            others = 1 if is_known and isinstance(columns, int) else 4  # a count, and addresses
            hold = asm.gpr if len(at) + others <= asm.free_gprs() else asm.slot
            cursors = [hold(cursor) for cursor in at]
            with asm.loop(rows, inner=asm.free_gprs() >= others):
                for first in range(0, most(columns), vec.lanes):
                    with asm.scope():
                        value = vec.new(source + first * vec.type.size)
                        self._finish(vec, value, first, columns, cursors, [0] * len(at))
                asm.add(source, pitch)
                for cursor, matrix in zip(cursors, self.matrices, strict=True):
                    asm.advance(cursor, matrix.row_stride)

    def _finish(
        self,
        vec: Vectors,
        sums: Vec,
        column: int,
        columns: int | Count,
        at: Sequence[Gpr | Mem],
        starts: Sequence[int],
    ) -> None:
        """One vector. A count of columns is never more than that."""
        asm, count = vec.asm, columns if isinstance(columns, Count) else min(vec.lanes, columns - column)

        def address(index: int) -> Mem:
            cursor, offset = at[index], column * self.matrices[index].column_stride
            if isinstance(cursor, Gpr) and isinstance(offset, int):
                return cursor + (starts[index] + offset)
            asm.copy(spare, cursor)
            asm.advance(spare, offset)
            return spare + starts[index]

        def load(node: Expr) -> Vec | Mem:
            array = self.arrays[node.value]
            return convert.operand(
                vec.of(node.type), address(node.value), array.type, count, array.column_stride
            )

        def store(value: Vec, index: int = -1) -> None:
            if self.sums_are_flushed and self.out.type is BF16 and not self.expr:
                convert.store_flushed(vec, address(-1), value, count, self.out.column_stride)
                return
            lanes, matrix = vec.of(self.expr.type) if self.expr else vec, self.matrices[index]
            convert.store(lanes, address(index), value, matrix.type, count, matrix.column_stride)

        with asm.scope():
            offsets = (column * matrix.column_stride for matrix in self.matrices)
            if isinstance(at[-1], Mem) or not all(isinstance(offset, int) for offset in offsets):
                spare = asm.gpr()
            if self.expr:
                updates = [(each, partial(store, index=index)) for index, each in enumerate(self.updates)]
                emit(asm, [*updates, (self.expr, store)], load, {read(SUMS, vec.type): sums})
            else:
                store(sums)
