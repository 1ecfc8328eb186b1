"""The vector units that multiply integers. All wrap around: vpmaddubsw, which saturates, is never used."""

from .. import convert
from ..access import Count, load_elements
from ..operands import Mem, Vec
from ..types import S8, S16, S64, U8, Type
from ..vector import Vectors
from .unit import DotUnit

_WIDEN = {S8: "vpmovsxbw", U8: "vpmovzxbw"}


class Vnni(DotUnit):
    """Four products of an unsigned and a signed byte to each int32 lane.

    If A has the same sign as B, its top bit is flipped, which moves it by 128 into the other range.
    """

    name = "vnni"
    instruction = "vpdpbusd"
    per_lane = 4

    @staticmethod
    def partner(b: Type) -> Type:
        return U8 if b is S8 else S8

    def shift(self, stored: Type) -> int:
        return 0 if stored is self.a_type else 128 if stored is S8 else -128

    def load_a(self, vec: Vectors, source: Mem, count: int | Count, once: bool, index: int = 0) -> Vec | Mem:
        value: Vec | Mem = super().load_a(vec, source, count, once and self.a_type is S8)
        return value

    def accumulate(self, vec: Vectors, total: Vec, a: Vec | Mem, b: Vec) -> None:
        unsigned, signed = (a, b) if self.a_type is U8 else (b, a)
        vec.asm.vpdpbusd(total, unsigned, signed)


class WordDot(DotUnit):
    """Two products of 16-bit words to each int32 lane. Bytes of A are staged as words; of B, widened."""

    name = "words"
    instruction = "vpmaddwd"
    per_lane = 2
    latency = 0.25  # only the addition waits for the step before
    temporaries = 1

    def operations(self, rows: float, vectors: int) -> float:
        return (1.5 * rows + (self.b_type is not S16)) * vectors  # the addition has more ports to go to

    def traffic(self, rows: float, vectors: int) -> float:
        """With two instructions to a product, the loads also compete for the slots that issue them."""
        return 4 * super().traffic(rows, vectors)

    def load_a(self, vec: Vectors, source: Mem, count: int | Count, once: bool, index: int = 0) -> Vec | Mem:
        value: Vec = super().load_a(vec, source, count, once=False)  # vpmaddwd has no broadcast form
        return value

    def load_b(self, vec: Vectors, source: Mem, count: int | Count, index: int = 0) -> Vec:
        if self.b_type is S16:
            words: Vec = super().load_b(vec, source, count)
            return words
        weights, is_whole = vec.new(), count == vec.bytes // 2
        if not is_whole:
            load_elements(vec.asm, weights, source, 1, count, 1)
        vec.asm.emit(_WIDEN[self.b_type], weights, source if is_whole else weights.sized(vec.bytes // 2))
        return weights

    def accumulate(self, vec: Vectors, total: Vec, a: Vec | Mem, b: Vec) -> None:
        with vec.asm.scope():
            products = vec.new()
            vec.asm.vpmaddwd(products, b, a)
            vec.add(total, total, products)


class WordVnni(WordDot):
    """The same, with the addition in the one instruction."""

    name = "wordvnni"
    instruction = "vpdpwssd"
    latency = 1
    temporaries = 0

    def operations(self, rows: float, vectors: int) -> float:
        return (rows + (self.b_type is not S16)) * vectors

    def accumulate(self, vec: Vectors, total: Vec, a: Vec | Mem, b: Vec) -> None:
        vec.asm.vpdpwssd(total, b, a)


class IntegerDot(DotUnit):
    """One product to each lane, cut to the lane's 32 or 64 bits. A narrower B is widened as it is loaded."""

    name = "mul"
    latency = 0.25
    temporaries = 1

    @property
    def instruction(self) -> str:
        return "vpmullq" if self.sum_type is S64 else "vpmulld"

    def reads(self, stored: Type) -> bool:
        return stored.size <= self.sum_type.size

    def operations(self, rows: float, vectors: int) -> float:
        """The multiplication is three or two operations, and the addition one."""
        return ((4 if self.sum_type is S64 else 3) * rows + (self.b_type is not self.sum_type)) * vectors

    def load_b(self, vec: Vectors, source: Mem, count: int | Count, index: int = 0) -> Vec:
        convert.load(vec, weights := vec.new(), source, self.b_type, count, self.b_type.size)
        return weights

    def accumulate(self, vec: Vectors, total: Vec, a: Vec | Mem, b: Vec) -> None:
        with vec.asm.scope():
            # From Sapphire Rapids on, vpmullq waits for its target's old value, unless that was just cleared.
            products = vec.new(0 if self.sum_type is S64 else None)
            vec.mul(products, b, a)
            vec.add(total, total, products)
