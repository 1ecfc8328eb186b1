"""Packs the weights, with one output channel to a lane and only whole groups in a vector.

    packed[vector, round, tap, lane] = w[the lane's output channel, the round's input channels, tap]

A round is as many of a group's input channels as one instruction takes: one, or for bytes two or four.
"""

import math
from dataclasses import dataclass

from ....isa.assembler import Assembler
from ....isa.lanewise import LaneUnit
from ....isa.program import Program
from ....isa.vector import Vectors
from ...nest import Axis, Nest, each_count, task_record
from ...partition import partition
from ...target import ceil_div
from ..blocks import scaled
from ..method import Shares
from ..problem import Filter

_CYCLES_PER_VECTOR = 30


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

    def vector_bytes(self, w: Filter) -> int:
        """All the weights of one vector of channels."""
        return self.rounds * w.tap_count * self.unit.level.vector_bytes

    def size(self, w: Filter) -> int:
        return self.vectors(w) * self.vector_bytes(w)

    def packer_shares(self, w: Filter, threads: int) -> Shares:
        """The record's axes are all of the packed layout's, and its own word is its output channels."""
        lengths = self.vectors(w), self.rounds, *w.taps
        sources = (
            self.groups * w.outputs * w.output_stride,
            self.unit.per_lane * w.input_stride,
            *w.tap_strides,
        )
        axes = [
            Axis(length, (source, math.prod(lengths[index + 1 :]) * self.unit.level.vector_bytes))
            for index, (length, source) in enumerate(zip(lengths, sources, strict=True))
        ]

        def tasks(vectors: range) -> list[list[int]]:
            whole = w.groups // self.groups
            parts = range(vectors.start, min(vectors.stop, whole)), range(whole, vectors.stop)
            return [
                task_record(
                    (0, 0),
                    axes,
                    [part, *map(range, lengths[1:])],
                    len(scaled(part[:1], self.groups, w.groups)) * w.outputs,
                )
                for part in parts
                if part
            ]

        cycles = math.prod(lengths[1:]) * _CYCLES_PER_VECTOR
        shares = partition(lengths[:1], threads, lambda sides: sides[0] * cycles)
        return [[task for (vectors,) in share for task in tasks(vectors)] for share in shares]

    def packer(self, w: Filter) -> Program:
        unit = self.unit
        asm = Assembler(unit.level, f"pack_depthwise_{unit.level.name}_{w.type.name}_to_{unit.sum_type.name}")
        vec, nest = Vectors(asm, unit.sum_type), Nest(asm, 2, 5)
        with nest.axes() as (source, target):

            def pack(count: int) -> None:
                strides = w.output_stride, w.input_stride
                asm.vmovups(
                    asm.gpr(target) + 0, unit.load_weights(vec, asm.gpr(source) + 0, w.type, count, strides)
                )

            each_count(asm, nest.word(0), [w.groups * w.outputs], self.groups * w.outputs, pack)
        return asm.finish()
