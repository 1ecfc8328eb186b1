"""The vector units that multiply floats."""

from .. import convert
from ..access import Count
from ..operands import Mem, Vec
from ..shuffle import add_neighbours
from ..types import Type
from ..vector import Vectors
from .unit import DotUnit

_WIDENING_OPERATIONS = 2


class Fma(DotUnit):
    """vfmadd231ps or vfmadd231pd. B may be of a narrower type, and is widened as it is loaded."""

    name = "fma"

    @property
    def instruction(self) -> str:
        return "vfmadd231pd" if self.sum_type.size == 8 else "vfmadd231ps"

    def reads(self, stored: Type) -> bool:
        return stored.size <= self.sum_type.size and not stored.integer

    def operations(self, rows: float, vectors: int) -> float:
        return (rows + _WIDENING_OPERATIONS * (self.b_type is not self.sum_type)) * vectors

    def load_b(self, vec: Vectors, source: Mem, count: int | Count, index: int = 0) -> Vec:
        weights = vec.new()
        convert.load(vec, weights, source, self.b_type, count, self.b_type.size)
        return weights

    def accumulate(self, vec: Vectors, total: Vec, a: Vec | Mem, b: Vec) -> None:
        vec.accumulate(total, b, a)


class FittedFma(Fma):
    """Multiplies a row's last columns in the narrowest register that holds them.

    A core that takes 512 bits in two halves is done with 256 in half the time.
    """

    def load_b(self, vec: Vectors, source: Mem, count: int | Count, index: int = 0) -> Vec:
        assert isinstance(count, int)
        size = count * self.sum_type.size
        if vec.evex or size.bit_count() == 1 or self.b_type is not self.sum_type:
            return super().load_b(vec, source, count).sized(size)
        weights = vec.new().sized(size)  # one masked load, where `load_elements` would join pieces
        vec.asm.vmovups(weights, vec.asm.constant(b"\xff" * size + bytes(weights.size - size)))
        vec.asm.vmaskmovps(weights, weights, source)
        return weights

    def accumulate(self, vec: Vectors, total: Vec, a: Vec | Mem, b: Vec) -> None:
        vec.accumulate(total.sized(b.size), b, a.sized(b.size) if isinstance(a, Vec) else a)


class Bf16Dot(DotUnit):
    """Two bfloat16 products to each float32 lane. Subnormals count as zero."""

    name = "dot"
    instruction = "vdpbf16ps"
    per_lane = 2
    latency = 1.5
    flushes = True

    def accumulate(self, vec: Vectors, total: Vec, a: Vec | Mem, b: Vec) -> None:
        vec.asm.vdpbf16ps(total, b, a)


class HalfFma(DotUnit):
    """32 float16 products, summed in float16 for a short run; the runs are added in float32.

    Neighbouring lanes take an even and an odd K value of one column. A pair of A is then broadcast
    by the load unit alone, where a single float16 would need a shuffle on a multiplier's port.
    """

    name = "halffma"
    instruction = "vfmadd231ph"
    per_lane = 2
    run = 32

    def load_a(self, vec: Vectors, source: Mem, count: int | Count, once: bool, index: int = 0) -> Vec | Mem:
        value: Vec = super().load_a(vec, source, count, once=False)  # it would broadcast half of the pair
        return value

    def accumulate(self, vec: Vectors, total: Vec, a: Vec | Mem, b: Vec) -> None:
        vec.asm.vfmadd231ph(total, b, a)

    def set_aside(self, vec: Vectors, total: Vec, place: Mem) -> None:
        asm = vec.asm
        with asm.scope():
            halves = asm.slot(size=vec.bytes)  # widening from memory needs no shuffle
            asm.vmovups(halves, total)
            for half in range(2):
                asm.vcvtph2ps(total, halves + half * vec.bytes // 2)
                vec.add(total, total, place + half * vec.bytes)
                asm.vmovups(place + half * vec.bytes, total)
        vec.move(total, 0)

    def take_back(self, vec: Vectors, total: Vec, place: Mem) -> None:
        with vec.asm.scope():
            vec.move(total, place)
            add_neighbours(vec, total, vec.new(place + vec.bytes))
