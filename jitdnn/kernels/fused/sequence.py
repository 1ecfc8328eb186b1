"""Runs fused loops one after another within a task, so that they can hand values on through scratch.

The task has each buffer's start, and then a list of calls that ends with a 0. A call is its stage's number
(from 1), the bytes to the next call, and the loop's own task.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...isa.assembler import Assembler
from ...isa.levels import BASELINE
from ...isa.operands import Label, rdi, rdx, rsi
from ...isa.program import Program
from ..nest import Nest
from .code import FusedKernel

SCRATCH = -1  # in place of a buffer's number
_HEAD_WORDS = 2


class Stage(NamedTuple):
    kernel: FusedKernel  # it keeps nothing in scratch itself
    buffers: tuple[int, ...]  # which of the sequence's it works on


def call_record(stage: int, task: Sequence[int]) -> list[int]:
    return [stage + 1, 8 * (_HEAD_WORDS + len(task)), *task]


class SequenceKernel(NamedTuple):
    name: str
    buffers: int
    stages: tuple[Stage, ...]

    def generate(self) -> Program:
        asm = Assembler(BASELINE, self.name)
        nest, call = Nest(asm, self.buffers, 0), asm.gpr(lasting=True)
        asm.lea(call, nest.word(0))
        scratch, table = (
            asm.slot(nest.scratch),
            asm.slot(size=8 * max(len(each.buffers) for each in self.stages)),
        )
        with nest.axes() as starts, asm.while_(call + 0, "ne", 0):
            for number, stage in enumerate(self.stages):
                with asm.when(call + 0, "e", number + 1):
                    for index, buffer in enumerate(stage.buffers):
                        asm.copy(table + 8 * index, scratch if buffer == SCRATCH else starts[buffer])
                    asm.lea(rdi, table)
                    asm.lea(rsi, call + 8 * _HEAD_WORDS)
                    asm.mov(rdx, scratch)
                    asm.call_program(_numbered(stage.kernel.generate(), number + 1))
            asm.add(call, call + 8)
        return asm.finish()


def _numbered(program: Program, number: int) -> Program:
    """With a name and labels that no other stage has."""
    for item in program._items:
        if isinstance(item, Label):
            item.name += f"_stage{number}"
    return Program(f"stage {number}", [f"stage {number}: {program.name}", *program._items])
