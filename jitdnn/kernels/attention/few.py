"""Attention for a few rows that share their keys: the heads of one group at one position, or a few queries.

Memory limits it, so each key and value is read once, where it lies and in its own type. A score is a dot
product whose lanes lie along the width; the softmax has a key to a lane.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ...isa import convert
from ...isa.access import Count, broadcast
from ...isa.operands import Mem, Vec
from ...isa.program import Program
from ...isa.types import F32, S32
from ..epilogue import Matrix
from ..expr.emit import Sink, emit
from ..expr.node import Expr, apply, read, select
from ..expr.powers import across_lanes
from ..nest import Cursors, Span, each_part, step
from ..stage import stage_rows
from ..target import CACHE_LINE
from ..tile import Term, VectorTile, Weights
from .common import MASK, OUT, Attention, AttentionSpec, AttentionTask, K, Q, V

_KEYS = 4  # in a tile of scores
_KEYS_AHEAD = 16


class FewQueriesKernel(NamedTuple):
    spec: AttentionSpec
    rows: int
    are_queries: bool  # so each row sees one key more than the row before, under a causal mask

    def generate(self) -> Program:
        return FewQueries(self).write()


class FewQueries(Attention):
    def __init__(self, kernel: FewQueriesKernel) -> None:
        spec, self.rows, self.are_queries = kernel
        super().__init__(spec, f"{self.rows}_rows")
        self.pitches = [
            self.pitch(each) for each in (spec.width, spec.block + self.vec.lanes, spec.value_width)
        ]
        self.queries, self.scores, self.outputs = (self.reserve(self.rows * each) for each in self.pitches)
        self.most, self.total, self.decay = (self.reserve(self.rows * self.vec.bytes) for _ in range(3))

    def write(self) -> Program:
        with self.nest.axes() as at, self.asm.scope():
            self.attend(at)
        return self.asm.finish()

    def attend(self, at: Cursors) -> None:
        self.begin(at)
        self.each_block(at, self.key_count(at), self.nest.word(AttentionTask.ROWS_AFTER_FIRST))
        self.end(at[OUT])

    def begin(self, at: Cursors) -> None:
        asm, vec, spec, pitch = self.asm, self.vec, self.spec, self.pitches[0]
        stage_rows(asm, self.unit, self.queries, pitch, at[Q], spec.q, self.rows, Span(asm, spec.width))
        with asm.scope():
            scale, value, pointer = self.scale(at), vec.new(), asm.pointer(self.queries)
            with asm.loop(self.rows * pitch // vec.bytes):
                vec.mul(value, scale, pointer + 0)
                asm.vmovups(pointer + 0, value)
                asm.add(pointer, vec.bytes)
        self.clear_outputs()
        self.start(self.most, self.total, self.rows)

    def clear_outputs(self) -> None:
        with self.asm.scope():
            zeros = self.vec.new(0)
            for offset in range(0, self.rows * self.pitches[2], self.vec.bytes):
                self.asm.vmovups(self.outputs + offset, zeros)

    def end(self, first_row: Mem) -> None:
        asm, vec, out, width = self.asm, self.vec, self.spec.out, self.spec.value_width
        row, outputs, total, inverse = (
            asm.gpr(first_row),
            asm.pointer(self.outputs),
            asm.pointer(self.total),
            vec.new(),
        )
        with asm.loop(self.rows):
            emit(asm, [(self.inverse(read(0, F32)), inverse)], lambda _: total + 0)
            target = asm.gpr(row)
            for first in range(0, width, vec.lanes):
                with asm.scope():
                    vec.mul(value := vec.new(), inverse, outputs + 4 * first)
                    convert.store(
                        vec, target + 0, value, out.type, min(vec.lanes, width - first), out.column_stride
                    )
                asm.advance(target, vec.lanes * out.column_stride)
            step(asm, (row, outputs, total), (out.row_stride, self.pitches[2], vec.bytes))

    def block(self, at: Cursors, keys: Mem, visible: Mem) -> None:
        asm, spec = self.asm, self.spec
        with asm.scope():
            self._score(*self.readable(spec.k, at[K], keys, spec.width, spec.k.rows_are_dense), at[V], keys)
        with asm.scope():
            self._weigh(at[MASK], keys, visible)
        with asm.scope():
            self._mix(*self.readable(spec.v, at[V], keys, spec.value_width, spec.v.rows_are_dense), keys)

    def _score(self, k: Matrix, source: Mem, values: Mem, keys: Mem) -> None:
        """Meanwhile it fetches the next keys, and these keys' values."""
        asm, spec, lanes = self.asm, self.spec, self.vec.lanes
        unit, a = replace(self.unit, b_type=k.type, fold=lanes), Matrix(F32, self.pitches[0], 4)
        target, values = asm.pointer(self.scores), asm.slot(values)

        def tile(count: int | Count) -> None:
            assert isinstance(count, int)
            with asm.scope():
                for matrix, first, width, ahead in (
                    (k, source, spec.width, _KEYS_AHEAD),
                    (spec.v, values, spec.value_width, 0),
                ):
                    if not matrix.rows_are_dense:
                        continue
                    asm.advance(pointer := asm.gpr(first), ahead * matrix.row_stride)
                    for _ in range(count):
                        for line in range(0, width * matrix.type.size, CACHE_LINE):
                            asm.emit("prefetcht0" if ahead else "prefetcht1", pointer + line)
                        asm.advance(pointer, matrix.row_stride)
            with asm.scope():
                b = Weights(
                    lanes * k.type.size, tuple(key * k.row_stride for key in range(count)), (1,) * count
                )
                sums = VectorTile(self.vec, unit, self.rows, a, b)
                sums.multiply(
                    asm.pointer(self.queries),
                    asm.gpr(source),
                    [Term(0, 0, range(self.rows))],
                    Span(asm, spec.width),
                    4,
                )
                sums.store(target, self.pitches[1])
            step(asm, (source, values, target), (count * k.row_stride, count * spec.v.row_stride, 4 * count))

        asm.comment("scores")
        each_part(asm, keys, [_KEYS, 1], tile)

    def _weigh(self, mask_at: Mem, keys: Mem, visible: Mem) -> None:
        asm, vec, ints, mask = self.asm, self.vec, self.vec.of(S32), self.spec.mask
        score, most, total = (read(name, F32) for name in ("score", "most", "total"))
        row, state, seen, mask_row = (
            asm.pointer(self.scores),
            asm.gpr(self.nest.scratch),
            asm.slot(visible),
            asm.slot(mask_at),
        )
        asm.comment("the running softmax")
        with asm.loop(self.rows, inner=False):
            new, left, scores, column = (
                vec.new(state + self.most.displacement),
                ints.new(),
                asm.gpr(row),
                asm.gpr(mask_row),
            )
            with asm.scope():
                limit = asm.gpr(seen)
                asm.cmp(limit, keys)
                asm.cmovg(limit, keys)
                broadcast(asm, left, asm.slot(limit), 4)
            ints.sub(left, left, ints.lane_numbers())

            def largest(count: int | Count) -> None:
                def load(node: Expr) -> Vec | Mem:
                    return (
                        self.load_mask(column + 0, count, mask.column_stride)
                        if mask and node.value == "mask"
                        else scores + 0
                    )

                shown = select(read("left", S32) > 0, self.masked(score), -math.inf)
                results: list[tuple[Expr, Sink]] = [
                    (apply("max", shown, most), new),
                    (shown, partial(asm.vmovups, scores + 0)),
                ]
                emit(asm, results, load, {most: new}, {read("left", S32): left})
                ints.sub(left, left, vec.lanes)
                step(asm, (scores, column), (vec.bytes, vec.lanes * mask.column_stride if mask else 0))

            each_part(asm, keys, [vec.lanes] * 2, largest)
            emit(asm, [(across_lanes("max", most, vec.lanes), new)], lambda _: scores + 0, {most: new})
            running, pointer = vec.new(0), asm.gpr(row)
            with asm.while_(pointer, "b", scores):
                self.weigh(pointer + 0, new, running)
                asm.add(pointer, vec.bytes)
            emit(
                asm,
                [(across_lanes("add", total, vec.lanes), running)],
                lambda _: scores + 0,
                {total: running},
            )
            self.carry_on(
                new, running, *(state + each.displacement for each in (self.most, self.total, self.decay))
            )
            down = mask.row_stride if mask else 0
            step(asm, (row, state, seen, mask_row), (self.pitches[1], vec.bytes, int(self.are_queries), down))

    def _mix(self, v: Matrix, source: Mem, keys: Mem) -> None:
        asm, vec, width, lanes = self.asm, self.vec, self.spec.value_width, self.vec.lanes
        unit, a = replace(self.unit, b_type=v.type), Matrix(F32, self.pitches[1], 4)
        span = lanes * max(count for count in (2, 4, 8) if unit.max_rows(count) >= self.rows)
        asm.comment("the values")
        for first in range(0, width, span):
            starts = range(first, min(first + span, width), lanes)
            b = Weights(
                v.row_stride,
                tuple(each * v.type.size for each in starts),
                tuple(min(lanes, width - each) for each in starts),
            )
            with asm.scope():
                tile = VectorTile(vec, unit, self.rows, a, b)
                tile.multiply(
                    asm.pointer(self.scores),
                    asm.gpr(source),
                    [Term(0, 0, range(self.rows))],
                    Span(asm, keys),
                    2,
                )
                for row, sums in enumerate(tile.hand_over()):
                    with asm.scope():
                        decay = vec.new(self.decay + row * vec.bytes)
                        for total, start in zip(sums, starts, strict=True):
                            vec.accumulate(
                                total, decay, place := self.outputs + (row * self.pitches[2] + 4 * start)
                            )
                            asm.vmovups(place, total)
