"""What the two quantised kernels share. Both compute out = epilogue(A @ decoded B) for a task's box.

A is floats, or bytes with a scale for each group of K. Bytes are multiplied by the bare codes, a group at a
time, and those `parts` are scaled afterwards:

    totals += (parts * A's scale - excess * A's sum) * scales + A's sum * offsets

Buffers: A, its scales and its sums (one for each group), B, the epilogue's arrays and the result.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from ...isa.assembler import Assembler
from ...isa.dot import DotUnit
from ...isa.operands import Mem, Vec
from ...isa.program import Program
from ...isa.types import F32, S8
from ...isa.vector import Vectors
from ..epilogue import Epilogue
from ..nest import Nest
from .decoder import Decoder
from .form import PANEL, Form


class QuantizedTask(IntEnum):
    ROWS = 0
    COLUMNS = 1


@dataclass(frozen=True)
class QuantizedKernel(ABC):
    unit: DotUnit
    form: Form
    records: int  # in a panel
    n: int
    heights: tuple[int, ...]  # of the tiles, down to 1
    vectors: int
    epilogue: Epilogue

    @property
    def is_int8(self) -> bool:
        return self.unit.a_type is S8

    @property
    def leaves_l1_to_hardware(self) -> bool:
        """Whether its prefetches stop at L2."""
        return False

    @property
    def width(self) -> int:
        """Of a column of tiles, which is whole panels."""
        return max(self.vectors * self.unit.lanes, PANEL)

    @property
    def panel_bytes(self) -> int:
        return self.records * self.form.record_bytes

    @property
    def row_strides(self) -> tuple[int, int, int]:
        """Of A, its scales and its sums."""
        groups = self.records * self.form.groups
        return groups * self.form.group * self.unit.a_type.size, 4 * groups, 4 * groups

    def generate(self) -> Program:
        level, tile = self.unit.level, f"{self.heights[0]}x{self.vectors}"
        asm = Assembler(level, f"quantized_{level.name}_{self.unit.name}_{self.form.bits}bit_{tile}")
        vec, centre = Vectors(asm, F32), 128 * (self.unit.b_type is S8) if self.is_int8 else None
        nest = Nest(asm, 4 + len(self.epilogue.matrices), 0)
        self.write(vec, nest, Decoder(vec, self.form, self.panel_bytes, centre, self.leaves_l1_to_hardware))
        return asm.finish()

    @abstractmethod
    def write(self, vec: Vectors, nest: Nest, decoder: Decoder) -> None: ...


def scale_row(vec: Vectors, parts: Sequence[Vec], a_scale: Mem, a_sum: Mem, excess: int) -> None:
    """The bracket above, for one row's integer parts."""
    with vec.asm.scope():
        scale = vec.new(a_scale.to_all_lanes())
        if excess:
            vec.mul(correction := vec.new(a_sum.to_all_lanes()), correction, -excess)
        for part in parts:
            vec.asm.vcvtdq2ps(part, part)
            vec.binary("fmadd213", part, scale, correction) if excess else vec.mul(part, part, scale)
