"""The floating-point control register, which another library may have set to flush or to round otherwise.

Kernels get the default from the pool. Python needs it too while it rounds a scalar or a constant.
"""

from collections.abc import Callable

from ..isa.assembler import Assembler
from ..isa.levels import BASELINE
from ..isa.operands import rax
from ..isa.program import Program
from .cache import once
from .host import system
from .memory import install_forever
from .native import function_at

DEFAULT = 0x1F80  # round to nearest, keep subnormals, mask every exception


def _exchange() -> Program:
    asm = Assembler(BASELINE, "exchange_mxcsr", system.CONVENTION)
    new, old = asm.slot(asm.arguments[0]).sized(4), asm.slot().sized(4)
    asm.stmxcsr(old)
    asm.ldmxcsr(new)
    asm.mov(rax.sized(4), old)
    return asm.finish()


@once
def exchanger() -> Callable[[int], int]:
    """A function that sets this thread's MXCSR, and returns what it was."""
    return function_at(install_forever(_exchange()), 1)


class default:
    """A `with` block under the default MXCSR. Each block needs an instance of its own."""

    __slots__ = ("_callers",)

    def __enter__(self) -> None:
        self._callers = exchanger()(DEFAULT)

    def __exit__(self, *error: object) -> None:
        exchanger()(self._callers)
