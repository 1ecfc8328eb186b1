"""Pooling. What the primitives have no option for is a reduction over a view of the windows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ....api.network import avg_pool, max_pool
from ..table import Known, Tensor, operator
from .common import ALL, filled, in_wide_floats, is_integer, positions, traced_like, wide
from .indexing import scattered
from .windows import Window


def _is_narrow(window: Window) -> bool:
    """Whether each window reaches the image."""
    return len(window.taps) <= 3 and all(
        max(pair) < reach for pair, reach in zip(window.padding, window.reach, strict=True)
    )


def _windows(x: Tensor, window: Window, ceil_mode: int, padding: Any, beyond: Any) -> Tensor:
    """(N, C, *outputs, taps). A last window may run beyond the padding."""
    margins = []
    for length, pair, step, reach in zip(
        x.shape[2:], window.padding, window.stride, window.reach, strict=True
    ):
        more = -(length + sum(pair) - reach) % step
        margins.append((0, more if ceil_mode and pair[1] + more < reach else 0))
    x = np.pad(x, [(0, 0), (0, 0), *window.padding], constant_values=padding)
    views = sliding_window_view(
        np.pad(x, [(0, 0), (0, 0), *margins], constant_values=beyond), window.reach, _spatial(x)
    )
    views = views[(ALL, ALL, *[slice(None, None, each) for each in (*window.stride, *window.dilation)])]
    return views.reshape(*views.shape[: x.ndim], math.prod(window.taps))


def _spatial(x: Tensor) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


@operator("MaxPool")
def maximum_pool(
    x: Tensor, *, ceil_mode: int = 0, storage_order: int = 0, outputs: int, **attributes: Any
) -> Tensor:
    window = Window.of(x.shape[2:], **attributes)
    if outputs == 1 and _is_narrow(window):
        return max_pool(x, window.taps, ceil_mode=bool(ceil_mode), **window.options)
    lowest = np.iinfo(x.dtype).min if is_integer(x) else -np.inf
    values = _windows(wide(x), window, ceil_mode, lowest, lowest)
    area = math.prod(lengths := x.shape[2:])
    places = positions(area).reshape(lengths[::-1]).T if storage_order else positions(area).reshape(lengths)
    places = _windows(places[None, None], window, ceil_mode, -1, -1)
    is_best = (values == (best := values.max(-1))[..., None]) & (places >= 0)
    first = np.argmax(is_best, -1, keepdims=True)
    within = np.take_along_axis(np.broadcast_to(traced_like(places, first), values.shape), first, -1)[..., 0]
    images = positions(x.shape[0] * x.shape[1]).reshape(*x.shape[:2], *[1] * len(lengths))
    return best, within + images * area


@operator("MaxUnpool")
def unpool(x: Tensor, places: Tensor, shape: Known = None, **attributes: Any) -> Tensor:
    window = Window.of(x.shape[2:], **attributes)
    axes = zip(x.shape[2:], window.stride, window.taps, window.padding, strict=True)
    shape = shape or [
        *x.shape[:2],
        *[(length - 1) * step + taps - sum(pair) for length, step, taps, pair in axes],
    ]
    result = np.zeros_like(traced_like(x, places), shape=math.prod(shape))
    result[places.reshape(-1)] = x.reshape(-1)
    return result.reshape(shape)


@operator("Col2Im")
def fold(x: Tensor, lengths: Known, taps: Known, **attributes: Any) -> Tensor:
    """The padding's values are summed in one more pixel, which is dropped."""
    window, area = Window.of(lengths, taps, **attributes), math.prod(lengths)
    places = (
        _windows(positions(area).reshape(1, 1, *lengths), window, 0, area, area)
        .reshape(-1, math.prod(taps))
        .T
    )
    columns = np.moveaxis(x.reshape(-1, *places.shape), 0, -1)
    sums = scattered(filled(x.dtype.type(0), (area + 1, columns.shape[-1])), (places,), columns, "add")
    return sums[:area].T.reshape(x.shape[0], -1, *lengths)


@operator("AveragePool")
def average_pool(x: Tensor, *, ceil_mode: int = 0, count_include_pad: int = 0, **attributes: Any) -> Tensor:
    window = Window.of(x.shape[2:], **attributes)
    if max(window.dilation) == 1 and _is_narrow(window):
        options = {"ceil_mode": bool(ceil_mode), "count_include_pad": bool(count_include_pad)}
        return avg_pool(x, window.taps, stride=window.stride, padding=window.padding, **options)  # type: ignore[arg-type]
    # Past the padding nothing counts, as in PyTorch. With dilation, which that lacks, ONNX differs.
    beyond = count_include_pad * (max(window.dilation) > 1)
    counts = _windows(
        np.ones((1, 1, *x.shape[2:]), wide(x).dtype), window, ceil_mode, count_include_pad, beyond
    )
    return _windows(wide(x), window, ceil_mode, 0, 0).sum(-1) / counts.sum(-1)


@operator("LpPool")
@in_wide_floats
def norm_pool(x: Tensor, *, p: int = 2, ceil_mode: int = 0, **attributes: Any) -> Tensor:
    return _windows(abs(x) ** p, Window.of(x.shape[2:], **attributes), ceil_mode, 0, 0).sum(-1) ** (1 / p)


@operator("GlobalAveragePool")
@in_wide_floats
def global_average(x: Tensor) -> Tensor:
    return x.mean(_spatial(x), keepdims=True)


@operator("GlobalMaxPool")
def global_maximum(x: Tensor) -> Tensor:
    return wide(x).max(_spatial(x), keepdims=True)


@operator("GlobalLpPool")
@in_wide_floats
def global_norm(x: Tensor, *, p: int = 2) -> Tensor:
    return (abs(x) ** p).sum(_spatial(x), keepdims=True) ** (1 / p)
