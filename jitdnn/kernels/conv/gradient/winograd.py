"""The gradient of a 3x3 filter by F(4, 3), which takes a quarter of the products.

The forward formula is linear in the weights, so its transpose gives their gradient:

    dw[o, c] = G.T @ (sum over tiles of (Bt @ patch[tile, c] @ B) * (A @ grad[tile, o] @ At)) @ G

Each of the 36 positions is a product whose K is the tiles. Its own part of scratch holds both transforms, as
(position, tile, channel).
"""

from __future__ import annotations

import math
from contextlib import ExitStack

from ....isa.operands import Mem, Number
from ....isa.program import Program
from ...epilogue import Matrix
from ...nest import Cursors, Span, repeat
from ...target import ceil_div
from ...tile import Term, VectorTile
from ..blocks import ConvTask
from ..staging import in_steps, pitch
from ..window import InputWindow
from ..winograd.transforms import TAPS, Combiner, Rows, transforms
from .code import UNROLL, GradientKernel, GradientWriter

TILE = 1, 1, 4, 4
POSITIONS = (TILE[-1] + TAPS - 1) ** 2


class WinogradGradient(GradientKernel):
    name = "winograd"

    @property
    def positions(self) -> int:
        return POSITIONS

    def position_bytes(self, window: InputWindow) -> int:
        return pitch(math.prod(map(ceil_div, self.block, TILE)) * window.pitch)

    @property
    def grad_at(self) -> int:
        return self.own_at + POSITIONS * self.position_bytes(self.x)

    @property
    def totals_at(self) -> int:
        return self.grad_at + POSITIONS * self.position_bytes(self.grad)

    def generate(self) -> Program:
        return _WinogradWriter(self).write()


class _WinogradWriter(GradientWriter):
    kernel: WinogradGradient

    def __init__(self, kernel: WinogradGradient) -> None:
        super().__init__(kernel)
        self.transforms, self.tiles = transforms(TILE[-1]), self.asm.slot()
        self.halfway = self.asm.slot(size=POSITIONS * self.vec.bytes)

    def _transform(
        self,
        matrix: Rows,
        window: InputWindow,
        source: int,
        target: int,
        counts: Cursors,
        channels: Mem | int,
    ) -> None:
        """Of each tile of a staged window. It leaves their number in `tiles`."""
        asm, vec, (*_, down, across) = self.asm, self.vec, window.strides
        with asm.scope(), ExitStack() as loops:
            combiner, tile = Combiner(vec, matrix), self.nest.in_scratch(target)
            at: Cursors = (self.nest.in_scratch(source),)
            asm.mov(self.tiles, 0)
            for count, side, stride in zip(counts, TILE, window.strides, strict=True):
                at, _ = loops.enter_context(in_steps(asm, at, count, side, [side * stride]))
            reading, writing = asm.gpr(at[0]), asm.gpr(tile)
            with in_steps(asm, (), asm.slot(channels), vec.lanes, ()):
                combiner.both_sides(
                    lambda row, column: vec.new(reading + (row * down + column * across)),
                    self.halfway,
                    writing + 0,
                    self.kernel.position_bytes(window),
                )
                asm.add(reading, vec.bytes)
                asm.add(writing, vec.bytes)
            asm.add(tile, window.pitch)
            asm.inc(self.tiles)

    def prepare_window(self, counts: Cursors) -> None:
        self.asm.comment("transform each tile's patch")
        self._transform(self.transforms.inputs, self.kernel.x, 0, self.kernel.own_at, counts, self.inputs)

    def multiply(self, totals: Mem, counts: Cursors, columns: int) -> None:
        asm, kernel, vec = self.asm, self.kernel, self.vec
        asm.comment("transform each tile of grad")
        matrix = tuple(zip(*self.transforms.outputs, strict=True))
        self._transform(matrix, kernel.grad, kernel.panel_at, kernel.grad_at, counts, columns)

        def products(tile: VectorTile, patches: Mem) -> None:
            batch = [Term(0, 0, range(tile.rows))]
            tile.multiply(asm.gpr(patches), asm.gpr(panel), batch, Span(asm, self.tiles), UNROLL)

        start = self.nest.in_scratch(kernel.grad_at), self.nest.in_scratch(kernel.own_at), totals
        strides = kernel.position_bytes(kernel.grad), kernel.position_bytes(kernel.x), kernel.pitch
        with repeat(asm, start, POSITIONS, strides) as (panel, *at):
            a = Matrix(vec.type, vec.type.size, kernel.x.pitch)
            self.add_tiles(tuple(at), 1, a, kernel.grad.pitch, columns, products)

    def finish(self, result: Mem, inputs: Number) -> None:
        """The totals shrink from positions to taps where they lie, each before the next is read."""
        asm, vec, row, side = self.asm, self.vec, self.kernel.pitch, math.isqrt(POSITIONS)
        asm.comment("transform the totals")
        with asm.scope():
            combiner = Combiner(vec, tuple(zip(*self.transforms.weights, strict=True)))
            start = self.nest.in_scratch(self.kernel.totals_at)
            with repeat(asm, (start, start), self.inputs, [POSITIONS * row, TAPS**2 * row]) as at:
                reading, writing = map(asm.gpr, at)
                with in_steps(asm, (), self.nest.word(ConvTask.OUTPUT_CHANNELS), vec.lanes, ()):
                    combiner.both_sides(
                        lambda i, j: vec.new(reading + (i * side + j) * row), self.halfway, writing + 0, row
                    )
                    asm.add(reading, vec.bytes)
                    asm.add(writing, vec.bytes)
        super().finish(result, inputs)
