"""The batch-reduce register tile: sums[rows, columns] = sum over the batch of A[rows, K] @ B[K, columns].

The sums stay in registers from the first product to the last. Each step loads one side's operands,
whichever are fewer, and streams the other side's past them, so a tile of R rows and V vectors needs
R * V + min(R, V) + 1 registers and makes R + V loads for its R * V multiplications. With AMX a
"row" of that count is a block of up to 16.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from ..isa.dot import DotUnit, Sums
from ..isa.operands import Gpr, Mem, Vec
from ..isa.vector import Vectors
from .epilogue import Matrix
from .nest import Span
from .target import ceil_div


class Term(NamedTuple):
    """One product of the batch: where its operands start, in bytes, and the rows that it adds to."""

    a_offset: int
    b_offset: int
    rows: range


@dataclass(frozen=True)
class Weights:
    """Where a tile finds B."""

    step: int  # bytes from one group of K values to the next
    offsets: tuple[int, ...]  # of each vector
    counts: tuple[int, ...] | None = None  # columns that exist in each vector; None if B is padded with zeros


@dataclass(frozen=True)
class Lookahead:
    """Lines to bring into L2 during each pass of the inner loop, for a later tile."""

    pointer: Gpr
    offsets: Sequence[int]
    distance: int  # that the pointer then moves


class Tile:
    def __init__(self, vec: Vectors, unit: DotUnit, rows: int, a: Matrix, b: Weights) -> None:
        self._vec, self._a, self._b = vec, a, b
        self.unit, self.rows = unit, rows
        vectors = len(b.offsets)
        self._sums = {
            row: [unit.zero(vec, block * vectors + vector) for vector in range(vectors)]
            for block, row in enumerate(range(0, rows, unit.rows))
        }
        self._aside: list[tuple[Sums, Mem]] = []  # where each register's finished runs wait
        if unit.run:
            for row in self._sums.values():
                self._aside += [(total, vec.asm.slot(size=2 * vec.bytes)) for total in row]
            for zero, place in self._aside:
                vec.asm.vmovups(place, zero)
                vec.asm.vmovups(place + vec.bytes, zero)

    def multiply(
        self,
        a: Gpr,
        b: Gpr,
        batch: Sequence[Term],
        depth: Span,
        unroll: int,
        ahead: Sequence[Lookahead] = (),
        meanwhile: Callable[[], None] | None = None,
    ) -> None:
        """Adds the products over the current block of K, and leaves `a` and `b` just past it."""
        asm, unit = self._vec.asm, self.unit
        b_step = self._b.step * unit.depth // unit.group
        lines = [stream.pointer + offset for stream in ahead for offset in stream.offsets]

        def several_steps(count: int) -> None:
            steps = ceil_div(count, unit.depth)
            for index, k in enumerate(range(0, count, unit.depth)):
                for term in batch:
                    a_at = a_block + (term.a_offset + k * self._a.column_stride)
                    b_at = b_block + (term.b_offset + index * b_step)
                    self._step(a_at, b_at, term.rows, min(unit.depth, count - k))
                if meanwhile:
                    meanwhile()
                for line in lines[index::steps]:
                    asm.prefetcht1(line)
            asm.advance(a, count * self._a.column_stride)
            asm.advance(b, steps * b_step)
            for stream in ahead:
                asm.advance(stream.pointer, stream.distance)

        def one_run(count: int) -> None:
            Span(asm, count).walk(unroll * unit.depth, several_steps)
            for total, place in self._aside:
                unit.set_aside(self._vec, total, place)

        with asm.scope():
            a_block, b_block = unit.block_at(asm, a, self._a.row_stride), unit.block_at(asm, b, self._b.step)
            if unit.run:
                depth.walk(unit.run // len(batch) * unit.depth, one_run)
            else:
                depth.walk(unroll * unit.depth, several_steps)

    def multiply_in_stretches(self, a: Gpr, b: Gpr, k: int, count: int) -> Span:
        """Walks equal stretches of K side by side, and returns what is left of it.

        A hardware prefetcher runs only so far ahead in each stream, so more streams bring B in faster.
        """
        asm, unit = self._vec.asm, self.unit
        length = k // (count * unit.depth) * unit.depth
        a_gap, b_gap = length * self._a.column_stride, length // unit.group * self._b.step
        batch = [Term(index * a_gap, index * b_gap, range(self.rows)) for index in range(count)]
        self.multiply(a, b, batch, Span(asm, length), unroll=1)
        asm.advance(a, (count - 1) * a_gap)
        asm.advance(b, (count - 1) * b_gap)
        return Span(asm, k - count * length)

    def _step(self, a: Mem, b: Mem, live: range, count: int) -> None:
        vec, unit, vectors = self._vec, self.unit, range(len(self._b.offsets))
        rows = live[:: unit.rows]

        def load_a(row: int) -> Sums:
            return unit.load_a(vec, a + row * self._a.row_stride, count, len(vectors) == 1, row // unit.rows)

        def load_b(vector: int) -> Sums:
            values = self._b.counts[vector] * count if self._b.counts else unit.columns * unit.group
            return unit.load_b(vec, b + self._b.offsets[vector], values, vector)

        with vec.asm.scope():
            if unit.in_tiles:  # each load goes just before its first use, when its register is long free
                block_of_a, block_of_b = cache(load_a), cache(load_b)
                for row in rows:
                    for vector in vectors:
                        unit.accumulate(vec, self._sums[row][vector], block_of_a(row), block_of_b(vector))
            elif len(rows) >= len(vectors):
                weights = [load_b(vector) for vector in vectors]
                for row in rows:
                    with vec.asm.scope():
                        value = load_a(row)
                        for total, weight in zip(self._sums[row], weights, strict=True):
                            unit.accumulate(vec, total, value, weight)
            else:
                values = [load_a(row) for row in rows]
                for vector in vectors:
                    with vec.asm.scope():
                        weight = load_b(vector)
                        for row, value in zip(rows, values, strict=True):
                            unit.accumulate(vec, self._sums[row][vector], value, weight)

    def hand_over(self) -> list[list[Vec]]:
        """Each row's sums, a lane to a column. Not for a unit that keeps them `in_tiles`."""
        for total, place in self._aside:
            self.unit.take_back(self._vec, total, place)
        return [self.unit.hand_over(self._vec, row) for row in self._sums.values()]

    def _places(self, pointer: Gpr, pitch: int) -> Iterator[tuple[Sums, Mem]]:
        with self._vec.asm.scope():
            block = self.unit.block_at(self._vec.asm, pointer, pitch)
            for row, sums in self._sums.items():
                for index, total in enumerate(sums):
                    yield total, block + (row * pitch + index * self._vec.bytes)

    def store(self, target: Gpr, pitch: int) -> None:
        """Writes the registers as they are, in rows `pitch` bytes apart."""
        for total, place in self._places(target, pitch):
            self.unit.store(self._vec, place, total)

    def load(self, source: Gpr, pitch: int) -> None:
        """Goes on from what `store` wrote."""
        for total, place in self._places(source, pitch):
            self.unit.load(self._vec, total, place)
