"""Where a fused loop finds each operand of its expressions, and puts each result.

key of a read          operand
a number               that buffer, at the loop's index
(SCALAR, n)            a word of the task
(SAVED, n), (KEPT, n)  a value of an earlier pass, on the stack or in scratch
"lane", "count"        each lane's number; how many lanes a short step has
bytes                  those very bytes
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from ...isa import convert
from ...isa.access import Count, broadcast, gather, load_elements, most, scatter, store_elements
from ...isa.assembler import Assembler
from ...isa.operands import Gpr, Mem, Number, Variable, Vec, r11
from ...isa.spaced import load_spaced, rearrange, store_spaced
from ...isa.types import F64, POSITION
from ...isa.vector import Vectors
from ..expr.node import Expr
from ..nest import Nest, own_word
from .formula import BY_SPACING, SCALAR, SPACED, Access, FusedTask
from .passes import KEPT, Passes

if TYPE_CHECKING:
    from .code import FusedKernel

PREFETCH_BYTES = 4096  # the hardware's own prefetcher stops at the end of each page
UNROLL = 4  # a light step needs others beside it to hide its latency


class Step(NamedTuple):
    """One register's worth of elements, some steps past the index."""

    ahead: int
    elements: int | Count
    streams: bool = False
    members: Count | None = None  # of a short step's groups, in all


class Operands:
    def __init__(self, asm: Assembler, nest: Nest, spec: FusedKernel, plan: Passes, index: Gpr) -> None:
        self._asm, self._nest, self._spec, self._index = asm, nest, spec, index
        self._types, self._lanes, self._offsets = (
            spec.formula.types,
            spec.formula.step // spec.group,
            dict(spec.formula.indirect),
        )
        self._shifts = {buffer: (leader, distance) for buffer, leader, distance in spec.shifted}
        self._grouped = {Access.GROUPS: spec.group, Access.ONE_FOR_EACH_GROUP: 1, Access.ONE_GROUP: 0}
        self._saved = asm.slot(size=plan.saved * UNROLL * asm.level.vector_bytes)
        self.spare = asm.gpr()
        self.kept = asm.gpr() if plan.kept else self.spare
        self.pointers: dict[int, Gpr | Mem] = {}  # to where each buffer's index is 0

    # Addresses

    def _stride(self, buffer: int) -> Number:
        if (access := self._spec.accesses[buffer]) is Access.STRIDED:
            return own_word(len(self._types), self._spec.rank, FusedTask.STRIDES + buffer)
        spacing = BY_SPACING.index(access) if access in BY_SPACING else self._grouped[access]
        return self._types[buffer].size * spacing

    def leader(self, buffer: int) -> int:
        """The buffer whose pointer it uses."""
        return self._shifts.get(buffer, (buffer,))[0]

    def address(self, buffer: int, at: Step) -> Mem:
        """It holds until the next one is asked for."""
        if buffer in self._shifts:
            return self.address(self.leader(buffer), at) + self._shifts[buffer][1]
        asm, pointer, stride = self._asm, self.pointers[buffer], self._stride(buffer)
        ahead = at.ahead * self._lanes
        if isinstance(stride, Variable):
            asm.lea(self.spare, self._index + ahead)
            asm.imul(self.spare, stride.word)
            asm.add(self.spare, pointer)
            return self.spare + 0
        if stride > 8 or stride & stride - 1:  # more than an address can scale by
            asm.imul(self.spare, self._index, stride)
            asm.add(self.spare, pointer)
            return self.spare + ahead * stride
        if isinstance(pointer, Mem):
            asm.mov(self.spare, pointer)
            pointer = self.spare
        return pointer + self._index * stride + ahead * stride if stride else pointer + 0

    def _spacing(self, buffer: int, at: Step) -> int:
        """The stride of a whole step whose elements lie a few apart; or else 0."""
        is_spaced = self._spec.accesses[buffer] in SPACED and at.elements == self._lanes
        return stride if is_spaced and isinstance(stride := self._stride(buffer), int) else 0

    def _is_scattered(self, buffer: int) -> bool:
        """Whether each lane has an offset of its own."""
        return buffer in self._offsets and self._stride(self._offsets[buffer]) != 0

    def _first(self, buffer: int, at: Step) -> Mem:
        """The address of a step's first element, with the offset that all its lanes share."""
        if buffer not in self._offsets:
            return self.address(buffer, at)
        self._asm.mov(r11, self.address(self._offsets[buffer], at))
        self._asm.lea(self.spare, self.address(buffer, at))
        self._asm.lea(self.spare, self.spare + r11 * self._types[buffer].size)
        return self.spare + 0

    def _each(self, buffer: int, at: Step) -> Iterator[Mem]:
        """The address of each element of a scattered step. It takes two registers of the current scope."""
        asm, buffers = self._asm, (buffer, self._offsets[buffer])
        base, offsets = pointers = [asm.pointer(self.address(each, at)) for each in buffers]
        for lane in range(most(at.elements)):
            for pointer, each in zip(pointers, buffers, strict=True):
                asm.advance(pointer, self._stride(each) if lane and self._stride(each) != 8 else 0)
            own, offset = (8 * lane * (self._stride(each) == 8) for each in buffers)
            asm.mov(r11, offsets + offset)
            yield base + r11 * self._types[buffer].size + own

    def _place(self, node: Expr, at: Step) -> Mem:
        (kind, number), size = node.value, self._asm.level.vector_bytes
        if kind == KEPT:
            return self.kept + int(number) * size
        return self._saved + (int(number) * UNROLL + at.ahead * self._spec.is_across) * size

    # Values

    def load(self, at: Step, node: Expr) -> Vec | Mem:
        asm, vec, key = self._asm, Vectors(self._asm, node.type), node.value
        if isinstance(key, int):
            return (
                self._position(vec, key, at) if self._types[key] is POSITION else self._element(vec, key, at)
            )
        if isinstance(key, bytes):
            return asm.constant(key)
        if key == "lane":
            return vec.lane_numbers()
        if isinstance(key, tuple) and key[0] == SCALAR:
            first = FusedTask.STRIDES + len(self._types) + self._spec.row_rank * (len(self._types) + 1)
            return convert.operand(vec, self._nest.word(first + key[1]), node.type, vec.lanes, 0)
        if isinstance(key, tuple):
            return self._place(node, at)
        value = vec.new()
        if key == "count":
            assert isinstance(at.elements, Count)
            broadcast(asm, value, at.elements.value, node.type.size)
            return value
        assert node.op == "length"
        low = vec.new(0).sized(16)
        asm.emit(
            "vcvtsi2sd" if node.type is F64 else "vcvtsi2ss", low, low, self._nest.word(FusedTask.ROW_LENGTH)
        )
        broadcast(asm, value, low, node.type.size)
        asm.release(low)
        return value

    def _element(self, vec: Vectors, buffer: int, at: Step) -> Vec | Mem:
        asm, stored, count = self._asm, self._types[buffer], at.elements
        if self._streams_in(buffer, at):
            asm.prefetcht0(self.address(buffer, at) + PREFETCH_BYTES)
        if self._spec.accesses[buffer] in self._grouped:
            return self._in_groups(vec, buffer, at)
        if not ((spacing := self._spacing(buffer, at)) or self._is_scattered(buffer)):
            return convert.operand(vec, self._first(buffer, at), stored, count, self._stride(buffer))
        value = vec.new()
        with asm.scope():
            if self._is_scattered(buffer):
                gather(asm, value, self._each(buffer, at), stored.size, count)
            else:
                load_spaced(asm, value, self._first(buffer, at), stored.size, most(count), spacing)
        convert.widen(vec, value, value.sized(vec.lanes * stored.size), stored)
        return value

    def _streams_in(self, buffer: int, at: Step) -> bool:
        is_plain = buffer not in self._shifts and buffer not in self._offsets
        return is_plain and (buffer in self._spec.prefetches or (at.streams and self._stride(buffer) != 0))

    def _in_groups(self, vec: Vectors, buffer: int, at: Step) -> Vec | Mem:
        asm, stored, access, group = (
            self._asm,
            self._types[buffer],
            self._spec.accesses[buffer],
            self._spec.group,
        )
        source, lanes = self.address(buffer, at), range(self._lanes * group)
        if access is Access.GROUPS:
            return convert.operand(vec, source, stored, at.members or len(lanes), stored.size)
        is_one, value = access is Access.ONE_GROUP, vec.new()
        load_elements(asm, value, source, stored.size, group if is_one else at.elements, stored.size)
        rearrange(asm, value, stored.size, [lane % group if is_one else lane // group for lane in lanes])
        convert.widen(vec, value, value.sized(vec.lanes * stored.size), stored)
        return value

    def _position(self, vec: Vectors, buffer: int, at: Step) -> Vec:
        asm, value, stride = self._asm, vec.new(), self._stride(buffer)
        with asm.scope():
            asm.lea(self.spare, self.address(buffer, at))
            broadcast(asm, value, asm.slot(self.spare), vec.type.size)
            if stride == 1:
                vec.add(value, value, vec.lane_numbers())
            elif stride:
                broadcast(asm, steps := vec.new(), asm.slot(stride), vec.type.size)
                asm.emit("vpmulld" if vec.type.size == 4 else "vpmuldq", steps, steps, vec.lane_numbers())
                vec.add(value, value, steps)
        return value

    def put(self, node: Expr, at: Step, value: Vec) -> None:
        self._asm.vmovups(self._place(node, at), value)

    def store(self, buffer: int, at: Step, value: Vec) -> None:
        asm, size = self._asm, self._types[buffer].size
        if self._is_scattered(buffer):
            scatter(asm, self._each(buffer, at), value, size, at.elements)
        elif (spacing := self._spacing(buffer, at)) and asm.level.evex and size >= 4:
            store_spaced(asm, self._first(buffer, at), value, size, self._lanes, spacing)
        elif self._spec.group > 1:
            store_elements(
                asm, self.address(buffer, at), value, size, at.members or self._lanes * self._spec.group, size
            )
        elif at.streams:
            asm.vmovntps(self.address(buffer, at), value.sized(self._lanes * size))
        else:
            store_elements(asm, self._first(buffer, at), value, size, at.elements, self._stride(buffer))
