"""vpmaddubsw as a dot unit, for signed bytes of at most 127 in magnitude times quantised codes.

It adds pairs of products in 16 bits and saturates, so each unit here keeps those pairs in range.
"""

from dataclasses import dataclass

from ..access import Count
from ..operands import Mem, Vec
from ..types import S16
from ..vector import Vectors
from .unit import DotUnit, Sums


@dataclass(frozen=True)
class CodeDot(DotUnit):
    """B is unsigned, and at most 128."""

    in_words: bool = False  # all of the sum fits in 16 bits, so it is widened just once

    name = "bytes"
    instruction = "vpmaddubsw"
    per_lane = 4
    latency = 0.25
    temporaries = 1

    def operations(self, rows: float, vectors: int) -> float:
        return rows * vectors * (1.5 if self.in_words else 2.5)

    def load_a(self, vec: Vectors, source: Mem, count: int | Count, once: bool, index: int = 0) -> Sums:
        return super().load_a(vec, source, count, once=False)  # it has no broadcast form

    def operand(self, vec: Vectors, codes: Vec) -> Sums:
        """What `load_b` gives, from codes that are in a register."""
        return codes

    def load_b(self, vec: Vectors, source: Mem, count: int | Count, index: int = 0) -> Sums:
        return self.operand(vec, super().load_b(vec, source, count))

    def accumulate(self, vec: Vectors, total: Vec, a: Vec, b: Sums) -> None:
        with vec.asm.scope():
            self._add(vec, total, vec.new(), a, b)

    def _add(self, vec: Vectors, total: Vec, pairs: Vec, a: Vec, b: Vec) -> None:
        words = vec.of(S16)
        vec.asm.vpmaddubsw(pairs, b, a)
        if not self.in_words:
            vec.asm.vpmaddwd(pairs, pairs, words.constant(1))
        (words if self.in_words else vec).add(total, total, pairs)

    def hand_over(self, vec: Vectors, sums: list[Vec]) -> list[Vec]:
        for total in sums if self.in_words else ():
            vec.asm.vpmaddwd(total, total, vec.of(S16).constant(1))
        return sums


class SignedCodeDot(CodeDot):
    """B is any signed byte. Its magnitude is the code, and its sign moves to A."""

    def max_rows(self, vectors: int) -> int:
        return (self.level.vector_registers - 2) // vectors - 2

    def operations(self, rows: float, vectors: int) -> float:
        return (3.5 * rows + 1) * vectors

    def operand(self, vec: Vectors, codes: Vec) -> tuple[Vec, Vec]:
        vec.asm.vpabsb(magnitudes := vec.new(), codes)
        if vec.evex:  # which has no vpsignb, so each sign is spread over its byte
            with vec.asm.scope():
                vec.asm.vpmovb2m(negative := vec.asm.mask(), codes)
                vec.asm.vpmovm2b(codes, negative)
        return magnitudes, codes

    def accumulate(self, vec: Vectors, total: Vec, a: Vec, b: tuple[Vec, Vec]) -> None:
        asm, (magnitudes, signs) = vec.asm, b
        with asm.scope():
            signed = vec.new()
            if vec.evex:
                vec.bitwise("xor", signed, a, signs)
                asm.vpsubb(signed, signed, signs)
            else:
                asm.vpsignb(signed, a, signs)
            self._add(vec, total, signed, signed, magnitudes)
