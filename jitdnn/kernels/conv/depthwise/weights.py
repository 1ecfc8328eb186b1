"""Packs the weights, with one output channel to a lane and only whole groups in a vector.

    packed[vector, round, tap, lane] = w[the lane's output channel, the round's input channels, tap]

A round is as many of a group's input channels as one instruction takes: one, or for bytes two or four.
If the unit joins pixels, each vector holds so many taps of a row, counted from its end.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ....isa.lanewise import LaneUnit
from ...reorder.boxes import Dimension, copies, plain
from ...reorder.schedule import transfer
from ...target import Target, ceil_div, contiguous_strides
from ..implementation import PackingWork
from ..problem import Filter


@dataclass(frozen=True)
class DepthwisePacking:
    unit: LaneUnit
    inputs: int  # channels of one group
    outputs: int

    @property
    def rounds(self) -> int:
        return self.inputs // self.unit.per_lane

    @property
    def groups(self) -> int:
        """In one vector."""
        return self.unit.lanes // max(self.rounds, self.outputs)

    def vectors(self, w: Filter) -> int:
        return ceil_div(w.groups, self.groups)

    def taps(self, taps: Sequence[int]) -> tuple[int, ...]:
        """The vectors along each axis that hold so many."""
        return *taps[:-1], ceil_div(taps[-1], self.unit.joined)

    def vector_bytes(self, w: Filter) -> int:
        """All the weights of one vector of channels."""
        return self.rounds * math.prod(self.taps(w.taps)) * self.unit.level.vector_bytes

    def size(self, w: Filter) -> int:
        return self.vectors(w) * self.vector_bytes(w)

    def work(self, w: Filter, target: Target, threads: int) -> PackingWork:
        unit, vector, lane = self.unit, self.unit.level.vector_bytes, self.unit.sum_type.size
        element = unit.weight_type(w.type)
        taps = contiguous_strides(self.taps(w.taps), vector)
        channels = (self.groups * w.outputs, self.vector_bytes(w)), (1, lane)
        rounds = (unit.per_lane, w.tap_count * vector), (1, element.size)
        dimensions = [
            Dimension(w.groups * w.outputs, ((w.outputs, w.group_stride), (1, w.output_stride)), channels),
            Dimension(w.inputs, plain(w.input_stride), rounds),
            *map(Dimension, w.taps, map(plain, w.tap_strides), map(plain, taps)),
        ]
        last = (w.taps[2] - 1) * w.tap_strides[2] if unit.joined > 1 else 0
        if unit.joined > 1:
            dimensions[-1] = Dimension(w.taps[2], plain(-w.tap_strides[2]), ((unit.joined, vector), (1, 1)))
        boxes = copies(dimensions, element.size, (last, 0))
        return transfer("pack", (w.type, element), boxes, [], target, threads)
