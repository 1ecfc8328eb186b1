"""The outer loops of a kernel, which is `kernel(buffers, task, scratch)`.

`buffers` lists the operands' addresses. `task` is a record of 64-bit words that cuts this call's
box out of the whole problem: where each buffer's part starts, and how often each loop runs. Sizes
that are only in the record cost no new code.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from ..isa.access import Count
from ..isa.assembler import ARGUMENTS, Assembler
from ..isa.operands import Gpr, Mem, Number, Variable
from .symbolic import Size, are_equal, count_of, exceeds
from .target import contiguous_strides

Cursors = tuple[Mem, ...]  # a stack slot for each buffer, holding an address inside it
Distances = Sequence[Number | Mem]  # that each cursor moves

_EMPTY = -(1 << 56)  # far below any offset, and below the mark in runtime/pool_code.py


class Axis(NamedTuple):
    length: int
    strides: tuple[int, ...]  # in bytes, one for each buffer


def merge_axes(axes: Sequence[Axis]) -> list[Axis]:
    """The same walk through memory, outermost axis first, in as few axes as possible."""
    merged: list[Axis] = []
    for axis in axes:
        if merged and are_equal(merged[-1].strides, tuple(stride * axis.length for stride in axis.strides)):
            merged[-1] = Axis(merged[-1].length * axis.length, axis.strides)
        elif axis.length != 1:
            merged.append(axis)
    return merged


def with_contiguous_buffer(axes: Sequence[Axis], size: int) -> tuple[Axis, ...]:
    """With one more buffer, which has so many bytes for each point of the axes."""
    added = contiguous_strides([axis.length for axis in axes], size)
    return tuple(Axis(length, (*strides, last)) for (length, strides), last in zip(axes, added, strict=True))


def task_record(origin: Sequence[int], axes: Sequence[Axis], box: Sequence[range], *own: int) -> list[int]:
    """What `Nest` reads: each buffer's start, each axis's count and strides, and the kernel's own words."""
    starts, loops = origin, list[int]()
    for (_, strides), part in zip(axes, box, strict=True):
        if type(part) is not range or part.start:
            starts = [start + part.start * stride for start, stride in zip(starts, strides, strict=True)]
        loops += count_of(part), *strides
    return [*starts, *loops, *own]


def unless_empty(record: list[int], *parts: range) -> list[list[int]]:
    """That task, or none. If only the sizes will tell, its first word then makes the pool pass over it."""
    for count in map(count_of, parts):
        if isinstance(count, Size):
            record[0] += _EMPTY * exceeds(1, count)
        elif count <= 0:
            return []
    return [record]


def own_word(buffers: int, rank: int, index: int) -> Variable:
    """One of the kernel's own words in such a record."""
    return Variable(buffers + rank * (buffers + 1) + index)


class Nest:
    def __init__(self, asm: Assembler, buffers: int, rank: int, at_zero: Collection[int] = ()) -> None:
        """`rank` is the number of axes in the task's record. The buffers `at_zero` have no address."""
        addresses, self._task, self.scratch = ARGUMENTS[:3]
        asm.claim(self._task, self.scratch, addresses)
        self._asm, self._buffers, self._rank = asm, buffers, rank
        self._origin = tuple(asm.slot() for _ in range(buffers))
        with asm.scope():
            start = asm.gpr()
            for index, cursor in enumerate(self._origin):
                asm.mov(start, 0 if index in at_zero else addresses + 8 * index)
                asm.add(start, self._task + 8 * index)
                asm.mov(cursor, start)
        asm.release(addresses)

    def _axis(self, index: int) -> Mem:
        return self._task + 8 * (self._buffers + index * (self._buffers + 1))

    def word(self, index: int) -> Mem:
        """One of the kernel's own words in the record."""
        return own_word(self._buffers, self._rank, index).word

    def in_scratch(self, offset: Number) -> Mem:
        """A new slot with an address in scratch."""
        slot = self._asm.slot(self.scratch)
        self._asm.advance(slot, offset)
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


def product(asm: Assembler, first: Number, second: Number) -> Number | Mem:
    """It takes a slot if neither is compiled in."""
    if isinstance(second, int):
        return first * second
    if isinstance(first, int):
        return second * first
    slot = asm.slot()
    with asm.scope():
        asm.imul(register := asm.gpr(first), asm.gpr(second))
        asm.mov(slot, register)
    return slot


def fork(asm: Assembler, at: Cursors, strides: Distances) -> Cursors:
    """Cursors for an inner loop. Those that it does not move are shared with the outer one."""
    return tuple(
        cursor if stride == 0 else asm.slot(cursor) for cursor, stride in zip(at, strides, strict=True)
    )


def step(asm: Assembler, at: Sequence[Gpr | Mem], strides: Distances) -> None:
    for cursor, stride in zip(at, strides, strict=True):
        asm.advance(cursor, stride)


@contextmanager
def repeat(asm: Assembler, at: Cursors, count: Number | Mem, strides: Distances) -> Iterator[Cursors]:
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


def each_part(asm: Assembler, total: Mem, widths: Sequence[int], emit: Callable[[int | Count], None]) -> None:
    """Covers a length that the code does not know: with each width in turn, then with counts of the last."""
    *whole, narrowest = widths
    with asm.scope():
        left = asm.slot(total)
        for width in whole:
            with asm.while_(left, "ge", width):
                emit(width)
                asm.sub(left, width)
        with asm.while_(left, "g", 0):
            emit(Count(asm, left, narrowest) if narrowest > 1 else 1)
            asm.sub(left, narrowest)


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


def at_most(asm: Assembler, value: Mem, most: Number) -> Mem:
    """A new slot with the smaller of the two."""
    slot = asm.slot()
    with asm.scope():
        count = asm.gpr(most)
        asm.cmp(count, value)
        asm.cmovg(count, value)
        asm.mov(slot, count)
    return slot


class Span:
    """An axis that may be cut into blocks, such as K into blocks of KC.

    Every block but the last is a multiple of whatever step it is walked in. So if the axis's length is
    compiled in, the last, short step is too; if not, that step gets a `Count`.
    """

    def __init__(self, asm: Assembler, total: Number | Mem, block: Number | None = None) -> None:
        is_known = isinstance(total, int) and isinstance(block, int)
        is_cut = block is not None and not (is_known and block >= total)  # type: ignore[operator]
        self._asm, self._total, self._block = asm, total, block if is_cut and block else total
        self._left = asm.slot() if is_cut else None

    @property
    def is_known(self) -> bool:
        return isinstance(self._total, int)

    @property
    def total(self) -> int:
        assert isinstance(self._total, int)
        return self._total

    @property
    def block(self) -> int:
        assert isinstance(self._block, int)
        return self._block

    @property
    def is_cut(self) -> bool:
        return self._left is not None

    @property
    def last(self) -> int:
        """The length of the last block."""
        return (self.total - 1) % self.block + 1 if self.total else 0

    def length(self) -> Number | Mem:
        """Of the current block."""
        if self._left is None:
            return self._total
        assert not isinstance(self._block, Mem)
        return at_most(self._asm, self._left, self._block)

    def less(self, done: int) -> Span:
        """What remains of the current block after its start."""
        if isinstance(length := self.length(), int):
            return Span(self._asm, length - done)
        self._asm.advance(rest := self._asm.slot(length), -done)
        return Span(self._asm, rest)

    @contextmanager
    def blocks(self, at: Cursors, strides: Distances) -> Iterator[Cursors]:
        """Runs the block of code for each block of the axis. `strides` lead from one to the next."""
        asm = self._asm
        if self._left is None:
            yield at
            return
        with asm.scope():
            at = fork(asm, at, strides)
            asm.copy(self._left, self._total)
            with asm.while_(self._left, "g", 0):
                yield at
                step(asm, at, strides)
                assert not isinstance(self._block, Mem)
                asm.advance(self._left, self._block * -1)

    def if_first(self, emit: Callable[[], None]) -> None:
        with self._asm.scope() if self._left is None else self._asm.when(self._left, "e", self._total):
            emit()

    def unless_first(self, emit: Callable[[], None]) -> None:
        if self._left is not None:
            with self._asm.when(self._left, "ne", self._total):
                emit()

    def unless_last(self, emit: Callable[[], None]) -> None:
        if self._left is not None:
            with self._asm.when(self._left, "g", self._block):
                emit()

    def if_last(self, emit: Callable[[], None]) -> None:
        with self._asm.scope() if self._left is None else self._asm.when(self._left, "le", self._block):
            emit()

    def walk(self, size: int, emit: Callable[[int | Count], None], grain: int | None = None) -> None:
        """Covers the current block with `emit(size)` in a loop, and `emit(rest)` at the axis's end.

        A rest that is not known is covered a `grain` at a time. Both are then powers of two.
        """
        asm = self._asm
        if not self.is_known:
            self._walk_any_length(size, grain or size, emit)
            return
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

    def _walk_any_length(self, size: int, grain: int, emit: Callable[[int | Count], None]) -> None:
        asm = self._asm
        assert size.bit_count() == grain.bit_count() == 1
        with asm.scope():
            left, steps = asm.slot(self.length()), asm.slot()
            for each in dict.fromkeys([size, grain]):
                with asm.scope():
                    count = asm.gpr(left)
                    asm.shr(count, each.bit_length() - 1)
                    asm.mov(steps, count)
                asm.and_(left, each - 1)
                with asm.when(steps, "g", 0), asm.loop(steps):
                    emit(each)
            if grain > 1:
                with asm.when(left, "g", 0):
                    emit(Count(asm, left, grain))
