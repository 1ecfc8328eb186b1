"""The units whose elements have two halves: complex numbers, and 64-bit integers on AVX2.

Each half of A multiplies the whole of B into a register of its own. So the inner loop has no shuffle, B
needs no layout of its own, and the two registers are put together just once, after the last step.
"""

from abc import abstractmethod

from ..access import Count
from ..operands import Mem, Vec
from ..types import S32
from ..vector import Vectors
from .unit import DotUnit, Sums

Pair = tuple[Vec, Vec]

_B_LOAD_WEIGHT = 2  # these tiles are low, so B comes from L2 often


class PairedUnit(DotUnit):
    """A value of A takes two registers, and so does each vector of sums."""

    def max_rows(self, vectors: int) -> int:
        registers = self.level.vector_registers - self.temporaries
        if (rows := (registers - vectors - 2) // (2 * vectors)) >= vectors:
            return rows
        return min(vectors - 1, (registers - 1) // (2 * vectors + 2))

    def zero(self, vec: Vectors, index: int = 0) -> Pair:
        return vec.new(0), vec.new(0)

    @abstractmethod
    def join(self, vec: Vectors, first: Vec, second: Vec) -> None:
        """Leaves the whole sums in `first`."""

    def hand_over(self, vec: Vectors, sums: list[Sums]) -> list[Vec]:
        for first, second in sums:
            self.join(vec, first, second)
            vec.asm.release(second)
        return super().hand_over(vec, [first for first, _ in sums])


class ComplexFma(PairedUnit):
    """The sums of re(a) * b and of im(a) * b, which is multiplied by i at the end."""

    name = "fma"

    @property
    def instruction(self) -> str:
        return "vfmadd231pd" if self.sum_type.size == 16 else "vfmadd231ps"

    def operations(self, rows: float, vectors: int) -> float:
        return 2 * rows * (vectors + (self.fold > 1))

    def loads(self, rows: float, vectors: int) -> float:
        return 2 * rows + vectors

    def traffic(self, rows: float, vectors: int) -> float:
        return super().traffic(rows, _B_LOAD_WEIGHT * vectors)

    def load_a(self, vec: Vectors, source: Mem, count: int | Count, once: bool, index: int = 0) -> Sums:
        if self.fold > 1:
            real = super().load_a(vec, source, count, once=False)
            vec.repeat_part(imaginary := vec.new(), real, 1)
            vec.repeat_part(real, real, 0)
            return real, imaginary
        places = [(source + offset).to_all_lanes() for offset in (0, vec.parts.type.size)]
        return places if once and vec.evex else [vec.parts.new(place) for place in places]

    def accumulate(self, vec: Vectors, total: Pair, a: Sums, b: Vec) -> None:
        for sums, part in zip(total, a, strict=True):
            vec.parts.accumulate(sums, b, part)

    def join(self, vec: Vectors, first: Vec, second: Vec) -> None:
        vec.add_times_i(first, second)


class LongDot(PairedUnit):
    """The 64-bit products of the low halves; and of each low half with the other high one, only 32 bits."""

    name = "long"
    instruction = "vpmuludq"
    latency = 0.25
    temporaries = 1

    def operations(self, rows: float, vectors: int) -> float:
        return rows * (3.5 * vectors + 1)

    def load_a(self, vec: Vectors, source: Mem, count: int | Count, once: bool, index: int = 0) -> Pair:
        value = super().load_a(vec, source, count, once=False)
        vec.asm.vpshufd(swapped := vec.new(), value, 0b10_11_00_01)
        return value, swapped

    def accumulate(self, vec: Vectors, total: Pair, a: Pair, b: Vec) -> None:
        (low, crossed), (value, swapped), halves = total, a, vec.of(S32)
        with vec.asm.scope():
            vec.asm.vpmuludq(products := vec.new(), b, value)
            vec.add(low, low, products)
            halves.mul(products, b, swapped)
            halves.add(crossed, crossed, products)

    def join(self, vec: Vectors, first: Vec, second: Vec) -> None:
        with vec.asm.scope():
            vec.shift_right(high := vec.new(), second, 32)
            vec.add(second, second, high)
        vec.shift_left(second, second, 32)
        vec.add(first, first, second)
