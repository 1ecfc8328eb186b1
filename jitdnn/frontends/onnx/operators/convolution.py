"""Convolutions, forwards and transposed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....api.conv import conv as jd_conv
from ....api.conv_gradients import conv_transpose
from ..network import Network, Value
from ..table import Tensor, operator, rule
from .common import on_axis
from .integers import quantized_conv
from .windows import Window, conv_options, halves


@rule("Conv")
def conv_rule(network: Network, x: Value, w: Value, bias: Value | None = None, **attributes: Any) -> Value:
    return quantized_conv(network, x, w, bias, attributes) or network.apply(conv, x, w, bias, **attributes)


def conv(x: Tensor, w: Tensor, bias: Tensor, **attributes: Any) -> Tensor:
    return jd_conv(x, w, bias=bias, **conv_options(x, w, **attributes))


@operator("ConvTranspose")
def transposed_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor = None,
    *,
    group: int = 1,
    kernel_shape: object = None,
    auto_pad: str = "NOTSET",
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **attributes: Any,
) -> Tensor:
    """Padding is cut from the whole result, and `output_padding` is added to its end."""
    lengths, window = x.shape[2:], Window.of(x.shape[2:], w.shape[2:], **attributes)
    extra, padding = output_padding or [0] * len(lengths), window.padding
    if output_shape or auto_pad.startswith("SAME"):
        axes = list(zip(lengths, window.stride, window.reach, extra, strict=True))
        wanted = output_shape[-len(lengths) :] or [length * step for length, step, *_ in axes]
        wholes = [(length - 1) * step + reach + more for length, step, reach, more in axes]
        totals = [whole - length for whole, length in zip(wholes, wanted, strict=True)]
        padding = halves(
            [max(each, 0) for each in totals], auto_pad if auto_pad == "SAME_UPPER" else "SAME_LOWER"
        )
        extra = [more + max(-each, 0) for more, each in zip(extra, totals, strict=True)]
    cuts = [(before, max(after - more, 0)) for (before, after), more in zip(padding, extra, strict=True)]
    margins = [(0, max(more - after, 0)) for (_, after), more in zip(padding, extra, strict=True)]
    options = {"groups": group, **window._replace(padding=cuts).options}
    if all(more < step for (_, more), step in zip(margins, window.stride, strict=True)):
        return conv_transpose(x, w, bias=bias, output_padding=[more for _, more in margins], **options)
    result = np.pad(conv_transpose(x, w, **options), [(0, 0), (0, 0), *margins])
    return result if bias is None else result + on_axis(bias, 1, x.ndim)
