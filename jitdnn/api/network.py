"""The rest of a network, with PyTorch's meanings. The generators are loaded when one is first used.

Each takes float32, float16, bfloat16 or float64, and works in float32 unless it is the last. `out`,
`dtype`, `isa` and `threads` are as for `matmul`.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy.typing as npt

from .arrays import Array
from .dispatch import LazyDispatcher, deferred, planned_by

PerAxis = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]

_bind_max_pool = deferred("images", "max_pool")
_bind_avg_pool = deferred("images", "avg_pool")
_bind_resize = deferred("images", "resize")
_bind_softmax = deferred("network", "softmax")
_bind_layer_norm = deferred("network", "layer_norm")
_bind_rms_norm = deferred("network", "rms_norm")
_bind_attention = deferred("attention", "bind")

_rms_norm = LazyDispatcher(_bind_rms_norm, out_at=3)
_attention = LazyDispatcher(_bind_attention, out_at=7)
_max_pool = LazyDispatcher(_bind_max_pool, out_at=7)
_avg_pool = LazyDispatcher(_bind_avg_pool, out_at=7)
_resize = LazyDispatcher(_bind_resize, out_at=5)
_softmax = LazyDispatcher(_bind_softmax, out_at=2)
_layer_norm = LazyDispatcher(_bind_layer_norm, out_at=4)


@planned_by(_bind_max_pool)
def max_pool(
    x: npt.ArrayLike,
    kernel: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    channels_last: bool = False,
    out: Array | None = None,
    dtype: npt.DTypeLike | None = None,
    isa: str | None = None,
    threads: int | None = None,
) -> Array:
    """The largest value in each window of `x`, which is (N, C, *spatial) or else `channels_last`.

    Padding is never the largest, and a NaN always is. `x` may hold integers.

    stride: `kernel` by default.
    padding: integers up to half of the window; (before, after) pairs narrower than it; or "same".
    ceil_mode: keeps a last window that runs past the padding, if it starts before the end of `x`.
    """
    return _max_pool.call(
        x, kernel, stride, padding, dilation, ceil_mode, channels_last, out, dtype, isa, threads
    )


@planned_by(_bind_avg_pool)
def avg_pool(
    x: npt.ArrayLike,
    kernel: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    count_include_pad: bool = True,
    ceil_mode: bool = False,
    channels_last: bool = False,
    out: Array | None = None,
    dtype: npt.DTypeLike | None = None,
    isa: str | None = None,
    threads: int | None = None,
) -> Array:
    """The mean of each window, with the arguments of `max_pool`. An integer result is rounded to even.

    count_include_pad: whether the padding's zeros count. What `ceil_mode` adds never does.
    """
    return _avg_pool.call(
        x, kernel, stride, padding, count_include_pad, ceil_mode, channels_last, out, dtype, isa, threads
    )


@planned_by(_bind_resize)
def resize(
    x: npt.ArrayLike,
    size: PerAxis,
    *,
    mode: str = "nearest",
    align_corners: bool = False,
    channels_last: bool = False,
    out: Array | None = None,
    dtype: npt.DTypeLike | None = None,
    isa: str | None = None,
    threads: int | None = None,
) -> Array:
    """`x`, which is (N, C, *spatial) or else `channels_last`, with a new `size`, as PyTorch's `interpolate`.

    `x` may hold integers.

    mode: "nearest", or "linear" along each of the 1 to 3 spatial axes.
    align_corners: for "linear", maps the corner pixels' centres onto each other, and not their outer edges.
    """
    return _resize.call(x, size, mode, align_corners, channels_last, out, dtype, isa, threads)


@planned_by(_bind_softmax)
def softmax(
    x: npt.ArrayLike,
    axis: int = -1,
    *,
    out: Array | None = None,
    dtype: npt.DTypeLike | None = None,
    isa: str | None = None,
    threads: int | None = None,
) -> Array:
    """`exp(x) / sum(exp(x))` along an axis, without overflow. -inf gives 0."""
    return _softmax.call(x, axis, out, dtype, isa, threads)


@planned_by(_bind_layer_norm)
def layer_norm(
    x: npt.ArrayLike,
    weight: npt.ArrayLike | None = None,
    bias: npt.ArrayLike | None = None,
    *,
    eps: float = 1e-5,
    out: Array | None = None,
    dtype: npt.DTypeLike | None = None,
    isa: str | None = None,
    threads: int | None = None,
) -> Array:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, over the last `weight.ndim` axes, or the last."""
    return _layer_norm.call(x, weight, bias, eps, out, dtype, isa, threads)


@planned_by(_bind_rms_norm)
def rms_norm(
    x: npt.ArrayLike,
    weight: npt.ArrayLike | None = None,
    *,
    eps: float = 1e-6,
    out: Array | None = None,
    dtype: npt.DTypeLike | None = None,
    isa: str | None = None,
    threads: int | None = None,
) -> Array:
    """`x / sqrt(mean(x * x) + eps) * weight`, over the last axis, without overflow."""
    return _rms_norm.call(x, weight, eps, out, dtype, isa, threads)


@planned_by(_bind_attention)
def attention(
    q: npt.ArrayLike,
    k: npt.ArrayLike,
    v: npt.ArrayLike,
    *,
    mask: npt.ArrayLike | None = None,
    causal: bool = False,
    scale: float | None = None,
    key_lengths: npt.ArrayLike | None = None,
    out: Array | None = None,
    dtype: npt.DTypeLike | None = None,
    fpmath: str = "strict",
    accumulation: str = "strict",
    isa: str | None = None,
    threads: int | None = None,
) -> Array:
    """`softmax(scale * q @ k.T + mask) @ v` on (..., heads, length, width), never holding all the scores.

    It does not take float64. `k` and `v` may have fewer heads, each serving consecutive heads of `q`.

    mask: additive, or boolean and true where a query attends. A query that sees no key gives zeros.
    causal: aligns the last query with the last key that exists.
    scale: `width ** -0.5` by default.
    key_lengths: how many keys exist, for all or for each batch entry. The others are never read.
    fpmath, accumulation: as for `matmul`. They cover the softmax's weights too.
    """
    return _attention.call(
        q, k, v, mask, causal, scale, key_lengths, out, dtype, fpmath, accumulation, isa, threads
    )
