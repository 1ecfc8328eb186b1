"""Makes the packed layout, from codes and scales or from GGUF's blocks; and rounds floats to codes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...api.layout import reorder
from ...kernels.quantized.form import PANEL, Form
from ...kernels.target import ceil_div
from ...ops.quantized import plane_of
from ...reference.cast import Array
from ...runtime.memory import aligned_zeros
from ..jit import jit
from .gguf import BLOCK_TYPES

_CHUNK_BYTES = 256 << 10  # packed at a time, so that what is in between stays in the cache

Decoder = Callable[..., Mapping[str, Any]]


def _joined(quads: Any, width: int) -> Any:
    """Neighbouring quads of so many bits to a byte, side by side in one word."""
    count = 8 // width
    return functools.reduce(operator.or_, [quads[index::count] << index * width for index in range(count)])


def _in_lanes(source: Array) -> Array:
    """(columns, records, rows) as (rows, panels, records, lanes), so that decoding moves whole registers."""
    return reorder(source.transpose(2, 0, 1), f"aBc{PANEL}b").data


@jit
def _fill(target: Any, name: str, form: Form, decode: Decoder, *sources: Any) -> None:
    planes = decode(*sources, form=form)
    if name == "low":
        values = planes["quads"] if form.bits == 8 else _joined(planes["quads"] & 0x0F0F_0F0F, 4)
    else:
        values = (
            _joined(planes["quads"] >> 4 & 0x0303_0303, form.bits - 4) if name == "high" else planes[name]
        )
    target[...] = values.transpose(1, 2, 0, 3)


def _packed(
    form: Form, columns: int, records: int, decode: Decoder, sources: Callable[[slice], Sequence[Any]]
) -> Array:
    """As (panels, records, bytes). `sources` gives the decoder's arguments for some columns."""
    shape = ceil_div(columns, PANEL), records, form.record_bytes
    data = aligned_zeros(math.prod(shape), may_round_up=False).reshape(shape)
    panels = max(1, _CHUNK_BYTES // (records * shape[2] or 1))
    for first in range(0, shape[0] * (records > 0), panels):
        own = sources(slice(first * PANEL, (first + panels) * PANEL))
        for name in form.planes:
            _fill(plane_of(data[first : first + panels], form, name), name, form, decode, *own)
    return data


def _decode_blocks(name: str, words: Any, halves: Any, form: Form) -> Mapping[str, Any]:
    kind = BLOCK_TYPES[name]
    planes = kind.decode(words) | {plane: halves[at : at + 1] for plane, at in kind.halves.items()}
    if form.has_multipliers and form.has_minimums:  # which those types subtract
        planes["minimums"] = -planes["minimums"]
    return planes


def from_blocks(name: str, raw: Array) -> Array:
    """`raw` has a row of GGUF's blocks for each column."""
    form, size, *_ = BLOCK_TYPES[name]
    blocks = raw.reshape(len(raw), raw.shape[1] // size, size)

    def sources(columns: slice) -> Sequence[Any]:
        halves = _in_lanes(blocks[columns].view("<f2"))
        return name, halves.view("<u2"), halves

    return _packed(form, len(raw), blocks.shape[1], _decode_blocks, sources)


def in_groups(x: Any, group: int, depth: int) -> Any:
    """Its last axis as (groups, depth), each group padded with zeros."""
    *outer, k = x.shape
    none, count = [(0, 0)] * len(outer), ceil_div(k, group)
    x = np.pad(x, [*none, (0, count * group - k)]) if k % group else x
    x = x.reshape(*outer, count, group)
    return np.pad(x, [*none, (0, 0), (0, depth - group)]) if depth > group else x


_in_groups = jit(in_groups)


def _decode_codes(codes: Any, *factors: Any, form: Form) -> Mapping[str, Any]:
    each = codes.astype(np.uint32)
    quads = functools.reduce(operator.or_, [each[byte::4] << 8 * byte for byte in range(4)])
    return dict(zip(("quads", "scales", "zero_points"), [quads, *factors], strict=False))


def from_codes(form: Form, group: int, codes: Array, *factors: Array) -> Array:
    """Each has a row for each column. The factors are the scales, and perhaps the zero points."""

    def sources(columns: slice) -> Sequence[Any]:
        padded = _in_groups(codes[columns], group, form.depth)
        return [_in_lanes(padded), *(_in_lanes(each[columns, :, None]) for each in factors)]

    return _packed(form, len(codes), factors[0].shape[1], _decode_codes, sources)


@jit
def rounded(w: Any, bits: int, group: int, symmetric: bool) -> tuple[Any, Any, Any, Any]:
    """Codes, scales and zero points, and whether every weight is finite.

    A symmetric scale maps the value of greatest magnitude to the lowest code, which has no positive twin.
    """
    groups, top = in_groups(w.T.astype(np.float32), group, group), 2**bits - 1
    low, high = np.minimum(groups.min(-1), 0), np.maximum(groups.max(-1), 0)
    scales = np.where(high > -low, high, low) / -(2 ** (bits - 1)) if symmetric else high / top - low / top
    divisors = np.where(scales == 0, 1, scales)
    zeros = np.full_like(scales, 2 ** (bits - 1)) if symmetric else np.rint(-low / divisors)
    codes = np.clip(np.rint(groups / divisors[..., None]) + zeros[..., None], 0, top).astype(np.uint8)
    flat = codes.reshape(len(codes), codes.shape[1] * group)[:, : len(w)]
    return flat.T, scales.T, zeros.T.astype(np.uint8), np.isfinite(scales).all()
