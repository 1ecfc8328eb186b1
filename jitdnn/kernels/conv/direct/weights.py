"""Packs the weights, one register's worth of output channels to a panel.

    packed[group, panel, tap, k] = the panel of the matrix w[output channel, k, tap].T

Each tap is a product whose K is what a tile reads from consecutive bytes of the input: the channels of one
pixel. In a first layer those are too few to fill a step, so the taps of a row of the filter are joined.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from ....isa.dot import DotUnit, TileUnit
from ...nest import Axis
from ...pack import Packing
from ...reorder.boxes import Dimension, copies, plain
from ...reorder.schedule import transfer
from ...target import CACHE_LINE, Target, ceil_div, contiguous_strides
from ..implementation import PackingWork
from ..problem import Extent, Filter
from ..sums import is_long

_MOST_JOINED = 4096  # taps
_FEW_CHANNELS = 8


def _is_worth_joining(w: Filter, unit: DotUnit) -> bool:
    """Joined taps cannot skip the padding, and a group's must be copied to lie side by side."""
    if isinstance(unit, TileUnit) or w.inputs % unit.per_lane:
        return True
    return w.groups == 1 and (w.inputs < _FEW_CHANNELS or 2 * w.outputs <= unit.lanes)


@dataclass(frozen=True)
class DirectPacking:
    unit: DotUnit
    channels: int  # of one pixel, with any zeros that the unit needs after them
    joined: int  # taps in one product

    @classmethod
    def of(cls, w: Filter, width: Extent, unit: DotUnit) -> DirectPacking:
        can_join = width.dilation == 1 and width.stride <= width.taps <= _MOST_JOINED
        packing = cls._fitted(w, width.taps if can_join and _is_worth_joining(w, unit) else 1, unit)
        # A joined product cannot be cut into chunks.
        return cls._fitted(w, 1, unit) if is_long(unit.sum_type, packing.k // packing.unit.fold) else packing

    @classmethod
    def _fitted(cls, w: Filter, taps: int, unit: DotUnit) -> DirectPacking:
        is_thin = w.inputs * unit.a_type.size < CACHE_LINE
        joined, channels = taps if is_thin else 1, w.inputs
        if not isinstance(unit, TileUnit):
            while unit.columns >= 2 * w.outputs and 2 * unit.group <= joined * channels:
                unit = replace(unit, fold=2 * unit.fold)
            return cls(unit, channels, joined)
        # A tile load has no mask, so K must end with a step: what follows it may be NaN.
        while is_thin and joined * channels % (unit.group * ceil_div(joined * channels, unit.depth)):
            channels += 1
        if is_thin:
            steps = ceil_div(joined * channels, unit.depth)
            unit = replace(unit, a_bytes=joined * channels // steps * unit.a_type.size)
        return cls(unit, channels, joined)

    @property
    def panel(self) -> Packing:
        return Packing(self.unit.b_type, self.unit.group, self.unit.columns, self.unit.depth)

    @property
    def is_for_tiles(self) -> bool:
        return isinstance(self.unit, TileUnit)

    @property
    def k(self) -> int:
        return self.joined * self.channels

    def as_panels(self, w: Filter) -> tuple[Packing, int, int]:
        """To unpack it by: with the taps that share a product, and the channels of each."""
        return self.panel, self.joined, self.channels

    def taps(self, w: Filter) -> tuple[int, ...]:
        """Along each axis, those that start a product."""
        return *w.taps[:2], w.taps[2] // self.joined

    def tap_strides(self, w: Filter) -> list[int]:
        return list(contiguous_strides(self.taps(w), self.panel.panel_bytes(self.k)))

    def panel_bytes(self, w: Filter) -> int:
        return w.tap_count // self.joined * self.panel.panel_bytes(self.k)

    def group_bytes(self, w: Filter) -> int:
        return ceil_div(w.outputs, self.unit.columns) * self.panel_bytes(w)

    def size(self, w: Filter) -> int:
        return w.groups * self.group_bytes(w)

    def work(self, w: Filter, target: Target, threads: int) -> PackingWork:
        """Joined pixels start anywhere in a group of K values, but that repeats every `group` pixels."""
        panel, period = self.panel, self.unit.group
        axes = [
            Axis(w.groups, (w.group_stride, self.group_bytes(w))),
            *map(Axis, self.taps(w), zip(w.tap_strides, self.tap_strides(w), strict=True)),
        ]
        common = [
            *map(Dimension.of, axes),
            panel.column_dimension(w.outputs, w.output_stride, self.panel_bytes(w)),
        ]
        boxes = []
        for first in range(min(period, self.joined)):
            pixels = Axis(
                ceil_div(self.joined - first, period), (period * w.tap_strides[2], self.channels * panel.step)
            )
            inputs = Dimension(w.inputs, plain(w.input_stride), panel.k_digits, before=first * self.channels)
            boxes += copies(
                [*common, Dimension.of(pixels), inputs], panel.type.size, (first * w.tap_strides[2], 0)
            )
        return transfer("pack", (w.type, panel.type), boxes, [], target, threads)
