"""The vector layer: arithmetic on whole registers, written once for AVX2 and AVX-512.

Operands are in Intel's order, result first. The last source may be in memory, or a Python number,
which becomes a pooled constant.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import TypeAlias

from .access import SUFFIX
from .assembler import Assembler
from .operands import Mask, Mem, Vec
from .types import BF16, F16, F32, F64, S32, Type

Source: TypeAlias = Vec | Mem | float
Condition: TypeAlias = Mask | Vec  # AVX2 keeps a comparison's result in a vector register

FRACTION_BITS = {F64: 52, F32: 23, F16: 10, BF16: 7}
EXPONENT_BIAS = {F64: 1023, F32: 127, F16: 15, BF16: 127}

_FORMATS = {F16: "<e", F32: "<f", F64: "<d", S32: "<i"}
_INTEGER_FORMS = {"add": "vpaddd", "sub": "vpsubd", "mul": "vpmulld", "min": "vpminsd", "max": "vpmaxsd"}
# All are quiet. A NaN operand makes the first six false and the last three true.
_PREDICATES = {"==": 0, "<": 17, "<=": 18, ">=": 29, ">": 30, "<>": 12, "!=": 4, "not <": 21, "unordered": 3}


class Vectors:
    """Registers seen as lanes of float32, float64 or int32."""

    def __init__(self, asm: Assembler, lane_type: Type) -> None:
        self.asm = asm
        self.type = lane_type
        self.evex = asm.level.evex
        self.bytes = asm.level.vector_bytes
        self.lanes = self.bytes // lane_type.size
        self._floats = {F64: "pd", F16: "ph"}.get(lane_type, "ps")
        self._integers = SUFFIX[lane_type.size]
        self.sign_bit = 1 << 8 * lane_type.size - 1

    def of(self, lane_type: Type) -> Vectors:
        return Vectors(self.asm, lane_type)

    # Values

    def constant(self, value: float) -> Mem:
        """`value`, rounded or saturated, in every lane, as an operand."""
        if limits := self.type.limits:
            value = int(min(max(value, limits[0]), limits[1]))
        try:
            return self._repeated(struct.pack(_FORMATS[self.type], value))
        except OverflowError:
            return self.constant(math.copysign(math.inf, value))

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

    def emit(self, name: str, *operands: Vec | Mem | int, rounding: str | None = None) -> None:
        """The floating-point instruction of this name, in its form for these lanes."""
        self.asm.emit(f"v{name}{self._floats}", *operands, rounding=rounding)

    def binary(self, name: str, target: Vec, left: Vec, right: Source) -> None:
        mnemonic = _INTEGER_FORMS[name] if self.type is S32 else f"v{name}{self._floats}"
        self.asm.emit(mnemonic, target, left, self.operand(right))

    def add(self, target: Vec, left: Vec, right: Source) -> None:
        self.binary("add", target, left, right)

    def sub(self, target: Vec, left: Vec, right: Source) -> None:
        self.binary("sub", target, left, right)

    def mul(self, target: Vec, left: Vec, right: Source) -> None:
        self.binary("mul", target, left, right)

    def div(self, target: Vec, left: Vec, right: Source) -> None:
        self.binary("div", target, left, right)

    def min(self, target: Vec, left: Vec, right: Source) -> None:
        """If either is NaN, or both are zero, the result is `right`."""
        self.binary("min", target, left, right)

    def max(self, target: Vec, left: Vec, right: Source) -> None:
        """If either is NaN, or both are zero, the result is `right`."""
        self.binary("max", target, left, right)

    def accumulate(self, total: Vec, left: Vec, right: Source) -> None:
        """total += left * right, rounded once."""
        self.binary("fmadd231", total, left, right)

    def deduct(self, total: Vec, left: Vec, right: Source) -> None:
        """total -= left * right, rounded once."""
        self.binary("fnmadd231", total, left, right)

    def multiply_add(self, x: Vec, factor: Vec, term: Source) -> None:
        """x = x * factor + term, rounded once."""
        self.binary("fmadd213", x, factor, term)

    def at_least(self, x: Vec, bound: float | Mem) -> None:
        """Raises x to the bound. A NaN stays."""
        with self.asm.scope():
            self.max(x, self.new(bound), x)

    def at_most(self, x: Vec, bound: float | Mem) -> None:
        """Lowers x to the bound. A NaN stays."""
        with self.asm.scope():
            self.min(x, self.new(bound), x)

    def magnitude_up_to(self, target: Vec, source: Vec, bound: float) -> None:
        """min(|source|, bound). A NaN may become the bound."""
        if self.evex:
            self.emit("range", target, source, self.constant(bound), 0b1010)
        else:
            self.magnitude(target, source)
            self.min(target, target, bound)

    def polynomial(self, target: Vec, x: Vec, coefficients: Sequence[float]) -> None:
        """By Horner's rule. The constant term comes first."""
        self.move(target, coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            self.multiply_add(target, x, coefficient)

    # Bits

    def bitwise(self, name: str, target: Vec, left: Vec, right: Vec | Mem) -> None:
        """`name` is and, or, xor, or andn (which inverts `left`)."""
        self.asm.emit(f"v{name}{'pd' if self.type is F64 else 'ps'}", target, left, right)

    def magnitude(self, target: Vec, source: Vec) -> None:
        self.bitwise("and", target, source, self.bits(self.sign_bit - 1))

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

    def is_nan(self, x: Vec) -> Condition:
        return self.compare(x, "unordered", x)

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
