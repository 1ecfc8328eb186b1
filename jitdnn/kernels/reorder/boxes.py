"""From two blocked layouts to plain loops.

A blocked dimension is a number written in mixed radix, with a stride for each digit. A range of such
numbers falls into a few boxes, in each of which every digit varies on its own. So a copy between any two
layouts is a short list of loop nests with constant strides. Strides are (source, target), in bytes.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..nest import Axis, merge_axes

Digits = tuple[tuple[int, int], ...]  # each one's place value, down to 1, and its stride


def plain(stride: int) -> Digits:
    return ((1, stride),)


def offset(digits: Digits, index: int) -> int:
    total = 0
    for place_value, stride in digits:
        digit, index = divmod(index, place_value)
        total += digit * stride
    return total


@dataclass(frozen=True)
class Dimension:
    """Index i of the source goes to `before` + i of the target, which then has `after` more."""

    length: int
    source: Digits
    target: Digits
    before: int = 0  # only with a plain source
    after: int = 0

    @classmethod
    def of(cls, axis: Axis) -> Dimension:
        return cls(axis.length, plain(axis.strides[0]), plain(axis.strides[1]))

    @property
    def end(self) -> int:
        return self.before + self.length

    @property
    def place_values(self) -> list[int]:
        return sorted({place_value for place_value, _ in (*self.source, *self.target)}, reverse=True)


class CopyBox(NamedTuple):
    origin: tuple[int, ...]
    axes: tuple[Axis, ...]  # the last is the one along which the target is densest
    zeros: tuple[int, int] = (0, 0)  # elements to clear before and after each row along that axis


def _spans(start: int, stop: int, place_values: Sequence[int]) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """Covers a range. Each part is its first number, and each varying digit's count and place value."""
    if start >= stop:
        return
    place_value, *finer = place_values
    first, last = start + -start % place_value, stop - stop % place_value
    if first > last:
        yield from _spans(start, stop, finer)
        return
    yield from _spans(start, first, finer)
    if first < last:
        inner = ((coarse // fine, fine) for coarse, fine in itertools.pairwise(place_values))
        yield first, [((last - first) // place_value, place_value), *inner]
    yield from _spans(last, stop, finer)


def _parts(dimension: Dimension, start: int, stop: int) -> list[CopyBox]:
    """Of a range of the target."""
    source, target = dimension.source, dimension.target
    return [
        CopyBox(
            (offset(source, first - dimension.before), offset(target, first)),
            tuple(
                Axis(count, (offset(source, place_value), offset(target, place_value)))
                for count, place_value in digits
            ),
        )
        for first, digits in _spans(start, stop, dimension.place_values)
    ]


def _product(
    dimensions: Sequence[Sequence[CopyBox]], size: int, origin: Sequence[int] = (0, 0)
) -> Iterator[CopyBox]:
    for parts in itertools.product(*dimensions):
        row = [part for part in parts if any(part.zeros)]
        axes = [axis for part in parts for axis in part.axes[: -1 if any(part.zeros) else None]]
        merged = merge_axes(sorted(axes, key=lambda axis: -abs(axis.strides[1])))
        start = tuple(map(sum, zip(origin, *(part.origin for part in parts), strict=True)))
        if row:
            yield CopyBox(start, (*merged, row[0].axes[-1]), row[0].zeros)
        else:
            yield CopyBox(start, tuple(merged) or (Axis(1, (0, size)),))


def copies(dimensions: Sequence[Dimension], size: int, origin: Sequence[int] = (0, 0)) -> list[CopyBox]:
    """The data alone. `size` is that of the target's elements."""
    return list(_product([_parts(each, each.before, each.end) for each in dimensions], size, origin))


def blanks(dimensions: Sequence[Dimension], ranges: Sequence[range], size: int) -> list[CopyBox]:
    """A part of the target, with a range along each dimension, and no source."""
    sourceless = (replace(each, source=plain(0)) for each in dimensions)
    parts = [_parts(each, span.start, span.stop) for each, span in zip(sourceless, ranges, strict=True)]
    return list(_product(parts, size))


def copies_and_blanks(dimensions: Sequence[Dimension], size: int) -> tuple[list[CopyBox], list[CopyBox]]:
    """Together they write each element of the target once. A copy takes on the zeros next to its rows."""
    parts = [_parts(each, each.before, each.end) for each in dimensions]
    covered = [range(each.before, each.end) for each in dimensions]
    for index, each in enumerate(dimensions):
        if parts[index] and offset(each.target, 1) == size:
            last, blocks = (
                parts[index][-1],
                [place_value for place_value, _ in each.target if place_value > 1],
            )
            if all(axis.length == 1 for axis in last.axes[:-1]):
                after = -each.end % blocks[-1] if blocks else each.after
                parts[index][-1] = last._replace(zeros=(each.before, after))
                covered[index] = range(each.end + after)
    whole, rest = [range(each.end + each.after) for each in dimensions], []
    for index, (done, all_of_it) in enumerate(zip(covered, whole, strict=True)):
        for side in (all_of_it[: done.start], all_of_it[done.stop :]):
            if side:
                rest += blanks(dimensions, [*covered[:index], side, *whole[index + 1 :]], size)
    return list(_product(parts, size)), rest
