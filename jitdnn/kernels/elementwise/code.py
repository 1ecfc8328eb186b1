"""out[i] = f(inputs[i]) along one row, at every point of the task's axes.

The function only ever sees a whole step of elements that lie side by side. A repeated operand is
spread over a stack slot, a strided one goes through scratch, and the short steps at the ends of a
row are padded with zeros. So a value's result cannot depend on where it is.

    task's own words: the row's length; whether to stream; each operand's stride along the row
    row:              a short step up to `out`'s alignment, whole steps, a short step

Registers: an index, a limit, a count, and the first few operands' pointers; the rest are on the stack.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from ...isa import counted
from ...isa.access import broadcast, store_bytes
from ...isa.assembler import Assembler
from ...isa.floats import floats
from ...isa.lanes import Load, Types
from ...isa.levels import Level
from ...isa.operands import Gpr, Mem, Vec
from ...isa.program import Program
from ...isa.types import Type
from ..nest import Cursors, Nest
from ..target import CACHE_LINE
from .functions import Function

STAGED_ELEMENTS = 128  # the longest row that may have a strided operand

_LENGTH, _STREAMS, _STRIDES = range(3)
_POINTER_REGISTERS = 4
_ALIGN_FROM_STEPS = 16  # in a shorter row, the extra step costs more than stores that cross cache lines
_PREFETCH_BYTES = 4096
_LEAST_STREAMED_BYTES = 16


class Access(Enum):
    """How an operand lies along the row."""

    DENSE = "contiguous"
    REPEATED = "repeated"
    STRIDED = "strided"

    @classmethod
    def of(cls, element: Type, stride: int) -> "Access":
        return cls.DENSE if stride == element.size else cls.STRIDED if stride else cls.REPEATED


@dataclass(frozen=True)
class Loop:
    """Everything that the code depends on. No length or stride is among it."""

    level: Level
    function: Function
    types: Types
    accesses: tuple[Access, ...]  # the inputs', then the result's
    rank: int

    @property
    def lanes(self) -> Type:
        return self.function.lanes(self.level, self.types)

    @property
    def step(self) -> int:
        return self.types.step(self.level, self.lanes)

    @property
    def can_stream(self) -> bool:
        return (
            self.step * self.types.out.size >= _LEAST_STREAMED_BYTES and Access.STRIDED not in self.accesses
        )

    @property
    def name(self) -> str:
        types = (
            dict.fromkeys(self.types.inputs) if self.types.are_alike else (*self.types.inputs, self.types.out)
        )
        return "_".join([self.function.name, *map(str, types), self.level.name])


def generate(loop: Loop) -> Program:
    asm = Assembler(loop.level, loop.name)
    nest = Nest(asm, len(loop.accesses), loop.rank)
    with nest.axes() as at:
        _Row(asm, loop, nest, at).write()
    with asm.when(nest.word(_STREAMS), "ne", 0):
        asm.sfence()
    return asm.finish()


class _Row:
    def __init__(self, asm: Assembler, loop: Loop, nest: Nest, at: Cursors) -> None:
        self.asm, self.loop, self.nest, self.at = asm, loop, nest, at
        self.sizes = [element.size for element in (*loop.types.inputs, loop.types.out)]
        self.out = len(self.sizes) - 1
        self.step_bytes = loop.step * loop.types.out.size
        self.length = nest.word(_LENGTH)
        self.index, self.limit, self.count, self.spare = (asm.gpr() for _ in range(4))
        self.pointers: dict[int, Gpr | Mem] = {}  # of the operands that move with the index
        self.rooms = [asm.slot(size=loop.level.vector_bytes) for _ in loop.types.inputs]

    def write(self) -> None:
        asm = self.asm
        for operand in reversed(range(len(self.sizes))):
            self._open(operand)
        asm.mov(self.index, 0)
        self._count_to_alignment()
        whole_steps = asm.label("whole")
        asm.jump_if(self.count, "e", 0, whole_steps)
        short_step = asm.place(asm.label("short"))
        self._short_step()
        asm.place(whole_steps)
        self._whole_steps()
        asm.mov(self.count, self.length)
        asm.sub(self.count, self.index)
        asm.jump(short_step, "nz")
        if self.loop.accesses[self.out] is Access.STRIDED:
            self._stage(self.out)

    # Operands

    def _open(self, operand: int) -> None:
        asm, access = self.asm, self.loop.accesses[operand]
        if access is Access.REPEATED:
            with asm.scope():
                register = asm.vector()
                broadcast(asm, register, asm.gpr(self.at[operand]) + 0, self.sizes[operand])
                asm.vmovups(self.rooms[operand], register)
            return
        if access is Access.DENSE:
            asm.mov(self.spare, self.at[operand])
        else:
            if operand != self.out:
                self._stage(operand)
            asm.lea(self.spare, self._stage_of(operand))
        keep = asm.gpr if len(self.pointers) < _POINTER_REGISTERS else asm.slot
        self.pointers[operand] = keep(self.spare)

    def _stage_of(self, operand: int) -> Mem:
        return self.nest.scratch + 8 * STAGED_ELEMENTS * operand

    def _stage(self, operand: int) -> None:
        """Copies the row of an input to scratch, or that of the result from there."""
        size, stride = self.sizes[operand], self.nest.word(_STRIDES + operand)
        self.asm.mov(self.spare, self.at[operand])
        if operand == self.out:
            counted.copy_elements(
                self.asm, self.spare + 0, self._stage_of(operand), size, self.length, (stride, size)
            )
        else:
            counted.copy_elements(
                self.asm, self._stage_of(operand), self.spare + 0, size, self.length, (size, stride)
            )

    def _address(self, operand: int) -> Mem:
        """Of the elements at the index. It holds until the next one is asked for."""
        if operand not in self.pointers:
            return self.rooms[operand]
        pointer = self.pointers[operand]
        if isinstance(pointer, Mem):
            self.asm.mov(self.spare, pointer)
            pointer = self.spare
        return pointer + self.index * self.sizes[operand]

    @property
    def _moving_inputs(self) -> list[int]:
        return [operand for operand in self.pointers if operand != self.out]

    # Steps

    def _count_to_alignment(self) -> None:
        asm = self.asm
        asm.mov(self.count, 0)
        with asm.when(self.length, "ge", _ALIGN_FROM_STEPS * self.loop.step):
            asm.sub(self.count, self.pointers[self.out])
            asm.and_(self.count, self.step_bytes - 1)
            asm.shr(self.count, self.sizes[self.out].bit_length() - 1)

    def _short_step(self) -> None:
        asm = self.asm
        asm.comment("a short step")
        for operand in self._moving_inputs:
            counted.pad_elements(
                asm, self.rooms[operand], self._address(operand), self.sizes[operand], self.count
            )
        with asm.scope():
            result = self._compute(self.rooms.__getitem__)
            counted.store_counted(asm, self._address(self.out), result, self.sizes[self.out], self.count)
        asm.add(self.index, self.count)

    def _whole_steps(self) -> None:
        asm, step = self.asm, self.loop.step
        asm.mov(self.limit, self.length)
        asm.sub(self.limit, step)
        if self.loop.can_stream:
            with asm.when(self.nest.word(_STREAMS), "ne", 0):
                asm.lea(self.count, self._address(self.out))
                asm.and_(self.count, self.step_bytes - 1)  # not 0 if even the elements are misaligned
                with asm.when(self.count, "e", 0), asm.while_(self.index, "le", self.limit):
                    asm.comment(f"{step} elements, stored past the caches")
                    for operand in self._moving_inputs:
                        for line in range(0, step * self.sizes[operand], CACHE_LINE):
                            asm.prefetcht0(self._address(operand) + (_PREFETCH_BYTES + line))
                    result = self._compute(self._address)
                    asm.vmovntps(self._address(self.out), result)
                    asm.add(self.index, step)
        with asm.while_(self.index, "le", self.limit):
            asm.comment(f"{step} elements")
            result = self._compute(self._address)
            store_bytes(asm, self._address(self.out), result, self.step_bytes)
            asm.add(self.index, step)

    def _compute(self, address: Callable[[int], Mem]) -> Vec:
        function, types, vec = self.loop.function, self.loop.types, floats(self.asm, self.loop.lanes)

        def compute(load: Load) -> Vec:
            def load_flushed(operand: int) -> Vec:
                value = load(operand)
                vec.flush(value, types.promoted)
                return value

            return function.compute(vec, load_flushed if function.ftz else load, types.out)

        result = types.transform(vec, address, compute)
        if function.ftz and not types.out.integer:
            floats(self.asm, types.out).flush(result.sized(vec.bytes), types.out)
        return result
