"""A product's tile and blocking, and the kernel that follows from them. Names are those of the BLIS papers.

A block of B, KC x NC, stays in L2 while every row of A passes it, MR rows at a time; the tile is
MR x NR. Nothing here depends on the number of threads, so the order of the sums does not either.
"""

from __future__ import annotations

from typing import NamedTuple

from ...isa.dot import DotUnit
from ..pack import Packing
from ..symbolic import clipped, count_of, equals, smaller
from ..target import ceil_div


class Microkernel(NamedTuple):
    """The choices that do not depend on the exact sizes."""

    unit: DotUnit
    heights: tuple[int, ...]  # of the tiles, from MR down. M is split as evenly as they allow.
    vectors: int  # NR, in registers
    packing: Packing | None  # how the tile finds B; None if it reads the caller's array in place
    stages_a: bool
    corrects: bool  # for a zero point
    compensates: bool  # K has so many blocks that their sum would drift
    unroll: int
    leftovers: tuple[int, ...] = ()  # if M is not split evenly, its last rows are staged in a tile this tall
    overlaps: bool = False  # a tile is finished during the next one
    b_ahead: int = 0  # cache lines of B's next block to fetch in each pass of the inner loop
    b_streams: int = 1  # parts of a block of K that are walked side by side
    out_ahead: bool = False  # a tile's first steps fetch the result's rows for the tile below it
    a_ahead: int = 0  # rows of the next MR that each tile fetches
    k_ahead: int = 0  # how much further along K a tile fetches the operands that have a row for each K value
    rows_ahead: int = 0  # so many whole rows of B are fetched, as one stream, while the ones before are used

    @property
    def mr(self) -> int:
        return self.heights[0]

    @property
    def nr(self) -> int:
        return self.vectors * self.unit.columns

    def sums_pitch(self, columns: int) -> int:
        """The bytes of one row of a tile, in whole vectors."""
        return ceil_div(columns, self.unit.lanes) * self.unit.level.vector_bytes

    def split_rows(self, m: int, tiles: range) -> tuple[int, list[int]]:
        """Where some of M's tiles start; how many rows are left over, and how many tiles have each height."""
        mr = self.heights[0]
        if self.leftovers:
            rows = smaller(tiles.stop * mr, m) - tiles.start * mr
            return tiles.start * mr, [rows % mr, rows // mr]
        height, all_taller = divmod(m, ceil_div(m, mr))
        taller = clipped(all_taller - tiles.start, count_of(tiles))
        shorter = count_of(tiles) - taller
        counts = [equals(height, each - 1) * taller + equals(height, each) * shorter for each in self.heights]
        return tiles.start * height + smaller(tiles.start, all_taller), [0, *counts]


class MatmulSchedule(NamedTuple):
    micro: Microkernel
    kc: int
    nc: int
    cycles: float  # an estimate, for each element of the result
