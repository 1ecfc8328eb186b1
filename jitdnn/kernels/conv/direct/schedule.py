"""Cuts a direct convolution into blocks and tasks.

A block's window stays in L2 while the weights pass it, NR output channels at a time. AMX's rows must be
evenly spaced, so its tiles are flat: they run through a whole plane of the window, margins included, and
the outputs that belong to the margins are never finished.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ....isa.dot import widening_unit
from ...partition import scaled
from ...spec import Launch
from ...target import CACHE_LINE, Target, ceil_div, round_up
from ..blocks import AXES, HEIGHT, WIDTH, AnyLength, BlockCutter, ConvBlock
from ..implementation import Declined, Implementation, Notes, Request
from ..problem import ConvProblem, Extent
from ..staging import RowLengths, StagedSums, staging_bytes
from ..window import InputWindow
from .borders import BorderClass
from .code import DirectKernel
from .tiles import can_pad, choose, unit_zero_point
from .weights import DirectPacking

_BLOCK_SHARE = 1 / 4  # of L2, for a block's window and sums; twice that if the weights only pass through
_FEWEST_TILES = 8  # in a block, to spread the cost of fetching the weights
_MOST_TILES_IN_A_SEQUENCE = 32  # in a block, whose whole window a short one clears
_LONGEST_SHORT_SUM = 128  # steps; after more, the wait for the result's lines no longer counts
_MOST_COLUMNS = 512  # of a block whose sums are staged
_READING_COST = 3  # of a block's input, in reads from L2
_MOST_OFFSETS = 64  # of a block's window along the width, whose overlaps with the image are worked out


class _DirectCutter(BlockCutter):
    """A tile of channels is NR of them."""

    packing: DirectPacking

    def __init__(self, problem: ConvProblem, target: Target, packing: DirectPacking) -> None:
        self.packing, w = packing, problem.w
        self.shape = shape = choose(problem, packing, target)
        tile = [shape.tiling.start(1) if axis == shape.row_axis else 1 for axis in AXES]
        super().__init__(problem, target, tile, w.groups, ceil_div(w.outputs, shape.nr))
        self.most_groups, self.axes, self.is_flat = w.groups, problem.all_axes, packing.is_for_tiles
        self.is_compensated = shape.is_long(shape.whole_filter)
        self.stages_sums = self.is_flat or shape.is_cut or not problem.out.channels_are_dense
        is_bounded = self.stages_sums or unit_zero_point(problem, packing)
        self.most_channel_tiles = ceil_div(_MOST_COLUMNS, shape.nr) if is_bounded else self.sides[-1]
        row_cycles = shape.cycles(target) * shape.tiling.axis.outputs
        self.tile_cycles = row_cycles / shape.tiling.count / self.sides[-1]
        self.largest = self._shrunk_to_fit()

    def _outputs(self, sides: Sequence[int]) -> list[int]:
        """The most that a block has."""
        return [len(self.outputs(axis, range(tiles))) for axis, tiles in enumerate(sides)]

    def flat_tiles(self, window: InputWindow, outputs: Sequence[int]) -> int:
        *_, row, pixel = window.output_strides
        return ceil_div((outputs[HEIGHT] - 1) * (row // pixel) + outputs[WIDTH], self.shape.height)

    def sums_box(self, window: InputWindow, outputs: Sequence[int]) -> tuple[int, ...]:
        """What the tiles of such a block write."""
        if not self.is_flat:
            return tuple(outputs)
        width = window.output_strides[HEIGHT] // window.output_strides[WIDTH]
        pixels = self.flat_tiles(window, outputs) * self.shape.height
        return *outputs[:2], ceil_div(pixels, width), min(width, pixels)

    def _bytes(self, sides: Sequence[int]) -> int:
        outputs, columns = self._outputs(sides), len(self.channels(range(self.most_channel_tiles))[1])
        window = self.shape.window(outputs)
        sums = staging_bytes(self.target.level, self.problem.sums, self.sums_box(window, outputs), columns)
        return window.size + (self.stages_sums + self.is_compensated) * sums

    def _revisited_bytes(self, sides: Sequence[int]) -> int:
        """With channels last, each group and tile of columns comes back to the same pixels' memory."""
        problem, w = self.problem, self.problem.w
        if self.streams or self.is_flat or not problem.out.channels_are_dense:
            return 0
        results = w.groups * w.outputs * problem.out.type.size * (w.groups * self.sides[-1] > 1)
        others = (w.groups - 1) * w.inputs * problem.x.type.size * math.prod(a.stride for a in problem.axes)
        return math.prod(self._outputs(sides)) * (results + others)

    def _shrunk_to_fit(self) -> list[int]:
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
        weight_bytes = tiles * self.shape.vectors * self.packing.panel_bytes(problem.w)
        products = self.overlapped(
            math.prod(box) * tiles * self.tile_cycles, weight_bytes, self.block_count(box)
        )
        if box != self.sides[1:-1] and weight_bytes > self.target.l1:
            products *= self.target.core.sharing_cost
        pixels = math.prod(axis.span(n) for axis, n in zip(self.axes, self._outputs(box), strict=True))
        pixels = min(pixels, math.prod(self._outputs(box)) * problem.w.tap_count)
        reading = _READING_COST * self.target.cycles(l2_bytes=pixels * problem.w.inputs * problem.x.type.size)
        return groups * (products + reading * ceil_div(tiles, self.most_channel_tiles))

    def largest_block(self, tiles: Sequence[int]) -> list[int]:
        return self.largest

    def outputs(self, axis: int, tiles: range) -> range:
        return self.shape.tiling.outputs(tiles) if axis == self.shape.row_axis else tiles

    def channels(self, tiles: range) -> tuple[range, range, int]:
        w, shape = self.problem.w, self.shape
        weights_at = tiles.start * shape.vectors * self.packing.panel_bytes(w)
        return range(w.inputs), scaled(tiles, shape.nr, w.outputs), weights_at

    def staged(self, window: InputWindow, blocks: Sequence[ConvBlock]) -> InputWindow:
        """With what its code needs to know of the chunks and the borders."""
        problem, side, chunk = self.problem, window.sides[WIDTH], self.shape.chunk
        has_spare_channels = self.is_flat and problem.w.inputs % self.packing.unit.depth
        padding = 0 if has_spare_channels else None
        if self.shape.reads_padding():
            padding = unit_zero_point(problem, self.packing)
        all_taps = round_up(self.shape.whole_filter[WIDTH], chunk[WIDTH])
        taps = range(0, all_taps, 1 if side.segments > 1 else chunk[WIDTH])
        widths = frozenset(range(1, CACHE_LINE + 1))
        if len(taps) <= _MOST_OFFSETS:
            rows = {list(block.window(problem))[WIDTH] for block in blocks}
            widths = frozenset(side.inside(*row, tap) for row in rows for tap in taps)
        channels = frozenset({chunk[-1], problem.w.inputs % chunk[-1]} - {0})
        return replace(window, channels=channels, rows=RowLengths(widths), padding=padding)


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
    return _DirectCutter(problem, target, DirectPacking.of(problem.w, problem.axes[-1], unit)).call_cycles()


def _kernel(
    cutter: _DirectCutter, blocks: Sequence[ConvBlock], borders: Sequence[BorderClass]
) -> tuple[DirectKernel, Notes]:
    problem, packing, shape, unit = cutter.problem, cutter.packing, cutter.shape, cutter.packing.unit
    sizes = {block.sides for block in blocks}
    *outputs, columns = map(max, zip(*sizes, strict=True))
    window, why_staged, task_decides = shape.window(outputs), shape.why_staged(), False
    if problem.has_any_length and why_staged and not shape.why_staged(reads_padding=False):
        pitch = problem.x.strides[-1]
        is_alike = pitch == window.pitch or (pitch % CACHE_LINE == 0 and 0 < pitch <= 2 * window.pitch)
        if task_decides := is_alike and window.sides[WIDTH].step == window.sides[WIDTH].segments == 1:
            window, why_staged = (
                replace(window, pitch=pitch),
                "it reads padding; the others are read in place",
            )

    # A store of the window may pass its end by a vector, and a flat tile reads on into what follows.
    corrections_at = window.size + 2 * CACHE_LINE if why_staged else 0
    sums, is_corrected = None, bool(unit_zero_point(problem, packing))
    if cutter.stages_sums:
        corrections = is_corrected * round_up(round_up(columns, shape.nr) * problem.sums.size, CACHE_LINE)
        sizes.add((*cutter.sums_box(window, outputs), columns))
        sums = StagedSums.of(problem, unit.level, corrections_at + corrections, sizes)
    has_tile_for_each_panel = math.prod(outputs) >= shape.vectors * shape.height
    is_far = problem.has_any_length or problem.image_bytes > cutter.target.l2
    is_short = problem.w.inputs * problem.w.tap_count <= _LONGEST_SHORT_SUM * unit.depth
    kernel = DirectKernel(
        packing=packing,
        w=problem.w,
        x=problem.x,
        axes=tuple(Extent(stride=axis.stride, dilation=axis.dilation) for axis in cutter.axes),
        expr=problem.expr,
        results=problem.results,
        chunk=shape.chunk,
        row_axis=shape.row_axis,
        loops=tuple(i for i in AXES[: 2 if cutter.is_flat else 4] if i != shape.row_axis and outputs[i] > 1),
        skipped_axes=shape.skipped_axes,
        borders=tuple(borders),
        vectors=shape.vectors,
        unroll=1 if cutter.is_flat else 2 if shape.height * shape.vectors >= 16 else 4,
        prefetches=cutter.streams and columns > shape.nr and has_tile_for_each_panel,
        results_ahead=is_far and is_short and not (cutter.stages_sums or unit.run),
        corrections_at=corrections_at if is_corrected else None,
        window=cutter.staged(window, blocks) if why_staged else None,
        sums=sums,
        is_compensated=cutter.is_compensated,
        task_decides=task_decides,
    )

    def notes() -> Iterator[str]:
        along = ("images", "depth", "height", "width")[shape.row_axis]
        yield f"unit: {unit}"
        yield f"tile: {shape.height} pixels along the {along} x {shape.nr} channels"
        if packing.joined > 1:
            yield f"first layer: the channels of {packing.joined} neighbouring pixels are one product"
        box = "x".join(map(str, outputs))
        yield f"blocks: {box} outputs x {columns} channels, from {shape.chunk[-1]} at a time"
        yield f"x: copied, a block at a time, since {why_staged}" if why_staged else "x: read in place"
        if not problem.out.channels_are_dense:
            yield "result: transposed, a block at a time; channels_last=True needs no such pass"
        if is_corrected:
            yield "zero point: corrected with the sums of the weights"

    return kernel, notes


def _lower(request: Request, packing: DirectPacking, threads: int) -> tuple[Launch, Notes]:
    cutter = _DirectCutter(request.problem, request.target, packing)
    shape, shares, borders = cutter.shape, cutter.shares(threads), cutter.shape.borders()[0]
    if cutter.is_flat:
        borders = [(BorderClass.whole(shape.height, packing.taps(request.problem.w)[-1]), range(0))]
    kernel, notes = _kernel(
        cutter, [block for share in shares for block in share], [each for each, _ in borders]
    )
    first_fields = -unit_zero_point(request.problem, packing), 1

    def own_fields(block: ConvBlock) -> list[int]:
        if cutter.is_flat and kernel.window:
            return [*first_fields, cutter.flat_tiles(kernel.window, block.sides)]
        own = block.pixels[shape.row_axis]
        spans = ((border.height, shape.tiling.outputs(tiles)) for border, tiles in borders)
        overlaps = (range(max(own.start, span.start), min(own.stop, span.stop), rows) for rows, span in spans)
        return [*first_fields, *map(len, overlaps)]

    return cutter.launch(kernel, shares, own_fields), notes


def _for_any_length(request: Request, packing: DirectPacking) -> AnyLength:
    """Its tiles multiply the padding too. Ever shorter ones cover what the tallest leave."""
    cutter, w = _DirectCutter(request.problem, request.target, packing), request.problem.w
    tallest = cutter.shape.height
    block = min(cutter.largest[WIDTH] * cutter.tile[WIDTH], _MOST_TILES_IN_A_SEQUENCE * tallest)
    heights = [tallest] + [height for height in (8, 4, 2, 1) if height < tallest and not cutter.is_flat]
    pixels = range(1), range(1), range(1), range(block)
    widest = ConvBlock(range(1), 1, pixels, *cutter.channels(range(cutter.most_channel_tiles)))
    kernel, notes = _kernel(
        cutter, [widest], [BorderClass.whole(each, packing.taps(w)[-1]) for each in heights]
    )
    factor = -unit_zero_point(request.problem, packing)

    def own_fields(left: int, is_padded: int) -> list[int]:
        fields, left = [factor, is_padded], round_up(left, heights[-1])
        for height in heights:
            count, left = divmod(left, height)
            fields.append(count)
        return fields

    return AnyLength(kernel, cutter, cutter.cycles(cutter.sides), block, notes, True, own_fields)


DIRECT = Implementation("direct", _accept, _lower, _for_any_length)
