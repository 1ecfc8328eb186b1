"""Checks a compressed matrix's `indices` and `indptr`, a vector at a time and with no branch on the data.

Each rule is that some differences are not negative, so it is enough to OR them and test the sign:

    index and (limit - 1) - index;    indptr[i + 1] and indptr[i + 1] - indptr[i]

The third buffer is one 32-bit word, which is set to 1 if any rule is broken and otherwise to 0.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

from ...isa.access import SUFFIX, broadcast
from ...isa.assembler import Assembler
from ...isa.levels import Level
from ...isa.operands import Gpr, Mem, Vec
from ...isa.program import Program
from ..nest import Nest
from .sums import load_index

_UNROLL = 4


class IndexCheckTask(IntEnum):
    ENTRIES = 0
    LINES = 1
    GREATEST_INDEX = 2  # which must fit the indices' type


@dataclass(frozen=True)
class IndexCheckKernel:
    level: Level
    index_size: int
    pointer_size: int

    def generate(self) -> Program:
        asm = Assembler(self.level, f"sparse_check_{self.level.name}")
        nest = Nest(asm, 3, 0)
        with nest.axes() as (indices, indptr, verdict):
            result = asm.gpr(verdict)
            asm.mov((result + 0).sized(4), 1)
            with asm.scope():
                self._check_indptr(asm, nest, asm.gpr(indptr))
            self._check_indices(asm, nest, asm.gpr(indices))
            asm.mov((result + 0).sized(4), 0)
        return asm.finish()

    def _check_indptr(self, asm: Assembler, nest: Nest, at: Gpr) -> None:
        size, end = self.pointer_size, asm.gpr()
        load_index(asm, end, at + 0, size)
        asm.jump_if(end, "ne", 0, asm.exit)
        _scan(asm, at, nest.word(IndexCheckTask.LINES), size, lambda place, _: (place + size, place))
        load_index(asm, end, at + 0, size)
        asm.jump_if(end, "ne", nest.word(IndexCheckTask.ENTRIES), asm.exit)

    def _check_indices(self, asm: Assembler, nest: Nest, at: Gpr) -> None:
        count, greatest = nest.word(IndexCheckTask.ENTRIES), nest.word(IndexCheckTask.GREATEST_INDEX)
        broadcast(asm, in_lanes := asm.vector(), greatest, self.index_size)
        _scan(asm, at, count, self.index_size, lambda place, wide: (in_lanes if wide else greatest, place))


def _scan(
    asm: Assembler, at: Gpr, count: Mem, size: int, pair: Callable[[Mem, bool], tuple[Vec | Mem, Mem]]
) -> None:
    """Returns from the kernel unless 0 <= low <= high for each (high, low) = pair(place, is a vector)."""
    width = asm.level.vector_bytes
    with asm.scope():
        left, scalar = asm.gpr(count), asm.gpr()
        signs, first, second = asm.vector(), asm.vector(), asm.vector()
        asm.vxorps(signs, signs, signs)
        with asm.while_(left, "ae", _UNROLL * width // size):
            for offset in range(0, _UNROLL * width, width):
                high, low = pair(at + offset, True)
                asm.vmovups(first, high)
                asm.emit(f"vpsub{SUFFIX[size]}", second, first, low)
                asm.vorps(first, first, low)
                asm.vorps(first, first, second)
                asm.vorps(signs, signs, first)
            asm.add(at, _UNROLL * width)
            asm.sub(left, _UNROLL * width // size)
        with asm.while_(left, "ne", 0):
            high, low = pair(at + 0, False)
            asm.mov(scalar.sized(size), high)
            asm.sub(scalar.sized(size), low)
            asm.or_(scalar.sized(size), high)
            asm.or_(scalar.sized(size), low)
            asm.jump(asm.exit, "s")
            asm.add(at, size)
            asm.dec(left)
        lanes = asm.slot(size=width)
        asm.vmovups(lanes, signs)
        for offset in range(0, width, size):
            asm.jump_if((lanes + offset).sized(size), "l", 0, asm.exit)
