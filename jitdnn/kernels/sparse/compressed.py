"""The one-call kernels, which read A from the caller's `data`, `indices` and `indptr`.

    by rows       for each row i:     sums = 0; for its entries: sums += value * B[index, :]
    by columns    for each column k:  for its entries: sums[index, :] += value * B[k, :]

The tasks depend on the arrays' lengths and not on their contents, so a thread finds its own rows.
The arrays have been checked, but another thread may yet change them: a kernel that meets a bad
index returns rather than follow it.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar

from ...isa.operands import Gpr, Mem
from ...isa.program import Program
from ...isa.types import Type
from .strip import Strip, StripLoop, element_address, multiply
from .sums import (
    EntryCursor,
    a_value,
    add_multiple,
    clear_rows,
    load_b_row,
    load_index,
    load_row,
    new_row,
    store_row,
)
from .totals import SampledTotals

ROW_WEIGHT = 4  # when threads share the rows, a row's weight is its number of entries plus this


class CompressedTask(IntEnum):
    M = 0
    K = 1
    ENTRIES = 2
    FROM = 3  # by rows: the task has each row for which the earlier rows' total weight is in [FROM, TO)
    TO = 4
    SLOTS = 5  # by columns: in the table of `SampledTotals`


@dataclass(frozen=True)
class CompressedTypes:
    values: Type
    index_size: int
    pointer_size: int


@dataclass(frozen=True)
class CompressedKernel:
    loop: StripLoop
    types: CompressedTypes
    by_rows: bool
    is_compensated: bool  # A has so many entries that a sum might drift
    buffers: ClassVar[tuple[str, ...]] = ("data", "indices", "indptr")

    def generate(self) -> Program:
        name, body = ("rows", _by_rows) if self.by_rows else ("columns", _by_columns)
        return self.loop.generate(name, len(self.buffers), lambda strip: body(strip, self))


class _IndptrCursor:
    """Walks along `indptr`, from line `first` on. Indices must be below `limit`."""

    def __init__(self, strip: Strip, types: CompressedTypes, first: Mem | int, limit: CompressedTask) -> None:
        asm = strip.asm
        self._strip, self._size = strip, types.pointer_size
        data, indices, indptr = strip.a
        self._pointer = element_address(asm, indptr, first, self._size)
        position = asm.gpr()
        load_index(asm, position, self._pointer + 0, self._size)
        self._position = asm.slot(position)
        asm.release(position)
        self.entries = EntryCursor(
            strip,
            element_address(asm, indices, self._position, types.index_size),
            types.index_size,
            element_address(asm, data, self._position, types.values.size),
            types.values,
            strip.word(limit),
        )

    def next_length(self) -> Gpr:
        asm = self._strip.asm
        length = asm.gpr()
        with asm.scope():
            end = asm.gpr()
            asm.add(self._pointer, self._size)
            load_index(asm, end, self._pointer + 0, self._size)
            asm.jump_if(end, "a", self._strip.word(CompressedTask.ENTRIES), asm.exit)
            asm.mov(length, end)
            asm.sub(length, self._position)
            asm.jump(asm.exit, "b")
            asm.mov(self._position, end)
        return length


def _first_row(strip: Strip, types: CompressedTypes, weight: CompressedTask) -> Mem:
    """A binary search for the first row with at least this weight before it."""
    asm = strip.asm
    result = asm.slot()
    with asm.scope():
        low, high, indptr = asm.gpr(0), asm.gpr(strip.word(CompressedTask.M)), asm.gpr(strip.a[2])
        with asm.while_(low, "b", high):
            middle, before = asm.pointer(low + high), asm.gpr()
            asm.shr(middle, 1)
            load_index(asm, before, indptr + middle * types.pointer_size, types.pointer_size)
            asm.lea(before, before + middle * ROW_WEIGHT)
            asm.cmp(before, strip.word(weight))
            asm.cmovae(high, middle)
            asm.lea(middle, middle + 1)
            asm.cmovb(low, middle)
        asm.mov(result, low)
    return result


def _by_rows(strip: Strip, kernel: CompressedKernel) -> None:
    asm, types, is_plain = strip.asm, kernel.types, strip.loop.is_plain
    first, last = (_first_row(strip, types, word) for word in (CompressedTask.FROM, CompressedTask.TO))
    strip.pack(0)
    cursor, count = _IndptrCursor(strip, types, first, CompressedTask.K), asm.slot()
    panel, done = asm.place(asm.label("panel")), asm.label("done")
    with asm.scope():
        rows = asm.gpr(last)
        asm.sub(rows, first)
        asm.jump(done, "le")
        with asm.when(rows, "g", strip.blocking.panel):
            asm.mov(rows, strip.blocking.panel)
        asm.mov(count, rows)
    with asm.scope():
        target = strip.out_row(first) if is_plain else asm.pointer(strip.sums)
        with asm.loop(count):
            sums = new_row(strip)
            cursor.entries.whole_row(sums, cursor.next_length(), kernel.is_compensated)
            store_row(strip, target + 0, sums, is_padded=not is_plain)
            asm.advance(target, strip.loop.out.row_stride if is_plain else strip.blocking.pitch)
    if not is_plain:
        strip.finish(first, count)
    asm.advance(first, count)
    asm.jump(panel)
    asm.place(done)


def _by_columns(strip: Strip, kernel: CompressedKernel) -> None:
    """All of the strip's sums are in scratch at once."""
    asm, m = strip.asm, strip.word(CompressedTask.M)
    clear_rows(strip, strip.sums, m, strip.blocking.pitch, is_padded=True)
    with asm.scope():
        totals = SampledTotals(strip, m, strip.word(CompressedTask.SLOTS)) if kernel.is_compensated else None
        cursor = _IndptrCursor(strip, kernel.types, 0, CompressedTask.M)
        left = asm.slot(strip.word(CompressedTask.K))
        with asm.while_(left, "g", 0):
            count = asm.slot(left)
            if strip.blocking.depth:
                _pack_next(strip, left, count)
            with asm.loop(count):
                _scatter_column(strip, cursor, totals)
                asm.advance(strip.rows, strip.source.row_stride)
                asm.dec(left)
        if totals:
            totals.add_to_sums()
    strip.finish(0, m)


def _pack_next(strip: Strip, left: Mem, count: Mem) -> None:
    """Blocks are all alike: the last one overlaps the one before, and its first rows are skipped."""
    asm, depth = strip.asm, strip.blocking.depth
    with asm.scope():
        first, skipped = asm.gpr(strip.word(CompressedTask.K)), asm.gpr(depth)
        with asm.when(left, "g", depth):
            asm.mov(count, depth)
        asm.sub(skipped, count)
        asm.sub(first, left)
        asm.sub(first, skipped)
        strip.pack(first)
        multiply(asm, skipped, strip.source.row_stride)
        asm.add(strip.rows, skipped)


def _scatter_column(strip: Strip, cursor: _IndptrCursor, totals: SampledTotals | None) -> None:
    entries, length = cursor.entries, cursor.next_length()
    b, sums = load_b_row(strip, strip.rows + 0), new_row(strip)

    def scatter(count: Gpr) -> None:
        with entries.one_by_one(count) as (index, value):
            row = strip.sums_of(index)
            factor = a_value(strip, value, entries.stored)
            load_row(strip, sums, row)
            add_multiple(strip, sums, b, factor)
            store_row(strip, row, sums, is_padded=True)

    if totals:
        totals.sample(entries, length, scatter)
    scatter(length)
