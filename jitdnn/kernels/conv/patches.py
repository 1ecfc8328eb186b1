"""The code around a kernel that works on small tiles of pixels, a vector of channels at a time.

    for each set of images
      stage the window, without its padding, if need be
      for each tile
        point at the patch of input that it reads
        for each vector of channels
          the kernel's own work, and the epilogue
      transpose the staged sums into the result, if need be

A patch is a table with one pointer for each of its pixels. Those in the padding point at a pixel of
zeros, so one body of code serves the inside of the image and every kind of border.

    scratch = one pixel of padding | the staged window | the staged sums | the kernel's own
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ...isa.assembler import Assembler
from ...isa.levels import Level
from ...isa.operands import Gpr, Label, Mem, Vec
from ...isa.types import Type
from ...isa.vector import Vectors
from ..expr.node import Expr
from ..nest import Cursors, Nest, at_most, each_count, fork, repeat, step
from ..target import CACHE_LINE, Target, round_up
from .blocks import ConvBlock, ConvTask
from .problem import ConvProblem, Extent, Image, Triple, epilogue_of
from .staging import RowLengths, StagedSums, fill, in_steps, pitch, staging_bytes
from .window import InputWindow, WindowAxis

POINTER = 8
_FAR_OFF = 2  # times L2. Larger images are prefetched; for smaller ones it costs more than it saves


def is_far_off(problem: ConvProblem, target: Target) -> bool:
    return problem.image_bytes > _FAR_OFF * target.l2


def block_bytes(
    problem: ConvProblem, level: Level, sides: Sequence[int], inputs: int, outputs: int, stages_x: bool
) -> int:
    """The most scratch that a `PatchLayout` takes for such blocks, whatever the result's layout."""
    window = [min(axis.inputs, axis.span(side)) for axis, side in zip(problem.axes, sides[1:], strict=True)]
    return (
        pitch(inputs * problem.sums.size)
        + stages_x * staging_bytes(level, problem.sums, [sides[0], *window], inputs)
        + staging_bytes(level, problem.sums, sides, outputs)
    )


@dataclass(frozen=True)
class PatchLayout:
    """All that the code around a kernel's tiles depends on."""

    sums: Type
    axes: tuple[Extent, ...]
    tile: Triple
    x: Image
    zero_point: int
    expr: Expr | None  # of the epilogue
    results: tuple[Image, ...]
    inputs: frozenset[int]  # how many channels the blocks have
    outputs: frozenset[int]
    window_at: int
    window: InputWindow | None
    staged: StagedSums | None
    scratch: int  # where the kernel's own part starts
    prefetches: bool

    @classmethod
    def of(
        cls,
        problem: ConvProblem,
        target: Target,
        tile: Triple,
        blocks: Sequence[ConvBlock],
        stages_x: bool,
    ) -> PatchLayout:
        inputs, window, staged = frozenset(len(block.inputs) for block in blocks), None, None
        pixel_bytes = max(inputs) * problem.sums.size
        at = window_at = round_up(pixel_bytes, CACHE_LINE)
        if stages_x:
            boxes = {tuple(size for _, size in block.window(problem)) for block in blocks}
            sides = tuple(WindowAxis(max(sizes)) for sizes in zip(*boxes, strict=True))
            rows = RowLengths.of(boxes, [problem.x])
            window = InputWindow(problem.sums, problem.x, sides, pitch(pixel_bytes), inputs, rows)
            at += window.size
        if not problem.out.channels_are_dense:
            staged = StagedSums.of(problem, target.level, at, {block.sides for block in blocks})
            at += staged.size
        return cls(
            sums=problem.sums,
            axes=problem.axes,
            tile=tile,
            x=problem.x,
            zero_point=problem.zero_point,
            expr=problem.expr,
            results=problem.results,
            inputs=inputs,
            outputs=frozenset(len(block.outputs) for block in blocks),
            window_at=window_at,
            window=window,
            staged=staged,
            scratch=at,
            prefetches=is_far_off(problem, target),
        )

    def notes(self) -> Iterator[str]:
        staged = f"a block at a time, through a channels-last copy in {self.sums.numpy_name}"
        yield f"x: read {staged if self.window else 'in place'}"
        if self.staged:
            yield f"result: written {staged}; channels_last=True needs none"


class TilePosition(NamedTuple):
    """Where a tile is. Each is a slot on the stack."""

    patch: Cursors  # the address of its first input, which may lie outside the window, then its z, y and x
    results: Cursors
    rows_left: Mem  # outputs from here to the block's edge
    columns_left: Mem


class PatchLoops:
    def __init__(self, asm: Assembler, layout: PatchLayout) -> None:
        self.asm, self.layout, self.vec = asm, layout, Vectors(asm, layout.sums)
        self.nest, staged = Nest(asm, 2 + len(layout.results), 2), layout.staged
        # The images as the tiles see them
        self.x = layout.window.image if layout.window else layout.x
        self.results = (staged.image,) if staged else layout.results
        self.epilogue = epilogue_of(None if staged else layout.expr, self.results)

    @contextmanager
    def blocks(self) -> Iterator[tuple[Cursors, Mem]]:
        """Runs the kernel on each block of the task. It gets where `tiles` starts, and the weights."""
        asm, nest, layout = self.asm, self.nest, self.layout
        fill(asm, nest.scratch + 0, max(layout.inputs) * self.x.type.size, self.x.type, layout.zero_point)
        with nest.axes() as (x, weights, *results), asm.scope():
            if layout.window:
                at = self._moved(x, layout.x, -1), nest.in_scratch(layout.window_at)
                layout.window.copy(asm, at, ConvTask.INPUTS.words(nest), nest.word(ConvTask.INPUT_CHANNELS))
                x = self._moved(at[1], self.x, 1)
            targets = [nest.in_scratch(layout.staged.at)] if layout.staged else results
            yield (x, *ConvTask.FIRST.words(nest)[1:], *targets), weights
            if layout.staged:
                places = *targets, *results
                layout.staged.finish_transposed(
                    self.vec, ConvTask.result_sides(nest), places, layout.results, layout.expr
                )

    def _moved(self, start: Mem, image: Image, sign: int) -> Mem:
        """From the window's first pixel inside the image to its first tap, or back."""
        asm, moved = self.asm, self.asm.slot(start)
        for coordinate, stride in zip(ConvTask.FIRST.words(self.nest)[1:], image.strides, strict=True):
            with asm.scope():
                asm.imul(distance := asm.gpr(sign * stride), coordinate)
                asm.add(moved, distance)
        return moved

    def patch_strides(self, axis: int, pixels: int) -> list[int]:
        """How `TilePosition.patch` changes over so many input pixels."""
        return [pixels * self.x.strides[axis], *(pixels * (axis == other) for other in range(3))]

    @contextmanager
    def tiles(self, start: Cursors) -> Iterator[TilePosition]:
        """Runs the block of code at each tile of the block."""
        asm, layout, (images, *outputs) = self.asm, self.layout, ConvTask.OUTPUTS.words(self.nest)
        with asm.scope(), ExitStack() as loops:
            strides = [self.x.batch_stride, 0, 0, 0, *(image.batch_stride for image in self.results)]
            at = loops.enter_context(repeat(asm, start, images, strides))
            lefts = []
            for axis, size in enumerate(layout.tile):
                strides = self.patch_strides(axis, size * layout.axes[axis].stride)
                strides += [size * image.strides[axis] for image in self.results]
                at, left = loops.enter_context(in_steps(asm, at, outputs[axis], size, strides))
                lefts.append(left)
            with asm.scope():
                yield TilePosition(at[:4], at[4:], *lefts[1:])

    def jump_if_at_border(self, place: TilePosition, label: Label) -> None:
        """If any of the tile's inputs is outside the window. Without sign, below 0 is beyond it too."""
        asm, layout, limits = self.asm, self.layout, ConvTask.INPUTS.words(self.nest)[1:]
        for axis, size, first, limit in zip(layout.axes, layout.tile, place.patch[1:], limits, strict=True):
            with asm.scope():
                asm.jump_if(coordinate := asm.gpr(first), "ae", limit, label)
                if axis.span(size) > 1:
                    asm.advance(coordinate, axis.span(size) - 1)
                    asm.jump_if(coordinate, "ae", limit, label)

    def point(self, table: Mem, patch: Cursors, rows: Sequence[int], columns: Sequence[int]) -> None:
        """Writes the table of a patch, row by row. `rows` and `columns` count from its first input."""
        asm, (_, down, across) = self.asm, self.x.strides
        entries = [
            [table + (i * len(columns) + j) * POINTER for j in range(len(columns))] for i in range(len(rows))
        ]
        with asm.scope():
            corner, pointer = asm.gpr(patch[0]), asm.gpr()
            for row, places in zip(rows, entries, strict=True):
                for column, place in zip(columns, places, strict=True):
                    asm.lea(pointer, corner + (row * down + column * across))
                    asm.mov(place, pointer)
        _, depth, height, width = ConvTask.INPUTS.words(self.nest)
        with asm.scope():
            limit = asm.gpr(height)
            with asm.scope(), asm.when(asm.gpr(patch[1]), "ae", depth):  # a plane of padding has no rows
                asm.mov(limit, 0)
            self._point_at_padding(patch[2], limit, rows, entries)
            asm.mov(limit, width)
            self._point_at_padding(patch[3], limit, columns, list(zip(*entries, strict=True)))

    def _point_at_padding(
        self, first: Mem, limit: Gpr, offsets: Sequence[int], lines: Sequence[Sequence[Mem]]
    ) -> None:
        """Compared without sign, a coordinate below 0 is beyond the limit too."""
        asm = self.asm
        with asm.scope():
            start, coordinate = asm.gpr(first), asm.gpr()
            border, done = asm.label("border"), asm.label("inside")
            asm.jump_if(start, "ae", limit, border)
            asm.lea(coordinate, start + offsets[-1])
            asm.jump_if(coordinate, "b", limit, done)
            asm.place(border)
            for offset, entries in zip(offsets, lines, strict=True):
                asm.lea(coordinate, start + offset)
                with asm.when(coordinate, "ae", limit):
                    for entry in entries:
                        asm.mov(entry, self.nest.scratch)
            asm.place(done)

    def each_output_vector(
        self,
        place: TilePosition,
        width: int,
        cursor: Gpr,
        stride: int,
        emit: Callable[[TilePosition, int], None],
    ) -> None:
        """Covers the block's output channels with `emit(place, count)`, and moves `cursor` after each."""
        across = [width * image.channel_stride for image in self.results]
        total = self.nest.word(ConvTask.OUTPUT_CHANNELS)
        with in_steps(self.asm, place.results, total, width, across) as (at, left):
            each_count(self.asm, left, self.layout.outputs, width, partial(emit, place._replace(results=at)))
            self.asm.add(cursor, stride)

    def inputs_ahead(self, channel: Gpr, first: Mem | int = 0) -> Gpr | None:
        """What to add to a pixel's pointer for `prefetch_input`, if that pays. `channel` started at `first`.

        Tiles read a vector of every pixel in turn, which a hardware prefetcher cannot follow. So the
        requests go through the same bytes in the order of memory.
        """
        asm, layout, across = self.asm, self.layout, self.layout.axes[2]
        if not layout.prefetches or layout.window or across.dilation > 1 or across.stride > across.taps:
            return None
        asm.sub(ahead := asm.gpr(channel), first)
        asm.imul(ahead, ahead, layout.tile[2] * across.stride)
        asm.advance(ahead, first)
        return ahead

    def prefetch_input(self, at: Mem, to_the_right: int, channel_step: int) -> None:
        """Asks for a part of the next tile's row. The patch has so many pixels `to_the_right` of this one."""
        fresh = self.layout.tile[2] * self.layout.axes[2].stride  # pixels
        if to_the_right < fresh:
            beyond = (to_the_right + 1) * self.x.strides[2] + (fresh - 1 - to_the_right) * channel_step
            self.asm.prefetcht1(at + beyond)

    def finish(
        self, compute: Callable[[], Sequence[Sequence[Vec]]], height: int, count: int, place: TilePosition
    ) -> None:
        """Finishes the rows of pixels that `compute` gives, of `count` channels, as far as they exist."""
        asm, vec, epilogue, width = self.asm, self.vec, self.epilogue, self.layout.tile[2]
        down = [image.strides[1] for image in self.results]
        edges = [
            (left, size)
            for left, size, axis in zip(place[2:], (height, width), self.layout.axes[1:], strict=True)
            if axis.outputs % size
        ]
        ragged, done = asm.label("ragged"), asm.label("finished")
        with asm.scope():
            spilled = asm.slot(size=height * width * vec.bytes)
            at = fork(asm, place.results, down) if height > 1 else place.results
            with asm.scope():
                rows = compute()
                if epilogue.is_light(vec):
                    for left, size in edges:
                        asm.jump_if(left, "l", size, ragged)
                    for row in rows:
                        self._prefetch_result(at[-1])
                        epilogue.finish_registers(vec, [[value] for value in row], count, at)
                        if row is not rows[-1]:
                            step(asm, at, down)
                    if not edges:
                        return
                    asm.jump(done)
                asm.place(ragged)
                for index, value in enumerate(value for row in rows for value in row):
                    asm.vmovups(spilled + index * vec.bytes, value)
            row_start, columns = asm.pointer(spilled), at_most(asm, place.columns_left, width)
            with asm.loop(at_most(asm, place.rows_left, height) if height > 1 else 1, inner=False):
                epilogue.finish_memory(vec, asm.gpr(row_start), vec.bytes, columns, count, at)
                if height > 1:
                    asm.add(row_start, width * vec.bytes)
                    step(asm, at, down)
            asm.place(done)

    def _prefetch_result(self, cursor: Mem) -> None:
        asm, width, stride = self.asm, self.layout.tile[2], self.results[-1].strides[2]
        if self.layout.prefetches and not self.layout.staged:
            with asm.scope():
                pointer = asm.gpr(cursor)
                for column in range(width, 2 * width):
                    asm.prefetcht1(pointer + column * stride)
