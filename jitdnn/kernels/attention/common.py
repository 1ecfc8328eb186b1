"""out = softmax(scale * Q @ K.T + mask) @ V, a block of keys at a time, for some rows of queries.

    for each block of keys
      S = Q @ K.T                                    one tile
      new = max(most, S);  P = 2^(S - new)           in place, in scratch
      sum = sum * 2^(most - new) + P's sum
      O = O * 2^(most - new) + P @ V                 the same tile
    out = O / sum

Here is what all share. `many` has a query to a lane, as has `paired`, and `few` and `pieces` a key.
Buffers: Q, K, V, the mask, the key lengths, the scale and the result. Q stands in for those that are absent.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from enum import IntEnum
from functools import partial
from typing import NamedTuple

from ...isa import convert
from ...isa.access import Count
from ...isa.assembler import Assembler
from ...isa.dot import DotUnit, Fma
from ...isa.levels import Level
from ...isa.operands import Mem, Number, Vec
from ...isa.types import F32, U8
from ...isa.vector import Vectors
from ..epilogue import Matrix
from ..expr.emit import Sink, emit
from ..expr.node import Expr, apply, equal, fma, read, select
from ..nest import Cursors, Nest, Span, at_most, each_part, fork, product, step
from ..stage import stage_rows, transposes
from ..target import CACHE_LINE, round_up

Q, K, V, MASK, LENGTHS, SCALE, OUT, PIECES = range(8)

_LOG2_E = math.log2(math.e)
_LEAST_EXPONENT = -100  # a smaller weight is 0, so that no product is subnormal, which would be very slow
_LOWEST = -3.4028234e38


class AttentionTask(IntEnum):
    ROWS = 0  # of queries
    KEYS = 1
    ROWS_AFTER_FIRST = 2  # so many keys at the end are hidden from the first row by a causal mask
    MOST_PIECES = 3  # that the keys may be cut into
    FIRST_PIECE = 4
    PIECE_STEP = 5  # to this task's next
    STRIDES = 6  # those of the matrices that are not compiled in


class Edges(NamedTuple):
    """Where attention that is written out may differ from the primitive."""

    blind_gives_nan: bool = False  # a query that sees no key; or else zeros
    drops_nan: bool = False  # a query whose softmax is NaN has weights of 0
    hidden_score: float = -math.inf  # what a boolean mask puts in place of a score


class AttentionSpec(NamedTuple):
    level: Level
    rank: int
    q: Matrix
    k: Matrix
    v: Matrix
    mask: Matrix | None
    out: Matrix
    width: int
    value_width: int
    has_lengths: bool
    is_causal: bool
    edges: Edges
    block: int  # of keys


class Attention(ABC):
    buffers = OUT + 1

    def __init__(self, spec: AttentionSpec, name: str, unit: DotUnit | None = None) -> None:
        self.spec, self.unit = spec, unit or Fma(spec.level, F32, F32, F32)
        self.asm = Assembler(spec.level, f"attention_{spec.level.name}_{spec.k.type}_{name}")
        self.vec, self.nest = Vectors(self.asm, F32), Nest(self.asm, self.buffers, spec.rank)
        self._scratch_bytes = 0
        self.mask_type = spec.mask.type if spec.mask and spec.mask.type.size > 1 else U8
        self.is_additive = self.mask_type is not U8
        # Scores are in powers of two from the start, unless a mask's lowest float would then overflow.
        self.is_base_e = self.is_additive or spec.edges.hidden_score > -math.inf
        self.staged = self.reserve(spec.block * self.pitch(max(spec.width, spec.value_width)))

    def reserve(self, size: int) -> Mem:
        place = self.nest.scratch + self._scratch_bytes
        self._scratch_bytes += round_up(size, CACHE_LINE)
        return place

    @staticmethod
    def pitch(floats: int) -> int:
        return round_up(4 * floats or 1, CACHE_LINE)  # never 0, since a loop runs at least once

    # Expressions

    def masked(self, score: Expr) -> Expr:
        if not self.spec.mask:
            return score
        mask, hidden = read("mask", F32), self.spec.edges.hidden_score
        return score + mask if self.is_additive else select(equal(mask, 0), hidden, score)

    def weight(self, score: Expr, most: Expr) -> Expr:
        exponent = (score - most) * _LOG2_E if self.is_base_e else score - most
        return apply("normal_exp2", select(exponent < _LEAST_EXPONENT, -math.inf, exponent))

    def for_values(self, weight: Expr) -> Expr:
        """A NaN that is to be dropped goes into the sum alone, so only a value can make O NaN."""
        return apply("max", weight, 0) if self.spec.edges.drops_nan else weight

    def inverse(self, total: Expr) -> Expr:
        """The sum is 0 for a query that sees no key."""
        if self.spec.edges.drops_nan:
            return select(total > 0, 1 / total, 0)
        return 1 / total if self.spec.edges.blind_gives_nan else select(equal(total, 0), 0, 1 / total)

    def weigh(self, place: Mem, largest: Vec, running: Vec) -> None:
        """Turns one vector of scores into weights, and adds those to their sum."""
        most, total = read("most", F32), read("total", F32)
        weight = self.weight(read("score", F32), most)
        results: list[tuple[Expr, Sink]] = [
            (total + weight, running),
            (self.for_values(weight), partial(self.asm.vmovups, place)),
        ]
        emit(self.asm, results, lambda _: place, {total: running}, {most: largest})

    def carry_on(self, largest: Vec, running: Vec, most_at: Mem, total_at: Mem, decay_at: Mem) -> None:
        """Brings a block's largest score and its sum into those so far, and notes how much O must shrink."""
        most, total, old_most, old_total = (
            read(name, F32) for name in ("most", "total", "old most", "old total")
        )
        decay, places = self.weight(old_most, most), {old_most: most_at, old_total: total_at}
        stores = [(fma(old_total, decay, total), total_at), (self.for_values(decay), decay_at)]
        results = [(value, partial(self.asm.vmovups, place)) for value, place in stores]
        emit(self.asm, results, places.__getitem__, {total: running}, {most: largest})
        self.asm.vmovups(most_at, largest)

    # Operands

    def load_mask(self, source: Mem, count: int | Count, stride: Number) -> Vec | Mem:
        return convert.operand(self.vec, source, self.mask_type, count, stride)

    def scale(self, at: Cursors) -> Vec:
        with self.asm.scope():
            address = self.asm.gpr(at[SCALE]) + 0
        convert.load(self.vec, factor := self.vec.new(), address, F32, 1, 0)
        if not self.is_base_e:
            self.vec.mul(factor, factor, _LOG2_E)
        return factor

    def start(self, most: Mem, total: Mem, count: int) -> None:
        """The largest score begins finite, so that its difference from -inf is not NaN."""
        with self.asm.scope():
            lowest, zeros = self.vec.new(_LOWEST), self.vec.new(0)
            for offset in range(0, count * self.vec.bytes, self.vec.bytes):
                self.asm.vmovups(most + offset, lowest)
                self.asm.vmovups(total + offset, zeros)

    def readable(
        self, matrix: Matrix, source: Mem, rows: Mem, width: int, in_place: bool
    ) -> tuple[Matrix, Mem]:
        """A block of keys or values as the tile can read it, and a new slot with its address."""
        asm, element, pitch = self.asm, self.unit.a_type, self.pitch(width)
        if in_place:
            return matrix, asm.slot(source)
        with asm.scope():
            if transposes(matrix):
                source, target = asm.slot(source), asm.pointer(self.staged)

                def stage(count: int | Count) -> None:
                    assert isinstance(count, int)
                    stage_rows(asm, self.unit, target + 0, pitch, source, matrix, count, Span(asm, width))
                    step(asm, (source, target), (count * matrix.row_stride, count * pitch))

                each_part(asm, rows, [self.vec.lanes, 1], stage)
            else:
                stage_rows(asm, self.unit, self.staged, pitch, source, matrix, rows, Span(asm, width))
        return Matrix(element, pitch, element.size), self.nest.in_scratch(self.staged.displacement)

    # Keys

    def key_count(self, at: Cursors) -> Mem:
        """A length that is out of range is clamped."""
        asm, keys = self.asm, self.nest.word(AttentionTask.KEYS)
        if not self.spec.has_lengths:
            return keys
        with asm.scope():
            length = asm.gpr(at[LENGTHS])
            asm.mov(length, length + 0)
            with asm.when(length, "l", 0):
                asm.mov(length, 0)
            asm.cmp(length, keys)
            asm.cmovg(length, keys)
        return asm.slot(length)

    def each_block(self, at: Cursors, keys: Mem, hidden: Mem, later_rows: Mem | None = None) -> None:
        """`hidden` keys are hidden from the first row, and from the last `later_rows` fewer, or else none."""
        asm, spec = self.asm, self.spec
        left, visible = asm.slot(keys), asm.slot(keys)  # to the last row and the first, from this block on
        if spec.is_causal:
            with asm.scope():
                asm.sub(visible, asm.gpr(hidden))
            if later_rows:
                asm.copy(left, visible)
                asm.advance(left, later_rows)
        across = spec.mask.column_stride if spec.mask else 0
        per_key = {K: spec.k.row_stride, V: spec.v.row_stride, MASK: across}
        strides = [product(asm, spec.block, per_key.get(buffer, 0)) for buffer in range(self.buffers)]
        at = fork(asm, at, strides)
        with asm.while_(left, "g", 0):
            with asm.scope():
                self.block(at, at_most(asm, left, spec.block), visible)
            step(asm, (*at, left, visible), [*strides, -spec.block, -spec.block])

    @abstractmethod
    def block(self, at: Cursors, keys: Mem, visible: Mem) -> None:
        """The first row sees `visible` keys from the block's first on."""
