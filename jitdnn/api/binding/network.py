"""The arguments of softmax and the norms."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import numpy as np

from ...isa.types import F64, Type, float_lanes
from ...ops.network import LayerNormOp, RmsNormOp, SoftmaxOp
from ...ops.run import Call
from ..arrays import Array, Traced, as_operand, as_real, element_type, result_of
from ..dispatch import bound
from ..postops import loadable


def _floats(x: object, function: str) -> tuple[Array, Type]:
    array = as_operand(x, "x", F64)
    if (element := element_type(array.dtype, "x")).integer:
        raise TypeError(f"{function} takes floats, but x is {element.numpy_name}: cast it, as to np.float32")
    return array, element


def _epsilon(eps: object) -> float:
    if not isinstance(eps, Real | Traced) or not 0 <= float(eps) < math.inf:
        raise ValueError(f"eps must be a finite number from 0 up, not {eps!r}")
    return float(eps)


def softmax(x: object, axis: object, out: object, dtype: Any, *options: object) -> Call:
    array, element = _floats(x, "softmax")
    rank = max(array.ndim, 1)
    if isinstance(axis, bool) or not isinstance(axis, int | np.integer) or not -rank <= axis < rank:
        raise ValueError(
            f"axis must be an integer from {-rank} to {rank - 1} for shape {array.shape}, not {axis!r}"
        )
    result, stored = result_of(out, dtype, element)
    return bound(SoftmaxOp("softmax", stored, (int(axis) % rank,)[: array.ndim]), [array], result, *options)


def layer_norm(
    x: object, weight: object, bias: object, eps: object, out: object, dtype: Any, *options: object
) -> Call:
    (array, element), eps = _floats(x, "layer_norm"), _epsilon(eps)
    given, lanes = {"weight": weight, "bias": bias}, float_lanes(element)
    sides = {name: loadable(as_real(v, name), lanes, name) for name, v in given.items() if v is not None}
    rank = max(1, sides["weight"].ndim if "weight" in sides else 1)
    if not array.ndim:
        raise ValueError("x must have at least one dimension")
    for name, side in sides.items():
        if side.shape != array.shape[-rank:]:
            raise ValueError(
                f"{name} has shape {side.shape}, but x of shape {array.shape} needs {array.shape[-rank:]}"
            )
    result, stored = result_of(out, dtype, element)
    steps = tuple("mul" if name == "weight" else "add" for name in sides)
    op = LayerNormOp("layer_norm", stored, tuple(range(array.ndim))[-rank:], eps, steps)
    return bound(op, [array, *sides.values()], result, *options)


def rms_norm(x: object, weight: object, eps: object, out: object, dtype: Any, *options: object) -> Call:
    (array, element), eps = _floats(x, "rms_norm"), _epsilon(eps)
    if not array.ndim:
        raise ValueError("x must have at least one dimension")
    sides = [] if weight is None else [loadable(as_real(weight, "weight"), float_lanes(element), "weight")]
    if sides and sides[0].shape != array.shape[-1:]:
        raise ValueError(
            f"weight has shape {sides[0].shape}, but x of shape {array.shape} needs {array.shape[-1:]}"
        )
    result, stored = result_of(out, dtype, element)
    return bound(RmsNormOp("rms_norm", stored, (array.ndim - 1,), eps), [array, *sides], result, *options)
