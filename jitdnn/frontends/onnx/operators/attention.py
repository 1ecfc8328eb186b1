"""Attention and rotary positions: the standard's, and ONNX Runtime's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....api.network import attention as fused_attention
from ..network import Network, Value
from ..table import MICROSOFT, Declined, Known, Tensor, operator, rule
from .common import cast, filled, is_integer, positions, scalar_of, traced_like, transpose_matrices, wide
from .integers import product_to_floats
from .products import gemm


def _heads(x: Tensor, count: int) -> Tensor:
    """As (batch, heads, length, width)."""
    return x if x.ndim == 4 else np.swapaxes(x.reshape(*x.shape[:2], count, x.shape[2] // count), 1, 2)


def _merged(x: Tensor) -> Tensor:
    return np.swapaxes(x, 1, 2).reshape(x.shape[0], x.shape[2], x.shape[1] * x.shape[3])


def _after(past: Tensor, new: Tensor) -> Tensor:
    return new if past is None else np.concatenate([past, new], 2)


def _both(mask: Tensor, other: Tensor) -> Tensor:
    """Each is boolean, additive or None."""
    if mask is None or other is None:
        return other if mask is None else mask
    if is_integer(mask):
        return mask & other if is_integer(other) else _both(other, mask)
    return np.where(other, wide(mask), -np.inf) if is_integer(other) else mask + other


def _band(q: Tensor, k: Tensor, start: Tensor, left: int, right: int) -> Tensor:
    """The keys so near to each query, whose first is at `start`. A negative reach has no limit."""
    distance = positions(k.shape[2]) - (positions(q.shape[2])[:, None] + start)
    return _both(distance >= -left if left >= 0 else None, distance <= right if right >= 0 else None)


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor,
    *,
    scale: float | None,
    causal: bool = False,
    lengths: Tensor = None,
    softcap: float = 0.0,
) -> Tensor:
    """As the primitive, which takes neither a cap on the scores nor float64."""
    if not softcap and np.float64 not in (q.dtype, v.dtype):
        return fused_attention(q, k, v, mask=mask, causal=causal, scale=scale, key_lengths=lengths)
    ends = k.shape[2] if lengths is None else lengths.reshape(-1, 1, 1, 1)
    mask = _both(
        _both(mask, positions(k.shape[2]) < ends), _band(q, k, ends - q.shape[2], -1, 0 if causal else -1)
    )
    k, v = (wide(np.repeat(each, q.shape[1] // each.shape[1], 1)) for each in (k, v))
    scores = wide(q) @ transpose_matrices(k) * (q.shape[3] ** -0.5 if scale is None else scale)
    scores = _both(np.tanh(scores / softcap) * softcap if softcap else scores, mask)
    most = scores.max(-1, keepdims=True)
    weights = np.where(most == -np.inf, 0, np.exp(scores - most))
    return cast(weights @ v / np.maximum(weights.sum(-1, keepdims=True), 1), q.dtype)


@rule("Attention", since=23)
def attention_rule(
    network: Network, *inputs: Value | None, outputs: int, **attributes: Any
) -> Sequence[Value]:
    if outputs > 3:
        raise Declined("with its scores")  # the standard's function has them
    return network.several(3, attention, *inputs, **attributes)


def attention(
    queries: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor = None,
    past_keys: Tensor = None,
    past_values: Tensor = None,
    lengths: Tensor = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    softmax_precision: int = 0,
    qk_matmul_output_mode: int = 0,
) -> tuple[Tensor, ...]:
    """Its queries follow the past keys, where the primitive's end with the last key."""
    q = _heads(queries, q_num_heads)
    k, v = _after(past_keys, _heads(k, kv_num_heads)), _after(past_values, _heads(v, kv_num_heads))
    if mask is not None:
        mask = cast(mask, wide(q).dtype) if mask.dtype.kind in "iu" else mask
        if missing := k.shape[2] - mask.shape[-1]:
            hidden = filled(mask.dtype.type(0 if is_integer(mask) else -np.inf), (*mask.shape[:-1], missing))
            mask = np.concatenate([mask, hidden], -1)
    if lengths is None or past_keys is not None:
        start = 0 if past_keys is None else past_keys.shape[2]
        causal = bool(is_causal) and lengths is None and start + q.shape[2] == k.shape[2]
    else:
        start, causal = lengths.reshape(-1, 1, 1, 1) - q.shape[2], bool(is_causal)
    right = -1 if causal else 0 if is_causal else right_window_size
    mask = _both(mask, _band(q, k, start, left_window_size, right))
    result = _attend(q, k, v, mask, scale=scale, causal=causal, lengths=lengths, softcap=softcap)
    return result if queries.ndim == 4 else _merged(result), k, v


def _rotated(x: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Tensor:
    """The tables are (batch, length, pairs). Any width beyond the pairs stays as it is."""
    cos, sin, pairs, whole = wide(cos)[:, None], wide(sin)[:, None], cos.shape[-1], wide(x)
    halves = (
        (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2))
        if interleaved
        else (slice(pairs), slice(pairs, 2 * pairs))
    )
    first, second = (whole[..., each] for each in halves)
    result = traced_like(whole, cos, sin)
    result = np.empty_like(result)
    result[..., halves[0]], result[..., halves[1]] = first * cos - second * sin, first * sin + second * cos
    result[..., 2 * pairs :] = whole[..., 2 * pairs :]
    return cast(result, x.dtype)


@operator("RotaryEmbedding", since=23)
def rotary(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    places: Tensor = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    cos, sin = (each if places is None else traced_like(each, places)[places] for each in (cos, sin))
    heads = _heads(x, num_heads)
    pairs = (rotary_embedding_dim or heads.shape[3]) // 2
    result = _rotated(heads, cos[..., :pairs], sin[..., :pairs], interleaved)
    return result if x.ndim == 4 else _merged(result)


# ONNX Runtime's


@operator("RotaryEmbedding", domain=MICROSOFT)
def rotary_from(
    x: Tensor,
    places: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """One position alone is that of the first token."""
    places = places.reshape(1, 1) + positions(x.shape[-2]) if places.size == 1 else places
    heads = num_heads or x.shape[-1] // (2 * cos.shape[-1])
    return rotary(
        x,
        cos,
        sin,
        places,
        interleaved=interleaved,
        num_heads=heads,
        rotary_embedding_dim=rotary_embedding_dim,
    )


def _padding(given: Tensor, k: Tensor, filler: float) -> Tensor:
    """An additive mask, from each sequence's end and perhaps its start, or from ones and zeros."""
    if given is None:
        return None
    batch, places = k.shape[0], positions(k.shape[2])
    if given.ndim == 1:
        seen = places < given[:batch, None]
        given = seen & (places >= given[batch:, None]) if given.size == 2 * batch else seen
    if given.ndim > 3:
        raise ValueError(f"a mask of {given.ndim} axes is not supported")
    mask = np.where(cast(given, bool), np.float32(0), np.float32(filler))
    return mask[:, None, None] if mask.ndim == 2 else mask[:, None]


@operator("MultiHeadAttention", domain=MICROSOFT)
def multi_head(
    q: Tensor,
    k: Tensor = None,
    v: Tensor = None,
    bias: Tensor = None,
    padding: Tensor = None,
    mask: Tensor = None,
    past_keys: Tensor = None,
    past_values: Tensor = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    if k is None or v is None:  # they are packed as (batch, length, heads, which, width)
        packed = q if k is None else k
        parts = [packed[:, :, :, at].reshape(*packed.shape[:2], -1) for at in range(packed.shape[3])]
        q, k, v = parts if k is None else [q, *parts]
    if bias is not None:
        biases = np.split(bias, [q.shape[2], 2 * q.shape[2]])
        q, k, v = (x + each if x.ndim == 3 else x for x, each in zip((q, k, v), biases, strict=True))
    k, v = _after(past_keys, _heads(k, num_heads)), _after(past_values, _heads(v, num_heads))
    mask = _both(_padding(padding, k, mask_filter_value), mask)
    return (
        _merged(_attend(_heads(q, num_heads), k, v, mask, scale=scale or None, causal=bool(unidirectional))),
        k,
        v,
    )


@rule("Attention", domain=MICROSOFT)
def projected_attention(
    network: Network,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *rest: Value | None,
    outputs: int,
    **attributes: Any,
) -> Sequence[Value]:
    return _of_projections(network, gemm(network, x, weights, bias), rest, outputs, attributes)


@rule("QAttention", domain=MICROSOFT)
def quantized_attention(network: Network, *inputs: Any, outputs: int, **attributes: Any) -> Sequence[Value]:
    x, weights, bias, x_scale, scale, padding, x_zero, zero, past = (inputs + (None,) * 4)[:9]
    packed = product_to_floats(network, x, weights, x_scale, scale, x_zero, zero, bias)
    return _of_projections(network, packed, (padding, past), outputs, attributes)


def _of_projections(
    network: Network, packed: Value, rest: Sequence[Value | None], outputs: int, attributes: dict[str, Any]
) -> Sequence[Value]:
    if attributes.pop("do_rotary", 0) or attributes.pop("past_present_share_buffer", 0) or len(rest) > 3:
        raise Declined("with rotary positions or a shared buffer")
    return network.several(outputs, _packed_attention, packed, *rest, has_present=outputs > 1, **attributes)


def _packed_attention(
    packed: Tensor,
    padding: Tensor = None,
    past: Tensor = None,
    mask: Tensor = None,
    *,
    num_heads: int,
    has_present: bool,
    qkv_hidden_sizes: Sequence[int] = (),
    **attributes: Any,
) -> tuple[Tensor, ...]:
    width = qkv_hidden_sizes[0] if qkv_hidden_sizes else packed.shape[2] // 3
    inputs = [*np.split(packed, [width, 2 * width], -1), None, padding, mask, *(() if past is None else past)]
    result, *present = multi_head(*inputs, num_heads=num_heads, **attributes)
    return result, np.stack(present) if has_present else None


@operator("GroupQueryAttention", domain=MICROSOFT)
def grouped_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    past_keys: Tensor,
    past_values: Tensor,
    last: Tensor,
    total: Known,
    cos: Tensor = None,
    sin: Tensor = None,
    places: Tensor = None,
    mask: Tensor = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
) -> tuple[Tensor, ...]:
    """The past may have room to spare. `last` is the place of each sequence's last token."""
    if k is None:
        q, k, v = np.split(_heads(q, num_heads + 2 * kv_num_heads), [num_heads, num_heads + kv_num_heads], 1)
    q, k, v = _heads(q, num_heads), _heads(k, kv_num_heads), _heads(v, kv_num_heads)
    batch, _, length, _ = q.shape
    starts = np.maximum(cast(last, np.int64).reshape(batch, 1) + (1 - length), 0)
    slots = starts + positions(length)
    if do_rotary:
        tables = [traced_like(each, slots)[slots if places is None else places] for each in (cos, sin)]
        q, k = (_rotated(each, tables[0], tables[1], rotary_interleaved) for each in (q, k))

    def written(past: Tensor, new: Tensor) -> Tensor:
        past = new[:, :, :0] if past is None else past
        room = max(scalar_of(total) - past.shape[2], 0)
        present = np.pad(traced_like(past, new, slots), [(0, 0), (0, 0), (0, room), (0, 0)])
        np.swapaxes(present, 1, 2)[positions(batch)[:, None], slots] = np.swapaxes(new, 1, 2)
        return present

    k, v = written(past_keys, k), written(past_values, v)
    keys, values = (each[:, :, : scalar_of(total)] for each in (k, v))
    mask = _both(mask, _band(q, keys, starts[:, None, None], local_window_size - 1, -1))
    result = _attend(
        q,
        keys,
        values,
        mask,
        scale=scale or None,
        causal=True,
        lengths=starts[:, 0] + length,
        softcap=softcap,
    )
    return _merged(result), k, v
