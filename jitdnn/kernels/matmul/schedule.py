"""Chooses a product's tile and blocking, by a model of its cycles. Names are those of the BLIS papers.

A block of B, KC x NC, stays in L2 while every row of A passes it, MR rows at a time; the tile is
MR x NR. Nothing here depends on the number of threads, so the order of the sums does not either.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...isa.dot import DotUnit
from ..epilogue import Epilogue, Matrix
from ..pack import Packing
from ..target import CACHE_LINE, PAGE, Target, ceil_div, even_block, round_up
from .problem import Problem

_MANY_ROWS = 96  # from here on, every M is planned as _NOMINAL_ROWS and so gets the same code
_NOMINAL_ROWS = 512
_TALLEST = 12
_L1_WAYS = 8
_L2_BYTES_PER_CYCLE = 32
_FAR_BYTES_PER_CYCLE = 12  # from L3 or memory
_TILE_OVERHEAD = 12  # cycles
_STREAMS = 16  # rows of B that the hardware prefetcher follows at once


@dataclass(frozen=True)
class Schedule:
    """All that the code depends on. M and the batch's sizes are not here: they come with each task."""

    unit: DotUnit
    k: int
    n: int
    a: Matrix
    b: Matrix | Packing
    epilogue: Epilogue
    batch_rank: int
    heights: tuple[int, ...]  # MR, then MR - 1 if shorter tiles are needed to split M evenly
    vectors: int  # NR, in registers
    kc: int
    nc: int
    packing: Packing | None  # how the tile finds B; None if it reads the caller's array in place
    stages_a: bool
    unroll: int
    lookahead: int  # cache lines of B's next block to fetch in each pass of the inner loop

    @property
    def nr(self) -> int:
        return self.vectors * self.unit.columns

    @property
    def packs_b(self) -> bool:
        return self.packing is not None and isinstance(self.b, Matrix)

    @property
    def staged_a(self) -> Matrix:
        size = self.unit.a_type.size
        return Matrix(self.unit.a_type, round_up(self.kc * size, CACHE_LINE) + CACHE_LINE, size)

    # The scratch holds staged rows of A, then a packed block of B, then the sums that wait between blocks of K.

    @property
    def packed_b_at(self) -> int:
        return self.heights[0] * self.staged_a.row_stride if self.stages_a else 0

    @property
    def partial_sums_at(self) -> int:
        if not (self.packing and self.packs_b):
            return self.packed_b_at
        return self.packed_b_at + ceil_div(self.nc, self.packing.panel) * self.packing.panel_bytes(self.kc)

    def most_row_tiles(self, target: Target) -> int | None:
        """How many one task has room for, if there is a limit."""
        if self.kc >= self.k:
            return None
        tile_bytes = self.heights[0] * ceil_div(self.nr, self.unit.lanes) * self.unit.level.vector_bytes
        return min(target.l2, target.scratch - self.partial_sums_at) // (tile_bytes * self.nc // self.nr)


class _Shape(NamedTuple):
    unit: DotUnit
    vectors: int
    in_place: bool  # B is not packed by the kernel


def _nominal_rows(m: int) -> int:
    return m if m < _MANY_ROWS else _NOMINAL_ROWS


def _stages_a(problem: Problem, unit: DotUnit) -> bool:
    return problem.a.type is not unit.a_type or (unit.depth > 1 and not problem.a.rows_are_dense)


def _height(problem: Problem, unit: DotUnit, vectors: int) -> int:
    tallest = min(unit.max_rows(vectors), _TALLEST)
    if problem.a.row_stride % (PAGE // 2) == 0:  # the rows compete for the same sets of L1
        tallest = min(tallest, _L1_WAYS)
    if problem.m >= _MANY_ROWS:
        return min(tallest, 10)  # any M from (MR - 1) * (MR - 2) up splits into tiles of MR and MR - 1
    return ceil_div(problem.m, ceil_div(problem.m, tallest))


def _shapes(problem: Problem, unit: DotUnit) -> Iterator[_Shape]:
    """Every tile width and way of reading B that is worth a look."""
    b, n = problem.b, problem.n
    if isinstance(b, Packing):
        unit = replace(unit, b_type=b.type, fold=b.group // unit.per_lane)
        per_panel = b.panel // unit.columns
        for panels in range(1, min(ceil_div(n, b.panel), max(1, 12 // per_panel)) + 1):
            yield _Shape(unit, panels * per_panel, True)
        return
    for fold in (1 << bits for bits in range(unit.lanes.bit_length())):
        folded = replace(unit, fold=fold)
        needed = ceil_div(n, folded.columns)
        direct = replace(folded, b_type=b.type)
        if (direct.group == 1 and b.rows_are_dense) or (direct.columns == 1 and b.columns_are_dense):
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
    row_tiles = ceil_div(m, height)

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
    if isinstance(b, Matrix):
        is_far = b_bytes > target.l2 // 2
        if not in_place:
            per_vector = 1.5 if b.rows_are_dense else 3 if b.columns_are_dense else unit.lanes
            per_vector *= 1 + (unit.fold > 1)
            cycles += (
                steps * ceil_div(n, width) * vectors * per_vector + is_far * b_bytes / _FAR_BYTES_PER_CYCLE
            )
        elif b_bytes > target.l1 * 2 and row_tiles > 1:
            cycles *= 1.15  # scattered rows are not prefetched, and may share cache sets
    if _stages_a(problem, unit):
        cycles += m * k * (1.5 / unit.lanes if a.rows_are_dense else 1) * ceil_div(b_bytes, target.l2 // 2)
    elif not a.rows_are_dense and m * k * a.type.size > target.l1:
        cycles += row_tiles * k * 3 * ceil_div(b_bytes, target.l2 // 2)  # a line for every K value
    return cycles


def _blocking(problem: Problem, target: Target, shape: _Shape, row_tiles: int) -> tuple[int, int]:
    """KC and NC."""
    unit, k, n, b = shape.unit, problem.k, problem.n, problem.b
    nr, size = shape.vectors * unit.columns, unit.b_type.size
    multiple = max(CACHE_LINE, 4 * unit.depth)
    unpacked = shape.in_place and isinstance(b, Matrix)
    if unpacked and unit.group == 1 and k * n * size > target.l2 // 2 and n > 4 * nr:
        # Read B in the order of memory: a few whole rows at a time, with the sums waiting in L1 or L2.
        partial_row = _nominal_rows(problem.m) * unit.sum_type.size
        return 2 * _STREAMS, even_block(n, target.l2 // 8 // partial_row, nr)
    if row_tiles == 1 and shape.in_place and not _stages_a(problem, unit):  # nothing is read twice
        return round_up(k or 1, multiple), round_up(n, nr)
    if isinstance(b, Packing) and problem.m < _MANY_ROWS and k * n * size > target.l2:
        # B arrives about as fast as it is used. That overlaps best in pieces that pass through L1.
        return even_block(k, target.l1 // (3 if row_tiles < 4 else 1) // (nr * size), multiple), nr
    budget = target.l2 // (2 if problem.m >= _MANY_ROWS else 4)
    kc = even_block(k, min(budget // (nr * size), 4096), multiple)
    return kc, even_block(n, budget // (kc * size), nr)


def schedule(problem: Problem, unit: DotUnit, target: Target) -> tuple[Schedule, float]:
    """The best schedule, and its estimated cycles for each element of the result."""
    cycles, shape = min(
        ((_cycles(problem, target, s), s) for s in _shapes(problem, unit)), key=lambda pair: pair[0]
    )
    unit, vectors, in_place = shape
    height = _height(problem, unit, vectors)
    row_tiles = ceil_div(_nominal_rows(problem.m), height)
    kc, nc = _blocking(problem, target, shape, row_tiles)
    unroll = 2 if height * vectors >= 16 else 4
    if isinstance(problem.b, Packing):
        packing: Packing | None = problem.b
    else:
        packing = None if in_place else Packing(unit.b_type, unit.group, vectors * unit.columns)
    lookahead = 0
    if (
        isinstance(problem.b, Packing)
        and row_tiles > 1
        and problem.k * problem.n * unit.b_type.size > target.l2 // 2
    ):
        lookahead = ceil_div(unroll * problem.b.step, CACHE_LINE * row_tiles)
    needs_short = height > 1 and (problem.m >= _MANY_ROWS or problem.m % height != 0)
    chosen = Schedule(
        unit=unit,
        k=problem.k,
        n=problem.n,
        a=problem.a,
        b=problem.b,
        epilogue=problem.epilogue,
        batch_rank=len(problem.batch),
        heights=(height, height - 1) if needs_short else (height,),
        vectors=vectors,
        kc=kc,
        nc=nc,
        packing=packing,
        stages_a=_stages_a(problem, unit),
        unroll=unroll,
        lookahead=lookahead,
    )
    return chosen, cycles / (_nominal_rows(problem.m) * problem.n)


def constant_packing(k: int, n: int, unit: DotUnit, target: Target) -> Packing:
    """One layout has to serve any number of rows, so it is the one that suits many."""
    size, sums = unit.a_type.size, unit.sum_type
    epilogue = Epilogue((), (), Matrix(sums, n * sums.size, sums.size))
    scattered = Matrix(unit.b_type, 0, 0)  # which leaves only the shapes that pack
    problem = Problem(_NOMINAL_ROWS, k, n, Matrix(unit.a_type, k * size, size), scattered, epilogue)
    packings = [
        Packing(unit.b_type, s.unit.group, s.vectors * s.unit.columns) for s in _shapes(problem, unit)
    ]
    return min(
        packings,
        key=lambda packing: _cycles(
            packed := replace(problem, b=packing), target, next(_shapes(packed, unit))
        ),
    )
