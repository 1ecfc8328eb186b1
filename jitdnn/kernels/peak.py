"""A loop of nothing but a dot unit's multiplications, to measure how fast they can go."""

import math
from typing import NamedTuple

from ..isa.assembler import Assembler
from ..isa.dot import DotUnit
from ..isa.program import Program
from ..isa.vector import Vectors
from .nest import Nest


def _sides(unit: DotUnit) -> tuple[int, int]:
    """A tile with enough independent sums to hide the latency: its blocks of rows, and its vectors."""
    return unit.max_rows(2) // unit.rows, 2


def products(unit: DotUnit) -> int:
    """In each pass."""
    return math.prod(_sides(unit)) * unit.rows * unit.columns * unit.depth


class PeakKernel(NamedTuple):
    """It has no buffers. The task's one word is the number of passes."""

    unit: DotUnit

    def generate(self) -> Program:
        unit = self.unit
        asm = Assembler(unit.level, f"peak_{unit.level.name}_{unit.name}")
        vec, nest = Vectors(asm, unit.sum_type), Nest(asm, 0, 0)
        with unit.configured(asm):
            zeros = unit.block_at(asm, asm.pointer(asm.constant(bytes(vec.bytes))), 0)
            a = unit.load_a(vec, zeros, unit.depth, once=False)
            b = unit.load_b(vec, zeros, unit.columns * unit.group)
            sums = [unit.zero(vec, index) for index in range(math.prod(_sides(unit)))]
            with asm.loop(nest.word(0)):
                for total in sums:
                    unit.accumulate(vec, total, a, b)
        return asm.finish()
