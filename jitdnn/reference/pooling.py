"""Pooling in float64, an axis at a time."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .cast import Array


class Window(Protocol):
    """What this needs to know of an axis."""

    @property
    def outputs(self) -> int: ...
    @property
    def taps(self) -> int: ...
    @property
    def stride(self) -> int: ...
    @property
    def dilation(self) -> int: ...
    @property
    def before(self) -> int: ...
    def span(self, outputs: int) -> int: ...


def _reduced(x: Array, windows: Sequence[Window], function: np.ufunc, outside: float) -> Array:
    for axis, window in enumerate(windows):
        if window.taps > 1 or window.stride > 1:
            lines, length = np.moveaxis(x, axis, -1), window.span(window.outputs)
            widths = [(0, 0)] * (x.ndim - 1) + [
                (window.before, max(0, length - window.before - x.shape[axis]))
            ]
            every = sliding_window_view(np.pad(lines, widths, constant_values=outside), window.span(1), -1)
            own = every[..., : window.outputs * window.stride : window.stride, :: window.dilation]
            x = np.moveaxis(function.reduce(own, -1), -1, axis)
    return x


def largest(x: Array, windows: Sequence[Window]) -> Array:
    lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -math.inf
    with np.errstate(all="ignore"):
        return _reduced(x.astype(np.float64), windows, np.maximum, lowest)


def mean(x: Array, windows: Sequence[Window], counted: Sequence[range]) -> Array:
    """The divisor is the number of a window's places that are `counted` along every axis."""
    shrink = 2.0 ** -(math.prod(window.taps for window in windows) - 1).bit_length()  # so no sum overflows
    divisors = np.array(shrink)
    for window, places in zip(windows, counted, strict=True):
        firsts = np.arange(window.outputs) * window.stride - window.before
        counts = np.minimum(firsts + window.taps, places.stop) - np.maximum(firsts, places.start)
        divisors = np.multiply.outer(divisors, counts)
    with np.errstate(all="ignore"):
        return np.asarray(_reduced(x.astype(np.float64) * shrink, windows, np.add, 0) / divisors)
