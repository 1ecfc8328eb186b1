"""1-D convolution at any length with one kernel, since a model meets a new length with every sentence.

The kernel is chosen for a long *nominal* problem, and takes blocks of up to a fixed number of pixels. A real
length then costs only its tasks. The blocks that stay clear of the padding are all alike, so one task
repeats over them, and the tasks do not grow with the length.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..nest import Axis, unless_empty
from ..partition import Box, even_parts, partition, scaled
from ..spec import Launch
from ..symbolic import between, clipped, count_of, exceeds, is_same, larger, repeats, smaller
from ..target import ceil_div, even_block
from .blocks import AnyLength, ConvBlock
from .problem import ConvProblem, Extent

_NOMINAL_OUTPUTS = 1021  # a prime, so that the kernel expects a ragged last tile
_FEWEST_IN_A_BATCH = 32  # shorter sequences are better tiled across the batch
_TAPS_PER_OUTPUT = 4  # a longer filter than this is no sliding window


def nominal(problem: ConvProblem) -> ConvProblem | None:
    """None unless it is a sequence whose strides do not follow its length."""
    *others, axis = problem.axes
    if (
        any(each != Extent() for each in others)
        or not 1 < axis.taps <= _TAPS_PER_OUTPUT * axis.outputs
        or axis.span(axis.outputs) > 2 * (axis.inputs + axis.span(1))  # mostly padding, which is best skipped
        or (problem.batch > 1 and axis.outputs < _FEWEST_IN_A_BATCH)
        or not (problem.x.channels_are_dense and problem.out.channels_are_dense)
    ):
        return None
    long = replace(
        axis, inputs=axis.span(_NOMINAL_OUTPUTS), outputs=_NOMINAL_OUTPUTS, before=int(axis.is_padded)
    )
    x, *results = (replace(image, batch_stride=0) for image in (problem.x, *problem.results))
    return replace(problem, batch=1, axes=(*others, long), x=x, results=tuple(results), has_any_length=True)


def _runs(axis: Extent, outputs: range, most: int, tile: int) -> Iterator[tuple[range, int, int]]:
    """A block, how many like it follow one another, and whether it reads padding."""
    first_clear = ceil_div(axis.before, axis.stride)
    end_of_clear = (axis.inputs + axis.before - axis.span(1)) // axis.stride + 1
    size = even_block(count_of(outputs), most, tile)
    blocks = ceil_div(count_of(outputs), size)

    def run(number: int, count: int) -> tuple[range, int, int]:
        stop = smaller((start := outputs.start + number * size) + size, outputs.stop)
        return between(start, stop), count, exceeds(larger(first_clear - start, stop - end_of_clear), 0)

    leading = repeats(clipped(ceil_div(first_clear - outputs.start, size), blocks), 1)
    clear = larger((smaller(end_of_clear, outputs.stop) - outputs.start) // size - leading, 0)
    yield from (run(number, 1) for number in range(leading))
    if not is_same(clear, 0):
        yield run(leading, clear)
    yield from (run(leading + clear + number, 1) for number in range(repeats(blocks - leading - clear, 2)))


def launch(plan: AnyLength, problem: ConvProblem, threads: int) -> Launch:
    cutter, axis = plan.cutter, problem.axes[-1]
    groups, *_, nominal_tiles, channel_tiles = cutter.sides
    tile, tile_cycles = cutter.tile[-1], plan.cycles / nominal_tiles / channel_tiles / groups

    def tasks(box: Box) -> Iterator[list[int]]:
        images, own_groups, tiles, channels = box
        parts = even_parts(
            channels if plan.splits_channels else range(channel_tiles), cutter.most_channel_tiles
        )
        for pixels, count, is_padded in _runs(axis, scaled(tiles, tile, axis.outputs), plan.block, tile):
            length, along = count_of(pixels), None
            own = plan.own_fields(length, is_padded)
            if not is_same(count, 1):
                results = (length * image.strides[-1] for image in problem.results)
                along = Axis(count, (length * axis.stride * problem.x.strides[-1], 0, *results))
            for image, part in itertools.product(images if along else images[:1], parts):
                box_of_pixels = range(image, image + 1), range(1), range(1), pixels
                block = ConvBlock(
                    own_groups, count if along else len(images), box_of_pixels, *cutter.channels(part)
                )
                record = block.record(problem, cutter.group_bytes, *own, repeated=along)
                yield from unless_empty(record, pixels, between(0, count))

    def cycles(sides: Sequence[int]) -> float:
        """Each box fetches its weights, which takes about as long as a tile or two."""
        *outer, tiles, channels = sides
        return (
            math.prod(outer)
            * (tiles + 1)
            * (channels if plan.splits_channels else channel_tiles)
            * tile_cycles
        )

    sides = [
        problem.batch,
        groups,
        ceil_div(axis.outputs, tile),
        channel_tiles if plan.splits_channels else 1,
    ]
    shares = [[task for box in share for task in tasks(box)] for share in partition(sides, threads, cycles)]
    return Launch(plan.kernel, shares, problem.buffers, cycles(sides))
