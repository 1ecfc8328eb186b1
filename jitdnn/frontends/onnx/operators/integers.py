"""Products and convolutions of 8-bit integers, in each of the three ways that quantisers write them.

    dynamic     DynamicQuantizeLinear, and MatMulInteger or ConvInteger
    QDQ         a float product between DequantizeLinear and QuantizeLinear
    QLinear     the same in one node, which is read as those three

Zero points stay out of the inner loop: (a - p) @ (b - q) = a @ b - p * sum(b) - q * sum(a - p).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ....api.conv import conv
from ....api.matmul import matmul
from ...numpy.tracer import Tracer
from ..network import Network, Value
from ..table import MICROSOFT, Shaped, Tensor, rule
from .common import cast, number, on_axis, transpose_matrices, wide
from .quantized import Codes, quantize_dynamically, times_matrix
from .requantizing import quantize_rule, rescaled
from .windows import conv_options


def _int32(zero: Tensor) -> Tensor:
    return number(cast(zero.reshape(()) if zero.size == 1 else zero, np.int32))


def _centred(network: Network, w: Value, zero: Value | None, is_conv: bool) -> tuple[Value, Value | None]:
    """Constant weights become signed, and lose their zero point if they then still fit."""
    if w.constant is None or (zero and zero.constant is None):
        return w, zero
    points = _int32(zero.constant) if zero else np.int32(0)
    if w.constant.dtype == np.int8 and not points.any():
        return w, None
    centred = w.constant - (on_axis(points, 0, w.constant.ndim) if is_conv else points).astype(np.int16)
    if centred.min(initial=0) >= -128 and centred.max(initial=0) <= 127:
        return network.constant(centred, np.int8), None
    if w.constant.dtype == np.int8:
        return w, zero
    return network.constant(w.constant ^ 0x80, np.int8), network.constant(points - 128)


def _column_sums(b: Tensor) -> Tensor:
    return b.sum(-min(b.ndim, 2), np.int32, keepdims=b.ndim > 2)


def _product(a: Tensor, b: Tensor, a_zero: Tensor, b_zero: Tensor, column_sums: Tensor) -> Tensor:
    sums = matmul(a, b)
    if a_zero is not None:
        a_zero = _int32(a_zero[:, None] if a_zero.ndim == 1 else a_zero)  # one for each row
        sums = sums - a_zero * column_sums
    if b_zero is not None:
        row_sums = a.sum(-1, np.int32, keepdims=b.ndim > 1)
        sums = sums - _int32(b_zero) * (row_sums if a_zero is None else row_sums - a_zero * a.shape[-1])
    return sums


@rule("MatMulInteger")
def integer_product(
    network: Network, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    b, b_zero = _centred(network, b, b_zero, is_conv=False)
    a_zero = None if a_zero and a_zero.constant is not None and not a_zero.constant.any() else a_zero
    return network.apply(_product, a, b, a_zero, b_zero, a_zero and network.apply(_column_sums, b))


def dynamic_multiplier(network: Network, codes: Any, scale: Any, zero: Any) -> Callable[[Tensor], Tensor]:
    """A function that quantises its argument, and multiplies it by these constants."""
    w, point = _centred(network, network.constant(codes), network.constant(zero), is_conv=False)
    matrix, w_zero, sums = w.constant, point and point.constant, _column_sums(w.constant)

    def multiplied(x: Tensor) -> Tensor:
        a, step, a_zero = quantize_dynamically(x)
        return cast(_product(a, matrix, a_zero, w_zero, sums), np.float32) * (step * scale)

    return multiplied


def _filter_sums(w: Tensor) -> Tensor:
    return w.sum(tuple(range(1, w.ndim)), np.int32)


def _ones(w: Shaped, *, groups: int) -> Tensor:
    return np.ones((groups, *w.shape[1:]), np.int8)


def _convolution(
    x: Tensor, w: Tensor, x_zero: Tensor, w_zero: Tensor, filter_sums: Tensor, ones: Tensor, **attributes: Any
) -> Tensor:
    options, is_late = conv_options(x, w, **attributes), isinstance(x_zero, Tracer)
    if is_late:  # the kernels take only a constant zero point
        margins = [(0, 0), (0, 0), *options.pop("padding")]
        x = np.pad(x, margins, constant_values=x_zero.reshape(())) if any(map(any, margins)) else x
    else:
        options["zero_point"] = x_zero
    sums = conv(x, w, **options)
    if is_late:
        sums = sums - _int32(x_zero) * on_axis(filter_sums, 1, x.ndim)
    if w_zero is not None:
        groups = options["groups"]
        windows = conv(x, ones, **options) - (_int32(x_zero) * ones[0].size if is_late else 0)
        windows = np.repeat(windows, w.shape[0] // groups, 1) if groups > 1 else windows
        sums = sums - on_axis(_int32(w_zero), 1, x.ndim) * windows
    return sums


@rule("ConvInteger")
def integer_conv(
    network: Network,
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    **attributes: Any,
) -> Value:
    w, w_zero = _centred(network, w, w_zero, is_conv=True)
    ones = w_zero and network.apply(_ones, w, groups=attributes.get("group", 1))
    return network.apply(
        _convolution, x, w, x_zero, w_zero, network.apply(_filter_sums, w), ones, **attributes
    )


def _in_floats(
    network: Network, multiply: Callable[..., Value], x: Codes, w: Codes, bias: Value | None, axis: int
) -> Value:
    sums = multiply(network, x.values, w.values, *[network.constant(each.zero) for each in (x, w)])
    scale = network.constant(wide(x.scale) * wide(w.scale))
    if bias and (codes := _in_steps(bias.constant, scale.constant)) is not None:
        sums, bias = network.apply(_plus, sums, network.constant(codes), axis=axis), None
    return network.apply(rescaled, sums, scale, bias, axis=axis, dtype=x.scale.dtype)


def _in_steps(bias: Any, scale: Any) -> Any:
    """A quantiser rounds a bias to the sums' scale. As that integer, it is added exactly."""
    if np.ndim(bias) != 1 or scale.shape not in ((), bias.shape):
        return None
    codes = np.rint(wide(bias) / scale)
    return codes.astype(np.int32) if np.all((codes * scale == bias) & (abs(codes) < 1 << 24)) else None


def quantized_product(network: Network, a: Value, b: Value, bias: Value | None = None) -> Value | None:
    """A float product in its cheaper form, if its operands come from codes."""
    left, right = Codes.of(network, a), Codes.of(network, b)
    if not right:
        return None
    is_by_columns = right.axis is None or (
        right.axis == right.values.constant.ndim - 1 > 0 and not right.block
    )
    if left and left.axis is None and is_by_columns:
        return _in_floats(network, integer_product, left, right, bias, -1)
    matrix = right.as_matrix()
    return network.apply(times_matrix, a, bias, matrix=matrix) if matrix else None


def quantized_conv(
    network: Network, x: Value, w: Value, bias: Value | None, attributes: dict[str, Any]
) -> Value | None:
    image, weights = Codes.of(network, x), Codes.of(network, w)
    if not (image and weights) or image.axis is not None or weights.axis or weights.block:
        return None
    return _in_floats(
        network, lambda *operands: integer_conv(*operands, **attributes), image, weights, bias, 1
    )


def _scale_product(first: Tensor, second: Tensor) -> Tensor:
    return wide(
        first[:, None]
        if first.size > 1 and first.ndim == 1
        else first.reshape(())
        if first.size == 1
        else first
    ) * wide(second)


def _scaled_sums(
    network: Network, sums: Value, scales: tuple[Value, Value], bias: Value | None, axis: int
) -> Value:
    scale = network.apply(_scale_product, *scales)
    return network.apply(rescaled, sums, scale, bias, axis=axis, dtype=np.dtype(np.float32))


def _plus(sums: Tensor, bias: Tensor, *, axis: int) -> Tensor:
    return sums + (on_axis(bias, axis, sums.ndim) if bias.ndim == 1 else bias)


@rule("QLinearMatMul")
def linear_product(network: Network, *inputs: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    sums = _scaled_sums(network, integer_product(network, a, b, a_zero, b_zero), (a_scale, b_scale), None, -1)
    return quantize_rule(network, sums, scale, zero)


@rule("QLinearConv")
def linear_conv(network: Network, *inputs: Value, **attributes: Any) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = inputs
    sums = integer_conv(network, x, w, x_zero, w_zero, **attributes)
    sums = network.apply(_plus, sums, *bias, axis=1) if bias else sums
    return quantize_rule(network, _scaled_sums(network, sums, (x_scale, w_scale), None, 1), scale, zero)


@rule("QGemm", domain=MICROSOFT)
def linear_gemm(
    network: Network, *inputs: Value, alpha: float = 1.0, transA: int = 0, transB: int = 0
) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, *rest = inputs
    bias, scale, zero = [*rest, None, None, None][:3]
    a, b = (network.apply(transpose_matrices, x) if flag else x for x, flag in ((a, transA), (b, transB)))
    sums = integer_product(network, a, b, a_zero, b_zero)
    sums = network.apply(_plus, sums, bias, axis=-1) if bias else sums
    a_scale = network.apply(_scale_product, a_scale, network.constant(alpha, np.float32))
    result = _scaled_sums(network, sums, (a_scale, b_scale), None, -1)
    return quantize_rule(network, result, scale, zero) if scale else result


@rule("MatMulIntegerToFloat", domain=MICROSOFT)
def product_to_floats(
    network: Network,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    return _scaled_sums(network, integer_product(network, a, b, a_zero, b_zero), (a_scale, b_scale), bias, -1)


@rule("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_product(network: Network, a: Value, b: Value, b_scale: Value, *rest: Value | None) -> Value:
    codes, scale, zero = network.several(3, quantize_dynamically, a)
    return product_to_floats(network, codes, b, scale, b_scale, zero, *rest)
