"""target = convert(source), for one box.

    for each point of the task's axes
      for each step *down*, along which the source is dense
        for each step *across*, along which the target is dense
          move a square

Only the two innermost loops are particular to a box, and they are its *body*. A kernel has one for each
kind of box, and the task says which to run. Its buffers are the source and the target.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

from ...isa.assembler import Assembler
from ...isa.levels import Level
from ...isa.operands import Gpr, Mem, Vec
from ...isa.program import Program
from ...isa.types import F32, Type
from ...isa.vector import Vectors
from ..nest import Nest
from ..target import CACHE_LINE
from .clear import ZeroPattern, clear
from .square import Square, move

_MOST_UNROLLED_ROWS = 8
_STEPS_AHEAD, _BYTES_AHEAD = 2, 2048  # the least distance of a prefetch


class ReorderTask(IntEnum):
    BODY = 0  # an index into the kernel's `bodies`
    DOWN = 1  # the length of that axis


class SteppedAxis(NamedTuple):
    """An axis that is walked several indices at a time."""

    size: int
    strides: tuple[int, ...]  # of one step
    tail: int = 0  # indices in a last, short step


class SquareRow(NamedTuple):
    """One step down: the squares that lie across."""

    square: Square | None
    repeats: int  # of such squares, side by side
    strides: tuple[int, ...]
    last: Square | None  # after them
    zeros: tuple[tuple[int, int], ...]  # further ranges of the target to clear: start and size

    @property
    def squares(self) -> list[Square]:
        return [square for square in (self.square, self.last) if square]

    def fills_cache_lines(self, down: SteppedAxis) -> bool:
        """Whether it writes whole ones, given that it starts on one."""
        if down.strides[1] % CACHE_LINE or not self.squares or any(size for _, size in self.zeros):
            return False
        stores = [store for square in self.squares for store in square.stores()]
        if not self.square or self.strides[1] >= CACHE_LINE:
            is_even = not self.square or self.strides[1] % CACHE_LINE == 0
            return is_even and all(size == CACHE_LINE and place % size == 0 for _, size, place in stores)
        return (
            not self.last
            and CACHE_LINE % self.strides[1] == self.repeats * self.strides[1] % CACHE_LINE == 0
            and all(size == self.strides[1] and place % CACHE_LINE == 0 for _, size, place in stores)
        )


@dataclass(frozen=True)
class InnerLoops:
    down: SteppedAxis
    line: SquareRow | ZeroPattern | None  # None if the axis is shorter than a step
    tail: SquareRow | None = None


@dataclass(frozen=True)
class ReorderKernel:
    name: str
    level: Level
    types: tuple[Type, Type]
    bodies: tuple[InnerLoops, ...]
    rank: int
    is_far: bool  # the arrays are larger than the caches
    leaves_l2: bool  # so a transpose, whose rows are too many streams for the hardware, prefetches them

    def generate(self) -> Program:
        types = "_to_".join(dict.fromkeys(element.name for element in self.types))
        asm = Assembler(self.level, f"{self.name}_{self.level.name}_{types}")
        nest, zeros = Nest(asm, 2, self.rank), Vectors(asm, F32).new(0)
        with nest.axes() as at:
            for index, body in enumerate(self.bodies):
                with asm.when(nest.word(ReorderTask.BODY), "e", index):
                    left = asm.gpr(nest.word(ReorderTask.DOWN))
                    _ReorderWriter(asm, body, self, zeros, *map(asm.gpr, at)).walk(left)
        if self.is_far:
            asm.sfence()
        return asm.finish()


@dataclass
class _ReorderWriter:
    asm: Assembler
    body: InnerLoops
    kernel: ReorderKernel
    zeros: Vec
    source: Gpr
    target: Gpr

    def walk(self, left: Gpr) -> None:
        asm, line = self.asm, self.body.line
        if self.kernel.is_far and isinstance(line, SquareRow) and line.fills_cache_lines(self.body.down):
            with asm.scope():
                asm.and_(misalignment := asm.gpr(self.target), CACHE_LINE - 1)
                with asm.when(misalignment, "e", 0), self._steps_down(left):
                    self._stream(line)
        if isinstance(line, ZeroPattern):
            with self._steps_down(left):
                asm.comment(line.mode(asm.level).value)
                line.write(asm, self.target + 0, self.zeros)
        elif line:
            with self._steps_down(left):
                self._line(line)
        if self.body.tail:
            with asm.when(left, "g", 0):
                self._line(self.body.tail)

    @contextmanager
    def _steps_down(self, left: Gpr) -> Iterator[None]:
        down = self.body.down
        with self.asm.while_(left, "ge", down.size):
            yield
            self.asm.advance(self.source, down.strides[0])
            self.asm.advance(self.target, down.strides[1])
            self.asm.sub(left, down.size)

    def _across(self, line: SquareRow, together: int, emit: Callable[[Square, Mem, Mem], None]) -> None:
        """Calls `emit` at each square, or at each few that go together."""
        asm, square, count = self.asm, line.square, line.repeats // together
        reading, writing = (together * stride for stride in line.strides)
        if square and count > 1 and line.repeats * square.height > _MOST_UNROLLED_ROWS:
            with asm.scope():
                source, target = asm.gpr(self.source), asm.gpr(self.target)
                with asm.loop(count):
                    emit(square, source + 0, target + 0)
                    asm.advance(source, reading)
                    asm.advance(target, writing)
        elif square:
            for index in range(count):
                emit(square, self.source + index * reading, self.target + index * writing)
        if line.last:
            emit(line.last, self.source + count * reading, self.target + count * writing)

    def _line(self, line: SquareRow) -> None:
        def emit(square: Square, source: Mem, target: Mem) -> None:
            self.asm.comment(f"{len(square.rows)} x {len(square.columns)}")
            if self.kernel.is_far or (self.kernel.leaves_l2 and square.height > 1):
                self._prefetch_rows(square, source)
            if self.kernel.is_far:
                for start in {place - place % CACHE_LINE for _, _, place in square.stores()}:
                    self.asm.prefetchw(target + (start + self._ahead(square, 1) // 2))
            move(self.asm, square, source, target)

        self._across(line, 1, emit)
        for start, size in line.zeros:
            clear(self.asm, self.target + start, size, self.zeros)

    def _stream(self, line: SquareRow) -> None:
        """Stores past the caches, which needs whole cache lines. Narrow squares put theirs together first."""
        asm, width = self.asm, self.asm.level.vector_bytes
        together = max(1, CACHE_LINE // line.strides[1]) if line.square else 1

        def emit(square: Square, source: Mem, target: Mem) -> None:
            asm.comment(f"{together} of {len(square.rows)} x {len(square.columns)}, stored past the caches")
            if together == 1:
                self._prefetch_rows(square, source)
                move(asm, square, source, target, streams=True)
                return
            starts = square.columns[:: 1 if square.height > 1 else len(square.columns)]
            with asm.scope():
                room, value = asm.slot(size=len(starts) * CACHE_LINE), asm.vector()
                staged = replace(square, columns=tuple(range(0, len(starts) * CACHE_LINE, CACHE_LINE)))
                for index in range(together):
                    at = source + index * line.strides[0]
                    self._prefetch_rows(square, at)
                    move(asm, staged if square.height > 1 else square, at, room + index * line.strides[1])
                for index, start in enumerate(starts):
                    for part in range(0, CACHE_LINE, width):
                        asm.vmovups(value, room + (index * CACHE_LINE + part))
                        asm.vmovntps(target + (start + part), value)

        self._across(line, together, emit)

    def _ahead(self, square: Square, buffer: int) -> int:
        """A transpose has many streams, so each needs only a short distance."""
        stride = self.body.down.strides[buffer]
        return stride * max(_STEPS_AHEAD, _BYTES_AHEAD // square.height // max(1, abs(stride)))

    def _prefetch_rows(self, square: Square, source: Mem) -> None:
        for start in {row - row % CACHE_LINE for row in square.rows if isinstance(row, int)}:
            self.asm.prefetcht1(source + (start + self._ahead(square, 0)))
