"""Convolution with a pixel to each lane, for signals and images whose channels would not fill a vector.

    out[o, pixels] = sum over c, and the rows of the filter, of w[o, c, row, :] @ x[c, row, pixels + tap]

That is the ordinary tile with the weights as A. K runs along a row of the filter, so one step of B is the
same row of the image, a pixel further on. The window holds each channel as a plane of its own.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from ...isa.access import Count, most
from ...isa.assembler import Assembler
from ...isa.dot import DotUnit, widening_unit
from ...isa.operands import Mem
from ...isa.program import Program
from ...isa.types import Type
from ...isa.vector import Vectors
from ..epilogue import Matrix
from ..expr.node import Expr
from ..nest import Axis, Cursors, Nest, Span, each_part, fork, repeat, step
from ..reorder.boxes import Dimension, copies
from ..reorder.schedule import transfer
from ..spec import Launch
from ..summation import MOST_PLAIN_TERMS
from ..target import CACHE_LINE, Target, ceil_div, contiguous_strides
from ..tile import Term, VectorTile, Weights
from .blocks import AXES, WIDTH, AnyLength, BlockCutter, ConvTask
from .depthwise import schedule as depthwise
from .direct import schedule as direct
from .implementation import Declined, Implementation, Notes, PackingWork, Request
from .problem import ConvProblem, Filter, Image, epilogue_of
from .sums import RunningTotals, is_long
from .window import InputWindow, WindowAxis

_MOST_OUTPUTS = 4  # of a group
_SUMS = 8  # registers, which hide the latency of two multipliers
_UNROLL = 4
_WINDOW_SHARE = 1 / 8  # of L2
_SPLIT_LOADS = 2.4  # what a vector costs that lies across two cache lines
_LINE_CYCLES = 8  # to start on a row of the filter
_ELEMENT_CYCLES = 3  # to copy or store a pixel by itself


@dataclass(frozen=True)
class PlanarPacking:
    """The weights in their usual order, contiguous, and in the type of the sums."""

    type: Type

    def packed(self, w: Filter) -> Filter:
        sides = w.groups, w.outputs, w.inputs, *w.taps
        group, down, across, *taps = contiguous_strides(sides, self.type.size)
        return Filter(self.type, w.groups, w.outputs, w.inputs, w.taps, group, down, across, tuple(taps))

    def size(self, w: Filter) -> int:
        return w.groups * self.packed(w).group_stride

    def work(self, w: Filter, target: Target, threads: int) -> PackingWork:
        strides = (
            (f.group_stride, f.output_stride, f.input_stride, *f.tap_strides) for f in (w, self.packed(w))
        )
        axes = map(Axis, (w.groups, w.outputs, w.inputs, *w.taps), zip(*strides, strict=True))
        boxes = copies(list(map(Dimension.of, axes)), self.type.size)
        return transfer("pack", (w.type, self.type), boxes, [], target, threads)


@dataclass(frozen=True)
class PlanarKernel:
    unit: DotUnit
    w: Filter  # as the kernel reads it
    window: InputWindow  # its first axis is the channels
    expr: Expr | None  # of the epilogue
    results: tuple[Image, ...]
    vectors: int

    def generate(self) -> Program:
        unit, w = self.unit, self.w
        asm = Assembler(
            unit.level,
            f"conv_{unit.level.name}_planar_{unit.sum_type.name}_{w.outputs}x{self.vectors * unit.lanes}",
        )
        vec, nest = Vectors(asm, unit.sum_type), Nest(asm, 2 + len(self.results), 2)
        images, widths = (
            (self.window.image, *self.results),
            sorted({self.vectors, self.vectors // 2 or 1, 1})[::-1],
        )

        def tile(pixels: int | Count) -> None:
            with asm.scope():
                self._tile(vec, at, weights, pixels)
            step(asm, at, [most(pixels) * image.strides[-1] for image in images])

        with nest.axes() as (x, weights, *results), asm.scope(), ExitStack() as loops:
            firsts, limits = ConvTask.FIRST.words(nest), ConvTask.INPUTS.words(nest)
            at: Cursors = nest.in_scratch(0), *results
            self.window.stage(
                asm, (x, at[0]), firsts, (nest.word(ConvTask.INPUT_CHANNELS), *limits[1:]), asm.slot(1)
            )
            *outer, width = ConvTask.OUTPUTS.words(nest)
            for axis in AXES[1:WIDTH]:
                strides = [
                    self.window.output_strides[axis],
                    *(image.all_strides[axis] for image in self.results),
                ]
                at = loops.enter_context(repeat(asm, at, outer[axis], strides))
            at = fork(asm, at, [1] * len(at))
            each_part(asm, width, [count * vec.lanes for count in widths], tile)
        return asm.finish()

    def _tile(self, vec: Vectors, at: Cursors, weights: Mem, pixels: int | Count) -> None:
        asm, w, (*planes, along) = vec.asm, self.w, self.window.tap_strides
        b = Weights(along, tuple(range(0, most(pixels) * vec.type.size, vec.bytes)))
        tile = VectorTile(vec, self.unit, w.outputs, Matrix(w.type, w.output_stride, w.tap_strides[2]), b)
        sums, taps, totals = tile.hand_over(), Span(asm, w.taps[2], MOST_PLAIN_TERMS), None
        if is_long(vec.type, w.inputs * w.tap_count):
            totals = RunningTotals(vec, w.outputs * len(b.offsets))
        with ExitStack() as loops:
            row: Cursors = weights, at[0]
            for count, *strides in zip(
                (w.inputs, *w.taps), (w.input_stride, *w.tap_strides), planes, strict=False
            ):
                row = loops.enter_context(repeat(asm, row, count, strides))
            loops.enter_context(asm.scope())
            a_at, b_at = map(asm.gpr, row)
            with taps.blocks((), ()):
                for total in (total for own in sums for total in own) if totals else ():
                    vec.move(total, 0)
                tile.multiply(a_at, b_at, [Term(0, 0, range(w.outputs))], taps, _UNROLL)
                if totals:
                    totals.add(sums)
        tile.finish(epilogue_of(self.expr, self.results).transposed(), w.outputs, pixels, at[1:])


class _PlanarCutter(BlockCutter):
    """A block has all of a group's channels, and one image."""

    packing: PlanarPacking
    most_channel_tiles = 1

    def __init__(self, problem: ConvProblem, target: Target) -> None:
        self.packing, w = PlanarPacking(problem.sums), problem.w
        self.unit = unit = widening_unit(target.level, problem.sums, problem.sums)
        self.vectors = min(ceil_div(_SUMS, w.outputs), ceil_div(problem.axes[2].outputs, unit.lanes))
        super().__init__(problem, target, (1, 1, 1, self.vectors * unit.lanes), w.groups, 1)
        self.most_groups, self.largest = w.groups, [1, *self.sides[2:-1]]
        room = max(_WINDOW_SHARE * target.l2, 2 * self.window([1] * len(AXES)).size)
        for axis in AXES:
            while self.largest[axis] > 1 and self.window(self.largest).size > room:
                self.largest[axis] = self.largest[axis] * 3 // 4

    def window(self, tiles: Sequence[int]) -> InputWindow:
        problem, size = self.problem, self.problem.sums.size
        outputs = [count * side for count, side in zip(tiles[1:], self.tile[1:], strict=True)]
        sides = WindowAxis(problem.w.inputs), *map(WindowAxis.of, problem.axes, outputs)
        x = replace(problem.x, batch_stride=problem.x.channel_stride, channel_stride=problem.x.type.size)
        padding = 0 if any(axis.is_padded for axis in problem.axes) else None
        return InputWindow(problem.sums, x, sides, size, frozenset({1}), padding=padding)

    def largest_block(self, tiles: Sequence[int]) -> list[int]:
        return self.largest

    def channels(self, tiles: range) -> tuple[range, range, int]:
        return range(self.problem.w.inputs), range(self.problem.w.outputs), 0

    def cycles(self, sides: Sequence[int]) -> float:
        problem, w, pixels = self.problem, self.problem.w, self.tile[WIDTH]
        step_cycles = max(
            self.target.step_cycles(self.unit, w.outputs, self.vectors),
            self.target.cycles(loads=self.vectors * _SPLIT_LOADS),
        )
        products = w.inputs * w.tap_count * (step_cycles + _LINE_CYCLES / w.taps[2])
        alone = sum(
            count * (image.strides[2] != image.type.size)
            for image, count in ((problem.x, w.inputs), (problem.out, w.outputs))
        )
        return math.prod(sides) * (
            products + pixels * alone * _ELEMENT_CYCLES + 2 * self.vectors * (w.inputs + w.outputs)
        )


def _accept(request: Request) -> PlanarPacking | Declined | None:
    problem, _, target, _ = request
    w, lanes = problem.w, target.level.vector_bytes // problem.sums.size
    if (
        problem.sums.integer
        or problem.axes[2].stride > 1
        or w.outputs > _MOST_OUTPUTS
        or w.groups * w.outputs >= lanes
    ):
        return Declined(
            "it is for floats with too few output channels for a vector, and stride 1 along a row"
        )
    if problem.axes[2].outputs < lanes:
        return Declined("a row of the result would not fill a vector")
    cutter = _PlanarCutter(problem, target)
    if cutter.window(cutter.largest).size > target.scratch - 2 * CACHE_LINE:
        return Declined("the filter covers more than fits in scratch")
    if (
        ratio := cutter.cycles(cutter.sides) / min(direct.estimate(request), depthwise.estimate(request))
    ) > 1:
        return Declined(f"it is estimated to take {ratio:.1f} times as long as with a channel to each lane")
    return None if w.type is problem.sums else cutter.packing


def _for_any_length(request: Request, packing: PlanarPacking | None) -> AnyLength:
    problem, _, target, _ = request
    cutter, w = _PlanarCutter(problem, target), packing.packed(problem.w) if packing else problem.w
    cutter.group_bytes, window = w.group_stride, cutter.window(cutter.largest)
    kernel = PlanarKernel(cutter.unit, w, window, problem.expr, problem.results, cutter.vectors)

    def notes() -> Iterator[str]:
        yield f"unit: {cutter.unit}"
        yield f"tile: {w.outputs} channels x {cutter.tile[WIDTH]} pixels, with a pixel to each lane"

    return AnyLength(
        kernel, cutter, cutter.cycles(cutter.sides), cutter.largest[WIDTH] * cutter.tile[WIDTH], notes
    )


def _lower(request: Request, packing: PlanarPacking | None, threads: int) -> tuple[Launch, Notes]:
    plan = _for_any_length(request, packing)
    return plan.cutter.launch(plan.kernel, plan.cutter.shares(threads)), plan.notes


PLANAR = Implementation("a pixel to each lane", _accept, _lower, _for_any_length)
