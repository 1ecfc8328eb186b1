"""int32 products from their signed 16-bit halves, x = low + 2^16 * high:

    a * b = low(a) * low(b) + 2^16 * (low(a) * high(b) + high(a) * low(b))      modulo 2^32

vpdpwssd takes two K values at once, so that is three operations where vpmulld and its additions are six.
Where the low word is negative, the high half is one more than the high word.
"""

from ..access import Count
from ..assembler import Assembler
from ..operands import Mem, Number, Vec
from ..shuffle import unzip_quadwords
from ..types import S16, S32, Type
from ..vector import Vectors
from .paired import Pair, PairedUnit
from .unit import Sums

_WORD_SIGN = 0x8000


def _words(vec: Vectors, *order: int) -> Mem:
    """For vpshufb, which puts the words of every 16 bytes in this order."""
    return vec.asm.constant(bytes(2 * word + byte for word in order for byte in range(2)) * (vec.bytes // 16))


class HalvesDot(PairedUnit):
    """A is staged as two low halves and then two high ones. B is split in registers, so the tile is tall."""

    name = "halves"
    instruction = "vpdpwssd"
    per_lane = 2
    latency = 2
    rearranges_a = True

    def max_rows(self, vectors: int) -> int:
        """B takes two registers for each vector too."""
        rows = (self.level.vector_registers - 2) // (2 * vectors) - 1
        return rows if rows >= vectors and self.fold == 1 else 0

    def operations(self, rows: float, vectors: int) -> float:
        return (3 * rows + 6) * vectors

    def stage_a(
        self, asm: Assembler, target: Vec, source: Mem, stored: Type, count: int | Count, stride: Number
    ) -> None:
        super().stage_a(asm, target, source, stored, count, stride)
        vec = Vectors(asm, S32)
        vec.add(target, target, _WORD_SIGN)  # which carries if the low word is negative
        vec.bitwise("xor", target, target, vec.bits(_WORD_SIGN))
        asm.vpshufb(target, target, _words(vec, 0, 2, 1, 3, 4, 6, 5, 7))

    def load_a(self, vec: Vectors, source: Mem, count: int | Count, once: bool, index: int = 0) -> Sums:
        """Always a whole step: if K is odd, B is padded with zeros."""
        low, high = source.to_all_lanes(), (source + 2 * S16.size).to_all_lanes()
        return vec.new(low), high if once and vec.evex else vec.new(high)

    def load_b(self, vec: Vectors, source: Mem, count: int | Count, index: int = 0) -> Pair:
        """It takes the columns of two vectors in turns, until `join` puts them back in order."""
        asm, words, low, high = vec.asm, vec.of(S16), vec.new(), vec.new(source + vec.bytes)
        with asm.scope():
            first = vec.new(source)
            for each in (first, high):
                asm.vpshufb(each, each, _words(vec, 0, 2, 4, 6, 1, 3, 5, 7))
            asm.vpunpcklqdq(low, first, high)
            asm.vpunpckhqdq(high, first, high)
            words.shift_right(first, low, 15, signed=True)
            words.sub(high, high, first)
        return low, high

    def accumulate(self, vec: Vectors, total: Pair, a: Sums, b: Pair) -> None:
        (lows, crossed), (a_low, a_high), (b_low, b_high) = total, a, b
        vec.asm.vpdpwssd(crossed, b_low, a_high)
        vec.asm.vpdpwssd(lows, b_low, a_low)
        vec.asm.vpdpwssd(crossed, b_high, a_low)

    def join(self, vec: Vectors, first: Vec, second: Vec) -> None:
        vec.shift_left(second, second, 16)
        vec.add(first, first, second)
        unzip_quadwords(vec.asm, first, second)
