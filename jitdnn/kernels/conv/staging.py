"""What all copies in scratch have in common, and the way from staged sums to the result.

Kernels work with channels last. Between that and any other layout, a block is transposed in registers, a
square of channels x pixels at a time. The image itself is thus read and written along its rows, and the
epilogue runs there too, so that a residual in the result's own layout is read as whole vectors.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from ...isa.assembler import Assembler
from ...isa.levels import Level
from ...isa.operands import Mem
from ...isa.shuffle import interleave
from ...isa.types import Type
from ...isa.vector import Vectors
from ..expr.node import Expr
from ..nest import Cursors, at_most, fork, repeat, step
from ..target import CACHE_LINE, ceil_div, contiguous_strides
from .blocks import HEIGHT, WIDTH
from .problem import ConvProblem, Image, epilogue_of

_MOST_TAILS = 4  # sizes of a row's last square, each of which has its own code


def pitch(size: int) -> int:
    """An odd number of cache lines, so that a column of such rows spreads over all the cache's sets."""
    return (ceil_div(size, CACHE_LINE) | 1) * CACHE_LINE


def staging_bytes(level: Level, element: Type, sides: Sequence[int], channels: int) -> int:
    """For a box of pixels. A row's last square may reach past its end."""
    return (math.prod(sides) + level.vector_bytes // element.size) * pitch(channels * element.size)


def fill(asm: Assembler, start: Mem, size: int, element: Type, value: int = 0) -> None:
    """Writes whole vectors, from the address `start`."""
    width, pattern = asm.level.vector_bytes, value.to_bytes(8, "little", signed=True)[: element.size]
    with asm.scope():
        asm.vmovups(values := asm.vector(), asm.constant(pattern * (width // element.size)))
        pointer = asm.pointer(start)
        with asm.loop(ceil_div(size, width)):
            asm.vmovups(pointer + 0, values)
            asm.add(pointer, width)


@contextmanager
def in_steps(
    asm: Assembler, at: Cursors, total: Mem, size: int, strides: Sequence[int]
) -> Iterator[tuple[Cursors, Mem]]:
    """Covers a positive `total`, `size` at a time. It gives the cursors, and how much is left."""
    with asm.scope():
        at, left = fork(asm, at, strides), asm.slot(total)
        top = asm.place(asm.label("steps"))
        yield at, left
        step(asm, at, strides)
        asm.sub(left, size)
        asm.jump(top, "g")


class RowLengths(NamedTuple):
    """How many pixels a transposed row can have."""

    lengths: frozenset[int]
    are_joined: bool = False  # a plane's rows follow one another in both layouts, and so count as one

    @classmethod
    def of(cls, boxes: Collection[Sequence[int]], images: Iterable[Image]) -> RowLengths:
        widths = frozenset(box[WIDTH] for box in boxes)
        if len(widths) == 1 and all(image.strides[1] == max(widths) * image.strides[2] for image in images):
            return cls(frozenset(box[HEIGHT] * box[WIDTH] for box in boxes), True)
        return cls(widths)

    def squares(self, side: int) -> list[int]:
        """The widths that cover any row, if the widest that fits is always taken."""
        tails = {length % side for length in self.lengths} - {0}
        if len(tails) > _MOST_TAILS:
            tails = {1 << bit for bit in range(side.bit_length() - 1)}
        return [side] * (max(self.lengths) >= side) + sorted(tails, reverse=True)


def each_square(
    asm: Assembler,
    side: int,
    at: Cursors,
    images: Sequence[Image],
    sides: Sequence[Mem],
    rows: RowLengths,
    emit: Callable[[Cursors, Mem, int], None],
) -> None:
    """`sides` are the four axes, and channels. `emit` gets the channels left, and the square's pixels."""
    batch, depth, height, width, channels = sides
    batches, planes, down, along = zip(*(image.all_strides for image in images), strict=True)
    across = [side * image.channel_stride for image in images]
    with asm.scope(), ExitStack() as loops:
        length = asm.slot(width)
        if rows.are_joined:
            with asm.scope():
                asm.imul(pixels := asm.gpr(width), height)
                asm.mov(length, pixels)
        at = loops.enter_context(repeat(asm, at, batch, batches))
        at, channels_left = loops.enter_context(in_steps(asm, at, channels, side, across))
        at = loops.enter_context(repeat(asm, at, depth, planes))
        at = loops.enter_context(repeat(asm, at, 1 if rows.are_joined else height, down))
        at, pixels_left = fork(asm, at, along), asm.slot(length)
        for count in rows.squares(side):
            with asm.while_(pixels_left, "ge", count):
                emit(at, channels_left, count)
                step(asm, at, [count * stride for stride in along])
                asm.sub(pixels_left, count)


@dataclass(frozen=True)
class StagedSums:
    """A block's sums in scratch, with channels last."""

    at: int
    size: int
    image: Image
    rows: RowLengths

    @classmethod
    def of(cls, problem: ConvProblem, level: Level, at: int, boxes: Collection[Sequence[int]]) -> StagedSums:
        """`boxes` are the sizes to hold: the four axes, and channels."""
        (*sides, channels), sums = map(max, zip(*boxes, strict=True)), problem.sums
        strides = contiguous_strides(sides, pitch(channels * sums.size))
        size, rows = staging_bytes(level, sums, sides, channels), RowLengths.of(boxes, problem.results)
        return cls(at, size, Image.of(sums, sums.size, strides), rows)

    def finish_transposed(
        self, vec: Vectors, sides: Cursors, at: Cursors, results: Sequence[Image], expr: Expr | None
    ) -> None:
        """`sides` are the four axes, and channels. `at` has the address of the sums, then of `results`."""
        asm, epilogue = vec.asm, epilogue_of(expr, results).transposed()

        def finish(places: Cursors, channels_left: Mem, pixels: int) -> None:
            with asm.scope():
                source = asm.gpr(places[0])
                rows = [vec.new(source + row * self.image.strides[-1]) for row in range(vec.lanes)]
                for index, row in enumerate(interleave(asm, rows, vec.type.size)):
                    asm.vmovups(square + index * vec.bytes, row)
            channels = at_most(asm, channels_left, vec.lanes)
            epilogue.finish_memory(vec, asm.pointer(square), vec.bytes, channels, pixels, places[1:])

        with asm.scope():
            asm.comment("transpose the staged sums, and finish them")
            square = asm.slot(size=vec.lanes * vec.bytes)
            each_square(asm, vec.lanes, at, (self.image, *results), sides, self.rows, finish)
