"""Blocks: the part of a convolution that one task does, how they are cut, and the record that describes one.

A block is a box of output pixels and channels, made of whole tiles. Its window is the box of input pixels
that it reads. Boxes of pixels have four axes: images, depth, height and width.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from ..nest import Axis, Cursors, Nest, task_record
from ..partition import Box, even_parts, partition, scaled
from ..spec import KernelSpec, Launch
from ..symbolic import between, clipped, count_of
from ..target import Target, ceil_div, overlapped
from .implementation import FilterPacking, Notes
from .problem import ConvProblem, Image

AXES = range(4)
HEIGHT, WIDTH = AXES[2:]

PACKING_CYCLES_PER_BYTE = 0.3  # most of it is the first touch of new pages
_RESIDENT_SHARE = 0.5  # of L2


class ConvTask(IntEnum):
    """The fields of a task. x starts at the first output's first tap, which may lie in the padding.

    The first three have a word for each axis. Coordinates count from the window's first pixel in the image.
    """

    OUTPUTS = 0
    FIRST = 4  # the coordinate at which x starts
    INPUTS = 8  # the window's size, without the padding
    OUTPUT_CHANNELS = 12
    INPUT_CHANNELS = 13
    OWN = 14  # the kernel's own fields follow

    def words(self, nest: Nest) -> Cursors:
        return tuple(nest.word(self + axis) for axis in AXES)

    @classmethod
    def result_sides(cls, nest: Nest) -> Cursors:
        return *cls.OUTPUTS.words(nest), nest.word(cls.OUTPUT_CHANNELS)


class ConvBlock(NamedTuple):
    groups: range  # the task goes through them one by one
    repeats: int  # and likewise through so many images
    pixels: tuple[range, ...]
    inputs: range  # channels, counted from the group's first
    outputs: range
    weights_at: int  # in bytes, likewise

    @property
    def sides(self) -> tuple[int, ...]:
        """Of its result: the four axes, and channels."""
        return *map(len, self.pixels), len(self.outputs)

    def window(self, problem: ConvProblem) -> Iterator[tuple[int, int]]:
        """`ConvTask.FIRST` and `ConvTask.INPUTS`, for each axis."""
        for axis, side in zip(problem.all_axes, self.pixels, strict=True):
            first = axis.source(side.start)
            start, stop = clipped(first, axis.inputs), clipped(first + axis.span(count_of(side)), axis.inputs)
            yield first - start, stop - start

    def record(
        self, problem: ConvProblem, group_bytes: int, *own: int, repeated: Axis | None = None
    ) -> list[int]:
        """`group_bytes` are those of one group's packed weights. It is `repeated` over images by default."""

        def start(image: Image, coordinates: Sequence[int], channels: range) -> int:
            place = sum(at * stride for at, stride in zip(coordinates, image.all_strides, strict=True))
            return place + channels.start * image.channel_stride

        corner = [side.start for side in self.pixels]
        taps = [axis.source(output) for axis, output in zip(problem.all_axes, corner, strict=True)]
        origin = [start(problem.x, taps, self.inputs), self.weights_at]
        origin += [start(image, corner, self.outputs) for image in problem.results]
        firsts, inputs = zip(*self.window(problem), strict=True)
        words = *map(count_of, self.pixels), *firsts, *inputs, len(self.outputs), len(self.inputs), *own
        images, groups = problem.outer_axes(group_bytes)
        return task_record(
            origin, (repeated or images, groups), [between(0, self.repeats), self.groups], *words
        )


class BlockCutter(ABC):
    """Cuts a problem into blocks. Its boxes are groups, tiles along the four axes, and tiles of channels."""

    packing: FilterPacking
    most_groups = 1  # in a block
    most_channel_tiles: int

    def __init__(
        self, problem: ConvProblem, target: Target, tile: Sequence[int], groups: int, channel_tiles: int
    ) -> None:
        self.problem, self.target, self.tile = problem, target, tile
        tiles = map(ceil_div, (axis.outputs for axis in problem.all_axes), tile)
        self.sides = [groups, *tiles, channel_tiles]
        self.group_bytes = self.packing.size(problem.w) // groups
        self.streams = self.group_bytes > _RESIDENT_SHARE * target.l2  # each block fetches its weights

    @abstractmethod
    def cycles(self, sides: Sequence[int]) -> float:
        """An estimate for a box, on one thread."""

    @abstractmethod
    def largest_block(self, tiles: Sequence[int]) -> Sequence[int]:
        """Its tiles along each axis, in a box that has so many."""

    @abstractmethod
    def channels(self, tiles: range) -> tuple[range, range, int]:
        """A block's `inputs`, `outputs` and `weights_at`."""

    def outputs(self, axis: int, tiles: range) -> range:
        return scaled(tiles, self.tile[axis], self.problem.all_axes[axis].outputs)

    def block_count(self, tiles: Sequence[int]) -> int:
        return math.prod(map(ceil_div, tiles, self.largest_block(tiles)))

    def overlapped(self, multiplying: float, weight_bytes: float, blocks: int) -> float:
        """The cycles of products whose weights are fetched meanwhile, unless they stay in L2."""
        if weight_bytes <= _RESIDENT_SHARE * self.target.l2:
            return multiplying
        return overlapped(multiplying, blocks * self.target.cycles(far_bytes=weight_bytes))

    def call_cycles(self) -> float:
        """For the whole problem on one thread, with any packing that each call must do."""
        packed_now = 0 if self.problem.packs_once else self.packing.size(self.problem.w)
        return self.cycles(self.sides) + packed_now * PACKING_CYCLES_PER_BYTE

    def shares(self, threads: int) -> list[list[ConvBlock]]:
        """Each thread's blocks."""
        return [[block for box in share for block in self._blocks(box)] for share in self.boxes(threads)]

    def boxes(self, threads: int) -> list[list[Box]]:
        return partition(self.sides, threads, self.cycles)

    def launch(
        self,
        kernel: KernelSpec,
        shares: Sequence[Sequence[ConvBlock]],
        own_fields: Callable[[ConvBlock], Sequence[int]] = lambda _: (),
    ) -> Launch:
        tasks = [
            [b.record(self.problem, self.group_bytes, *own_fields(b)) for b in share] for share in shares
        ]
        return Launch(kernel, tasks, self.problem.buffers, self.cycles(self.sides))

    def _blocks(self, box: Box) -> Iterator[ConvBlock]:
        all_groups, *tiles, channel_tiles = box
        most, repeats = self.largest_block([len(side) for side in tiles]), 1
        if most[0] == self.tile[0] == 1:
            repeats, tiles[0] = len(tiles[0]), tiles[0][:1]
        parts = [[self.outputs(axis, part) for part in even_parts(tiles[axis], most[axis])] for axis in AXES]
        for groups in even_parts(all_groups, self.most_groups):
            for channels in map(self.channels, even_parts(channel_tiles, self.most_channel_tiles)):
                for pixels in itertools.product(*parts):
                    yield ConvBlock(groups, repeats, pixels, *channels)


class AnyLength(NamedTuple):
    """What `sequences` needs to give a nominal problem's kernel the tasks of a real one."""

    kernel: KernelSpec
    cutter: BlockCutter
    cycles: float
    block: int  # the most pixels, in whole tiles
    notes: Notes
    splits_channels: bool = False  # whether threads may
    own_fields: Callable[[int, int], Sequence[int]] = lambda *_: ()  # of so many pixels, if they read padding
