"""Splits an axis evenly into tiles, and sorts them by the taps that their rows can skip.

In the middle of an image every row of a tile uses every tap. At an edge some taps fall in the padding
for some rows, which is a fifth of all the work on a 7x7 image. Tiles that have the same height and skip
the same products form a border class, and each class has its own code.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import NamedTuple

from ...target import ceil_div
from ..problem import Extent

_MOST_TAP_LOOPS = 12  # in all the classes, which bounds the code
_MUCH_PADDING, _MOST_FOR_MUCH_PADDING = 0.2, 48  # of the products, which is worth more loops
_MOST_TAPS = 16


class BorderClass(NamedTuple):
    height: int
    tap_loops: tuple[tuple[range, range], ...]  # neighbouring taps, and the rows that they add to

    @classmethod
    def whole(cls, height: int, taps: int) -> BorderClass:
        return cls(height, ((range(taps), range(height)),))


@dataclass(frozen=True)
class AxisTiling:
    """The taller tiles come first."""

    axis: Extent
    count: int

    def start(self, tile: int) -> int:
        height, taller = divmod(self.axis.outputs, self.count)
        return tile * height + min(tile, taller)

    def outputs(self, tiles: range) -> range:
        return range(self.start(tiles.start), self.start(tiles.stop))

    def plain_classes(self) -> list[tuple[BorderClass, range]]:
        """The classes of tiles that multiply the padding too, each with its tiles."""
        height, taller = divmod(self.axis.outputs, self.count)
        kinds = (height + 1, range(taller)), (height, range(taller, self.count))
        return [(BorderClass.whole(rows, self.axis.taps), tiles) for rows, tiles in kinds if tiles]

    def skipping_classes(self) -> list[tuple[BorderClass, range]] | None:
        """The classes of tiles that skip the padding, each with its tiles. None if they are too many."""
        axis = self.axis
        if axis.taps > _MOST_TAPS:
            return None
        live = [axis.live_outputs(tap) for tap in range(axis.taps)]
        # Neighbouring tiles differ only in height, or where a tap enters or leaves the image.
        ends = {self._tile_of(end) + later for r in live for end in (r.start, r.stop) for later in (0, 1)}
        cuts = sorted({0, axis.outputs % self.count, self.count} | {min(end, self.count) for end in ends})
        found: list[tuple[BorderClass, range]] = []
        for start, stop in itertools.pairwise(cuts):
            border = self._border_class(self.outputs(range(start, start + 1)), live)
            first = found.pop()[1].start if found and found[-1][0] == border else start
            found.append((border, range(first, stop)))
        padding = 1 - sum(map(len, live)) / (axis.taps * axis.outputs)
        most = _MOST_FOR_MUCH_PADDING if padding > _MUCH_PADDING else _MOST_TAP_LOOPS
        return found if sum(len(border.tap_loops) for border, _ in found) <= most else None

    def _tile_of(self, output: int) -> int:
        height, taller = divmod(self.axis.outputs, self.count)
        return max(output // (height + 1), (output - taller) // height)

    @staticmethod
    def _border_class(outputs: range, live: list[range]) -> BorderClass:
        def rows(tap: int) -> range:
            return range(len(outputs))[
                max(0, live[tap].start - outputs.start) : max(0, live[tap].stop - outputs.start)
            ]

        tap_loops = ((list(taps), same) for same, taps in itertools.groupby(range(len(live)), rows) if same)
        return BorderClass(
            len(outputs), tuple((range(taps[0], taps[-1] + 1), same) for taps, same in tap_loops)
        )


def tiling(axis: Extent, tallest: int) -> AxisTiling:
    return AxisTiling(axis, ceil_div(axis.outputs, tallest))
