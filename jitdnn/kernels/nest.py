"""The outer loops of a kernel, which is `kernel(buffers, task, scratch)`.

`buffers` lists the operands' addresses. `task` is a record of 64-bit words that cuts this call's
box out of the whole problem: where each buffer's part starts, and how often each loop runs. Sizes
that are only in the record cost no new code.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from ..isa.assembler import ARGUMENTS, Assembler
from ..isa.operands import Gpr, Mem

Cursors = tuple[Mem, ...]  # a stack slot for each buffer, holding an address inside it
Strides = Sequence[int | Mem]


@dataclass(frozen=True)
class Axis:
    length: int
    strides: tuple[int, ...]  # in bytes, one for each buffer


def merge_axes(axes: Sequence[Axis]) -> list[Axis]:
    """The same walk through memory, outermost axis first, in as few axes as possible."""
    merged: list[Axis] = []
    for axis in axes:
        if merged and merged[-1].strides == tuple(stride * axis.length for stride in axis.strides):
            merged[-1] = Axis(merged[-1].length * axis.length, axis.strides)
        elif axis.length != 1:
            merged.append(axis)
    return merged


def task_record(origin: Sequence[int], axes: Sequence[Axis], box: Sequence[range], *own: int) -> list[int]:
    """What `Nest` reads: each buffer's start, each axis's count and strides, and the kernel's own words."""
    starts, loops = list(origin), []
    for axis, part in zip(axes, box, strict=True):
        starts = [start + part.start * stride for start, stride in zip(starts, axis.strides, strict=True)]
        loops += [len(part), *axis.strides]
    return [*starts, *loops, *own]


class Nest:
    def __init__(self, asm: Assembler, buffers: int, rank: int) -> None:
        """`rank` is the number of axes in the task's record."""
        addresses, self._task, self.scratch = ARGUMENTS[:3]
        asm.claim(self._task, self.scratch, addresses)
        self._asm, self._buffers, self._rank = asm, buffers, rank
        self._origin = tuple(asm.slot() for _ in range(buffers))
        with asm.scope():
            start = asm.gpr()
            for index, cursor in enumerate(self._origin):
                asm.mov(start, addresses + 8 * index)
                asm.add(start, self._task + 8 * index)
                asm.mov(cursor, start)
        asm.release(addresses)

    def _axis(self, index: int) -> Mem:
        return self._task + 8 * (self._buffers + index * (self._buffers + 1))

    def word(self, index: int) -> Mem:
        """One of the kernel's own words in the record."""
        return self._axis(self._rank) + 8 * index

    def in_scratch(self, offset: int) -> Mem:
        """A new slot with an address in scratch."""
        slot = self._asm.slot()
        with self._asm.scope():
            self._asm.mov(slot, self._asm.pointer(self.scratch + offset))
        return slot

    @contextmanager
    def axes(self) -> Iterator[Cursors]:
        """Runs the block at every point of the record's axes."""
        with ExitStack() as loops:
            at = self._origin
            for index in range(self._rank):
                count = self._axis(index)
                strides = [count + 8 * (1 + buffer) for buffer in range(self._buffers)]
                at = loops.enter_context(repeat(self._asm, at, count, strides))
            yield at


def fork(asm: Assembler, at: Cursors, strides: Strides) -> Cursors:
    """Cursors for an inner loop. Those that it does not move are shared with the outer one."""
    return tuple(
        cursor if stride == 0 else asm.slot(cursor) for cursor, stride in zip(at, strides, strict=True)
    )


def step(asm: Assembler, at: Cursors, strides: Strides) -> None:
    for cursor, stride in zip(at, strides, strict=True):
        asm.advance(cursor, stride)


@contextmanager
def repeat(asm: Assembler, at: Cursors, count: int | Mem, strides: Strides) -> Iterator[Cursors]:
    with asm.scope():
        inner = fork(asm, at, strides)
        with asm.loop(count, inner=False):
            yield inner
            step(asm, inner, strides)


def each_width(asm: Assembler, columns: Mem, width: int, n: int, emit: Callable[[int], None]) -> None:
    """Covers `columns` of the N with `emit(width)`, and `emit(n % width)` if they reach the edge."""
    with asm.scope():
        if n <= width:
            emit(n)
            return
        left = asm.slot(columns)
        with asm.while_(left, "ge", width):
            emit(width)
            asm.sub(left, width)
        if n % width:
            with asm.when(left, "g", 0):
                emit(n % width)


def each_count(
    asm: Assembler, left: Mem | Gpr, totals: Iterable[int], most: int, emit: Callable[[int], None]
) -> None:
    """Runs `emit(min(left, most))`, where `left` began as one of `totals` and has gone down by `most`s."""
    counts = {count for total in totals for count in (min(total, most), total % most) if count}
    *rest, largest = sorted(counts) or [most]
    done = asm.label("done")
    for count in rest:
        with asm.when(left, "e", count):
            emit(count)
            asm.jump(done)
    with asm.scope():
        emit(largest)
    asm.place(done)


def at_most(asm: Assembler, value: Mem, most: int) -> Mem:
    """A new slot with the smaller of the two."""
    slot = asm.slot()
    with asm.scope():
        count = asm.gpr(most)
        asm.cmp(count, value)
        asm.cmovg(count, value)
        asm.mov(slot, count)
    return slot


class Span:
    """An axis of known length that is cut into blocks at run time, such as K into blocks of KC.

    Every block but the last is a multiple of whatever step it is walked in, so the size of the last,
    short step is known when the code is written.
    """

    def __init__(self, asm: Assembler, total: int, block: int | None = None) -> None:
        self._asm, self.total = asm, total
        self.block = total if block is None else min(block, total)
        self._left = asm.slot() if self.block < total else None

    @property
    def is_cut(self) -> bool:
        return self._left is not None

    @property
    def last(self) -> int:
        """The length of the last block."""
        return (self.total - 1) % self.block + 1 if self.total else 0

    def length(self) -> int | Mem:
        """Of the current block."""
        return self.total if self._left is None else at_most(self._asm, self._left, self.block)

    @contextmanager
    def blocks(self, at: Cursors, strides: Strides) -> Iterator[Cursors]:
        """Runs the block of code for each block of the axis. `strides` lead from one to the next."""
        asm = self._asm
        if self._left is None:
            yield at
            return
        with asm.scope():
            at = fork(asm, at, strides)
            asm.copy(self._left, self.total)
            with asm.while_(self._left, "g", 0):
                yield at
                step(asm, at, strides)
                asm.advance(self._left, -self.block)

    def unless_first(self, emit: Callable[[], None]) -> None:
        if self._left is not None:
            with self._asm.when(self._left, "ne", self.total):
                emit()

    def unless_last(self, emit: Callable[[], None]) -> None:
        if self._left is not None:
            with self._asm.when(self._left, "g", self.block):
                emit()

    def if_last(self, emit: Callable[[], None]) -> None:
        with self._asm.scope() if self._left is None else self._asm.when(self._left, "le", self.block):
            emit()

    def walk(self, size: int, emit: Callable[[int], None]) -> None:
        """Covers the current block with `emit(size)` in a loop, and `emit(rest)` at the axis's end."""
        asm = self._asm
        whole, rest = divmod(self.total, size)
        if self._left is not None:
            assert self.block % size == 0
            with asm.scope():
                steps = asm.gpr(self.block // size)
                self.if_last(lambda: asm.mov(steps, self.last // size))
                with asm.when(steps, "g", 0), asm.loop(steps):
                    emit(size)
        elif whole:
            with asm.loop(whole):
                emit(size)
        if rest:
            self.if_last(lambda: emit(rest))
