"""What a kernel may assume about the machine, and the one cost function that every planner reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

from ..isa.levels import Level
from .core import Core, unknown
from .symbolic import larger

if TYPE_CHECKING:  # a cached model needs a target, and no unit
    from ..isa.dot import DotUnit, TileUnit

CACHE_LINE = 64
PAGE = 4096
TILE_CYCLES = 12  # to start a register tile, and to leave its loop

_BESIDE_WORK = 0.6  # of L2's bandwidth, that a tile gets while it also keeps the multipliers busy
_OVERLAP_LOSS = 0.25  # of the shorter of working and waiting, which the longer does not hide
_LOAD_PREFERENCE = 0.08  # among tiles that keep the multipliers busy, the one with fewer loads wins


class Target(NamedTuple):
    level: Level
    l1: int  # data cache sizes of one core, in bytes
    l2: int
    scratch: int  # bytes that each thread may use, aligned to a page
    l3: int = 8 << 20  # shared
    core: Core = unknown(32 << 10)

    @property
    def rows_in_a_set(self) -> int:
        """Rows that are a page apart compete for one set of L1. A tile may have so many."""
        return min(self.core.l1_ways, 8)

    def cycles(
        self,
        operations: float = 0,
        loads: float = 0,
        stores: float = 0,
        l2_bytes: float = 0,
        far_bytes: float = 0,
    ) -> float:
        """For a loop with so many vector instructions, which brings so many bytes from L2 and from beyond.

        They all overlap, so the slowest decides. Half of the far bytes are taken to come from memory,
        since other work may have pushed them out of L3, and so is all that L3 has no room for.
        """
        core, vector = self.core, self.level.vector_bytes
        from_l3 = min(far_bytes, self.l3 / 2) / 2
        return max(
            operations * max(vector / core.multiply_bytes, 0.5),
            loads * max(vector / core.load_bytes, 0.5),
            stores * max(vector / core.store_bytes, 1),
            l2_bytes / core.l2_bytes,
            from_l3 / core.l3_bytes + (far_bytes - from_l3) / core.memory_bytes,
        )

    def step_cycles(self, unit: DotUnit, rows: float, vectors: int, l2_bytes: float = 0) -> float:
        """For one step of a whole tile."""
        l2_bytes /= _BESIDE_WORK
        if unit.has_tiles:
            return max(cast("TileUnit", unit).cycles(rows, vectors), self.cycles(l2_bytes=l2_bytes))
        busiest = self.cycles(unit.operations(rows, vectors), unit.loads(rows, vectors), 0, l2_bytes)
        waiting = unit.latency * self.core.latency
        return max(busiest, waiting) + _LOAD_PREFERENCE * self.cycles(loads=unit.traffic(rows, vectors))


def overlapped(working: float, waiting: float) -> float:
    """The cycles of work whose operands arrive meanwhile."""
    return max(working, waiting) + _OVERLAP_LOSS * min(working, waiting)


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def contiguous_strides(shape: Sequence[int], size: int) -> tuple[int, ...]:
    """Of elements of that size, with the last axis innermost."""
    strides = []
    for length in reversed(shape):
        strides.append(size)
        size *= length
    return tuple(reversed(strides))


def even_block(total: int, most: int, multiple: int) -> int:
    """A block size, a multiple of `multiple` and about `most` at most, that leaves no thin last block."""
    blocks = larger(ceil_div(total, larger(multiple, most - most % multiple)), 1)
    return larger(multiple, round_up(ceil_div(total, blocks), multiple))
