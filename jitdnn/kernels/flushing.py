"""Runs any kernel with subnormal operands and results taken as zeros, which spares Intel's slow path."""

from typing import NamedTuple

from ..isa.assembler import Assembler
from ..isa.levels import BASELINE
from ..isa.program import Program
from .spec import KernelSpec

_FLUSH_TO_ZERO, _SUBNORMALS_ARE_ZERO = 1 << 15, 1 << 6  # bits of the MXCSR


class Flushing(NamedTuple):
    inner: KernelSpec

    def generate(self) -> Program:
        inner = self.inner.generate()
        asm = Assembler(BASELINE, f"{inner.name}_ftz")
        old, new = asm.slot().sized(4), asm.slot().sized(4)
        asm.stmxcsr(old)
        asm.stmxcsr(new)
        asm.or_(new, _FLUSH_TO_ZERO | _SUBNORMALS_ARE_ZERO)
        asm.ldmxcsr(new)
        asm.call_program(inner)
        asm.ldmxcsr(old)
        return asm.finish()
