"""ONNX Runtime's other operators on codes. Each is its float twin, between two conversions."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..network import Network, Value
from ..table import MICROSOFT, Declined, Function, Shaped, Tensor, function_of, rule
from .normalization import embed_layer_norm
from .quantized import dequantize_rule
from .requantizing import quantize_rule

_OPSET = 13  # of the twins


def _between(
    network: Network, name: str, inputs: Any, result: Any, attributes: dict[str, Any], *plain: Value
) -> Value:
    """The inputs come in threes: codes, scale and zero point. The result has a scale and a zero point."""
    if attributes.pop("channels_last", 0):
        raise Declined("with channels_last")
    twin = function_of(name, attributes.pop("opset", _OPSET))
    floats = [dequantize_rule(network, *inputs[at : at + 3]) for at in range(0, len(inputs), 3)]
    scale, *given = result
    zero = given[0] if given else network.apply(_zero_like, inputs[0])
    return quantize_rule(network, network.apply(twin, *plain, *floats, **attributes), scale, zero)


def _zero_like(codes: Shaped) -> Tensor:
    return np.zeros((), codes.dtype)


def _twin(name: str, operands: int) -> Function:
    def function(network: Network, *inputs: Value, **attributes: Any) -> Value:
        return _between(network, name, inputs[: 3 * operands], inputs[3 * operands :], attributes)

    return function


for _name in ("Add", "Mul", "Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool"):
    rule(f"QLinear{_name}", domain=MICROSOFT)(_twin(_name, 2 if _name in ("Add", "Mul") else 1))


@rule("QLinearConcat", domain=MICROSOFT)
def concat(network: Network, *inputs: Value, axis: int) -> Value:
    return _between(network, "Concat", inputs[2:], inputs[:2], {"axis": axis})


@rule("QLinearWhere", domain=MICROSOFT)
def where(network: Network, condition: Value, *inputs: Value) -> Value:
    return _between(network, "Where", inputs[:6], inputs[6:], {}, condition)


@rule("QEmbedLayerNormalization", domain=MICROSOFT)
def embed(network: Network, tokens: Value, segments: Value | None, *inputs: Any, **attributes: Any) -> Any:
    """Five tensors of codes, a mask, and then their scales and their zero points."""
    triples = zip(inputs[:5], inputs[6:11], inputs[11:], strict=True)
    floats = [each[0] and dequantize_rule(network, *each) for each in triples]
    return network.several(2, embed_layer_norm, tokens, segments, *floats, inputs[5], **attributes)
