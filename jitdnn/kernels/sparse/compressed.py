"""The one-call kernels, which read A from the caller's `data`, `indices` and `indptr`.

    by rows       for each row i:     sums = 0; for its entries: sums += value * B[index, :]
    by columns    for each column k:  for its entries: sums[index, :] += value * B[k, :]

The tasks depend on the arrays' lengths and not on their contents, so a thread finds its own rows.
The arrays have been checked, but another thread may yet change them: a kernel that meets a bad
index returns rather than follow it.
"""

from dataclasses import dataclass
from enum import IntEnum

from ...isa.operands import Gpr, Mem
from ...isa.program import Program
from ...isa.types import Type
from . import strip as strips
from .strip import Strip, Strips, multiply
from .sums import Entries, accumulate, b_vector, load_index, load_row, new_row, store_row, value

BUFFERS = 3
ROW_WEIGHT = 4  # when rows are dealt out, each counts for its entries and so many more


class Word(IntEnum):
    M = 0
    K = 1
    ENTRIES = 2
    FROM = 3  # by rows: the task has those whose weight so far is in [FROM, TO)
    TO = 4


@dataclass(frozen=True)
class Storage:
    values: Type
    index_size: int
    pointer_size: int


def by_rows(plan: Strips, storage: Storage) -> Program:
    return strips.generate("rows", plan, BUFFERS, lambda strip: _by_rows(strip, storage))


def by_columns(plan: Strips, storage: Storage) -> Program:
    return strips.generate("columns", plan, BUFFERS, lambda strip: _by_columns(strip, storage))


class _Reader:
    """Walks along `indptr`, from line `first` on. Indices must be below `limit`."""

    def __init__(self, strip: Strip, storage: Storage, first: Mem | int, limit: Word) -> None:
        asm = strip.asm
        self._strip, self._size = strip, storage.pointer_size
        data, indices, indptr = strip.a

        def element(array: Mem, index: Gpr | Mem | int, size: int) -> Gpr:
            pointer = asm.gpr(index)
            multiply(asm, pointer, size)
            asm.add(pointer, array)
            return pointer

        self._pointer = element(indptr, first, self._size)
        position = asm.gpr()
        load_index(asm, position, self._pointer + 0, self._size)
        self._position = asm.slot(position)
        asm.release(position)
        self.entries = Entries(
            strip,
            element(indices, self._position, storage.index_size),
            storage.index_size,
            element(data, self._position, storage.values.size),
            storage.values,
            strip.word(limit),
        )

    def next_length(self) -> Gpr:
        asm = self._strip.asm
        length = asm.gpr()
        with asm.scope():
            end = asm.gpr()
            asm.add(self._pointer, self._size)
            load_index(asm, end, self._pointer + 0, self._size)
            asm.jump_if(end, "a", self._strip.word(Word.ENTRIES), asm.exit)
            asm.mov(length, end)
            asm.sub(length, self._position)
            asm.jump(asm.exit, "b")
            asm.mov(self._position, end)
        return length


def _first_row(strip: Strip, storage: Storage, weight: Word) -> Mem:
    """A binary search for the first row with at least this weight before it."""
    asm = strip.asm
    result = asm.slot()
    with asm.scope():
        low, high, indptr = asm.gpr(0), asm.gpr(strip.word(Word.M)), asm.gpr(strip.a[2])
        with asm.while_(low, "b", high):
            middle, before = asm.pointer(low + high), asm.gpr()
            asm.shr(middle, 1)
            load_index(asm, before, indptr + middle * storage.pointer_size, storage.pointer_size)
            asm.lea(before, before + middle * ROW_WEIGHT)
            asm.cmp(before, strip.word(weight))
            asm.cmovae(high, middle)
            asm.lea(middle, middle + 1)
            asm.cmovb(low, middle)
        asm.mov(result, low)
    return result


def _by_rows(strip: Strip, storage: Storage) -> None:
    asm, is_plain = strip.asm, strip.strips.is_plain
    first, last = (_first_row(strip, storage, word) for word in (Word.FROM, Word.TO))
    strip.pack(0)
    reader, count = _Reader(strip, storage, first, Word.K), asm.slot()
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
            reader.entries.whole_row(sums, reader.next_length())
            store_row(strip, target + 0, sums, is_padded=not is_plain)
            asm.advance(target, strip.strips.epilogue.out.row_stride if is_plain else strip.blocking.pitch)
    if not is_plain:
        strip.finish(first, count)
    asm.advance(first, count)
    asm.jump(panel)
    asm.place(done)


def _by_columns(strip: Strip, storage: Storage) -> None:
    """All of the strip's sums are in scratch at once."""
    asm, depth = strip.asm, strip.blocking.depth
    with asm.scope():
        zeros, target = new_row(strip), asm.pointer(strip.sums)
        with asm.loop(strip.word(Word.M)):
            store_row(strip, target + 0, zeros, is_padded=True)
            asm.add(target, strip.blocking.pitch)
    with asm.scope():
        reader, left = _Reader(strip, storage, 0, Word.M), asm.slot(strip.word(Word.K))
        with asm.while_(left, "g", 0):
            count = asm.slot(left)
            if depth:
                _pack_next(strip, left, count)
            with asm.loop(count):
                _scatter_column(strip, reader)
                asm.advance(strip.rows, strip.source.row_stride)
                asm.dec(left)
    strip.finish(0, strip.word(Word.M))


def _pack_next(strip: Strip, left: Mem, count: Mem) -> None:
    """Blocks are all alike: the last one overlaps the one before, and its first rows are skipped."""
    asm, depth = strip.asm, strip.blocking.depth
    with asm.scope():
        first, skipped = asm.gpr(strip.word(Word.K)), asm.gpr(depth)
        with asm.when(left, "g", depth):
            asm.mov(count, depth)
        asm.sub(skipped, count)
        asm.sub(first, left)
        asm.sub(first, skipped)
        strip.pack(first)
        multiply(asm, skipped, strip.source.row_stride)
        asm.add(strip.rows, skipped)


def _scatter_column(strip: Strip, reader: _Reader) -> None:
    entries = reader.entries
    length = reader.next_length()
    b = [b_vector(strip, strip.rows + 0, vector, in_register=True) for vector in range(len(strip.counts))]
    sums = new_row(strip)
    with entries.one_by_one(length) as (index, source):
        row = strip.sums_of(index)
        factor = value(strip, source, entries.stored, in_register=len(b) > 1)
        load_row(strip, sums, row)
        for total, operand in zip(sums, b, strict=True):
            accumulate(strip, total, operand, factor)
        store_row(strip, row, sums, is_padded=True)
