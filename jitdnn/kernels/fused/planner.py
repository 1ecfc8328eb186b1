"""Chooses the axis that a fused loop's lanes lie along, and cuts the loop into each thread's tasks."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ...isa.types import POSITION
from ..nest import Axis, merge_axes, task_record, unless_empty
from ..partition import Box, partition, scaled
from ..spec import Launch, Shares
from ..symbolic import between, count_of, larger, smaller, typical
from ..target import PAGE, Target, ceil_div
from .code import FusedKernel
from .formula import BY_SPACING, SPACED, Access, Formula, Shifted
from .operands import UNROLL
from .passes import split

_BLOCK = 128  # elements along the lanes that stay together
_NOMINAL_LENGTH = 256  # stands for any that varies
_LEAST_RANK = 2  # so that an axis more or less seldom means another kernel
_MOST_PLAIN_STEPS = 64  # of a sum that needs no compensation
_MOST_CACHED_BYTES = 32 << 20  # a larger last-level cache is shared by many cores, and no faster than memory

_RUN_CYCLES = 30  # to start along the lanes' axis, and to finish its short step
_WHOLE_RUN_CYCLES = 10  # if it has neither a short step nor totals
_FOLD_CYCLES = 30  # to combine the lanes of a total
_GATHER_CYCLES = {Access.DENSE: 0, Access.REPEATED: 0, **dict.fromkeys(SPACED, 0.25), Access.STRIDED: 1.5}
_STREAMED = (Access.DENSE, Access.GROUPS, *SPACED)
_BYTES_PER_CYCLE = 32  # from the second-level cache
_OPERATIONS_PER_CYCLE = 2


class FusedLoop(NamedTuple):
    kernel: FusedKernel
    shares: Shares
    cycles: float
    lanes: Axis
    streams: bool

    def launch(self, buffers: Sequence[str]) -> Launch:
        return Launch(self.kernel, self.shares, buffers, self.cycles)


def _accesses(formula: Formula, axis: Axis) -> tuple[Access, ...]:
    spacings = [
        divmod(stride, element.size) for element, stride in zip(formula.types, axis.strides, strict=True)
    ]
    return tuple(
        [BY_SPACING[each] if 0 <= each <= 4 and not rest else Access.STRIDED for each, rest in spacings]
    )


def _grouped(formula: Formula, axis: Axis, short: Axis) -> tuple[Access, ...] | None:
    """How each buffer lies if the lanes hold whole groups of the short axis, along the other; if they can."""
    if formula.reductions or formula.indirect or short.length > formula.step or POSITION in formula.types:
        return None
    accesses = []
    for element, *strides in zip(formula.types, axis.strides, short.strides, strict=True):
        size, ways = element.size, {(0, 0): Access.REPEATED}
        ways[short.length * size, size] = Access.GROUPS
        if size >= 4 or size * formula.step <= 16:
            ways |= {(size, 0): Access.ONE_FOR_EACH_GROUP, (0, size): Access.ONE_GROUP}
        if (access := ways.get((strides[0], strides[1]))) is None:
            return None
        accesses.append(access)
    return tuple(accesses) if {*accesses[-len(formula.results) :]} == {Access.GROUPS} else None


def _cycles(formula: Formula, lanes: Axis, is_across: bool, row_length: int) -> float:
    """For each element, with the lanes along this axis."""
    length, step, passes, accesses = (
        lanes.length,
        formula.step,
        formula.reductions + 1,
        _accesses(formula, lanes),
    )
    computed = formula.operations / _OPERATIONS_PER_CYCLE * ceil_div(length, step) / length
    moved = sum([element.size for element in formula.types]) / _BYTES_PER_CYCLE
    costs = [_GATHER_CYCLES[access] for access in accesses]
    for buffer, offsets in formula.indirect:
        if accesses[offsets] is not Access.REPEATED:
            costs[buffer], costs[offsets] = _GATHER_CYCLES[Access.STRIDED], 0
    gathered = passes * sum(costs)
    if is_across:
        return max(moved, computed) + gathered + _RUN_CYCLES * passes / (min(length, step) * row_length)
    run = min(length, _BLOCK) if gathered else length
    starts = passes * _RUN_CYCLES if formula.reductions or run % step else _WHOLE_RUN_CYCLES
    return max(moved, computed) + gathered + starts / run + formula.reductions * _FOLD_CYCLES / row_length


def _forwards(axes: Sequence[Axis], buffer: int, origin: list[int]) -> list[Axis]:
    """The same elements in the order of one buffer's memory. `origin` moves to where that starts."""
    ordered = []
    for length, strides in sorted(axes, key=lambda axis: -abs(typical(axis.strides[buffer]))):
        if strides[buffer] < 0:
            origin[:] = [at + (length - 1) * stride for at, stride in zip(origin, strides, strict=True)]
            strides = tuple(-stride for stride in strides)
        ordered.append(Axis(length, strides))
    return merge_axes(ordered)


def plan_loop(
    formula: Formula,
    outer: Sequence[Axis],
    row: Sequence[Axis],
    target: Target,
    threads: int,
    origin: Sequence[int] | None = None,
    may_stream: bool = False,
    scalars: Sequence[int] = (),
    shifted: Shifted = (),
    may_prefetch: bool = False,
    leader: int = -1,
    fixed: Collection[Axis] | None = None,
) -> FusedLoop:
    """Reductions run over the `row` axes. No axis is empty.

    `may_stream` says that nothing has just brought the result's memory into the caches. With
    `may_prefetch`, operands that are larger than L2 get a kernel of their own. The `leader` is the buffer
    that is walked in the order of its memory. If only some axes are `fixed`, the kernel is chosen as if the
    others were long.
    """

    def nominal(axis: Axis) -> Axis:
        return axis if fixed is None or axis in fixed else Axis(_NOMINAL_LENGTH, axis.strides)

    sizes = tuple([element.size for element in formula.types])
    start = list(origin or [0] * len(sizes))
    scans = formula.results[0].op == "scan"
    if fixed:  # so are those that merging them makes
        kinds = [axis for axis in outer if axis in fixed], [axis for axis in row if axis in fixed]
        fixed = [*fixed, *_forwards(kinds[0], leader, [*start]), *_forwards(kinds[1], 0, [*start])]
    outer, row = _forwards(outer, leader, start), list(row) if scans else _forwards(row, 0, start)
    row_length = math.prod([axis.length for axis in row])
    if not outer and not row:
        outer = [Axis(1, sizes)]
    nominal_row = math.prod([nominal(axis).length for axis in row])
    choices = [(axis, False) for axis in reversed(row)] + [
        (axis, bool(formula.reductions)) for axis in reversed(outer)
    ]
    cycles, _, lanes, is_across = min(
        (_cycles(formula, nominal(axis), across, nominal_row), place, axis, across)
        for place, (axis, across) in enumerate(choices)
    )
    group, grouped = 1, _grouped(formula, outer[-2], nominal(outer[-1])) if len(outer) > 1 else None
    if grouped:
        group, lanes = outer.pop().length, outer[-1]
        cycles = group * _cycles(formula, Axis(nominal(lanes).length * group, sizes), False, 1)
    is_in_row = bool(formula.reductions) and not is_across
    (row if is_in_row else outer).remove(lanes)
    accesses, whole_row = grouped or _accesses(formula, lanes), row if is_across else [*row, lanes]
    moves = [any(strides) for strides in zip(*[axis.strides for axis in whole_row], strict=True)]
    for buffer, offsets in formula.indirect if moves else ():
        moves[buffer] |= moves[offsets]
    is_fixed = tuple([not each for each in moves]) or (True,) * len(sizes)

    sparse = [buffer for buffer, access in enumerate(accesses) if access in (*SPACED, Access.STRIDED)]
    every_axis = [*outer, *row]
    block = lanes.length if is_in_row else max(_BLOCK // 2, formula.step) if is_across else _BLOCK
    blocks = Axis(ceil_div(lanes.length, block), tuple([block * stride for stride in lanes.strides]))
    blocks_at = None
    if not formula.reductions and sparse:
        outer = _interleaved([*outer, blocks], sparse)
        blocks_at = outer.index(blocks) + max(0, _LEAST_RANK - len(outer))
    outer = [Axis(1, (0,) * len(sizes))] * (_LEAST_RANK - len(outer)) + outer

    def is_far(buffer: int) -> bool:
        lengths = [typical(axis.length) for axis in (*every_axis, lanes) if axis.strides[buffer]]
        return may_prefetch and math.prod(lengths) * sizes[buffer] > target.l2

    steps = row_length if is_across else row_length // lanes.length * ceil_div(lanes.length, formula.step)
    kept = split(formula.results, is_fixed, True).kept if formula.reductions else 0
    keeps = 0 < kept * steps * formula.level.vector_bytes <= min(target.l2 // 4, target.scratch // UNROLL)
    kernel = FusedKernel(
        formula,
        accesses,
        is_fixed,
        len(outer),
        len(row),
        is_across,
        keeps,
        steps > _MOST_PLAIN_STEPS and not scans,
        shifted,
        group,
        tuple([buffer for buffer, access in enumerate(accesses) if access in _STREAMED and is_far(buffer)]),
    )
    sides = [axis.length for axis in outer] + [blocks.length] * (blocks_at is None)
    block_length = lanes.length / blocks.length
    block_cycles = cycles * block_length * (row_length / lanes.length if is_in_row else row_length)
    streams = (
        may_stream
        and typical(lanes.length) * sizes[-1] >= PAGE
        and math.prod(sides) * block_length * sizes[-1] >= min(target.l3 // 2, _MOST_CACHED_BYTES)
        and kernel.can_stream
    )
    words = [
        streams,
        row_length,
        *lanes.strides,
        *[word for axis in row for word in (axis.length, *axis.strides)],
        *scalars,
    ]

    def tasks(box: Box) -> Iterator[list[int]]:
        if (at := blocks_at) is None:
            own = scaled(box[-1], block, lanes.length)
            corner = [place + own.start * stride for place, stride in zip(start, lanes.strides, strict=True)]
            yield from unless_empty(task_record(corner, outer, box[:-1], count_of(own), *words), *box)
            return
        whole, rest = divmod(lanes.length, block)
        first, end = box[at].start, box[at].stop
        parts = between(first, smaller(end, whole)), between(larger(first, whole), end)
        for part, length in zip(parts, (block, rest), strict=True):
            cut = *box[:at], part, *box[at + 1 :]
            yield from unless_empty(task_record(start, outer, cut, length, *words), *cut)

    shares = partition(sides, threads, lambda box: math.prod(box) * block_cycles)
    records = [[task for box in share for task in tasks(box)] for share in shares]
    return FusedLoop(kernel, records, math.prod(sides) * block_cycles, lanes, streams)


def _interleaved(axes: Sequence[Axis], strided: Sequence[int]) -> list[Axis]:
    """A block uses a part of each cache line of a strided operand. This order lets the next use the rest."""

    def finest_stride(axis: Axis) -> int:
        return min(abs(typical(axis.strides[buffer])) or typical(axis.strides[-1]) for buffer in strided)

    return sorted(axes, key=finest_stride, reverse=True)
