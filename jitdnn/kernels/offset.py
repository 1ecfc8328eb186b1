"""Integer products with a zero point, or with a unit that moves A's values:

    (A - z) @ B = A @ B - z * (the sum of each column of B)

The column sums are a product too, of a row of ones with B, so a tile of one row makes them.
They reach the result as one more array that the epilogue adds first. All of it wraps at 32 bits,
so the result is exact whenever it fits.
"""

from ..isa.dot import DotUnit, TileUnit
from ..isa.operands import Mem
from ..isa.types import S32
from ..isa.vector import Vectors
from .epilogue import SUMS, Matrix
from .expr.node import Expr, read, rewrite
from .nest import Span
from .tile import Term, VectorTile, Weights


def corrected(expr: Expr | None) -> Expr:
    """An epilogue's expression, with a new first array that has an int32 for each column."""

    def shifted(node: Expr) -> Expr:
        if node.op != "read":
            return node
        return node + read(0, S32) if node.value == SUMS else read(node.value + 1, node.type)

    return rewrite([expr or read(SUMS, S32)], shifted)[0]


def write_corrections(
    vec: Vectors, unit: DotUnit, target: Mem, b: Mem, weights: Weights, depth: Span, factor: Mem
) -> None:
    """Adds `factor` times the column sums of the current block of K. `target` and `b` hold addresses."""
    asm = vec.asm
    if isinstance(unit, TileUnit):  # its registers are set to other shapes
        unit = unit.in_vectors()
    ones = asm.constant((1).to_bytes(unit.a_type.size, "little") * (vec.bytes // unit.a_type.size))
    with asm.scope():
        tile = VectorTile(vec, unit, 1, Matrix(unit.a_type, 0, 0), weights)
        tile.multiply(asm.pointer(ones), asm.gpr(b), [Term(0, 0, range(1))], depth, unroll=1)
        pointer, scale = asm.gpr(target), vec.new(factor.to_all_lanes())
        places = [(total, pointer + index * vec.bytes) for index, total in enumerate(tile.hand_over()[0])]

        def add_earlier() -> None:
            for total, place in places:
                vec.add(total, total, place)

        for total, _ in places:
            vec.mul(total, total, scale)
        depth.unless_first(add_earlier)
        for total, place in places:
            asm.vmovups(place, total)
