"""The cost model: how wide B's strips are, whether they are packed, and how rows are dealt to threads.

Narrow strips and shallow blocks keep B near the core. Against that, each strip reads all of A
again, and each block moves every row's sums out and back. Costs are in cycles.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...isa.types import Type
from ..partition import Box, partition
from ..target import CACHE_LINE, PAGE, Target, ceil_div, even_block, overlapped
from .problem import SparseBlocking, SparseProblem
from .totals import table_bytes, table_slots
from .unrolled import Pattern, tiles

# How much of each cache B may count on, with A and the sums passing through it too
_L1_SHARE = 0.85
_L2_SHARE = 0.7
_BLOCKED_PANEL_SHARE = 0.25  # of L2, for sums that wait between blocks
_SORTED_PANEL_SHARE = 1 / 16  # of L2, for rows that are sorted by length and so lose their order
_MOST_SORTED_ROWS = 4096
_WIDE_ROW, _ORDERLY_ROWS = 8 * CACHE_LINE, 16  # rows that wide are sorted only so many at a time
_MOST_PANEL_ROWS = 1 << 16
MOST_UNROLLED_INSTRUCTIONS = 1500  # which a cache of decoded instructions holds

_INSTRUCTION = 0.25
_LOADS_PER_ENTRY = 1.5  # beside those of B: its value, and a share of its index
_NARROW_ROW = 6.0  # extra, for a strip that takes just one line from each row of B or the result
_SEGMENT = 4.0  # starting and ending one row's loop over its entries
_UNSORTED_ROW = 20.0  # a mispredicted branch
_MISALIGNED = 1.15  # B's address is not known, and a misaligned row straddles one more line
_UNALIGNED = 1.5  # the same, where the row stride leaves most rows misaligned
_GATHERED_LOADS = 3.0  # for each element of a row of B that is not contiguous
_SCATTERED_ENTRY = 1.5  # by columns: loading and checking an entry's index, and loading its value
_INDEX_BYTES = 2
_OVERFLOW = 1.1  # rows of B that exceed their share of a cache by less than this still stay in it
_PREFETCHED_MISS_RATE = 0.25  # the share of entries that miss L2, from which B is prefetched
_PACKED_ROWS_BY_COLUMNS = 32
_MOST_PARTS_PER_THREAD = 4


@dataclass(frozen=True)
class PatternProfile:
    """What the model knows of A's pattern. One that was not analysed is taken to be random."""

    entries: int
    is_prepared: bool = False
    reuse: tuple[tuple[float, float], ...] = ()  # rows of B in a cache, and the share of entries that miss

    def miss_rate(self, k: int, capacity: float) -> float:
        """For a cache that holds `capacity` of B's k rows, by linear interpolation in `reuse`."""
        if capacity >= k:
            return 0.0
        held, missed = 0.0, 1.0
        for more, fewer in (*self.reuse, (k, 0.0)):
            if more > capacity:
                break
            held, missed = more, fewer
        return missed + (fewer - missed) * (capacity - held) / (more - held)


@dataclass(frozen=True)
class SparseSchedule:
    blocking: SparseBlocking
    products: float  # cycles for one strip
    packing: float  # more of them, for each thread that works on that strip
    prefetches_b: bool = False
    prefetches_out: bool = False

    def cycles(self, problem: SparseProblem) -> float:
        strips = problem.batch_size * problem.n / self.blocking.width
        return strips * (self.products + self.packing)


def _widths(problem: SparseProblem, target: Target, below_a_vector: bool) -> list[int]:
    n, lanes = problem.n, target.level.vector_bytes // problem.sums.size
    counts = (min(count, target.level.vector_registers // 2 - 2) for count in (1, 2, 4, 8))
    thin = (width for width in (1, 2, 4, 8) if below_a_vector and width < lanes)
    return sorted(
        {min(n, width) for width in (*thin, *(even_block(n, count * lanes, lanes) for count in counts))}
    )


def _passes(problem: SparseProblem, pitch: int, target: Target) -> int:
    """Reading a thin strip down a page makes the CPU fetch all of it, so a pass takes one row of each."""
    b = problem.b
    is_thin = b.rows_are_dense and target.level.vector_bytes <= pitch <= b.row_stride // 2
    return max(1, PAGE // b.row_stride) if is_thin and problem.k * b.row_stride > target.l2 else 1


def _keeps_row_order(problem: SparseProblem, pitch: int) -> bool:
    """Whether a strip is whole rows, and so wide that their order in memory counts for more than branches."""
    return pitch >= max(_WIDE_ROW, problem.n * problem.sums.size)


def blockings(problem: SparseProblem, profile: PatternProfile, target: Target) -> Iterator[SparseBlocking]:
    """For each width: B read in place, packed whole, and (if prepared) packed in blocks for L1 and L2."""
    level, k = target.level, problem.k
    for width in _widths(problem, target, below_a_vector=not problem.b.rows_are_dense):
        pitch = SparseBlocking(level, problem.sums, width, 0, 0).pitch
        room = target.l2 * _SORTED_PANEL_SHARE if profile.is_prepared else target.l1 / 2
        panel = even_block(_MOST_SORTED_ROWS, int(room // pitch), 16)
        in_place_panel = _ORDERLY_ROWS if _keeps_row_order(problem, pitch) else panel
        yield SparseBlocking(level, problem.sums, width, 0, in_place_panel)
        if 0 < k * pitch <= target.scratch - target.l2 // 2:
            yield SparseBlocking(level, problem.sums, width, k, panel, _passes(problem, pitch, target))
        panel = min(int(target.l2 * _BLOCKED_PANEL_SHARE // pitch), _MOST_PANEL_ROWS) // 16 * 16
        for room in (target.l1 * _L1_SHARE, target.l2 * _L2_SHARE / 2) if profile.is_prepared else ():
            if (depth := even_block(k, int(room // pitch), 16)) < k:
                yield SparseBlocking(level, problem.sums, width, depth, panel)


class _RowOfB(NamedTuple):
    """What it takes to read one row of a strip."""

    loads: float
    lines: float  # fetched on a miss
    footprint: float  # bytes of cache that it keeps from other rows


def _row_of_b(problem: SparseProblem, blocking: SparseBlocking) -> _RowOfB:
    b, size = problem.b, blocking.width * problem.b.type.size
    if blocking.depth:
        return _RowOfB(blocking.vectors, _lines(blocking.pitch), blocking.pitch)
    if not b.rows_are_dense:
        return _RowOfB(_GATHERED_LOADS * blocking.width, blocking.width, size)
    straddles = _MISALIGNED if b.row_stride % min(blocking.pitch, CACHE_LINE) == 0 else _UNALIGNED
    widening = 1 if b.type is problem.sums else 2
    lines = _lines(size) * straddles
    # A stride with a large power of two in it uses only some of a cache's sets.
    power_of_two = b.row_stride & -b.row_stride
    footprint = min(max(lines * CACHE_LINE, power_of_two), max(abs(b.row_stride), 1))
    return _RowOfB(blocking.vectors * straddles * widening, lines, footprint)


def _lines(size: int) -> float:
    return max(1.0, size / CACHE_LINE)


def _cache_shares(target: Target) -> tuple[float, float]:
    return target.l1 * _L1_SHARE, target.l2 * _L2_SHARE


class _LineCosts(NamedTuple):
    l2: float  # to fetch a cache line from L2
    far: float  # from beyond it
    gathered: float  # likewise, but prefetched among the products, which hide much of its wait
    copied: float  # through L2: a line of B that is packed, or one of sums that wait

    @classmethod
    def of(cls, target: Target) -> _LineCosts:
        l2, far = target.cycles(l2_bytes=CACHE_LINE), target.cycles(far_bytes=CACHE_LINE)
        return cls(l2, l2 + far, far / 2, 2 * l2)


def _issue_cycles(target: Target, b_loads: float) -> float:
    """Of one entry in a loop, if nothing misses."""
    return target.cycles(loads=b_loads + _LOADS_PER_ENTRY)


def _reading_a(problem: SparseProblem, entries: int, target: Target) -> float:
    """Every strip reads all of A, which stays in L2 only if it takes a quarter at most."""
    size = entries * (problem.sums.size + _INDEX_BYTES)
    line = _LineCosts.of(target)
    return size / CACHE_LINE * (line.far if size > target.l2 / 4 else line.l2)


def _segments(problem: SparseProblem, entries: int, depth: int) -> float:
    """How many (row, block) pairs hold an entry, if the entries fall at random: 1 - exp(-mean) of them."""
    blocks = ceil_div(problem.k, depth)
    return problem.m * blocks * -math.expm1(-entries / problem.m / blocks)


def estimate(
    problem: SparseProblem, profile: PatternProfile, target: Target, blocking: SparseBlocking
) -> SparseSchedule:
    """One strip's cycles: for each entry, for reading A, for each row of the result, and for packing B."""
    m, k, entries, lines = problem.m, problem.k, profile.entries, _lines(blocking.pitch)
    narrow = _NARROW_ROW if problem.n > blocking.width and lines == 1 else 0.0
    exceeds_l2 = (m + k) * problem.n * problem.sums.size > target.l2 * _L2_SHARE  # B and the result

    row_of_b, line = _row_of_b(problem, blocking), _LineCosts.of(target)
    block_bytes = (blocking.depth or k) * row_of_b.footprint
    l1_misses, l2_misses = (
        profile.miss_rate(k, cache / row_of_b.footprint) if block_bytes > cache * _OVERFLOW else 0.0
        for cache in _cache_shares(target)
    )
    waiting = row_of_b.lines * (l1_misses * line.l2 + l2_misses * line.gathered)
    per_entry = overlapped(_issue_cycles(target, row_of_b.loads), waiting)
    per_row = (_SEGMENT if profile.is_prepared else _UNSORTED_ROW) + lines * line.l2 + narrow
    products = entries * per_entry + _reading_a(problem, entries, target) + m * per_row

    if exceeds_l2 and blocking.width < problem.n:  # the hardware fetches ahead only along whole rows
        products += (m + k * (not blocking.depth)) * lines * line.gathered

    packing = 0.0
    if blocking.depth:
        is_fetched_late = exceeds_l2 and not blocking.splits(k)  # blocks are prefetched
        per_line = line.copied + (line.far if is_fetched_late else 0.0)
        copied = min(lines, blocking.pitch / 16)  # a row of under 16 bytes costs only part of a line
        packing = k * (copied * per_line + narrow)
    if blocking.splits(k) and m:
        moving_sums = _segments(problem, entries, blocking.depth) * (_SEGMENT + lines * line.copied)
        packing_again = (ceil_div(m, blocking.panel) - 1) * packing  # for each further panel
        products += moving_sums + packing_again

    prefetches_b = l2_misses > _PREFETCHED_MISS_RATE and problem.b.rows_are_dense
    prefetches_out = exceeds_l2 and blocking.pitch >= CACHE_LINE and blocking.panel > _ORDERLY_ROWS
    return SparseSchedule(blocking, products, packing, prefetches_b, prefetches_out)


def by_rows(problem: SparseProblem, profile: PatternProfile, target: Target) -> SparseSchedule:
    """The same on any number of threads, as the order of the additions follows from it."""
    choices = (
        estimate(problem, profile, target, blocking) for blocking in blockings(problem, profile, target)
    )
    return min(choices, key=lambda choice: choice.cycles(problem))


def unrolled(
    problem: SparseProblem, profile: PatternProfile, target: Target, pattern: Pattern
) -> SparseSchedule | None:
    """The best way to write the pattern into the code, if there is one that is short enough."""
    choices, entries = [], profile.entries
    for blocking in blockings(problem, profile, target):
        if blocking.splits(problem.k) or not (blocking.depth or problem.b.rows_are_dense):
            continue
        vectors = blocking.vectors
        rows_of_b = sum(
            len({index for row in tile for index in pattern[row]}) for tile in tiles(pattern, blocking)
        )
        b_loads, fmas = rows_of_b * vectors, entries * vectors
        clears_and_stores = 2 * problem.m * vectors
        broadcasts = entries if vectors > 1 else 0  # otherwise the FMA loads the value itself
        instructions = b_loads + fmas + clears_and_stores + broadcasts
        copies = 2 if problem.n % blocking.width else 1  # a narrower last strip has code of its own
        if instructions * copies <= MOST_UNROLLED_INSTRUCTIONS:
            in_loops = entries * _issue_cycles(target, vectors) + problem.m * _SEGMENT
            written_out = max(target.cycles(fmas, b_loads + entries), instructions * _INSTRUCTION)
            looped = estimate(problem, profile, target, blocking)
            choices.append(replace(looped, products=looped.products - in_loops + written_out))
    return min(choices, key=lambda choice: choice.cycles(problem), default=None)


def fits_by_columns(target: Target, sums: Type, m: int, entries: int, pitch: int) -> bool:
    """Whether scratch holds all the sums of a strip and their totals, beside packed rows of B."""
    needed = m * pitch + table_bytes(table_slots(sums, m, entries), pitch)
    return needed <= target.scratch - target.l1 - 2 * PAGE


def by_columns(problem: SparseProblem, entries: int, target: Target, threads: int) -> SparseSchedule:
    """Threads can only share out the strips. The order of the additions is always that of the entries."""
    m, k, level, line = problem.m, problem.k, target.level, _LineCosts.of(target)
    choices = []
    for width in _widths(problem, target, below_a_vector=True):
        pitch = SparseBlocking(level, problem.sums, width, 0, 0).pitch
        if fits_by_columns(target, problem.sums, m, entries, pitch):
            in_place = problem.b.rows_are_dense or width == 1
            blocking = SparseBlocking(
                level, problem.sums, width, 0 if in_place else min(k, _PACKED_ROWS_BY_COLUMNS), panel=0
            )
            l1_misses, l2_misses = (
                PatternProfile(entries).miss_rate(m, cache / pitch) for cache in _cache_shares(target)
            )
            moved = 2 * _lines(pitch)  # each entry loads a row of sums and stores it
            per_entry = _SCATTERED_ENTRY + moved * (1 + l1_misses * line.l2 + l2_misses * line.far)
            b_and_result = (m + k) * _lines(pitch) * line.copied
            choices.append(
                SparseSchedule(blocking, entries * per_entry + k * _UNSORTED_ROW + b_and_result, 0.0)
            )

    def longest_thread(choice: SparseSchedule) -> float:
        strips = problem.batch_size * ceil_div(problem.n, choice.blocking.width)
        return ceil_div(strips, threads) * choice.products

    return min(choices, key=longest_thread)


def share_out(
    problem: SparseProblem, schedule: SparseSchedule, threads: int, parts: int
) -> tuple[float, list[list[Box]]]:
    """The longest thread's cycles, and each thread's boxes of batch, strips and equal parts of A's rows."""

    def cost(box: Sequence[int]) -> float:
        *strips, own_parts = box
        packs = own_parts if schedule.blocking.splits(problem.k) else 1
        return math.prod(strips) * (own_parts * schedule.products / parts + packs * schedule.packing)

    sides = [*(axis.length for axis in problem.batch), ceil_div(problem.n, schedule.blocking.width), parts]
    shares = partition(sides, threads, cost)
    return max(sum(cost([len(side) for side in box]) for box in share) for share in shares), shares


def row_parts(problem: SparseProblem, schedule: SparseSchedule, threads: int) -> int:
    """Into how many parts A's rows are cut. Threads that have strips of their own need only one."""
    counts = sorted({min(problem.m, ceil_div(threads, ways)) for ways in range(1, threads + 1)})
    parts = min(counts, key=lambda count: share_out(problem, schedule, threads, count)[0])
    if parts > 1 and not schedule.packing:  # smaller parts cost little then, and can be stolen
        parts *= max(1, min(_MOST_PARTS_PER_THREAD, problem.m // (parts * schedule.blocking.panel)))
    return parts
