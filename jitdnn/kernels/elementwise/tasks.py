"""Chooses the order in which the elements are walked, and cuts that walk into each thread's tasks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...isa.types import Type
from ..nest import Axis, merge_axes, task_record
from ..partition import Box, partition
from ..target import ceil_div
from .code import STAGED_ELEMENTS, Access, Loop

_ROW_CYCLES = 30  # to start a row and finish its short step
_STRIDED_CYCLES = 1.5  # to copy one element to or from scratch
_BYTES_PER_CYCLE = 32  # from the second-level cache
_OPERATIONS_PER_CYCLE = 2


@dataclass(frozen=True)
class Walk:
    """The row is cut into blocks. Where an operand is strided, the blocks are an axis among the others."""

    origin: tuple[int, ...]
    outer: tuple[Axis, ...]
    row: Axis
    accesses: tuple[Access, ...]
    blocks_at: int | None

    @classmethod
    def of(cls, axes: Sequence[Axis], types: Sequence[Type]) -> "Walk":
        """Follows the result, whose strides come last, forwards through memory."""
        origin, forwards = [0] * len(types), []
        for axis in sorted(axes, key=lambda axis: -abs(axis.strides[-1])):
            sign = -1 if axis.strides[-1] < 0 else 1
            if sign < 0:
                origin = [at + (axis.length - 1) * by for at, by in zip(origin, axis.strides, strict=True)]
            forwards.append(Axis(axis.length, tuple(sign * stride for stride in axis.strides)))
        outer = merge_axes(forwards) or [Axis(1, tuple(element.size for element in types))]

        def accesses_along(axis: Axis) -> tuple[Access, ...]:
            return tuple(map(Access.of, types, axis.strides))

        row = min(reversed(outer), key=lambda axis: _overhead(axis.length, accesses_along(axis)))
        outer.remove(row)
        accesses = accesses_along(row)
        strided = [operand for operand, access in enumerate(accesses) if access is Access.STRIDED]
        if not strided:
            return cls(tuple(origin), tuple(outer), row, accesses, None)

        def finest_stride(axis: Axis) -> int:
            return min(abs(axis.strides[operand]) or axis.strides[-1] for operand in strided)

        # A block uses a part of each cache line that it touches. Let the next one use the rest.
        blocks = Axis(
            ceil_div(row.length, STAGED_ELEMENTS), tuple(STAGED_ELEMENTS * by for by in row.strides)
        )
        outer = sorted([*outer, blocks], key=finest_stride, reverse=True)
        return cls(tuple(origin), tuple(outer), row, accesses, outer.index(blocks))


def _overhead(length: int, accesses: Sequence[Access]) -> float:
    """Cycles per element that such a row adds to the function's own."""
    strided = accesses.count(Access.STRIDED)
    return _ROW_CYCLES / (min(length, STAGED_ELEMENTS) if strided else length) + strided * _STRIDED_CYCLES


def cycles_per_element(loop: Loop, walk: Walk) -> float:
    moved = sum(element.size for element in (*loop.types.inputs, loop.types.out)) / _BYTES_PER_CYCLE
    computed = loop.function.operations * loop.lanes.size / loop.level.vector_bytes / _OPERATIONS_PER_CYCLE
    return max(moved, computed) + _overhead(walk.row.length, walk.accesses)


def shares(loop: Loop, walk: Walk, streams: bool, threads: int) -> list[list[list[int]]]:
    row, cycles = walk.row, cycles_per_element(loop, walk)
    blocks = ceil_div(row.length, STAGED_ELEMENTS)

    def record(box: Sequence[range], first: int, length: int) -> list[int]:
        origin = [at + first * stride for at, stride in zip(walk.origin, row.strides, strict=True)]
        return task_record(origin, walk.outer, box, length, streams, *row.strides)

    def tasks(box: Box) -> Iterator[list[int]]:
        if (at := walk.blocks_at) is None:
            first, last = box[-1].start * STAGED_ELEMENTS, box[-1].stop * STAGED_ELEMENTS
            yield record(box[:-1], first, min(last, row.length) - first)
            return
        whole, rest = divmod(row.length, STAGED_ELEMENTS)
        cut = whole - box[at].start
        for part, length in ((box[at][:cut], STAGED_ELEMENTS), (box[at][cut:], rest)):
            if part:
                yield record((*box[:at], part, *box[at + 1 :]), 0, length)

    def cost(sides: Sequence[int]) -> float:
        return math.prod(sides) * row.length / blocks * cycles

    sides = [axis.length for axis in walk.outer] + [blocks] * (walk.blocks_at is None)
    return [[task for box in share for task in tasks(box)] for share in partition(sides, threads, cost)]
