"""Chooses the depthwise kernel's tile, the chunks of its filter and its blocks."""

import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ....isa.dot import Bf16Dot
from ....isa.lanewise import LaneUnit, has_vnni, holds
from ....isa.types import S8
from ...partition import Box, even_parts, scaled
from ...spec import Launch
from ...target import CACHE_LINE, PAGE, TILE_CYCLES, Target, ceil_div
from ..blocks import AnyLength, BlockCutter, ConvBlock
from ..direct import schedule as direct
from ..implementation import Declined, Implementation, Notes, Request
from ..patches import POINTER, PatchLayout, block_bytes, is_far_off
from ..problem import ConvProblem, Extent, Triple
from .code import DepthwiseKernel
from .weights import DepthwisePacking

_MOST_INPUTS = 8  # channels of a group
_MOST_PRODUCTS, _MOST_POINTERS = 400, 128  # in one chunk, which bound the code
_MOST_TAPS = 1 << 14  # which bound the tables
_LARGEST_CHUNK, _TALLEST_TILE = 49, 8
_WIDEST_FAR_PATCH = 16  # the pixels of a wider one push each other out of L1 as they arrive
_MOST_FETCHING_OUTPUTS = 8  # of a tile that waits for memory, since each of its pixels is a stream
_SPARE_REGISTERS = 2  # for the epilogue
_INPUT_LOADS, _WEIGHT_LOADS = 2, 0.8  # an input comes through a pointer, and from L2
_POINTER_CYCLES = 0.7  # to write one
_STORES, _RAGGED_STORES, _STAGING_STORES = 1.5, 4, 6  # what a vector costs, in plain stores
_SPLIT_PIXEL_CYCLES = 100  # where threads share a pixel's channels, each prefetches lines that the other owns
_WEIGHT_SHARE = 0.5  # of L1, for a block's weights; of L2, if a second pass over the image would cost more
_FEW_ROWS = 8  # of tiles for a thread, of which one more is too much
_FEWEST_VECTORS = 4  # in a block, to spread the cost of its pointers; a staged block has no more
_STAGED_SHARE = 0.125  # of L2, for a staged block


class _DepthwiseShape(NamedTuple):
    cycles: float  # for one tile and one vector of channels
    tile: Triple
    chunk: Triple
    together: int = 1


def _stages_x(problem: ConvProblem) -> bool:
    """The padding of an image that is read in place is the zero point, in the image's type."""
    return not (problem.x.channels_are_dense and holds(problem.x.type, problem.zero_point))


def _divisors(number: int, most: int) -> list[int]:
    return [divisor for divisor in range(1, min(number, most) + 1) if number % divisor == 0]


def _even_sizes(length: int, most: int) -> list[int]:
    return sorted({ceil_div(length, ceil_div(length, size)) for size in range(1, most + 1)})


def _patch(axis: Extent, outputs: int, taps: int) -> int:
    """The distinct inputs that so many outputs read with so many taps."""
    common = math.gcd(axis.stride, axis.dilation)
    repeated = max(0, outputs - axis.dilation // common) * max(0, taps - axis.stride // common)
    return outputs * taps - repeated


def _alive(axis: Extent, outputs: int, taps: int) -> int:
    """The most taps that have been used, and will be again, as the inputs go by."""
    return min(taps, (outputs - 1) * axis.stride // axis.dilation + 1)


def _inner_share(axis: Extent, outputs: int) -> float:
    """Of the tiles of so many outputs along an axis, about how many stay inside the image."""
    tiles = ceil_div(axis.outputs, outputs)
    return max(0, tiles - (axis.before > 0) - (axis.is_padded or axis.outputs % outputs > 0)) / tiles


def _evictions(problem: ConvProblem, target: Target, height: int, width: int) -> int:
    """Pixels a power of two apart share few sets of L1. What those cannot hold is gone by the next vector."""
    if _stages_x(problem):
        return 0
    _, down, across = problem.axes
    lines = _patch(down, height, down.taps) * _patch(across, width, across.taps)
    return max(0, lines - target.l1 // max(math.gcd(problem.x.strides[2], PAGE), CACHE_LINE))


def _waits_for_memory(problem: ConvProblem, target: Target) -> bool:
    """Whether the images pass L2, and most inputs serve only one output along a row."""
    across = problem.axes[2]
    is_light = across.taps < 2 * across.stride and problem.w.inputs == 1
    return is_light and problem.image_bytes > target.l2 and not _stages_x(problem)


def _shapes(problem: ConvProblem, target: Target, packing: DepthwisePacking) -> Iterator[_DepthwiseShape]:
    unit, (_, down, across) = packing.unit, problem.axes
    vectors, permutes = packing.vectors(problem.w), max(packing.rounds, packing.outputs) > 1
    is_joined = unit.joined > 1
    registers = unit.level.vector_registers - unit.temporaries - permutes - 1 - is_joined
    widening = (problem.x.type.size < problem.sums.size) * (not _stages_x(problem)) + bool(problem.zero_point)
    widening += 2 * is_joined
    chunks = [(1, taps) for taps in _divisors(across.taps, _LARGEST_CHUNK)[-1 if is_joined else -2 :]]
    chunks += [(taps, across.taps) for taps in _divisors(down.taps, _LARGEST_CHUNK // across.taps)[1:]]
    is_far = is_far_off(problem, target) and not _stages_x(problem)
    most = _MOST_FETCHING_OUTPUTS if _waits_for_memory(problem, target) else registers + 1 - _SPARE_REGISTERS
    operation, load, store = target.cycles(operations=1), target.cycles(loads=1), target.cycles(stores=1)
    # Several vectors of each pixel in turn spread the misses over more sets.
    is_light = 1 < across.taps < 2 * across.stride and problem.w.tap_count <= _LARGEST_CHUNK
    is_plain = is_light and not permutes
    crowding = (
        3 if is_plain and problem.x.strides[2] % PAGE == 0 else 1
    )  # one set bounds the misses under way
    # AVX2 reads half of each line, unless it takes two vectors together. The other halves then wait.
    is_halved = is_plain and not unit.level.evex and _waits_for_memory(problem, target)
    vector_bytes = unit.lanes * problem.x.type.size
    for rows, columns in chunks:
        count, weights = problem.w.tap_count // (rows * columns), ceil_div(columns, unit.joined)
        for height in _even_sizes(down.outputs, _TALLEST_TILE):
            for width in _even_sizes(across.outputs, most // height):
                outputs, patch = height * width, _patch(down, height, rows) * _patch(across, width, columns)
                along = min(weights, _alive(across, width, columns))
                alive = _alive(down, height, rows) * weights if height > 1 else along
                products = outputs * rows * weights
                if outputs + alive > registers or products > _MOST_PRODUCTS or patch > _MOST_POINTERS:
                    continue
                if is_far and width > 1 and _patch(across, width, columns) > _WIDEST_FAR_PATCH:
                    continue
                operations = products * (1 + unit.temporaries) + patch * (widening + permutes)
                chunk = (
                    operations * operation + (patch * _INPUT_LOADS + rows * weights * _WEIGHT_LOADS) * load
                )
                whole = (down.outputs // height * (across.outputs // width)) / (
                    ceil_div(down.outputs, height) * ceil_div(across.outputs, width)
                )
                inner = _inner_share(down, height) * _inner_share(across, width)
                stores = outputs * (whole * _STORES + (1 - whole) * _RAGGED_STORES) * store
                pointing = ((1 - inner) * count * patch * _POINTER_CYCLES + TILE_CYCLES) / vectors
                cycles = packing.rounds * count * chunk + stores + pointing + TILE_CYCLES
                evicted = target.cycles(
                    l2_bytes=1.5 * _evictions(problem, target, height, width) * CACHE_LINE
                )
                halved = is_halved * target.cycles(far_bytes=count * patch * vector_bytes)
                for together in (1, 2, 4) if (evicted or halved) and is_plain else (1,):
                    if together * (outputs + alive) <= registers:
                        waits = crowding * evicted / together + halved * (together == 1 or count > 1)
                        yield _DepthwiseShape(
                            cycles + waits, (1, height, width), (1, rows, columns), together
                        )


def _staged_bytes(problem: ConvProblem, packing: DepthwisePacking, pixels: Sequence[int]) -> int:
    groups = min(_FEWEST_VECTORS * packing.groups, problem.w.groups)
    inputs, outputs = groups * packing.inputs, groups * packing.outputs
    return block_bytes(problem, packing.unit.level, [1, *pixels], inputs, outputs, _stages_x(problem))


def _fits(problem: ConvProblem, target: Target, packing: DepthwisePacking, shape: _DepthwiseShape) -> bool:
    patch = math.prod(map(_patch, problem.axes, shape.tile, shape.chunk))
    pointers = patch * problem.w.tap_count // math.prod(shape.chunk)
    return _staged_bytes(problem, packing, shape.tile) + pointers * POINTER <= target.scratch


class _DepthwiseCutter(BlockCutter):
    """A tile of channels is a vector. Since it holds several groups, the blocks treat them all as one."""

    packing: DepthwisePacking

    def __init__(self, problem: ConvProblem, target: Target, packing: DepthwisePacking) -> None:
        def cycles(shape: _DepthwiseShape) -> float:
            return shape.cycles * math.prod(map(ceil_div, (a.outputs for a in problem.axes), shape.tile))

        shapes = sorted(_shapes(problem, target, packing), key=cycles)
        self.shape = next(shape for shape in shapes if _fits(problem, target, packing, shape))
        self.packing = packing
        super().__init__(problem, target, (1, *self.shape.tile), 1, packing.vectors(problem.w))
        self.stagings = _stages_x(problem) + (not problem.out.channels_are_dense)
        is_streamed = is_far_off(problem, target) or _waits_for_memory(problem, target)
        room = _WEIGHT_SHARE * (target.l2 if is_streamed else target.l1)
        resident = 0 if self.stagings else int(room) // packing.vector_bytes(problem.w)
        self.most_channel_tiles = max(resident, _FEWEST_VECTORS)

    def largest_block(self, tiles: Sequence[int]) -> list[int]:
        """Halves the depth, then the height, then the width. A large filter's overlap deserves more room."""

        def size(counts: Sequence[int]) -> int:
            return _staged_bytes(self.problem, self.packing, list(map(operator.mul, counts, self.shape.tile)))

        block = list(tiles[1:])
        room = max(_STAGED_SHARE * self.target.l2, min(2 * size([1, 1, 1]), self.target.l2))
        for axis in range(len(block)) if self.stagings else ():
            while block[axis] > 1 and size(block) > room:
                block[axis] = ceil_div(block[axis], 2)
        return [1, *block]

    def cycles(self, sides: Sequence[int]) -> float:
        *box, vectors = sides
        pixels = math.prod(self.tile)
        tile = self.shape.cycles + self.target.cycles(stores=pixels * self.stagings * _STAGING_STORES)
        is_split = vectors < self.sides[-1] and not self.stagings
        return math.prod(box) * (vectors * tile + is_split * pixels * _SPLIT_PIXEL_CYCLES)

    def boxes(self, threads: int) -> list[list[Box]]:
        """If a few rows of tiles do not go evenly into the threads, the last ones are shared by channel."""
        plain, (*outer, rows, columns, vectors) = super().boxes(threads), map(range, self.sides)
        count = len(plain)
        each, spare = divmod(len(rows), count)
        if math.prod(map(len, outer)) > 1 or not spare or not 0 < each < _FEW_ROWS or len(vectors) < count:
            return plain
        parts = even_parts(vectors, ceil_div(len(vectors), count))
        shares = [[(*outer, rows[index * each :][:each], columns, vectors)] for index in range(count)]
        for share, part in zip(shares, parts, strict=False):
            share.append((*outer, rows[-spare:], columns, part))
        return shares

    def channels(self, tiles: range) -> tuple[range, range, int]:
        w, groups = self.problem.w, scaled(tiles, self.packing.groups, self.problem.w.groups)
        inputs, outputs = (scaled(groups, size, w.groups * size) for size in (w.inputs, w.outputs))
        return inputs, outputs, tiles.start * self.packing.vector_bytes(w)


def _packing(request: Request) -> DepthwisePacking | Declined:
    problem, dot, target, _ = request
    w, x = problem.w, problem.sums if _stages_x(problem) else problem.x.type
    unit = LaneUnit.of(target.level, problem.sums, x, w.type, problem.zero_point, w.inputs)
    if isinstance(dot, Bf16Dot) and x is w.type is dot.b_type:
        unit = LaneUnit.for_bfloat16(target.level, problem.sums)
    across = problem.axes[2]
    is_sliding = (
        across.stride == across.dilation == w.inputs == w.outputs == 1 and 2 < across.taps <= _LARGEST_CHUNK
    )
    if is_sliding and x.size == 1 and w.type is S8 and has_vnni(target.level):
        unit = LaneUnit.for_runs_of_bytes(target.level)
    packing = DepthwisePacking(unit, w.inputs, w.outputs)
    if w.inputs > _MOST_INPUTS or not packing.groups or (w.groups == 1 and w.inputs * w.outputs > 1):
        most = min(_MOST_INPUTS, unit.lanes)
        return Declined(f"it is for several groups, each of at most {most} channels in and {unit.lanes} out")
    fitting = (_fits(problem, target, packing, shape) for shape in _shapes(problem, target, packing))
    if w.tap_count > _MOST_TAPS or not any(fitting):
        return Declined("the filter covers more than fits in scratch")
    return packing


def estimate(request: Request) -> float:
    """The cycles on one thread, for other implementations to compare theirs with."""
    if isinstance(packing := _packing(request), Declined):
        return math.inf
    cutter = _DepthwiseCutter(request.problem, request.target, packing)
    return cutter.cycles(cutter.sides)


def _accept(request: Request) -> DepthwisePacking | Declined:
    packing, w = _packing(request), request.problem.w
    if isinstance(packing, Declined):
        return packing
    is_half_empty = 2 * min(packing.groups, w.groups) * w.outputs <= packing.unit.lanes
    is_broadcast = packing.groups == 1 and w.inputs > 1  # which the direct kernel does as it loads
    if (is_half_empty or is_broadcast) and (ratio := estimate(request) / direct.estimate(request)) > 1:
        return Declined(f"it is estimated to take {ratio:.1f} times as long as direct")
    return packing


def _kernel(cutter: _DepthwiseCutter, blocks: Sequence[ConvBlock]) -> tuple[DepthwiseKernel, Notes]:
    problem, target, packing, (_, tile, chunk, together) = (
        cutter.problem,
        cutter.target,
        cutter.packing,
        cutter.shape,
    )
    layout = PatchLayout.of(problem, target, tile, blocks, _stages_x(problem))

    def notes() -> Iterator[str]:
        bits, sums = target.level.vector_bytes * 8, problem.sums.numpy_name
        yield f"unit: {packing.unit.instruction} on {bits}-bit registers, sums in {sums}"
        yield f"tile: {tile[1]}x{tile[2]} pixels of {packing.groups} groups, by {chunk[1]}x{chunk[2]} taps"
        yield from layout.notes()

    return DepthwiseKernel(layout, packing, chunk, together), notes


def _lower(request: Request, packing: DepthwisePacking, threads: int) -> tuple[Launch, Notes]:
    cutter = _DepthwiseCutter(request.problem, request.target, packing)
    shares = cutter.shares(threads)
    kernel, notes = _kernel(cutter, [block for share in shares for block in share])
    return cutter.launch(kernel, shares), notes


def _for_any_length(request: Request, packing: DepthwisePacking) -> AnyLength:
    cutter = _DepthwiseCutter(request.problem, request.target, packing)
    [blocks] = cutter.shares(1)
    kernel, notes = _kernel(cutter, blocks)
    block = max(len(each.pixels[-1]) for each in blocks) // cutter.tile[-1] * cutter.tile[-1]
    return AnyLength(kernel, cutter, cutter.cycles(cutter.sides), block, notes)


DEPTHWISE = Implementation("depthwise", _accept, _lower, _for_any_length)
