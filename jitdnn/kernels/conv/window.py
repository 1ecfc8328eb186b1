"""The copy in scratch of the input that a block reads: with channels last, and in the unit's type.

Along each axis the copy holds every pixel from the first one read to the last. Where a stride or a
dilation would leave most of those unread, it can hold instead one segment for each tap, with just the pixel
that each output reads with it. Either way, both outputs and taps are a constant distance apart.

    window[segment of each axis, image, z, y, x, channel]
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ...isa.access import Count, most
from ...isa.assembler import Assembler
from ...isa.blocks import rule
from ...isa.convert import load_packed
from ...isa.operands import Mem
from ...isa.types import Type
from ..nest import Cursors, Span, each_count, repeat, step
from ..reorder.square import Square, move
from ..target import CACHE_LINE, round_up
from .blocks import AXES, WIDTH
from .problem import Extent, Image
from .staging import RowLengths, each_square, fill

_PIXELS_AT_ONCE = 16  # of a row that is dense on both sides


class WindowAxis(NamedTuple):
    """One axis of the copy. Position p of segment s holds the input at `first + s * gap + p * step`."""

    length: int
    per_output: int = 1  # positions
    step: int = 1
    segments: int = 1
    gap: int = 1

    @classmethod
    def of(cls, axis: Extent, outputs: int, by_tap: bool | None = None) -> WindowAxis:
        if by_tap or (by_tap is None and axis.taps * outputs < max(axis.span(outputs), axis.stride)):
            return cls(outputs, step=axis.stride, segments=axis.taps, gap=axis.dilation)
        return cls(round_up(axis.span(outputs), axis.stride), per_output=axis.stride, gap=axis.dilation)

    def inside(self, first: int, inputs: int, segment: int) -> int:
        """How many positions of a segment lie in an image of so many inputs."""
        return len(Extent(inputs, self.length, 1, self.step, self.gap, -first).live_outputs(segment))


@dataclass(frozen=True)
class InputWindow:
    type: Type
    x: Image
    sides: tuple[WindowAxis, ...]  # images, depth, height and width
    pitch: int  # bytes of one pixel
    channels: frozenset[int] = frozenset()  # how many can be copied at a time
    rows: RowLengths = RowLengths(frozenset())  # noqa: RUF009  # of their parts inside the image
    padding: int | None = None  # what stands for a pixel outside the image, if any is read
    flips: bool = False  # as in `load_packed`

    def _stride(self, index: int) -> int:
        lengths = [*(side.segments for side in self.sides), *(side.length for side in self.sides)]
        return math.prod(lengths[index + 1 :]) * self.pitch

    @property
    def size(self) -> int:
        return round_up(self._stride(-1), CACHE_LINE)

    @property
    def strides(self) -> list[int]:
        """From one position to the next."""
        return [self._stride(len(AXES) + axis) for axis in AXES]

    @property
    def image(self) -> Image:
        return Image.of(self.type, self.type.size, self.strides)

    @property
    def output_strides(self) -> list[int]:
        return [side.per_output * stride for side, stride in zip(self.sides, self.strides, strict=True)]

    @property
    def tap_strides(self) -> list[int]:
        return [
            self._stride(axis) if side.segments > 1 else side.gap * self.strides[axis]
            for axis, side in enumerate(self.sides)
        ]

    def stage(self, asm: Assembler, at: Cursors, firsts: Cursors, limits: Cursors, channels: Mem) -> None:
        """`at` has the address of the first input, which may lie outside the image, and that of the copy.

        `firsts` are that input's coordinates. Those from 0 up to `limits` are inside the image.
        """
        if self.padding is not None:
            with asm.scope():
                fill(asm, asm.gpr(at[1]) + 0, self.size, self.type, self.padding)
        with asm.scope(), ExitStack() as loops:
            counts = []
            for axis, side in enumerate(self.sides):
                strides = [side.gap * self.x.all_strides[axis], self._stride(axis), side.gap]
                *places, first = loops.enter_context(repeat(asm, (*at, firsts[axis]), side.segments, strides))
                at = tuple(map(asm.slot, places))
                counts.append(self._clip(asm, axis, at, first, limits[axis]))
            self.copy(asm, at, counts, channels)

    def _steps(self, axis: int) -> list[int]:
        """From one position to the next, in the image and in the copy."""
        return [self.sides[axis].step * self.x.all_strides[axis], self.strides[axis]]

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

    def copy(self, asm: Assembler, at: Cursors, counts: Sequence[Mem], channels: Mem) -> None:
        """Copies a box with these sides, which is all inside the image."""
        asm.comment(f"stage the window as {self.type}")
        with asm.scope(), ExitStack() as loops:
            for count in counts:
                loops.enter_context(asm.when(count, "g", 0))
            if self.x.channels_are_dense:
                for axis in AXES[:WIDTH]:
                    at = loops.enter_context(repeat(asm, at, counts[axis], self._steps(axis)))
                copy_row = partial(self._copy_row, asm, at, counts[WIDTH])
                each_count(asm, channels, self.channels, max(self.channels), copy_row)
                return
            transpose = rule(asm.level, "transpose")
            side = min(transpose.max_width // self.type.size, transpose.max_height)
            x = Image.of(self.x.type, self.x.channel_stride, (self._steps(axis)[0] for axis in AXES))

            def square(places: Cursors, channels_left: Mem, pixels: int) -> None:
                each_count(
                    asm, channels_left, self.channels, side, partial(self._square, asm, places, pixels)
                )

            each_square(asm, side, at, (x, self.image), [*counts, channels], self.rows, square)

    def _copy_row(self, asm: Assembler, at: Cursors, pixels: Mem, channels: int) -> None:
        steps, size, width = self._steps(WIDTH), self.x.type.size, asm.level.vector_bytes
        source, target, left = asm.gpr(at[0]), asm.gpr(at[1]), asm.gpr(pixels)
        is_tight = bool(self.pitch % CACHE_LINE)
        is_dense = is_tight and steps == [channels * size, channels * self.type.size]

        def copy(count: int | Count) -> None:
            with asm.scope():
                load_packed(
                    asm, value := asm.vector(), self.type, reading + 0, self.x.type, count, size, self.flips
                )
                asm.vmovups(writing + 0, value)
            asm.advance(reading, most(count) * size)
            asm.advance(writing, width)

        for together in (_PIXELS_AT_ONCE, 1) if is_dense else (1,):
            with asm.while_(left, "ge", together):
                reading, writing = asm.gpr(source), asm.gpr(target)
                Span(asm, together * channels).walk(width // self.type.size, copy)
                asm.advance(source, together * steps[0])
                asm.advance(target, together * steps[1])
                asm.sub(left, together)
        if self.padding is not None and is_tight:  # the last vector went past the row's end
            fill(asm, target + 0, 1, self.type, self.padding)

    def _square(self, asm: Assembler, at: Cursors, pixels: int, channels: int) -> None:
        """Loads each channel's pixels into a register, and stores each pixel's channels."""
        x, along = self.x, self._steps(WIDTH)[0]
        # A power of two of channels is stored without a mask, if the pixel has room for it.
        height = channels if self.pitch % CACHE_LINE else 1 << (channels - 1).bit_length()
        rows = tuple(row * x.channel_stride if row < channels else None for row in range(height))
        places = tuple(range(0, pixels * self.pitch, self.pitch))
        square = Square(x.type, self.type, 1, rows, pixels, along, places, self.flips)
        move(asm, square, asm.gpr(at[0]) + 0, asm.gpr(at[1]) + 0)
