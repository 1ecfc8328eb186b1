"""A function's prologue and epilogue, which `unwind` reads back. From the caller's end, its stack holds:

the return address, and the saved registers
with a frame pointer: the saved vectors, at which it points
the slots, from a multiple of 64 bytes, at which rsp points. The first holds rsp as it was before them
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from .operands import Gpr, Vec, r11, rsp

_PROBE_BYTES = 4096 - 64  # a page, less room for the alignment


class Frame(NamedTuple):
    saved: Sequence[Gpr]
    slot_bytes: int  # 0 in a function that has none, and calls nothing
    pointer: Gpr | None = None
    vectors: Sequence[Vec] = ()

    def open(self, emit: Callable[..., None]) -> None:
        for register in self.saved:
            emit("push", register)
        if self.pointer:
            emit("sub", rsp, self._vector_bytes())
            emit("mov", self.pointer, rsp)
            for index, vector in enumerate(self.vectors):
                emit("vmovups", self.pointer + 16 * index, vector)
        if self.slot_bytes:
            emit("mov", r11, rsp)
            probes, rest = divmod(self.slot_bytes, _PROBE_BYTES)
            for _ in range(probes):  # a page at a time, so as not to step over the stack's guard page
                emit("sub", rsp, _PROBE_BYTES)
                emit("mov", rsp + 0, r11)
            emit("sub", rsp, rest)
            emit("and", rsp, -64)
            emit("mov", rsp + 0, r11)

    def close(self, emit: Callable[..., None]) -> None:
        if self.pointer:
            for index, vector in enumerate(self.vectors):
                emit("vmovups", vector, self.pointer + 16 * index)
            emit("lea", rsp, self.pointer + self._vector_bytes())
        elif self.slot_bytes:
            emit("mov", rsp, rsp + 0)
        for register in reversed(self.saved):
            emit("pop", register)
        emit("ret")

    def _vector_bytes(self) -> int:
        """With what it takes to leave rsp a multiple of 16."""
        return 16 * len(self.vectors) + 8 * (1 - len(self.saved) % 2)
