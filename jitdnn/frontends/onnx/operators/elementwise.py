"""Arithmetic, logic, casts and activations."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from ...numpy.tracer import Tracer
from ..files import dtype_of
from ..network import Network, Value
from ..table import MICROSOFT, Declined, Function, Shaped, Tensor, on_sizes, operator, rule
from .common import (
    cast,
    chosen,
    filled,
    in_wide_floats,
    is_integer,
    lanewise,
    number,
    reinterpreted,
    saturated,
    wide,
)

_UFUNCS = """Abs:abs Neg:negative Sign:sign Floor:floor Ceil:ceil Round:rint Sqrt:sqrt Reciprocal:reciprocal
Exp:exp Expm1:expm1 Log1p:log1p Sin:sin Cos:cos Tan:tan Asin:arcsin Acos:arccos Atan:arctan
Sinh:sinh Cosh:cosh Tanh:tanh Asinh:arcsinh Acosh:arccosh Atanh:arctanh IsNaN:isnan
Not:logical_not BitwiseNot:invert Add:add Sub:subtract Mul:multiply Sum:add Max:maximum Min:minimum
And:logical_and Or:logical_or Xor:logical_xor BitwiseAnd:bitwise_and BitwiseOr:bitwise_or
BitwiseXor:bitwise_xor Equal:equal Less:less LessOrEqual:less_equal Greater:greater
GreaterOrEqual:greater_equal"""


_EXACT = "add subtract multiply negative absolute maximum minimum equal less less_equal greater greater_equal"


def _of_ufunc(ufunc: np.ufunc) -> Function:
    def function(*inputs: Tensor) -> Tensor:
        return ufunc(*inputs) if ufunc.nin == 1 else reduce(ufunc, map(number, inputs))

    return on_sizes(function) if ufunc.__name__ in _EXACT.split() else function


def _of_lanes(name: str) -> Function:
    def function(x: Tensor) -> Tensor:
        return lanewise(name, cast(x, np.float64) if is_integer(x) else x)

    return function


for _name, _ufunc in (pair.split(":") for pair in _UFUNCS.split()):
    operator(_name)(_of_ufunc(getattr(np, _ufunc)))
for _name in ("Erf", "Sigmoid", "HardSwish"):
    operator(_name)(_of_lanes(_name.lower()))


@operator("Mean")
@in_wide_floats
def mean(*inputs: Tensor) -> Tensor:
    return reduce(np.add, inputs) / len(inputs)


@operator("Div")
@on_sizes
def divide(a: Tensor, b: Tensor) -> Tensor:
    """Integers round towards zero."""
    if not is_integer(a):
        return number(a) / number(b)
    if object in (a.dtype, b.dtype):
        return np.where((a < 0) == (b < 0), a // b, -(-a // b))
    return (a - np.fmod(a, number(b))) // number(b)


@operator("Mod")
@on_sizes
def modulo(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    if fmod and object in (a.dtype, b.dtype):
        return a - divide(a, b) * b
    return (np.fmod if fmod else np.remainder)(number(a), number(b))


@operator("Pow")
def power(a: Tensor, b: Tensor) -> Tensor:
    if is_integer(a) and not is_integer(b):
        return cast(a, np.float64) ** number(cast(b, np.float64))
    return wide(a) ** number(cast(b, wide(a).dtype))


@operator("BitShift")
def shift(x: Tensor, places: Tensor, *, direction: str) -> Tensor:
    return chosen({"LEFT": np.left_shift, "RIGHT": np.right_shift}, direction, "direction")(x, number(places))


@operator("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return (wide(x) == np.inf) & bool(detect_positive) | (wide(x) == -np.inf) & bool(detect_negative)


@operator("Where")
@on_sizes
def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return np.where(condition, number(a), number(b))


@rule("Cast")
def cast_rule(network: Network, x: Value, *, to: int, saturate: int = 1, round_mode: str = "") -> Value:
    """Its other attributes concern only 8-bit floats."""
    dtype = dtype_of(to)
    return network.apply(_to_int64, x) if dtype == np.int64 else network.apply(_converted, x, dtype=dtype)


@on_sizes
def _to_int64(x: Tensor) -> Tensor:
    return x if x.dtype == object else cast(x, np.int64)


@operator("CastLike")
def cast_like(x: Tensor, like: Shaped, *, saturate: int = 1, round_mode: str = "") -> Tensor:
    return _converted(x, like.dtype)


def _converted(x: Tensor, dtype: Any) -> Tensor:
    if isinstance(x, Tracer) or is_integer(x) or dtype.kind in "biu":
        return cast(x, dtype)
    return saturated(x, dtype)


@operator("BitCast")
def bitcast(x: Tensor, *, to: int) -> Tensor:
    if (dtype := dtype_of(to)).itemsize != x.dtype.itemsize:
        raise ValueError(f"{x.dtype} and {dtype} differ in size")
    return cast(x, dtype) if "b" in (x.dtype.kind, dtype.kind) else reinterpreted(x, dtype)


@rule("Identity")
def identity(network: Network, x: Value) -> Value:
    return x


@rule("Dropout")
def dropout(
    network: Network, x: Value, ratio: Any = None, training: Value | None = None, *, seed: int = 0
) -> tuple[Value, Value]:
    if training and (training.constant is None or training.constant):
        raise Declined("in training mode")
    return x, network.apply(_all_true, x)


def _all_true(x: Shaped) -> Tensor:
    return filled(np.True_, x.shape)


# Activations


@operator("Clip")
def clip(x: Tensor, min: Tensor = None, max: Tensor = None) -> Tensor:
    x = x if min is None else np.maximum(x, number(min))
    return x if max is None else np.minimum(x, number(max))


@operator("Relu")
def relu(x: Tensor) -> Tensor:
    return np.maximum(x, x.dtype.type(0))


@operator("LeakyRelu")
@in_wide_floats
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return np.where(x < 0, x * alpha, x)


@operator("PRelu")
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    return np.where(x < 0, x * slope, x)


@operator("ThresholdedRelu")
@in_wide_floats
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return np.where(x > alpha, x, 0)


@operator("Elu")
@in_wide_floats
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return np.where(x < 0, np.expm1(x) * alpha, x)


@operator("Selu")
@in_wide_floats
def selu(x: Tensor, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Tensor:
    return elu(x, alpha=alpha) * gamma


@operator("Celu")
@in_wide_floats
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return np.maximum(x, 0) + np.minimum(np.expm1(x / alpha) * alpha, 0)


@operator("HardSigmoid")
@in_wide_floats
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return np.clip(x * alpha + beta, 0, 1)


@operator("Softplus")
@in_wide_floats
def softplus(x: Tensor) -> Tensor:
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


@operator("Softsign")
@in_wide_floats
def softsign(x: Tensor) -> Tensor:
    return x / (abs(x) + 1)


@operator("Mish")
@in_wide_floats
def mish(x: Tensor) -> Tensor:
    return x * np.tanh(softplus(x))


@operator("Swish")
@in_wide_floats
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return lanewise("silu", x) if alpha == 1 else x * lanewise("sigmoid", x * alpha)


@operator("Shrink")
@in_wide_floats
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0))


@operator("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return lanewise(chosen({"none": "gelu", "tanh": "gelu_tanh"}, approximate, "approximate"), x)


@operator("Gelu BiasGelu", domain=MICROSOFT)
def biased_gelu(x: Tensor, bias: Tensor = None) -> Tensor:
    return lanewise("gelu", x if bias is None else x + bias)


@operator("FastGelu", domain=MICROSOFT)
def fast_gelu(x: Tensor, bias: Tensor = None) -> Tensor:
    return lanewise("gelu_tanh", x if bias is None else x + bias)


@operator("QuickGelu", domain=MICROSOFT)
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return cast(swish(x, alpha=alpha), x.dtype)
