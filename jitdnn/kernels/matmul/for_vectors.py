"""Chooses the schedule for a unit that sums in vector registers, by a model of its cycles."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ...isa.blocks import rule
from ...isa.dot import DotUnit
from ..epilogue import Strides
from ..pack import Packing
from ..stage import transposes
from ..summation import MOST_PLAIN_TERMS
from ..target import CACHE_LINE, PAGE, TILE_CYCLES, Target, ceil_div, even_block, round_up
from .problem import MANY_ROWS, MatmulProblem
from .schedule import MatmulSchedule, Microkernel
from .sizes import FAR_ROWS, NEAR_ROWS, RESIDENT_ROWS, rows_in_class

_TALLEST = 12
_MOST_PLAIN_BLOCKS = 1024  # of K, whose sums are added without compensation
# Rows of a large, unpacked B that are walked side by side: for a few rows of A, for one tile's, and for more
_FEW_ROWS, _FEW_ROWS_STREAMS, _ONE_TILE_STREAMS, _MOST_STREAMS = 4, 8, 16, 32
_LONGEST_FETCHED_ROW = PAGE // 2  # bytes. The hardware prefetcher follows longer ones by itself.
_SHORT_ROW = 1024  # bytes of A, too few for the prefetcher to follow
_BYTES_AHEAD = 4096  # of a prefetch along K
_SLIM_DEPTH, _SLIM_COLUMNS = 2000, 128  # the least K, and the most N
_SLIM_STRIDE = 1024  # bytes between A's columns, or B's rows
_PANEL_COLUMNS = 32  # a slim product's B is as good as packed, up to this width
_LONGEST_SHORT_SUM = 256  # steps; after more, the wait for the result's lines no longer counts
_DEEPEST, _DEEPEST_TRANSPOSED = 4096, 128  # KC. A shallow block is wide, so A is copied fewer times.
_NEAR_COLUMNS_BYTES = 32 << 10
_COLUMN_CYCLES = 5  # to transpose one K value of a tile's rows
_MOST_PANEL_STREAMS = 4
_B_SHARE, _FEW_ROWS_B_SHARE = 3 / 8, 1 / 4  # of L2, for a block of B


class _Candidate(NamedTuple):
    unit: DotUnit
    vectors: int
    in_place: bool  # B is not copied by the kernel


def _nominal_rows(m: int) -> int:
    return min(m, NEAR_ROWS)


def _is_slim(problem: MatmulProblem) -> bool:
    """A small result of a long K. The operands are used too few times to pay for a copy."""
    m, k, n = problem[:3]
    return m < MANY_ROWS and k >= _SLIM_DEPTH and n <= _SLIM_COLUMNS and not problem.packing


def why_staged(problem: MatmulProblem, unit: DotUnit) -> str | None:
    a = problem.a
    if a.type is not unit.a_type:
        return f"{unit.instruction} takes {unit.a_type.numpy_name}"
    if unit.rearranges_a:
        return f"{unit.instruction} takes its halves"
    is_near = problem.k * min(a.column_stride, PAGE) <= _NEAR_COLUMNS_BYTES
    if (
        problem.m > 1
        and transposes(a)
        and not (is_near or (_is_slim(problem) and a.column_stride < _SLIM_STRIDE))
    ):
        return "its columns lie too far apart to stay in L1"
    if not {a.row_stride, a.column_stride} & {0, a.type.size}:
        return "neither its rows nor its columns are dense"
    return rule(unit.level, "vector load").refusal(unit.depth, a.type.size, a.column_stride)


def _tallest(problem: MatmulProblem, target: Target, unit: DotUnit, vectors: int) -> int:
    tallest = min(unit.max_rows(vectors), _TALLEST)
    if problem.a.row_stride % (PAGE // 2) == 0 and problem.a.type is unit.a_type and not unit.rearranges_a:
        tallest = min(tallest, target.rows_in_a_set)  # the rows compete for the same sets of L1
    if problem.n == 1 and problem.a.rows_are_dense and problem.a.row_stride < _SHORT_ROW:
        tallest = min(tallest, _FEW_ROWS)  # more would hide from the prefetcher that A is one stream
    # Any M from (MR - 1) * (MR - 2) up splits into tiles of MR and MR - 1.
    return min(tallest, 10 if problem.m > 32 else problem.m)


def _heights(m: int, tallest: int) -> tuple[int, ...]:
    """All that it takes to split each M of the class evenly."""
    if m >= MANY_ROWS:
        return (tallest, tallest - 1)[: 1 + (tallest > 1)]
    splits = [(rows, ceil_div(rows, tallest)) for rows in rows_in_class(m)]
    return tuple(
        sorted(
            {each for rows, tiles in splits for each in (rows // tiles, ceil_div(rows, tiles))}, reverse=True
        )
    )


def depth_multiple(unit: DotUnit, packing: Packing | None) -> int:
    """Of KC, so that no block but the last ends in the middle of a step."""
    return max(CACHE_LINE, max(4, unit.run) * unit.depth, packing.depth if packing else 0)


def _candidates(problem: MatmulProblem, unit: DotUnit) -> Iterator[_Candidate]:
    """Every tile width and way of reading B that is worth a look."""
    shapes, b = [shape for shape in _shapes(problem, unit) if shape.unit.max_rows(shape.vectors)], problem.b
    is_a_panel = 2 < problem.n <= _PANEL_COLUMNS and 0 < b.row_stride < _SLIM_STRIDE
    if _is_slim(problem) and is_a_panel and (b.type.size >= 4 or unit.level.masks_bytes):
        # Its rows arrive while the tile works, where a copy would have to wait for them.
        shapes = [shape for shape in shapes if shape.in_place] or shapes
    return iter(shapes)


def _shapes(problem: MatmulProblem, unit: DotUnit) -> Iterator[_Candidate]:
    b, n = problem.b, problem.n
    if packing := problem.packing:
        folded = replace(unit, fold=packing.group // unit.per_lane)
        per_panel = packing.panel // folded.columns
        for panels in range(1, min(ceil_div(n, packing.panel), max(1, 12 // per_panel)) + 1):
            yield _Candidate(replace(folded, b_type=packing.type), panels * per_panel, True)
        if packing.type is not unit.b_type:
            yield _Candidate(folded, per_panel, False)
        return
    for fold in (1 << bits for bits in range(unit.lanes.bit_length())):
        folded = replace(unit, fold=fold)
        needed = ceil_div(n, folded.columns)
        is_in_order = b.rows_are_dense if folded.group == 1 else folded.columns == 1 and b.columns_are_dense
        if is_in_order and unit.reads(b.type):
            direct = replace(folded, b_type=b.type)
            yield from (_Candidate(direct, vectors, True) for vectors in range(1, min(needed, 8) + 1))
        if fold == 1 or needed <= 3:
            yield from (_Candidate(folded, vectors, False) for vectors in range(1, min(needed, 6) + 1))


def _cycles(problem: MatmulProblem, target: Target, shape: _Candidate) -> float:
    """An estimate for one matrix of the batch."""
    unit, vectors, in_place = shape
    m, k, n, a, b = _nominal_rows(problem.m), problem.k, problem.n, problem.a, problem.b
    height, steps = _tallest(problem, target, unit, vectors), ceil_div(k, unit.depth)
    vector_bytes = unit.columns * unit.depth * unit.b_type.size
    b_bytes, width = k * n * unit.b_type.size, vectors * unit.columns
    row_tiles, passes = ceil_div(m, height), ceil_div(b_bytes, target.l2 // 2)
    operation, store = target.cycles(operations=1), target.cycles(stores=1)

    def tile(rows: float, columns: int) -> float:
        across = ceil_div(columns, unit.columns)
        step = target.step_cycles(unit, rows, across, across * vector_bytes * (b_bytes > target.l1 // 2))
        stores = ceil_div(columns, unit.lanes) if problem.out.rows_are_dense else columns
        folding = 3 * (across + unit.fold.bit_length() - 2) if unit.fold > 1 else 0
        return steps * step + rows * (stores * store + folding * operation) + TILE_CYCLES

    whole, edge = divmod(n, width)
    cycles = row_tiles * (whole * tile(m / row_tiles, width) + (tile(m / row_tiles, edge) if edge else 0))
    if whole and edge:
        cycles *= 1.01  # twice the code, and uneven shares for threads
    if not in_place:
        per_vector: float = 3.5
        if not problem.packing:
            per_vector = 1.5 if b.rows_are_dense else 3 if b.columns_are_dense else unit.lanes * unit.per_lane
            per_vector *= 1 + (unit.group > 1)
        is_far = not problem.packing and b_bytes > target.l2 // 2  # a packed one is fetched ahead
        cycles += steps * ceil_div(n, width) * vectors * per_vector * store
        cycles += target.cycles(far_bytes=is_far * b_bytes)
    elif not problem.packing and b_bytes > target.l1 * 2 and row_tiles > 1:
        # Scattered rows are not prefetched. If they share a set of L1, each tile waits for L2, and AVX2's
        # have too little to do meanwhile.
        cycles *= 1.4 if b.row_stride % PAGE == 0 and row_tiles > 3 and not unit.level.evex else 1.15
    if why_staged(problem, unit):
        copying = row_tiles * _COLUMN_CYCLES if transposes(a) else m
        cycles += k * (1.5 * m / unit.lanes if a.rows_are_dense else copying) * passes * store
    elif not a.rows_are_dense and m * k * a.type.size > target.l1:
        cycles += row_tiles * k * 3 * passes  # a line for every K value
    return cycles


def _rows_side_by_side(
    problem: MatmulProblem, target: Target, shape: _Candidate, row_tiles: int, is_exact: bool
) -> int:
    """KC, if B is large and is best walked along its rows; or else 0."""
    (unit, vectors, in_place), (m, k, n) = shape, problem[:3]
    if problem.packing or not problem.b.rows_are_dense or k * n * unit.b_type.size <= target.l2 // 2:
        return 0
    if unit.fold > 1 or n <= vectors * unit.columns * (1 if row_tiles == 1 else 4):
        return 0
    if row_tiles > 1:
        return _MOST_STREAMS if in_place else 0
    if (
        in_place
        and problem.b.row_stride % PAGE == 0
        and vectors * unit.columns * unit.b_type.size < CACHE_LINE
    ):
        return target.rows_in_a_set  # so that the next tile finds the other half of each line
    if in_place:
        return _FEW_ROWS_STREAMS if m <= _FEW_ROWS else _ONE_TILE_STREAMS
    return 0 if unit.run or is_exact else _ONE_TILE_STREAMS  # those rows are packed, and used at once


def _k_ahead(problem: MatmulProblem, shape: _Candidate, kc: int) -> int:
    row_bytes = max(problem.n, 1) * problem.b.type.size
    if problem.packing or not shape.in_place or shape.unit.group > 1 or row_bytes > _LONGEST_FETCHED_ROW:
        return 0
    if problem.m >= MANY_ROWS or not (kc <= _MOST_STREAMS or _is_slim(problem)):
        return 0
    return max(_BYTES_AHEAD // row_bytes, kc if kc <= _DEEPEST_TRANSPOSED else 0)


def _streams_b(problem: MatmulProblem, target: Target, shape: _Candidate) -> bool:
    """While A stays in L2, packed weights pass through L1 in pieces, each fetched during the one before.

    So little of them is ever waited for, though a network's other layers have pushed them out of L2.
    """
    is_large = problem.k * problem.n * shape.unit.b_type.size > target.l1
    # A is staged again for each piece. That, or a fast L3, leaves only a large B and few rows to gain.
    if why_staged(problem, shape.unit) or not target.core.has_slow_l3:
        is_large = problem.k * problem.n * shape.unit.b_type.size > target.l2 and problem.m < MANY_ROWS
    return bool(problem.packing) and shape.in_place and is_large and problem.m <= RESIDENT_ROWS


def _blocking(
    problem: MatmulProblem, target: Target, shape: _Candidate, row_tiles: int, is_exact: bool
) -> tuple[int, int]:
    """KC and NC."""
    unit, k, n, is_staged = shape.unit, problem.k, problem.n, why_staged(problem, shape.unit)
    nr, size, multiple = shape.vectors * unit.columns, unit.b_type.size, depth_multiple(unit, problem.packing)
    unpacked = shape.in_place and not problem.packing
    if streams := _rows_side_by_side(problem, target, shape, row_tiles, is_exact):
        # Read B in the order of memory: a few whole rows at a time, with the sums waiting in L1 or L2.
        partial_row = _nominal_rows(problem.m) * unit.sum_type.size
        return streams, even_block(n, target.l2 // 8 // partial_row, nr)
    if _is_slim(problem) and transposes(problem.a) and not is_staged and (row_tiles > 1 or n > nr):
        return _DEEPEST_TRANSPOSED, round_up(n, nr)  # tiles share the lines of A while those are in L1
    staged_bytes = problem.m * k * unit.a_type.size if is_staged else 0
    if row_tiles == 1 and shape.in_place and staged_bytes <= target.l2 // 4 and not problem.corrects(unit):
        # B is read once, so K is cut only to keep its sums from drifting, or a large A in L2.
        most = k + multiple if unit.sum_type.integer else MOST_PLAIN_TERMS * unit.fold
        if unpacked and n > nr and problem.m * k * unit.a_type.size > target.l2 // 2:
            most = min(most, target.l2 // 4 // (problem.m * unit.a_type.size))
        kc = even_block(k, most, multiple)
        if kc >= k:
            return kc, round_up(n, nr)
        return kc, even_block(n, target.l1 // 2 // problem.m // unit.sum_type.size // unit.fold, nr)
    if row_tiles > 1 and _streams_b(problem, target, shape):
        return even_block(k, target.l1 // (3 if row_tiles < 4 else 1) // (nr * size), multiple), nr
    budget = int(target.l2 * (_B_SHARE if problem.m >= MANY_ROWS else _FEW_ROWS_B_SHARE))
    deepest = _DEEPEST_TRANSPOSED * (unit.per_lane if unit.sum_type.integer else 1)
    deepest = deepest if is_staged and transposes(problem.a) else _DEEPEST
    most = min(budget // (2 * nr * size), deepest)
    kc = even_block(k if is_exact else min(k, most - most % multiple), most, multiple)  # or evened out later
    return kc, even_block(n, budget // (kc * size), nr)


def _with_more_panels(problem: MatmulProblem, shape: _Candidate) -> _Candidate:
    """Where parts of K may not be the streams, panels are, as long as one tile has all the rows."""
    assert problem.packing
    per_panel = problem.packing.panel // shape.unit.columns
    panels = range(1, min(ceil_div(problem.n, problem.packing.panel), _MOST_PANEL_STREAMS) + 1)
    fitting = [each * per_panel for each in panels if shape.unit.max_rows(each * per_panel) >= problem.m]
    return shape._replace(vectors=max([shape.vectors, *fitting]))


def _blocking_for_any_rows(
    problem: MatmulProblem, target: Target, shape: _Candidate, size: int
) -> tuple[int, int]:
    """KC is the one that suits many rows, whose B has elements of that `size`. Only NC follows M."""
    (_, k, n), packing, unit, budget = problem[:3], problem.packing, shape.unit, int(target.l2 * _B_SHARE)
    assert packing
    kc = even_block(k, min(budget // (2 * packing.panel * size), _DEEPEST), depth_multiple(unit, packing))
    nr = shape.vectors * unit.columns
    is_passing = _streams_b(problem, target, shape) and not why_staged(problem, unit)
    return kc, nr if is_passing else even_block(n, budget // (kc * unit.b_type.size), nr)


def schedule(
    problem: MatmulProblem, unit: DotUnit, target: Target, is_exact: bool, keeps_order: bool = False
) -> MatmulSchedule:
    """The best for a nominal problem. Unless it `is_exact`, K may be as little as half of it."""
    estimates = ((_cycles(problem, target, shape), shape) for shape in _candidates(problem, unit))
    cycles, shape = min(estimates, key=lambda pair: pair[0])
    if keeps_order and shape.in_place and problem.k * problem.n * shape.unit.b_type.size > target.l2:
        shape = _with_more_panels(problem, shape)
    widest, (unit, vectors, in_place) = unit.b_type.size, shape
    m, k, n, a, out = _nominal_rows(problem.m), problem.k, problem.n, problem.a, problem.out
    heights, nr = _heights(m, _tallest(problem, target, unit, vectors)), vectors * unit.columns
    row_tiles, b_bytes = ceil_div(m, heights[0]), k * n * unit.b_type.size
    if keeps_order:
        kc, nc = _blocking_for_any_rows(problem, target, shape, widest)
    else:
        kc, nc = _blocking(problem, target, shape, row_tiles, is_exact)
    unroll = 2 if heights[0] * vectors >= 16 else 4
    b_ahead, a_ahead, b_streams = 0, 0, 1
    if b := problem.packing:
        packing: Packing | None = b._replace(type=unit.b_type)
        if row_tiles > 1 and (b_bytes > target.l2 // 2 or _streams_b(problem, target, shape)):
            b_ahead = ceil_div(unroll * b.step, CACHE_LINE * row_tiles)
        elif (
            row_tiles == 1
            and in_place
            and b_bytes > target.l2
            and (kc >= k or kc > _DEEPEST)
            and not keeps_order
        ):
            b_streams = (
                min(target.core.streams // ceil_div(nr, b.panel), b.panel_bytes(min(k, kc)) // (2 * PAGE))
                or 1
            )
    else:
        packing = None if in_place else Packing(unit.b_type, unit.group, nr)
    if a.rows_are_dense and m * k * a.type.size > target.l2 // 4 and nc >= 2 * nr and m >= MANY_ROWS:
        a_ahead = ceil_div(heights[0], nc // nr)
        if a_ahead > 1 and a.row_stride % PAGE == 0 and not unit.level.evex:
            a_ahead = 0  # short steps that fetch into the set of the tile's own rows lose a tenth
    out_is_far = problem.m == FAR_ROWS and out.rows_are_dense
    if out_is_far and n <= nr and a.rows_are_dense and not why_staged(problem, unit):
        a_ahead = heights[0] if CACHE_LINE < a.row_stride < _SHORT_ROW else a_ahead
    least_k = k if is_exact else k // 2
    is_short = heights[0] * unroll * unit.depth <= least_k and k <= min(kc, _LONGEST_SHORT_SUM * unit.depth)
    k_ahead = _k_ahead(problem, shape, kc)
    walks_rows = in_place and row_tiles == 1 and _rows_side_by_side(problem, target, shape, 1, is_exact)
    micro = Microkernel(
        unit,
        heights,
        vectors,
        packing,
        stages_a=bool(why_staged(problem, unit)),
        corrects=problem.corrects(unit),
        compensates=k > _MOST_PLAIN_BLOCKS * kc and not unit.sum_type.integer,
        unroll=unroll,
        b_ahead=b_ahead,
        b_streams=b_streams,
        out_ahead=out_is_far and is_short and not unit.run,
        a_ahead=a_ahead,
        k_ahead=k_ahead,
        rows_ahead=kc if walks_rows and not k_ahead and target.core.streams < kc else 0,
    )
    return MatmulSchedule(micro, kc, nc, cycles / (m * n))


def constant_packing(k: int, n: int, unit: DotUnit, target: Target) -> Packing:
    """One layout has to serve any number of rows, so it is the one that suits many."""
    a, sums = unit.a_type, unit.sum_type
    scattered = Strides(unit.b_type, 0, 0)  # which leaves only the candidates that pack
    matrices = Strides(a, k * a.size, a.size), scattered, Strides(sums, n * sums.size, sums.size)
    problem = MatmulProblem(NEAR_ROWS, k, n, matrices)

    def cycles(packing: Packing) -> float:
        packed = problem._replace(packing=packing)
        return _cycles(packed, target, next(_candidates(packed, unit)))

    shapes = _candidates(problem, unit)
    return min((Packing(unit.b_type, s.unit.group, s.vectors * s.unit.columns) for s in shapes), key=cycles)
