"""Gathers and scatters."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....ops.serial import CombineOp
from ...numpy.tracer import Tracer
from ..table import Tensor, on_sizes, operator
from .common import along, called, cast, chosen, filled, is_integer, on_axis, positions, traced_like
from .selection import ordered, unordered


@operator("Gather")
@on_sizes
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    indices = cast(indices, np.int64) if indices.dtype == object else indices
    is_a_view = not isinstance(indices, Tracer) and not indices.ndim
    return traced_like(x, indices)[along(axis, x.ndim, int(indices) if is_a_view else indices)]


def _elements(indices: Tensor, axis: int) -> tuple[Any, ...]:
    key = [on_axis(positions(length), at, indices.ndim) for at, length in enumerate(indices.shape)]
    key[axis] = indices
    return tuple(key)


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return traced_like(x, indices)[_elements(indices, axis)]


def _coordinates(indices: Tensor) -> tuple[Any, ...]:
    return tuple(indices[..., axis] for axis in range(indices.shape[-1]))


@operator("GatherND")
def gather_points(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batch = [on_axis(positions(x.shape[axis]), axis, indices.ndim - 1) for axis in range(batch_dims)]
    return traced_like(x, indices)[(*batch, *_coordinates(indices))]


def scattered(x: Tensor, key: tuple[Any, ...], updates: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        result = traced_like(x, updates, *key).copy()
        result[key] = updates
        return result
    if reduction == "mean":  # with the old value as one of the terms
        ones = [filled(np.float64(1), each.shape) for each in (x, updates)]
        means = scattered(cast(x, np.float64), key, updates, "add") / scattered(ones[0], key, ones[1], "add")
        return np.floor(means) if is_integer(x) else means
    combine = CombineOp(
        chosen({"add": "add", "mul": "mul", "max": "max", "min": "max"}, reduction, "reduction")
    )
    places = traced_like(positions(x.size).reshape(x.shape), *key)[key]
    places, values = places.reshape(-1), np.broadcast_to(updates, places.shape).reshape(-1)
    if reduction in ("add", "mul"):
        dtype = np.int64 if is_integer(x) else np.float64
        return called(combine, cast(x.reshape(-1), dtype), places, cast(values, dtype)).reshape(x.shape)
    # The largest key wins, and it holds the value's bits.
    keys = [ordered(each, reduction == "max", nan_wins=True) for each in (x.reshape(-1), values)]
    return unordered(called(combine, keys[0], places, keys[1]), reduction == "max", x.dtype).reshape(x.shape)


@operator("Scatter ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return scattered(x, _elements(indices, axis), updates, reduction)


@operator("ScatterND")
def scatter_points(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return scattered(x, _coordinates(indices), updates, reduction)


@operator("TensorScatter")
def write_cache(
    cache: Tensor, update: Tensor, starts: Tensor = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    places = positions(update.shape[axis]) + (0 if starts is None else starts[:, None])
    places = places % cache.shape[axis] if mode == "circular" else places
    result, batch = traced_like(cache, update, places).copy(), positions(cache.shape[0])[:, None]
    np.moveaxis(result, axis, 1)[batch, places] = np.moveaxis(update, axis, 1)
    return result


@operator("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    times, ends = on_axis(positions(x.shape[time_axis]), time_axis, 2), on_axis(lengths, batch_axis, 2)
    key = np.where(times < ends, ends - 1 - times, times), on_axis(positions(lengths.size), batch_axis, 2)
    return traced_like(x, *key)[key if batch_axis else key[::-1]]
