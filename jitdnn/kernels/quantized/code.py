"""out = epilogue(A @ decoded B), for one task's rows and columns.

    for each tile of columns
      for each tile of rows
        for each record, and each of its groups
          parts = A's group @ B's codes          as floats, or as integers if A was rounded to 8 bits
          totals += parts * scales + A's sums * minimums

A tile of R x V has its parts and its totals in 2 R V registers. The codes are decoded once for all R rows.
Buffers: A, its scales and its sums (one for each group), B, the epilogue's arrays and the result.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from ...isa import convert
from ...isa.access import Count
from ...isa.assembler import Assembler
from ...isa.levels import Level
from ...isa.operands import Gpr, Mem, Vec
from ...isa.program import Program
from ...isa.types import F32, S16, S32, Type
from ...isa.vector import Vectors
from ..epilogue import Epilogue
from ..nest import Cursors, Nest, each_part, each_width, fork, step
from ..target import CACHE_LINE, ceil_div
from .form import PANEL, Form

_NIBBLES = 0x0F0F_0F0F
_PREFETCH_BYTES = 2048


class QuantizedTask(IntEnum):
    ROWS = 0
    COLUMNS = 1


class QuantizedKernel(NamedTuple):
    level: Level
    form: Form
    records: int  # in a panel
    n: int
    is_int8: bool
    heights: tuple[int, ...]  # of the tiles, down to 1
    vectors: int
    epilogue: Epilogue

    @property
    def has_vnni(self) -> bool:
        return ("avx512_vnni" if self.level.evex else "avx_vnni") in self.level.features

    @property
    def width(self) -> int:
        """Of a column of tiles, which is whole panels."""
        return max(self.vectors * self.level.vector_bytes // 4, PANEL)

    @property
    def row_strides(self) -> tuple[int, int, int]:
        """Of A, its scales and its sums."""
        groups = self.records * self.form.groups
        return groups * self.form.group * (1 if self.is_int8 else 4), 4 * groups, 4 * groups

    def generate(self) -> Program:
        return _Product(self).write()


class _Product:
    def __init__(self, spec: QuantizedKernel) -> None:
        unit = "fma" if not spec.is_int8 else "vnni" if spec.has_vnni else "bytes"
        name = f"quantized_{spec.level.name}_{unit}_{spec.form.bits}bit_{spec.heights[0]}x{spec.vectors}"
        self.spec, self.form, self.planes = spec, spec.form, spec.form.planes
        self.asm = asm = Assembler(spec.level, name)
        self.vec, self.ints, self.nest = (
            Vectors(asm, F32),
            Vectors(asm, S32),
            Nest(asm, 4 + len(spec.epilogue.matrices), 0),
        )
        self.panel_bytes = spec.records * spec.form.record_bytes

    def write(self) -> Program:
        asm, spec, lanes = self.asm, self.spec, self.vec.lanes
        matrices = spec.epilogue.matrices
        down = [*spec.row_strides, 0, *(matrix.row_stride for matrix in matrices)]

        def column_of_tiles(columns: int) -> None:
            def tiles(rows: int | Count) -> None:
                assert isinstance(rows, int)
                for first in range(0, columns, spec.vectors * lanes):
                    with asm.scope():
                        self._tile(inner, rows, first, min(columns - first, spec.vectors * lanes))
                step(asm, inner, [rows * stride for stride in down])

            with asm.scope():
                inner = fork(asm, at, down)
                each_part(asm, self.nest.word(QuantizedTask.ROWS), spec.heights, tiles)
            step(
                asm,
                at[3:],
                [
                    spec.width // PANEL * self.panel_bytes,
                    *(columns * each.column_stride for each in matrices),
                ],
            )

        with self.nest.axes() as at:
            each_width(asm, self.nest.word(QuantizedTask.COLUMNS), spec.width, spec.n, column_of_tiles)
        return asm.finish()

    def _tile(self, at: Cursors, rows: int, first: int, columns: int) -> None:
        asm, form, lanes = self.asm, self.form, self.vec.lanes
        self.columns = range(first, first + columns, lanes)  # each vector's first
        totals = [[self.vec.new(0) for _ in self.columns] for _ in range(rows)]
        with asm.scope():
            self.a, self.a_scales, self.a_sums, self.record = map(asm.gpr, at[:4])
            self.low, self.high, self.group = asm.gpr(), asm.gpr(), asm.gpr()
            with asm.loop(self.spec.records):
                for pointer in (self.low, self.high, self.group):
                    asm.mov(pointer, self.record)
                with asm.loop(form.groups):
                    self._group(totals)
                    step(asm, (self.a_scales, self.a_sums, self.group), (4, 4, PANEL))
                asm.add(self.record, form.record_bytes)
        offsets = [first * matrix.column_stride for matrix in self.spec.epilogue.matrices]
        results = fork(asm, at[4:], offsets)
        step(asm, results, offsets)
        self.spec.epilogue.finish_registers(self.vec, totals, columns, results)

    def _at(self, name: str, pointer: Gpr, column: int, row: int = 0) -> Mem:
        (panel, lane), plane = divmod(column, PANEL), self.planes[name]
        return pointer + (panel * self.panel_bytes + plane.start + row * plane.pitch + lane * plane.type.size)

    def _floats(self, name: str, pointer: Gpr, column: int) -> Vec:
        element = self.planes[name].type
        convert.load(
            self.vec,
            value := self.vec.new(),
            self._at(name, pointer, column),
            element,
            self.vec.lanes,
            element.size,
        )
        return value

    def _of_a(self, pointer: Gpr, row: int, which: int, element: Type = F32, offset: int = 0) -> Vec | Mem:
        vec = self.vec.of(element)
        return convert.operand(
            vec, pointer + (row * self.spec.row_strides[which] + offset), element, vec.lanes, 0
        )

    # One group

    def _group(self, totals: Sequence[Sequence[Vec]]) -> None:
        asm, form, spec = self.asm, self.form, self.spec
        chunk = form.group if "high" in self.planes else math.gcd(form.group, 32 if spec.is_int8 else 8)
        # Without VNNI, sums of pairs of products stay in words if a whole group's fit.
        self.in_words = (
            spec.is_int8 and not spec.has_vnni and form.group // 2 * 127 * (2**form.bits - 1) < 2**15
        )
        starts_corrected = spec.is_int8 and not (form.has_offsets or self.in_words)
        with asm.scope():
            parts = [[self.vec.new() for _ in row] for row in totals]
            for row, own in enumerate(parts):
                for part in own:
                    if starts_corrected:
                        convert.load(self.ints, part, self.a_sums + row * spec.row_strides[2], S32, 1, 0)
                    else:
                        self.vec.move(part, 0)
            with asm.loop(form.group // chunk):
                low_bytes = chunk * PANEL // (1 if form.bits == 8 else 2)
                high_bytes = chunk * PANEL * (form.bits % 4) // 8
                self._prefetch(low_bytes, high_bytes)
                for quad in range(chunk // 4):
                    with asm.scope():
                        (self._integer_quad if spec.is_int8 else self._float_quad)(parts, quad)
                step(
                    asm,
                    (self.a, self.low, self.high),
                    (chunk * (1 if spec.is_int8 else 4), low_bytes, high_bytes),
                )
            for index, column in enumerate(self.columns):
                with asm.scope():
                    self._scale([row[index] for row in totals], [row[index] for row in parts], column)

    def _prefetch(self, low_bytes: int, high_bytes: int) -> None:
        """A record's other planes lie among the codes, so going a little further covers them too."""
        reach = ceil_div(
            low_bytes * self.form.record_bytes, self.planes["low"].rows * self.planes["low"].pitch
        )
        for column in self.columns:
            for line in range(0, reach if column % PANEL == 0 else 0, CACHE_LINE):
                self.asm.prefetcht0(self._at("low", self.low, column) + (_PREFETCH_BYTES + line))

    def _codes(self, column: int, quad: int) -> Vec:
        ints, bits = self.ints, self.form.bits
        if bits == 8:
            return ints.new(self._at("low", self.low, column, quad))
        codes = ints.new(self._at("low", self.low, column, quad // 2))
        if quad % 2:
            ints.shift_right(codes, codes, 4)
        ints.bitwise("and", codes, codes, ints.bits(_NIBBLES))
        if bits > 4:
            with self.asm.scope():
                top, distance = ints.new(self._at("high", self.high, column)), 4 - quad * (bits - 4)
                if distance:
                    (ints.shift_left if distance > 0 else ints.shift_right)(top, top, abs(distance))
                mask = ints.bits(0x1010_1010 * (2 ** (bits - 4) - 1))
                if ints.evex:
                    self.asm.vpternlogd(codes, top, mask, 0xF8)  # codes | top & mask
                else:
                    ints.bitwise("and", top, top, mask)
                    ints.bitwise("or", codes, codes, top)
        return codes

    def _integer_quad(self, parts: Sequence[Sequence[Vec]], quad: int) -> None:
        asm, ints, words = self.asm, self.ints, self.vec.of(S16)
        # vpmaddubsw would saturate on codes of 8 bits, so it takes them a nibble at a time.
        halves = (0, 4) if self.form.bits == 8 and not self.spec.has_vnni else (None,)
        for half in halves:
            with asm.scope():
                codes = [self._codes(column, quad) for column in self.columns]
                for each in codes if half is not None else ():
                    ints.shift_right(each, each, half or 0)
                    ints.bitwise("and", each, each, ints.bits(_NIBBLES))
                for row, own in enumerate(parts):
                    with asm.scope():
                        convert.load(
                            ints,
                            a := ints.new(),
                            self.a + (row * self.spec.row_strides[0] + 4 * quad),
                            S32,
                            1,
                            0,
                        )
                        for part, each in zip(own, codes, strict=True):
                            if self.spec.has_vnni:
                                asm.vpdpbusd(part, each, a)
                                continue
                            with asm.scope():
                                asm.vpmaddubsw(pairs := ints.new(), each, a)
                                if not self.in_words:
                                    asm.vpmaddwd(pairs, pairs, words.constant(1 << (half or 0)))
                                (words if self.in_words else ints).add(part, part, pairs)

    def _float_quad(self, parts: Sequence[Sequence[Vec]], quad: int) -> None:
        asm, vec, ints, zero = self.asm, self.vec, self.ints, self.form.zero_point
        has_table = vec.evex and self.form.bits == 4 and isinstance(zero, int)  # which a nibble indexes
        for index, column in enumerate(self.columns):
            with asm.scope():
                codes = (
                    ints.new(self._at("low", self.low, column, quad // 2))
                    if has_table
                    else self._codes(column, quad)
                )
                zeros = zero if isinstance(zero, int) else self._floats("zero_points", self.record, column)
                weights = vec.new()
                for byte in range(4):
                    ints.shift_right(weights, codes, 8 * byte + 4 * (has_table and quad % 2))
                    if has_table and isinstance(zeros, int):
                        asm.vpermps(
                            weights, weights, asm.constant(struct.pack("<16f", *range(-zeros, 16 - zeros)))
                        )
                    else:
                        ints.bitwise("and", weights, weights, ints.bits(0xFF))
                        asm.vcvtdq2ps(weights, weights)
                        if zeros:
                            vec.sub(weights, weights, zeros)
                    for row, own in enumerate(parts):
                        with asm.scope():
                            vec.accumulate(
                                own[index], weights, self._of_a(self.a, row, 0, F32, 16 * quad + 4 * byte)
                            )

    def _scale(self, totals: Sequence[Vec], parts: Sequence[Vec], column: int) -> None:
        """For one vector of columns."""
        asm, vec, form, is_int8 = self.asm, self.vec, self.form, self.spec.is_int8

        def factor(name: str, multipliers: str) -> Vec:
            value = self._floats(name, self.record, column)
            if form.has_multipliers:
                with asm.scope():
                    vec.mul(value, value, self._floats(multipliers, self.group, column))
            return value

        scales, offsets = factor("scales", "multipliers"), None
        if form.has_minimums:
            offsets = factor("minimums", "minimum_multipliers")
        elif form.has_offsets and is_int8:
            vec.mul(offsets := self._floats("zero_points", self.record, column), offsets, scales)
            vec.mul(offsets, offsets, -1)
        for row, (total, part) in enumerate(zip(totals, parts, strict=True)):
            with asm.scope():
                if self.in_words:
                    asm.vpmaddwd(part, part, vec.of(S16).constant(1))
                    if not form.has_offsets:
                        self.ints.add(part, part, self._of_a(self.a_sums, row, 2, S32))
            with asm.scope():
                if is_int8:
                    asm.vcvtdq2ps(part, part)
                    vec.mul(part, part, self._of_a(self.a_scales, row, 1))
            vec.accumulate(total, part, scales)
            if offsets:
                with asm.scope():
                    vec.accumulate(total, offsets, self._of_a(self.a_sums, row, 2))
