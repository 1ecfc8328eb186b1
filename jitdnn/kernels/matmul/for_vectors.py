"""Chooses the schedule for a unit that sums in vector registers, by a model of its cycles."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ...isa.blocks import rule
from ...isa.dot import DotUnit
from ..epilogue import Epilogue, Matrix
from ..pack import Packing
from ..stage import transposes
from ..target import CACHE_LINE, PAGE, Target, ceil_div, even_block, round_up
from .problem import Problem
from .schedule import MANY_ROWS, NOMINAL_ROWS, Schedule

_TALLEST = 12
_L1_WAYS = 8
_L2_BYTES_PER_CYCLE = 32
_FAR_BYTES_PER_CYCLE = 12  # from L3 or memory
_TILE_OVERHEAD = 12  # cycles
_STREAMS = 16  # rows of B that the hardware prefetcher follows at once
_LONGEST_SHORT_SUM = 256  # steps; after more, the wait for the result's lines no longer counts
_DEEPEST, _DEEPEST_TRANSPOSED = 4096, 128  # KC. A shallow block is wide, so A is copied fewer times.
_NEAR_COLUMNS_BYTES = 32 << 10
_COLUMN_CYCLES = 5  # to transpose one K value of a tile's rows
_FAR_STREAMS = 8  # that it takes to reach one core's bandwidth
_B_SHARE, _FEW_ROWS_B_SHARE = 3 / 8, 1 / 4  # of L2, for a block of B


class _Shape(NamedTuple):
    unit: DotUnit
    vectors: int
    in_place: bool  # B is not copied by the kernel


def _nominal_rows(m: int) -> int:
    return m if m < MANY_ROWS else NOMINAL_ROWS


def _stages_a(problem: Problem, unit: DotUnit) -> str | None:
    a = problem.a
    if a.type is not unit.a_type:
        return f"{unit.instruction} takes {unit.a_type.numpy_name}"
    if problem.m > 1 and transposes(a, unit) and problem.k * min(a.column_stride, PAGE) > _NEAR_COLUMNS_BYTES:
        return "its columns lie too far apart to stay in L1"
    return rule(unit.level, "vector load").refusal(unit.depth, a.type.size, a.column_stride)


def _height(problem: Problem, unit: DotUnit, vectors: int) -> int:
    tallest = min(unit.max_rows(vectors), _TALLEST)
    if problem.a.row_stride % (PAGE // 2) == 0 and problem.a.type is unit.a_type:
        tallest = min(tallest, _L1_WAYS)  # the rows compete for the same sets of L1
    if problem.m >= MANY_ROWS:
        return min(tallest, 10)  # any M from (MR - 1) * (MR - 2) up splits into tiles of MR and MR - 1
    return ceil_div(problem.m, ceil_div(problem.m, tallest))


def _shapes(problem: Problem, unit: DotUnit) -> Iterator[_Shape]:
    """Every tile width and way of reading B that is worth a look."""
    b, n = problem.b, problem.n
    if isinstance(b, Packing):
        folded = replace(unit, fold=b.group // unit.per_lane)
        per_panel = b.panel // folded.columns
        for panels in range(1, min(ceil_div(n, b.panel), max(1, 12 // per_panel)) + 1):
            yield _Shape(replace(folded, b_type=b.type), panels * per_panel, True)
        if b.type is not unit.b_type:
            yield _Shape(folded, per_panel, False)
        return
    for fold in (1 << bits for bits in range(unit.lanes.bit_length())):
        folded = replace(unit, fold=fold)
        needed = ceil_div(n, folded.columns)
        is_in_order = b.rows_are_dense if folded.group == 1 else folded.columns == 1 and b.columns_are_dense
        if is_in_order and unit.reads(b.type):
            direct = replace(folded, b_type=b.type)
            yield from (_Shape(direct, vectors, True) for vectors in range(1, min(needed, 8) + 1))
        if fold == 1 or needed <= 3:
            yield from (_Shape(folded, vectors, False) for vectors in range(1, min(needed, 6) + 1))


def _cycles(problem: Problem, target: Target, shape: _Shape) -> float:
    """An estimate for one matrix of the batch."""
    unit, vectors, in_place = shape
    m, k, n, a, b = _nominal_rows(problem.m), problem.k, problem.n, problem.a, problem.b
    height, steps = _height(problem, unit, vectors), ceil_div(k, unit.depth)
    vector_bytes = unit.columns * unit.depth * unit.b_type.size
    b_bytes, width = k * n * unit.b_type.size, vectors * unit.columns
    row_tiles, passes = ceil_div(m, height), ceil_div(b_bytes, target.l2 // 2)

    def tile(rows: float, columns: int) -> float:
        across = ceil_div(columns, unit.columns)
        step = unit.cycles(rows, across)
        if b_bytes > target.l1 // 2:
            step = max(step, across * vector_bytes / _L2_BYTES_PER_CYCLE)
        stores = ceil_div(columns, unit.lanes) if problem.epilogue.out.rows_are_dense else columns
        folding = 1.5 * (across + unit.fold.bit_length() - 2) if unit.fold > 1 else 0
        loads = 0.04 * (rows + 1.3 * across)  # among tiles that keep the multipliers busy, fewer loads win
        return steps * (step + loads) + rows * (stores + folding) + _TILE_OVERHEAD

    whole, edge = divmod(n, width)
    cycles = row_tiles * (whole * tile(m / row_tiles, width) + (tile(m / row_tiles, edge) if edge else 0))
    if whole and edge:
        cycles *= 1.01  # twice the code, and uneven shares for threads
    if not in_place:
        per_vector: float = 3.5
        if isinstance(b, Matrix):
            per_vector = 1.5 if b.rows_are_dense else 3 if b.columns_are_dense else unit.lanes * unit.per_lane
            per_vector *= 1 + (unit.group > 1)
        is_far = isinstance(b, Matrix) and b_bytes > target.l2 // 2  # a packed one is fetched ahead
        cycles += steps * ceil_div(n, width) * vectors * per_vector + is_far * b_bytes / _FAR_BYTES_PER_CYCLE
    elif isinstance(b, Matrix) and b_bytes > target.l1 * 2 and row_tiles > 1:
        cycles *= 1.15  # scattered rows are not prefetched, and may share cache sets
    if _stages_a(problem, unit):
        copying = row_tiles * _COLUMN_CYCLES if transposes(a, unit) else m
        cycles += k * (1.5 * m / unit.lanes if a.rows_are_dense else copying) * passes
    elif not a.rows_are_dense and m * k * a.type.size > target.l1:
        cycles += row_tiles * k * 3 * passes  # a line for every K value
    return cycles


def _blocking(problem: Problem, target: Target, shape: _Shape, row_tiles: int) -> tuple[int, int]:
    """KC and NC."""
    unit, k, n, b = shape.unit, problem.k, problem.n, problem.b
    nr, size = shape.vectors * unit.columns, unit.b_type.size
    multiple = max(CACHE_LINE, max(4, unit.run) * unit.depth, b.depth if isinstance(b, Packing) else 0)
    unpacked = shape.in_place and isinstance(b, Matrix)
    if unpacked and unit.group == 1 and k * n * size > target.l2 // 2 and n > 4 * nr:
        # Read B in the order of memory: a few whole rows at a time, with the sums waiting in L1 or L2.
        partial_row = _nominal_rows(problem.m) * unit.sum_type.size
        return 2 * _STREAMS, even_block(n, target.l2 // 8 // partial_row, nr)
    staged_bytes = problem.m * k * unit.a_type.size if _stages_a(problem, unit) else 0
    if row_tiles == 1 and shape.in_place and staged_bytes <= target.l2 // 4 and not problem.corrects(unit):
        return round_up(k or 1, multiple), round_up(n, nr)  # nothing is read twice
    is_far = isinstance(b, Packing) and shape.in_place and k * n * size > target.l2
    if is_far and row_tiles > 1 and problem.m < MANY_ROWS:
        # B arrives about as fast as it is used. That overlaps best in pieces that pass through L1.
        return even_block(k, target.l1 // (3 if row_tiles < 4 else 1) // (nr * size), multiple), nr
    budget = int(target.l2 * (_B_SHARE if problem.m >= MANY_ROWS else _FEW_ROWS_B_SHARE))
    deepest = _DEEPEST_TRANSPOSED if _stages_a(problem, unit) and transposes(problem.a, unit) else _DEEPEST
    kc = even_block(k, min(budget // (2 * nr * size), deepest), multiple)
    return kc, even_block(n, budget // (kc * size), nr)


def schedule(problem: Problem, unit: DotUnit, target: Target) -> tuple[Schedule, float]:
    """The best schedule, and its estimated cycles for each element of the result."""
    estimates = ((_cycles(problem, target, shape), shape) for shape in _shapes(problem, unit))
    cycles, shape = min(estimates, key=lambda pair: pair[0])
    unit, vectors, in_place = shape
    m, k, n, a, b = _nominal_rows(problem.m), problem.k, problem.n, problem.a, problem.b
    height, nr = _height(problem, unit, vectors), vectors * unit.columns
    row_tiles = ceil_div(m, height)
    kc, nc = _blocking(problem, target, shape, row_tiles)
    unroll = 2 if height * vectors >= 16 else 4
    b_ahead, a_ahead, stretches = 0, 0, 1
    if isinstance(b, Packing):
        packing: Packing | None = replace(b, type=unit.b_type)
        if row_tiles > 1 and k * n * unit.b_type.size > target.l2 // 2:
            b_ahead = ceil_div(unroll * b.step, CACHE_LINE * row_tiles)
        elif row_tiles == 1 and kc >= k and k * n * unit.b_type.size > target.l2:
            stretches = min(_FAR_STREAMS // ceil_div(nr, b.panel), b.panel_bytes(k) // (2 * PAGE)) or 1
    else:
        packing = None if in_place else Packing(unit.b_type, unit.group, nr)
    if a.rows_are_dense and m * k * a.type.size > target.l2 // 4 and nc >= 2 * nr and problem.m >= MANY_ROWS:
        a_ahead = ceil_div(height, nc // nr)
    out = problem.epilogue.out
    out_is_far = problem.m >= MANY_ROWS and out.rows_are_dense and problem.m * n * out.type.size > target.l2
    is_short = height * unroll * unit.depth <= k <= min(kc, _LONGEST_SHORT_SUM * unit.depth) and not unit.run
    chosen = Schedule(
        unit=unit,
        k=k,
        n=n,
        a=a,
        b=b,
        epilogue=problem.epilogue,
        batch_rank=len(problem.batch),
        mr=height,
        vectors=vectors,
        kc=kc,
        nc=nc,
        packing=packing,
        stages_a=_stages_a(problem, unit),
        corrects=problem.corrects(unit),
        unroll=unroll,
        shortens=height > 1 and (problem.m >= MANY_ROWS or problem.m % height != 0),
        b_ahead=b_ahead,
        stretches=stretches,
        out_ahead=out_is_far and is_short,
        a_ahead=a_ahead,
    )
    return chosen, cycles / (m * n)


def constant_packing(k: int, n: int, unit: DotUnit, target: Target) -> Packing:
    """One layout has to serve any number of rows, so it is the one that suits many."""
    size, sums = unit.a_type.size, unit.sum_type
    epilogue = Epilogue((), (), Matrix(sums, n * sums.size, sums.size))
    scattered = Matrix(unit.b_type, 0, 0)  # which leaves only the shapes that pack
    problem = Problem(NOMINAL_ROWS, k, n, Matrix(unit.a_type, k * size, size), scattered, epilogue)

    def cycles(packing: Packing) -> float:
        packed = replace(problem, b=packing)
        return _cycles(packed, target, next(_shapes(packed, unit)))

    shapes = _shapes(problem, unit)
    return min((Packing(unit.b_type, s.unit.group, s.vectors * s.unit.columns) for s in shapes), key=cycles)
