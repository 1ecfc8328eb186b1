"""A product's tile and blocking. Names are those of the BLIS papers.

A block of B, KC x NC, stays in L2 while every row of A passes it, MR rows at a time; the tile is
MR x NR. Nothing here depends on the number of threads, so the order of the sums does not either.
"""

from dataclasses import dataclass

from ...isa.dot import DotUnit
from ..epilogue import Epilogue, Matrix
from ..pack import Packing
from ..target import CACHE_LINE, Target, ceil_div, round_up

MANY_ROWS = 96  # from here on, M is planned as a nominal size, so a new M needs no new code
NOMINAL_ROWS = 512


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
    mr: int
    vectors: int  # NR, in registers
    kc: int
    nc: int
    packing: Packing | None  # how the tile finds B; None if it reads the caller's array in place
    stages_a: str | None  # why A is copied, if it is
    corrects: bool  # for a zero point
    unroll: int
    shortens: bool = False  # M is split evenly, into tiles of MR and MR - 1
    leftovers: tuple[int, ...] = ()  # or the last rows are staged in a tile of the least such height
    overlaps: bool = False  # a tile is finished during the next one
    b_ahead: int = 0  # cache lines of B's next block to fetch in each pass of the inner loop
    stretches: int = 1  # of an uncut K, which are walked side by side
    out_ahead: bool = False  # a tile's first steps fetch the result's rows for the tile below it
    a_ahead: int = 0  # rows of the next MR that each tile fetches

    @property
    def nr(self) -> int:
        return self.vectors * self.unit.columns

    @property
    def row_of_sums(self) -> int:
        """The bytes of one row of a tile, in whole vectors."""
        return ceil_div(self.nr, self.unit.lanes) * self.unit.level.vector_bytes

    @property
    def packs_b(self) -> bool:
        return self.packing is not None and self.packing != self.b

    @property
    def staged_a(self) -> Matrix:
        size = self.unit.a_type.size
        return Matrix(self.unit.a_type, round_up(self.kc * size, CACHE_LINE) | CACHE_LINE, size)

    def split_rows(self, m: int, tiles: range) -> tuple[int, list[int]]:
        """Where some of M's tiles start, and how many are of MR rows, of MR - 1, and the rows left over."""
        if self.leftovers:
            rows = min(tiles.stop * self.mr, m) - tiles.start * self.mr
            return tiles.start * self.mr, [rows // self.mr, 0, rows % self.mr]
        all_tall = m - ceil_div(m, self.mr) * (self.mr - 1)
        tall = min(max(all_tall - tiles.start, 0), len(tiles))
        return tiles.start * (self.mr - 1) + min(tiles.start, all_tall), [tall, len(tiles) - tall, 0]

    # The scratch holds staged rows of A, a packed block of B, its columns' corrections, and the sums that
    # wait between blocks of K.

    @property
    def packed_b_at(self) -> int:
        return self.mr * self.staged_a.row_stride if self.stages_a or self.leftovers else 0

    @property
    def corrections_at(self) -> int:
        if not (self.packing and self.packs_b):
            return self.packed_b_at
        panels = ceil_div(self.nc, self.packing.panel)
        return round_up(self.packed_b_at + panels * self.packing.panel_bytes(self.kc), CACHE_LINE)

    @property
    def partial_sums_at(self) -> int:
        return self.corrections_at + self.corrects * self.nc // self.nr * self.row_of_sums

    def most_row_tiles(self, target: Target) -> int | None:
        """How many one task has room for, if there is a limit."""
        if self.kc >= self.k:
            return None
        tile_bytes = self.mr * self.row_of_sums
        return min(target.l2, target.scratch - self.partial_sums_at) // (tile_bytes * self.nc // self.nr)
