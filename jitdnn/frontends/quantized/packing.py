"""Makes the packed layout, from codes and scales or from GGUF's blocks; and rounds floats to codes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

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
    return functools.reduce(
        operator.or_, [quads[..., index::count] << index * width for index in range(count)]
    )


@jit
def _fill(target: Any, name: str, form: Form, decode: Decoder, *sources: Any) -> None:
    """The decoder's planes are (columns, records, rows)."""
    planes = decode(*sources, form=form)
    if name == "low":
        values = planes["quads"] if form.bits == 8 else _joined(planes["quads"] & 0x0F0F_0F0F, 4)
    else:
        values = (
            _joined(planes["quads"] >> 4 & 0x0303_0303, form.bits - 4) if name == "high" else planes[name]
        )
    whole, rest = divmod(len(values), PANEL)
    by_column = target.transpose(0, 3, 1, 2)
    by_column[:whole] = values[: whole * PANEL].reshape(whole, PANEL, *values.shape[1:])
    by_column[whole:, :rest] = values[whole * PANEL :]


def packed(form: Form, records: int, decode: Decoder, how: object, *sources: Array) -> Array:
    """As (panels, records, bytes). The decoder gets `how` and the sources, with a row for each column."""
    shape = ceil_div(len(sources[0]), PANEL), records, form.record_bytes
    data = aligned_zeros(shape[0] * records * shape[2], may_round_up=False).reshape(shape)
    panels = max(1, _CHUNK_BYTES // (records * shape[2] or 1))
    for first in range(0, shape[0] * (records > 0), panels):
        own = [source[first * PANEL : (first + panels) * PANEL] for source in sources]
        for name in form.planes:
            _fill(plane_of(data[first : first + panels], form, name), name, form, decode, how, *own)
    return data


def from_blocks(name: str, words: Any, halves: Any, form: Form) -> Mapping[str, Any]:
    kind = BLOCK_TYPES[name]
    planes = kind.decode(words) | {plane: halves[..., at : at + 1] for plane, at in kind.halves.items()}
    if form.has_multipliers and form.has_minimums:  # which those types subtract
        planes["minimums"] = -planes["minimums"]
    return planes


def in_groups(x: Any, group: int, depth: int) -> Any:
    """Its last axis as (groups, depth), each group padded with zeros."""
    *outer, k = x.shape
    none, count = [(0, 0)] * len(outer), ceil_div(k, group)
    x = np.pad(x, [*none, (0, count * group - k)]) if k % group else x
    x = x.reshape(*outer, count, group)
    return np.pad(x, [*none, (0, 0), (0, depth - group)]) if depth > group else x


def from_codes(group: int, codes: Any, scales: Any, *zero_points: Any, form: Form) -> Mapping[str, Any]:
    each = in_groups(codes, group, form.depth).astype(np.uint32)
    quads = functools.reduce(operator.or_, [each[..., byte::4] << 8 * byte for byte in range(4)])
    planes = [quads, *(each[..., None] for each in (scales, *zero_points))]
    return dict(zip(("quads", "scales", "zero_points"), planes, strict=False))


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
