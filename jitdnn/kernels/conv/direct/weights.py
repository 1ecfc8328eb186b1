"""Packs the weights, one register's worth of output channels to a panel.

    packed[group, panel, tap, run] = the panel of the matrix w[output channel, run, tap].T

A run is what a tile reads from consecutive bytes of the input: the channels of one pixel. In a first
layer those are too few to fill a step, so a run goes on through all the pixels under a row of the filter.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from ....isa.assembler import Assembler
from ....isa.convert import load_packed
from ....isa.dot import Amx, DotUnit
from ....isa.operands import Mem
from ....isa.program import Program
from ...epilogue import Matrix
from ...nest import Axis, Cursors, Nest, Span, each_width, repeat, task_record
from ...pack import Packing, pack_panel
from ...partition import Box, partition
from ...target import CACHE_LINE, ceil_div, round_up
from ..method import PACKING_CYCLES_PER_BYTE, Shares
from ..problem import Extent, Filter

_MOST_JOINED = 4096  # taps, which bounds the packer's scratch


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
        if not isinstance(unit, Amx):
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

    def packer_shares(self, w: Filter, threads: int) -> Shares:
        """The record's axes are groups, panels and taps, and its own word is a panel's output channels."""
        columns = self.unit.columns
        whole, rest = divmod(w.outputs, columns)
        axes = [
            Axis(w.groups, (w.outputs * w.output_stride, self.group_bytes(w))),
            Axis(whole + bool(rest), (columns * w.output_stride, self.panel_bytes(w))),
            *map(Axis, self.taps(w), zip(w.tap_strides, self.tap_strides(w), strict=True)),
        ]

        def tasks(box: Box) -> list[list[int]]:
            groups, panels = box
            parts = {columns: range(panels.start, min(panels.stop, whole)), rest: range(whole, panels.stop)}
            taps = [range(count) for count in self.taps(w)]
            return [task_record((0, 0), axes, [groups, part, *taps], n) for n, part in parts.items() if part]

        cycles = self.panel_bytes(w) * PACKING_CYCLES_PER_BYTE
        shares = partition([w.groups, axes[1].length], threads, lambda sides: math.prod(sides) * cycles)
        return [[task for box in share for task in tasks(box)] for share in shares]

    def packer(self, w: Filter) -> Program:
        level, panel = self.unit.level, self.panel
        asm = Assembler(level, f"pack_direct_{level.name}_{w.type.name}_to_{panel.type.name}_x{panel.group}")
        nest = Nest(asm, 2, 5)
        with nest.axes() as (source, target):

            def pack(columns: int) -> None:
                start, matrix, depth = source, Matrix(w.type, w.input_stride, w.output_stride), w.inputs
                if self.joined > 1:
                    start, depth = asm.slot(nest.scratch), self.run
                    matrix = self._join(asm, w, (source, start), columns)
                pack_panel(asm, panel, target, start, matrix, columns, Span(asm, depth))

            each_width(asm, nest.word(0), panel.panel, w.outputs, pack)
        return asm.finish()

    def _join(self, asm: Assembler, w: Filter, at: Cursors, columns: int) -> Matrix:
        """Lays each output channel's run out in order, since no one stride leads through it in `w`."""
        element = self.unit.b_type
        lanes, pitch = asm.level.vector_bytes // element.size, round_up(self.run * element.size, CACHE_LINE)

        def copy(source: Mem, target: Mem) -> None:
            for first in range(0, w.inputs, lanes):
                with asm.scope():
                    value, count = asm.vector(), min(lanes, w.inputs - first)
                    load_packed(
                        asm, value, element, source + first * w.input_stride, w.type, count, w.input_stride
                    )
                    asm.vmovups(target + first * element.size, value)

        with (
            repeat(asm, at, columns, [w.output_stride, pitch]) as column,
            repeat(asm, column, self.joined, [w.tap_strides[2], self.channels * element.size]) as tap,
        ):
            copy(asm.gpr(tap[0]) + 0, asm.gpr(tap[1]) + 0)
        return Matrix(element, element.size, pitch)
