"""Choosing elements by their values. Where that decides a shape, one native call counts and the next cuts."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ....ops.serial import SuppressOp, TopOp
from ..network import Network, Value
from ..table import Known, Shaped, Tensor, operator, rule
from .common import (
    along,
    called,
    cast,
    is_integer,
    positions,
    reinterpreted,
    scalar_of,
    traced_like,
    wide,
)

_LARGEST, _LEAST = np.iinfo(np.int64).max, np.iinfo(np.int64).min


def _flipped(bits: Tensor) -> Tensor:
    """Between the order of a float's bits and that of its value, either way."""
    return bits ^ (bits >> 63 & _LARGEST)


def ordered(x: Tensor, rising: bool, nan_wins: bool = False) -> Tensor:
    """Int64 keys in the order of the values, or its reverse. A NaN counts as the largest value, or key."""
    if is_integer(x):
        keys = cast(x, np.int64) ^ (_LEAST if x.dtype == np.uint64 else 0)
        return keys if rising else ~keys
    keys = _flipped(reinterpreted(np.where(x == 0, 0, cast(x, np.float64)), np.int64))
    return np.where(np.isnan(x), _LARGEST if rising or nan_wins else _LEAST, keys if rising else ~keys)


def unordered(keys: Tensor, rising: bool, dtype: Any) -> Tensor:
    keys = keys if rising else ~keys
    if dtype.kind in "biu":
        return cast(keys ^ (_LEAST if dtype == np.uint64 else 0), dtype)
    return cast(reinterpreted(_flipped(keys), np.float64), dtype)


@operator("TopK")
def top(x: Tensor, k: Known, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    *batch, length = (rows := np.moveaxis(x, axis, -1)).shape
    op = TopOp(int(scalar_of(k)))
    places = called(op, ordered(rows, bool(largest)).reshape(math.prod(batch), length)).reshape(
        *batch, op.count
    )
    key = [each.reshape(-1, *[1] * (len(batch) - at)) for at, each in enumerate(map(positions, batch))]
    return np.moveaxis(rows[(*key, places)], -1, axis), np.moveaxis(places, -1, axis)


def _compacted(x: Tensor) -> tuple[Tensor, Tensor]:
    """The places of the elements that are not zero, then room to spare; and how many there are."""
    is_set = cast(x, bool).reshape(-1)
    places = np.zeros_like(is_set, np.int64, shape=x.size + 1)
    places[np.where(is_set, np.cumsum(is_set, dtype=np.int64) - 1, -1)] = positions(x.size)
    return places, is_set.sum(dtype=np.int64)


def _coordinates(places: Tensor, count: Known, x: Shaped) -> Tensor:
    rest, found = places[:count], []
    for length in x.shape[:0:-1]:
        rest, within = (
            (rest * 0, rest) if length == 0 else (rest, rest * 0) if length == 1 else divmod(rest, length)
        )
        found.append(within)
    return np.stack([rest, *reversed(found)])[: x.ndim]


@rule("NonZero")
def nonzero(network: Network, x: Value) -> Value:
    return network.apply(_coordinates, *network.several(2, _compacted, x), x)


def _taken(x: Tensor, places: Tensor, count: Known, *, axis: int | None) -> Tensor:
    x = x.reshape(-1) if axis is None else x
    return traced_like(x, places)[along(axis or 0, x.ndim, places[:count])]


@rule("Compress")
def compress(network: Network, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    return network.apply(_taken, x, *network.several(2, _compacted, condition), axis=axis)


@rule("NonMaxSuppression")
def suppress(
    network: Network,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    least: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    """Only the boxes that score enough are sorted."""
    counts, longest = network.several(2, _candidates, scores, least)
    overlap = overlap or network.constant(0, np.float32)
    rows, kept = network.several(
        2, _kept, boxes, scores, counts, overlap, longest, most, is_centred=center_point_box
    )
    return compress(network, rows, kept, axis=0)


def _candidates(scores: Tensor, least: Tensor) -> tuple[Tensor, Tensor]:
    """For each class of each image, and the most for any."""
    counts = (scores == scores if least is None else scores > least.reshape(())).sum(-1, np.int64).reshape(-1)
    return counts, counts.max(initial=0)


def _kept(
    boxes: Tensor,
    scores: Tensor,
    counts: Tensor,
    overlap: Tensor,
    longest: Known,
    most: Known,
    *,
    is_centred: int,
) -> tuple[Tensor, Tensor]:
    """Rows of image, class and box, and which of them count."""
    images, classes, length = scores.shape
    longest = min(1 << int(longest).bit_length(), length)  # so that few traces serve every image
    first, second = wide(boxes)[..., :2], wide(boxes)[..., 2:]
    ends = (first - second / 2, first + second / 2) if is_centred else (first, second)
    corners = cast(np.concatenate([-np.minimum(*ends), np.maximum(*ends)], -1), np.float32)
    image, kind = divmod(positions(images * classes)[:, None], classes or 1)
    _, order = top(np.where(scores == scores, scores, -np.inf).reshape(images * classes, length), longest)
    op = SuppressOp(max(min(int(scalar_of(most or 0)), longest), 0))
    places = called(
        op, traced_like(corners, order)[image, order], counts, cast(overlap.reshape(()), np.float32)
    )
    columns = image, kind, traced_like(order, places)[positions(images * classes)[:, None], places]
    rows = np.stack([np.broadcast_to(each, places.shape) for each in columns], -1)
    return rows.reshape(places.size, 3), (places >= 0).reshape(-1)
