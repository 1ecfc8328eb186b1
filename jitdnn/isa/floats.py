"""The exact side of floating point, on lanes of any width: signs, order, NaN, and rounding just once.

A half type stays in 16-bit lanes for as long as it can. Its bits are a sign and a magnitude, so
integer instructions can classify and order it on any CPU. Only AVX512_FP16 can also do arithmetic.
"""

from .assembler import Assembler
from .levels import Level
from .operands import Mask, Mem, Vec
from .types import BF16, F16, Type
from .vector import EXPONENT_BIAS, FRACTION_BITS, Condition, Source, Vectors


def has_arithmetic(level: Level, lane_type: Type) -> bool:
    return lane_type.size > 2 or (lane_type is F16 and "avx512_fp16" in level.features)


def floats(asm: Assembler, lane_type: Type) -> "Floats":
    if lane_type not in (F16, BF16):
        return Floats(asm, lane_type)
    return (_Halves if has_arithmetic(asm.level, lane_type) else _HalvesAsIntegers)(asm, lane_type)


class Floats(Vectors):
    @property
    def nan(self) -> Mem:
        """The canonical NaN: every bit but the sign. It narrows to the canonical NaN of any other type."""
        return self.bits(self.sign_bit - 1)

    def make_nans_canonical(self, x: Vec) -> None:
        with self.asm.scope():
            self.select(x, self.is_nan(x), self.nan, x)

    def flush(self, x: Vec, stored: Type) -> None:
        """What is subnormal as a `stored` becomes a zero of the same sign."""
        exponent = EXPONENT_BIAS[self.type] - EXPONENT_BIAS[stored] + 1
        with self.asm.scope():
            is_normal = self._magnitude_above(x, (exponent << FRACTION_BITS[self.type]) - 1)
            sign = self.new()
            self.bitwise("and", sign, x, self.bits(self.sign_bit))
            self.select(x, is_normal, x, sign)

    def extreme(self, name: str, target: Vec, a: Vec, b: Vec) -> None:
        """The "min" or "max" of two numbers, with -0 < +0. It is undefined where either is NaN."""
        with self.asm.scope():
            other = self.new()  # of two zeros, each order of the operands gives a different one
            self.binary(name, target, a, b)
            self.binary(name, other, b, a)
            self.bitwise("or" if name == "min" else "and", target, target, other)

    def accumulate_to_odd(self, total: Vec, left: Vec, right: Vec) -> None:
        """total += left * right, as the neighbour with an odd last bit unless exact. The factors are lost.

        That is never a tie of a narrower type, so rounding it again gives what rounding once would.
        Without AVX-512 the factors must have at most half of a lane's significant bits.
        """
        with self.asm.scope():
            if not self.evex:
                self._sum_to_odd(total, left, right)
                return
            down, is_odd = self.new(total), self.asm.mask()
            self.emit("fmadd231", down, left, right, rounding="rd")
            self.emit("fmadd231", total, left, right, rounding="ru")
            self.asm.emit(f"vptestm{self._integers}", is_odd, down, self.bits(1))
            self.select(total, is_odd, down, total)

    def _sum_to_odd(self, total: Vec, left: Vec, right: Vec) -> None:
        """Knuth's two-sum finds what rounding to nearest lost.

        The product is exact, unless it is so large or so small that the last bit cannot matter.
        """
        term, lost, part, sign_place = self.new(total), self.new(), left, 8 * self.type.size - 1
        self.mul(lost, left, right)
        self.accumulate(total, left, right)
        self.sub(part, total, lost)  # how much of the term is in the sum
        self.sub(term, term, part)
        self.sub(part, total, part)  # and of the product
        self.sub(lost, lost, part)
        self.add(lost, lost, term)
        is_inexact = self.compare(lost, "<>", 0)
        assert isinstance(is_inexact, Vec)
        self.bitwise("xor", lost, lost, total)
        self.bitwise("and", lost, lost, is_inexact)
        self.shift_right(lost, lost, sign_place)  # 1 if the sum was rounded away from zero
        self.asm.emit(f"vpsub{self._integers}", total, total, lost)
        self.shift_right(is_inexact, is_inexact, sign_place)
        self.bitwise("or", total, total, is_inexact)

    def _above(self, x: Vec, pattern: int) -> Condition:
        """Compares the bits as signed integers."""
        condition = self.asm.mask() if self.evex else self.new()
        self.asm.emit(f"vpcmpgt{self._integers}", condition, x, self.bits(pattern % (2 * self.sign_bit)))
        return condition

    def _magnitude_above(self, x: Vec, pattern: int) -> Condition:
        magnitude = self.new()
        self.magnitude(magnitude, x)
        condition = self._above(magnitude, pattern)
        self.asm.release(magnitude)
        return condition


class _Halves(Floats):
    def _repeated(self, element: bytes) -> Mem:
        return self.asm.constant(element * self.lanes)  # integer instructions cannot broadcast 16 bits

    def select(self, target: Vec, condition: Condition, chosen: Source, otherwise: Vec) -> None:
        if isinstance(condition, Mask):
            self.asm.vpblendmw(target, otherwise, self.operand(chosen), mask=condition)
        else:
            self.asm.vpblendvb(target, otherwise, self.operand(chosen), condition)


class _HalvesAsIntegers(_Halves):
    def is_nan(self, x: Vec) -> Condition:
        return self._magnitude_above(x, self.sign_bit - (1 << FRACTION_BITS[self.type]))

    def extreme(self, name: str, target: Vec, a: Vec, b: Vec) -> None:
        """As signed integers they are in the right order, unless both are negative: then it is reversed."""
        with self.asm.scope():
            low, high = self.new(), self.new()
            self.asm.vpminsw(low, a, b)
            self.asm.vpmaxsw(high, a, b)
            self.select(target, self._above(high, -1), *((low, high) if name == "min" else (high, low)))
