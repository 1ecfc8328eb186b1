"""Splits an axis evenly into tiles, and sorts them by the taps that their rows can skip.

In the middle of an image every row of a tile uses every tap. At an edge some taps fall in the padding
for some rows, which is a fifth of all the work on a 7x7 image. Each such kind of tile has its own body.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import NamedTuple

from ...target import ceil_div
from ..problem import Extent

_MOST_SPELLS = 12  # in all the bodies, which bounds the code
_MOST_TAPS = 16


class Body(NamedTuple):
    height: int
    spells: tuple[tuple[range, range], ...]  # neighbouring taps, and the rows for which they are live

    @classmethod
    def whole(cls, height: int, taps: int) -> Body:
        return cls(height, ((range(taps), range(height)),))


@dataclass(frozen=True)
class Tiling:
    """The taller tiles come first."""

    axis: Extent
    count: int

    def start(self, tile: int) -> int:
        height, taller = divmod(self.axis.outputs, self.count)
        return tile * height + min(tile, taller)

    def outputs(self, tiles: range) -> range:
        return range(self.start(tiles.start), self.start(tiles.stop))

    def plain_bodies(self) -> list[tuple[Body, range]]:
        """Each with its tiles, in order. They multiply the padding too."""
        height, taller = divmod(self.axis.outputs, self.count)
        kinds = (height + 1, range(taller)), (height, range(taller, self.count))
        return [(Body.whole(rows, self.axis.taps), tiles) for rows, tiles in kinds if tiles]

    def skipping_bodies(self) -> list[tuple[Body, range]] | None:
        """Likewise, but they never read the padding. None if that would take too much code."""
        axis = self.axis
        if axis.taps > _MOST_TAPS:
            return None
        live = [axis.live_outputs(tap) for tap in range(axis.taps)]
        # A body can change only in the tile that holds an end of a tap's outputs, or in the next.
        ends = {self._tile_of(end) + later for r in live for end in (r.start, r.stop) for later in (0, 1)}
        cuts = sorted({0, axis.outputs % self.count, self.count} | {min(end, self.count) for end in ends})
        found: list[tuple[Body, range]] = []
        for start, stop in itertools.pairwise(cuts):
            body = self._body(self.outputs(range(start, start + 1)), live)
            first = found.pop()[1].start if found and found[-1][0] == body else start
            found.append((body, range(first, stop)))
        return found if sum(len(body.spells) for body, _ in found) <= _MOST_SPELLS else None

    def _tile_of(self, output: int) -> int:
        height, taller = divmod(self.axis.outputs, self.count)
        return max(output // (height + 1), (output - taller) // height)

    @staticmethod
    def _body(outputs: range, live: list[range]) -> Body:
        def rows(tap: int) -> range:
            return range(len(outputs))[
                max(0, live[tap].start - outputs.start) : max(0, live[tap].stop - outputs.start)
            ]

        spells = ((list(taps), same) for same, taps in itertools.groupby(range(len(live)), rows) if same)
        return Body(len(outputs), tuple((range(taps[0], taps[-1] + 1), same) for taps, same in spells))


def tiling(axis: Extent, tallest: int) -> Tiling:
    return Tiling(axis, ceil_div(axis.outputs, tallest))
