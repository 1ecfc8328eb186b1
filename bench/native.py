"""A loop in machine code, so that a C library is timed without the cost of calling it from Python."""

from collections.abc import Sequence

from jitdnn.cli.timing import Loop
from jitdnn.isa.assembler import Assembler
from jitdnn.isa.levels import BASELINE
from jitdnn.runtime.host import system
from jitdnn.runtime.memory import install_forever
from jitdnn.runtime.native import function_at


def native_loop(function: int, arguments: Sequence[int]) -> Loop:
    """Calls the C function at this address, with up to six integers or pointers."""
    asm = Assembler(BASELINE, "bench_loop", system.CONVENTION)
    with asm.loop(asm.arguments[0], inner=False):
        asm.call_function(function, *arguments)
    return function_at(install_forever(asm.finish()), 1)
