"""`few` with its keys cut into pieces, which threads share when there are too few heads to go round.

    each piece     leaves its O, largest score and sum in the shared buffer
    then a merge   most = max(most[p]);  w[p] = 2^(most[p] - most);  out = sum(w * O) / sum(w * sum)

The kernel makes the cut itself, from the keys that exist: it halves them for as long as the halves are worth
a thread's while. So the pieces are even, and never depend on the threads. A lone piece writes the result.
Both launches run this kernel. A record is, for each row, O and then a cache line with the two numbers.
"""

from __future__ import annotations

from typing import NamedTuple

from ...isa.access import broadcast
from ...isa.operands import Mem
from ...isa.program import Program
from ...isa.types import F32
from ..expr.emit import emit
from ..expr.node import read
from ..nest import Cursors, step
from ..target import CACHE_LINE, ceil_div
from .common import MASK, OUT, PIECES, Attention, AttentionTask, K, V
from .few import FewQueries, FewQueriesKernel

MERGE = 0  # as a task's PIECE_STEP

_LEAST_ELEMENTS = 28_000  # of keys and values in a piece: a few microseconds, which pay for a thread
_ELEMENTS_PER_SCORE = 16  # as costly as its share of the softmax
_LEAST_KEYS = 96  # or a record would be large beside them


def least_piece(widths: int) -> int:
    """In keys, given the width of one and its value."""
    return max(_LEAST_ELEMENTS // (widths + _ELEMENTS_PER_SCORE), _LEAST_KEYS)


def piece_count(widths: int, keys: int, most: int) -> int:
    """What the kernel will find. `most` is a power of two."""
    count = 1
    while count < most and keys >= 2 * least_piece(widths):
        count, keys = 2 * count, ceil_div(keys, 2)
    return count


def row_bytes(value_width: int) -> int:
    """Of a record."""
    return Attention.pitch(value_width) + CACHE_LINE


class PiecesKernel(NamedTuple):
    few: FewQueriesKernel

    def generate(self) -> Program:
        return _Pieces(self.few).write()


class _Pieces(FewQueries):
    buffers = PIECES + 1

    def __init__(self, kernel: FewQueriesKernel) -> None:
        super().__init__(kernel)
        self.asm.name += "_in_pieces"
        self.row_bytes = row_bytes(self.spec.value_width)
        self.record_bytes = self.rows * self.row_bytes
        self.most_at, self.total_at = self.pitches[2], self.pitches[2] + 4

    def attend(self, at: Cursors) -> None:
        asm, piece_step = self.asm, self.nest.word(AttentionTask.PIECE_STEP)
        finish, done = asm.label("finish"), asm.label("done")
        count, length = self._cut(keys := self.key_count(at))
        with asm.when(piece_step, "ne", MERGE):
            with asm.while_(piece := asm.slot(self.nest.word(AttentionTask.FIRST_PIECE)), "l", count):
                self.begin(at)
                self._piece(at, keys, piece, length)
                asm.jump_if(count, "e", 1, finish)
                with asm.scope():
                    self._leave(at[PIECES], piece)
                asm.advance(piece, piece_step)
            asm.jump(done)
        asm.jump_if(count, "e", 1, done)
        with asm.scope():
            self._merge(at[PIECES], count)
        asm.place(finish)
        self.end(at[OUT])
        asm.place(done)

    def _cut(self, keys: Mem) -> tuple[Mem, Mem]:
        """The number of pieces, and their length before it is rounded."""
        asm = self.asm
        places, cut = (asm.slot(), asm.slot()), asm.label("cut")
        with asm.scope():
            count, length = asm.gpr(1), asm.gpr(keys)
            with asm.while_(length, "ge", 2 * least_piece(self.spec.width + self.spec.value_width)):
                asm.jump_if(count, "ge", self.nest.word(AttentionTask.MOST_PIECES), cut)
                asm.add(count, count)
                asm.inc(length)
                asm.shr(length, 1)
            asm.place(cut)
            asm.mov(places[0], count)
            asm.mov(places[1], length)
        return places

    def _piece(self, at: Cursors, keys: Mem, piece: Mem, length: Mem) -> None:
        """Its ends are rounded up to whole vectors of scores."""
        asm, spec, lanes = self.asm, self.spec, self.vec.lanes
        own = [asm.slot(cursor) if index in (K, V, MASK) else cursor for index, cursor in enumerate(at)]
        size, hidden = asm.slot(), asm.slot(self.nest.word(AttentionTask.ROWS_AFTER_FIRST))
        with asm.scope():
            asm.imul(first := asm.gpr(piece), length)
            asm.add(end := asm.gpr(first), length)
            for bound in (first, end):
                asm.add(bound, lanes - 1)
                asm.and_(bound, -lanes)
                asm.cmp(bound, keys)
                asm.cmovg(bound, keys)
            across = spec.mask.column_stride if spec.mask else 0
            for index, stride in ((K, spec.k.row_stride), (V, spec.v.row_stride), (MASK, across)):
                with asm.scope():
                    asm.imul(distance := asm.gpr(stride), first)
                    asm.add(own[index], distance)
            asm.add(hidden, end)  # less the keys after this piece
            asm.sub(hidden, asm.gpr(keys))
            asm.sub(end, first)
            asm.mov(size, end)
        self.each_block(tuple(own), size, hidden)

    def _leave(self, records: Mem, piece: Mem) -> None:
        asm, vec = self.asm, self.vec
        asm.comment("leave this piece's record")
        asm.imul(target := asm.gpr(), piece, self.record_bytes)
        asm.add(target, records)
        outputs, state, value = asm.pointer(self.outputs), asm.gpr(self.nest.scratch), vec.new()
        with asm.loop(self.rows):
            with asm.loop(self.pitches[2] // vec.bytes):
                asm.vmovups(value, outputs + 0)
                asm.vmovups(target + 0, value)
                step(asm, (outputs, target), (vec.bytes, vec.bytes))
            for offset, number in ((0, self.most), (4, self.total)):
                asm.vmovd(value.sized(16), state + number.displacement)
                asm.vmovd(target + offset, value.sized(16))
            step(asm, (target, state), (CACHE_LINE, vec.bytes))

    def _merge(self, records: Mem, count: Mem) -> None:
        """Leaves O and the sums as one long piece would."""
        asm, vec, own, largest = self.asm, self.vec, read("own", F32), read("most", F32)
        asm.comment("merge the pieces")
        self.clear_outputs()
        row, outputs, totals = asm.gpr(records), asm.pointer(self.outputs), asm.pointer(self.total)
        most, total, weight, value, record = *(vec.new() for _ in range(4)), asm.gpr()
        with asm.loop(self.rows, inner=False):
            broadcast(asm, most, row + self.most_at, 4)
            asm.mov(record, row)
            with asm.loop(count):
                broadcast(asm, value, record + self.most_at, 4)
                vec.max(most, value, most)
                asm.add(record, self.record_bytes)
            vec.move(total, 0)
            asm.mov(record, row)
            with asm.loop(count, inner=False):
                broadcast(asm, value, record + self.most_at, 4)
                emit(
                    asm,
                    [(self.for_values(self.weight(own, largest)), weight)],
                    lambda _: row + 0,
                    lent={own: value, largest: most},
                )
                broadcast(asm, value, record + self.total_at, 4)
                vec.accumulate(total, weight, value)
                offset = asm.gpr(0)
                with asm.loop(self.pitches[2] // vec.bytes):
                    asm.vmovups(value, outputs + offset)
                    vec.accumulate(value, weight, record + offset)
                    asm.vmovups(outputs + offset, value)
                    asm.add(offset, vec.bytes)
                asm.add(record, self.record_bytes)
            asm.vmovups(totals + 0, total)
            step(asm, (row, outputs, totals), (self.row_bytes, self.pitches[2], vec.bytes))
