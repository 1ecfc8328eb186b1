"""`max_pool` and `avg_pool`, from their arguments to their plans."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ...isa.levels import Level
from ...kernels import pooling
from ...kernels.conv.problem import Extent
from ...kernels.nest import Axis
from ...reference import network as reference
from ...reference.cast import cast
from ..arrays import Array, Layout, Shape, as_out, named_type, numpy_type, result_type
from ..call import Call
from ..conv.geometry import is_channels_last, per_axis
from ..machine import machine
from ..plan import LONG_CALL_CYCLES, Plan, kernel
from .operands import as_floats


def _bind(
    name: str,
    x: object,
    window: object,
    stride: object,
    padding: object,
    channels_last: object,
    out: object,
    dtype: Any,
    *options: object,
) -> Call:
    image, (level, threads) = as_floats(x, f"{name}_pool"), machine().settings(*options)
    if not 1 <= (rank := image.ndim - 2) <= 3:
        raise ValueError(f"x must have a batch, channels and 1 to 3 spatial axes, not shape {image.shape}")
    order = (0, rank + 1, *range(1, rank + 1)) if is_channels_last(channels_last) else tuple(range(rank + 2))
    batch, channels, *sides = image.transpose(order).shape
    taps, before = per_axis(window, "kernel", rank, least=1), per_axis(padding, "padding", rank, least=0)
    steps = taps if stride is None else per_axis(stride, "stride", rank, least=1)
    extents = []
    for length, count, step, margin in zip(sides, taps, steps, before, strict=True):
        if 2 * margin > count:
            raise ValueError(f"padding {before} must be at most half of kernel {taps}")
        if length and length + 2 * margin < count:
            raise ValueError(f"kernel {taps} is larger than x of shape {image.shape} with padding {before}")
        extents.append(
            Extent(length, length and (length + 2 * margin - count) // step + 1, count, step, 1, margin)
        )
    ordered = batch, channels, *(extent.outputs for extent in extents)
    shape = tuple(ordered[index] for index in np.argsort(order))
    result = None if out is None else as_out(out, shape)
    stored = result_type(result, None if dtype is None else named_type(dtype), Layout.of(image).type)

    def compute() -> Array:
        values = np.empty(shape, numpy_type(stored))
        if values.size:
            exact = reference.pool(name, image.transpose(order), taps, steps, before)
            values.transpose(order)[...] = cast(exact, values.dtype)
        return values

    key = level, threads, name, order, tuple(extents), Layout.of(image)
    return Call(level, [image], result, shape, stored, _plan, key, compute, 1)


max_pool, avg_pool = partial(_bind, "max"), partial(_bind, "avg")


def _plan(
    level: Level, threads: int, name: str, order: Shape, extents: tuple[Extent, ...], x: Layout, out: Layout
) -> Plan:
    strides = [(x.strides[index], out.strides[index]) for index in order]
    planes = [Axis(x.shape[index] or 1, pair) for index, pair in zip(order[:2], strides, strict=False)]
    spatial = list(zip(extents, strides[2:], strict=True))
    plan, shares, cycles = pooling.schedule(level, name, (x.type, out.type), planes, spatial, threads)

    def notes() -> list[str]:
        taps, steps = (
            "x".join(str(getattr(each, field)) for each in extents) for field in ("taps", "stride")
        )
        is_gathered = any(body.axis.strides[0] != body.spacing * x.type.size for body in plan.bodies)
        return [
            f"problem: {x.shape} to {out.shape}, kernel {taps}, stride {steps}",
            *["some vectors are gathered an element at a time; dense channels would avoid that"]
            * is_gathered,
        ]

    chosen = kernel(pooling.generate, plan)
    return Plan(level, chosen, shares if all(out.shape) else [], notes, is_long=cycles > LONG_CALL_CYCLES)
