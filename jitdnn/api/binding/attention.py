"""The arguments of `attention`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...isa.types import BF16, F16, F32
from ...ops.attention import AttentionOp
from ...ops.run import Call, layout_of
from ...reference.cast import type_of
from ..arrays import Array, Traced, as_operand, as_real, check_broadcast, converted, result_of
from ..dispatch import bound
from ..options import parse_precision
from ..postops import loadable
from ..switches import switch

_ABSENT = np.zeros((), np.uint8)


def _floats(value: object, name: str) -> Array:
    if type_of((array := as_operand(value, name, F32)).dtype) not in (F32, F16, BF16):
        raise TypeError(
            f"attention takes float32, float16 and bfloat16, but {name} is {array.dtype}: cast it"
        )
    return array


def _lengths(given: object, batch: tuple[int, ...], keys: int) -> Array:
    """It is always a copy, so that the fast entry never skips the check of its values."""
    if (lengths := as_real(given, "key_lengths")).dtype.kind not in "iu":
        raise TypeError(f"key_lengths must be integers, not {lengths.dtype}")
    check_broadcast(lengths, batch, "key_lengths")
    if not isinstance(lengths, Traced) and lengths.size and not 0 <= lengths.min() <= lengths.max() <= keys:
        raise ValueError(f"key_lengths must be from 0 to the {keys} keys that there are, not {given}")
    return lengths.astype(np.int64)


def bind(
    q: object,
    k: object,
    v: object,
    mask: object,
    causal: object,
    scale: object,
    key_lengths: object,
    out: object,
    dtype: Any,
    fpmath: object,
    accumulation: object,
    *options: object,
) -> Call:
    arrays = [_floats(value, name) for value, name in zip((q, k, v), "qkv", strict=True)]
    is_causal, precision = switch(causal, "causal"), parse_precision(fpmath, accumulation)
    result, stored = result_of(out, dtype, type_of(arrays[0].dtype))
    op = AttentionOp(stored, is_causal, mask is not None, key_lengths is not None, precision=precision)
    shape, (keys, width) = op.infer(list(map(layout_of, arrays)))[1], arrays[1].shape[-2:]
    if mask is not None:
        if (mask := as_real(mask, "mask")).dtype.kind in "iu":
            raise TypeError(f"mask must be boolean or additive floats, not {mask.dtype}: cast it")
        check_broadcast(mask, (*shape[:-1], keys), "mask")
        mask = mask if mask.dtype == bool else loadable(mask, F32, "mask")
    factor = as_real((width or 1) ** -0.5 if scale is None else scale, "scale")
    if factor.ndim:
        raise ValueError(f"scale must be a scalar, not of shape {factor.shape}")
    lengths = _ABSENT if key_lengths is None else _lengths(key_lengths, shape[:-3], keys)
    inputs: list[Any] = [*arrays, _ABSENT if mask is None else mask, lengths, converted(factor, F32, "scale")]
    return bound(op, inputs, result, *options)
