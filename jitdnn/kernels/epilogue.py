"""The end of a tile: out = convert(post_ops(sums)). Scale and bias are the chain's first "mul" and "add"."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..isa import convert
from ..isa.operands import Gpr, Mem, Vec
from ..isa.types import Type
from ..isa.vector import Vectors
from . import postops
from .nest import Cursors
from .postops import PostOp

_SPARE_VECTORS = 2  # that a light post-op or a conversion needs


@dataclass(frozen=True)
class Matrix:
    """How a 2-D operand lies in memory. Strides are in bytes."""

    type: Type
    row_stride: int
    column_stride: int

    def transposed(self) -> "Matrix":
        return Matrix(self.type, self.column_stride, self.row_stride)

    @property
    def rows_are_dense(self) -> bool:
        return self.column_stride == self.type.size

    @property
    def columns_are_dense(self) -> bool:
        return self.row_stride == self.type.size


@dataclass(frozen=True)
class Epilogue:
    chain: tuple[PostOp, ...]
    arrays: tuple[Matrix, ...]  # one for each "add" or "mul"
    out: Matrix

    @property
    def matrices(self) -> tuple[Matrix, ...]:
        return *self.arrays, self.out

    def transposed(self) -> "Epilogue":
        return Epilogue(self.chain, tuple(array.transposed() for array in self.arrays), self.out.transposed())

    def finish_registers(
        self, vec: Vectors, rows: Sequence[Sequence[Vec]], columns: int, at: Cursors
    ) -> None:
        """Short chains are written out for every row. Long ones go through memory, to be written once."""
        asm = vec.asm
        is_short = (
            len(self.chain) <= 4
            and all(op.is_light for op in self.chain)
            and all(matrix.column_stride in (0, matrix.type.size) or columns == 1 for matrix in self.matrices)
            and self.out.type.size <= vec.type.size
        )
        with asm.scope():
            if is_short and asm.free_vectors() >= _SPARE_VECTORS:
                pointers = [asm.gpr(cursor) for cursor in at]
                for index, row in enumerate(rows):
                    for vector, value in enumerate(row):
                        self._finish(vec, value, index, vector * vec.lanes, columns, pointers)
                return
            pitch = len(rows[0]) * vec.bytes
            spilled = asm.slot(size=len(rows) * pitch)
            for index, row in enumerate(rows):
                for vector, value in enumerate(row):
                    asm.vmovups(spilled + index * pitch + vector * vec.bytes, value)
                asm.release(*row)
            self.finish_memory(vec, spilled, pitch, len(rows), columns, at)

    def finish_memory(
        self, vec: Vectors, sums: Mem, pitch: int, rows: int, columns: int, at: Cursors
    ) -> None:
        asm = vec.asm
        with asm.scope():
            source, cursors = asm.pointer(sums), [asm.slot(cursor) for cursor in at]
            with asm.loop(rows):
                for first in range(0, columns, vec.lanes):
                    with asm.scope():
                        self._finish(vec, vec.new(source + first * vec.type.size), 0, first, columns, cursors)
                asm.add(source, pitch)
                for cursor, matrix in zip(cursors, self.matrices, strict=True):
                    asm.advance(cursor, matrix.row_stride)

    def _finish(
        self, vec: Vectors, value: Vec, row: int, column: int, columns: int, at: Sequence[Gpr | Mem]
    ) -> None:
        asm, count = vec.asm, min(vec.lanes, columns - column)
        places = zip(at, self.matrices, strict=True)

        def next_place() -> tuple[Mem, Matrix]:
            cursor, matrix = next(places)
            pointer = cursor if isinstance(cursor, Gpr) else asm.gpr(cursor)
            return pointer + (row * matrix.row_stride + column * matrix.column_stride), matrix

        for op in self.chain:
            with asm.scope():
                array = None
                if op.takes_array:
                    source, matrix = next_place()
                    array = convert.operand(vec, source, matrix.type, count, matrix.column_stride)
                postops.apply(vec, op, value, array)
        with asm.scope():
            target, out = next_place()
            convert.store(vec, target, value, out.type, count, out.column_stride)
