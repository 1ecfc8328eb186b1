"""Chooses the schedule for AMX. The tile is always 2 x 2 registers, so what is left is feeding it.

A step takes about 70 cycles and loads 4 KiB. L2 can nearly keep up with that; L3 gives a fifth of
it. So everything is fetched into L2 ahead of its use, and K is cut only when it is very long.
"""

from dataclasses import replace

from ...isa.blocks import TILE_LOAD
from ...isa.dot import TileUnit
from ..amx_tile import stores_directly
from ..epilogue import Strides
from ..pack import Packing
from ..summation import MOST_PLAIN_TERMS
from ..target import CACHE_LINE, Target, ceil_div, even_block, round_up
from .problem import MANY_ROWS, MatmulProblem
from .schedule import MatmulSchedule, Microkernel

_MOST_NOMINAL_ROWS = 512  # how early B is fetched depends on M, up to this
_REUSES_WORTH_A_COPY = 8  # tiles that read the same rows of A
_B_SHARE = 3 / 8  # of L2, for a block of B
_PASSING_B_SHARE = 1 / 8  # the same, if the next block is arriving meanwhile
_RESIDENT_SHARE = 7 / 8  # B and the result stay in L2 from call to call if they take less
_MOST_ROWS_AHEAD = 5  # with a run-time stride, whose multiples each take a register
_LINES_PER_PREFETCH = 2  # the hardware fetches the rest, and more prefetches hold up the tile loads


def _fitted(unit: TileUnit, m: int, k: int, n: int) -> TileUnit:
    """Tile registers no larger than the problem."""
    a_bytes = round_up(k or 1, unit.group) * unit.a_type.size
    return replace(unit, rows=min(m, unit.rows), width=min(n, unit.width), a_bytes=min(a_bytes, unit.a_bytes))


def constant_packing(k: int, n: int, unit: TileUnit) -> Packing:
    unit = _fitted(unit, _MOST_NOMINAL_ROWS, k, n)
    return Packing(unit.b_type, unit.group, min(2, ceil_div(n, unit.columns)) * unit.columns, unit.depth)


def why_staged(problem: MatmulProblem, unit: TileUnit, reuses: int) -> str | None:
    a = problem.a
    if a.type is not unit.a_type:
        return f"{unit.instruction} takes {unit.a_type.numpy_name}"
    if refusal := TILE_LOAD.refusal(problem.k, a.type.size, a.column_stride, unit.a_bytes):
        return refusal
    return TILE_LOAD.slowdown(a.row_stride) if reuses >= _REUSES_WORTH_A_COPY else None


def schedule(problem: MatmulProblem, unit: TileUnit, target: Target, is_exact: bool) -> MatmulSchedule:
    k, n, a, out = problem.k, problem.n, problem.a, problem.out
    m = problem.m if problem.m < MANY_ROWS else _MOST_NOMINAL_ROWS
    packing = constant_packing(k, n, unit)
    unit, size = _fitted(unit, m, k, n), unit.b_type.size
    nr, mr = packing.panel, unit.rows if m == unit.rows else 2 * unit.rows
    row_tiles = ceil_div(m, mr)

    # Every block of B costs a pass over A. If A stays in L2 anyway, small blocks leave room for the next.
    a_is_far = m * k * a.type.size > target.l2 // 4
    out_is_far = (k * size + m * out.type.size) * n > target.l2 * _RESIDENT_SHARE
    b_is_far = problem.packing and out_is_far and k * n * size > target.l2 // 4
    budget = int(target.l2 * (_B_SHARE if a_is_far or not b_is_far else _PASSING_B_SHARE))
    kc = even_block(k, int(target.l2 * _B_SHARE) // (4 * nr * size), CACHE_LINE)
    nc = even_block(n, max(budget // (kc * size), 2 * nr), nr)
    stages_a = why_staged(problem, unit, nc // nr)
    unit = replace(unit, streams_b=(mr + nc) * kc * size > target.l1)

    has_next_tile = m >= mr and n >= nr and m * n >= 2 * mr * nr
    b_ahead = a_ahead = 0
    if b_is_far and row_tiles > 1 and not a_is_far:
        b_ahead = ceil_div(packing.panel_bytes(unit.depth), CACHE_LINE * row_tiles * _LINES_PER_PREFETCH)
    if a_is_far and a.rows_are_dense and nc >= 4 * nr:
        a_ahead = min(ceil_div(mr, nc // nr), mr if is_exact else _MOST_ROWS_AHEAD)
    micro = Microkernel(
        unit,
        (mr,),
        nr // unit.columns,
        packing,
        stages_a=bool(stages_a),
        corrects=problem.corrects(unit),
        compensates=k > max(kc, MOST_PLAIN_TERMS * unit.group) and not unit.sum_type.integer,
        unroll=1,
        leftovers=tuple(dict.fromkeys([unit.rows, mr])),
        overlaps=has_next_tile and (out_is_far or not stores_directly(unit, problem.epilogue, nr)),
        b_ahead=b_ahead,
        a_ahead=a_ahead,
    )

    def copying(matrix: Strides, elements: int) -> float:
        return elements * (1 / 16 if matrix.rows_are_dense or matrix.columns_are_dense else 1)

    cycles = ceil_div(k, unit.depth) * unit.cycles(m, ceil_div(n, unit.columns))
    cycles += m * n * (1 / 16 if out.rows_are_dense else 1)
    cycles += 0 if problem.packing else copying(problem.b, k * n)
    cycles += copying(a, m * k) * ceil_div(n, nc) if stages_a else 0
    return MatmulSchedule(micro, kc, nc, cycles / (m * n))
