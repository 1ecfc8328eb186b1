"""The vector layer: arithmetic on whole registers, written once for AVX2 and AVX-512.

Operands are in Intel's order, result first. The last source may be in memory, or a Python number,
which becomes a pooled constant.
"""

from __future__ import annotations

import struct
from typing import TypeAlias

from .assembler import Assembler
from .operands import Mask, Mem, Vec
from .types import F32, F64, S32, Type

Source: TypeAlias = Vec | Mem | float
Condition: TypeAlias = Mask | Vec  # AVX2 keeps a comparison's result in a vector register

_FORMATS = {F32: "<f", F64: "<d", S32: "<i"}
_INTEGER_FORMS = {"add": "vpaddd", "sub": "vpsubd", "mul": "vpmulld", "min": "vpminsd", "max": "vpmaxsd"}
# All are quiet. A NaN operand makes the first five false and the last three true.
_PREDICATES = {"==": 0, "<": 17, "<=": 18, ">=": 29, ">": 30, "!=": 4, "not <": 21, "unordered": 3}


class Vectors:
    """Registers seen as lanes of float32, float64 or int32."""

    def __init__(self, asm: Assembler, lane_type: Type) -> None:
        self.asm = asm
        self.type = lane_type
        self.evex = asm.level.evex
        self.bytes = asm.level.vector_bytes
        self.lanes = self.bytes // lane_type.size
        self._floats = "pd" if lane_type is F64 else "ps"
        self._integers = "q" if lane_type is F64 else "d"

    def of(self, lane_type: Type) -> Vectors:
        return Vectors(self.asm, lane_type)

    # Values

    def constant(self, value: float) -> Mem:
        """`value` in every lane, as an operand."""
        return self._repeated(struct.pack(_FORMATS[self.type], value))

    def bits(self, pattern: int) -> Mem:
        """This bit pattern in every lane, as an operand."""
        return self._repeated(pattern.to_bytes(self.type.size, "little"))

    def _repeated(self, element: bytes) -> Mem:
        if self.evex:
            return self.asm.constant(element).to_all_lanes()
        return self.asm.constant(element * self.lanes)

    def operand(self, source: Source) -> Vec | Mem:
        return source if isinstance(source, Vec | Mem) else self.constant(source)

    def new(self, source: Source | None = None) -> Vec:
        """A register of the current scope, holding `source` if one is given."""
        register = self.asm.vector()
        if source is not None:
            self.move(register, source)
        return register

    def move(self, target: Vec, source: Source) -> None:
        if source == 0:
            self.asm.vxorps(*[target.sized(16)] * 3)
            return
        source = self.operand(source)
        if isinstance(source, Mem) and source.broadcast:
            self.asm.emit("vbroadcastsd" if self.type is F64 else "vbroadcastss", target, source.sized(0))
        elif source is not target:
            self.asm.vmovups(target, source)

    # Arithmetic

    def binary(self, name: str, target: Vec, left: Vec, right: Source) -> None:
        mnemonic = _INTEGER_FORMS[name] if self.type is S32 else f"v{name}{self._floats}"
        self.asm.emit(mnemonic, target, left, self.operand(right))

    def add(self, target: Vec, left: Vec, right: Source) -> None:
        self.binary("add", target, left, right)

    def sub(self, target: Vec, left: Vec, right: Source) -> None:
        self.binary("sub", target, left, right)

    def mul(self, target: Vec, left: Vec, right: Source) -> None:
        self.binary("mul", target, left, right)

    def min(self, target: Vec, left: Vec, right: Source) -> None:
        """If either is NaN, or both are zero, the result is `right`."""
        self.binary("min", target, left, right)

    def max(self, target: Vec, left: Vec, right: Source) -> None:
        """If either is NaN, or both are zero, the result is `right`."""
        self.binary("max", target, left, right)

    def accumulate(self, total: Vec, left: Vec, right: Source) -> None:
        """total += left * right, rounded once."""
        self.binary("fmadd231", total, left, right)

    # Bits

    def bitwise(self, name: str, target: Vec, left: Vec, right: Vec | Mem) -> None:
        """`name` is and, or, xor, or andn (which inverts `left`)."""
        self.asm.emit(f"v{name}{self._floats}", target, left, right)

    def add_bits(self, target: Vec, left: Vec, right: Vec | Mem) -> None:
        self.asm.emit(f"vpadd{self._integers}", target, left, right)

    def shift_left(self, target: Vec, source: Vec, places: int) -> None:
        self.asm.emit(f"vpsll{self._integers}", target, source, places)

    def shift_right(self, target: Vec, source: Vec, places: int) -> None:
        self.asm.emit(f"vpsrl{self._integers}", target, source, places)

    # Choices

    def compare(self, left: Vec, predicate: str, right: Source) -> Condition:
        condition = self.asm.mask() if self.evex else self.new().sized(left.size)
        self.asm.emit(f"vcmp{self._floats}", condition, left, self.operand(right), _PREDICATES[predicate])
        return condition

    def select(self, target: Vec, condition: Condition, chosen: Source, otherwise: Vec) -> None:
        if isinstance(condition, Mask):
            self.asm.emit(f"vblendm{self._floats}", target, otherwise, self.operand(chosen), mask=condition)
        else:
            self.asm.emit(f"vblendv{self._floats}", target, otherwise, self.operand(chosen), condition)

    def keep(self, target: Vec, condition: Condition, source: Vec) -> None:
        """`source` where the condition holds, and +0 elsewhere."""
        if isinstance(condition, Mask):
            self.asm.emit(f"vmovu{self._floats}", target, source, mask=condition, zero=True)
        else:
            self.bitwise("and", target, condition, source)
