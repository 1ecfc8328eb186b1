"""The vector layer: arithmetic on whole registers, written once for AVX2 and AVX-512.

Operands are in Intel's order, result first. The last source may be in memory, or a Python number,
which becomes a pooled constant.
"""

from __future__ import annotations

from typing import TypeAlias

from .access import SUFFIX
from .assembler import Assembler
from .operands import Mask, Mem, Vec
from .types import F16, F64, Type, bits_of

Source: TypeAlias = Vec | Mem | float
Condition: TypeAlias = Mask | Vec  # AVX2 keeps a comparison's result in a vector register

# For floats, then for integers. All are quiet: a NaN makes every one false but "!=".
_PREDICATES = {"==": (0, 0), "!=": (4, 4), "<": (17, 1), "<=": (18, 2), ">=": (29, 5), ">": (30, 6)}


class Vectors:
    """Registers seen as lanes of one type. Not every level has every instruction for every type."""

    def __init__(self, asm: Assembler, lane_type: Type) -> None:
        self.asm = asm
        self.type = lane_type
        self.bytes = asm.level.vector_bytes
        self.evex = self.bytes == 64
        self.lanes = self.bytes // lane_type.size
        # Whether any instruction can repeat an element in memory
        self.broadcasts = self.evex and lane_type.size >= 4 and not lane_type.part
        real = lane_type.part or lane_type
        self._floats = "pd" if real is F64 else "ph" if real is F16 else "ps"
        self._integers = SUFFIX[real.size]

    def of(self, lane_type: Type) -> Vectors:
        return Vectors(self.asm, lane_type)

    @property
    def parts(self) -> Vectors:
        """Complex lanes as twice as many real ones."""
        return self.of(self.type.part or self.type)

    # Values

    def constant(self, value: float) -> Mem:
        """`value`, rounded or saturated, in every lane, as an operand."""
        return self.bits(bits_of(value, self.type))

    def bits(self, pattern: int) -> Mem:
        """This bit pattern in every lane, as an operand."""
        element = pattern.to_bytes(self.type.size, "little")
        if self.broadcasts:
            return self.asm.constant(element).to_all_lanes()
        return self.asm.constant(element * self.lanes)

    def lane_numbers(self) -> Mem:
        """0, 1, 2, ... as integers of the lanes' size."""
        return self.asm.constant(
            b"".join(lane.to_bytes(self.type.size, "little") for lane in range(self.lanes))
        )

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
            self.asm.emit("vbroadcastsd" if self.type.size == 8 else "vbroadcastss", target, source.sized(0))
        elif source is not target:
            self.asm.vmovups(target, source)

    # Arithmetic

    def emit(self, name: str, *operands: Vec | Mem | int, rounding: str | None = None) -> None:
        """The floating-point instruction of this name, in its form for these lanes."""
        self.asm.emit(f"v{name}{self._floats}", *operands, rounding=rounding)

    def binary(self, name: str, target: Vec, left: Vec, right: Source) -> None:
        if self.type.part and name == "mul":
            self._multiply_complex(target, left, right)
            return
        mnemonic = f"v{name}{self._floats}"
        if self.type.integer:
            sign = "s" if self.type.signed else "u"
            variant = {"mul": "l", "min": sign, "max": sign}.get(name, "")
            mnemonic = f"vp{name}{variant}{self._integers}"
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

    def at_most(self, x: Vec, bound: float | Mem) -> None:
        """Lowers x to the bound. A NaN stays."""
        with self.asm.scope():
            self.min(x, self.new(bound), x)

    # Complex numbers

    def repeat_part(self, target: Vec, source: Vec | Mem, index: int) -> None:
        """The real parts, or for an `index` of 1 the imaginary ones, in the places of both."""
        self.emit("permil", target, source, ((0xA0, 0xF5) if self.type.size == 8 else (0x00, 0xFF))[index])

    def add_times_i(self, total: Vec, value: Vec) -> None:
        """total += i * value, which is spoilt."""
        parts = self.parts
        signs = bits_of(-1, parts.type) | bits_of(1, parts.type) << 8 * parts.type.size
        self.emit("permil", value, value, 0xB1 if self.type.size == 8 else 0x55)
        parts.accumulate(total, value, self.bits(signs))

    def _multiply_complex(self, target: Vec, left: Vec, right: Source) -> None:
        """It takes two more registers."""
        with self.asm.scope():
            real, imaginary = self.new(), self.new()
            for index, part in enumerate((real, imaginary)):
                self.repeat_part(part, self.operand(right), index)
            self.parts.mul(imaginary, imaginary, left)
            self.parts.mul(target, real, left)
            self.add_times_i(target, imaginary)

    # Bits

    def bitwise(self, name: str, target: Vec, left: Vec, right: Vec | Mem) -> None:
        """`name` is and, or, xor, or andn (which inverts `left`)."""
        self.asm.emit(f"v{name}{'pd' if self.type.size == 8 else 'ps'}", target, left, right)

    def add_bits(self, target: Vec, left: Vec, right: Vec | Mem) -> None:
        self.asm.emit(f"vpadd{self._integers}", target, left, right)

    def shift_left(self, target: Vec, source: Vec, places: int) -> None:
        self.asm.emit(f"vpsll{self._integers}", target, source, places)

    def shift_right(self, target: Vec, source: Vec, places: int, signed: bool = False) -> None:
        self.asm.emit(f"vpsr{'a' if signed else 'l'}{self._integers}", target, source, places)

    # Choices

    def compare(self, left: Vec, predicate: str, right: Source, target: Condition | None = None) -> Condition:
        """Of integers, AVX2 has only "==" and a signed ">"."""
        target = target or (self.asm.mask() if self.evex else self.new().sized(left.size))
        operands, code = (target, left, self.operand(right)), _PREDICATES[predicate][self.type.integer]
        if not self.type.integer:
            self.asm.emit(f"vcmp{self._floats}", *operands, code)
        elif self.evex:
            self.asm.emit(f"vpcmp{'' if self.type.signed else 'u'}{self._integers}", *operands, code)
        else:
            self.asm.emit(f"vpcmp{'eq' if predicate == '==' else 'gt'}{self._integers}", *operands)
        return target

    def is_nan(self, x: Vec) -> Condition:
        return self.compare(x, "!=", x)

    def select(self, target: Vec, condition: Condition, chosen: Source, otherwise: Vec) -> None:
        operands = target, otherwise, self.operand(chosen)
        if isinstance(condition, Mask):
            self.asm.emit(f"vpblendm{self._integers}", *operands, mask=condition)
        else:
            self.asm.emit(
                {4: "vblendvps", 8: "vblendvpd"}.get(self.type.size, "vpblendvb"), *operands, condition
            )

    def keep(self, target: Vec, condition: Condition, source: Vec) -> None:
        """`source` where the condition holds, and +0 elsewhere."""
        if isinstance(condition, Mask):
            self.asm.emit(f"vmovu{self._floats}", target, source, mask=condition, zero=True)
        else:
            self.bitwise("and", target, condition, source)
