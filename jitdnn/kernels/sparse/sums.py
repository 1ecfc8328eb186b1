"""The step of every sparse kernel: sums[row, :] += A[row, k] * B[k, :], across one strip.

Only stored entries are multiplied, and nothing is padded, so a NaN in B reaches no other row.
With V vectors in a strip, an entry costs V FMAs and V + 2 loads: its index, its value and B. Rows
that have the same index share all but the value. R sets of sums need R * V + R + 2 registers.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ...isa import convert
from ...isa.access import load_bytes, store_bytes
from ...isa.assembler import Assembler
from ...isa.operands import Gpr, Mem, Vec
from ...isa.types import Type
from .strip import Strip, row_address

LONG_ROW = 48  # entries, from which one row's sum is split over several sets of registers

Row = Sequence[Vec]


def load_index(asm: Assembler, target: Gpr, source: Mem, size: int) -> None:
    """Without a sign, so that a negative index is a very large one."""
    if size == 2:
        asm.movzx(target.sized(4), source.sized(2))
    else:
        asm.mov(target.sized(size), source)


def new_row(strip: Strip) -> Row:
    vec = strip.vec
    return [vec.new(0).sized(count * vec.type.size) for count in strip.counts]


def _bytes(strip: Strip, count: int, is_padded: bool) -> int:
    size = count * strip.vec.type.size
    return 1 << (size - 1).bit_length() if is_padded else size


def load_row(strip: Strip, row: Row, source: Mem) -> None:
    """From scratch, whose rows are padded."""
    for vector, (register, count) in enumerate(zip(row, strip.counts, strict=True)):
        load_bytes(strip.asm, register, source + vector * strip.vec.bytes, _bytes(strip, count, True))


def store_row(strip: Strip, target: Mem, row: Row, is_padded: bool) -> None:
    for vector, (register, count) in enumerate(zip(row, strip.counts, strict=True)):
        store_bytes(strip.asm, target + vector * strip.vec.bytes, register, _bytes(strip, count, is_padded))


def b_vector(strip: Strip, b: Mem, vector: int, in_register: bool) -> Vec | Mem:
    """One vector of the row of B at `b`."""
    vec, source, count = strip.vec, strip.source, strip.counts[vector]
    at = b + vector * vec.lanes * source.column_stride
    if not in_register and count == vec.lanes:
        return convert.operand(vec, at, source.type, count, source.column_stride)
    register = vec.new()
    convert.load(vec, register, at, source.type, count, source.column_stride)
    return register.sized(count * vec.type.size)


def value(strip: Strip, source: Mem, stored: Type, in_register: bool) -> Vec | Mem:
    """One of A's values in every lane."""
    vec = strip.vec
    if not in_register:
        return convert.operand(vec, source, stored, vec.lanes, 0)
    register = vec.new()
    convert.load(vec, register, source, stored, vec.lanes, 0)
    return register


def accumulate(strip: Strip, total: Vec, first: Vec | Mem, second: Vec | Mem) -> None:
    """One of the factors is a register."""
    left, right = (first, second) if isinstance(first, Vec) else (second, first)
    assert isinstance(left, Vec)
    strip.vec.accumulate(
        total, left.sized(total.size), right.sized(total.size) if isinstance(right, Vec) else right
    )


def add_products(strip: Strip, rows: Sequence[Row], b: Mem, values: Mem, stored: Type) -> None:
    """Adds the row of B at `b` to each of `rows`, times the next of `values`."""
    asm, vectors = strip.asm, len(strip.counts)
    with asm.scope():
        factors = [value(strip, values + i * stored.size, stored, vectors > 1) for i in range(len(rows))]
        for vector in range(vectors):
            with asm.scope():
                operand = b_vector(strip, b, vector, vectors == 1 or len(rows) > 1)
                for row, factor in zip(rows, factors, strict=True):
                    accumulate(strip, row[vector], operand, factor)


class Entries:
    """Two pointers that walk along A's indices and values."""

    def __init__(
        self, strip: Strip, indices: Gpr, index_size: int, values: Gpr, stored: Type, limit: Mem | None = None
    ) -> None:
        """With a `limit`, the kernel returns at once on an index that is not below it."""
        self._strip, self._asm, self._limit = strip, strip.asm, limit
        self.indices, self.index_size, self.values, self.stored = indices, index_size, values, stored

    def _advance(self, indices: int, values: int) -> None:
        self._asm.add(self.indices, indices * self.index_size)
        self._asm.add(self.values, values * self.stored.size)

    def index(self, ahead: int = 0) -> Gpr:
        return self._index_at(self.indices + ahead * self.index_size)

    def _index_at(self, source: Mem) -> Gpr:
        index = self._asm.gpr()
        load_index(self._asm, index, source, self.index_size)
        if self._limit:
            self._asm.jump_if(index, "ae", self._limit, self._asm.exit)
        return index

    def b_row(self, index: Gpr) -> Mem:
        strip = self._strip
        return row_address(self._asm, strip.rows, index, strip.source.row_stride, len(strip.counts))

    def shared_step(self, rows: Sequence[Row]) -> None:
        """One index, and a value for each row."""
        with self._asm.scope():
            add_products(self._strip, rows, self.b_row(self.index()), self.values + 0, self.stored)
        self._advance(1, len(rows))

    def separate_step(self, rows: Sequence[Row]) -> None:
        """An index and a value for each row."""
        asm = self._asm
        with asm.scope():
            word = asm.gpr()
            if self.index_size == 2:  # loads are what is scarce, so one brings them all
                asm.mov(word.sized(2 * len(rows)), self.indices + 0)
            for place, row in enumerate(rows):
                with asm.scope():
                    if self.index_size != 2:
                        index = self.index(place)
                    elif place == len(rows) - 1:
                        index = word
                    else:
                        index = asm.gpr()
                        asm.movzx(index.sized(4), word.sized(2))
                        asm.shr(word, 16)
                    values = self.values + place * self.stored.size
                    add_products(self._strip, [row], self.b_row(index), values, self.stored)
        self._advance(len(rows), len(rows))

    def whole_row(self, row: Row, length: Gpr) -> None:
        """Adds the next `length` entries to one row."""
        asm, strip, height = self._asm, self._strip, self._strip.blocking.height
        with asm.when(length, "ae", LONG_ROW):
            parts = [row, *(new_row(strip) for _ in range(height - 1))]
            with asm.while_(length, "ae", height):
                self.separate_step(parts)
                asm.sub(length, height)
            for part in parts[1:]:
                for total, register in zip(row, part, strict=True):
                    strip.vec.add(total, total, register)
        with self.one_by_one(length) as (index, value):
            add_products(strip, [row], self.b_row(index), value, self.stored)

    @contextmanager
    def one_by_one(self, length: Gpr) -> Iterator[tuple[Gpr, Mem]]:
        """Runs the block with the index and value of each of the next `length` entries.

        The pointers move to the end first, so that the loop has only a negative count to advance.
        """
        asm, done = self._asm, self._asm.label("empty")
        index, value = self.indices + length * self.index_size, self.values + length * self.stored.size
        asm.lea(self.indices, index)
        asm.lea(self.values, value)
        asm.neg(length)
        asm.jump(done, "z")
        top = asm.place(asm.label("entry"))
        with asm.scope():
            yield self._index_at(index), value
        asm.inc(length)
        asm.jump(top, "nz")
        asm.place(done)
