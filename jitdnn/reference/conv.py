"""Convolution and its gradients, as a matrix product for each tap, or for each pixel if those are fewer."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .cast import Array

Window = Sequence[tuple[int, int, int]]  # each spatial axis's stride, dilation and padding before

_PART_ELEMENTS = 1 << 20  # the result is made in parts, so that float64 copies stay small
_TAPS_PER_PIXEL = 16  # with more, the loop in Python is over pixels


def conv(x: Array, w: Array, window: Window, zero_point: int, out: Array) -> None:
    """Fills `out` with the sums. Images are (N, C, *spatial). Multiplies in float64: exact for integers."""
    groups = x.shape[1] // w.shape[1] if w.size else 1
    filters, add_up = w.reshape(groups, w.shape[0] // groups, *w.shape[1:]), _sums_by_pixel
    if math.prod(w.shape[2:]) <= _TAPS_PER_PIXEL * math.prod(out.shape[2:]):
        filters = np.ascontiguousarray(np.moveaxis(filters, (0, 1, 2), (-3, -2, -1)), np.float64)
        add_up = _sums_by_tap
    lengths = out.shape[:1] + out.shape[2:]
    with np.errstate(all="ignore"):
        for part in _parts(lengths, max(x.shape[1], out.shape[1])):
            images, *pixels = (slice(side.start, side.stop) for side in part)
            total = add_up(x[images], filters, window, zero_point, part[1:]).swapaxes(0, 1)
            # Through int64, so that int32 wraps around
            out[(images, slice(None), *pixels)] = total.astype(np.int64) if out.dtype.kind == "i" else total


def conv_transpose(x: Array, w: Array, window: Window, zero_point: int, out: Array) -> None:
    """Each tap adds its products with every input to the outputs that it reaches."""
    groups = out.shape[1] // w.shape[1]
    filters = w.reshape(groups, len(w) // groups, *w.shape[1:]).astype(np.float64)
    with np.errstate(all="ignore"):
        for image, result in zip(x, out, strict=True):
            values, total = image.astype(np.float64) - zero_point, np.zeros(result.shape)
            for tap, sources, targets in _taps(result.shape[1:], image.shape[1:], w.shape[2:], window):
                pixels = values[(..., *sources)]
                flat = pixels.reshape(groups, len(w) // groups, math.prod(pixels.shape[1:]))
                products = filters[(..., *tap)].swapaxes(1, 2) @ flat
                total[(..., *targets)] += products.reshape(len(total), *pixels.shape[1:])
            result[...] = total.astype(np.int64) if out.dtype.kind == "i" else total


def conv_weight_grad(x: Array, grad: Array, window: Window, shape: Sequence[int]) -> Array:
    """In float64."""
    total, groups = np.zeros(shape), x.shape[1] // shape[1]
    with np.errstate(all="ignore"):
        for image, own in zip(x, grad, strict=True):
            image, own = image.astype(np.float64), own.astype(np.float64)
            for tap, outputs, inputs in _taps(image.shape[1:], own.shape[1:], shape[2:], window):
                left = own[(..., *outputs)].reshape(groups, shape[0] // groups, -1)
                right = image[(..., *inputs)].reshape(groups, shape[1], -1)
                total[(..., *tap)] += (left @ right.swapaxes(1, 2)).reshape(shape[:2])
    return total


def _taps(
    inputs: Sequence[int], outputs: Sequence[int], taps: Sequence[int], window: Window
) -> Iterator[Iterator[tuple[Any, ...]]]:
    """Each tap of a convolution, the outputs for which it lies inside the image, and their inputs."""
    axes = [
        _runs(size, range(-before, count * dilation - before, dilation), length, stride)
        for size, length, count, (stride, dilation, before) in zip(inputs, outputs, taps, window, strict=True)
    ]
    return (zip(*combination, strict=True) for combination in itertools.product(*axes))


def _parts(lengths: Sequence[int], channels: int) -> Iterator[tuple[range, ...]]:
    sides = []
    for axis, length in enumerate(lengths):
        step = max(1, _PART_ELEMENTS // (channels * math.prod(lengths[axis + 1 :])))
        sides.append([range(start, min(start + step, length)) for start in range(0, length, step)])
    return itertools.product(*sides)


def _runs(inputs: int, firsts: range, count: int, step: int) -> Iterator[tuple[int, slice, slice]]:
    """A run of `count` places, `step` apart, starts at each of `firsts`. For those that meet the input:
    the run's index, the places in it that do, and their inputs.
    """
    for index, first in enumerate(firsts):
        start, stop = max(0, -(first // step)), min(count, -((first - inputs) // step))
        if start < stop:
            yield index, slice(start, stop), slice(first + start * step, first + (stop - 1) * step + 1, step)


def _sums_by_tap(x: Array, filters: Array, window: Window, zero_point: int, part: Sequence[range]) -> Array:
    """(O, N, *spatial). `filters` is (*taps, groups, outputs, inputs)."""
    *taps, groups, outputs, inputs = filters.shape
    total, axes = np.zeros((groups * outputs, len(x), *map(len, part))), []
    for size, side, count, (stride, dilation, before) in zip(x.shape[2:], part, taps, window, strict=True):
        first = side.start * stride - before
        axes.append(_runs(size, range(first, first + count * dilation, dilation), len(side), stride))
    for combination in itertools.product(*axes) if inputs else ():
        tap, targets, sources = zip(*combination, strict=True)
        pixels = x[(..., *sources)].swapaxes(0, 1).astype(np.float64, order="C")
        if zero_point:
            pixels -= zero_point
        multiply = np.multiply if inputs == 1 else np.matmul
        products = multiply(filters[tap], pixels.reshape(groups, inputs, -1))
        total[(..., *targets)] += products.reshape(-1, *pixels.shape[1:])
    return total


def _sums_by_pixel(x: Array, filters: Array, window: Window, zero_point: int, part: Sequence[range]) -> Array:
    """(O, N, *spatial). `filters` is (groups, outputs, inputs, *taps). einsum widens a little at a time."""
    groups, outputs, inputs, *taps = filters.shape
    total, axes = np.zeros((groups, outputs, len(x), *map(len, part))), []
    for size, side, count, (stride, dilation, before) in zip(x.shape[2:], part, taps, window, strict=True):
        firsts = range(side.start * stride - before, side.stop * stride - before, stride)
        axes.append(_runs(size, firsts, count, dilation))
    grouped, summed = x.reshape(len(x), groups, inputs, *x.shape[2:]), "cdhw"[: 1 + len(taps)]
    for combination in itertools.product(*axes):
        pixel, live, sources = zip(*combination, strict=True)
        weights, patch = filters[(..., *live)], grouped[(..., *sources)]
        patch = patch.astype(np.float64) - zero_point if zero_point else patch
        total[(..., *pixel)] = np.einsum(f"go{summed},ng{summed}->gon", weights, patch, dtype=np.float64)
    return total.reshape(-1, *total.shape[2:])
