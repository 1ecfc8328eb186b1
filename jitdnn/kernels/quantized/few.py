"""The quantised product for a few rows, which waits for memory. Codes are decoded in registers.

    for each tile of columns
      for each tile of rows
        for each group
          parts = A's group @ B's levels
          totals += parts, scaled

A tile of R x V has its parts and its totals in 2 R V registers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ...isa.access import Count
from ...isa.dot.codes import CodeDot
from ...isa.operands import Gpr, Vec
from ...isa.vector import Vectors
from ..nest import Cursors, Nest, each_part, each_width, fork, step
from .decoder import Decoder
from .form import PANEL
from .product import QuantizedKernel, QuantizedTask, scale_row

Sums = Sequence[list[Vec]]  # by row, and by vector

MANY_STREAMS = 4


@dataclass(frozen=True)
class InRegisters(QuantizedKernel):
    streams: int  # that the core's prefetcher serves best

    @property
    def leaves_l1_to_hardware(self) -> bool:
        return self.streams < MANY_STREAMS

    def write(self, vec: Vectors, nest: Nest, decoder: Decoder) -> None:
        asm, matrices, tile_width = vec.asm, self.epilogue.matrices, self.vectors * vec.lanes
        down = [*self.row_strides, 0, *(matrix.row_stride for matrix in matrices)]

        def column_of_tiles(columns: int) -> None:
            def tiles(rows: int | Count) -> None:
                assert isinstance(rows, int)
                for first in range(0, columns, tile_width):
                    with asm.scope():
                        self._tile(vec, decoder, inner, rows, range(first, min(columns, first + tile_width)))
                step(asm, inner, [rows * stride for stride in down])

            with asm.scope():
                inner = fork(asm, at, down)
                each_part(asm, nest.word(QuantizedTask.ROWS), self.heights, tiles)
            across = [columns * matrix.column_stride for matrix in matrices]
            step(asm, at[3:], [self.width // PANEL * self.panel_bytes, *across])

        with nest.axes() as at:
            each_width(asm, nest.word(QuantizedTask.COLUMNS), self.width, self.n, column_of_tiles)

    def _tile(self, vec: Vectors, decoder: Decoder, at: Cursors, rows: int, columns: range) -> None:
        asm, firsts = vec.asm, columns[:: vec.lanes]
        totals = [[vec.new(0) for _ in firsts] for _ in range(rows)]
        with asm.scope():
            a, a_scales, a_sums = map(asm.gpr, at[:3])
            with decoder.each_group(at[3], self.records):
                parts = [[vec.new(0) for _ in firsts] for _ in range(rows)]
                for quad in decoder.quads(a, 4 * self.unit.a_type.size, firsts):
                    (self._bytes if self.is_int8 else self._floats)(vec, decoder, parts, a, firsts, quad)
                self._add(vec, decoder, totals, parts, a_scales, a_sums, firsts)
                step(asm, (a_scales, a_sums), (4, 4))
        offsets = [columns.start * matrix.column_stride for matrix in self.epilogue.matrices]
        results = fork(asm, at[4:], offsets)
        step(asm, results, offsets)
        self.epilogue.finish_registers(vec, totals, len(columns), results)

    def _bytes(self, vec: Vectors, decoder: Decoder, parts: Sums, a: Gpr, firsts: range, quad: int) -> None:
        unit, ints = self.unit, vec.of(self.unit.sum_type)
        codes = [decoder.codes(column, quad) for column in firsts]
        weights = [unit.operand(ints, each) for each in codes] if isinstance(unit, CodeDot) else codes
        for row, own in enumerate(parts):
            with vec.asm.scope():
                values = unit.load_a(ints, a + (row * self.row_strides[0] + 4 * quad), 4, False)
                for part, each in zip(own, weights, strict=True):
                    unit.accumulate(ints, part, values, each)

    def _floats(self, vec: Vectors, decoder: Decoder, parts: Sums, a: Gpr, firsts: range, quad: int) -> None:
        for index, column in enumerate(firsts):
            for k, levels in enumerate(decoder.levels(column, quad), 4 * quad):
                for row, own in enumerate(parts):
                    with vec.asm.scope():
                        value = self.unit.load_a(vec, a + (row * self.row_strides[0] + 4 * k), 1, True)
                        vec.accumulate(own[index], levels, value)

    def _add(
        self, vec: Vectors, decoder: Decoder, totals: Sums, parts: Sums, scales: Gpr, sums: Gpr, firsts: range
    ) -> None:
        pitch = self.row_strides[1]
        for row, own in enumerate(parts if self.is_int8 else ()):
            whole = self.unit.hand_over(vec, own)
            scale_row(vec, whole, scales + row * pitch, sums + row * pitch, decoder.excess)
        for index, column in enumerate(firsts):
            with vec.asm.scope():
                b_scales, offsets = decoder.factors(column)
                for row, (total, part) in enumerate(zip(totals, parts, strict=True)):
                    vec.accumulate(total[index], part[index], b_scales)
                    if offsets:
                        vec.move(part[index], (sums + row * pitch).to_all_lanes())
                        vec.accumulate(total[index], part[index], offsets)
