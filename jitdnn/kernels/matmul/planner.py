"""From a product to its kernel and its tasks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from ...isa.dot import DotUnit, TileUnit
from ...isa.operands import Number
from ...isa.types import Type
from ..epilogue import Epilogue, Matrix
from ..nest import own_word, task_record, unless_empty
from ..pack import Packing
from ..partition import HAND_OVER_CYCLES, Box, Cost, even_parts, partition, scaled
from ..spec import Shares
from ..symbolic import between, count_of, is_symbolic, typical
from ..target import CACHE_LINE, PAGE, TILE_CYCLES, Target, ceil_div, even_block, round_up
from . import for_tiles, for_vectors, sizes
from .code import MatmulKernel, MatmulTask
from .problem import MANY_ROWS, MatmulProblem
from .schedule import MatmulSchedule, Microkernel

_EXPOSED = 0.5  # of the time that an operand takes to arrive, which the products do not hide
_SHARED_LINE_CYCLES = 30  # where two threads' columns meet, they may write to the same cache line
_NEW_STREAM_CYCLES = 100  # for each part of a row of B that comes from memory, before it is prefetched
_ROWS_WORTH_PACKING_FOR = 512
_EDGE_TILES = 4  # that may cover the last columns, if N is not compiled in
_LEAST_STAGED_DEPTH = 1024  # so that short Ks share a kernel


class Choice(NamedTuple):
    """What all the problems of one class have in common."""

    nominal: MatmulProblem
    schedule: MatmulSchedule
    kernel: MatmulKernel


def constant_packing(stored: Type, k: int, n: int, unit: DotUnit, target: Target) -> Packing:
    """For weights of the `stored` type, which stay that narrow if the unit can read them so."""
    if isinstance(unit, TileUnit):
        return for_tiles.constant_packing(k, n, unit)
    packing = for_vectors.constant_packing(k, n, unit, target)
    return packing._replace(type=stored) if unit.reads(stored) else packing


def class_of(
    problem: MatmulProblem, target: Target, specialises: bool = False, varies: bool = False
) -> tuple[MatmulProblem, int, bool]:
    """The first arguments of `choose`."""
    if varies and sizes.is_one_of_many(problem, target.level):
        return sizes.for_any_length(problem, target.level), len(problem.batch), bool(problem.packing)
    m = sizes.nominal_rows(problem, target)
    if varies and problem.packing and m >= MANY_ROWS and sizes.has_long_columns(problem):
        return sizes.with_any_strides(problem, m), len(problem.batch), True
    if specialises or sizes.is_specialised(problem):
        return problem._replace(m=m, batch=()), len(problem.batch), True
    return sizes.nominal(problem, m, target.level), len(problem.batch), False


def choose(
    nominal: MatmulProblem,
    rank: int,
    is_exact: bool,
    unit: DotUnit,
    target: Target,
    keeps_order: bool = False,
) -> Choice:
    """If it `keeps_order`, the sums of a packed B are added in one order for any M. AMX's always are."""
    if isinstance(unit, TileUnit):
        schedule = for_tiles.schedule(nominal, unit, target, is_exact)
    else:
        schedule = for_vectors.schedule(nominal, unit, target, is_exact, keeps_order)
    return scheduled(nominal, rank, is_exact, schedule)


def scheduled(nominal: MatmulProblem, rank: int, is_exact: bool, schedule: MatmulSchedule) -> Choice:
    """The kernel that follows from a schedule."""
    (micro, kc, nc, _), unit = schedule, schedule.micro.unit
    if not is_exact and nominal.k < CACHE_LINE:
        kc = CACHE_LINE
    depth = min(kc, nominal.k) if is_exact else max(kc, _LEAST_STAGED_DEPTH)
    pitch = (
        round_up(depth * unit.a_type.size, CACHE_LINE) | CACHE_LINE
        if micro.stages_a or micro.leftovers
        else 0
    )
    buffers, first = len(nominal.matrices), MatmulTask.HEIGHTS + len(micro.heights)
    words = (own_word(buffers, rank, index) for index in count(first))

    def number(value: int) -> Number:
        """`shares` lists their values in the same order."""
        return value if is_exact else next(words)

    def stride(value: int, element: Type) -> Number:
        variable = next(words) if nominal.has_any_strides else number(value)
        return value if value in (0, element.size) else variable

    k, block_depth, block_width, *scratch = map(
        number, (nominal.k, kc, nc, *_scratch(nominal, micro, pitch, kc, nc))
    )
    a, b, *others = (
        Matrix(each, stride(down, each), stride(across, each)) for each, down, across in nominal.matrices
    )
    kernel = MatmulKernel(
        micro,
        nominal.k if isinstance(unit, TileUnit) and sizes.is_one_short_step(nominal.k, unit.level) else k,
        nominal.n if is_exact else None,
        a,
        nominal.packing or b,
        Epilogue.of(nominal.expr, others),
        rank,
        block_depth,
        block_width if nc < nominal.n else None,
        kc < nominal.k,
        pitch,
        *scratch,
    )
    return Choice(nominal, schedule._replace(kc=kc), kernel)


def _scratch(problem: MatmulProblem, micro: Microkernel, pitch: int, kc: int, nc: int) -> tuple[int, int]:
    """It holds staged rows of A, a packed block of B, then from these two offsets its columns' corrections
    and the sums that wait between blocks of K.
    """
    corrections_at, packing = micro.heights[0] * pitch, micro.packing
    if packing and packing != problem.packing:
        corrections_at += round_up(ceil_div(nc, packing.panel) * packing.panel_bytes(kc), CACHE_LINE)
    corrections = (nc // micro.nr + _EDGE_TILES) * micro.sums_pitch(micro.nr) if micro.corrects else 0
    return corrections_at, corrections_at + corrections


def blocks(problem: MatmulProblem, choice: Choice) -> tuple[int, int]:
    """KC and NC: no larger than the class's block, and as even as can be."""
    micro, kc, nc, _ = choice.schedule
    if choice.kernel.n is not None:
        return kc, nc
    depth = even_block(problem.k, kc, math.gcd(kc, for_vectors.depth_multiple(micro.unit, None)))
    if choice.kernel.nc is None:
        return depth, round_up(problem.n, micro.nr)
    return depth, even_block(problem.n, kc * nc // depth, micro.nr)


def _interleaved_tiles(problem: MatmulProblem, kernel: MatmulKernel, target: Target) -> int | None:
    """Matrices that share rows of memory, as groups and heads do, take turns on a few rows at a time."""
    if is_symbolic(problem[:3]) or problem.m <= MANY_ROWS // 2:
        return None
    pitches = [
        abs(pitch)
        for buffer, pitch in enumerate(problem.row_strides)
        if any(0 < abs(axis.strides[buffer]) < min(abs(pitch), PAGE // 4) for axis in problem.batch)
    ]
    if not pitches:
        return None
    fewest = _ROWS_WORTH_PACKING_FOR if kernel.packs_b else MANY_ROWS // 2
    return ceil_div(max(target.l2 // 4 // sum(pitches), fewest), kernel.micro.mr)


def shares(problem: MatmulProblem, choice: Choice, target: Target, threads: int) -> Shares:
    (m, k, n, matrices, _, packing, batch, zero_point, _), kernel = problem, choice.kernel
    micro, (kc, nc) = kernel.micro, blocks(problem, choice)
    unit, mr, nr, row_strides = micro.unit, micro.heights[0], micro.nr, problem.row_strides
    row_tiles, column_tiles = ceil_div(m, mr), ceil_div(n, nr)
    scratch = _scratch(problem, micro, kernel.staged_pitch, kc, nc)
    variables = [] if kernel.n is not None else [k, kc, nc, *scratch]
    if variables or choice.nominal.has_any_strides:
        variables += [each for matrix in matrices for each in matrix[1:]]
    factor = -(zero_point + unit.shift(matrices[0].type))
    across = [0, *[nr * matrix.column_stride for matrix in matrices[1:]]]
    if packing:
        across[1] = nr // packing.panel * packing.panel_bytes(k)

    most_row_tiles = _interleaved_tiles(problem, kernel, target)
    if kernel.cuts_k:
        tiles = nc // nr + _EDGE_TILES * (kernel.n is None)
        waiting = mr * micro.sums_pitch(nr) * tiles * (1 + micro.compensates)
        room = max(1, min(target.l2, target.scratch - scratch[1]) // waiting)
        most_row_tiles = min(most_row_tiles or room, room)

    def tasks(box: Box) -> Iterator[list[int]]:
        *outer, all_rows, columns = box
        width = count_of(scaled(columns, nr, n))
        for rows in even_parts(all_rows, most_row_tiles) if most_row_tiles else [all_rows]:
            row, counts = micro.split_rows(m, rows)
            origin = [
                row * down + columns.start * right for down, right in zip(row_strides, across, strict=True)
            ]
            record = task_record(origin, batch, outer, width, factor, *counts, *variables)
            yield from unless_empty(record, *outer, rows, columns)

    sides = [*[axis.length for axis in batch], row_tiles, column_tiles]
    if threads == 1 or choice.schedule.cycles * math.prod(sides[:-2]) * m * n < HAND_OVER_CYCLES:
        return [list(tasks(tuple([between(0, side) for side in sides])))]
    cost = _cost(problem, kernel, typical(nc), target)
    return [[task for box in share for task in tasks(box)] for share in partition(sides, threads, cost)]


def _cost(problem: MatmulProblem, kernel: MatmulKernel, nc: int, target: Target) -> Cost:
    """Of a box of the batch and the tiles."""
    (m, k, n), micro, unit = map(typical, problem[:3]), kernel.micro, kernel.micro.unit
    nr, row_tiles, column_tiles = micro.nr, ceil_div(m, micro.mr), ceil_div(n, micro.nr)
    height, b_bytes = ceil_div(m, row_tiles), k * unit.b_type.size
    tile_cycles = ceil_div(k, unit.depth) * target.step_cycles(unit, height, micro.vectors)
    tile_cycles += target.cycles(stores=height * micro.vectors) + TILE_CYCLES
    a_cycles = _EXPOSED * target.cycles(far_bytes=height * k * problem.a.type.size)
    b_cycles = _EXPOSED * target.cycles(far_bytes=nr * b_bytes) * (2 if kernel.packs_b else 1)
    sharing = target.core.sharing_cost if not kernel.packs_b and n * b_bytes > target.l1 else 1
    is_streamed = (
        not problem.packing and row_tiles == 1 and problem.b.rows_are_dense and n * b_bytes > target.l2
    )
    starts = k * _NEW_STREAM_CYCLES if is_streamed else 0

    def cost(box: Sequence[int]) -> float:
        rows, columns = box[-2:]
        passes = ceil_div(columns * nr, nc)
        edges = height * _SHARED_LINE_CYCLES if columns < column_tiles and columns * nr < nc else 0
        products = columns * tile_cycles * (sharing if rows < row_tiles else 1)
        reading_b = columns * b_cycles + starts * (columns < column_tiles)
        return math.prod(box[:-2]) * (rows * (products + passes * a_cycles + edges) + reading_b)

    return cost


def describe(problem: MatmulProblem, choice: Choice, left: str, right: str) -> Iterator[str]:
    """For `explain`, given the operands' names."""
    (nominal, (micro, *_), kernel), (kc, nc) = choice, blocks(problem, choice)
    unit = micro.unit
    yield f"unit: {unit}"
    fold = f"; {unit.fold} lanes share each column and split K" if unit.fold > 1 else ""
    yield f"tile: {' or '.join(map(str, micro.heights))} rows x {micro.nr} columns{fold}"
    yield f"blocks: {min(kc, problem.k)} of K x {min(nc, problem.n)} columns"
    yield "sizes: " + (
        "K, N and the strides are compiled in"
        if kernel.n
        else "given at run time, so nearby ones share this kernel"
    )
    if not micro.stages_a:
        yield f"{left}: read in place"
    else:

        def why(each: MatmulProblem) -> str | None:
            if isinstance(unit, TileUnit):
                return for_tiles.why_staged(each, unit, choice.schedule.nc // micro.nr)
            return for_vectors.why_staged(each, unit)

        reason = why(problem) or f"that suits its size class: {why(nominal)}"
        yield f"{left}: copied, a tile's worth of rows at a time, since {reason}"
    if problem.packing:
        widened = f", and widened to {unit.b_type.numpy_name} a block at a time" * kernel.packs_b
        yield f"{right}: packed once, as {problem.packing.type.numpy_name}{widened}"
    else:
        yield f"{right}: {'packed on every call' if kernel.packs_b else 'read in place'}"
    if micro.corrects:
        yield f"zero point: corrected with the sums of {right}'s columns"
