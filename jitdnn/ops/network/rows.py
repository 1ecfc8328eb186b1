"""`softmax` and `layer_norm`, from their arguments to their plans."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import numpy as np

from ...isa.levels import Level
from ...isa.types import float_lanes
from ...kernels import rows
from ...kernels.nest import Axis
from ...kernels.rows import LayerNorm, Softmax
from ...reference import network as reference
from ...reference.cast import cast
from ..arrays import Array, Layout, Shape, as_out, as_real, named_type, numpy_type, result_type
from ..call import Call
from ..machine import machine
from ..plan import LONG_CALL_CYCLES, Plan, kernel
from ..postops import loadable
from .operands import as_floats


def softmax(x: object, axis: object, *rest: Any) -> Call:
    array = as_floats(x, "softmax")
    rank = max(array.ndim, 1)
    if isinstance(axis, bool) or not isinstance(axis, int | np.integer) or not -rank <= axis < rank:
        raise ValueError(
            f"axis must be an integer from {-rank} to {rank - 1} for shape {array.shape}, not {axis!r}"
        )
    return _bind(Softmax(), [array], (int(axis) % rank,)[: array.ndim], *rest)


def layer_norm(x: object, weight: object, bias: object, eps: object, *rest: Any) -> Call:
    array = as_floats(x, "layer_norm")
    if not isinstance(eps, Real) or not 0 <= float(eps) < math.inf:
        raise ValueError(f"eps must be a finite number from 0 up, not {eps!r}")
    lanes = float_lanes(Layout.of(array).type)
    given = {"weight": weight, "bias": bias}
    sides = {name: loadable(as_real(v, name), lanes, name) for name, v in given.items() if v is not None}
    rank = max(1, sides["weight"].ndim if "weight" in sides else 1)
    if not array.ndim:
        raise ValueError("x must have at least one dimension")
    for name, side in sides.items():
        if side.shape != array.shape[-rank:]:
            raise ValueError(
                f"{name} has shape {side.shape}, but x of shape {array.shape} needs {array.shape[-rank:]}"
            )
    function = LayerNorm(float(eps), tuple("mul" if name == "weight" else "add" for name in sides))
    return _bind(function, [array, *sides.values()], tuple(range(array.ndim))[-rank:], *rest)


def _bind(
    function: Softmax | LayerNorm, inputs: list[Array], axes: Shape, out: object, dtype: Any, *options: object
) -> Call:
    (x, *sides), (level, threads) = inputs, machine().settings(*options)
    result = None if out is None else as_out(out, x.shape)
    stored = result_type(result, None if dtype is None else named_type(dtype), Layout.of(x).type)

    def compute() -> Array:
        if isinstance(function, LayerNorm):
            return cast(
                reference.layer_norm(x, axes, function.eps, function.steps, sides), numpy_type(stored)
            )
        return cast(reference.softmax(x, axes), numpy_type(stored))

    key = level, threads, function, axes, tuple(map(Layout.of, inputs))
    return Call(level, inputs, result, x.shape, stored, _plan, key, compute, 0)


def _plan(
    level: Level,
    threads: int,
    function: Softmax | LayerNorm,
    reduced: Shape,
    inputs: tuple[Layout, ...],
    out: Layout,
) -> Plan:
    layouts, is_empty = (*inputs, out), not math.prod(out.shape)
    strides = zip(*(layout.strides_as(out.shape) for layout in layouts), strict=True)
    axes = [] if is_empty else list(map(Axis, out.shape, strides))
    row, outer = (
        [axis for i, axis in enumerate(axes) if (i in reduced) == wanted] for wanted in (True, False)
    )
    types = tuple(layout.type for layout in layouts)
    plan, shares, cycles = rows.schedule(function, types, row, outer, machine().target(level), threads)

    def notes() -> list[str]:
        lanes = f"across {plan.lanes} rows, since a row is not dense" if plan.across else "along each row"
        return [
            f"problem: {math.prod(out.shape) // plan.length} rows of {plan.length}",
            f"lanes: {plan.lane_type.numpy_name}, {lanes}",
        ]

    chosen = kernel(rows.generate, plan)
    return Plan(level, chosen, [] if is_empty else shares, notes, is_long=cycles > LONG_CALL_CYCLES)
