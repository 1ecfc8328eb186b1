"""Runs a few instructions on arrays, on the host or on the emulator."""

from jitdnn.isa.assembler import ARGUMENTS, Assembler
from jitdnn.isa.levels import level_named
from jitdnn.ops import call
from jitdnn.ops.plan import Kernel, Plan


def run(isa, write, *arrays):
    """`write(asm, *addresses)` emits the code. Returns the program."""
    level = level_named(isa)
    asm = Assembler(level, "test")
    asm.claim(ARGUMENTS[0])
    write(asm, *(asm.gpr(ARGUMENTS[0] + 8 * index) + 0 for index in range(len(arrays))))
    program = asm.finish()
    call.launch(Plan(level, Kernel(lambda: program), [[[0]]], list), arrays)
    return program
