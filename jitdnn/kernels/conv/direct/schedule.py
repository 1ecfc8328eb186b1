"""Cuts a direct convolution into blocks and tasks.

A block's window stays in L2 while the weights pass it, NR output channels at a time. AMX's rows must be
evenly spaced, so its tiles are flat: they run through a whole plane of the window, margins included, and
the outputs that belong to the margins are never finished.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ....isa.dot import widening_unit
from ...nest import Axis, task_record
from ...partition import SHARED_WEIGHTS_COST, Box, partition
from ...target import CACHE_LINE, Target, ceil_div, round_up
from ..blocks import Staged, even_parts, scaled, staging_bytes
from ..method import (
    PACKING_CYCLES_PER_BYTE,
    Declined,
    Implementation,
    Method,
    Request,
    overlapped,
    stays_in_l2,
)
from ..problem import Extent, Image, Problem
from .borders import Body
from .code import AXES, Schedule, generate
from .shape import WIDTH, all_axes, can_pad, choose, corrects
from .weights import DirectPacking
from .window import Window

_BLOCK_SHARE = 1 / 4  # of L2, for a block's window and sums; twice that if the weights only pass through
_FEWEST_TILES = 8  # in a block, to spread the cost of fetching the weights
_MOST_COLUMNS = 512  # of a block whose sums are staged
_BYTES_PER_CYCLE = 16  # of a block's input


class _Block(NamedTuple):
    groups: range
    repeats: int  # the task goes on through so many images
    sides: tuple[range, ...]  # in tiles along the lead axis, and in outputs along the others
    columns: range


class _Model:
    """Blocks and cycles. A box is groups, the four axes, and tiles of columns."""

    def __init__(self, problem: Problem, packing: DirectPacking, target: Target) -> None:
        self.problem, self.packing, self.target, w = problem, packing, target, problem.w
        self.shape = shape = choose(problem, packing, target)
        self.axes, self.is_flat = all_axes(problem), packing.unit.in_tiles
        lengths = [
            shape.tiling.count if i == shape.lead else axis.outputs for i, axis in enumerate(self.axes)
        ]
        self.sides = [w.groups, *lengths, ceil_div(w.outputs, shape.nr)]
        self.stages_sums = self.is_flat or shape.is_cut or not problem.out.channels_are_dense
        is_bounded = self.stages_sums or corrects(problem, packing)
        self.most_tiles = ceil_div(_MOST_COLUMNS, shape.nr) if is_bounded else self.sides[-1]
        self.streams = not stays_in_l2(packing.group_bytes(w), target)
        self.tile_cycles = (
            shape.cycles(target) * self.axes[shape.lead].outputs / shape.tiling.count / self.sides[-1]
        )
        self.largest = self._largest_block()

    def _outputs(self, sides: Sequence[int]) -> list[int]:
        """The most that a block has."""
        return [self.shape.tiling.start(n) if axis == self.shape.lead else n for axis, n in enumerate(sides)]

    def flat_tiles(self, window: Window, outputs: Sequence[int]) -> int:
        *_, row, pixel = window.output_strides
        return ceil_div((outputs[2] - 1) * (row // pixel) + outputs[WIDTH], self.shape.height)

    def sums_box(self, window: Window, outputs: Sequence[int]) -> tuple[int, ...]:
        """What the tiles of such a block write."""
        if not self.is_flat:
            return tuple(outputs)
        width = window.output_strides[2] // window.output_strides[WIDTH]
        return *outputs[:2], ceil_div(self.flat_tiles(window, outputs) * self.shape.height, width), width

    def _bytes(self, sides: Sequence[int]) -> int:
        outputs, columns = self._outputs(sides), min(self.most_tiles * self.shape.nr, self.problem.w.outputs)
        window = self.shape.window(outputs)
        sums = staging_bytes(self.target.level, self.problem.sums, self.sums_box(window, outputs), columns)
        return window.size + self.stages_sums * sums

    def _revisited_bytes(self, sides: Sequence[int]) -> int:
        """With channels last, each group and tile of columns comes back to the same pixels' memory."""
        problem, w = self.problem, self.problem.w
        if self.streams or self.is_flat or not problem.out.channels_are_dense:
            return 0
        results = w.groups * w.outputs * problem.out.type.size * (w.groups * self.sides[-1] > 1)
        others = (w.groups - 1) * w.inputs * problem.x.type.size * math.prod(a.stride for a in problem.axes)
        return math.prod(self._outputs(sides)) * (results + others)

    def _largest_block(self) -> list[int]:
        """Shrinks the outermost axes first."""
        block, room = self.sides[1:-1], _BLOCK_SHARE * self.target.l2 * (1 + self.streams)
        fewest = _FEWEST_TILES * (self.shape.height if self.is_flat else 1)

        def is_too_large() -> bool:
            size = self._bytes(block)
            is_cramped = size + self._revisited_bytes(block) > room and math.prod(block) > 2 * fewest
            return size > self.target.scratch // 2 or is_cramped

        for axis in AXES:
            while block[axis] > 1 and is_too_large():
                block[axis] = block[axis] * 3 // 4
        return block

    def cycles(self, sides: Sequence[int]) -> float:
        (groups, *box, tiles), problem = sides, self.problem
        blocks = math.prod(map(ceil_div, box, self.largest))
        weight_bytes = tiles * self.shape.vectors * self.packing.panel_bytes(problem.w)
        products = overlapped(math.prod(box) * tiles * self.tile_cycles, weight_bytes, blocks, self.target)
        if box != self.sides[1:-1] and weight_bytes > self.target.l1:
            products *= SHARED_WEIGHTS_COST
        pixels = math.prod(axis.span(n) for axis, n in zip(self.axes, self._outputs(box), strict=True))
        pixels = min(pixels, math.prod(self._outputs(box)) * problem.w.tap_count)
        reading = pixels * problem.w.inputs * problem.x.type.size / _BYTES_PER_CYCLE
        return groups * (products + reading * ceil_div(tiles, self.most_tiles))

    def blocks(self, box: Box) -> Iterator[_Block]:
        groups, *sides, all_tiles = box
        parts = [even_parts(side, most) for side, most in zip(sides, self.largest, strict=True)]
        repeats = 1
        if self.largest[0] == 1 and self.shape.lead:
            repeats, parts[0] = len(sides[0]), [sides[0][:1]]
        for tiles, *block in itertools.product(even_parts(all_tiles, self.most_tiles), *parts):
            yield _Block(groups, repeats, tuple(block), scaled(tiles, self.shape.nr, self.problem.w.outputs))

    def outputs(self, block: _Block) -> list[range]:
        shape = self.shape
        return [shape.tiling.outputs(side) if i == shape.lead else side for i, side in enumerate(block.sides)]

    def record(self, block: _Block, counts: Sequence[int]) -> list[int]:
        problem, packing, w = self.problem, self.packing, self.problem.w
        outputs = self.outputs(block)
        firsts = [axis.source(side.start) for axis, side in zip(self.axes, outputs, strict=True)]

        def start(image: Image, coordinates: Sequence[int], channel: int) -> int:
            place = sum(c * stride for c, stride in zip(coordinates, image.all_strides, strict=True))
            return place + channel * image.channel_stride

        corner, column = [side.start for side in outputs], block.columns.start
        origin = [start(problem.x, firsts, 0), column // packing.unit.columns * packing.panel_bytes(w)]
        origin += [start(image, corner, column) for image in problem.results]
        images = problem.x.batch_stride, 0, *(image.batch_stride for image in problem.results)
        groups = [w.inputs * problem.x.channel_stride, packing.group_bytes(w)]
        groups += [w.outputs * image.channel_stride for image in problem.results]
        axes = [Axis(block.repeats, images), Axis(w.groups, tuple(groups))]
        limits = len(outputs[0]), *(axis.inputs for axis in problem.axes)
        words = *map(len, outputs), 0, *firsts[1:], *limits, len(block.columns), -corrects(problem, packing)
        return task_record(origin, axes, [range(block.repeats), block.groups], *words, *counts)

    def staged(self, window: Window, blocks: Sequence[_Block]) -> Window:
        """With what its code needs to know of the borders."""
        unit, side, axis = self.packing.unit, window.sides[WIDTH], self.axes[WIDTH]
        has_spare_channels = self.is_flat and self.problem.w.inputs % unit.depth
        padding = corrects(self.problem, self.packing) if self.shape.reads_padding() else None
        widths = frozenset(range(1, CACHE_LINE + 1))
        if side.segments == 1 and self.shape.piece[WIDTH] * self.packing.joined == axis.taps:
            firsts = {axis.source(self.outputs(block)[WIDTH].start) for block in blocks}
            row = replace(axis, outputs=side.length, stride=side.step)
            widths = frozenset(len(replace(row, before=-first).live_outputs(0)) for first in firsts)
        return replace(
            window, padding=0 if padding is None and has_spare_channels else padding, widths=widths
        )


def _accept(request: Request) -> DirectPacking | Declined:
    problem, unit, target, _ = request
    packing = DirectPacking.of(problem.w, problem.axes[-1], unit)
    if not can_pad(problem, packing):  # bytes cannot hold the zero point
        unit = widening_unit(target.level, problem.w.type, problem.sums)
        packing = DirectPacking.of(problem.w, problem.axes[-1], unit)
    if not can_pad(problem, packing):
        return Declined(f"with padding, zero_point must fit in 16 bits, and {problem.zero_point} does not")
    return packing


def estimate(request: Request) -> float:
    """The cycles on one thread, for other implementations to compare theirs with."""
    problem, unit, target, _ = request
    packing = DirectPacking.of(problem.w, problem.axes[-1], unit)
    model = _Model(problem, packing, target)
    return (
        model.cycles(model.sides)
        + (not problem.packs_once) * packing.size(problem.w) * PACKING_CYCLES_PER_BYTE
    )


def _method(request: Request, packing: DirectPacking, threads: int) -> Method:
    problem, _, target, _ = request
    model, unit = _Model(problem, packing, target), packing.unit
    shape, boxes = model.shape, partition(model.sides, threads, model.cycles)
    shares = [[block for box in share for block in model.blocks(box)] for share in boxes]
    blocks = [block for share in shares for block in share]
    sizes = {(*map(len, model.outputs(block)), len(block.columns)) for block in blocks}
    *outputs, columns = map(max, zip(*sizes, strict=True))

    window, why_staged = shape.window(outputs), shape.why_staged()
    bodies = shape.bodies()[0]
    if model.is_flat:
        bodies = [(Body.whole(shape.height, packing.taps(problem.w)[-1]), range(0))]

    def counts(block: _Block) -> list[int]:
        if model.is_flat:
            return [model.flat_tiles(window, [len(side) for side in block.sides])]
        own = block.sides[shape.lead]
        return [max(0, min(own.stop, tiles.stop) - max(own.start, tiles.start)) for _, tiles in bodies]

    # A store of the window may pass its end by a vector, and a flat tile reads on into what follows.
    corrections_at = window.size + 2 * CACHE_LINE if why_staged else 0
    sums, is_corrected = None, bool(corrects(problem, packing))
    if model.stages_sums:
        at = corrections_at + is_corrected * round_up(
            round_up(columns, shape.nr) * problem.sums.size, CACHE_LINE
        )
        sizes.add((*model.sums_box(window, outputs), columns))
        sums = Staged.of(target.level, problem.sums, at, sizes, problem.results)
    plan = Schedule(
        packing=packing,
        w=problem.w,
        x=problem.x,
        axes=tuple(Extent(stride=axis.stride, dilation=axis.dilation) for axis in model.axes),
        chain=problem.chain,
        results=problem.results,
        piece=shape.piece,
        lead=shape.lead,
        loops=tuple(i for i in AXES[: 2 if model.is_flat else 4] if i != shape.lead and outputs[i] > 1),
        checks=shape.checks,
        bodies=tuple(body for body, _ in bodies),
        vectors=shape.vectors,
        unroll=1 if model.is_flat else 2 if shape.height * shape.vectors >= 16 else 4,
        prefetches=model.streams
        and columns > shape.nr
        and math.prod(outputs) >= shape.vectors * shape.height,
        corrections_at=corrections_at if is_corrected else None,
        window=model.staged(window, blocks) if why_staged else None,
        sums=sums,
    )

    def notes() -> Iterator[str]:
        lead = ("images", "depth", "height", "width")[shape.lead]
        yield f"unit: {unit}"
        yield f"tile: {shape.height} pixels along the {lead} x {shape.nr} channels"
        if packing.joined > 1:
            yield f"first layer: the channels of {packing.joined} neighbouring pixels are one run of products"
        box = "x".join(map(str, outputs))
        yield f"blocks: {box} outputs x {columns} channels, from {shape.piece[-1]} at a time"
        yield f"x: copied, a block at a time, since {why_staged}" if why_staged else "x: read in place"
        if not problem.out.channels_are_dense:
            yield "result: transposed, a block at a time; channels_last=True needs no such pass"
        if is_corrected:
            yield "zero point: corrected with the sums of the weights"

    records = [[model.record(block, counts(block)) for block in share] for share in shares]
    return Method(generate, plan, records, model.cycles(model.sides), lambda: list(notes()))


DIRECT = Implementation("direct", _accept, _method)
