"""Packs the weights, one register's worth of output channels to a panel.

    packed[group, panel, tap, run] = the panel of the matrix w[output channel, run, tap].T

A run is what a tile reads from consecutive bytes of the input: the channels of one pixel. In a first
layer those are too few to fill a step, so a run goes on through all the pixels under a row of the filter.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from ....isa.dot import DotUnit, TileUnit
from ...nest import Axis
from ...pack import Packer, Packing, packer
from ...reorder.boxes import Dimension, copies, plain
from ...target import CACHE_LINE, Target, ceil_div
from ..problem import Extent, Filter

_MOST_JOINED = 4096  # taps


@dataclass(frozen=True)
class DirectPacking:
    unit: DotUnit
    channels: int  # of one pixel in a run, with any zeros that the unit needs after them
    joined: int  # pixels in a run

    @classmethod
    def of(cls, w: Filter, width: Extent, unit: DotUnit) -> DirectPacking:
        is_thin = w.inputs * unit.a_type.size < CACHE_LINE
        can_join = width.dilation == 1 and width.stride <= width.taps <= _MOST_JOINED
        joined, channels = width.taps if is_thin and can_join else 1, w.inputs
        if not isinstance(unit, TileUnit):
            while unit.columns >= 2 * w.outputs and 2 * unit.group <= joined * channels:
                unit = replace(unit, fold=2 * unit.fold)
            return cls(unit, channels, joined)
        # A tile load has no mask, so a run must end with a step: what follows it may be NaN.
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
    def run(self) -> int:
        return self.joined * self.channels

    def taps(self, w: Filter) -> tuple[int, ...]:
        """Along each axis, those that start a run."""
        return *w.taps[:2], w.taps[2] // self.joined

    def tap_strides(self, w: Filter) -> list[int]:
        return [math.prod(self.taps(w)[axis + 1 :]) * self.panel.panel_bytes(self.run) for axis in range(3)]

    def panel_bytes(self, w: Filter) -> int:
        return w.taps[0] * self.tap_strides(w)[0]

    def group_bytes(self, w: Filter) -> int:
        return ceil_div(w.outputs, self.unit.columns) * self.panel_bytes(w)

    def size(self, w: Filter) -> int:
        return w.groups * self.group_bytes(w)

    def packer(self, w: Filter, target: Target, threads: int) -> Packer:
        """Joined pixels start anywhere in a group of K values, but that repeats every `group` pixels."""
        panel, period = self.panel, self.unit.group
        axes = [
            Axis(w.groups, (w.outputs * w.output_stride, self.group_bytes(w))),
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
        return packer((w.type, panel.type), boxes, target, threads)
