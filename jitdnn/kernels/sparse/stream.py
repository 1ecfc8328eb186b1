"""The prepared kernel: out = A @ B, with A's entries laid out in the order in which they are used.

A's rows are cut into panels and its columns into blocks, so that a block of B's strip stays in the
cache. What one row has in one block is a *segment*. The segments of a panel and block are sorted
into *buckets* of equal length, so every loop repeats its count and branches are predicted. Within a
bucket, a group of rows is summed at once, with its entries interleaved: sliced ELLPACK, without
the padding. One buffer holds four sections:

    buckets   a `BucketHeader` for each
    rows      each segment's row in its panel, in 16 bits
    indices   each entry's row in the block of B, in 16 bits if that is enough
    values    in the type of the sums

Between blocks, a panel's partial sums wait in scratch. The carries of long rows follow them.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar

from ...isa.assembler import Assembler
from ...isa.operands import Gpr, Mem
from ...isa.program import Program
from ..target import CACHE_LINE, ceil_div, round_up
from .strip import Strip, StripLoop, row_address
from .sums import (
    EntryCursor,
    Row,
    add_to_total,
    clear_rows,
    load_index,
    load_row,
    new_row,
    store_row,
    zero_row,
)

ROW_NUMBER_BYTES = 2
ROWS_AHEAD = 8  # how far the prefetches run ahead. The sections are padded for them.
ENTRIES_AHEAD = 24
MANY_BLOCKS = 9


class GroupKind(IntEnum):
    SHARED = 0  # `group_rows` rows with the same indices, which are stored once
    SEPARATE = 1  # `group_rows` rows of the same length
    SINGLE = 2
    LONG = 3  # a single row that has so many entries, in all blocks together, that its sum is compensated
    CLEAR = 4  # zeroes the panel's `LENGTH` rows, and comes first. Then its empty rows need no segments.


class BucketHeader(IntEnum):
    """The offsets of its 64-bit words."""

    KIND = 0
    LENGTH = 8
    COUNT = 16  # of groups of rows
    CONTINUES = 24  # whether the rows had a segment in an earlier block
    ENDS = 32  # whether they have none in a later one
    FIRST_K = 40  # of the block
    FIRST_ROW = 48  # of the panel
    FINISHED = 56  # in the panel's last bucket, its number of rows; otherwise 0
    BYTES = 64


class StreamTask(IntEnum):
    """The task's own words: where its part of each section starts, where its buckets end, and K."""

    BUCKETS = 0
    ROWS = 1
    INDICES = 2
    VALUES = 3
    END = 4
    K = 5


@dataclass(frozen=True)
class StreamKernel:
    loop: StripLoop
    index_size: int
    kinds: tuple[GroupKind, ...]  # that occur
    blocks: int  # of B's strip, counted up to MANY_BLOCKS
    prefetches_b: bool
    prefetches_out: bool
    buffers: ClassVar[tuple[str, ...]] = ("laid_out",)

    @property
    def is_split(self) -> bool:
        return self.blocks > 1

    def generate(self) -> Program:
        return self.loop.generate(
            "stream", len(self.buffers), lambda strip: _StreamWriter(strip, self).buckets()
        )


def _prefetch(asm: Assembler, instruction: str, start: Mem, size: int) -> None:
    for offset in range(0, size, CACHE_LINE):
        asm.emit(instruction, start + offset)


class _StreamWriter:
    def __init__(self, strip: Strip, kernel: StreamKernel) -> None:
        self.strip, self.kernel, self.asm = strip, kernel, strip.asm
        self.bucket, self.rows, indices, values = map(self._section, list(StreamTask)[: StreamTask.END])
        self.entries = EntryCursor(strip, indices, kernel.index_size, values, strip.vec.type)
        self.prefetches_next_block = kernel.is_split and strip.loop.b.rows_are_dense
        self.next_block, self.rows_to_fetch = strip.asm.slot(), strip.asm.slot()
        # Each block but the last prefetches one chunk of every result row, for the last to find in L2.
        self.row_bytes = strip.columns * strip.vec.type.size
        self.out_chunk = round_up(ceil_div(self.row_bytes, max(1, kernel.blocks - 1)), CACHE_LINE)
        self.out_offset = strip.asm.slot(0)

    def _section(self, word: StreamTask) -> Gpr:
        pointer = self.asm.gpr(self.strip.a[0])
        self.asm.add(pointer, self.strip.word(word))
        return pointer

    def buckets(self) -> None:
        asm, strip, bucket = self.asm, self.strip, self.bucket
        end, packed = asm.slot(strip.a[0]), asm.slot(-1)
        asm.advance(end, strip.word(StreamTask.END))
        if not self.kernel.is_split:
            strip.pack(0)
        with asm.while_(bucket, "b", end):
            if self.kernel.is_split:
                self._change_block(packed)
            with asm.scope():
                out = strip.out_row(bucket + BucketHeader.FIRST_ROW) if strip.loop.is_plain else None
                for kind in self.kernel.kinds:
                    asm.comment(f"a bucket of {kind.name.lower()} rows")
                    with asm.when(bucket + BucketHeader.KIND, "e", int(kind)):
                        self._bucket(kind, out)
            if not strip.loop.is_plain:
                with asm.when(bucket + BucketHeader.FINISHED, "ne", 0):
                    strip.finish(bucket + BucketHeader.FIRST_ROW, bucket + BucketHeader.FINISHED)
            asm.add(bucket, int(BucketHeader.BYTES))

    def _change_block(self, packed: Mem) -> None:
        asm, strip, depth = self.asm, self.strip, self.strip.blocking.depth
        with asm.scope():
            first = asm.gpr(self.bucket + BucketHeader.FIRST_K)
            with asm.when(first, "ne", packed):
                asm.mov(packed, first)
                strip.pack(first)
                if self.kernel.prefetches_out:
                    asm.add(self.out_offset, self.out_chunk)
                    with asm.when(self.out_offset, "ae", self.row_bytes):
                        asm.mov(self.out_offset, 0)
                if self.prefetches_next_block:
                    asm.add(first, depth)
                    asm.mov(self.next_block, strip.row_of(strip.b, first, strip.loop.b))
                    with asm.when(first, "ae", strip.word(StreamTask.K)):
                        asm.copy(self.next_block, strip.b)
                        asm.advance(self.next_block, strip.loop.strides[0])
                    asm.mov(self.rows_to_fetch, depth)

    def _row(self, place: int) -> Gpr:
        row = self.asm.gpr()
        load_index(self.asm, row, self.rows + place * ROW_NUMBER_BYTES, ROW_NUMBER_BYTES)
        return row

    def _in_out(self, out: Gpr, place: int) -> Mem:
        stride = self.strip.loop.out.row_stride
        return row_address(self.asm, out, self._row(place), stride, len(self.strip.counts))

    def _bucket(self, kind: GroupKind, out: Gpr | None) -> None:
        strip, length = self.strip, self.bucket + BucketHeader.LENGTH
        if kind is not GroupKind.CLEAR:
            with self.asm.loop(self.bucket + BucketHeader.COUNT):
                self._store_group(self._sum_group(kind), out)
            return
        if out:
            clear_rows(strip, out + 0, length, strip.loop.out.row_stride, is_padded=False)
        else:
            clear_rows(strip, strip.sums, length, strip.blocking.pitch, is_padded=True)
        self.asm.add(self.rows, ROW_NUMBER_BYTES)

    def _sum_group(self, kind: GroupKind) -> list[Row]:
        asm, strip, entries, length = self.asm, self.strip, self.entries, self.bucket + BucketHeader.LENGTH
        is_long = kind is GroupKind.LONG
        is_single = is_long or kind is GroupKind.SINGLE
        sums = [new_row(strip) for _ in range(1 if is_single else strip.blocking.group_rows)]
        if self.kernel.is_split and not is_long:
            with asm.when(self.bucket + BucketHeader.CONTINUES, "ne", 0):
                for place, row in enumerate(sums):
                    with asm.scope():
                        load_row(strip, row, strip.sums_of(self._row(place)))
        if self.prefetches_next_block:
            self._prefetch_next_block()
        with asm.scope():
            if is_single:
                entries.whole_row(sums[0], asm.gpr(length), is_compensated=is_long)
            else:
                with asm.when(length, "ne", 0), asm.loop(length):
                    self._prefetch_b(1 if kind is GroupKind.SHARED else len(sums))
                    (entries.shared_step if kind is GroupKind.SHARED else entries.separate_step)(sums)
        if self.kernel.is_split and is_long:
            self._add_earlier_blocks(sums[0])
        return sums

    def _add_earlier_blocks(self, row: Row) -> None:
        asm, strip = self.asm, self.strip
        with asm.scope():
            total = strip.sums_of(self._row(0))
            carry = total + strip.blocking.panel * strip.blocking.pitch
            with asm.when(self.bucket + BucketHeader.CONTINUES, "e", 0):
                zero_row(strip, total)
                zero_row(strip, carry)
            add_to_total(strip, row, total, carry)

    def _store_group(self, sums: list[Row], out: Gpr | None) -> None:
        asm, bucket = self.asm, self.bucket
        if out and self.kernel.is_split:
            waits, done = asm.label("waits"), asm.label("stored")
            asm.jump_if(bucket + BucketHeader.ENDS, "e", 0, waits)
            self._store(sums, out)
            asm.jump(done)
            asm.place(waits)
            self._store(sums, None)
            self._prefetch_out_chunk(out, len(sums))
            asm.place(done)
        else:
            self._store(sums, out)
        asm.add(self.rows, len(sums) * ROW_NUMBER_BYTES)

    def _store(self, sums: list[Row], out: Gpr | None) -> None:
        asm, strip = self.asm, self.strip
        for place, row in enumerate(sums):
            with asm.scope():
                target = self._in_out(out, place) if out else strip.sums_of(self._row(place))
                store_row(strip, target, row, is_padded=not out)
            if out and self.kernel.prefetches_out:
                with asm.scope():
                    _prefetch(asm, "prefetchw", self._in_out(out, place + ROWS_AHEAD), self.row_bytes)

    def _prefetch_out_chunk(self, out: Gpr, rows: int) -> None:
        asm = self.asm
        if self.kernel.prefetches_out:
            with asm.scope():
                start = asm.gpr(self.out_offset)
                asm.add(start, out)
                for place in range(rows):
                    with asm.scope():
                        _prefetch(asm, "prefetcht1", self._in_out(start, place), self.out_chunk)

    def _prefetch_b(self, entries: int) -> None:
        for place in range(entries if self.kernel.prefetches_b else 0):
            with self.asm.scope():
                row = self.entries.b_row(self.entries.index(ENTRIES_AHEAD + place))
                _prefetch(self.asm, "prefetcht0", row, self.strip.columns * self.strip.source.type.size)

    def _prefetch_next_block(self) -> None:
        """One of its rows for each group, so that packing finds it in L2."""
        asm, b = self.asm, self.strip.loop.b
        with asm.when(self.rows_to_fetch, "ne", 0):
            _prefetch(asm, "prefetcht1", asm.gpr(self.next_block) + 0, self.strip.columns * b.type.size)
            asm.advance(self.next_block, b.row_stride)
            asm.dec(self.rows_to_fetch)
