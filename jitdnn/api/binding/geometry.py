"""Strides, dilations and padding as users write them."""

from __future__ import annotations

from operator import index
from typing import Any

import numpy as np

from ...ops.geometry import Geometry, Pairs, TransposedGeometry
from ...ops.op import Shape
from ..switches import switch

_LARGEST = 2**31 - 1
_ALGORITHMS = ("auto", "direct", "winograd")


def _integer(value: Any, what: str, least: int) -> int:
    is_integer = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if not is_integer or not least <= value <= _LARGEST:
        raise ValueError(f"{what} takes integers from {least} to {_LARGEST}, not {value!r}")
    return index(value)


def _entries(value: Any) -> list[Any]:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return list(value) if isinstance(value, list | tuple) else [value]


def _each_axis(value: object, what: str, rank: int) -> list[Any]:
    entries = _entries(value)
    if len(entries) not in (1, rank):
        raise ValueError(f"{what} must have one entry for each of {rank} spatial axes, not {value!r}")
    return entries * (rank // len(entries))


def per_axis(value: object, what: str, rank: int, least: int) -> Shape:
    return tuple(_integer(entry, what, least) for entry in _each_axis(value, what, rank))


def as_shape(value: object, what: str) -> Shape:
    return tuple(_integer(entry, what, 0) for entry in _entries(value))


def _padding(value: object, rank: int) -> Pairs | None:
    if isinstance(value, str):
        if value.lower() not in ("same", "valid"):
            raise ValueError(f"padding must be integers, 'same' or 'valid', not {value!r}")
        return None if value.lower() == "same" else ((0, 0),) * rank
    is_bare_pair = rank == 1 and len(_entries(value)) == 2
    pairs = []
    for entry in [value] if is_bare_pair else _each_axis(value, "padding", rank):
        ends = [_integer(end, "padding", 0) for end in _entries(entry)]
        if len(ends) not in (1, 2):
            raise ValueError(f"padding takes an integer or a (before, after) pair per axis, not {entry!r}")
        pairs.append((ends[0], ends[-1]))
    return tuple(pairs)


def parse_geometry(
    weights: Shape,
    stride: object,
    padding: object,
    dilation: object,
    groups: object,
    channels_last: object,
    algorithm: object,
    *output_padding: object,
) -> Geometry:
    """A transposed convolution gives its `output_padding` too."""
    rank = len(weights) - 2
    form, first = (
        ("(C, O / groups, *filter)", "channels")
        if output_padding
        else ("(O, C / groups, *filter)", "filters")
    )
    if not 1 <= rank <= 3 or not all(weights[2:]):
        raise ValueError(f"w must be {form}, with a 1-D to 3-D filter, not {weights}")
    count = _integer(groups, "groups", 1)
    if weights[0] % count:
        raise ValueError(f"w of shape {weights} has {weights[0]} {first}, not a multiple of groups={count}")
    if not isinstance(algorithm, str) or algorithm.lower() not in _ALGORITHMS:
        raise ValueError(f"algorithm must be one of {', '.join(map(repr, _ALGORITHMS))}, not {algorithm!r}")
    strides, dilations = per_axis(stride, "stride", rank, 1), per_axis(dilation, "dilation", rank, 1)
    pairs, is_last = _padding(padding, rank), switch(channels_last, "channels_last")
    fields = weights, strides, dilations, pairs, count, is_last, algorithm.lower()
    if not output_padding:
        return Geometry(*fields)
    extra = per_axis(output_padding[0], "output_padding", rank, 0)
    if any(more >= max(step, gap) for more, step, gap in zip(extra, strides, dilations, strict=True)):
        raise ValueError(
            f"output_padding {extra} must be less than the stride {strides} or the dilation {dilations}"
        )
    return TransposedGeometry(*fields, extra)


def geometry_keywords(geometry: Geometry) -> dict[str, object]:
    """Plain values that `parse_geometry` would turn into this."""
    given = {name: value for name, value in vars(geometry).items() if name != "weights"}
    return given | {"padding": geometry.padding or "same"}
