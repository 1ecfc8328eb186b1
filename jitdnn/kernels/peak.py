"""A loop of nothing but a dot unit's multiplications, to measure how fast they can go."""

from ..isa.assembler import Assembler
from ..isa.dot import DotUnit
from ..isa.program import Program
from ..isa.vector import Vectors
from .nest import Nest


def chains(unit: DotUnit) -> int:
    """Independent sums in each pass: enough to hide the latency on two multiply units."""
    return unit.level.vector_registers - 4


def generate(unit: DotUnit) -> Program:
    """It has no buffers. The task's one word is the number of passes."""
    asm = Assembler(unit.level, f"peak_{unit.level.name}_{unit.name}")
    vec, nest = Vectors(asm, unit.sum_type), Nest(asm, 0, 0)
    a, b, *sums = (unit.zero(vec) for _ in range(2 + chains(unit)))
    with asm.loop(nest.word(0)):
        for total in sums:
            unit.accumulate(vec, total, a, b)
    return asm.finish()
