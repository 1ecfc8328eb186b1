"""Strides, dilations and padding as users write them, and the shapes that follow."""

from __future__ import annotations

from dataclasses import dataclass
from operator import index
from typing import Any

import numpy as np

from ..arrays import Shape

_LARGEST = 2**31 - 1
_ALGORITHMS = ("auto", "direct", "winograd")

Pairs = tuple[tuple[int, int], ...]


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


@dataclass(frozen=True)
class Geometry:
    """All that does not depend on the image."""

    weights: Shape
    stride: Shape
    dilation: Shape
    padding: Pairs | None  # None for "same"
    groups: int
    channels_last: bool
    algorithm: str

    @classmethod
    def parse(
        cls,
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
            raise ValueError(
                f"w of shape {weights} has {weights[0]} filters, not a multiple of groups={count}"
            )
        if not isinstance(algorithm, str) or algorithm.lower() not in _ALGORITHMS:
            raise ValueError(
                f"algorithm must be one of {', '.join(map(repr, _ALGORITHMS))}, not {algorithm!r}"
            )
        strides, dilations = per_axis(stride, "stride", rank, 1), per_axis(dilation, "dilation", rank, 1)
        pairs = _padding(padding, rank)
        return cls(
            weights, strides, dilations, pairs, count, is_channels_last(channels_last), algorithm.lower()
        )

    def keywords(self) -> dict[str, object]:
        """Plain values that `parse` would turn into this."""
        names = "stride", "dilation", "groups", "channels_last", "algorithm"
        return {name: getattr(self, name) for name in names} | {"padding": self.padding or "same"}

    @property
    def spans(self) -> Shape:
        """The inputs that the filter covers."""
        return tuple((taps - 1) * gap + 1 for taps, gap in zip(self.weights[2:], self.dilation, strict=True))

    def channels_first(self, values: Shape) -> Shape:
        """An image's shape, strides or axes in the order (N, C, *spatial)."""
        return (values[0], values[-1], *values[1:-1]) if self.channels_last else values

    def arranged(self, batch: int, channels: int, spatial: Shape) -> Shape:
        return (batch, *spatial, channels) if self.channels_last else (batch, channels, *spatial)

    def pairs(self, spatial: Shape) -> Pairs:
        """The padding. "same" gives ceil(inputs / stride) outputs, and puts an odd pixel at the end."""
        if self.padding is not None:
            return self.padding
        totals = (
            max(0, span - 1 - (length - 1) % step)
            for length, span, step in zip(spatial, self.spans, self.stride, strict=True)
        )
        return tuple((total // 2, total - total // 2) for total in totals)

    def result(self, image: Shape) -> Shape:
        """The result's shape, if x has this one."""
        outputs, inputs = self.weights[0], self.weights[1] * self.groups
        order = "(N, *spatial, C)" if self.channels_last else "(N, C, *spatial)"
        if len(image) != len(self.weights):
            raise ValueError(
                f"x must be {order}, with as many axes as w of shape {self.weights}, not {image}"
            )
        batch, channels, *spatial = self.channels_first(image)
        if channels != inputs:
            raise ValueError(
                f"x of shape {image} has {channels} channels as {order}, "
                f"but w of shape {self.weights} with groups={self.groups} takes {inputs}"
            )
        padded = tuple(
            size + sum(pair) for size, pair in zip(spatial, self.pairs(tuple(spatial)), strict=True)
        )
        room = [size - span for size, span in zip(padded, self.spans, strict=True)]
        if any(spare < 0 and size for spare, size in zip(room, spatial, strict=True)):
            raise ValueError(
                f"the filter of w, of shape {self.weights}, covers {self.spans} pixels with its dilation, "
                f"but x of shape {image} has only {padded} with its padding"
            )
        lengths = (max(0, spare // step + 1) for spare, step in zip(room, self.stride, strict=True))
        return self.arranged(batch, outputs, tuple(lengths))
