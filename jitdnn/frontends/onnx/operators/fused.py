"""The products with an activation that ONNX Runtime's optimiser writes. Each is read as its parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..network import Network, Node, Value
from ..table import MICROSOFT, Declined, entry_for, function_of, rule
from .convolution import conv_rule
from .products import gemm


def _activated(network: Network, x: Value, name: str, **settings: float) -> Value:
    if not name:
        return x
    if not (entry := entry_for("", name, 13)) or entry.is_rule:
        raise Declined(f"with the activation {name!r}")
    return network.add(Node(network.label, entry.function, [x], settings, like=[0]), 1)[0]


@rule("FusedConv", domain=MICROSOFT)
def fused_conv(
    network: Network,
    x: Value,
    w: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Value:
    result = conv_rule(network, x, w, bias, **attributes)
    result = network.apply(function_of("Add"), result, residual) if residual else result
    names = ("min", "max") if activation == "Clip" else ("alpha", "beta")
    return _activated(network, result, activation, **dict(zip(names, activation_params, strict=False)))


@rule("FusedGemm", domain=MICROSOFT)
def fused_gemm(network: Network, *inputs: Value, activation: str = "", **attributes: Any) -> Value:
    own = [name for name in attributes if name.startswith("activation_")]
    settings = {name.removeprefix("activation_"): attributes.pop(name) for name in own}
    return _activated(network, gemm(network, *inputs, **attributes), activation, **settings)
