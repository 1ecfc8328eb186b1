"""The cost model: how wide B's strips are, whether they are packed, and how rows are dealt to threads.

Narrow strips and shallow blocks keep B near the core. Against that, each strip reads all of A
again, and each block moves every row's sums out and back. Costs are in cycles.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..partition import Box, partition
from ..target import CACHE_LINE, PAGE, Target, ceil_div, even_block
from .problem import Blocking, Problem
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

_LOAD = 0.5  # and an FMA
_INSTRUCTION = 0.25
_LOADS_PER_ENTRY = 1.5  # beside those of B: its value, and a share of its index
_L2_LINE = 2.0
_FAR_LINE = 8.0  # from beyond L2
_GATHERED_LINE = 3.0  # likewise, but prefetched among the products, which hide much of its wait
_PACKED_LINE = 4.0
_WAITING_LINE = 4.0  # of sums, out to L2 and back
_NARROW_ROW = 6.0  # extra, for a strip that takes just one line from each row of B or the result
_PIECE = 4.0
_UNSORTED_ROW = 20.0  # a mispredicted branch
_MISALIGNED = 1.15  # B's address is not known, and a misaligned row straddles one more line
_MISSES_WORTH_FETCHING = 0.15
_MOST_PARTS_PER_THREAD = 4


@dataclass(frozen=True)
class Profile:
    """What the model knows of A's pattern. One that was not analysed is taken to be random."""

    entries: int
    is_prepared: bool = False
    reuse: tuple[tuple[float, float], ...] = ()  # rows of B in a cache, and the share of entries that miss

    def misses(self, k: int, capacity: float) -> float:
        if capacity >= k:
            return 0.0
        held, missed = 0.0, 1.0
        for more, fewer in (*self.reuse, (k, 0.0)):
            if more > capacity:
                break
            held, missed = more, fewer
        return missed + (fewer - missed) * (capacity - held) / (more - held)


@dataclass(frozen=True)
class Schedule:
    blocking: Blocking
    products: float  # cycles for one strip
    packing: float  # more of them, for each thread that works on that strip
    prefetches_b: bool = False
    prefetches_out: bool = False

    def cycles(self, problem: Problem) -> float:
        strips = math.prod(axis.length for axis in problem.batch) * problem.n / self.blocking.width
        return strips * (self.products + self.packing)


def _widths(problem: Problem, target: Target, below_a_vector: bool) -> list[int]:
    n, lanes = problem.n, target.level.vector_bytes // problem.sums.size
    counts = (min(count, target.level.vector_registers // 2 - 2) for count in (1, 2, 4, 8))
    thin = (width for width in (1, 2, 4, 8) if below_a_vector and width < lanes)
    return sorted(
        {min(n, width) for width in (*thin, *(even_block(n, count * lanes, lanes) for count in counts))}
    )


def _passes(problem: Problem, pitch: int, target: Target) -> int:
    """Reading a thin strip down a page makes the CPU fetch all of it, so a pass takes one row of each."""
    b = problem.b
    is_thin = b.rows_are_dense and target.level.vector_bytes <= pitch <= b.row_stride // 2
    return max(1, PAGE // b.row_stride) if is_thin and problem.k * b.row_stride > target.l2 else 1


def _streams(problem: Problem, pitch: int) -> bool:
    """Whether a strip is whole rows, and so wide that their order in memory counts for more than branches."""
    return pitch >= max(_WIDE_ROW, problem.n * problem.sums.size)


def blockings(problem: Problem, profile: Profile, target: Target) -> Iterator[Blocking]:
    """The choices for a kernel that walks A by rows."""
    level, k = target.level, problem.k
    for width in _widths(problem, target, below_a_vector=not problem.b.rows_are_dense):
        pitch = Blocking(level, problem.sums, width, 0, 0).pitch
        room = target.l2 * _SORTED_PANEL_SHARE if profile.is_prepared else target.l1 / 2
        panel = even_block(_MOST_SORTED_ROWS, int(room // pitch), 16)
        yield Blocking(level, problem.sums, width, 0, _ORDERLY_ROWS if _streams(problem, pitch) else panel)
        if 0 < k * pitch <= target.scratch - target.l2 // 2:
            yield Blocking(level, problem.sums, width, k, panel, _passes(problem, pitch, target))
        panel = min(int(target.l2 * _BLOCKED_PANEL_SHARE // pitch), _MOST_PANEL_ROWS) // 16 * 16
        for room in (target.l1 * _L1_SHARE, target.l2 * _L2_SHARE / 2) if profile.is_prepared else ():
            if (depth := even_block(k, int(room // pitch), 16)) < k:
                yield Blocking(level, problem.sums, width, depth, panel)


def weigh(problem: Problem, profile: Profile, target: Target, blocking: Blocking) -> Schedule:
    m, k, b, entries = problem.m, problem.k, problem.b, profile.entries
    lines = max(1.0, blocking.pitch / CACHE_LINE)
    narrow = _NARROW_ROW * (problem.n > blocking.width and lines == 1)
    if blocking.depth:
        loads, fetched, footprint = float(blocking.vectors), lines, float(blocking.pitch)
    elif b.rows_are_dense:
        size = blocking.width * b.type.size
        straddles = _MISALIGNED if b.row_stride % min(blocking.pitch, CACHE_LINE) == 0 else 1.5
        loads, fetched = blocking.vectors * straddles, max(1.0, size / CACHE_LINE) * straddles
        loads *= 1 if b.type is problem.sums else 2  # each is widened
        # A stride with a large power of two in it uses only some of a cache's sets.
        footprint = min(max(fetched * CACHE_LINE, b.row_stride & -b.row_stride), max(abs(b.row_stride), 1))
    else:
        loads, fetched, footprint = 3.0 * blocking.width, blocking.width, blocking.width * b.type.size
    held = blocking.depth or k
    near, far = (
        profile.misses(k, cache / footprint) if held * footprint > cache * 1.1 else 0.0
        for cache in (target.l1 * _L1_SHARE, target.l2 * _L2_SHARE)
    )
    entry = (loads + _LOADS_PER_ENTRY) * _LOAD + fetched * (near * _L2_LINE + far * _GATHERED_LINE)
    a_lines = entries * (problem.sums.size + 2) / CACHE_LINE
    cycles = entries * entry + a_lines * (_FAR_LINE if a_lines * CACHE_LINE > target.l2 / 4 else _L2_LINE)
    cycles += m * ((_PIECE if profile.is_prepared else _UNSORTED_ROW) + lines * _L2_LINE + narrow)
    is_far = (m + k) * problem.n * problem.sums.size > target.l2 * _L2_SHARE
    packed_line = _PACKED_LINE + _FAR_LINE * is_far * (not blocking.splits(k))  # blocks are prefetched
    packing = k * (min(lines, blocking.pitch / 16) * packed_line + narrow) if blocking.depth else 0.0
    if blocking.splits(k) and m:
        blocks = ceil_div(k, blocking.depth)
        pieces = m * blocks * -math.expm1(-entries / m / blocks)
        cycles += pieces * (_PIECE + lines * _WAITING_LINE) + (ceil_div(m, blocking.panel) - 1) * packing
    prefetches_out = is_far and blocking.pitch >= CACHE_LINE and blocking.panel > _ORDERLY_ROWS
    return Schedule(
        blocking, cycles, packing, far > _MISSES_WORTH_FETCHING and b.rows_are_dense, prefetches_out
    )


def by_rows(problem: Problem, profile: Profile, target: Target) -> Schedule:
    """The same on any number of threads, as the order of the additions follows from it."""
    choices = (weigh(problem, profile, target, blocking) for blocking in blockings(problem, profile, target))
    return min(choices, key=lambda choice: choice.cycles(problem))


def unrolled(problem: Problem, profile: Profile, target: Target, pattern: Pattern) -> Schedule | None:
    """The best way to write the pattern into the code, if there is one that is short enough."""
    choices, entries = [], profile.entries
    for blocking in blockings(problem, profile, target):
        if blocking.splits(problem.k) or not (blocking.depth or problem.b.rows_are_dense):
            continue
        vectors = blocking.vectors
        loaded = sum(
            len({index for row in tile for index in pattern[row]}) for tile in tiles(pattern, blocking)
        )
        instructions = (loaded + entries + 2 * problem.m) * vectors + entries * (vectors > 1)
        if instructions * (2 if problem.n % blocking.width else 1) <= MOST_UNROLLED_INSTRUCTIONS:
            looped = entries * (vectors + _LOADS_PER_ENTRY) * _LOAD + problem.m * _PIECE
            written = max(
                max(loaded * vectors + entries, entries * vectors) * _LOAD, instructions * _INSTRUCTION
            )
            plain = weigh(problem, profile, target, blocking)
            choices.append(replace(plain, products=plain.products - looped + written))
    return min(choices, key=lambda choice: choice.cycles(problem), default=None)


def most_scattered_rows(target: Target, element: int) -> int:
    """The tallest A that can be walked by columns: scratch must hold a column of sums."""
    return (target.scratch - target.l1 - 2 * PAGE) // element


def by_columns(problem: Problem, entries: int, target: Target, threads: int) -> Schedule:
    """Threads can only share out the strips. The order of the additions is always that of the entries."""
    m, k, level, batch = problem.m, problem.k, target.level, math.prod(axis.length for axis in problem.batch)
    choices = []
    for width in _widths(problem, target, below_a_vector=True):
        pitch = Blocking(level, problem.sums, width, 0, 0).pitch
        if m <= most_scattered_rows(target, pitch):
            in_place = problem.b.rows_are_dense or width == 1
            blocking = Blocking(level, problem.sums, width, 0 if in_place else min(k, 32), m)
            near, far = (
                Profile(entries).misses(m, cache / pitch)
                for cache in (target.l1 * _L1_SHARE, target.l2 * _L2_SHARE)
            )
            lines = max(1.0, pitch / CACHE_LINE)
            entry = 1.5 + 2 * lines * (1 + near * _L2_LINE + far * _FAR_LINE)
            cycles = entries * entry + k * _UNSORTED_ROW + (m + k) * lines * _PACKED_LINE
            choices.append(Schedule(blocking, cycles, 0.0))
    return min(
        choices,
        key=lambda choice: (
            ceil_div(batch * ceil_div(problem.n, choice.blocking.width), threads) * choice.products
        ),
    )


def share_out(
    problem: Problem, schedule: Schedule, threads: int, parts: int
) -> tuple[float, list[list[Box]]]:
    """The longest thread's cycles, and each thread's boxes of batch, strips and equal parts of A's rows."""

    def cost(box: Sequence[int]) -> float:
        packs = box[-1] if schedule.blocking.splits(problem.k) else 1
        return math.prod(box[:-1]) * (box[-1] * schedule.products / parts + packs * schedule.packing)

    sides = [*(axis.length for axis in problem.batch), ceil_div(problem.n, schedule.blocking.width), parts]
    shares = partition(sides, threads, cost)
    return max(sum(cost([len(side) for side in box]) for box in share) for share in shares), shares


def row_parts(problem: Problem, schedule: Schedule, threads: int) -> int:
    """Into how many parts A's rows are cut. Threads that have strips of their own need only one."""
    counts = sorted({min(problem.m, ceil_div(threads, ways)) for ways in range(1, threads + 1)})
    parts = min(counts, key=lambda count: share_out(problem, schedule, threads, count)[0])
    if parts > 1 and not schedule.packing:  # smaller parts cost little then, and can be stolen
        parts *= max(1, min(_MOST_PARTS_PER_THREAD, problem.m // (parts * schedule.blocking.panel)))
    return parts
