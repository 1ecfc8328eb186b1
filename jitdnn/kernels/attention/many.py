"""Attention with a query to a lane. It works on the transposes:

    S.T = K @ Q.T        O.T += V.T @ P.T

So keys and values are the tile's A, which is read where it lies, and a maximum or a sum over the keys never
crosses lanes. Only Q and the result are transposed, once for each block of queries.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from ...isa import convert
from ...isa.access import Count, broadcast
from ...isa.dot import DotUnit
from ...isa.operands import Gpr, Mem, Vec
from ...isa.program import Program
from ...isa.shuffle import interleave
from ...isa.types import F32, S32
from ..epilogue import Matrix
from ..expr.emit import emit
from ..expr.node import Expr, read, select
from ..nest import Cursors, Span, at_most, each_part, fork, step
from ..stage import stage_rows
from ..target import PAGE, ceil_div
from ..tile import Term, VectorTile, Weights
from .common import MASK, OUT, Attention, AttentionSpec, AttentionTask, K, Q, V

HEIGHT = 6
MOST_COPIED_BYTES = 1 << 20  # of a head's keys, and of its values
_SPARE_ROWS = 32  # that a whole square or tile may reach


def _suits_the_tile(matrix: Matrix) -> bool:
    """It takes A an element at a time, and only one of the strides may be unknown to the code."""
    return matrix.type is F32 and (matrix.rows_are_dense or matrix.columns_are_dense)


class ManyQueriesKernel(NamedTuple):
    spec: AttentionSpec
    vectors: int  # of queries, in a whole block
    copies: bool  # a head's keys and values are first copied side by side, as float32

    def generate(self) -> Program:
        if not self.copies:
            return ManyQueries(self.spec, self.vectors).write(narrows=True)
        k, v = (Matrix(F32, Attention.pitch(each), 4) for each in (self.spec.width, self.spec.value_width))
        return ManyQueries(self.spec._replace(k=k, v=v), self.vectors).write(True, self.spec)


class ManyQueries(Attention):
    def __init__(self, spec: AttentionSpec, vectors: int, unit: DotUnit | None = None) -> None:
        super().__init__(
            spec, f"{unit.name if unit else 'fma'}_{vectors * spec.level.vector_bytes // 4}_queries", unit
        )
        self.row_bytes = vectors * self.vec.bytes
        self.offsets = range(0, self.row_bytes, self.vec.bytes)
        self.queries, self.outputs, self.scores = (
            self.reserve((rows + _SPARE_ROWS) * self.row_bytes)
            for rows in (spec.width, spec.value_width, spec.block)
        )
        self.most, self.total, self.decay = (self.reserve(self.row_bytes) for _ in range(3))

    def write(self, narrows: bool = False, given: AttentionSpec | None = None) -> Program:
        """If it `narrows`, the last queries get blocks half as wide, and so on. `given` is before a copy."""
        asm, spec, lanes, whole = self.asm, self.spec, self.vec.lanes, self.offsets
        down = [spec.q.row_stride, 0, 0, spec.mask.row_stride if spec.mask else 0, 0, 0, spec.out.row_stride]
        with self.unit.configured(asm), self.nest.axes() as outer, asm.scope():
            at, keys = fork(asm, outer, down), self.key_count(outer)
            left, hidden = (
                asm.slot(self.nest.word(each))
                for each in (AttentionTask.ROWS, AttentionTask.ROWS_AFTER_FIRST)
            )
            if given:
                at = (
                    at[Q],
                    self._copy(given.k, at[K], keys, spec.width),
                    self._copy(given.v, at[V], keys, spec.value_width),
                    *at[MASK:],
                )
            for halvings in range(len(whole).bit_length() if narrows else 1):
                self.offsets = whole[: len(whole) >> halvings]
                height = len(self.offsets) * lanes
                with asm.while_(left, "g", height - lanes if narrows else 0):
                    self.rows = at_most(asm, left, height)
                    asm.dec(later_rows := asm.slot(self.rows))
                    self._begin(at)
                    self.each_block(at, keys, hidden, later_rows)
                    self._end(at)
                    step(asm, (*at, left, hidden), [*(height * each for each in down), -height, -height])
        return asm.finish()

    def _copy(self, matrix: Matrix, source: Mem, keys: Mem, width: int) -> Mem:
        """Heads that interleave would fill only a few of each cache's sets, and defeat its prefetchers."""
        asm, place = self.asm, self.reserve(MOST_COPIED_BYTES + PAGE)
        asm.comment("copy a head")
        with asm.when(keys, "g", 0):
            stage_rows(asm, self.unit, place, self.pitch(width), source, matrix, keys, Span(asm, width))
        return self.nest.in_scratch(place.displacement)

    # Transposes

    def each_square(
        self,
        first_row: Mem,
        matrix: Matrix,
        inner: Mem,
        width: int | Mem,
        move: Callable[..., None],
        per_lane: int = 1,
    ) -> None:
        """`move(rows, square, columns)`, where `rows` yields the address of each row that exists."""
        asm, lanes = self.asm, self.vec.lanes
        with asm.scope():
            left, row, square = asm.slot(self.rows), asm.gpr(first_row), asm.pointer(inner)
            with asm.loop(len(self.offsets)):
                column, place = asm.gpr(row), asm.gpr(square)

                def rows() -> Iterator[Mem]:
                    done = asm.label("no_more_rows")
                    with asm.scope():
                        pointer = asm.gpr(column)
                        for index in range(lanes):
                            asm.jump_if(left, "le", index, done)
                            yield pointer + 0
                            asm.advance(pointer, matrix.row_stride)
                    asm.place(done)

                def one_square(columns: int | Count) -> None:
                    with asm.scope():
                        move(rows(), place, columns)
                    step(asm, (column, place), (side * matrix.column_stride, lanes * self.row_bytes))

                Span(asm, width).walk(side := lanes * per_lane, one_square)
                step(asm, (row, square, left), (lanes * matrix.row_stride, self.vec.bytes, -lanes))

    def load_queries(self, at: Cursors) -> None:
        asm, vec, q = self.asm, self.vec, self.spec.q

        def load(rows: Iterator[Mem], square: Gpr, columns: int) -> None:
            values = [vec.new(0) for _ in range(vec.lanes)]
            for source, value in zip(rows, values, strict=True):
                convert.load(vec, value, source, q.type, columns, q.column_stride)
            for index, value in enumerate(interleave(asm, values, 4)[:columns]):
                vec.mul(value, value, scale)
                asm.vmovups(square + index * self.row_bytes, value)

        scale = self.scale(at)
        self.each_square(at[Q], q, self.queries, self.spec.width, load)

    def multiply_rows(self, first: Mem, count: int | Mem, factors: list[Vec]) -> None:
        asm, value, pointer = self.asm, self.vec.new(), self.asm.pointer(first)
        with asm.loop(count):
            for factor, offset in zip(factors, self.offsets, strict=True):
                self.vec.mul(value, factor, pointer + offset)
                asm.vmovups(pointer + offset, value)
            asm.add(pointer, self.row_bytes)

    def _begin(self, at: Cursors) -> None:
        asm = self.asm
        asm.comment("transpose the queries")
        with asm.scope():
            self.load_queries(at)
            zeros, pointer = self.vec.new(0), asm.pointer(self.outputs)
            with asm.loop(self.spec.value_width):
                for offset in self.offsets:
                    asm.vmovups(pointer + offset, zeros)
                asm.add(pointer, self.row_bytes)
        self.start(self.most, self.total, len(self.offsets))

    def _end(self, at: Cursors) -> None:
        asm, vec, out = self.asm, self.vec, self.spec.out

        def store(rows: Iterator[Mem], square: Gpr, columns: int) -> None:
            values = [vec.new(square + index * self.row_bytes) for index in range(vec.lanes)]
            for target, value in zip(rows, interleave(asm, values, 4), strict=True):
                convert.store(vec, target, value, out.type, columns, out.column_stride)

        asm.comment("divide by the sums, and transpose")
        with asm.scope():
            inverses = [vec.new() for _ in self.offsets]
            for inverse, offset in zip(inverses, self.offsets, strict=True):
                emit(
                    asm,
                    [(self.inverse(read(offset, F32)), inverse)],
                    lambda node: self.total + int(node.value),
                )
            self.multiply_rows(self.outputs, self.spec.value_width, inverses)
        self.each_square(at[OUT], out, self.outputs, self.spec.value_width, store)

    # One block of keys

    def block(self, at: Cursors, keys: Mem, visible: Mem) -> None:
        asm, spec = self.asm, self.spec
        with asm.scope():
            self.score(at, keys)
        with asm.scope():
            new = [self.vec.new(self.most + offset) for offset in self.offsets]
            if spec.is_causal:
                with asm.when(visible, "l", keys):
                    self._hide(keys, visible)
            if spec.mask:
                self._mask(at[MASK], keys)
            self._weigh(new, keys)
        with asm.scope():
            self.mix(at, keys)

    def _tile(self, rows: int, a: Matrix, source: Mem, b: Mem, depth: Span) -> VectorTile:
        asm = self.asm
        tile = VectorTile(self.vec, self.unit, rows, a, Weights(self.row_bytes, tuple(self.offsets)))
        with asm.scope():
            tile.multiply(asm.gpr(source), asm.pointer(b), [Term(0, 0, range(rows))], depth, unroll=2)
        return tile

    def score(self, at: Cursors, keys: Mem) -> None:
        k, source = self.readable(self.spec.k, at[K], keys, self.spec.width, _suits_the_tile(self.spec.k))
        asm, target = self.asm, self.nest.in_scratch(self.scores.displacement)

        def tile(rows: int | Count) -> None:
            assert isinstance(rows, int)
            with asm.scope():
                self._tile(rows, k, source, self.queries, Span(asm, self.spec.width)).store(
                    asm.gpr(target), self.row_bytes
                )
            step(asm, (source, target), (rows * k.row_stride, rows * self.row_bytes))

        asm.comment("scores")
        each_part(asm, keys, [HEIGHT, 2, 1], tile)

    def _hide(self, keys: Mem, visible: Mem) -> None:
        """Each later row sees one key more."""
        asm, ints = self.asm, self.vec.of(S32)
        asm.comment("the causal mask")
        scores, first = asm.pointer(self.scores), ints.new()
        broadcast(asm, first, visible, 4)
        ints.add(first, first, ints.lane_numbers())
        with asm.loop(keys):
            for offset in self.offsets:
                shown = select(read("first", S32) > -offset // 4, read(offset, F32), -math.inf)
                lent = {read("first", S32): first}
                emit(
                    asm,
                    [(shown, partial(asm.vmovups, scores + offset))],
                    lambda node: scores + int(node.value),
                    lent=lent,
                )
            ints.sub(first, first, 1)
            asm.add(scores, self.row_bytes)

    def _mask(self, source: Mem, keys: Mem) -> None:
        asm, mask, lanes = self.asm, self.spec.mask, self.vec.lanes
        assert mask

        def load(node: Expr) -> Vec | Mem:
            return self.load_mask(column + 0, count, mask.row_stride) if node.value == "mask" else place + 0

        def apply_square(rows: Iterator[Mem], square: Gpr, columns: int | Count) -> None:
            values = [self.vec.new(0) for _ in range(lanes)]
            for row, value in zip(rows, values, strict=True):
                convert.load(self.vec, value, row, self.mask_type, columns, mask.column_stride)
            for index, value in enumerate(interleave(asm, values, 4)):
                own = square + index * self.row_bytes
                results = [(self.masked(read(0, F32)), partial(asm.vmovups, own))]
                emit(asm, results, {read(0, F32): own}.__getitem__, lent={read("mask", F32): value})

        asm.comment("the mask")
        if mask.rows_are_dense and mask.row_stride != 0:
            self.each_square(source, mask, self.scores, keys, apply_square)
            return
        with asm.scope():
            left, row, scores = asm.slot(self.rows), asm.gpr(source), asm.pointer(self.scores)
            with asm.while_(left, "g", 0):
                count, column, place = Count(asm, left, lanes), asm.gpr(row), asm.gpr(scores)
                with asm.loop(keys):
                    emit(asm, [(self.masked(read(0, F32)), partial(asm.vmovups, place + 0))], load)
                    step(asm, (column, place), (mask.column_stride, self.row_bytes))
                step(asm, (row, scores, left), (lanes * mask.row_stride, self.vec.bytes, -lanes))

    def _weigh(self, new: list[Vec], keys: Mem) -> None:
        asm, sums = self.asm, [self.vec.new(0) for _ in new]
        asm.comment("the running softmax")
        with asm.scope():
            scores, score = asm.pointer(self.scores), self.vec.new()
            with asm.loop(keys):
                for own, offset in zip(new, self.offsets, strict=True):
                    self.vec.move(score, scores + offset)
                    self.vec.max(own, score, own)  # which skips a NaN. Its weight still spoils the sum
                asm.add(scores, self.row_bytes)
        with asm.scope():
            self.exponentiate(new, sums, keys)
        for own, running, offset in zip(new, sums, self.offsets, strict=True):
            self.carry_on(own, running, *(each + offset for each in (self.most, self.total, self.decay)))

    def exponentiate(self, most: list[Vec], sums: list[Vec], keys: Mem) -> None:
        asm, scores = self.asm, self.asm.pointer(self.scores)
        with asm.loop(keys):
            for own, running, offset in zip(most, sums, self.offsets, strict=True):
                self.weigh(scores + offset, own, running)
            asm.add(scores, self.row_bytes)

    def mix(self, at: Cursors, keys: Mem) -> None:
        asm, vec, width = self.asm, self.vec, self.spec.value_width
        v, source = self.readable(self.spec.v, at[V], keys, width, _suits_the_tile(self.spec.v))
        target, tiles = self.nest.in_scratch(self.outputs.displacement), ceil_div(width, HEIGHT)
        short, taller = divmod(width, tiles)
        asm.comment("the values")
        for rows, times in ((short + 1, taller), (short, tiles - taller)):
            if times:
                with asm.loop(times, inner=False):
                    tile, pointer = (
                        self._tile(rows, v.transposed(), source, self.scores, Span(asm, keys)),
                        asm.gpr(target),
                    )
                    for index, offset in enumerate(self.offsets):
                        with asm.scope():
                            decay = vec.new(self.decay + offset)
                            for row, sums in enumerate(tile.hand_over()):
                                vec.accumulate(sums[index], decay, pointer + (row * self.row_bytes + offset))
                    tile.store(pointer, self.row_bytes)
                    step(asm, (source, target), (rows * v.column_stride, rows * self.row_bytes))
