"""Transforms and packs the weights.

    packed[group, position, panel, input channel, output channel in panel] = (G @ w[o, c] @ G.T)[position]

so the products read them from start to end. Output channels past the last are zero.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ....isa import convert
from ....isa.assembler import Assembler
from ....isa.dot import DotUnit
from ....isa.operands import Gpr, Vec
from ....isa.program import Program
from ....isa.vector import Vectors
from ...nest import Axis, Nest, each_count, task_record
from ...partition import Box, partition
from ...target import Target, ceil_div
from ..blocks import PACKING_CYCLES_PER_BYTE, scaled
from ..implementation import PackingWork
from ..problem import Filter
from .transforms import TAPS, Combiner, transforms


@dataclass(frozen=True)
class WinogradPacking:
    unit: DotUnit
    tile: int  # the m of F(m, 3)
    vectors: int  # across a panel

    @property
    def side(self) -> int:
        """Of a tile's patch of input, and of its transform."""
        return self.tile + TAPS - 1

    @property
    def positions(self) -> int:
        return self.side**2

    @property
    def columns(self) -> int:
        return self.vectors * self.unit.lanes

    @property
    def step(self) -> int:
        """Bytes from one input channel to the next."""
        return self.vectors * self.unit.level.vector_bytes

    def panels(self, w: Filter) -> int:
        return ceil_div(w.outputs, self.columns)

    def position_bytes(self, w: Filter) -> int:
        return self.panels(w) * w.inputs * self.step

    def start(self, w: Filter, group: int, panel: int) -> int:
        return group * self.positions * self.position_bytes(w) + panel * w.inputs * self.step

    def size(self, w: Filter) -> int:
        return self.start(w, w.groups, 0)

    def work(self, w: Filter, target: Target, threads: int) -> PackingWork:
        """A task is one panel, and its own word is that panel's output channels."""
        axes = [
            Axis(w.groups, (w.group_stride, self.start(w, 1, 0))),
            Axis(w.inputs, (w.input_stride, self.step)),
        ]

        def task(box: Box, panel: int) -> list[int]:
            outputs = scaled(range(panel, panel + 1), self.columns, w.outputs)
            origin = outputs.start * w.output_stride, self.start(w, 0, panel)
            return task_record(origin, axes, box, len(outputs))

        def cost(sides: Sequence[int]) -> float:
            return math.prod(sides) * self.positions * self.step * PACKING_CYCLES_PER_BYTE

        shares = partition(sides := [w.groups, w.inputs, self.panels(w)], threads, cost)
        tasks = [[task(box[:2], panel) for box in share for panel in box[2]] for share in shares]
        return WinogradWeightsKernel(self, w), tasks, cost(sides)


@dataclass(frozen=True)
class WinogradWeightsKernel:
    packing: WinogradPacking
    w: Filter

    def generate(self) -> Program:
        packing, w, level = self.packing, self.w, self.packing.unit.level
        asm = Assembler(
            level, f"pack_winograd_{level.name}_{w.type.name}_f{packing.tile}x3_{packing.columns}"
        )
        vec, nest = Vectors(asm, packing.unit.sum_type), Nest(asm, 2, 2)
        with nest.axes() as at, asm.scope():
            source, target, left = asm.gpr(at[0]), asm.gpr(at[1]), asm.gpr(nest.word(0))
            with asm.while_(left, "g", 0):
                each_count(
                    asm, left, [w.outputs], vec.lanes, lambda n: self._transform(vec, source, target, n)
                )
                asm.advance(source, vec.lanes * w.output_stride)
                asm.add(target, vec.bytes)
                asm.sub(left, vec.lanes)
        return asm.finish()

    def _transform(self, vec: Vectors, source: Gpr, target: Gpr, count: int) -> None:
        asm, packing, w, (_, down, across) = vec.asm, self.packing, self.w, self.w.tap_strides
        halfway = asm.slot(size=packing.side * TAPS * vec.bytes)
        combiner = Combiner(vec, transforms(packing.tile).weights)
        reading, writing = asm.gpr(source), asm.pointer(halfway)

        def load(row: int) -> Vec:
            value = vec.new()
            convert.load(vec, value, reading + row * down, w.type, count, w.output_stride)
            return value

        with asm.loop(TAPS):
            for row, value in enumerate(combiner.combine([load(row) for row in range(TAPS)])):
                asm.vmovups(writing + row * TAPS * vec.bytes, value)
                asm.release(value)
            asm.advance(reading, across)
            asm.add(writing, vec.bytes)
        asm.lea(reading, halfway)
        asm.mov(writing, target)
        with asm.loop(packing.side):
            for value in combiner.combine([vec.new(reading + tap * vec.bytes) for tap in range(TAPS)]):
                asm.vmovups(writing + 0, value)
                asm.release(value)
                asm.advance(writing, packing.position_bytes(w))
            asm.add(reading, TAPS * vec.bytes)
