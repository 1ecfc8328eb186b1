"""A product whose result is too small to share out: threads take pieces of K instead.

    partial[piece] = A[:, piece] @ B[piece, :]      the usual kernel, with no epilogue
    out = epilogue(partial[0] + partial[1] + ...)   the kernel below

The pieces depend on the problem alone, so the order of the sums does not depend on the threads.
Each has a dense copy of the whole result, in the type of the sums.
"""

from __future__ import annotations

import math
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

from ...isa import convert
from ...isa.access import Count, most
from ...isa.assembler import Assembler
from ...isa.levels import Level
from ...isa.program import Program
from ...isa.types import Type
from ...isa.vector import Vectors
from ..epilogue import Epilogue, Matrix, Strides
from ..nest import Axis, Nest, each_part, fork, step, task_record, unless_empty, with_contiguous_buffer
from ..partition import partition, scaled
from ..spec import Shares
from ..target import CACHE_LINE, Target, ceil_div, round_up
from . import planner
from .problem import MatmulProblem

_MOST_PIECES = 64
_MOST_SIDE = 128  # of a result that is too small to share out
_MOST_ROWS = 8  # that multiply a large B faster than it arrives, so that threads want whole rows of it
_LEAST_DEPTH = 256
_LEAST_STREAM = 2048  # K values, where many rows or columns are each read along K
_LEAST_BYTES = 256 << 10  # that a piece reads
_READS_PER_SUM = 64  # elements of the operands, for each partial sum that is written and read back
_GRAIN = 64  # of K: whole steps of any unit, and whole groups of any packing
_VECTORS = 4  # that are added up side by side


def cuts(problem: MatmulProblem, sums: Type, target: Target, room: int) -> list[range]:
    """The pieces of K, if there should be several. All but the last are equally long."""
    m, k, n, (a, b, *_), _, packing = problem[:6]
    if k < 2 * _LEAST_DEPTH or (packing and n > packing.panel):
        return []
    if max(m, n) <= _MOST_SIDE:
        least = _LEAST_BYTES // (m * a.type.size + n * b.type.size)
        if m > _MOST_ROWS or not b.rows_are_dense:
            least = max(least, _LEAST_STREAM)
    elif m <= _MOST_ROWS and b.rows_are_dense and not packing:
        least = target.l2 // (n * b.type.size)
    else:
        return []
    least = max(least, _LEAST_DEPTH, _READS_PER_SUM * m * n // (m + n))
    count = min(k // least, _MOST_PIECES // problem.products, room // _piece_bytes(problem, sums))
    if count < 2:
        return []
    depth = round_up(ceil_div(k, 1 << count.bit_length() - 1), _GRAIN)  # a power of two of them shares evenly
    starts = range(0, k - _LEAST_DEPTH + 1, depth)
    return [range(*ends) for ends in pairwise([*starts, k])] if len(starts) > 1 else []


def _piece_bytes(problem: MatmulProblem, sums: Type) -> int:
    """Pieces share no cache line."""
    return round_up(problem.products * problem.m * problem.n * sums.size, CACHE_LINE)


def piece_of(problem: MatmulProblem, sums: Type, depth: int) -> MatmulProblem:
    """The product that makes one piece's partial sums."""
    m, _, n, (a, b, *_), _, packing, batch, zero_point, _ = problem
    axes = with_contiguous_buffer([Axis(length, strides[:2]) for length, strides in batch], m * n * sums.size)
    partial = Strides(sums, n * sums.size, sums.size)
    return MatmulProblem(m, depth, n, (a, b, partial), None, packing, axes, zero_point)


def typical_depth(pieces: list[range]) -> int:
    """A kernel that takes K from its task suits all the pieces, if it suits one this long and this ragged."""
    first, last = len(pieces[0]), len(pieces[-1])
    return max(last, first - -last % _GRAIN)


def shares(
    problem: MatmulProblem, pieces: dict[int, range], choice: planner.Choice, target: Target, threads: int
) -> Shares:
    """For some of the pieces, by their numbers. Each is shared further only if threads are left over."""
    sums, packing, teams = choice.kernel.micro.unit.sum_type, problem.packing, min(threads, len(pieces))
    team = threads // teams
    own = {
        depth: planner.shares(piece_of(problem, sums, depth).simplified(), choice, target, team)
        for depth in set(map(len, pieces.values()))
    }
    dealt: Shares = [[] for _ in range(teams * team)]
    for place, (number, piece) in enumerate(pieces.items()):
        a_at, sums_at = piece.start * problem.a.column_stride, number * _piece_bytes(problem, sums)
        b_at = packing.panel_bytes(piece.start) if packing else piece.start * problem.b.row_stride
        for thread, share in enumerate(own[len(piece)], place * teams // len(pieces) * team):
            dealt[thread] += [[a + a_at, b + b_at, out + sums_at, *rest] for a, b, out, *rest in share]
    return [share for share in dealt if share]


class _Word(IntEnum):
    COLUMNS = 0
    PIECES = 1
    PIECE_BYTES = 2


class GatherKernel(NamedTuple):
    """Its buffers are the partial sums, then the epilogue's. The rows are the last of its task's axes."""

    level: Level
    sums: Type
    epilogue: Epilogue
    rank: int

    def generate(self) -> Program:
        asm = Assembler(self.level, f"add_pieces_{self.level.name}_{self.sums.name}")
        vec, size = Vectors(asm, self.sums), self.sums.size
        strides = [size, *(matrix.column_stride for matrix in self.epilogue.matrices)]
        nest = Nest(asm, len(strides), self.rank)

        def add_up(columns: int | Count) -> None:
            with asm.scope():
                totals = [vec.new(0) for _ in range(0, most(columns), vec.lanes)]
                with asm.scope():
                    piece, count = asm.gpr(at[0]), columns if isinstance(columns, Count) else vec.lanes
                    with asm.loop(nest.word(_Word.PIECES)):
                        for index, total in enumerate(totals):
                            term = convert.operand(vec, piece + index * vec.bytes, self.sums, count, size)
                            vec.add(total, total, term)
                        asm.add(piece, nest.word(_Word.PIECE_BYTES))
                self.epilogue.finish_registers(vec, [totals], columns, at[1:])
            step(asm, at, [most(columns) * stride for stride in strides])

        with nest.axes() as row, asm.scope():
            at = fork(asm, row, strides)
            each_part(asm, nest.word(_Word.COLUMNS), [_VECTORS * vec.lanes, vec.lanes], add_up)
        return asm.finish()


def gathering(
    problem: MatmulProblem, sums: Type, pieces: int, target: Target, threads: int
) -> tuple[GatherKernel, Shares]:
    partial, width = piece_of(problem, sums, 0), _VECTORS * target.level.vector_bytes // sums.size
    axes = [
        Axis(own.length, (own.strides[-1], *given.strides[2:]))
        for own, given in zip(partial.batch, problem.batch, strict=True)
    ]
    axes.append(Axis(problem.m, (partial.out.row_stride, *problem.row_strides[2:])))
    across = [sums.size, *(matrix.column_stride for matrix in problem.matrices[2:])]
    epilogue = Epilogue.of(
        problem.expr, [Matrix(each, 0, stride) for each, _, stride in problem.matrices[2:]]
    )

    def tasks(*box: range) -> list[list[int]]:
        columns = scaled(box[-1], width, problem.n)
        origin = [columns.start * stride for stride in across]
        record = task_record(origin, axes, box[:-1], len(columns), pieces, _piece_bytes(problem, sums))
        return unless_empty(record, *box)

    sides = [*(axis.length for axis in axes), ceil_div(problem.n, width)]
    boxes = partition(sides, threads, lambda box: math.prod(box) * pieces * _VECTORS)
    return GatherKernel(target.level, sums, epilogue, len(axes)), [
        [task for box in own for task in tasks(*box)] for own in boxes
    ]
