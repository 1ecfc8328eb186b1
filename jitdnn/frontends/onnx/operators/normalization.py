"""Normalisations."""

from __future__ import annotations

import numpy as np

from ....api.network import layer_norm, rms_norm
from ...numpy.values import axes_of, axis_of
from ..network import Network, Node, Value
from ..table import MICROSOFT, Declined, Tensor, operator, rule
from .common import cast, in_wide_floats, on_axis, traced_like, wide
from .shapes import reshape


def _standardised(x: Tensor, axes: tuple[int, ...], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """With the mean, and the reciprocal of the deviation."""
    mean = x.mean(axes, keepdims=True)
    factor = 1 / np.sqrt(np.square(centred := x - mean).mean(axes, keepdims=True) + epsilon)
    return centred * factor, mean, factor


def _affine(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return x * on_axis(scale, 1, x.ndim) + on_axis(bias, 1, x.ndim)


@rule("BatchNormalization")
def batch_norm(
    network: Network,
    x: Value,
    *statistics: Value,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Value:
    """As a product and a sum, whose operands are folded at load."""
    if training_mode or not spatial:
        raise Declined("in training mode" if training_mode else "with spatial=0")
    scale, bias, mean, variance = statistics
    factor = network.apply(_factor, scale, variance, epsilon=epsilon)
    return network.apply(_rescaled, x, factor, network.apply(_shift, bias, mean, factor))


@in_wide_floats
def _factor(scale: Tensor, variance: Tensor, *, epsilon: float) -> Tensor:
    return scale / np.sqrt(variance + epsilon)


@in_wide_floats
def _shift(bias: Tensor, mean: Tensor, factor: Tensor) -> Tensor:
    return bias - mean * factor


def _rescaled(x: Tensor, factor: Tensor, shift: Tensor) -> Tensor:
    return cast(_affine(wide(x), factor, shift) if x.ndim > 1 else wide(x) * factor + shift, x.dtype)


@rule("InstanceNormalization")
def instance_norm(network: Network, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    """Exporters write a group norm as this, between two reshapes."""
    image = x.maker.inputs[0] if x.maker and x.maker.function is reshape else None
    node = Node(network.label, _by_instance, [x, scale, bias, image], {"epsilon": epsilon}, like=[0])
    return network.add(node, 1)[0]


@in_wide_floats
def _by_instance(x: Tensor, scale: Tensor, bias: Tensor, image: Tensor, *, epsilon: float) -> Tensor:
    groups = x.shape[1]
    if image is not None and image.ndim > 2 and image.shape[0] == x.shape[0] and not image.shape[1] % groups:
        return group_norm(image, scale, bias, num_groups=groups, epsilon=epsilon).reshape(x.shape)
    return _affine(_standardised(x, tuple(range(2, x.ndim)), epsilon)[0], scale, bias)


@operator("GroupNormalization")
@in_wide_floats
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """Each channel is averaged first, and then each group, so that the channels may stay last.

    Before opset 21 there is a scale and a bias for each group, and then for each channel.
    """
    groups, channels = (x.shape[0], num_groups, x.shape[1] // num_groups), (*x.shape[:2], *[1] * (x.ndim - 2))

    def mean(values: Tensor) -> Tensor:
        return values.mean(tuple(range(2, x.ndim))).reshape(groups).mean(-1, keepdims=True)

    def spread(values: Tensor) -> Tensor:
        return np.broadcast_to(values, groups).copy().reshape(channels)

    centred = x - spread(mean(x))
    factor = scale.reshape(num_groups, -1) / np.sqrt(mean(np.square(centred)) + epsilon)
    return centred * spread(factor) + spread(bias.reshape(num_groups, -1))


@operator("LayerNormalization")
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int = 1,
) -> Tensor:
    axes = tuple(range(axis_of(axis, x.ndim), x.ndim))
    if outputs == 1 and all(each is None or each.shape == x.shape[axes[0] :] for each in (scale, bias)):
        return layer_norm(x, scale, bias, eps=epsilon)
    result, mean, factor = _standardised(wide(x), axes, epsilon)
    result = result * wide(scale) if bias is None else result * wide(scale) + wide(bias)
    return result, cast(mean, np.float32), cast(factor, np.float32)


@operator("RMSNormalization SimplifiedLayerNormalization")
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    axes = tuple(range(axis_of(axis, x.ndim), x.ndim))
    if len(axes) == 1 and scale.shape == x.shape[-1:]:
        return cast(rms_norm(x, scale, eps=epsilon), scale.dtype)
    factor = 1 / np.sqrt(np.square(wide(x)).mean(axes, keepdims=True) + epsilon)
    return cast(wide(x) * factor * wide(scale), scale.dtype)


@operator("LpNormalization")
@in_wide_floats
def lp_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    norm = np.linalg.norm(x, p, axis, keepdims=True)
    return np.where(norm == 0, 0, x / norm)


@operator("MeanVarianceNormalization")
@in_wide_floats
def mean_variance_norm(x: Tensor, *, axes: tuple[int, ...] = (0, 2, 3)) -> Tensor:
    axes = axes_of(axes, x.ndim)
    return (x - x.mean(axes, keepdims=True)) / (x.std(axes, keepdims=True) + 1e-9)


@operator("LRN")
@in_wide_floats
def local_response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    squares = np.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    sums = np.lib.stride_tricks.sliding_window_view(squares, size, 1).sum(-1)
    return x / (sums * (alpha / size) + bias) ** beta


# ONNX Runtime's fusions. Their optional means and deviations are for training, and it leaves them empty too.


def _with_skip(x: Tensor, skip: Tensor, bias: Tensor) -> Tensor:
    return x + skip if bias is None else x + bias + skip


@operator("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor = None,
    bias: Tensor = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    total = _with_skip(x, skip, bias)
    return layer_norm(total, scale, shift, eps=epsilon), None, None, total


@operator("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_norm(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    total = _with_skip(x, skip, bias)
    return rms_norm(total, scale, eps=epsilon), None, None, total


@operator("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    tokens: Tensor,
    segments: Tensor,
    token_table: Tensor,
    position_table: Tensor,
    segment_table: Tensor,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor = None,
    places: Tensor = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 0,
) -> tuple[Tensor, ...]:
    total = traced_like(token_table, tokens)[tokens]
    total = total + (
        position_table[: tokens.shape[1]] if places is None else traced_like(position_table, places)[places]
    )
    if segments is not None:
        total = total + traced_like(segment_table, segments)[segments]
    lengths = np.zeros(len(tokens), np.int32) if mask is None else (mask == 1).sum(1, np.int32)
    return layer_norm(total, scale, shift, eps=epsilon), lengths, total
