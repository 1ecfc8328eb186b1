"""out[i] = epilogue(A[i] @ B[i]), for a stack of small matrices whose sizes and strides are compiled in.

    for each matrix
      for each NR columns              (written out)
        for each MR rows               (then those of the shorter tile)
          tile, which also fetches its share of the next matrix

Nothing is copied and K is never cut, so the cursors stay in registers, beside the tile's own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...isa.assembler import Assembler
from ...isa.dot import DotUnit
from ...isa.operands import Gpr, Mem
from ...isa.program import Program
from ...isa.vector import Vectors
from ..epilogue import Matrix, Strides
from ..nest import Nest, Span, step
from ..target import CACHE_LINE, ceil_div
from ..tile import Lookahead, Term, VectorTile, Weights
from .problem import MatmulProblem


def extent(matrix: Strides, rows: int, columns: int) -> int:
    """The bytes from its first element to the end of its last, if no stride is negative."""
    return (rows - 1) * matrix.row_stride + (columns - 1) * matrix.column_stride + matrix.type.size


class StackKernel(NamedTuple):
    """The task has the batch's outer axes, and as its own word the length of the last."""

    problem: MatmulProblem  # of the batch, only the last axis's strides and the rank count
    unit: DotUnit
    heights: tuple[tuple[int, int], ...]  # of the tiles, each with how many have it
    nr: int
    unroll: int
    fetched: tuple[tuple[int, int], ...]  # buffers whose next matrix is prefetched, each with its bytes

    def generate(self) -> Program:
        return _Stack(self).write()


class _Stack:
    def __init__(self, spec: StackKernel) -> None:
        self.spec, self.problem, unit = spec, (problem := spec.problem), spec.unit
        name = f"matmul_{unit.level.name}_stack_{unit.sum_type.name}_{problem.m}x{problem.k}x{problem.n}"
        self.asm = asm = Assembler(unit.level, name)
        self.vec = Vectors(asm, unit.sum_type)
        self.nest = Nest(asm, len(problem.matrices), len(problem.batch) - 1)
        asm.release(self.nest.scratch)

    def write(self) -> Program:
        asm, spec, problem = self.asm, self.spec, self.problem
        strides, widths = problem.batch[-1].strides, range(0, problem.n, spec.nr)
        passes = len(widths) * sum(count for _, count in spec.heights) * ceil_div(problem.k, spec.unroll)
        with self.nest.axes() as origin:
            hold = asm.slot if problem.epilogue.arrays else asm.gpr
            at: list[Gpr | Mem] = [hold(cursor) for cursor in origin]
            with asm.loop(self.nest.word(0)):
                ahead = []
                for buffer, size in spec.fetched:
                    asm.advance(pointer := asm.gpr(at[buffer]), strides[buffer])
                    each_pass = ceil_div(size, passes)
                    ahead.append(Lookahead(pointer, range(0, each_pass, CACHE_LINE), each_pass))
                for first in widths:
                    self._columns(at, min(spec.nr, problem.n - first), ahead)
                    # From below these columns to the top of the next ones, or of the next matrix
                    across = [0, *(matrix.column_stride for matrix in problem.matrices[1:])]
                    onward = [each * spec.nr for each in across]
                    if first == widths[-1]:
                        onward = [stride - first * each for stride, each in zip(strides, across, strict=True)]
                    pairs = zip(onward, problem.row_strides, strict=True)
                    step(asm, at, [distance - problem.m * down for distance, down in pairs])
        return asm.finish()

    def _columns(self, at: Sequence[Gpr | Mem], columns: int, ahead: Sequence[Lookahead]) -> None:
        asm, unit, (_, k, _, (a, b, *_), *_) = self.asm, self.spec.unit, self.problem
        starts = range(0, columns, unit.columns)
        weights = Weights(
            b.row_stride,
            tuple(start * b.column_stride for start in starts),
            tuple(min(unit.columns, columns - start) for start in starts),
        )
        for height, count in self.spec.heights:
            with asm.loop(count):
                asm.comment(f"tile of {height} x {columns}")
                tile = VectorTile(self.vec, unit, height, Matrix(*a), weights)
                with asm.scope():
                    terms = [Term(0, 0, range(height))]
                    tile.multiply(
                        asm.gpr(at[0]), asm.gpr(at[1]), terms, Span(asm, k), self.spec.unroll, ahead
                    )
                self.problem.epilogue.finish_registers(self.vec, tile.hand_over(), columns, at[2:])
                step(asm, at, [height * stride for stride in self.problem.row_strides])
