"""Global pooling with the channels last, reading x once and in order.

A plain loop would walk down the whole image for every few vectors of channels. Here it walks down a band
that fits in L1, and a second loop joins the bands' totals. Where the channels are few, several pixels lie
side by side in a row of the band, to fill the lanes. The cuts depend on the shape alone.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ...isa.types import Type
from ..expr.node import Expr, read
from ..fused.formula import Formula
from ..fused.planner import plan_loop
from ..nest import Axis, merge_axes
from ..spec import Launch
from ..target import Target, ceil_div
from .problem import PoolProblem

_ROW_ELEMENTS = 64  # a few vectors, whose totals hide each other's latency
_LEAST_BAND = 16  # rows; with fewer, the totals would be a good part of the traffic
_L1_SHARE = 0.5


class Bands(NamedTuple):
    """Each axis has the strides of x and of the result."""

    images: Axis
    pixels: Axis
    channels: Axis
    side_by_side: int
    rows: int

    @property
    def totals(self) -> int:
        """For each channel of an image. A pixel that fills no row is a total by itself."""
        rows, rest = divmod(self.pixels.length, self.side_by_side)
        return ceil_div(rows, self.rows) * self.side_by_side + rest


def choose_bands(problem: PoolProblem, target: Target, room: int) -> Bands | None:
    """The axes are in the order of x's memory. The totals must fit in `room` bytes."""
    kept, pooled, size = list[Axis](), list[Axis](), problem.x.size
    for axis, reading, writing in zip(problem.axes, problem.x_strides, problem.out_strides, strict=True):
        if axis.taps == 1:
            kept.append(Axis(axis.outputs, (reading * axis.stride, writing)))
        elif axis.outputs == 1 and not axis.is_padded:
            pooled.append(Axis(axis.taps, (reading * axis.dilation, 0)))
        else:
            return None
    kept, pooled = [axis for axis in kept if axis.length > 1], merge_axes(pooled)
    if len(pooled) != 1 or len(kept) not in (1, 2) or kept[-1].strides[0] != size:
        return None
    (pixels,), (images, channels) = pooled, [Axis(1, (0, 0)), *kept][-2:]
    is_narrow = channels.length < _ROW_ELEMENTS and pixels.strides[0] == channels.length * size
    side_by_side = _ROW_ELEMENTS // math.gcd(_ROW_ELEMENTS, channels.length) if is_narrow else 1
    row_bytes, all_rows = side_by_side * channels.length * size, pixels.length // side_by_side
    rows = max(_LEAST_BAND, int(target.l1 * _L1_SHARE) // row_bytes)
    while 4 * rows <= all_rows:
        bands = Bands(images, pixels, channels, side_by_side, rows)
        if images.length * bands.totals * channels.length * problem.lanes.size <= room:
            return bands
        rows *= 2
    return None


def plan_bands(problem: PoolProblem, bands: Bands, target: Target, threads: int) -> list[Launch]:
    (images, pixels, channels, side_by_side, rows), lanes = bands, problem.lanes
    pixel, total = pixels.strides[0], channels.length * lanes.size  # the bytes from one to the next
    x, launches = read(0, lanes), []

    def launch(result: Expr, buffers: dict[str, Type], outer: list[Axis], row: Axis, *origin: int) -> None:
        formula = Formula.of(problem.name, target.level, (result,), tuple(buffers.values()))
        loop = plan_loop(formula, outer, [row], target, threads, origin)
        launches.append(loop.launch(tuple(buffers)))

    (whole, rest), first, slot = divmod(pixels.length // side_by_side, rows), 0, 0
    for count, height, width in (
        (whole, rows, side_by_side),
        (1, rest, side_by_side),
        (1, 1, pixels.length % side_by_side),
    ):
        if height and width:
            outer = [
                Axis(images.length, (images.strides[0], bands.totals * total)),
                Axis(count, (height * width * pixel, width * total)),
                Axis(width, (pixel, total)),
                Axis(channels.length, (problem.x.size, lanes.size)),
            ]
            result, buffers = problem.term(x).reduce(problem.op), {"x": problem.x, "shared": lanes}
            launch(result, buffers, outer, Axis(height, (width * pixel, 0)), first * pixel, slot * total)
            first, slot = first + count * height * width, slot + count * width
    result = (
        x.reduce(problem.op) / (problem.taps * problem.shrink) if problem.is_mean else x.reduce(problem.op)
    )
    outer = [
        Axis(images.length, (bands.totals * total, images.strides[1])),
        Axis(channels.length, (lanes.size, channels.strides[1])),
    ]
    launch(result.convert(problem.out), {"shared": lanes, "out": problem.out}, outer, Axis(slot, (total, 0)))
    return launches
