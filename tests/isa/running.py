"""Runs a few instructions on arrays, on the host or on the emulator."""

from jitdnn.isa.assembler import ARGUMENTS, Assembler
from jitdnn.isa.levels import level_named
from jitdnn.kernels.spec import Launch
from jitdnn.ops import run as running
from jitdnn.ops.op import Lowering
from jitdnn.ops.plan import Plan


class Written:
    """A kernel's key that equals no other."""

    def __init__(self, program):
        self.generate = lambda: program


def run(isa, write, *arrays):
    """`write(asm, *addresses)` emits the code. Returns the program."""
    level = level_named(isa)
    asm = Assembler(level, "test")
    asm.claim(ARGUMENTS[0])
    write(asm, *(asm.gpr(ARGUMENTS[0] + 8 * index) + 0 for index in range(len(arrays))))
    program = asm.finish()
    names = [f"array{index}" for index in range(len(arrays))]
    running.launch(Plan(level, Lowering([Launch(Written(program), [[[0]]], names)], list), names), arrays)
    return program
