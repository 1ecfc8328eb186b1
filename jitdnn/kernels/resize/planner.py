"""Orders the axes as the result lies in memory, chooses the run, and writes the tables."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...isa.levels import Level
from ...isa.types import F32, F64, S32, UNSIGNED, Type
from ..partition import partition
from ..spec import Launch
from ..target import ceil_div
from .code import WORD, DenseRun, Loop, PickedRun, ResizeKernel, permutes_bytes
from .samples import Samples, Table

_SCREENED_OUTPUTS = 1024  # that a step's size is tried on, before all of them
_MOST_PATTERN_BYTES = 1 << 29  # constants must stay within reach of the code
_STEP_CYCLES, _RUN_CYCLES = 3, 8  # beside one for each row or tap


class ResizeAxis(NamedTuple):
    outputs: int
    x_stride: int
    out_stride: int
    samples: Samples | None  # None if it is kept as it is


def lanes_of(x: Type, out: Type, is_weighted: bool) -> Type:
    if x is out and not is_weighted:
        return UNSIGNED[x.size]
    return F64 if {x, out} & {F64, S32} else F32


def _ordered(axes: Sequence[ResizeAxis]) -> list[ResizeAxis]:
    """Outermost first. Neighbours that are kept as they are become one, where their strides allow."""
    merged: list[ResizeAxis] = []
    for axis in sorted(axes, key=lambda axis: (axis.outputs > 1, -abs(axis.out_stride))):
        outer = axis.outputs * axis.x_stride, axis.outputs * axis.out_stride, None
        if merged and not axis.samples and merged[-1][1:] == outer:
            merged[-1] = axis._replace(outputs=merged[-1].outputs * axis.outputs)
        elif axis.samples or axis.outputs > 1:
            merged.append(axis)
    return merged


def _loop(axis: ResizeAxis, lanes: Type) -> Loop:
    if not (samples := axis.samples):
        return Loop(axis.x_stride, axis.out_stride)
    words = [samples.indices * axis.x_stride]
    if (weights := samples.weights) is not None:
        words.append(weights.astype(lanes.numpy_name).view(f"i{lanes.size}"))
    return Loop(axis.x_stride, axis.out_stride, samples.taps, len(words) > 1, np.hstack(words).tobytes())


def _by_step(table: Table, size: int) -> Table:
    """(outputs, taps) becomes (steps, taps, size). The last step overlaps its neighbour, to be whole."""
    firsts = np.minimum(np.arange(0, len(table), size), len(table) - size)
    return np.asarray(table[firsts[:, None] + np.arange(size)].swapaxes(1, 2))


def _step_size(places: Table, most: int, within: tuple[int, ...]) -> int:
    """The most outputs whose inputs always lie within `most` elements, along those axes of `_by_step`."""

    def fits(size: int) -> bool:
        parts = places[:_SCREENED_OUTPUTS], places
        return all(np.ptp(_by_step(part, size), within).max() < most for part in parts)

    return next(filter(fits, range(min(most, len(places)), 0, -1)), 0)


def _picked_runs(
    pixels: ResizeAxis, channels: ResizeAxis, level: Level, x: Type, lanes: Type
) -> Iterator[PickedRun]:
    """With one window for all the taps, and with one for each. The lanes hold pixels of a few channels."""
    assert pixels.samples
    taps, weights, by_bytes = pixels.samples.taps, pixels.samples.weights, permutes_bytes(level, lanes)
    offsets = pixels.samples.indices[:, None] * pixels.x_stride
    places = (offsets + np.arange(channels.outputs)[:, None] * channels.x_stride).reshape(-1, taps) // x.size
    most = (16 if by_bytes else level.vector_bytes) // lanes.size
    width = min(most, int(np.ptp(places)) + 1)
    unit = 1 if by_bytes else min(lanes.size, 4)  # the bytes that one index moves
    sizes = {taps: _step_size(places, most, (2,)), 1: _step_size(places, most, (1, 2))}
    for windows, size in sizes.items():
        if not size or len(places) // size * 2 * taps * level.vector_bytes > _MOST_PATTERN_BYTES:
            continue
        own = _by_step(places, size)
        starts = np.minimum(own.min((2,) if windows > 1 else (1, 2), keepdims=True), places.max() + 1 - width)
        parts = lanes.size // unit
        orders = ((own - starts)[..., None] * parts + np.arange(parts)).reshape(*own.shape[:2], -1)
        rows = [orders.astype(f"u{unit}")]
        if weights is not None:
            rows.append(_by_step(weights.repeat(channels.outputs, 0), size).astype(lanes.numpy_name))
        patterns = np.zeros((len(own), len(rows) * taps, level.vector_bytes), np.uint8)
        patterns[..., : size * lanes.size] = np.hstack(
            [np.ascontiguousarray(each).view(np.uint8) for each in rows]
        )
        distinct: dict[bytes, int] = {}  # a simple ratio has only a few
        found = [distinct.setdefault(each.tobytes(), len(distinct)) * each.size for each in patterns]
        firsts = _by_step(np.arange(len(places))[:, None], size)[:, 0, 0]
        steps = np.column_stack([firsts * channels.out_stride, found, starts[..., 0] * x.size])
        tables = steps.astype(np.int64).tobytes(), b"".join(distinct)
        yield PickedRun(size, channels.out_stride, width, windows, taps, weights is not None, *tables)


def _steps(run: PickedRun) -> int:
    return len(run.steps) // (WORD * (2 + run.windows))


def _rows(axes: Sequence[ResizeAxis]) -> int:
    return math.prod(axis.samples.taps for axis in axes if axis.samples)


def _step_cycles(run: PickedRun, rows: int) -> float:
    return _STEP_CYCLES + run.windows * rows + run.taps


def _run(
    axes: list[ResizeAxis], level: Level, x: Type, lanes: Type
) -> tuple[list[ResizeAxis], DenseRun | PickedRun]:
    """And the axes outside it."""
    is_kept = bool(axes) and not axes[-1].samples
    outer = axes[:-1] if is_kept else axes
    channels = axes[-1] if is_kept else ResizeAxis(1, x.size, axes[-1].out_stride if axes else 0, None)
    if outer and (pixels := outer[-1]).samples and channels.outputs < level.vector_bytes // lanes.size:
        is_in_line = pixels.out_stride == channels.outputs * channels.out_stride
        if is_in_line and pixels.x_stride % x.size == channels.x_stride % x.size == 0:
            rows = _rows(outer[:-1])
            runs = _picked_runs(pixels, channels, level, x, lanes)
            costs = {run: _steps(run) * _step_cycles(run, rows) for run in runs}
            best = min(costs, key=costs.__getitem__, default=None)
            if best and costs[best] < pixels.outputs * (_RUN_CYCLES + _STEP_CYCLES + _rows(outer)):
                return outer[:-1], best
    return outer, DenseRun(*channels[:3])


def plan_resize(axes: Sequence[ResizeAxis], x: Type, out: Type, level: Level, threads: int) -> Launch:
    lanes = lanes_of(x, out, any(axis.samples and axis.samples.weight_bytes for axis in axes))
    if lanes in UNSIGNED.values():
        x = out = lanes
    outer, run = _run(_ordered(axes), level, x, lanes)
    if isinstance(run, PickedRun):
        steps, cycles = _steps(run), _step_cycles(run, _rows(outer))
    else:
        steps, cycles = (
            1,
            ceil_div(run.length * lanes.size, level.vector_bytes) * (_STEP_CYCLES + _rows(outer)),
        )

    def cost(sides: Sequence[int]) -> float:
        return math.prod(sides[:-1]) * (_RUN_CYCLES + sides[-1] * cycles)

    sides = [*(axis.outputs for axis in outer), steps]
    shares = [
        [[0, 0, *(end for side in box for end in (side.start, side.stop))] for box in share]
        for share in partition(sides, threads, cost)
    ]
    kernel = ResizeKernel(level, x, lanes, out, tuple([_loop(axis, lanes) for axis in outer]), run)
    return Launch(kernel, shares, ("x", "out"), cost(sides))
