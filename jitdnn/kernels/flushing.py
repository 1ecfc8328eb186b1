"""Runs any kernel with subnormal operands and results taken as zeros, which spares Intel's slow path."""

from typing import NamedTuple

from ..isa.assembler import Assembler
from ..isa.levels import BASELINE
from ..isa.operands import Label, Mem, rax
from ..isa.program import Align, Program
from .spec import KernelSpec

_FLUSH_TO_ZERO, _SUBNORMALS_ARE_ZERO = 1 << 15, 1 << 6  # bits of the MXCSR


class Flushing(NamedTuple):
    inner: KernelSpec

    def generate(self) -> Program:
        inner, start, asm = self.inner.generate(), Label(".Linner"), Assembler(BASELINE, "flushing")
        old, new = asm.slot().sized(4), asm.slot().sized(4)
        asm.stmxcsr(old)
        asm.stmxcsr(new)
        asm.or_(new, _FLUSH_TO_ZERO | _SUBNORMALS_ARE_ZERO)
        asm.ldmxcsr(new)
        asm.lea(rax, Mem(start))
        asm.call_function(rax)
        asm.ldmxcsr(old)
        asm.exit.name = ".Louter_exit"
        return Program(f"{inner.name}_ftz", [*asm.finish()._items, Align(64), start, *inner._items])
