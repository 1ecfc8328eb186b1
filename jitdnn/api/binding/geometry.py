"""Strides, dilations and padding as users write them."""

from __future__ import annotations

from operator import index
from typing import Any

import numpy as np

from ...ops.geometry import Geometry, Pairs
from ...ops.op import Shape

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


def is_channels_last(value: object) -> bool:
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise ValueError(f"channels_last must be True or False, not {value!r}")
    return bool(value)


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
) -> Geometry:
    rank = len(weights) - 2
    if not 1 <= rank <= 3 or not all(weights[2:]):
        raise ValueError(f"w must be (O, C / groups, *filter), with a 1-D to 3-D filter, not {weights}")
    count = _integer(groups, "groups", 1)
    if weights[0] % count:
        raise ValueError(f"w of shape {weights} has {weights[0]} filters, not a multiple of groups={count}")
    if not isinstance(algorithm, str) or algorithm.lower() not in _ALGORITHMS:
        raise ValueError(f"algorithm must be one of {', '.join(map(repr, _ALGORITHMS))}, not {algorithm!r}")
    strides, dilations = per_axis(stride, "stride", rank, 1), per_axis(dilation, "dilation", rank, 1)
    pairs = _padding(padding, rank)
    return Geometry(
        weights, strides, dilations, pairs, count, is_channels_last(channels_last), algorithm.lower()
    )


def geometry_keywords(geometry: Geometry) -> dict[str, object]:
    """Plain values that `parse_geometry` would turn into this."""
    names = "stride", "dilation", "groups", "channels_last", "algorithm"
    return {name: getattr(geometry, name) for name in names} | {"padding": geometry.padding or "same"}
