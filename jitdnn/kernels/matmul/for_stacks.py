"""Chooses the kernel for a stack of small products, and deals its matrices out to threads."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...isa.dot import DotUnit, FittedFma, Fma
from ..epilogue import Strides
from ..nest import Axis, task_record
from ..partition import partition
from ..spec import Shares
from ..target import Target, ceil_div, even_block
from .problem import MatmulProblem
from .stack import StackKernel, extent
from .tiny import WORKING_VECTORS, TinyKernel, picks

_LONGEST_SIDE, _FEWEST_MATRICES = 64, 48  # as it takes a kernel for each shape
_DEPTH_WORTH_FOLDING = 8  # times N squared: from there on, the general kernel's lanes along K are faster
_MOST_SUMS = 16  # registers of a tile on AVX-512. Larger ones measured no faster.
_PRODUCTS_IN_A_PASS = 96  # of the inner loop
_MOST_PERMUTATIONS = 128  # in the loop
_PERMUTATION_CYCLES = {32: 0.9, 64: 1.35}  # by a vector's bytes, with its share of the other instructions
_LEAST_FETCHED = 2048  # bytes. The hardware prefetcher keeps up with smaller matrices.


class StackChoice(NamedTuple):
    kernel: StackKernel | TinyKernel
    cycles: float  # for each matrix


def is_a_stack(problem: MatmulProblem) -> bool:
    is_small = problem.k > 0 and max(problem[:3]) <= _LONGEST_SIDE
    return is_small and not problem.packing and problem.products >= _FEWEST_MATRICES


def _bytes(problem: MatmulProblem) -> int:
    """Of one product's operands and result."""
    m, k, n = problem[:3]
    return m * k * problem.a.type.size + k * n * problem.b.type.size + m * n * problem.out.type.size


def class_of(problem: MatmulProblem, target: Target) -> tuple[MatmulProblem, bool]:
    """For `choose`: the problem without its batch's lengths, and whether it outgrows L2."""
    *outer, last = problem.batch
    nominal = problem._replace(batch=(*[Axis(0, ())] * len(outer), Axis(0, last.strides)))
    return nominal, problem.products * _bytes(problem) > target.l2


def _is_compact(matrix: Strides, rows: int, columns: int) -> bool:
    """Whether its elements follow each other, row by row or column by column."""
    size = matrix.type.size
    return any(
        (rows == 1 or matrix.row_stride == down) and (columns == 1 or matrix.column_stride == across)
        for down, across in ((columns * size, size), (size, rows * size))
    )


def _fetched(problem: MatmulProblem) -> Iterator[tuple[int, int]]:
    (m, k, n), strides = problem[:3], problem.batch[-1].strides
    for buffer, sides in ((0, (m, k)), (1, (k, n)), (-1, (m, n))):
        size = extent(matrix := problem.matrices[buffer], *sides)
        if strides[buffer] and size >= _LEAST_FETCHED and _is_compact(matrix, *sides):
            yield buffer, size


def _by_tiles(problem: MatmulProblem, unit: DotUnit, target: Target, is_far: bool) -> Iterator[StackChoice]:
    (m, k, n, (a, b, *_), *_), lanes, level = problem, unit.lanes, unit.level
    if not (b.rows_are_dense and problem.out.rows_are_dense and unit.reads(b.type)):
        return
    if not a.rows_are_dense and m >= max(lanes, 4 * n):  # the transposed product fills its vectors
        return
    unit = FittedFma(level, unit.a_type, b.type, unit.sum_type)
    widest = min(max(2, _MOST_SUMS // m), 4) if level.evex else 3  # vectors
    nr = even_block(n, widest * lanes, lanes)
    if target.core.multiply_bytes <= level.vector_bytes and lanes < n <= lanes * 3 // 2:
        nr = lanes  # a whole register and a half in one loop measured 8% slower than a tile for each
    vectors = ceil_div(nr, lanes)
    tiles = ceil_div(m, min(unit.max_rows(vectors), _MOST_SUMS // vectors if level.evex else m))
    height, taller = divmod(m, tiles)
    heights = tuple(each for each in ((height + 1, taller), (height, tiles - taller)) if each[1])
    unroll = ceil_div(k, ceil_div(k * height * vectors, _PRODUCTS_IN_A_PASS))
    halves = ceil_div(n * unit.sum_type.size, 32)  # of 512 bits: two are multiplied in a cycle, or one stored
    kernel = StackKernel(problem, unit, heights, nr, unroll, tuple(_fetched(problem)) if is_far else ())
    yield StackChoice(kernel, ((m + tiles) * k / 2 + m) * halves)


def _results_are_flat(problem: MatmulProblem) -> bool:
    """Whether the result is contiguous, and each of the epilogue's arrays is so too, or else a scalar."""
    m, _, n = problem[:3]

    def steps_by(matrix: Strides, stride: int, size: int) -> bool:
        is_in_order = (m == 1 or matrix.row_stride == n * size) and (n == 1 or matrix.column_stride == size)
        return is_in_order and stride == m * n * size

    *arrays, out = zip(problem.matrices[2:], problem.batch[-1].strides[2:], strict=True)
    return steps_by(*out, problem.out.type.size) and all(
        steps_by(*each, each[0].type.size) or steps_by(*each, 0) for each in arrays
    )


def _by_permutations(problem: MatmulProblem, unit: DotUnit) -> Iterator[StackChoice]:
    (m, k, n, (a, b, *_), *_), level = problem, unit.level
    are_compact = b.type is a.type and _is_compact(a, m, k) and _is_compact(b, k, n)
    if not (are_compact and _results_are_flat(problem) and k + WORKING_VECTORS <= level.vector_registers):
        return
    a_next, b_next, *_ = problem.batch[-1].strides
    adjoin = a_next in (0, extent(a, m, k)) and b_next in (0, extent(b, k, n))
    shapes = [(matrices, m) for matrices in range(unit.lanes // (m * n) * adjoin, 1, -1)]
    shapes += [(1, rows) for rows in range(min(m, unit.lanes // n), 0, -1)]
    for matrices, rows in shapes:  # the fullest vector first
        permutations = k * (1 + ceil_div(m, rows))
        if permutations <= _MOST_PERMUTATIONS and picks(problem, level, matrices, rows):
            cycles = permutations * _PERMUTATION_CYCLES[level.vector_bytes] / matrices
            yield StackChoice(TinyKernel(problem, level, matrices, rows), cycles)
            return


def choose(problem: MatmulProblem, is_far: bool, unit: DotUnit, target: Target) -> StackChoice | None:
    """None if the general kernel suits it better."""
    folds = problem.k >= _DEPTH_WORTH_FOLDING * problem.n**2
    if folds or type(unit) is not Fma or problem.a.type is not unit.a_type:
        return None
    choices = list(_by_tiles(problem, unit, target, is_far))
    if not choices or 2 * problem.n <= unit.lanes:  # with one row to a vector, tiles need no permutations
        choices += _by_permutations(problem, unit)
    if not choices:
        return None
    kernel, cycles = min(choices, key=lambda choice: choice.cycles)
    return StackChoice(kernel, max(cycles, _bytes(problem) / target.core.l2_bytes))


def shares(problem: MatmulProblem, choice: StackChoice, threads: int) -> Shares:
    *outer, last = problem.batch

    def task(box: Sequence[range]) -> list[int]:
        return task_record([box[-1].start * stride for stride in last.strides], outer, box[:-1], len(box[-1]))

    sides = [axis.length for axis in problem.batch]
    boxes = partition(sides, threads, lambda box: math.prod(box) * choice.cycles)
    return [list(map(task, share)) for share in boxes]


def describe(choice: StackChoice) -> Iterator[str]:
    if isinstance(kernel := choice.kernel, TinyKernel):
        held = (
            f"{kernel.matrices} whole matrices"
            if kernel.matrices > 1
            else f"{kernel.rows} of a matrix's rows"
        )
        yield f"stack: a vector holds {held}, and its lanes pick their factors by permutations"
    else:
        heights = " or ".join(str(height) for height, _ in kernel.heights)
        fetching = ", which fetch the next matrices meanwhile" * bool(kernel.fetched)
        yield f"stack: tiles of {heights} rows x {min(kernel.nr, kernel.problem.n)} columns{fetching}"
    yield "sizes: M, K, N and the strides are compiled in, and both operands are read in place"
