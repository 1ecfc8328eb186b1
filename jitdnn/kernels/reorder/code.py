"""target = convert(source), for one box.

    for each point of the task's axes
      for each step *down*, along which the source is dense
        for each step *across*, along which the target is dense
          move a square

Only the two innermost loops are particular to a box, and they are its *body*. A kernel has one for each
kind of box, and the task says which to run. Its buffers are the source and the target.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from ...isa.assembler import Assembler
from ...isa.levels import Level
from ...isa.operands import Gpr, Mem, Vec
from ...isa.program import Program
from ...isa.types import F32, Type
from ...isa.vector import Vectors
from ..nest import Cursors, Nest
from .clear import Pattern, clear
from .square import Square, move

_MOST_UNROLLED_ROWS = 8
_AHEAD = 4  # steps, for prefetches


class Word(IntEnum):
    BODY = 0
    DOWN = 1  # the length of that axis


class Steps(NamedTuple):
    """An axis that is walked several indices at a time."""

    size: int
    strides: tuple[int, ...]  # of one step
    tail: int = 0  # indices in a last, short step


class Line(NamedTuple):
    """One step down."""

    square: Square | None
    repeats: int  # of such squares, side by side
    strides: tuple[int, ...]
    last: Square | None  # after them
    zeros: tuple[tuple[int, int], ...]  # further runs of the target to clear: start and size

    @property
    def squares(self) -> list[Square]:
        return [square for square in (self.square, self.last) if square]


@dataclass(frozen=True)
class Body:
    down: Steps
    line: Line | Pattern | None  # None if the axis is shorter than a step
    tail: Line | None = None


@dataclass(frozen=True)
class Schedule:
    name: str
    level: Level
    types: tuple[Type, Type]
    bodies: tuple[Body, ...]
    rank: int
    is_far: bool  # the arrays are larger than the caches


def generate(plan: Schedule) -> Program:
    types = "_to_".join(dict.fromkeys(element.name for element in plan.types))
    asm = Assembler(plan.level, f"{plan.name}_{plan.level.name}_{types}")
    nest, zeros = Nest(asm, 2, plan.rank), Vectors(asm, F32).new(0)
    with nest.axes() as at:
        for index, body in enumerate(plan.bodies):
            with asm.when(nest.word(Word.BODY), "e", index):
                _Walker(asm, plan, at, zeros).walk(body, nest.word(Word.DOWN))
    return asm.finish()


class _Walker:
    def __init__(self, asm: Assembler, plan: Schedule, at: Cursors, zeros: Vec) -> None:
        self.asm, self.plan, self.zeros = asm, plan, zeros
        self.source, self.target = map(asm.gpr, at)

    def walk(self, body: Body, length: Mem) -> None:
        asm, down = self.asm, body.down
        left = asm.gpr(length)
        if body.line is not None:
            with asm.while_(left, "ge", down.size):
                if isinstance(body.line, Pattern):
                    asm.comment(body.line.mode(asm.level).value)
                    body.line.write(asm, self.target + 0, self.zeros)
                else:
                    self._line(body.line, down)
                self._advance(self.source, self.target, down.strides)
                asm.sub(left, down.size)
        if body.tail:
            with asm.when(left, "g", 0):
                self._line(body.tail, down)

    def _advance(self, source: Gpr, target: Gpr, strides: tuple[int, ...]) -> None:
        self.asm.advance(source, strides[0])
        self.asm.advance(target, strides[1])

    def _line(self, line: Line, down: Steps) -> None:
        asm, square = self.asm, line.square
        with asm.scope():
            source, target, done = self.source, self.target, line.repeats
            if square and line.repeats > max(1, _MOST_UNROLLED_ROWS // square.height):
                source, target, done = asm.gpr(source), asm.gpr(target), 0
                with asm.loop(line.repeats):
                    self._move(square, source + 0, target + 0, down)
                    self._advance(source, target, line.strides)
            for index in range(done + 1):
                if next_square := square if index < done else line.last:
                    places = source + index * line.strides[0], target + index * line.strides[1]
                    self._move(next_square, *places, down)
        for start, size in line.zeros:
            clear(asm, self.target + start, size, self.zeros)

    def _move(self, square: Square, source: Mem, target: Mem, down: Steps) -> None:
        asm = self.asm
        asm.comment(f"{len(square.rows)} x {len(square.columns)}")
        move(asm, square, source, target)
