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

from ....isa import convert
from ....isa.assembler import Assembler
from ....isa.operands import Gpr, Mem, Vec
from ....isa.program import Program
from ...epilogue import Matrix
from ...nest import Span, at_most, fork, repeat, step
from ...target import CACHE_LINE, ceil_div
from ...tile import Lookahead, Term, Tile, Weights
from ..blocks import Blocking, Word
from ..frame import POINTER, Frame, Place
from .transforms import TAPS, Combiner, transforms
from .weights import WinogradPacking

PANELS, ROW_TILES = Word.OWN, Word.OWN + 1  # then one count for each height


@dataclass(frozen=True)
class Schedule:
    blocking: Blocking
    packing: WinogradPacking
    depth: int  # input channels of a group
    position_bytes: int  # of the packed weights
    slot: int  # bytes of one position of one tile
    heights: tuple[int, ...]  # of the products' register tiles, whose rows are Winograd's tiles
    unroll: int
    lookahead: int  # lines of the next panel to fetch in each pass of the inner loop, one from each stretch

    @property
    def tile_bytes(self) -> int:
        return (self.packing.positions + 1) * self.slot


def generate(plan: Schedule) -> Program:
    packing = plan.packing
    shape = f"f{packing.tile}x3_{plan.heights[0]}x{packing.columns}"
    asm = Assembler(packing.unit.level, f"conv_{packing.unit.level.name}_winograd_{shape}")
    kernel = _Winograd(Frame(asm, plan.blocking), plan)
    with kernel.frame.blocks():
        for phase in (kernel.transform_inputs, kernel.multiply, kernel.transform_outputs):
            with asm.scope():
                phase()
    return asm.finish()


class _Winograd:
    def __init__(self, frame: Frame, plan: Schedule) -> None:
        self.frame, self.asm, self.vec, self.plan = frame, frame.asm, frame.vec, plan
        self.side, self.transforms = plan.packing.side, transforms(plan.packing.tile)
        self.square = self.asm.slot(size=plan.packing.positions * self.vec.bytes)

    def _halfway(self, row: int, column: int) -> Mem:
        return self.square + (row * self.side + column) * self.vec.bytes

    def _store(self, combiner: Combiner, values: list[Vec], first: Mem, stride: int) -> None:
        for index, value in enumerate(combiner.combine(values)):
            self.asm.vmovups(first + index * stride, value)
            self.asm.release(value)

    def transform_inputs(self) -> None:
        asm, vec, frame, plan, side = self.asm, self.vec, self.frame, self.plan, range(self.side)
        asm.comment("transform each tile's patch")
        combiner, table = Combiner(vec, self.transforms.inputs), asm.slot(size=self.side**2 * POINTER)
        tile, x = asm.pointer(frame.nest.scratch + (plan.blocking.scratch + plan.slot)), frame.x
        with frame.tiles() as place:
            frame.point(table, place.patch, side, side)
            channel, target, pixel = asm.gpr(0), asm.gpr(tile), asm.gpr()

            def load(row: int, column: int, count: int) -> Vec:
                value = vec.new()
                asm.mov(pixel, table + (row * self.side + column) * POINTER)
                convert.load(vec, value, pixel + channel, x.type, count, x.type.size)
                if row >= TAPS - 1:  # the rest is shared with earlier tiles
                    frame.prefetch_input(pixel, channel, self.side - 1 - column, vec.lanes * x.type.size)
                return value

            def transform(count: int) -> None:
                for column in side:
                    with asm.scope():
                        values = [load(row, column, count) for row in side]
                        self._store(combiner, values, self._halfway(0, column), self.side * vec.bytes)
                for row in side:
                    with asm.scope():
                        values = [vec.new(self._halfway(row, column)) for column in side]
                        self._store(combiner, values, target + row * self.side * plan.slot, plan.slot)

            def advance() -> None:
                asm.add(channel, vec.lanes * x.type.size)
                asm.add(target, vec.bytes)

            frame.each_vector(Word.INPUT_CHANNELS, vec.lanes, transform, advance)
            asm.add(tile, plan.tile_bytes)

    def multiply(self) -> None:
        asm, frame, plan, packing = self.asm, self.frame, self.plan, self.plan.packing
        asm.comment("multiply, position by position")
        start, panel_bytes = (
            (frame.nest.in_scratch(plan.blocking.scratch), frame.weights),
            plan.depth * packing.step,
        )
        with repeat(asm, start, packing.positions, [plan.slot, plan.position_bytes]) as (slots, weights):
            panel, columns, left = asm.gpr(weights), asm.gpr(slots), asm.gpr(frame.nest.word(PANELS))
            with asm.while_(left, "g", 0):
                ahead = []
                if plan.lookahead:
                    upcoming = asm.pointer(panel + panel_bytes)
                    with asm.when(left, "e", 1):  # the task may have only some of the panels
                        asm.mov(upcoming, weights)
                        asm.advance(upcoming, plan.position_bytes)
                    stretch = ceil_div(panel_bytes, plan.lookahead * CACHE_LINE) * CACHE_LINE
                    ahead = [Lookahead(upcoming, range(0, panel_bytes, stretch), CACHE_LINE)]
                inputs, outputs = asm.gpr(slots), asm.gpr(columns)
                for index, height in enumerate(plan.heights):
                    count = frame.nest.word(ROW_TILES + index)
                    with asm.when(count, "g", 0), asm.loop(count, inner=False):
                        self._tile(inputs, panel, outputs, height, ahead)
                        asm.advance(inputs, height * plan.tile_bytes)
                        asm.advance(outputs, height * plan.tile_bytes)
                asm.advance(panel, panel_bytes)
                asm.add(columns, packing.step)
                asm.dec(left)

    def _tile(self, inputs: Gpr, panel: Gpr, outputs: Gpr, height: int, ahead: list[Lookahead]) -> None:
        asm, vec, plan, packing = self.asm, self.vec, self.plan, self.plan.packing
        with asm.scope():
            weights = Weights(packing.step, tuple(range(0, packing.step, vec.bytes)))
            tile = Tile(vec, packing.unit, height, Matrix(vec.type, plan.tile_bytes, vec.type.size), weights)
            a, b = asm.pointer(inputs + plan.slot), asm.gpr(panel)
            tile.multiply(a, b, [Term(0, 0, range(height))], Span(asm, plan.depth), plan.unroll, ahead)
            tile.store(outputs, plan.tile_bytes)

    def transform_outputs(self) -> None:
        asm, vec, frame, plan = self.asm, self.vec, self.frame, self.plan
        asm.comment("transform each tile's sums, and finish them")
        tile = frame.nest.in_scratch(plan.blocking.scratch)
        across = [vec.lanes * image.channel_stride for image in frame.results]
        with frame.tiles() as place:
            source, at = asm.gpr(tile), fork(asm, place.results, across)

            def advance() -> None:
                asm.add(source, vec.bytes)
                step(asm, at, across)

            frame.each_vector(
                Word.OUTPUT_CHANNELS,
                vec.lanes,
                lambda n: self._outputs(source, place._replace(results=at), n),
                advance,
            )
            asm.add(tile, plan.tile_bytes)

    def _outputs(self, source: Gpr, place: Place, count: int) -> None:
        asm, vec, frame, slot, side = self.asm, self.vec, self.frame, self.plan.slot, range(self.side)
        with asm.scope():
            combiner = Combiner(vec, self.transforms.outputs)
            for column in side:
                with asm.scope():
                    values = [vec.new(source + (row * self.side + column) * slot) for row in side]
                    self._store(combiner, values, self._halfway(0, column), self.side * vec.bytes)
        down = [image.strides[1] for image in frame.results]
        row, at = asm.pointer(self.square), fork(asm, place.results, down)

        def along_row() -> list[list[Vec]]:
            values = [vec.new(row + column * vec.bytes) for column in side]
            return [list(Combiner(vec, self.transforms.outputs, holds=False).combine(values))]

        with asm.loop(at_most(asm, place.rows_left, self.plan.packing.tile), inner=False):
            frame.finish(along_row, 1, count, at, place)
            asm.add(row, self.side * vec.bytes)
            step(asm, at, down)
