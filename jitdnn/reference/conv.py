"""Convolution, as one matrix product for each tap of the filter."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .cast import Array, cast
from .postops import Step, apply_chain

Window = Sequence[tuple[int, int, int]]  # each spatial axis's stride, dilation and padding before

_PART_ELEMENTS = 1 << 20  # the result is made in parts, so that float64 copies stay small


def conv(
    x: Array,
    w: Array,
    window: Window,
    zero_point: int,
    sums: np.dtype[Any],
    chain: Sequence[Step],
    arrays: Sequence[Array],
    out: Array,
) -> None:
    """Fills `out`. Every image is (N, C, *spatial). Multiplies in float64, which is exact for integers."""
    groups = x.shape[1] // w.shape[1] if w.size else 1
    grouped = w.reshape(groups, w.shape[0] // groups, *w.shape[1:])
    filters = np.ascontiguousarray(np.moveaxis(grouped, (0, 1, 2), (-3, -2, -1)), np.float64)
    lengths = out.shape[:1] + out.shape[2:]
    with np.errstate(all="ignore"):
        for part in _parts(lengths, max(x.shape[1], out.shape[1], 1)) if out.size else ():
            images, *pixels = (slice(side.start, side.stop) for side in part)
            total = _sums(x[images], filters, window, zero_point, part[1:]).swapaxes(0, 1)
            total = total.astype(np.int64) if sums.kind == "i" else total  # so that int32 wraps around
            place = (images, slice(None), *pixels)
            values = apply_chain(total.astype(sums), chain, [array[place] for array in arrays])
            out[place] = cast(values, out.dtype)


def _parts(lengths: Sequence[int], channels: int) -> Iterator[tuple[range, ...]]:
    sides = []
    for axis, length in enumerate(lengths):
        step = max(1, _PART_ELEMENTS // (channels * math.prod(lengths[axis + 1 :])))
        sides.append([range(start, min(start + step, length)) for start in range(0, length, step)])
    return itertools.product(*sides)


def _taps(
    inputs: int, outputs: range, taps: int, steps: tuple[int, int, int]
) -> Iterator[tuple[int, slice, slice]]:
    """Along one axis, each tap that meets the input, with the outputs for which it does and their inputs."""
    stride, dilation, before = steps
    for tap in range(taps):
        first = outputs.start * stride + tap * dilation - before
        start, stop = max(0, -(first // stride)), min(len(outputs), -((first - inputs) // stride))
        if start < stop:
            yield (
                tap,
                slice(start, stop),
                slice(first + start * stride, first + (stop - 1) * stride + 1, stride),
            )


def _sums(x: Array, filters: Array, window: Window, zero_point: int, part: Sequence[range]) -> Array:
    """(O, N, *spatial). `filters` is (*taps, groups, outputs, inputs)."""
    *taps, groups, outputs, inputs = filters.shape
    total = np.zeros((groups * outputs, len(x), *map(len, part)))
    axes = map(_taps, x.shape[2:], part, taps, window)
    for combination in itertools.product(*axes) if inputs else ():
        tap, targets, sources = zip(*combination, strict=True)
        pixels = x[(..., *sources)].swapaxes(0, 1).astype(np.float64, order="C")
        if zero_point:
            pixels -= zero_point
        multiply = np.multiply if inputs == 1 else np.matmul
        products = multiply(filters[tap], pixels.reshape(groups, inputs, -1))
        total[(..., *targets)] += products.reshape(-1, *pixels.shape[1:])
    return total
