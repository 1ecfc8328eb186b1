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

_bind_max_pool = deferred("network", "pool", "max_pool")
_bind_avg_pool = deferred("network", "pool", "avg_pool")
_bind_softmax = deferred("network", "softmax")
_bind_layer_norm = deferred("network", "layer_norm")

_max_pool = LazyDispatcher(_bind_max_pool, out_at=5)
_avg_pool = LazyDispatcher(_bind_avg_pool, out_at=5)
_softmax = LazyDispatcher(_bind_softmax, out_at=2)
_layer_norm = LazyDispatcher(_bind_layer_norm, out_at=4)


@planned_by(_bind_max_pool)
def max_pool(
    x: npt.ArrayLike,
    kernel: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    channels_last: bool = False,
    out: Array | None = None,
    dtype: npt.DTypeLike | None = None,
    isa: str | None = None,
    threads: int | None = None,
) -> Array:
    """The largest value in each window of `x`, which is (N, C, *spatial) or else `channels_last`.

    `stride` is `kernel` by default. `padding` is at most half of `kernel`, and is never the largest.
    A NaN always is.
    """
    return _max_pool.call(x, kernel, stride, padding, channels_last, out, dtype, isa, threads)


@planned_by(_bind_avg_pool)
def avg_pool(
    x: npt.ArrayLike,
    kernel: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    channels_last: bool = False,
    out: Array | None = None,
    dtype: npt.DTypeLike | None = None,
    isa: str | None = None,
    threads: int | None = None,
) -> Array:
    """The mean of each window, with the arguments of `max_pool`. The padding is zeros, which count."""
    return _avg_pool.call(x, kernel, stride, padding, channels_last, out, dtype, isa, threads)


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
