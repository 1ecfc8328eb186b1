"""The end of a tile: out = convert(post_ops(sums)). Scale and bias are the chain's first "mul" and "add".

Integer sums stay in int32 for as long as the chain is exact there, and then move to float32.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..isa import convert
from ..isa.blocks import TILE_STORE
from ..isa.dot import DotUnit, TileUnit
from ..isa.operands import Gpr, Mem, Vec
from ..isa.types import F32, Type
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


def integer_steps(chain: Sequence[PostOp], integer_arrays: Iterable[bool]) -> int:
    """How many of the first post-ops keep integer sums whole. There is a flag for each "add" and "mul"."""
    is_integer = iter(integer_arrays)
    for index, op in enumerate(chain):
        if op.name == "add":
            is_exact = next(is_integer)
        else:
            is_exact = op.name in ("relu", "clip") and all(math.isinf(x) or x % 1 == 0 for x in op.parameters)
        if not is_exact:
            return index
    return len(chain)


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

    def is_plain(self, unit: DotUnit, columns: int) -> bool:
        """Whether tile registers can be stored straight into the result."""
        assert isinstance(unit, TileUnit)
        out, size = self.out, unit.sum_type.size
        refusal = TILE_STORE.refusal(columns, size, out.column_stride, unit.width * size)
        return not self.chain and out.type is unit.sum_type and not refusal

    def finish_registers(
        self, vec: Vectors, rows: Sequence[Sequence[Vec]], columns: int, at: Cursors
    ) -> None:
        """Short chains are written out for every row. Long ones go through memory, to be written once."""
        asm = vec.asm
        asm.comment("finish: " + ", ".join([*map(str, self.chain), f"store as {self.out.type}"]))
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
        self, vec: Vectors, sums: Mem, pitch: int, rows: int | Mem, columns: int, at: Cursors
    ) -> None:
        asm = vec.asm
        with asm.scope():
            hold = asm.gpr if len(at) + 2 <= asm.free_gprs() else asm.slot  # with the source and a count
            source, cursors = asm.pointer(sums), [hold(cursor) for cursor in at]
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
        first_in_floats = None
        if vec.type.integer:
            first_in_floats = integer_steps(self.chain, (array.type.integer for array in self.arrays))

        def next_place() -> tuple[Mem, Matrix]:
            cursor, matrix = next(places)
            pointer = cursor if isinstance(cursor, Gpr) else asm.gpr(cursor)
            return pointer + (row * matrix.row_stride + column * matrix.column_stride), matrix

        for index, op in enumerate(self.chain):
            if index == first_in_floats:
                convert.widen(vec.of(F32), value, value, vec.type)
                vec = vec.of(F32)
            with asm.scope():
                array = None
                if op.takes_array:
                    source, matrix = next_place()
                    array = convert.operand(vec, source, matrix.type, count, matrix.column_stride)
                postops.apply(vec, op, value, array)
        with asm.scope():
            target, out = next_place()
            convert.store(vec, target, value, out.type, count, out.column_stride)
