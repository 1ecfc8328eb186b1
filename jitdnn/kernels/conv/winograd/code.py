"""A 3x3 convolution by F(m, 3), for one block of tiles of m x m outputs.

    V[tile, p, c] = (Bt @ patch[tile, c] @ B)[p]             for each of the (m + 2)^2 positions p
    M[tile, p, o] = sum over c of V[tile, p, c] * U[p, c, o]   one matrix product for each p
    out[tile, o]  = epilogue(At @ M[tile, :, o] @ A)

V and M share scratch. A tile has one slot more than it has positions: V[p] is in slot p + 1, and M[p]
goes to slot p, whose V has just been used and is still in the cache. The weights U pass once through
each block, in order, and are prefetched a panel ahead, in several streams: memory serves those faster.

A transform goes down the columns into a square on the stack, then along its rows; it needs two registers
for each of the m + 2 values at most. The products have all the vector registers.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import partial

from ....isa import convert
from ....isa.assembler import Assembler
from ....isa.operands import Gpr, Mem, Vec
from ....isa.program import Program
from ...epilogue import Matrix
from ...nest import Cursors, Span, at_most, each_count, fork, repeat, step
from ...target import CACHE_LINE, ceil_div
from ...tile import Lookahead, Term, VectorTile, Weights
from ..blocks import ConvTask
from ..patches import POINTER, PatchLayout, PatchLoops, TilePosition
from ..staging import in_steps
from ..sums import RunningTotals
from .transforms import TAPS, WHOLE_SHIFT, Combiner
from .weights import WinogradPacking


class WinogradTask(IntEnum):
    PANELS = ConvTask.OWN
    REGISTER_TILES = ConvTask.OWN + 1  # one count for each height


@dataclass(frozen=True)
class WinogradKernel:
    layout: PatchLayout
    packing: WinogradPacking
    depth: int  # input channels of a group
    chunk: int  # how many of them are summed at a time
    position_bytes: int  # of the packed weights
    slot: int  # bytes of one position of one tile
    heights: tuple[int, ...]  # of the products' register tiles, whose rows are Winograd's tiles
    unroll: int
    lookahead: int  # lines of the next panel to fetch in each pass of the inner loop, one from each stream

    @property
    def tile_bytes(self) -> int:
        return (self.packing.positions + 1) * self.slot

    def generate(self) -> Program:
        packing, level = self.packing, self.packing.unit.level
        shape = f"f{packing.tile}x3_{self.heights[0]}x{packing.columns}"
        asm = Assembler(level, f"conv_{level.name}_winograd_{shape}")
        writer = _WinogradWriter(PatchLoops(asm, self.layout), self)
        with writer.loops.blocks() as (start, weights):
            with asm.scope():
                writer.transform_inputs(start)
            with asm.scope():
                writer.multiply(weights)
            writer.transform_outputs(start)
        return asm.finish()


class _WinogradWriter:
    def __init__(self, loops: PatchLoops, kernel: WinogradKernel) -> None:
        self.loops, self.asm, self.vec, self.kernel = loops, loops.asm, loops.vec, kernel
        self.side, self.transforms = kernel.packing.side, kernel.packing.transforms
        self.square = self.asm.slot(size=kernel.packing.positions * self.vec.bytes)

    def _halfway(self, row: int, column: int) -> Mem:
        return self.square + (row * self.side + column) * self.vec.bytes

    def transform_inputs(self, start: Cursors) -> None:
        asm, vec, loops, kernel, side = self.asm, self.vec, self.loops, self.kernel, range(self.side)
        asm.comment("transform each tile's patch")
        combiner, table = Combiner(vec, self.transforms.inputs), asm.slot(size=self.side**2 * POINTER)
        tile, x = asm.pointer(loops.nest.scratch + (kernel.layout.scratch + kernel.slot)), loops.x
        with loops.tiles(start) as place:
            loops.point(table, place.patch, side, side)
            channel, target, pixel = asm.gpr(0), asm.gpr(tile), asm.gpr()

            def load(count: int, ahead: Gpr | None, row: int, column: int) -> Vec:
                value = vec.new()
                asm.mov(pixel, table + (row * self.side + column) * POINTER)
                convert.load(vec, value, pixel + channel, x.type, count, x.type.size)
                if kernel.layout.zero_point:
                    vec.sub(value, value, kernel.layout.zero_point)
                if ahead and row >= TAPS - 1:  # the rest is shared with earlier tiles
                    loops.prefetch_input(pixel + ahead, self.side - 1 - column, vec.lanes * x.type.size)
                return value

            def transform(count: int) -> None:
                ahead = loops.inputs_ahead(channel)
                combiner.both_sides(partial(load, count, ahead), self.square, target + 0, kernel.slot)

            with in_steps(asm, (), loops.nest.word(ConvTask.INPUT_CHANNELS), vec.lanes, ()) as (_, left):
                each_count(asm, left, kernel.layout.inputs, vec.lanes, transform)
                asm.add(channel, vec.lanes * x.type.size)
                asm.add(target, vec.lanes * kernel.packing.unit.a_type.size)
            asm.add(tile, kernel.tile_bytes)

    def multiply(self, first_weights: Mem) -> None:
        asm, loops, kernel, packing = self.asm, self.loops, self.kernel, self.kernel.packing
        asm.comment("multiply, position by position")
        start = loops.nest.in_scratch(kernel.layout.scratch), first_weights
        panel_bytes = packing.panel_bytes(kernel.depth)
        with repeat(asm, start, packing.positions, [kernel.slot, kernel.position_bytes]) as (slots, weights):
            panel, columns = asm.gpr(weights), asm.gpr(slots)
            left = asm.gpr(loops.nest.word(WinogradTask.PANELS))
            with asm.while_(left, "g", 0):
                ahead = []
                if kernel.lookahead:
                    upcoming = asm.pointer(panel + panel_bytes)
                    with asm.when(left, "e", 1):  # the task may have only some of the panels
                        asm.mov(upcoming, weights)
                        asm.advance(upcoming, kernel.position_bytes)
                    stream_bytes = ceil_div(panel_bytes, kernel.lookahead * CACHE_LINE) * CACHE_LINE
                    ahead = [Lookahead(upcoming, range(0, panel_bytes, stream_bytes), CACHE_LINE)]
                inputs, outputs = asm.gpr(slots), asm.gpr(columns)
                for index, height in enumerate(kernel.heights):
                    count = loops.nest.word(WinogradTask.REGISTER_TILES + index)
                    with asm.when(count, "g", 0), asm.loop(count, inner=False):
                        self._tile(inputs, panel, outputs, height, ahead)
                        asm.advance(inputs, height * kernel.tile_bytes)
                        asm.advance(outputs, height * kernel.tile_bytes)
                asm.advance(panel, panel_bytes)
                asm.add(columns, packing.step)
                asm.dec(left)

    def _tile(self, inputs: Gpr, panel: Gpr, outputs: Gpr, height: int, ahead: list[Lookahead]) -> None:
        asm, vec, kernel, packing = self.asm, self.vec, self.kernel, self.kernel.packing
        with asm.scope():
            weights = Weights(packing.step, tuple(range(0, packing.step, vec.bytes)))
            rows = Matrix(packing.unit.a_type, kernel.tile_bytes, packing.unit.a_type.size)
            depth = Span(asm, kernel.depth, kernel.chunk)
            totals = RunningTotals(vec, height * packing.vectors) if depth.is_cut else None
            a, b = asm.pointer(inputs + kernel.slot), asm.gpr(panel)
            with depth.blocks((), ()):
                tile = VectorTile(vec, packing.unit, height, rows, weights)
                tile.multiply(a, b, [Term(0, 0, range(height))], depth, kernel.unroll, ahead)
                if totals:
                    totals.add(tile.hand_over())
                tile.store(outputs, kernel.tile_bytes)

    def transform_outputs(self, start: Cursors) -> None:
        asm, vec, loops, kernel = self.asm, self.vec, self.loops, self.kernel
        asm.comment("transform each tile's sums, and finish them")
        tile = loops.nest.in_scratch(kernel.layout.scratch)
        with loops.tiles(start) as place:
            source = asm.gpr(tile)
            loops.each_output_vector(place, vec.lanes, source, vec.bytes, partial(self._outputs, source))
            asm.add(tile, kernel.tile_bytes)

    def _outputs(self, source: Gpr, place: TilePosition, count: int) -> None:
        asm, vec, loops, slot, side = self.asm, self.vec, self.loops, self.kernel.slot, range(self.side)
        with asm.scope():
            combiner = Combiner(vec, self.transforms.outputs)
            for column in side:
                with asm.scope():
                    values = [vec.new(source + (row * self.side + column) * slot) for row in side]
                    combiner.store(values, self._halfway(0, column), self.side * vec.bytes)
        down = [image.strides[1] for image in loops.results]
        row, at = asm.pointer(self.square), fork(asm, place.results, down)

        def along_row() -> list[list[Vec]]:
            values = [vec.new(row + column * vec.bytes) for column in side]
            sums = list(Combiner(vec, self.transforms.outputs, holds=False).combine(values))
            for value in sums if vec.type.integer else ():
                vec.shift_right(value, value, WHOLE_SHIFT, signed=True)
            return [sums]

        with asm.loop(at_most(asm, place.rows_left, self.kernel.packing.tile), inner=False):
            loops.finish(along_row, 1, count, place._replace(results=at))
            asm.add(row, self.side * vec.bytes)
            step(asm, at, down)
