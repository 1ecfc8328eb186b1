"""Chooses each box's square and the order of its loops, and deals the boxes out to threads."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...isa.blocks import rule
from ...isa.convert import most_packed
from ...isa.levels import Level
from ...isa.types import Type
from ..nest import Axis, task_record
from ..partition import partition
from ..target import Target, ceil_div
from .boxes import CopyBox
from .clear import ZeroPattern
from .code import InnerLoops, ReorderKernel, SquareRow, SteppedAxis
from .square import Square

_LONGEST_ROW = 16 << 10  # bytes in one line, so that threads can share a long row
_MOST_ROWS = 256  # that one line transposes, so that their cache lines and pages last until the next
_FEWEST_COLUMNS = 4  # below which loading element by element beats a transpose
_BYTES_PER_CYCLE = 32  # read and written
_LINE_CYCLES = 2
_FAR_OFF = 32  # times L2: bytes read and written, beyond which a share of L3 holds few of them


class BoxLoops(NamedTuple):
    """A box, as the kernel walks it."""

    body: InnerLoops
    origin: tuple[int, ...]
    outer: Sequence[Axis]
    down: int
    cycles: float  # of one step down


class ReorderPlan(NamedTuple):
    kernel: ReorderKernel
    shares: list[list[list[int]]]
    cycles: float


class _SquareSide(NamedTuple):
    """Positions that are contiguous in one buffer: an axis, and whole smaller ones inside each index."""

    axis: Axis
    inner: tuple[int | None, ...] = (0,)  # their offsets in the other buffer; None for a zero

    def offsets(self, other: int, count: int) -> tuple[int | None, ...]:
        stride = self.axis.strides[other]
        return tuple(
            None if at is None else index * stride + at for index in range(count) for at in self.inner
        )

    def grown(self, axes: list[Axis], own: int, most: int) -> _SquareSide:
        """Takes in, from `axes`, those that follow on in its own buffer, while a square has room."""
        side = self
        while 2 * side.axis.length * len(side.inner) <= most:
            following = _take(axes, own, side.axis.length * side.axis.strides[own])
            if not following:
                break
            side = _SquareSide(following, side.offsets(1 - own, side.axis.length))
        return side


def _take(axes: list[Axis], buffer: int, stride: int) -> Axis | None:
    found = next((axis for axis in axes if axis.strides[buffer] == stride), None)
    if found:
        axes.remove(found)
    return found


def _times(axis: Axis, count: int) -> tuple[int, ...]:
    return tuple(count * stride for stride in axis.strides)


def _in_order(axes: Sequence[Axis]) -> list[Axis]:
    """Innermost go those that stay near in either buffer, and of these the one with the fewest streams."""
    return sorted(axes, key=lambda axis: (-min(abs(by) or math.inf for by in axis.strides), -axis.length))


def _cut(axis: Axis, most: int, origin: Sequence[int]) -> Iterator[tuple[tuple[int, ...], list[Axis], Axis]]:
    """Parts of at most that length: their origin, the loop over them if there is one, and one part."""
    whole, rest = divmod(axis.length, most) if axis.length > 2 * most else (0, axis.length)
    if whole:
        yield tuple(origin), [Axis(whole, _times(axis, most))], Axis(most, axis.strides)
    if rest:
        start = tuple(at + by for at, by in zip(origin, _times(axis, whole * most), strict=True))
        yield start, [], Axis(rest, axis.strides)


def _steps_down(axes: Sequence[Axis]) -> tuple[list[Axis], Axis]:
    *outer, down = _in_order(axes) or [Axis(1, (0, 0))]
    return outer, down


class ReorderScheduler:
    def __init__(self, level: Level, source: Type, target: Type) -> None:
        self.level, self.types = level, (source, target)
        self.most_elements = most_packed(level, source, target)
        self.size = target.size

    def copying(self, box: CopyBox) -> Iterator[BoxLoops]:
        (*axes, row), source = box.axes, self.types[0]
        granule, (before, after) = 1, box.zeros
        is_small = row.length * self.size in (2, 4, 8) and 2 * row.length <= self.most_elements
        if is_small and axes and row.strides == (source.size, self.size) and not any(box.zeros):
            granule, row = row.length, axes.pop()
        if row.strides[1] != granule * self.size or row.strides[0] == granule * source.size or before:
            return self._rows(box)
        down = _take(axes, 0, granule * source.size)
        if not down or (after and row.length <= 2) or (down.length < _FEWEST_COLUMNS < row.length):
            return self._rows(box)
        return self._transposes(box, axes, granule, row, down)

    def _rows(self, box: CopyBox) -> Iterator[BoxLoops]:
        (*axes, row), size, step = box.axes, self.size, self.most_elements
        before, after = box.zeros
        most = row.length if before or after else _LONGEST_ROW // size
        for origin, parts, part in _cut(row, most, box.origin):
            whole, rest = divmod(part.length, step)
            joined = min(after, step - rest) * bool(rest)  # the last load clears them anyway

            def square(length: int, zeros: int = 0) -> Square | None:
                columns = tuple(index * row.strides[1] for index in range(length + zeros))
                return Square(*self.types, 1, (0,), length, row.strides[0], columns) if length else None

            zeros = (-before * size, before * size), ((part.length + joined) * size, (after - joined) * size)
            line = SquareRow(
                square(step * bool(whole)), whole, _times(row, step), square(rest, joined), zeros
            )
            outer, down = _steps_down([*axes, *parts])
            is_gathered = row.strides != (self.types[0].size, size)
            cycles = self._cycles(part.length + before + after) + is_gathered * part.length
            yield BoxLoops(InnerLoops(SteppedAxis(1, down.strides), line), origin, outer, down.length, cycles)

    def _transposes(
        self, box: CopyBox, axes: list[Axis], granule: int, row: Axis, column: Axis
    ) -> Iterator[BoxLoops]:
        transpose, size, after = rule(self.level, "transpose"), granule * self.size, box.zeros[1]
        most_rows = min(transpose.max_height, transpose.max_width // size)
        most_columns, rows = self.most_elements // granule, row.length + after
        across = _SquareSide(row)
        if 2 * rows <= most_rows and (following := _take(axes, 1, rows * size)):
            across, after = _SquareSide(following, (*across.offsets(0, row.length), *[None] * after)), 0
        if not after:
            across = across.grown(axes, 1, most_rows)
        down = _SquareSide(column).grown(axes, 0, most_columns)
        wide, deep = most_rows // len(across.inner), most_columns // len(down.inner)
        most = across.axis.length if after else _MOST_ROWS // most_rows * wide

        def line(length: int, depth: int) -> SquareRow | None:
            columns = tuple(at or 0 for at in down.offsets(1, depth))
            whole, rest = divmod(length, wide)
            joined = min(after, wide - rest) * bool(rest)

            def square(count: int, zeros: int = 0) -> Square | None:
                starts, elements = (*across.offsets(0, count), *[None] * zeros), len(columns) * granule
                stride = self.types[0].size
                return Square(*self.types, granule, starts, elements, stride, columns) if count else None

            zeros = tuple((at + (length + joined) * size, (after - joined) * size) for at in columns)
            squares = square(wide * bool(whole)), whole, _times(across.axis, wide), square(rest, joined)
            return SquareRow(*squares, zeros) if depth else None

        steps = SteppedAxis(deep, _times(down.axis, deep), down.axis.length % deep)
        for origin, parts, part in _cut(across.axis, most, box.origin):
            whole = line(part.length, deep * (down.axis.length >= deep))
            elements = (part.length + after) * len(across.inner) * deep * len(down.inner) * granule
            body = InnerLoops(steps, whole, line(part.length, steps.tail))
            yield BoxLoops(
                body, origin, _in_order([*axes, *parts]), down.axis.length, 2 * self._cycles(elements)
            )

    def clearing(self, box: CopyBox) -> Iterator[BoxLoops]:
        *axes, row = box.axes
        if row.strides[1] != self.size:
            axes, row = [*axes, row], Axis(1, (0, self.size))
        for origin, parts, part in _cut(row, _LONGEST_ROW // self.size, box.origin):
            size = part.length * self.size
            yield self.repeating(
                SquareRow(None, 0, (0, 0), None, ((0, size),)), size, origin, [*axes, *parts]
            )

    def repeating(
        self, line: SquareRow | ZeroPattern, size: int, origin: tuple[int, ...], axes: Sequence[Axis]
    ) -> BoxLoops:
        """Zeros that span `size` bytes, at each point of the axes."""
        outer, down = _steps_down(axes)
        cycles = _LINE_CYCLES + size / _BYTES_PER_CYCLE
        return BoxLoops(InnerLoops(SteppedAxis(1, down.strides), line), origin, outer, down.length, cycles)

    def _cycles(self, elements: int) -> float:
        return _LINE_CYCLES + elements * sum(element.size for element in self.types) / _BYTES_PER_CYCLE

    def share_out(self, name: str, boxes: Sequence[BoxLoops], target: Target, threads: int) -> ReorderPlan:
        bodies = {body: index for index, body in enumerate(dict.fromkeys(each.body for each in boxes))}
        rank, total = max((len(each.outer) for each in boxes), default=0), 0.0
        shares: list[list[list[int]]] = []
        for body, origin, outer, down, cycles in boxes:
            axes, step = [*[Axis(1, (0, 0))] * (rank - len(outer)), *outer], body.down.size
            sides = [*(axis.length for axis in axes), ceil_div(down, step)]
            total += math.prod(sides) * cycles
            for index, share in enumerate(partition(sides, threads, lambda box: math.prod(box) * cycles)):  # noqa: B023
                shares += [[] for _ in range(index + 1 - len(shares))]
                for *box, steps in share:
                    start = [at + steps.start * by for at, by in zip(origin, body.down.strides, strict=True)]
                    length = min(steps.stop * step, down) - steps.start * step
                    shares[index].append(task_record(start, axes, box, bodies[body], length))
        moved = total * _BYTES_PER_CYCLE
        is_far, leaves_l2 = moved > _FAR_OFF * target.l2, moved > 2 * target.l2
        return ReorderPlan(
            ReorderKernel(name, self.level, self.types, tuple(bodies), rank, is_far, leaves_l2), shares, total
        )


def transfer(
    name: str,
    types: tuple[Type, Type],
    copies: Sequence[CopyBox],
    blanks: Sequence[CopyBox],
    target: Target,
    threads: int,
) -> ReorderPlan:
    scheduler = ReorderScheduler(target.level, *types)
    boxes = [loops for box in copies for loops in scheduler.copying(box)]
    boxes += [loops for box in blanks for loops in scheduler.clearing(box)]
    return scheduler.share_out(name, boxes, target, threads)
