"""Chooses the method and the blocks for a weight gradient, and cuts it into tasks.

A task keeps the totals of a box of channels in L2, and passes blocks of pixels over them. Small weights
leave too few boxes for the threads, so their pixels are cut into pieces too, whose results are added
afterwards. The blocks and the pieces fix the order of the sums, so neither depends on the threads.

The problem's `w` is the result, and its one `results` is grad.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ....isa.dot import widening_unit
from ...partition import HAND_OVER_CYCLES, even_parts, partition, scaled
from ...spec import Launch
from ...target import CACHE_LINE, Target, ceil_div, even_block, round_up
from ..blocks import AXES, WIDTH, ConvBlock
from ..problem import ConvProblem, Extent, Filter
from ..staging import RowLengths, pitch
from ..window import InputWindow, WindowAxis
from ..winograd.transforms import TAPS
from .code import GradientKernel
from .depthwise import DepthwiseGradient
from .winograd import POSITIONS, TILE, WinogradGradient

MOST_TAPS = 256  # in one launch, which bounds the totals

_TOTALS_SHARE, _BLOCK_SHARE = 1 / 2, 1 / 4  # of L2; the transforms of a block get twice that
_MOST_CHANNELS, _MOST_PIXELS = 256, 1024  # of a window
_MOST_PLAIN_BLOCKS = 256  # that are added without compensation
_MOST_PIECES = 16
_PIECE_GAIN = 40  # a piece's products take so many times as long as finishing it
_FEWEST_CHANNELS = 16  # for Winograd's method, unless it is asked for
_TALLEST = 12
_STAGING_COST, _TRANSFORM_COST, _TOTAL_COST, _FINISH_COST = 10, 8, 4, 16  # of a vector, in operations


class GradientSchedule:
    def __init__(self, problem: ConvProblem, target: Target, kind: type[GradientKernel]) -> None:
        self.problem, self.target, self.kind = problem, target, kind
        self.unit = unit = widening_unit(target.level, problem.sums, problem.sums)
        w, size, self.axes = problem.w, problem.sums.size, problem.all_axes
        self.tile = TILE if kind is WinogradGradient else (1,) * len(AXES)
        self.positions = POSITIONS if kind is WinogradGradient else w.tap_count
        widest = 4 if unit.level.evex or kind is DepthwiseGradient else 2
        self.vectors = even_block(ceil_div(w.outputs, unit.lanes), widest, 1)
        self.nr, across = self.vectors * unit.lanes, self.axes[WIDTH]
        self.joins = (
            kind is GradientKernel
            and w.inputs * size < CACHE_LINE
            and across.dilation == 1
            and across.stride <= across.taps
        )

        room = int(_TOTALS_SHARE * min(target.l2, target.scratch // 2)) // (self.positions * size)
        wide = min(max(math.isqrt(room), room // w.inputs), room // unit.lanes)
        self.outputs = self.nr if kind is DepthwiseGradient else even_block(w.outputs, wide, self.nr)
        self.inputs = even_block(w.inputs, min(room // self.outputs, _MOST_CHANNELS), CACHE_LINE // size)
        self.block = self._shrunk_to_fit()
        self.blocks = [ceil_div(axis.outputs, side) for axis, side in zip(self.axes, self.block, strict=True)]

    def _shrunk_to_fit(self) -> list[int]:
        """Shrinks the outermost axes first."""
        block = [round_up(axis.outputs, side) for axis, side in zip(self.axes, self.tile, strict=True)]
        share = _BLOCK_SHARE * (2 if self.kind is WinogradGradient else 1)
        for index, (axis, side) in enumerate(zip(self.axes, self.tile, strict=True)):
            while block[index] > side and (
                math.prod(block) > _MOST_PIXELS
                or self._kernel(block).totals_at > share * min(self.target.l2, self.target.scratch // 2)
            ):
                block[index] = even_block(
                    axis.outputs, min(block[index] - side, block[index] * 7 // 8, _MOST_PIXELS), side
                )
        return block

    def _kernel(self, block: Sequence[int]) -> GradientKernel:
        problem, w, sums = self.problem, self.problem.w, self.problem.sums
        outputs = _sizes(w.outputs, self.outputs)
        inputs = outputs if self.kind is DepthwiseGradient else _sizes(w.inputs, self.inputs)
        is_ragged = any(axis.outputs % side for axis, side in zip(self.axes, self.tile, strict=True))
        is_padded = is_ragged or any(axis.is_padded for axis in self.axes)
        by_tap = [
            False if self.kind is WinogradGradient or (self.joins and i == WIDTH) else None for i in AXES
        ]
        x = InputWindow(
            sums,
            problem.x,
            tuple(map(WindowAxis.of, self.axes, block, by_tap)),
            w.inputs * sums.size if self.joins else pitch(max(inputs) * sums.size),
            inputs,
            padding=0 if is_padded else None,
        )
        grad = InputWindow(
            sums,
            problem.out,
            tuple(map(WindowAxis, block)),
            round_up(self.nr * sums.size, CACHE_LINE),
            frozenset(count for each in outputs for count in _sizes(each, self.nr)),
            RowLengths(_sizes(self.axes[WIDTH].outputs, block[WIDTH])),
            padding=0 if is_ragged else None,
        )
        axes = tuple(Extent(stride=axis.stride) for axis in self.axes)
        height = min(
            self.unit.max_rows(self.vectors), _TALLEST, max(inputs) * (w.taps[2] if self.joins else 1)
        )
        return self.kind(self.unit, axes, w, tuple(block), x, grad, outputs, self.vectors, height, False)

    @property
    def _boxes(self) -> tuple[int, int]:
        """Of input channels, and of outputs."""
        return ceil_div(self.problem.w.inputs, self.inputs), ceil_div(self.problem.w.outputs, self.outputs)

    @property
    def _total_vectors(self) -> int:
        w = self.problem.w
        return w.groups * w.inputs * self.positions * ceil_div(w.outputs, self.unit.lanes)

    @property
    def cycles(self) -> float:
        """An estimate, for one thread."""
        w, lanes, (down, across) = self.problem.w, self.unit.lanes, self._boxes
        tiles = math.prod(
            ceil_div(axis.outputs, side) for axis, side in zip(self.axes, self.tile, strict=True)
        )
        staged = w.groups * (ceil_div(w.inputs, lanes) * across + ceil_div(w.outputs, lanes) * down)
        moving = (
            math.prod(self.tile) * _STAGING_COST
            + (self.kind is WinogradGradient) * POSITIONS * _TRANSFORM_COST
        )
        each_total = tiles + math.prod(self.blocks) * _TOTAL_COST + _FINISH_COST
        return self.target.cycles(self._total_vectors * each_total + tiles * staged * moving)

    def pieces(self, most: int) -> list[tuple[range, ...]]:
        """Boxes of pixels, made of whole blocks. A power of two of them suits most machines."""
        finishing = self.target.cycles(self._total_vectors * _FINISH_COST)
        worth = self.cycles / (_PIECE_GAIN * finishing + 20 * HAND_OVER_CYCLES)
        needed = _MOST_PIECES // (self.problem.w.groups * math.prod(self._boxes))
        count, sides = 1 << max(1, min(most, needed, int(worth))).bit_length() - 1, []
        for axis, side, blocks in zip(self.axes, self.block, self.blocks, strict=True):
            parts = count if blocks >= 4 * count or axis is self.axes[WIDTH] else math.gcd(blocks, count)
            sides.append(
                [
                    scaled(part, side, axis.outputs)
                    for part in even_parts(range(blocks), ceil_div(blocks, parts))
                ]
            )
            count //= parts
        return list(itertools.product(*sides))

    def launch(self, pieces: Sequence[Sequence[range]], piece_bytes: int, threads: int) -> Launch:
        """Each piece's result is so many bytes after that of the one before."""
        problem, w, cycles = self.problem, self.problem.w, self.cycles
        self._narrow(min(threads, int(cycles / 4 / HAND_OVER_CYCLES) or 1), w.groups * len(pieces))
        sides = [w.groups, len(pieces), *self._boxes]

        def task(groups: range, piece: int, down: int, across: int) -> list[int]:
            inputs = scaled(range(down, down + 1), self.inputs, w.inputs)
            outputs = scaled(range(across, across + 1), self.outputs, w.outputs)
            at = piece * piece_bytes + inputs.start * w.input_stride + outputs.start * w.output_stride
            read = outputs if self.kind is DepthwiseGradient else inputs
            return ConvBlock(groups, 1, tuple(pieces[piece]), read, outputs, at).record(
                problem, w.group_stride
            )

        boxes = partition(sides, threads, lambda box: cycles * math.prod(box) / math.prod(sides))
        shares = [
            [task(groups, *place) for groups, *others in share for place in itertools.product(*others)]
            for share in boxes
        ]
        kernel = self._kernel(self.block)
        is_long = math.prod(self.blocks) > _MOST_PLAIN_BLOCKS * len(pieces) and problem.sums.size < 8
        x = replace(
            kernel.x, rows=self._row_lengths(kernel.x.sides[WIDTH], {piece[WIDTH] for piece in pieces})
        )
        kernel = replace(kernel, x=x, is_compensated=is_long)
        assert kernel.scratch <= self.target.scratch
        return Launch(kernel, shares, problem.buffers, cycles)

    def _narrow(self, threads: int, others: int) -> None:
        """Halves the boxes of channels until the threads can share them evenly."""
        while (tasks := others * math.prod(self._boxes)) % threads and tasks < 4 * threads:
            inputs = round_up(ceil_div(self.inputs, 2), CACHE_LINE // self.problem.sums.size)
            if self.outputs > max(self.nr, self.inputs) or (inputs == self.inputs and self.outputs > self.nr):
                self.outputs = round_up(self.outputs // 2, self.nr)
            elif inputs < self.inputs:
                self.inputs = inputs
            else:
                return

    def _row_lengths(self, side: WindowAxis, parts: set[range]) -> RowLengths:
        """Of the window's rows inside the image, if they must be transposed."""
        axis = self.axes[WIDTH]
        if self.problem.x.channels_are_dense or self.blocks[WIDTH] * side.segments > MOST_TAPS:
            return RowLengths(frozenset(range(1, CACHE_LINE + 1)))
        ends = {part: min(axis.inputs, axis.source(part[-1], axis.taps - 1) + 1) for part in parts}
        return RowLengths(
            frozenset(
                side.inside(axis.source(first), end, segment)
                for part, end in ends.items()
                for first in part[:: self.block[WIDTH]]
                for segment in range(side.segments)
            )
        )

    def notes(self) -> Iterator[str]:
        w, pixels = self.problem.w, "x".join(map(str, self.block))
        if self.kind is WinogradGradient:
            yield f"Winograd F(4,3): {POSITIONS} products a tile, not 144; algorithm='direct' rounds less"
        yield f"unit: {self.unit}"
        channels = f"{min(self.inputs, w.inputs)} x {min(self.outputs, w.outputs)}"
        yield f"blocks: {pixels} pixels, for {channels} channels"


def _sizes(total: int, block: int) -> frozenset[int]:
    return frozenset({min(total, block), total % block} - {0})


def choose(problem: ConvProblem, target: Target, algorithm: str) -> GradientSchedule:
    w, (depth, *plane) = problem.w, problem.axes
    if w.groups > 1 and w.inputs == w.outputs == 1 and algorithm != "winograd":
        as_one = Filter(w.type, 1, w.groups, 1, w.taps, 0, w.group_stride, 0, w.tap_strides)
        return GradientSchedule(replace(problem, w=as_one), target, DepthwiseGradient)
    kinds = [GradientKernel] if algorithm != "winograd" else [WinogradGradient]
    is_plain = depth.taps == 1 and all(
        (each.taps, each.stride, each.dilation) == (TAPS, 1, 1) for each in plane
    )
    if (
        algorithm == "auto"
        and is_plain
        and problem.sums.size == 4
        and min(w.inputs, w.outputs) >= _FEWEST_CHANNELS
    ):
        kinds.append(WinogradGradient)
    return min((GradientSchedule(problem, target, kind) for kind in kinds), key=lambda each: each.cycles)
