"""The batch-reduce tile: sums[rows, columns] = sum over the batch of A[rows, K] @ B[K, columns].

The sums stay in registers from the first product to the last. A kernel uses any tile in the same way:

    with tile.adding_to(earlier):      if K is cut into blocks
        tile.multiply(...)
    tile.store(...)                    until the next block; or after the last:
    tile.finish(...)

Here are that interface and the tile in vector registers; `amx_tile` has the one in tile registers.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from ..isa.access import Count, most
from ..isa.assembler import Assembler
from ..isa.dot import DotUnit, Sums
from ..isa.operands import Gpr, Mem, Number, Variable, Vec
from ..isa.vector import Vectors
from .epilogue import Epilogue, Matrix
from .nest import Cursors, Span
from .summation import add_compensated
from .target import ceil_div


class Term(NamedTuple):
    """One product of the batch: where its operands start, in bytes, and the rows that it adds to."""

    a_offset: int
    b_offset: int
    rows: range


class Weights(NamedTuple):
    """Where a tile finds B."""

    step: Number  # bytes from one group of K values to the next
    offsets: tuple[Number, ...]  # of each vector
    counts: tuple[int | Count, ...] | None = None  # columns in each vector; None if B is padded with zeros


class Lookahead(NamedTuple):
    """Lines to bring into L2 during each pass of the inner loop, for a later tile."""

    pointer: Gpr
    offsets: Sequence[int]
    distance: Number  # that the pointer then moves
    rows: Sequence[Number] = (0,)  # the offsets count from each of these


class PartialSums(NamedTuple):
    """Where the sums of K's earlier blocks wait."""

    at: Mem  # holds their address
    pitch: int
    if_any: Callable[[Callable[[], None]], None]  # runs some code unless there is no earlier block
    carries: int | None = None  # how far on their rounding errors are, if the sum is long enough to drift


class Addresses:
    """Holds multiples of run-time strides in registers. x86 scales an index by up to 8, so odd ones do."""

    def __init__(self, asm: Assembler, offsets: Iterable[Number]) -> None:
        held = dict.fromkeys(self._split(offset)[0] for offset in offsets if isinstance(offset, Variable))
        self._held = {multiple: asm.gpr(multiple) for multiple in held}

    @staticmethod
    def _split(offset: Variable) -> tuple[Variable, int]:
        scale = min(8, offset.factor & -offset.factor)
        return Variable(offset.index, offset.factor // scale), scale

    def at(self, base: Mem, *offsets: Number) -> Mem:
        """At most one of the offsets is not compiled in."""
        for offset in offsets:
            if isinstance(offset, int):
                base += offset
            else:
                assert base.index is None
                multiple, scale = self._split(offset)
                base = Mem(base.base, base.displacement, self._held[multiple], scale)
        return base


class Tile(ABC):
    def __init__(self, vec: Vectors, unit: DotUnit, rows: int, a: Matrix, b: Weights) -> None:
        self._vec, self._a, self._b = vec, a, b
        self.unit, self.rows = unit, rows
        vectors = len(b.offsets)
        self._sums = {
            row: [unit.zero(vec, block * vectors + vector) for vector in range(vectors)]
            for block, row in enumerate(range(0, rows, unit.rows))
        }

    def multiply(
        self, a: Gpr, b: Gpr, batch: Sequence[Term], depth: Span, unroll: int, ahead: Sequence[Lookahead] = ()
    ) -> None:
        """Adds the products over the current block of K, and leaves `a` and `b` just past it."""
        asm, unit = self._vec.asm, self.unit
        a_step, b_step = unit.depth * self._a.column_stride, unit.depth // unit.group * self._b.step

        def several_steps(count: int | Count) -> None:
            steps = ceil_div(most(count), unit.depth)
            for index in range(steps):
                present = count if isinstance(count, Count) else min(unit.depth, count - index * unit.depth)
                for term in batch:
                    a_at = addresses.at(a_block, term.a_offset, index * a_step)
                    self._step(
                        addresses,
                        a_at,
                        addresses.at(b_block, term.b_offset, index * b_step),
                        term.rows,
                        present,
                    )
                for line in lines[index::steps]:
                    asm.prefetcht1(line)
            asm.advance(a, most(count) * self._a.column_stride)
            asm.advance(b, steps * b_step)
            for stream in ahead:
                asm.advance(stream.pointer, stream.distance)

        with asm.scope():
            a_block, b_block = unit.block_at(asm, a, self._a.row_stride), unit.block_at(asm, b, self._b.step)
            steps = (index * stride for stride in (a_step, b_step) for index in range(unroll))
            addresses = Addresses(
                asm, [*self._offsets(), *steps, *(row for each in ahead for row in each.rows)]
            )
            lines = [
                addresses.at(each.pointer + offset, row)
                for each in ahead
                for row in each.rows
                for offset in each.offsets
            ]
            self._walk(
                depth, len(batch), lambda span: span.walk(unroll * unit.depth, several_steps, unit.depth)
            )

    def multiply_in_streams(self, a: Gpr, b: Gpr, depth: Span, count: int) -> Span:
        """Walks equal parts of a block of K side by side, and returns what is left of it.

        A hardware prefetcher runs only so far ahead in each stream, so more streams bring B in faster.
        """
        asm, unit = self._vec.asm, self.unit
        length = depth.last // (count * unit.depth) * unit.depth
        a_gap, b_gap = length * self._a.column_stride, length // unit.group * self._b.step
        assert isinstance(a_gap, int) and isinstance(b_gap, int)
        batch = [Term(index * a_gap, index * b_gap, range(self.rows)) for index in range(count)]
        self.multiply(a, b, batch, Span(asm, length), unroll=1)
        asm.advance(a, (count - 1) * a_gap)
        asm.advance(b, (count - 1) * b_gap)
        return depth.less(count * length)

    def _offsets(self) -> list[Number]:
        """Of the operands of one step, that it wants `Addresses` for."""
        return []

    def _walk(self, depth: Span, terms: int, walk: Callable[[Span], None]) -> None:
        walk(depth)

    @abstractmethod
    def _step(self, addresses: Addresses, a: Mem, b: Mem, live: range, count: int | Count) -> None: ...

    @abstractmethod
    def adding_to(self, earlier: PartialSums) -> AbstractContextManager[None]:
        """Goes around `multiply`, and leaves the sums of all the blocks so far."""

    @abstractmethod
    def store(self, target: Gpr, pitch: int) -> None:
        """Writes the sums in their own type, in rows of whole vectors."""

    @abstractmethod
    def finish(self, epilogue: Epilogue, rows: int | Mem, columns: int | Count, at: Cursors) -> None:
        """Only the first `rows` are real."""


class VectorTile(Tile):
    """Each step loads one side's operands, whichever are fewer, and streams the other side's past them.

    So R rows of V vectors need R * V + min(R, V) + 1 registers, and R + V loads for R * V multiplications.
    """

    def __init__(self, vec: Vectors, unit: DotUnit, rows: int, a: Matrix, b: Weights) -> None:
        super().__init__(vec, unit, rows, a, b)
        self._by_column: list[list[Vec]] | None = None
        self._aside: list[tuple[Sums, Mem]] = []  # where each register's finished runs wait
        if unit.run:
            self._aside = [
                (total, vec.asm.slot(size=2 * vec.bytes)) for row in self._sums.values() for total in row
            ]
            for zero, place in self._aside:
                vec.asm.vmovups(place, zero)
                vec.asm.vmovups(place + vec.bytes, zero)

    def _offsets(self) -> list[Number]:
        return [*(row * self._a.row_stride for row in range(self.rows)), *self._b.offsets]

    def _walk(self, depth: Span, terms: int, walk: Callable[[Span], None]) -> None:
        """A unit with narrow sums sets them aside after each run."""

        def one_run(count: int | Count) -> None:
            walk(Span(self._vec.asm, count if isinstance(count, int) else count.value))
            for total, place in self._aside:
                self.unit.set_aside(self._vec, total, place)

        depth.walk(self.unit.run // terms * self.unit.depth, one_run) if self.unit.run else walk(depth)

    def _step(self, addresses: Addresses, a: Mem, b: Mem, live: range, count: int | Count) -> None:
        vec, unit, vectors = self._vec, self.unit, range(len(self._b.offsets))

        def load_a(row: int) -> Sums:
            return unit.load_a(vec, addresses.at(a, row * self._a.row_stride), count, len(vectors) == 1)

        def load_b(vector: int) -> Sums:
            values: int | Count = unit.columns * unit.group
            if self._b.counts:  # B is read in place: a vector has one K value of each column, or one column
                values = self._b.counts[vector] if unit.group == 1 else count
            return unit.load_b(vec, addresses.at(b, self._b.offsets[vector]), values)

        with vec.asm.scope():
            if len(live) >= len(vectors):
                weights = [load_b(vector) for vector in vectors]
                for row in live:
                    with vec.asm.scope():
                        value = load_a(row)
                        for total, weight in zip(self._sums[row], weights, strict=True):
                            unit.accumulate(vec, total, value, weight)
            else:
                values = [load_a(row) for row in live]
                for vector in vectors:
                    with vec.asm.scope():
                        weight = load_b(vector)
                        for row, value in zip(live, values, strict=True):
                            unit.accumulate(vec, self._sums[row][vector], value, weight)

    def hand_over(self) -> list[list[Vec]]:
        """Ends the products. Each row's sums, a lane to a column."""
        if self._by_column is None:
            for total, place in self._aside:
                self.unit.take_back(self._vec, total, place)
            self._by_column = [self.unit.hand_over(self._vec, row) for row in self._sums.values()]
        return self._by_column

    def _places(self, pointer: Gpr, pitch: int) -> Iterator[tuple[Vec, Mem]]:
        for row, sums in enumerate(self.hand_over()):
            for index, total in enumerate(sums):
                yield total, pointer + (row * pitch + index * self._vec.bytes)

    @contextmanager
    def adding_to(self, earlier: PartialSums) -> Iterator[None]:
        """Each block starts from zero, which is more accurate than going on from the others' sums."""
        yield
        vec = self._vec
        self.hand_over()

        def add() -> None:
            for total, place in self._places(vec.asm.gpr(earlier.at), earlier.pitch):
                if earlier.carries is None:
                    vec.add(total, total, place)
                else:
                    add_compensated(vec, total, place, place + earlier.carries)

        earlier.if_any(add)

    def store(self, target: Gpr, pitch: int) -> None:
        for total, place in self._places(target, pitch):
            self._vec.asm.vmovups(place, total)

    def finish(self, epilogue: Epilogue, rows: int | Mem, columns: int | Count, at: Cursors) -> None:
        epilogue = epilogue._replace(sums_are_flushed=self.unit.flushes)
        epilogue.finish_registers(self._vec, self.hand_over(), columns, at)
