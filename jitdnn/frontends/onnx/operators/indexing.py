"""Gathers and scatters."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...numpy.tracer import Tracer
from ..table import Tensor, on_sizes, operator
from .common import along, cast, on_axis, positions, traced_like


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


def _scattered(x: Tensor, key: tuple[Any, ...], updates: Tensor, reduction: str) -> Tensor:
    result = traced_like(x, updates, *key).copy()
    result[key] = updates
    return result


@operator("Scatter ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return _scattered(x, _elements(indices, axis), updates, reduction)


@operator("ScatterND")
def scatter_points(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return _scattered(x, _coordinates(indices), updates, reduction)
