"""Transforms and packs the weights.

    packed[group, position, panel, input channel, output channel in panel] = (G @ w[o, c] @ G.T)[position]

so the products read them from start to end. Output channels past the last are zero. Integers are
16-bit words, with two input channels to a lane.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from ....isa import convert
from ....isa.assembler import Assembler
from ....isa.dot import DotUnit
from ....isa.operands import Gpr, Mem, Vec
from ....isa.program import Program
from ....isa.vector import Vectors
from ...nest import Axis, Nest, each_count, task_record
from ...partition import Box, partition, scaled
from ...target import Target, ceil_div
from ..blocks import PACKING_CYCLES_PER_BYTE
from ..implementation import PackingWork
from ..problem import Filter
from .transforms import TAPS, Combiner, Transforms, transforms, whole_transforms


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
    def transforms(self) -> Transforms:
        return whole_transforms() if self.unit.sum_type.integer else transforms(self.tile)

    @property
    def positions(self) -> int:
        return self.side**2

    @property
    def columns(self) -> int:
        return self.vectors * self.unit.lanes

    @property
    def step(self) -> int:
        """Bytes from one step of the products to the next."""
        return self.vectors * self.unit.level.vector_bytes

    def panels(self, w: Filter) -> int:
        return ceil_div(w.outputs, self.columns)

    def panel_bytes(self, inputs: int) -> int:
        return inputs // self.unit.depth * self.step

    def position_bytes(self, w: Filter) -> int:
        return self.panels(w) * self.panel_bytes(w.inputs)

    def start(self, w: Filter, group: int, panel: int) -> int:
        return group * self.positions * self.position_bytes(w) + panel * self.panel_bytes(w.inputs)

    def size(self, w: Filter) -> int:
        return self.start(w, w.groups, 0)

    def work(self, w: Filter, target: Target, threads: int) -> PackingWork:
        """A task is one panel, and its own word is that panel's output channels."""
        axes = [
            Axis(w.groups, (w.group_stride, self.start(w, 1, 0))),
            Axis(w.inputs // self.unit.depth, (self.unit.depth * w.input_stride, self.step)),
        ]

        def task(box: Box, panel: int) -> list[int]:
            outputs = scaled(range(panel, panel + 1), self.columns, w.outputs)
            origin = outputs.start * w.output_stride, self.start(w, 0, panel)
            return task_record(origin, axes, box, len(outputs))

        def cost(sides: Sequence[int]) -> float:
            return math.prod(sides) * self.positions * self.step * PACKING_CYCLES_PER_BYTE

        shares = partition(sides := [w.groups, axes[1].length, self.panels(w)], threads, cost)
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
                for channel in range(packing.unit.depth):
                    transform = partial(
                        self._transform, vec, source + channel * w.input_stride, target, channel
                    )
                    each_count(asm, left, [w.outputs], vec.lanes, transform)
                asm.advance(source, vec.lanes * w.output_stride)
                asm.add(target, vec.bytes)
                asm.sub(left, vec.lanes)
        return asm.finish()

    def _transform(self, vec: Vectors, source: Mem, target: Gpr, channel: int, count: int) -> None:
        asm, packing, w, (_, down, across) = vec.asm, self.packing, self.w, self.w.tap_strides
        halfway = asm.slot(size=packing.side * TAPS * vec.bytes)
        combiner = Combiner(vec, packing.transforms.weights)
        reading, writing = asm.pointer(source), asm.pointer(halfway)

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
                if channel:  # the second word of each lane
                    vec.shift_left(value, value, 16)
                    vec.bitwise("or", value, value, writing + 0)
                elif vec.type.integer:
                    vec.bitwise("and", value, value, vec.bits(0xFFFF))
                asm.vmovups(writing + 0, value)
                asm.release(value)
                asm.advance(writing, packing.position_bytes(w))
            asm.add(reading, TAPS * vec.bytes)
