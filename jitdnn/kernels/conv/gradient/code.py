"""dw[o, c, tap] = sum over pixels of grad[pixel, o] * x[pixel + tap, c], for one box of channels and pixels.

    for each block of pixels
      stage the window of x
      for each NR output channels
        stage that panel of grad
        for each tap, and each tile of MR input channels
          totals += window.T @ panel                   the ordinary tile, whose K is the pixels
    transpose the totals into the result

The task is a `ConvTask`, whose buffers are x, the result in the weights' place, and grad.

    scratch = the window | the panel | a method's own | totals[c, tap, o] | their carries, if they could drift
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from ....isa.access import Count
from ....isa.assembler import Assembler
from ....isa.dot import DotUnit
from ....isa.operands import Gpr, Mem, Number, Vec
from ....isa.program import Program
from ....isa.vector import Vectors
from ...epilogue import Matrix
from ...nest import (
    Axis,
    Cursors,
    Nest,
    Span,
    at_most,
    each_count,
    each_part,
    fork,
    merge_axes,
    own_word,
    repeat,
    step,
)
from ...summation import add_compensated
from ...target import CACHE_LINE
from ...tile import Term, VectorTile, Weights
from ..blocks import AXES, ConvTask
from ..problem import Extent, Filter, Image
from ..staging import RowLengths, StagedSums, fill, in_steps, pitch
from ..window import InputWindow

UNROLL = 2


@dataclass(frozen=True)
class GradientKernel:
    unit: DotUnit
    axes: tuple[Extent, ...]  # only their taps, strides and dilations count
    w: Filter  # the result
    block: tuple[int, ...]  # of pixels
    x: InputWindow
    grad: InputWindow
    outputs: frozenset[int]  # how many channels the tasks have
    vectors: int
    height: int
    is_compensated: bool

    name = "direct"

    @property
    def nr(self) -> int:
        return self.vectors * self.unit.lanes

    @property
    def is_joined(self) -> bool:
        """Thin pixels lie side by side, so a tile's rows go on through a row of the filter."""
        return bool(self.x.pitch % CACHE_LINE)

    @property
    def inputs(self) -> frozenset[int]:
        """How many the tasks have for each output."""
        return self.x.channels

    @property
    def rows(self) -> int:
        """Of the totals, for each position."""
        return max(self.inputs)

    @property
    def positions(self) -> int:
        return self.w.tap_count

    @property
    def pitch(self) -> int:
        """Of a row of the totals."""
        return pitch(max(self.outputs) * self.unit.sum_type.size)

    def totals_strides(self, taps: Sequence[int]) -> list[int]:
        """For each axis of the filter, and for the input channels. Those come last if pixels are joined."""
        later = [math.prod(taps[axis:]) * self.pitch for axis in range(len(taps) + 1)]
        return (
            [*(each * self.rows for each in later[1:]), self.pitch]
            if self.is_joined
            else [*later[1:], later[0]]
        )

    @property
    def along(self) -> int:
        """The block's longest axis, which the inner loop walks."""
        return max(reversed(AXES), key=self.block.__getitem__)

    @property
    def panel_at(self) -> int:
        return self.x.size + CACHE_LINE  # a store of the window may pass its end

    @property
    def own_at(self) -> int:
        return self.panel_at + self.grad.size + CACHE_LINE

    @property
    def totals_at(self) -> int:
        return self.own_at

    @property
    def totals_bytes(self) -> int:
        return self.positions * self.rows * self.pitch

    @property
    def scratch(self) -> int:
        overrun = self.unit.lanes * self.positions * self.pitch  # the transposition reads whole squares
        return self.totals_at + self.totals_bytes + max(self.is_compensated * self.totals_bytes, overrun)

    def generate(self) -> Program:
        return GradientWriter(self).write()


class GradientWriter:
    def __init__(self, kernel: GradientKernel) -> None:
        unit = kernel.unit
        shape = f"{unit.sum_type.name}_{kernel.height}x{kernel.nr}"
        name = f"conv_weight_grad_{unit.level.name}_{kernel.name}_{shape}"
        self.kernel, self.asm = kernel, Assembler(unit.level, name)
        self.vec, self.nest = Vectors(self.asm, unit.sum_type), Nest(self.asm, 3, 2)
        self.inputs = self.nest.word(ConvTask.INPUT_CHANNELS)
        self.row_bytes = kernel.totals_strides([kernel.positions])[-1]

    def write(self) -> Program:
        asm, kernel, nest = self.asm, self.kernel, self.nest
        with nest.axes() as (x, result, grad), asm.scope():
            size = kernel.totals_bytes * (1 + kernel.is_compensated)
            fill(asm, nest.scratch + kernel.totals_at, size, self.vec.type)
            with self._blocks((x, grad, *ConvTask.FIRST.words(nest))) as ((x, grad, *firsts), counts):
                limits, zero = ConvTask.INPUTS.words(nest), asm.slot(0)
                kernel.x.stage(asm, (x, nest.in_scratch(0)), tuple(firsts), limits, self.inputs)
                self.prepare_window(counts)
                across = [kernel.nr * kernel.grad.x.channel_stride, kernel.vectors * self.vec.bytes]
                at, outputs = (grad, nest.in_scratch(kernel.totals_at)), nest.word(ConvTask.OUTPUT_CHANNELS)
                with in_steps(asm, at, outputs, kernel.nr, across) as ((grad, totals), left):
                    places = grad, nest.in_scratch(kernel.panel_at)
                    kernel.grad.stage(asm, places, (zero,) * len(AXES), counts, at_most(asm, left, kernel.nr))
                    each_count(
                        asm, left, kernel.outputs, kernel.nr, lambda n: self.multiply(totals, counts, n)
                    )
            self.finish(result, own_word(3, 2, ConvTask.INPUT_CHANNELS))
        return asm.finish()

    @contextmanager
    def _blocks(self, at: Cursors) -> Iterator[tuple[Cursors, Cursors]]:
        """It gives the cursors (x, grad, and the coordinates of that x), and the block's sides."""
        kernel, counts = self.kernel, []
        with self.asm.scope(), ExitStack() as loops:
            for axis, (extent, side) in enumerate(zip(kernel.axes, kernel.block, strict=True)):
                inputs = side * extent.stride
                strides = [inputs * kernel.x.x.all_strides[axis], side * kernel.grad.x.all_strides[axis]]
                strides += [inputs * (other == axis) for other in AXES]
                total = self.nest.word(ConvTask.OUTPUTS + axis)
                at, left = loops.enter_context(in_steps(self.asm, at, total, side, strides))
                counts.append(at_most(self.asm, left, side))
            yield at, tuple(counts)

    def prepare_window(self, counts: Cursors) -> None:
        """For a method that does more with it than stage it."""

    @contextmanager
    def each_tap(self, totals: Mem, joins: bool = False) -> Iterator[Cursors]:
        """It gives the tap's place in the window, and its totals."""
        kernel = self.kernel
        at: Cursors = self.nest.in_scratch(0), totals
        with ExitStack() as loops:
            for axis, taps in enumerate(kernel.w.taps[: 2 if joins else 3]):
                strides = kernel.x.tap_strides[axis + 1], kernel.totals_strides(kernel.w.taps)[axis]
                at = loops.enter_context(repeat(self.asm, at, taps, strides))
            yield at

    def each_line(self, window: Mem, counts: Cursors, emit: Callable[[Gpr, Gpr, Mem], None]) -> None:
        """`emit` gets a line of pixels in the window and in the panel, and its length."""
        asm, kernel = self.asm, self.kernel
        along, at = kernel.along, (asm.gpr(window), asm.pointer(self.nest.scratch + kernel.panel_at))
        others = [axis for axis in AXES if axis != along and kernel.block[axis] > 1]

        def walk(places: Sequence[Gpr], axes: Sequence[int]) -> None:
            if not axes:
                emit(places[0], places[1], counts[along])
                return
            with asm.loop(counts[axes[0]], inner=False):
                walk([asm.gpr(place) for place in places], axes[1:])
                step(asm, places, [kernel.x.output_strides[axes[0]], kernel.grad.strides[axes[0]]])

        walk(at, others)

    def multiply(self, totals: Mem, counts: Cursors, columns: int) -> None:
        asm, kernel, size = self.asm, self.kernel, self.vec.type.size
        along, joined = kernel.along, kernel.w.taps[2] if kernel.is_joined else 1

        def products(tile: VectorTile, window: Mem) -> None:
            def line(a: Gpr, b: Gpr, length: Mem) -> None:
                tile.multiply(a, b, [Term(0, 0, range(tile.rows))], Span(asm, length), UNROLL)

            self.each_line(window, counts, line)

        with self.each_tap(totals, kernel.is_joined) as at:
            a = Matrix(self.vec.type, size, kernel.x.output_strides[along])
            self.add_tiles(at, joined, a, kernel.grad.strides[along], columns, products)

    def add_tiles(
        self,
        at: Cursors,
        taps: int,
        a: Matrix,
        b_step: int,
        columns: int,
        products: Callable[[VectorTile, Mem], None],
    ) -> None:
        """Goes down the input channels of so many taps. `at` has their place in A, and in the totals."""
        asm, vec, kernel = self.asm, self.vec, self.kernel
        firsts = range(0, columns, vec.lanes)
        counts = tuple(min(vec.lanes, columns - first) for first in firsts)
        b = Weights(b_step, tuple(first * vec.type.size for first in firsts), counts)
        rests = {taps * count % kernel.height for count in kernel.inputs} - {0}
        heights = sorted({1, kernel.height, *rests}, reverse=True)

        def one_tile(rows: int | Count) -> None:
            assert isinstance(rows, int)
            with asm.scope():
                tile = VectorTile(vec, kernel.unit, rows, a, b)
                with asm.scope():
                    products(tile, at[0])
                self.add_to_totals(at[1], tile.hand_over())
            step(asm, at, [rows * vec.type.size, rows * self.row_bytes])

        at = fork(asm, at, [1, 1])
        each_part(asm, asm.slot(taps * kernel.rows) if taps > 1 else self.inputs, heights, one_tile)

    def add_to_totals(self, totals: Mem, rows: Sequence[Sequence[Vec]]) -> None:
        asm, vec, kernel = self.asm, self.vec, self.kernel
        pointer = asm.gpr(totals)
        for row, sums in enumerate(rows):
            for index, value in enumerate(sums):
                place = pointer + (row * self.row_bytes + index * vec.bytes)
                if kernel.is_compensated:
                    add_compensated(vec, value, place, place + kernel.totals_bytes)
                else:
                    vec.add(value, value, place)
                    asm.vmovups(place, value)

    def finish(self, result: Mem, inputs: Number) -> None:
        """The filter is an image to it, whose channels are the outputs and whose last axis is the inputs."""
        asm, kernel, w = self.asm, self.kernel, self.kernel.w
        sides, lengths = [*map(asm.slot, w.taps), asm.slot(inputs)], kernel.inputs
        strides = kernel.totals_strides(w.taps), [*w.tap_strides, w.input_stride]
        row = merge_axes(
            [
                *map(
                    Axis,
                    (kernel.rows, *w.taps),
                    zip(*([each[-1], *each[:-1]] for each in strides), strict=True),
                )
            ]
        )
        if len(row) == 1:  # as usual, an output's weights are one row in both
            sides = [*[asm.slot(1)] * 3, asm.slot(inputs * w.tap_count)]
            lengths, strides = (
                frozenset(count * w.tap_count for count in lengths),
                ([row[0].strides[0]] * 4, [row[0].strides[1]] * 4),
            )
        totals = Image.of(self.vec.type, self.vec.type.size, strides[0])
        sums = StagedSums(kernel.totals_at, kernel.totals_bytes, totals, RowLengths(lengths))
        at, outputs = (self.nest.in_scratch(sums.at), result), self.nest.word(ConvTask.OUTPUT_CHANNELS)
        sums.finish_transposed(
            self.vec, (*sides, outputs), at, [Image.of(w.type, w.output_stride, strides[1])], None
        )
