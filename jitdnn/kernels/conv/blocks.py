"""Blocks: the part of a convolution that one task does, and where it lies in the buffers and in scratch.

A block is a box of output pixels and channels. Its window is the box of input pixels that it reads,
without the padding. Kernels see both with channels last, so an image whose channels are not side by
side is staged in scratch, a block at a time:

    scratch = one pixel of padding | the staged window | the staged result | the kernel's own
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from ...isa.levels import Level
from ...isa.types import Type
from ..epilogue import Epilogue
from ..nest import Axis, task_record
from ..target import CACHE_LINE, Target, ceil_div, round_up
from .problem import Extent, Image, Problem, Triple

_FAR_OFF = 4  # times L2. Larger images are prefetched; for those near by in L3 it costs more than it saves


class Word(IntEnum):
    """The task's record. The first three are one word for each spatial axis."""

    OUTPUTS = 0
    INPUTS = 3  # the window's size
    FIRST = 6  # where the first output's first tap lies, counted from the window's start
    IMAGES = 9
    INPUT_CHANNELS = 10
    OUTPUT_CHANNELS = 11
    OWN = 12  # the kernel's own words follow


class Block(NamedTuple):
    images: range
    repeats: int  # the task goes on through so many such sets of images
    pixels: tuple[range, ...]
    inputs: range  # channels
    outputs: range

    def window(self, axes: Sequence[Extent]) -> tuple[range, ...]:
        return tuple(
            range(axis.inputs)[max(0, first) : max(0, first + axis.span(len(side)))]
            for axis, side in zip(axes, self.pixels, strict=True)
            for first in [axis.source(side.start)]
        )


def image_bytes(problem: Problem) -> int:
    """Of the input and the result."""
    w, inputs = problem.w, problem.batch * math.prod(axis.inputs for axis in problem.axes)
    group_bytes = inputs * w.inputs * problem.x.type.size + problem.pixels * w.outputs * problem.out.type.size
    return w.groups * group_bytes


def is_far_off(problem: Problem, target: Target) -> bool:
    return image_bytes(problem) > _FAR_OFF * target.l2


def even_parts(side: range, most: int) -> list[range]:
    count = ceil_div(len(side), most)
    cuts = [ceil_div(index * len(side), count) for index in range(count + 1)]
    return [side[start:stop] for start, stop in itertools.pairwise(cuts)]


def scaled(side: range, size: int, total: int) -> range:
    """From tiles or vectors of this size to the pixels or channels in them."""
    return range(side.start * size, min(side.stop * size, total))


def cut(
    problem: Problem, tile: Triple, box: Sequence[range], most: Sequence[int], inputs: range, outputs: range
) -> Iterator[Block]:
    """Cuts a box of images and tiles into blocks with at most these sides."""
    images, *sides = box
    sets = (
        [(images[:1], len(images))] if most[0] == 1 else [(part, 1) for part in even_parts(images, most[0])]
    )
    parts = (
        [scaled(part, size, axis.outputs) for part in even_parts(side, limit)]
        for side, limit, size, axis in zip(sides, most[1:], tile, problem.axes, strict=True)
    )
    for (first, repeats), pixels in itertools.product(sets, itertools.product(*parts)):
        yield Block(first, repeats, pixels, inputs, outputs)


def record(problem: Problem, block: Block, weights_at: int, *own: int) -> list[int]:
    def start(image: Image, pixels: Sequence[range], channels: range) -> int:
        place = sum(side.start * stride for side, stride in zip(pixels, image.strides, strict=True))
        return block.images.start * image.batch_stride + channels.start * image.channel_stride + place

    window = block.window(problem.axes)
    origin = [start(problem.x, window, block.inputs), weights_at]
    origin += [start(image, block.pixels, block.outputs) for image in problem.results]
    batch = Axis(
        block.repeats, (problem.x.batch_stride, 0, *(image.batch_stride for image in problem.results))
    )
    first = (
        axis.source(side.start) - inputs.start
        for axis, side, inputs in zip(problem.axes, block.pixels, window, strict=True)
    )
    sizes = len(block.images), len(block.inputs), len(block.outputs)
    words = *map(len, block.pixels), *map(len, window), *first, *sizes, *own
    return task_record(origin, [batch], [range(block.repeats)], *words)


def pitch(size: int) -> int:
    """An odd number of cache lines, so that a column of such rows spreads over all the cache's sets."""
    return (ceil_div(size, CACHE_LINE) | 1) * CACHE_LINE


def staging_bytes(level: Level, element: Type, sides: Sequence[int], channels: int) -> int:
    """For a box of images and pixels. A row's last transposed square may reach past its end."""
    return (math.prod(sides) + level.vector_bytes // element.size) * pitch(channels * element.size)


@dataclass(frozen=True)
class Staged:
    """An image's copy in scratch, in the type of the sums and with channels last."""

    at: int
    size: int
    image: Image
    joins_rows: bool  # whole rows follow one another on both sides, so they are copied as one run
    runs: frozenset[int]  # the lengths of the runs, in pixels

    @classmethod
    def of(
        cls, level: Level, element: Type, at: int, boxes: set[tuple[int, ...]], originals: Iterable[Image]
    ) -> Staged:
        """`boxes` are the sizes to hold: images, depth, height, width and channels."""
        *sides, channels = map(max, zip(*boxes, strict=True))
        batch, *strides = (math.prod(sides[axis + 1 :]) * pitch(channels * element.size) for axis in range(4))
        joins_rows = all(box[3] == sides[3] for box in boxes) and all(
            image.strides[1] == sides[3] * image.strides[2] for image in originals
        )
        runs = frozenset(width * (height if joins_rows else 1) for _, _, height, width, _ in boxes)
        image = Image(element, batch, element.size, tuple(strides))
        return cls(at, staging_bytes(level, element, sides, channels), image, joins_rows, runs)


@dataclass(frozen=True)
class Blocking:
    """All that the code around a kernel's tiles depends on."""

    level: Level
    sums: Type
    axes: tuple[Extent, ...]
    tile: Triple
    x: Image
    zero_point: int
    epilogue: Epilogue
    results: tuple[Image, ...]
    channels: frozenset[tuple[int, int]]  # how many the blocks have, in and out
    staged_x: Staged | None
    staged_out: Staged | None
    scratch: int  # where the kernel's own part starts
    prefetches: bool

    @classmethod
    def of(
        cls, problem: Problem, target: Target, tile: Triple, blocks: Sequence[Block], stages_x: bool
    ) -> Blocking:
        level, sums = target.level, problem.sums
        channels = frozenset((len(block.inputs), len(block.outputs)) for block in blocks)
        at = round_up(max(channels)[0] * sums.size, CACHE_LINE)
        staged_x = staged_out = None
        if stages_x:
            boxes = {(len(b.images), *map(len, b.window(problem.axes)), len(b.inputs)) for b in blocks}
            staged_x = Staged.of(level, sums, at, boxes, [problem.x])
            at += staged_x.size
        if not problem.out.channels_are_dense:
            boxes = {(len(b.images), *map(len, b.pixels), len(b.outputs)) for b in blocks}
            staged_out = Staged.of(level, sums, at, boxes, problem.results)
            at += staged_out.size
        return cls(
            level=level,
            sums=sums,
            axes=problem.axes,
            tile=tile,
            x=problem.x,
            zero_point=problem.zero_point,
            epilogue=problem.epilogue,
            results=problem.results,
            channels=channels,
            staged_x=staged_x,
            staged_out=staged_out,
            scratch=at,
            prefetches=is_far_off(problem, target),
        )

    def notes(self) -> Iterator[str]:
        staged = f"a block at a time, through a channels-last copy in {self.sums.numpy_name}"
        yield f"x: read {staged if self.staged_x else 'in place'}"
        if self.staged_out:
            yield f"result: written {staged}; channels_last=True needs none"


def block_bytes(
    problem: Problem, level: Level, images: int, pixels: Triple, inputs: int, outputs: int, stages_x: bool
) -> int:
    """The most scratch that `Blocking` takes for such blocks, whatever the result's layout."""
    window = [min(axis.inputs, axis.span(side)) for axis, side in zip(problem.axes, pixels, strict=True)]
    return (
        pitch(inputs * problem.sums.size)
        + stages_x * staging_bytes(level, problem.sums, [images, *window], inputs)
        + staging_bytes(level, problem.sums, [images, *pixels], outputs)
    )
