"""How functions call each other: where the arguments go, and which registers the callee must restore.

Kernels are System V functions on every system, since only generated code calls them. The code that
Python or the system calls follows that system's convention.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .operands import VECTORS, Gpr, Mem, Vec, r8, r9, r12, r13, r14, r15, rbp, rbx, rcx, rdi, rdx, rsi

Argument = Gpr | Mem | int


def _reads(value: Argument, register: Gpr) -> bool:
    return register in ((value.base, value.index) if isinstance(value, Mem) else (value,))


class Convention(NamedTuple):
    arguments: tuple[Gpr, ...]  # any more go on the stack
    saved: tuple[Gpr, ...]
    saved_vectors: tuple[Vec, ...] = ()
    shadow_bytes: int = 0  # which the caller leaves to the callee, above the return address
    frame_pointer: Gpr | None = None  # for a system that walks the stack by tables (see unwind)

    def moves(self, function: Argument, values: Sequence[Argument]) -> Iterator[tuple[Gpr, Argument]]:
        """What to put in each argument's register, in an order that overwrites nothing still needed."""
        left = {to: value for to, value in zip(self.arguments, values, strict=False) if value is not to}
        assert not any(_reads(function, to) for to in left), "an argument would overwrite the function"
        while left:
            free = [to for to in left if not any(_reads(left[other], to) for other in left.keys() - {to})]
            assert free, "two arguments are in each other's registers"
            yield free[0], left.pop(free[0])


SYSTEM_V = Convention(arguments=(rdi, rsi, rdx, rcx, r8, r9), saved=(rbx, rbp, r12, r13, r14, r15))
WINDOWS = Convention(
    arguments=(rcx, rdx, r8, r9),
    saved=(*SYSTEM_V.saved, rsi, rdi),
    saved_vectors=VECTORS[16][6:16],
    shadow_bytes=32,
    frame_pointer=rbp,
)
