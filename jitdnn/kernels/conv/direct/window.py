"""The input that a block of outputs reads, as the tile needs it: padded, channels last, in the unit's type.

Along each axis the copy holds every pixel from the first one read to the last. Where a stride or a
dilation would leave most of those unread, it holds instead one segment for each tap, with just the pixel
that each output reads with it. Either way, both outputs and taps are a constant distance apart.

    window[segment of each axis, image, z, y, x, channel]
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

from ....isa.access import load_elements, store_bytes
from ....isa.assembler import Assembler
from ....isa.blocks import rule
from ....isa.dot import DotUnit
from ....isa.operands import Mem
from ....isa.shuffle import interleave
from ...epilogue import Matrix
from ...nest import Cursors, Span, at_most, each_count, fork, repeat, step
from ...stage import stage_rows
from ...target import CACHE_LINE, ceil_div, round_up
from ..problem import Extent, Image
from ..staging import each_square

_MOST_GATHERED = 6  # channels that are quicker to load one by one than to transpose
_PIXELS_AT_ONCE = 16  # of a row that is dense on both sides


class Side(NamedTuple):
    """One axis of the copy. Position p of segment s holds the input at `first + s * gap + p * step`."""

    segments: int
    gap: int
    length: int
    step: int
    per_output: int  # positions

    @classmethod
    def of(cls, axis: Extent, outputs: int, by_tap: bool | None = None) -> Side:
        if by_tap or (by_tap is None and axis.taps * outputs < max(axis.span(outputs), axis.stride)):
            return cls(axis.taps, axis.dilation, outputs, axis.stride, 1)
        return cls(1, axis.dilation, round_up(axis.span(outputs), axis.stride), 1, axis.stride)


@dataclass(frozen=True)
class Window:
    unit: DotUnit
    x: Image
    sides: tuple[Side, ...]  # images, depth, height and width
    pitch: int  # bytes of one pixel
    padding: int | None  # what stands for a pixel outside the image, if any is read
    widths: frozenset[int] = frozenset()  # how many pixels of a row can lie inside the image

    def _stride(self, index: int) -> int:
        lengths = [*(side.segments for side in self.sides), *(side.length for side in self.sides)]
        return math.prod(lengths[index + 1 :]) * self.pitch

    @property
    def size(self) -> int:
        return round_up(self._stride(-1), CACHE_LINE)

    @property
    def strides(self) -> list[int]:
        """From one position to the next."""
        return [self._stride(len(self.sides) + axis) for axis in range(len(self.sides))]

    @property
    def output_strides(self) -> list[int]:
        return [side.per_output * stride for side, stride in zip(self.sides, self.strides, strict=True)]

    @property
    def tap_strides(self) -> list[int]:
        return [
            self._stride(axis) if side.segments > 1 else side.gap * self.strides[axis]
            for axis, side in enumerate(self.sides)
        ]

    def stage(self, asm: Assembler, at: Cursors, firsts: Cursors, limits: Cursors, channels: Span) -> None:
        """`at` has the address of the first input, which may lie outside the image, and that of the copy.

        `firsts` are that input's coordinates, and `limits` the image's sides.
        """
        asm.comment(f"stage the window as {self.unit.a_type}")
        if self.padding is not None:
            self._fill(asm, at[1], self.size)
        with asm.scope(), ExitStack() as loops:
            counts = []
            for axis, side in enumerate(self.sides):
                strides = [side.gap * self.x.all_strides[axis], self._stride(axis), side.gap]
                *places, first = loops.enter_context(repeat(asm, (*at, firsts[axis]), side.segments, strides))
                at = tuple(map(asm.slot, places))
                counts.append(self._clip(asm, axis, at, first, limits[axis]))
                loops.enter_context(asm.when(counts[-1], "g", 0))
            if self.x.channels_are_dense or channels.total <= _MOST_GATHERED:
                for axis, count in enumerate(counts[:-1]):
                    at = loops.enter_context(repeat(asm, at, count, self._steps(axis)))
                self._copy_row(asm, at, counts[-1], channels)
            else:
                self._transpose(asm, at, counts, channels)

    def _steps(self, axis: int) -> list[int]:
        """From one position to the next, in the image and in the copy."""
        return [self.sides[axis].step * self.x.all_strides[axis], self.strides[axis]]

    def _fill(self, asm: Assembler, target: Mem, size: int) -> None:
        width, element = asm.level.vector_bytes, self.unit.a_type.size
        pattern = (self.padding or 0).to_bytes(8, "little", signed=True)[:element]
        with asm.scope():
            asm.vmovups(value := asm.vector(), asm.constant(pattern * (width // element)))
            pointer = asm.gpr(target)
            with asm.loop(ceil_div(size, width)):
                asm.vmovups(pointer + 0, value)
                asm.add(pointer, width)

    def _clip(self, asm: Assembler, axis: int, at: Cursors, first: Mem, limit: Mem) -> Mem:
        """Moves `at` past the positions before the image. The new slot has the number that are inside it."""
        side, inside = self.sides[axis], asm.slot()
        with asm.scope():
            count, coordinate, done = asm.gpr(side.length), asm.gpr(first), asm.label("clipped")
            last = asm.pointer(coordinate + (side.length - 1) * side.step)

            def drop() -> None:
                asm.dec(count)
                asm.jump(done, "z")

            with asm.while_(coordinate, "l", 0):
                drop()
                asm.advance(coordinate, side.step)
                step(asm, at, self._steps(axis))
            with asm.while_(last, "ge", limit):
                drop()
                asm.advance(last, -side.step)
            asm.place(done)
            asm.mov(inside, count)
        return inside

    def _copy_row(self, asm: Assembler, at: Cursors, pixels: Mem, channels: Span) -> None:
        x, unit, steps = self.x, self.unit, self._steps(-1)
        source, copy = Matrix(x.type, steps[0], x.channel_stride), Matrix(unit.a_type, steps[1], 0)
        (reading, writing), left = (at := fork(asm, at, [1, 1])), asm.slot(pixels)
        dense = [channels.total * x.type.size, channels.total * unit.a_type.size]
        if x.channels_are_dense and steps == dense and self.pitch % CACHE_LINE:
            with asm.while_(left, "ge", _PIXELS_AT_ONCE):
                several = Span(asm, _PIXELS_AT_ONCE * channels.total)
                stage_rows(asm, unit, asm.gpr(writing) + 0, copy, reading, source, 1, several)
                step(asm, at, [_PIXELS_AT_ONCE * stride for stride in steps])
                asm.sub(left, _PIXELS_AT_ONCE)
        with asm.when(left, "g", 0):
            stage_rows(asm, unit, asm.gpr(writing) + 0, copy, reading, source, left, channels)
        if self.padding is not None and self.pitch % CACHE_LINE:  # the last vector went past the row's end
            asm.imul(end := asm.gpr(self.pitch), left)
            asm.add(writing, end)
            self._fill(asm, writing, 1)

    def _transpose(self, asm: Assembler, at: Cursors, counts: Sequence[Mem], channels: Span) -> None:
        """A square of channels x pixels at a time, in the image's own type and through the stack."""
        x, unit, size = self.x, self.unit, self.x.type.size
        transpose = rule(asm.level, "transpose")
        side = min(transpose.max_width // max(size, unit.a_type.size), transpose.max_height)
        width = max(side * size, 16)  # of a register
        square = asm.slot(size=side * width)
        (batch, *strides), (copies, *pitches) = zip(*map(self._steps, range(4)), strict=True)
        images = (
            Image(x.type, batch, x.channel_stride, tuple(strides)),
            Image(unit.a_type, copies, unit.a_type.size, tuple(pitches)),
        )

        def copy(places: Cursors, channels_left: Mem, pixels_left: Mem) -> None:
            def load(count: int) -> None:
                reading, writing, value = asm.gpr(places[0]), asm.pointer(square), asm.vector().sized(width)
                with asm.loop(at_most(asm, channels_left, side)):
                    load_elements(asm, value, reading + 0, size, count, strides[-1])
                    asm.vmovups(writing + 0, value)
                    asm.advance(reading, x.channel_stride)
                    asm.add(writing, width)

            def store(count: int) -> None:
                reading, writing, value = asm.pointer(square), asm.gpr(places[1]), asm.vector()
                with asm.loop(at_most(asm, pixels_left, side)):
                    unit.stage_a(asm, value, reading + 0, x.type, count, size)
                    store_bytes(asm, writing + 0, value, count * unit.a_type.size)
                    asm.add(reading, side * size)
                    asm.add(writing, self.pitch)

            each_count(asm, pixels_left, self.widths, side, load)
            with asm.scope():
                rows = [asm.vector().sized(width) for _ in range(side)]
                for index, row in enumerate(rows):
                    asm.vmovups(row, square + index * width)
                for index, row in enumerate(interleave(asm, rows, size)):
                    asm.vmovups(square + index * width, row)
            each_count(asm, channels_left, [channels.block, channels.last], side, store)

        each_square(asm, side, at, images, [*counts, asm.slot(channels.length())], copy)
