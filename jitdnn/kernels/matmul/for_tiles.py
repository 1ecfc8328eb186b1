"""Chooses the schedule for AMX. The tile is always 2 x 2 registers, so what is left is feeding it.

A step takes about 70 cycles and loads 4 KiB. L2 can nearly keep up with that; L3 gives a fifth of
it. So everything is fetched into L2 ahead of its use, and K is cut only when it is very long.
"""

from dataclasses import replace

from ...isa.blocks import TILE_LOAD
from ...isa.dot import TileUnit
from ..epilogue import Matrix
from ..pack import Packing
from ..target import CACHE_LINE, Target, ceil_div, even_block, round_up
from .problem import Problem
from .schedule import MANY_ROWS, NOMINAL_ROWS, Schedule

_REUSES_WORTH_A_COPY = 8  # tiles that read the same rows of A
_B_SHARE = 3 / 8  # of L2, for a block of B
_PASSING_B_SHARE = 1 / 8  # the same, if the next block is arriving meanwhile
_RESIDENT_SHARE = 7 / 8  # B and the result stay in L2 from call to call if they take less
_LINES_PER_PREFETCH = 2  # the hardware fetches the rest, and more prefetches hold up the tile loads


def _fitted(unit: TileUnit, m: int, k: int, n: int) -> TileUnit:
    """Tile registers no larger than the problem."""
    a_bytes = round_up(k or 1, unit.group) * unit.a_type.size
    return replace(unit, rows=min(m, unit.rows), width=min(n, unit.width), a_bytes=min(a_bytes, unit.a_bytes))


def constant_packing(k: int, n: int, unit: TileUnit) -> Packing:
    unit = _fitted(unit, NOMINAL_ROWS, k, n)
    return Packing(unit.b_type, unit.group, min(2, ceil_div(n, unit.columns)) * unit.columns, unit.depth)


def _nominal_rows(m: int) -> int:
    """How early B is fetched depends on M, so there is a class for each power of two."""
    return m if m < MANY_ROWS else min(1 << m.bit_length() - 1, NOMINAL_ROWS) if m >= 128 else MANY_ROWS


def _stages_a(problem: Problem, unit: TileUnit, reuses: int) -> str | None:
    a = problem.a
    if a.type is not unit.a_type:
        return f"{unit.instruction} takes {unit.a_type.numpy_name}"
    if refusal := TILE_LOAD.refusal(problem.k, a.type.size, a.column_stride, unit.a_bytes):
        return refusal
    return TILE_LOAD.slowdown(a.row_stride) if reuses >= _REUSES_WORTH_A_COPY else None


def schedule(problem: Problem, unit: TileUnit, target: Target) -> tuple[Schedule, float]:
    """The schedule, and its estimated cycles for each element of the result."""
    m, k, n, a, b = _nominal_rows(problem.m), problem.k, problem.n, problem.a, problem.b
    packing = constant_packing(k, n, unit)
    unit, size = _fitted(unit, m, k, n), unit.b_type.size
    nr, mr = packing.panel, unit.rows if m == unit.rows else 2 * unit.rows
    row_tiles = ceil_div(m, mr)

    # Every block of B costs a pass over A. If A stays in L2 anyway, small blocks leave room for the next.
    a_is_far = m * k * a.type.size > target.l2 // 4
    out_is_far = (k * size + m * problem.epilogue.out.type.size) * n > target.l2 * _RESIDENT_SHARE
    b_is_far = isinstance(b, Packing) and out_is_far and k * n * size > target.l2 // 4
    budget = int(target.l2 * (_B_SHARE if a_is_far or not b_is_far else _PASSING_B_SHARE))
    kc = even_block(k, int(target.l2 * _B_SHARE) // (4 * nr * size), CACHE_LINE)
    nc = even_block(n, max(budget // (kc * size), 2 * nr), nr)
    stages_a = _stages_a(problem, unit, nc // nr)
    unit = replace(unit, streams_b=(mr + nc) * kc * size > target.l1)

    leftovers: tuple[int, ...] = (unit.rows, mr)
    if problem.m < MANY_ROWS:
        leftovers = (round_up(m % mr, unit.rows),) if m % mr else ()
    has_next_tile = m >= mr and n >= nr and m * n >= 2 * mr * nr
    b_ahead = a_ahead = 0
    if b_is_far and row_tiles > 1 and not a_is_far:
        b_ahead = ceil_div(packing.panel_bytes(unit.depth), CACHE_LINE * row_tiles * _LINES_PER_PREFETCH)
    if a_is_far and a.rows_are_dense and nc >= 4 * nr:
        a_ahead = ceil_div(mr, nc // nr)
    chosen = Schedule(
        unit=unit,
        k=k,
        n=n,
        a=a,
        b=b,
        epilogue=problem.epilogue,
        batch_rank=len(problem.batch),
        mr=mr,
        vectors=nr // unit.columns,
        kc=kc,
        nc=nc,
        packing=packing,
        stages_a=stages_a,
        corrects=problem.corrects(unit),
        unroll=1,
        leftovers=leftovers,
        overlaps=has_next_tile and (out_is_far or not problem.epilogue.is_plain(unit, nr)),
        b_ahead=b_ahead,
        a_ahead=a_ahead,
    )

    def copying(matrix: Matrix, elements: int) -> float:
        return elements * (1 / 16 if matrix.rows_are_dense or matrix.columns_are_dense else 1)

    cycles = ceil_div(k, unit.depth) * unit.cycles(m, ceil_div(n, unit.columns))
    cycles += m * n * (1 / 16 if problem.epilogue.out.rows_are_dense else 1)
    cycles += copying(b, k * n) if isinstance(b, Matrix) else 0
    cycles += copying(a, m * k) * ceil_div(n, nc) if stages_a else 0
    return chosen, cycles / (m * n)
