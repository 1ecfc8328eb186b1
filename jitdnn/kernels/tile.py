"""The batch-reduce register tile: sums[rows, columns] = sum over the batch of A[rows, K] @ B[K, columns].

The sums stay in registers from the first product to the last. Each step loads one side's operands,
whichever are fewer, and streams the other side's past them, so a tile of R rows and V vectors needs
R * V + min(R, V) + 1 registers and makes R + V loads for its R * V multiplications.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..isa.dot import DotUnit
from ..isa.operands import Gpr, Mem, Vec
from ..isa.vector import Vectors
from .epilogue import Matrix
from .nest import Span
from .target import CACHE_LINE, ceil_div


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
    lines: int


class Tile:
    def __init__(self, vec: Vectors, unit: DotUnit, rows: int, a: Matrix, b: Weights) -> None:
        self._vec, self._unit, self._a, self._b = vec, unit, a, b
        self._sums = [[unit.zero(vec) for _ in b.offsets] for _ in range(rows)]

    def multiply(
        self, a: Gpr, b: Gpr, batch: Sequence[Term], depth: Span, unroll: int, ahead: Lookahead | None = None
    ) -> None:
        """Adds the products over the current block of K, and leaves `a` and `b` just past it."""
        asm, unit = self._vec.asm, self._unit

        def several_steps(count: int) -> None:
            steps = ceil_div(count, unit.depth)
            b_step = self._b.step * unit.depth // unit.group
            for index, k in enumerate(range(0, count, unit.depth)):
                for term in batch:
                    a_at, b_at = (
                        a + (term.a_offset + k * self._a.column_stride),
                        b + (term.b_offset + index * b_step),
                    )
                    self._step(a_at, b_at, term.rows, min(unit.depth, count - k))
                for line in range(index, ahead.lines if ahead else 0, steps):
                    assert ahead
                    asm.prefetcht1(ahead.pointer + line * CACHE_LINE)
            asm.advance(a, count * self._a.column_stride)
            asm.advance(b, steps * b_step)
            if ahead:
                asm.advance(ahead.pointer, ahead.lines * CACHE_LINE)

        depth.walk(unroll * unit.depth, several_steps)

    def _step(self, a: Mem, b: Mem, rows: range, count: int) -> None:
        vec, unit, vectors = self._vec, self._unit, range(len(self._b.offsets))

        def load_a(row: int) -> Vec | Mem:
            return unit.load_a(vec, a + row * self._a.row_stride, count, once=len(vectors) == 1)

        def load_b(vector: int) -> Vec:
            values = self._b.counts[vector] * count if self._b.counts else unit.columns * unit.group
            return unit.load_b(vec, b + self._b.offsets[vector], values)

        with vec.asm.scope():
            if len(rows) >= len(vectors):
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
        """Each row's sums, a lane to a column."""
        return [self._unit.hand_over(self._vec, row) for row in self._sums]
