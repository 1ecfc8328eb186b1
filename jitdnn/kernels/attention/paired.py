"""Attention on the dot units for bfloat16 and float16, which all take neighbouring K values in pairs.

It is `many` with other operands. Q is transposed a pair at a time, and so is not scaled: the scores are.
Two keys' weights are rounded into one lane, and V is staged transposed, so that its keys are neighbours too.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from ...isa import convert
from ...isa.access import Count
from ...isa.dot import DotUnit, TileUnit
from ...isa.operands import Gpr, Mem, Vec
from ...isa.program import Program
from ...isa.rounding import HIGH_WORD
from ...isa.shuffle import interleave
from ...isa.types import F16, F32, U32
from ..amx_tile import new_tile
from ..epilogue import Matrix
from ..expr.emit import Sink, emit
from ..expr.node import Expr, read
from ..nest import Cursors, Span, each_part, step
from ..stage import stage_rows
from ..target import round_up
from ..tile import PartialSums, Term, Weights
from .common import AttentionSpec, K, Q, V
from .many import HEIGHT, ManyQueries

_HALF_A_PLACE = 0x8000  # of a bfloat16, in a float32's bits
_HEADROOM = 2.0**15  # weights are at most 1, so this uses all of float16's range. It cancels in O / sum
_ALTERNATE_WORDS = struct.pack("<32H", *(word // 2 + word % 2 * 32 for word in range(32)))


class PairedKernel(NamedTuple):
    spec: AttentionSpec
    vectors: int
    unit: DotUnit

    def generate(self) -> Program:
        return _Paired(self).write()


class _Paired(ManyQueries):
    def __init__(self, kernel: PairedKernel) -> None:
        super().__init__(kernel.spec, kernel.vectors, kernel.unit)
        self.is_amx, self.factor = isinstance(self.unit, TileUnit), self.reserve(self.vec.bytes)
        self.height = self.unit.max_rows(2) if self.is_amx else HEIGHT
        self.value_rows, self.value_pitch = (
            round_up(self.spec.value_width, self.height),
            self.pitch(self.spec.block),
        )
        self.transposed = self.reserve(self.value_rows * self.value_pitch)

    def load_queries(self, at: Cursors) -> None:
        asm, vec, q = self.asm, self.vec, self.spec.q

        def load(rows: Iterator[Mem], square: Gpr, columns: int) -> None:
            values = [vec.new(0) for _ in range(vec.lanes)]
            for source, value in zip(rows, values, strict=True):
                convert.load_packed(asm, value, self.unit.b_type, source, q.type, columns, q.column_stride)
            for index, value in enumerate(interleave(asm, values, 4)):
                asm.vmovups(square + index * self.row_bytes, value)

        asm.vmovups(self.factor, self.scale(at))
        self.each_square(at[Q], q, self.queries, self.spec.width, load, per_lane=2)

    def _products(
        self, rows: int, a: Matrix, source: Mem, b: Mem, depth: Span, target: Mem, adds: bool
    ) -> None:
        asm, width = self.asm, 2 if self.is_amx else len(self.offsets)
        for first in range(0, len(self.offsets), width):
            with asm.scope():
                offsets = self.offsets[first : first + width]
                asm.advance(place := asm.slot(target), offsets[0])
                tile = new_tile(self.vec, self.unit, rows, a, Weights(self.row_bytes, tuple(offsets)))
                with (
                    tile.adding_to(PartialSums(place, self.row_bytes, lambda add: add() if adds else None)),
                    asm.scope(),
                ):
                    tile.multiply(asm.gpr(source), asm.pointer(b), [Term(0, 0, range(rows))], depth, unroll=1)
                tile.store(asm.gpr(place), self.row_bytes)
        step(asm, (source, target), (rows * a.row_stride, rows * self.row_bytes))

    def score(self, at: Cursors, keys: Mem) -> None:
        """A tile register has no mask, so AMX reads a copy, whose spare rows give scores that go unused."""
        asm, spec, target = self.asm, self.spec, self.nest.in_scratch(self.scores.displacement)
        in_place = spec.k.type is self.unit.a_type and spec.k.rows_are_dense and not self.is_amx
        k, source = self.readable(spec.k, at[K], keys, spec.width, in_place)

        def tile(rows: int | Count) -> None:
            assert isinstance(rows, int)
            self._products(rows, k, source, self.queries, Span(asm, spec.width), target, adds=False)

        asm.comment("scores")
        if self.is_amx:
            with asm.while_(left := asm.slot(keys), "g", 0):
                tile(self.height)
                asm.sub(left, self.height)
        else:
            each_part(asm, keys, [self.height, 2, 1], tile)
        self.multiply_rows(self.scores, keys, [self.vec.new(self.factor)] * len(self.offsets))

    def exponentiate(self, most: list[Vec], sums: list[Vec], keys: Mem) -> None:
        """The keys are padded to whole steps with scores of -inf, whose weights are 0."""
        asm, vec, depth = self.asm, self.vec, self.unit.depth
        pairs, hidden, scores = asm.gpr(keys), vec.new(-math.inf), asm.gpr()
        asm.imul(scores, pairs, self.row_bytes)
        asm.add(scores, asm.pointer(self.scores))
        with asm.loop(depth - 1):
            for offset in self.offsets:
                asm.vmovups(scores + offset, hidden)
            asm.add(scores, self.row_bytes)
        asm.add(pairs, depth - 1)
        asm.and_(pairs, -depth)
        asm.shr(pairs, 1)
        asm.lea(scores, self.scores)
        weights = asm.gpr(scores)
        with asm.loop(pairs):
            for own, running, offset in zip(most, sums, self.offsets, strict=True):
                with asm.scope():
                    self._weigh_pair(scores + offset, weights + offset, own, running)
            step(asm, (scores, weights), (2 * self.row_bytes, self.row_bytes))

    def _weigh_pair(self, scores: Mem, target: Mem, largest: Vec, running: Vec) -> None:
        asm, most, total = self.asm, read("most", F32), read("total", F32)
        even, odd = (self.weight(read(row, F32), most) for row in (0, self.row_bytes))

        if self.unit.b_type is F16 and not self.unit.run:  # sums in float16 would overflow
            even, odd = even * _HEADROOM, odd * _HEADROOM
        added, even, odd = (total + (even + odd), running), self.for_values(even), self.for_values(odd)

        def write(*results: tuple[Expr, Sink]) -> None:
            emit(
                asm,
                [added, *results],
                lambda node: scores + int(node.value),
                {total: running},
                {most: largest},
            )

        if self.unit.b_type is not F16:
            low, high = (each.bitcast(U32) + _HALF_A_PLACE for each in (even, odd))
            write((low >> 16 | high & HIGH_WORD, partial(asm.vmovups, target)))
            return
        write((even, first := self.vec.new()), (odd, second := self.vec.new()))
        halves = [convert.narrow(self.vec, each, F16).sized(self.vec.bytes) for each in (first, second)]
        asm.vpermi2w(pairs := self.vec.new(asm.constant(_ALTERNATE_WORDS)), *halves)
        asm.vmovups(target, pairs)

    def mix(self, at: Cursors, keys: Mem) -> None:
        asm, spec = self.asm, self.spec
        asm.comment("the values")
        with asm.scope():
            self.multiply_rows(
                self.outputs, spec.value_width, [self.vec.new(self.decay + each) for each in self.offsets]
            )
        stage_rows(
            asm,
            self.unit,
            self.transposed,
            self.value_pitch,
            at[V],
            spec.v.transposed(),
            spec.value_width,
            Span(asm, keys),
        )
        source, target = (self.nest.in_scratch(each.displacement) for each in (self.transposed, self.outputs))
        with asm.loop(self.value_rows // self.height, inner=False):
            self._products(
                self.height,
                Matrix(self.unit.a_type, self.value_pitch, 2),
                source,
                self.scores,
                Span(asm, keys),
                target,
                adds=True,
            )
