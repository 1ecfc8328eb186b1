"""out[i] = epilogue(A[i] @ B[i]), for a stack of matrices so narrow that a row would leave a vector empty.

A vector of sums holds several rows of the result, or several whole matrices, just as they lie in memory.
For each k, its lanes pick their own factors out of registers that hold windows of A and of B:

    sums[lane] += A[matrix of lane, row of lane, k] * B[matrix of lane, k, column of lane]

A permutation does the picking, so either operand may be transposed. The K factors from B stay in registers
for all of a matrix's rows. Registers that are left over hold the permutations' tables.
"""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...isa.access import load_bytes
from ...isa.assembler import Assembler
from ...isa.levels import Level
from ...isa.operands import Gpr, Mem, Vec
from ...isa.program import Program
from ...isa.vector import Vectors
from ..epilogue import Epilogue, Matrix
from ..nest import Nest, step
from .problem import MatmulProblem
from .stack import extent

WORKING_VECTORS = 8  # beside B's factors and the tables: the sums, a factor, windows, and the epilogue's


class Pick(NamedTuple):
    """One factor for each lane."""

    windows: tuple[tuple[int, int], ...]  # one or two, each with its start and length in bytes
    table: tuple[int, ...]  # for each 4 bytes of the factors, its place in those windows


class Picks(NamedTuple):
    """All the factors for some matrices."""

    b: list[Pick]  # for each k
    a: list[list[Pick]]  # for each vector of sums, and each k


def _picked(level: Level, size: int, end: int, offsets: Sequence[Sequence[int]]) -> Iterator[Pick | None]:
    """Elements of that size, from an operand of `end` bytes. None if they lie too far apart."""
    width, windows = level.vector_bytes, tuple[tuple[int, int], ...]()
    for wanted in offsets:
        low, high = min(wanted), max(wanted) + size
        if not (windows and windows[0][0] <= low and high <= sum(windows[-1])):
            count = 1 if high - low <= width else 2
            start = max(0, min(low, end - count * width))
            starts = range(start, start + count * width, width)
            windows = tuple((each, min(width, end - each)) for each in starts)
        table = [(offset - windows[0][0] + part) // 4 for offset in wanted for part in range(0, size, 4)]
        fits = high - low <= width * (2 if level.evex else 1)
        yield Pick(windows, (*table, *[0] * (width // 4 - len(table)))) if fits else None


def picks(problem: MatmulProblem, level: Level, matrices: int, rows: int) -> Picks | None:
    """If a vector holds so many rows of so many matrices."""
    (m, k, n, (a, b, *_), *_), (a_next, b_next, *_) = problem, problem.batch[-1].strides

    def factors(operand: Sequence[int], height: int, top: int, end: int) -> list[Pick]:
        """`operand` has the strides along the batch, M, K and N."""
        next_matrix, down, deeper, across = operand
        firsts = [
            matrix * next_matrix + row * down + column * across
            for matrix in range(matrices)
            for row in range(top, top + height)
            for column in range(n)
        ]
        offsets = [[first + depth * deeper for first in firsts] for depth in range(k)]
        return list(filter(None, _picked(level, a.type.size, (matrices - 1) * next_matrix + end, offsets)))

    of_b = factors((b_next, 0, b.row_stride, b.column_stride), rows, 0, extent(b, k, n))
    of_a = [
        factors((a_next, a.row_stride, a.column_stride, 0), min(rows, m - top), top, extent(a, m, k))
        for top in range(0, m, rows)
    ]
    return Picks(of_b, of_a) if all(len(each) == k for each in (of_b, *of_a)) else None


class TinyKernel(NamedTuple):
    """Its task is that of a `StackKernel`. The epilogue's arrays are scalars, or lie as the result does."""

    problem: MatmulProblem
    level: Level
    matrices: int  # in a vector
    rows: int  # of each

    def generate(self) -> Program:
        return _Tiny(self).write()


class _Tiny:
    def __init__(self, spec: TinyKernel) -> None:
        self.spec, self.problem, element = spec, (problem := spec.problem), spec.problem.a.type
        name = f"matmul_{spec.level.name}_tiny_{element.name}_{problem.m}x{problem.k}x{problem.n}"
        self.asm = asm = Assembler(spec.level, name)
        self.vec = Vectors(asm, element)
        self.nest = Nest(asm, len(problem.matrices), len(problem.batch) - 1)
        asm.release(self.nest.scratch)
        self.tables: dict[tuple[int, ...], Vec] = {}

    def write(self) -> Program:
        asm, spec = self.asm, self.spec
        main = self._picks(spec.matrices)
        uses = Counter(pick.table for each in (main.b, *main.a) for pick in each)
        for table, _ in uses.most_common(max(0, asm.free_vectors() - self.problem.k - WORKING_VECTORS)):
            self.tables[table] = self.vec.new(self._table(table))
        with self.nest.axes() as origin:
            hold = asm.gpr if len(origin) <= 5 else asm.slot
            at: list[Gpr | Mem] = [
                asm.gpr(origin[0]),
                asm.gpr(origin[1]),
                *(hold(each) for each in origin[2:]),
            ]
            left = asm.gpr(self.nest.word(0))
            for matrices in dict.fromkeys([spec.matrices, 1]):
                with asm.while_(left, "ge", matrices):
                    asm.comment(f"{matrices} at a time")
                    self._multiply(at, matrices)
                    asm.sub(left, matrices)
        return asm.finish()

    def _picks(self, matrices: int) -> Picks:
        chosen = picks(self.problem, self.spec.level, matrices, self.spec.rows)
        assert chosen
        return chosen

    def _table(self, table: tuple[int, ...]) -> Vec | Mem:
        return self.tables.get(table) or self.asm.constant(struct.pack(f"<{len(table)}i", *table))

    def _multiply(self, at: Sequence[Gpr | Mem], matrices: int) -> None:
        asm, vec, (m, _, n, *_), rows = self.asm, self.vec, self.problem, self.spec.rows
        (a, b, *results), (of_b, of_a) = at, self._picks(matrices)
        assert isinstance(a, Gpr) and isinstance(b, Gpr)
        flat = [
            Matrix(each, 0, each.size if stride else 0)
            for (each, _, _), stride in zip(self.problem.matrices[2:], self._strides[2:], strict=True)
        ]
        epilogue = Epilogue.of(self.problem.expr, flat)
        targets = [vec.new() for _ in of_b]
        with asm.scope():
            weights = list(self._factors(b, of_b, targets))
        for top, own in zip(range(0, m, rows), of_a, strict=True):
            with asm.scope():
                total, count = vec.new(0), matrices * min(rows, m - top) * n
                with asm.scope():
                    for value, weight in zip(
                        self._factors(a, own, [vec.new()] * len(own)), weights, strict=True
                    ):
                        vec.accumulate(total, value, weight)
                epilogue.finish_registers(vec, [[total]], count, results)
                step(asm, results, [count * each.column_stride for each in flat])
        step(asm, (a, b), [matrices * stride for stride in self._strides[:2]])

    @property
    def _strides(self) -> tuple[int, ...]:
        return self.problem.batch[-1].strides

    def _factors(self, pointer: Gpr, wanted: Sequence[Pick], targets: Sequence[Vec]) -> Iterator[Vec]:
        """Fills each target in turn. It takes two registers, for the windows."""
        asm, registers, loaded = self.asm, (self.vec.new(), self.vec.new()), None
        for (windows, table), target in zip(wanted, targets, strict=True):
            if windows != loaded:
                for register, (start, length) in zip(registers, loaded := windows, strict=False):
                    load_bytes(asm, register, pointer + start, length)
            places = self._table(table)
            if len(windows) > 1 or isinstance(places, Mem):
                asm.vmovups(target, places)
                places = target
            if len(windows) > 1:
                asm.vpermi2ps(target, *registers)
            else:
                asm.vpermps(target, places, registers[0])
            yield target
