"""Fourier transforms, as matrix products. A complex tensor has its two parts in its last axis."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ....reference.cast import Array
from ..network import Network, Node, Value
from ..table import Declined, Known, Tensor, operator, rule
from .common import cast, scalar_of, wide

_LONGEST_DIRECT = 512


@lru_cache(16)
def _turns(rows: int, columns: int, length: int, sign: int, dtype: Any) -> Array:
    """exp(sign * 2 pi i * row * column / length), as real 2x2 blocks: (row, part in, column, part out)."""
    angles = np.outer(np.arange(rows), np.arange(columns)) % length * (sign * 2 * np.pi / length)
    cos, sin = np.cos(angles), np.sin(angles)
    blocks: Array = np.stack([np.stack([cos, sin], -1), np.stack([-sin, cos], -1)], 1).astype(dtype)
    return blocks


def _transformed(x: Tensor, sign: int, kept: int) -> Tensor:
    """The first frequencies of (..., length, parts). A long one is two short ones, by Cooley and Tukey."""
    batch, length, parts = x.shape[:-2], int(x.shape[-2]), x.shape[-1]
    low = max(each for each in range(1, math.isqrt(length) + 1) if not length % each)
    if length <= _LONGEST_DIRECT or low == 1:
        matrix = _turns(length, kept, length, sign, x.dtype)[:, :parts].reshape(length * parts, 2 * kept)
        return (x.reshape(*batch, length * parts) @ matrix).reshape(*batch, kept, 2)
    high = length // low
    inner = _transformed(np.swapaxes(x.reshape(*batch, high, low, parts), -2, -3), sign, high)
    twiddles = _turns(low, high, length, sign, x.dtype)
    turned = inner[..., :1] * twiddles[:, 0] + inner[..., 1:] * twiddles[:, 1]
    outer = _transformed(np.swapaxes(turned, -2, -3), sign, low)
    return np.swapaxes(outer, -2, -3).reshape(*batch, length, 2)[..., :kept, :]


def fourier(
    x: Tensor, length: Known = None, axis: Known = -2, *, inverse: int = 0, onesided: int = 0
) -> Tensor:
    """The inverse is that of a real signal's spectrum."""
    rows = np.moveaxis(wide(x), axis := scalar_of(axis), -2)
    given = rows.shape[-2]
    length = int(scalar_of(length) or (2 * (given - 1) if inverse else given))
    if inverse:  # each frequency but the first and the last also stands for its mirror image
        places = np.arange(min(given, length // 2 + 1))
        rows = rows[..., : len(places), :] * cast(1 + (2 * places % length > 0), rows.dtype)[:, None]
    rows = rows[..., :length, :]
    if missing := length - rows.shape[-2]:
        rows = np.pad(rows, [*[(0, 0)] * (x.ndim - 2), (0, missing), (0, 0)])
    result = _transformed(rows, 1 if inverse else -1, length // 2 + 1 if onesided and not inverse else length)
    return np.moveaxis(result[..., :1] / length if inverse else result, -2, axis)


@rule("DFT", since=20)
def fourier_rule(network: Network, *inputs: Value | None, inverse: int = 0, onesided: int = 0) -> Value:
    """The standard's tests of the complex inverse hold it to the very rounding of numpy's FFT."""
    if inverse and not onesided:
        raise Declined("with inverse=1 and onesided=0")
    return network.add(
        Node(network.label, fourier, inputs, {"inverse": inverse, "onesided": onesided}, like=[0]), 1
    )[0]


@rule("DFT", since=17)
def early_fourier(
    network: Network, x: Value, length: Value | None = None, *, axis: int = 1, **attributes: int
) -> Value:
    return fourier_rule(network, x, length, network.constant(axis), **attributes)


@operator("STFT", since=17)
def short_time_fourier(
    x: Tensor, step: Known, window: Tensor = None, length: Known = None, *, onesided: int = 1
) -> Tensor:
    x, length = (
        wide(x if x.ndim == 3 else x[..., None]),
        scalar_of(length) or (x.shape[1] if window is None else window.size),
    )
    frames = np.swapaxes(sliding_window_view(x, length, 1)[:, :: scalar_of(step)], 2, 3)
    return fourier(frames if window is None else frames * wide(window)[:, None], onesided=onesided)
