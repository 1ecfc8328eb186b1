"""Chooses between F(2, 3), F(4, 3) and direct convolution by a model of their cycles, and cuts the blocks.

F(4, 3) does a quarter of the multiplications and has four times the weights; F(2, 3) does 4/9 and has
16/9. Every block reads all the weights, so with few tiles and many channels their traffic decides.
Each sum runs over the input channels in order, so no choice of blocks or threads changes a bit of it.
"""

import math
from collections.abc import Iterator, Sequence

from ....isa.dot import DotUnit, widening_unit
from ....isa.types import F32
from ...partition import Box, partition
from ...target import CACHE_LINE, Target, ceil_div
from ..blocks import Block, Blocking, block_bytes, cut, even_parts, pitch, record, scaled
from ..direct.schedule import estimate
from ..method import (
    PACKING_CYCLES_PER_BYTE,
    Declined,
    Implementation,
    Method,
    Request,
    overlapped,
    stays_in_l2,
)
from ..problem import Problem
from .code import Schedule, generate
from .transforms import SIZES, TAPS
from .weights import WinogradPacking

_FEWEST_CHANNELS = 16
_INPUT_CYCLES = 6  # to transform one vector at one position, with its trip through L2
_OUTPUT_CYCLES = 5
_LOAD_CYCLES = 0.04  # among tiles that keep the multipliers busy, fewer loads win
_TILE_OVERHEAD = 10  # cycles
_BLOCK_SHARE = 0.25  # of L2, for a block's tiles; twice that if the weights only pass through
_FEWEST_TILES, _MOST_TILES = 32, 64  # in a block, to spread the cost of its weights
_MOST_COLUMNS = 1024  # in a block
_TALLEST = 12  # register tile
_UNROLL = 4


def _tallest(unit: DotUnit, vectors: int) -> int:
    return min(unit.max_rows(vectors), _TALLEST)


def _step_cycles(unit: DotUnit, rows: float, vectors: int) -> float:
    return unit.cycles(rows, vectors) + _LOAD_CYCLES * (rows + 1.3 * vectors)


def _packing(problem: Problem, target: Target, tile: int) -> WinogradPacking:
    unit = widening_unit(target.level, problem.sums, problem.sums)

    def cycles(vectors: int) -> float:
        rows = _tallest(unit, vectors)
        return ceil_div(problem.w.outputs, vectors * unit.lanes) * _step_cycles(unit, rows, vectors) / rows

    # The weights come from L2, so each must serve at least as many rows as there are vectors.
    widths = [vectors for vectors in range(1, _TALLEST) if unit.max_rows(vectors) >= vectors]
    return WinogradPacking(unit, tile, min(widths, key=cycles))


class _Model:
    """One packing's blocks and cycles. A box is groups, images, the three axes of tiles, and panels."""

    def __init__(self, problem: Problem, target: Target, packing: WinogradPacking) -> None:
        self.problem, self.target, self.packing, w = problem, target, packing, problem.w
        self.tile = 1, packing.tile, packing.tile
        tiles = [ceil_div(axis.outputs, size) for axis, size in zip(problem.axes, self.tile, strict=True)]
        self.sides = [w.groups, problem.batch, *tiles, packing.panels(w)]
        self.most_panels = len(even_parts(range(packing.panels(w)), _MOST_COLUMNS // packing.columns)[0])
        self.slot = pitch(max(w.inputs * problem.sums.size, self.most_panels * packing.step))
        self.stages_x = not problem.x.channels_are_dense
        self.tallest = _tallest(packing.unit, packing.vectors)
        self.streams = not stays_in_l2(packing.size(w) / w.groups, target)
        room = int(_BLOCK_SHARE * target.l2 * (1 + self.streams)) // ((packing.positions + 1) * self.slot)
        self.most_tiles = min(max(room, _FEWEST_TILES), _MOST_TILES)
        while self.most_tiles and self._scratch(self.most_tiles) > target.scratch:
            self.most_tiles -= 1

    def _scratch(self, tiles: int) -> int:
        """Tiles that share no input need the most."""
        packing, columns = self.packing, self.most_panels * self.packing.columns
        inputs = self.problem.w.inputs
        around = block_bytes(
            self.problem, self.target.level, tiles, self.tile, inputs, columns, self.stages_x
        )
        return around + tiles * (packing.positions + 1) * self.slot

    def block_sides(self, sides: Sequence[int]) -> list[int]:
        """The largest block in a box of images and tiles."""
        block, room = [], self.most_tiles
        for side in reversed(sides):
            block.append(ceil_div(side, ceil_div(side, room)))
            room = room // side or 1
        return block[::-1]

    def cycles(self, sides: Sequence[int]) -> float:
        (groups, *box, panels), packing, depth = sides, self.packing, self.problem.w.inputs
        blocks = math.prod(map(ceil_div, box, self.block_sides(box)))
        tiles = math.prod(box)
        row_tiles = blocks * math.ceil(tiles / blocks / self.tallest)
        rows = tiles / row_tiles
        tile = (
            depth * _step_cycles(packing.unit, rows, packing.vectors)
            + rows * packing.vectors
            + _TILE_OVERHEAD
        )
        weight_bytes = packing.positions * panels * depth * packing.step
        products = overlapped(
            packing.positions * panels * row_tiles * tile, weight_bytes, blocks, self.target
        )
        inputs = ceil_div(depth, packing.unit.lanes) * ceil_div(panels, self.most_panels)
        transforms = inputs * _INPUT_CYCLES + panels * packing.vectors * _OUTPUT_CYCLES
        return groups * (products + tiles * packing.positions * transforms)

    def total(self) -> float:
        packed_now = 0 if self.problem.packs_once else self.packing.size(self.problem.w)
        return self.cycles(self.sides) + packed_now * PACKING_CYCLES_PER_BYTE

    def blocks(self, box: Box) -> Iterator[tuple[Block, int, int]]:
        """Each with the start of its weights, and its number of panels."""
        (groups, *tiles, all_panels), w = box, self.problem.w
        most = self.block_sides([len(side) for side in tiles])
        for group in groups:
            inputs = scaled(range(group, group + 1), w.inputs, w.groups * w.inputs)
            for panels in even_parts(all_panels, self.most_panels):
                own = scaled(panels, self.packing.columns, w.outputs)
                outputs = range(group * w.outputs + own.start, group * w.outputs + own.stop)
                for block in cut(self.problem, self.tile, tiles, most, inputs, outputs):
                    yield block, self.packing.start(w, group, panels.start), len(panels)

    def heights(self, block: Block) -> list[int]:
        """Its tiles, split evenly into the rows of register tiles."""
        tiles = len(block.images) * math.prod(map(ceil_div, map(len, block.pixels), self.tile))
        return [len(part) for part in even_parts(range(tiles), self.tallest)]


def _accept(request: Request) -> WinogradPacking | Declined:
    problem, _, target, algorithm = request
    depth, *plane = problem.axes
    if algorithm == "direct":
        return Declined("algorithm='direct' rules it out")
    if depth.taps > 1 or any((axis.taps, axis.stride, axis.dilation) != (TAPS, 1, 1) for axis in plane):
        return Declined("it needs a 2-D 3x3 filter with stride 1 and dilation 1")
    if problem.sums is not F32:
        return Declined(f"it needs float32 sums, not {problem.sums.numpy_name}")
    remedy = "algorithm='winograd' would take it"
    if algorithm == "auto" and min(problem.w.inputs, problem.w.outputs) < _FEWEST_CHANNELS:
        return Declined(f"a group has fewer than {_FEWEST_CHANNELS} channels in or out; {remedy}")
    models = [_Model(problem, target, _packing(problem, target, size)) for size in SIZES]
    best = min((model for model in models if model.most_tiles), key=_Model.total, default=None)
    if best is None:
        return Declined(f"one tile of {problem.w.inputs} channels does not fit in scratch")
    if algorithm == "auto" and (ratio := best.total() / estimate(request)) >= 1:
        return Declined(f"it is estimated to take {ratio:.1f} times as long as direct; {remedy}")
    return best.packing


def _method(request: Request, packing: WinogradPacking, threads: int) -> Method:
    problem, _, target, _ = request
    model, w = _Model(problem, target, packing), problem.w
    shares = [
        [task for box in share for task in model.blocks(box)]
        for share in partition(model.sides, threads, model.cycles)
    ]
    splits = {block: model.heights(block) for share in shares for block, _, _ in share}
    heights = tuple(sorted({height for split in splits.values() for height in split}, reverse=True))
    row_tiles = max(map(len, splits.values()))
    plan = Schedule(
        blocking=Blocking.of(problem, target, model.tile, list(splits), model.stages_x),
        packing=packing,
        depth=w.inputs,
        position_bytes=packing.position_bytes(w),
        slot=model.slot,
        heights=heights,
        unroll=_UNROLL,
        lookahead=model.streams * ceil_div(_UNROLL * packing.step, row_tiles * CACHE_LINE),
    )
    records = [
        [
            record(problem, block, at, panels, *map(splits[block].count, heights))
            for block, at, panels in share
        ]
        for share in shares
    ]

    def notes() -> list[str]:
        size, tiles = packing.tile, max(map(sum, splits.values()))
        return [
            f"Winograd F({size},3): {packing.positions} products for each tile, not {9 * size**2}; "
            "algorithm='direct' rounds less, and keeps a NaN to the outputs that read it",
            f"unit: {packing.unit}",
            f"blocks: up to {tiles} tiles; products of {heights[0]} tiles x {packing.columns} channels",
            *plan.blocking.notes(),
        ]

    return Method(generate, plan, records, model.cycles(model.sides), notes)


WINOGRAD = Implementation("Winograd", _accept, _method)
