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
from ..summation import MOST_PLAIN_TERMS, add_compensated
from .strip import Strip, row_address

INTERLEAVED_ROW = 48  # entries, from which a row's terms alternate between several sets of registers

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


def zero_row(strip: Strip, target: Mem) -> None:
    """In scratch."""
    with strip.asm.scope():
        zero = strip.vec.new(0)
        zeros = [zero.sized(count * strip.vec.type.size) for count in strip.counts]
        store_row(strip, target, zeros, is_padded=True)


def add_to_total(strip: Strip, row: Row | None, total: Mem, carry: Mem) -> None:
    """total += row + carry by Kahan's method, for padded rows in memory. `row` is left with the total too."""
    asm, vec = strip.asm, strip.vec
    for vector, count in enumerate(strip.counts):
        places, size = [place + vector * vec.bytes for place in (total, carry)], _bytes(strip, count, True)
        with asm.scope():
            value = row[vector].sized(vec.bytes) if row else vec.new(0)
            if size == vec.bytes:
                add_compensated(vec, value, *places)
                continue
            # A whole vector would reach into the next row, so this one goes through the stack.
            copies = [asm.slot(size=vec.bytes) for _ in places]
            for place, copy in zip(places, copies, strict=True):
                with asm.scope():
                    load_bytes(asm, register := vec.new(), place, size)
                    asm.vmovups(copy, register)
            add_compensated(vec, value, *copies)
            for place, copy in zip(places, copies, strict=True):
                with asm.scope():
                    store_bytes(asm, place, vec.new(copy), size)


def clear_rows(strip: Strip, first: Mem, count: Gpr | Mem, stride: int, is_padded: bool) -> None:
    """Stores at least one row of zeros."""
    with strip.asm.scope():
        zeros, target = new_row(strip), strip.asm.pointer(first)
        with strip.asm.loop(count):
            store_row(strip, target + 0, zeros, is_padded)
            strip.asm.advance(target, stride)


def _b_vector(strip: Strip, b: Mem, vector: int, in_register: bool) -> Vec | Mem:
    """One vector of the row of B at `b`."""
    vec, source, count = strip.vec, strip.source, strip.counts[vector]
    at = b + vector * vec.lanes * source.column_stride
    if not in_register and count == vec.lanes:
        return convert.operand(vec, at, source.type, count, source.column_stride)
    register = vec.new()
    convert.load(vec, register, at, source.type, count, source.column_stride)
    return register.sized(count * vec.type.size)


def load_b_row(strip: Strip, b: Mem) -> list[Vec | Mem]:
    return [_b_vector(strip, b, vector, in_register=True) for vector in range(len(strip.counts))]


def a_value(strip: Strip, source: Mem, stored: Type) -> Vec | Mem:
    """One of A's values in every lane. It takes a register only if several vectors use it."""
    vec = strip.vec
    if len(strip.counts) == 1:
        return convert.operand(vec, source, stored, vec.lanes, 0)
    register = vec.new()
    convert.load(vec, register, source, stored, vec.lanes, 0)
    return register


def _accumulate(strip: Strip, total: Vec, first: Vec | Mem, second: Vec | Mem) -> None:
    """One of the factors is a register."""
    left, right = (first, second) if isinstance(first, Vec) else (second, first)
    assert isinstance(left, Vec)
    strip.vec.accumulate(
        total, left.sized(total.size), right.sized(total.size) if isinstance(right, Vec) else right
    )


def add_multiple(strip: Strip, row: Row, b: Sequence[Vec | Mem], factor: Vec | Mem) -> None:
    """row += factor * b, for a row of B that is already in registers."""
    for total, operand in zip(row, b, strict=True):
        _accumulate(strip, total, operand, factor)


def _add_products(strip: Strip, rows: Sequence[Row], b: Mem, values: Mem, stored: Type) -> None:
    """Adds the row of B at `b` to each of `rows`, times the next of `values`."""
    asm, vectors = strip.asm, len(strip.counts)
    with asm.scope():
        factors = [a_value(strip, values + i * stored.size, stored) for i in range(len(rows))]
        for vector in range(vectors):
            with asm.scope():
                operand = _b_vector(strip, b, vector, vectors == 1 or len(rows) > 1)
                for row, factor in zip(rows, factors, strict=True):
                    _accumulate(strip, row[vector], operand, factor)


class EntryCursor:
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
            _add_products(self._strip, rows, self.b_row(self.index()), self.values + 0, self.stored)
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
                    _add_products(self._strip, [row], self.b_row(index), values, self.stored)
        self._advance(len(rows), len(rows))

    def whole_row(self, row: Row, length: Gpr, is_compensated: bool) -> None:
        """Adds the next `length` entries to one row, which must start at zero if it `is_compensated`."""
        asm = self._asm
        with asm.when(length, "ae", INTERLEAVED_ROW):
            if is_compensated:
                with asm.when(length, "a", MOST_PLAIN_TERMS):
                    self._in_blocks(row, length)
            self._interleaved(row, length)
        with self.one_by_one(length) as (index, value):
            _add_products(self._strip, [row], self.b_row(index), value, self.stored)

    def _interleaved(self, row: Row, length: Gpr) -> None:
        """Alternates between sets of registers, and leaves fewer entries than sets in `length`."""
        asm, strip, sets = self._asm, self._strip, self._strip.blocking.group_rows
        with asm.scope():
            parts = [row, *(new_row(strip) for _ in range(sets - 1))]
            with asm.while_(length, "ae", sets):
                self.separate_step(parts)
                asm.sub(length, sets)
            for part in parts[1:]:
                for total, register in zip(row, part, strict=True):
                    strip.vec.add(total, total, register)

    def _in_blocks(self, row: Row, length: Gpr) -> None:
        """The same, in blocks that each start from zero."""
        asm, strip = self._asm, self._strip
        asm.comment("a long row is summed in blocks")
        total, carry = (asm.slot(size=len(row) * strip.vec.bytes) for _ in range(2))
        zero_row(strip, total)
        zero_row(strip, carry)
        later = asm.slot()
        with asm.while_(length, "ae", strip.blocking.group_rows):
            asm.mov(later, length)
            with asm.when(length, "a", MOST_PLAIN_TERMS):
                asm.mov(length, MOST_PLAIN_TERMS)
            asm.sub(later, length)
            for register in row:
                strip.vec.move(register, 0)
            self._interleaved(row, length)
            add_to_total(strip, row, total, carry)
            asm.add(length, later)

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
