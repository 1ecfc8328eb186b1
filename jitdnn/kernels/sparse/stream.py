"""The prepared kernel: out = A @ B, with A's entries laid out in the order in which they are used.

A's rows are cut into panels and its columns into blocks, so that a block of B's strip stays in the
cache. What one row has in one block is a *piece*. The pieces of a panel and block are sorted by
length, and those that are alike form a *run*. So every loop repeats its count, branches are
predicted, and `height` rows go side by side with no padding. One buffer holds four sections:

    runs      a `Run` of 64-bit words for each run
    rows      each piece's row in its panel, in 16 bits
    indices   each entry's row in the block of B, in 16 bits if that is enough
    values    in the type of the sums

The entries of pieces that go side by side are interleaved. Between blocks, sums wait in scratch.
"""

from dataclasses import dataclass
from enum import IntEnum

from ...isa.assembler import Assembler
from ...isa.operands import Gpr, Mem
from ...isa.program import Program
from ..target import CACHE_LINE, ceil_div, round_up
from . import strip as strips
from .strip import Strip, Strips, row_address
from .sums import Entries, Row, load_index, load_row, new_row, store_row

ROW_BYTES = 2
ROWS_AHEAD = 8  # how far the prefetches run ahead. The sections are padded for them.
ENTRIES_AHEAD = 24
MANY_BLOCKS = 9


class Kind(IntEnum):
    SHARED = 0  # `height` rows with the same indices, which are stored once
    SEPARATE = 1  # `height` rows of the same length
    SINGLE = 2


class Run(IntEnum):
    KIND = 0
    LENGTH = 8
    COUNT = 16  # of groups of rows
    CONTINUES = 24  # whether the rows had a piece in an earlier block
    ENDS = 32  # whether they have none in a later one
    FIRST_K = 40  # of the block
    FIRST_ROW = 48  # of the panel
    FINISHED = 56  # in the panel's last run, its number of rows; otherwise 0
    BYTES = 64


class Word(IntEnum):
    """The task's own words: where its part of each section starts, where its runs end, and K."""

    RUNS = 0
    ROWS = 1
    INDICES = 2
    VALUES = 3
    END = 4
    K = 5


@dataclass(frozen=True)
class Stream:
    index_size: int
    kinds: tuple[Kind, ...]  # that occur
    blocks: int  # of B's strip, counted up to MANY_BLOCKS
    prefetches_b: bool
    prefetches_out: bool

    @property
    def is_split(self) -> bool:
        return self.blocks > 1


def generate(plan: Strips, stream: Stream) -> Program:
    return strips.generate("stream", plan, 1, lambda strip: _Body(strip, stream).runs())


def _prefetch(asm: Assembler, instruction: str, start: Mem, size: int) -> None:
    for offset in range(0, size, CACHE_LINE):
        asm.emit(instruction, start + offset)


class _Body:
    def __init__(self, strip: Strip, stream: Stream) -> None:
        self.strip, self.stream, self.asm = strip, stream, strip.asm
        self.run, self.rows, indices, values = map(self._section, list(Word)[: Word.END])
        self.entries = Entries(strip, indices, stream.index_size, values, strip.vec.type)
        self.looks_ahead = stream.is_split and strip.strips.b.rows_are_dense
        self.next_block, self.rows_to_fetch = strip.asm.slot(), strip.asm.slot()
        # Each block but the last prefetches a stretch of the result's rows, for the last to find in L2.
        self.row_bytes = strip.columns * strip.vec.type.size
        self.stretch = round_up(ceil_div(self.row_bytes, max(1, stream.blocks - 1)), CACHE_LINE)
        self.stretch_start = strip.asm.slot(0)

    def _section(self, word: Word) -> Gpr:
        pointer = self.asm.gpr(self.strip.a[0])
        self.asm.add(pointer, self.strip.word(word))
        return pointer

    def runs(self) -> None:
        asm, strip, run = self.asm, self.strip, self.run
        end, packed = asm.slot(strip.a[0]), asm.slot(-1)
        asm.advance(end, strip.word(Word.END))
        if not self.stream.is_split:
            strip.pack(0)
        with asm.while_(run, "b", end):
            if self.stream.is_split:
                self._change_block(packed)
            with asm.scope():
                out = strip.out_row(run + Run.FIRST_ROW) if strip.strips.is_plain else None
                for kind in self.stream.kinds:
                    asm.comment(f"a run of {kind.name.lower()} rows")
                    with asm.when(run + Run.KIND, "e", int(kind)), asm.loop(run + Run.COUNT):
                        self._group(kind, out)
            if not strip.strips.is_plain:
                with asm.when(run + Run.FINISHED, "ne", 0):
                    strip.finish(run + Run.FIRST_ROW, run + Run.FINISHED)
            asm.add(run, int(Run.BYTES))

    def _change_block(self, packed: Mem) -> None:
        asm, strip, depth = self.asm, self.strip, self.strip.blocking.depth
        with asm.scope():
            first = asm.gpr(self.run + Run.FIRST_K)
            with asm.when(first, "ne", packed):
                asm.mov(packed, first)
                strip.pack(first)
                if self.stream.prefetches_out:
                    asm.add(self.stretch_start, self.stretch)
                    with asm.when(self.stretch_start, "ae", self.row_bytes):
                        asm.mov(self.stretch_start, 0)
                if self.looks_ahead:
                    asm.add(first, depth)
                    asm.mov(self.next_block, strip.row_of(strip.b, first, strip.strips.b))
                    with asm.when(first, "ae", strip.word(Word.K)):
                        asm.copy(self.next_block, strip.b)
                        asm.advance(self.next_block, strip.strips.strides[0])
                    asm.mov(self.rows_to_fetch, depth)

    def _row(self, place: int) -> Gpr:
        row = self.asm.gpr()
        load_index(self.asm, row, self.rows + place * ROW_BYTES, ROW_BYTES)
        return row

    def _in_out(self, out: Gpr, place: int) -> Mem:
        stride = self.strip.strips.epilogue.out.row_stride
        return row_address(self.asm, out, self._row(place), stride, len(self.strip.counts))

    def _group(self, kind: Kind, out: Gpr | None) -> None:
        asm, strip, entries, run = self.asm, self.strip, self.entries, self.run
        sums = [new_row(strip) for _ in range(1 if kind is Kind.SINGLE else strip.blocking.height)]
        if self.stream.is_split:
            with asm.when(run + Run.CONTINUES, "ne", 0):
                for place, row in enumerate(sums):
                    with asm.scope():
                        load_row(strip, row, strip.sums_of(self._row(place)))
        if self.looks_ahead:
            self._prefetch_next_block()
        with asm.scope():
            if kind is Kind.SINGLE:
                entries.whole_row(sums[0], asm.gpr(run + Run.LENGTH))
            else:
                with asm.when(run + Run.LENGTH, "ne", 0), asm.loop(run + Run.LENGTH):
                    self._prefetch_b(1 if kind is Kind.SHARED else len(sums))
                    (entries.shared_step if kind is Kind.SHARED else entries.separate_step)(sums)
        if out and self.stream.is_split:
            waits, done = asm.label("waits"), asm.label("stored")
            asm.jump_if(run + Run.ENDS, "e", 0, waits)
            self._store(sums, out)
            asm.jump(done)
            asm.place(waits)
            self._store(sums, None)
            self._prefetch_stretch(out, len(sums))
            asm.place(done)
        else:
            self._store(sums, out)
        asm.add(self.rows, len(sums) * ROW_BYTES)

    def _store(self, sums: list[Row], out: Gpr | None) -> None:
        asm, strip = self.asm, self.strip
        for place, row in enumerate(sums):
            with asm.scope():
                target = self._in_out(out, place) if out else strip.sums_of(self._row(place))
                store_row(strip, target, row, is_padded=not out)
            if out and self.stream.prefetches_out:
                with asm.scope():
                    _prefetch(asm, "prefetchw", self._in_out(out, place + ROWS_AHEAD), self.row_bytes)

    def _prefetch_stretch(self, out: Gpr, rows: int) -> None:
        asm = self.asm
        if self.stream.prefetches_out:
            with asm.scope():
                start = asm.gpr(self.stretch_start)
                asm.add(start, out)
                for place in range(rows):
                    with asm.scope():
                        _prefetch(asm, "prefetcht1", self._in_out(start, place), self.stretch)

    def _prefetch_b(self, entries: int) -> None:
        for place in range(entries if self.stream.prefetches_b else 0):
            with self.asm.scope():
                row = self.entries.b_row(self.entries.index(ENTRIES_AHEAD + place))
                _prefetch(self.asm, "prefetcht0", row, self.strip.columns * self.strip.source.type.size)

    def _prefetch_next_block(self) -> None:
        """One of its rows for each group, so that packing finds it in L2."""
        asm, b = self.asm, self.strip.strips.b
        with asm.when(self.rows_to_fetch, "ne", 0):
            _prefetch(asm, "prefetcht1", asm.gpr(self.next_block) + 0, self.strip.columns * b.type.size)
            asm.advance(self.next_block, b.row_stride)
            asm.dec(self.rows_to_fetch)
