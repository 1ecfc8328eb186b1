"""Chooses between F(2, 3), F(4, 3) and direct convolution by a model of their cycles, and cuts the blocks.

F(4, 3) does a quarter of the multiplications and has four times the weights; F(2, 3) does 4/9 and has
16/9. Every block reads all the weights, so with few tiles and many channels their traffic decides.
Each sum runs over the input channels in order, so no choice of blocks or threads changes a bit of it.
"""

import math
from collections.abc import Iterator, Sequence

from ....isa.dot import DotUnit, WordDot, widening_unit
from ....isa.lanewise import holds
from ....isa.types import S16
from ...partition import even_parts, scaled
from ...spec import Launch
from ...summation import MOST_PLAIN_TERMS
from ...target import CACHE_LINE, TILE_CYCLES, Target, ceil_div, even_block
from ..blocks import BlockCutter, ConvBlock
from ..direct.schedule import estimate
from ..implementation import Declined, Implementation, Notes, Request
from ..patches import PatchLayout, block_bytes
from ..problem import ConvProblem
from ..staging import pitch
from ..sums import is_long
from .code import WinogradKernel
from .transforms import SIZES, TAPS, WHOLE_SHIFT
from .weights import WinogradPacking

_FEWEST_CHANNELS = 16
_WIDEST_SUMS = 4  # bytes. The transforms round, which those who ask for wider sums do not want
_INPUT_COST, _OUTPUT_COST = 12, 10  # in operations: one vector at one position, with its trip through L2
_BLOCK_SHARE = 0.25  # of L2, for a block's tiles; twice that if the weights only pass through
_FEWEST_TILES, _MOST_TILES = 32, 64  # in a block, to spread the cost of its weights
_MOST_COLUMNS = 1024  # in a block
_TALLEST = 12  # register tile
_UNROLL = 4


def _tallest(unit: DotUnit, vectors: int) -> int:
    return min(unit.max_rows(vectors), _TALLEST)


def _packing(problem: ConvProblem, target: Target, tile: int) -> WinogradPacking:
    unit = widening_unit(target.level, S16 if problem.sums.integer else problem.sums, problem.sums)

    def cycles(vectors: int) -> float:
        rows = _tallest(unit, vectors)
        return (
            ceil_div(problem.w.outputs, vectors * unit.lanes) * target.step_cycles(unit, rows, vectors) / rows
        )

    # The weights come from L2, so each must serve at least as many rows as there are vectors.
    widths = [vectors for vectors in range(1, _TALLEST) if unit.max_rows(vectors) >= vectors]
    return WinogradPacking(unit, tile, min(widths, key=cycles))


class _WinogradCutter(BlockCutter):
    """A tile of channels is a panel of the weights."""

    packing: WinogradPacking

    def __init__(self, problem: ConvProblem, target: Target, packing: WinogradPacking) -> None:
        self.packing, w = packing, problem.w
        super().__init__(problem, target, (1, 1, packing.tile, packing.tile), w.groups, packing.panels(w))
        self.most_channel_tiles = len(even_parts(range(self.sides[-1]), _MOST_COLUMNS // packing.columns)[0])
        self.slot = pitch(max(w.inputs * problem.sums.size, self.most_channel_tiles * packing.step))
        self.stages_x = not problem.x.channels_are_dense
        self.tallest = _tallest(packing.unit, packing.vectors)
        room = int(_BLOCK_SHARE * target.l2 * (1 + self.streams)) // ((packing.positions + 1) * self.slot)
        self.most_tiles = min(max(room, _FEWEST_TILES), _MOST_TILES)
        while self.most_tiles and self._scratch(self.most_tiles) > target.scratch:
            self.most_tiles -= 1

    def _scratch(self, tiles: int) -> int:
        """Tiles that share no input need the most."""
        problem, packing, sides = self.problem, self.packing, (tiles, *self.tile[1:])
        channels = problem.w.inputs, self.most_channel_tiles * packing.columns
        around = block_bytes(problem, self.target.level, sides, *channels, self.stages_x)
        return around + tiles * (packing.positions + 1) * self.slot

    def largest_block(self, tiles: Sequence[int]) -> list[int]:
        block, room = [], self.most_tiles
        for side in reversed(tiles):
            block.append(ceil_div(side, ceil_div(side, room)))
            room = room // side or 1
        return block[::-1]

    def cycles(self, sides: Sequence[int]) -> float:
        (groups, *box, panels), packing, channels = sides, self.packing, self.problem.w.inputs
        depth = channels // packing.unit.depth
        blocks, tiles = self.block_count(box), math.prod(box)
        row_tiles = blocks * math.ceil(tiles / blocks / self.tallest)
        rows = tiles / row_tiles
        steps = depth * self.target.step_cycles(packing.unit, rows, packing.vectors)
        tile = steps + self.target.cycles(stores=rows * packing.vectors) + TILE_CYCLES
        weight_bytes = packing.positions * panels * depth * packing.step
        products = self.overlapped(packing.positions * panels * row_tiles * tile, weight_bytes, blocks)
        inputs = ceil_div(channels, packing.unit.lanes) * ceil_div(panels, self.most_channel_tiles)
        transforms = self.target.cycles(inputs * _INPUT_COST + panels * packing.vectors * _OUTPUT_COST)
        return groups * (products + tiles * packing.positions * transforms)

    def channels(self, tiles: range) -> tuple[range, range, int]:
        w, packing = self.problem.w, self.packing
        return range(w.inputs), scaled(tiles, packing.columns, w.outputs), packing.start(w, 0, tiles.start)

    def heights(self, block: ConvBlock) -> list[int]:
        """Its tiles, split evenly into the rows of register tiles."""
        tiles = math.prod(map(ceil_div, map(len, block.pixels), self.tile))
        return [len(part) for part in even_parts(range(tiles), self.tallest)]


def _why_inexact(problem: ConvProblem) -> str | None:
    """Without VNNI, bytes are multiplied as words anyway, and those have room for F(2, 3)'s transforms."""
    w = problem.w
    if w.inputs % 2 or not holds(problem.x.type, problem.zero_point):
        return "integers need an even number of input channels, and a zero point of the image's type"
    largest = w.inputs * w.tap_count * 255 * (128 if w.type.signed else 255)
    return "its sums might overflow" if largest << WHOLE_SHIFT >= 2**31 else None


def _accept(request: Request) -> WinogradPacking | Declined:
    problem, unit, target, algorithm = request
    depth, *plane = problem.axes
    if algorithm == "direct":
        return Declined("algorithm='direct' rules it out")
    if depth.taps > 1 or any((axis.taps, axis.stride, axis.dilation) != (TAPS, 1, 1) for axis in plane):
        return Declined("it needs a 2-D 3x3 filter with stride 1 and dilation 1")
    is_whole = problem.sums.integer and algorithm == "auto" and type(unit) is WordDot
    if is_whole and (reason := _why_inexact(problem)):
        return Declined(reason)
    if (problem.sums.integer and not is_whole) or problem.sums.size > _WIDEST_SUMS:
        return Declined(f"it needs float32 sums, not {problem.sums.numpy_name}")
    remedy = "" if is_whole else "; algorithm='winograd' would take it"
    if algorithm == "auto" and min(problem.w.inputs, problem.w.outputs) < _FEWEST_CHANNELS:
        return Declined(f"a group has fewer than {_FEWEST_CHANNELS} channels in or out{remedy}")
    sizes = SIZES[:1] if is_whole else SIZES
    cutters = [_WinogradCutter(problem, target, _packing(problem, target, size)) for size in sizes]
    best = min((cutter for cutter in cutters if cutter.most_tiles), key=BlockCutter.call_cycles, default=None)
    if best is None:
        return Declined(f"one tile of {problem.w.inputs} channels does not fit in scratch")
    if algorithm == "auto" and (ratio := best.call_cycles() / estimate(request)) >= 1:
        return Declined(f"it is estimated to take {ratio:.1f} times as long as direct{remedy}")
    return best.packing


def _lower(request: Request, packing: WinogradPacking, threads: int) -> tuple[Launch, Notes]:
    problem, _, target, _ = request
    cutter, w = _WinogradCutter(problem, target, packing), problem.w
    shares = cutter.shares(threads)
    splits = {block: cutter.heights(block) for share in shares for block in share}
    heights = tuple(sorted({height for split in splits.values() for height in split}, reverse=True))
    row_tiles = max(map(len, splits.values()))
    chunk = even_block(w.inputs, MOST_PLAIN_TERMS, _UNROLL) if is_long(problem.sums, w.inputs) else w.inputs
    kernel = WinogradKernel(
        layout=PatchLayout.of(problem, target, tuple(cutter.tile[1:]), list(splits), cutter.stages_x),
        packing=packing,
        depth=w.inputs,
        chunk=chunk,
        position_bytes=packing.position_bytes(w),
        slot=cutter.slot,
        heights=heights,
        unroll=_UNROLL,
        lookahead=cutter.streams * ceil_div(_UNROLL * packing.step, row_tiles * CACHE_LINE),
    )

    def own_fields(block: ConvBlock) -> list[int]:
        return [ceil_div(len(block.outputs), packing.columns), *map(splits[block].count, heights)]

    def notes() -> Iterator[str]:
        size, tiles = packing.tile, max(map(sum, splits.values()))
        price = "algorithm='direct' rounds less, and keeps a NaN to the outputs that read it"
        price = "it is exact" if problem.sums.integer else price
        yield f"Winograd F({size},3): {packing.positions} products for each tile, not {9 * size**2}; {price}"
        yield f"unit: {packing.unit}"
        yield f"blocks: up to {tiles} tiles; products of {heights[0]} tiles x {packing.columns} channels"
        yield from kernel.layout.notes()

    return cutter.launch(kernel, shares, own_fields), notes


WINOGRAD = Implementation("Winograd", _accept, _lower)
