"""Clears a blocked buffer's padding in place, with one pass for each padded dimension.

A *step* is the innermost blocks, as many as fit in a kilobyte. Along a padded dimension, at most one
step holds both data and padding, and it gets a pattern of stores. Those after it are cleared whole.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...isa.types import Type
from ..target import Target, ceil_div
from .boxes import Dimension, blanks, offset
from .clear import ZeroPattern
from .schedule import BoxLoops, ReorderPlan, ReorderScheduler

_LARGEST_STEP = 1024  # bytes, which bounds the code


def _within(dimension: Dimension, step: int) -> int:
    """How many of its indices one step holds."""
    return min(
        place_value for index, (place_value, by) in enumerate(dimension.target) if by >= step or not index
    )


def _pattern(dimensions: Sequence[Dimension], padded: int, step: int, size: int) -> ZeroPattern:
    ranges = [range(_within(each, step)) for each in dimensions]
    ranges[padded] = ranges[padded][dimensions[padded].length % len(ranges[padded]) :]
    offsets = ([offset(each.target, i) for i in span] for each, span in zip(dimensions, ranges, strict=True))
    spans: list[range] = []
    for start in sorted(map(sum, itertools.product(*offsets))):
        spans.append(range(spans.pop().start if spans and spans[-1].stop == start else start, start + size))
    return ZeroPattern(tuple(spans))


def _boxes(scheduler: ReorderScheduler, dimensions: Sequence[Dimension], size: int) -> Iterator[BoxLoops]:
    blocks = [
        coarse // fine * by
        for each in dimensions
        for (coarse, _), (fine, by) in itertools.pairwise(each.target)
    ]
    step = max((extent for extent in blocks if extent <= _LARGEST_STEP), default=size)
    counts = [_within(each, step) for each in dimensions]
    in_steps = [
        replace(
            each,
            target=tuple(
                (place_value // count, by) for place_value, by in each.target if place_value >= count
            ),
        )
        for each, count in zip(dimensions, counts, strict=True)
    ]
    whole = [
        range((each.length + each.after) // count) for each, count in zip(dimensions, counts, strict=True)
    ]
    for index, (each, count) in enumerate(zip(dimensions, counts, strict=True)):
        mixed, empty = each.length // count, ceil_div(each.length, count)
        for span in (range(mixed, empty), whole[index][empty:]):
            for box in blanks(in_steps, [*whole[:index], span, *whole[index + 1 :]], step):
                axes = list(box.axes)
                spans: tuple[range, ...] = (range(step),)
                if span.start < empty:
                    spans = _pattern(dimensions, index, step, size).ranges
                elif axes[-1].strides[1] == step:
                    spans = (range(axes.pop().length * step),)
                yield scheduler.repeating(
                    ZeroPattern(spans), spans[-1].stop - spans[0].start, box.origin, axes
                )


def zero_padding(dimensions: Sequence[Dimension], element: Type, target: Target, threads: int) -> ReorderPlan:
    scheduler = ReorderScheduler(target.level, element, element)
    return scheduler.share_out("zero_pad", list(_boxes(scheduler, dimensions, element.size)), target, threads)
