"""QuantizeLinear, in the cheapest form that the nodes before it allow.

    of codes with the same scale and zero point    those codes
    of a pool, a slice, a concatenation...         that operator, on codes
    of integer sums, scaled                        the division joins their scale
    of other arithmetic on codes                   a product, as in ONNX Runtime's operators on codes

Any other is the specification's division.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from ..files import dtype_of
from ..network import Network, Node, Value
from ..table import MICROSOFT, Tensor, rule
from . import pooling, resampling, shapes
from .common import cast, number, on_axis, wide
from .quantized import dequantize, quantize, to_codes

# Each only picks among its operands' elements, so it gives the same whether they are rounded before or after.
_PICKERS = {
    *(shapes.reshape, shapes.flatten, shapes.squeeze, shapes.unsqueeze, shapes.transpose),
    *(shapes.concat, shapes.split, shapes.sliced, shapes.depth_to_space, shapes.space_to_depth),
    *(pooling.maximum_pool, resampling.resize, resampling.upsample),
}
_MOST_STEPS = 3  # between codes and codes


def rescaled(sums: Tensor, scale: Tensor, bias: Tensor, *, axis: int, dtype: Any) -> Tensor:
    result = cast(sums, np.float32) * (number(scale) if scale.ndim != 1 else on_axis(scale, axis, sums.ndim))
    if bias is not None:
        result = result + (on_axis(wide(bias), axis, sums.ndim) if bias.ndim == 1 else wide(bias))
    return cast(result, dtype)


@rule("QuantizeLinear", domain=MICROSOFT)
@rule("QuantizeLinear")
def quantize_rule(
    network: Network,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype, precise = (dtype_of(each) if each else None for each in (output_dtype, precision))
    if not precise and (coding := _coding(scale, zero, dtype or np.uint8)) and _follows_codes(x):
        return _requantized(network, x, *coding)
    return network.apply(
        quantize, x, scale, zero, axis=axis, block=block_size, dtype=dtype, precision=precise
    )


def _coding(scale: Value, zero: Value | None, dtype: Any) -> tuple[Any, Any] | None:
    """If they are one ordinary float32 and one byte, both known."""
    step, point = scale.constant, zero.constant if zero else np.zeros((), dtype)
    if step is None or point is None or step.dtype != np.float32 or point.dtype not in (np.int8, np.uint8):
        return None
    is_plain = step.size == point.size == 1 and 2.0**-60 < step.item() < 2.0**60
    return (step.flat[0], point.flat[0]) if is_plain else None


def _follows_codes(x: Value | None, steps: int = _MOST_STEPS) -> bool:
    if not (x and x.is_data and (node := x.maker)) or node.on_host:
        return False
    return node.function in (dequantize, rescaled) or (
        steps > 0 and any(_follows_codes(each, steps - 1) for each in node.inputs)
    )


def _picked_from(node: Node) -> int:
    """How many of its first inputs to quantise in its result's place. Doing so must save some work."""
    settings, first = node.attributes, node.inputs[0]
    if node.function is shapes.concat:
        return len(node.inputs)
    is_blended = (
        settings.get("mode") in ("linear", "cubic")
        or settings.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    )
    has_places = node.function is pooling.maximum_pool and len(node.outputs) > 1  # which new ties would move
    reads_codes = first and first.maker and first.maker.function is dequantize
    return bool(node.function in _PICKERS and reads_codes and not (is_blended or has_places))


def _requantized(network: Network, x: Value, step: Any, point: Any) -> Value:
    node, zero = x.maker, network.constant(point)
    if not (node and _follows_codes(x)):
        settings = {"axis": 0, "block": 0, "dtype": None, "precision": None}
        return network.apply(quantize, x, network.constant(step), zero, **settings)
    if node.function is dequantize and (inputs := node.inputs)[0] and inputs[1] and inputs[2]:
        own = _coding(inputs[1], inputs[2], None)
        if own == (step, point) and own[1].dtype == point.dtype:
            return inputs[0]
    if count := _picked_from(node):
        codes = [each and _requantized(network, each, step, point) for each in node.inputs[:count]]
        twin = dataclasses.replace(node, inputs=[*codes, *node.inputs[count:]])
        return network.add(twin, len(node.outputs))[node.outputs.index(x)]
    if node.function is rescaled:
        sums, *sides = node.inputs
        sides = [each and network.apply(_divided, each, step=step) for each in sides]
        steps = network.apply(rescaled, sums, *sides, **node.attributes)
    else:
        steps = network.apply(_multiplied, x, factor=1 / step)
    return network.apply(_codes, steps, zero)


def _divided(x: Tensor, *, step: Any) -> Tensor:
    return wide(x) / step


def _multiplied(x: Tensor, *, factor: Any) -> Tensor:
    return wide(x) * np.float32(factor)


def _codes(steps: Tensor, zero: Tensor) -> Tensor:
    return to_codes(steps, number(zero))
