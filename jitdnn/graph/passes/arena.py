"""Gives each intermediate array a place in one block of memory.

An array takes the lowest gap that fits, so the arena stays small, and what is reused is likely to be in the
cache still. A step's result takes the very place of an array that it reads, lane by lane, for the
last time.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import reduce

from ...kernels.symbolic import is_same, is_symbolic, larger, typical
from ...kernels.target import CACHE_LINE, round_up
from ...ops.fused import FusedOp
from ...ops.product import ProductOp
from ..nodes import Node
from ..steps import Step


class _Gaps:
    def __init__(self) -> None:
        self._gaps: list[tuple[int, int]] = []  # start and end, in order
        self._top = self.most = 0

    def take(self, size: int) -> int:
        for index, (start, end) in enumerate(self._gaps):
            if end - start >= size:
                self._gaps[index : index + 1] = [(start + size, end)] if end - start > size else []
                return start
        self._top += size
        self.most = max(self.most, self._top)
        return self._top - size

    def give_back(self, start: int, size: int) -> None:
        gaps, end = self._gaps, start + size
        index = bisect.bisect(gaps, (start, end))
        if index < len(gaps) and gaps[index][0] == end:
            end = gaps.pop(index)[1]
        if index and gaps[index - 1][1] == start:
            start = gaps.pop(index := index - 1)[0]
        if end == self._top:
            self._top = start
        else:
            gaps.insert(index, (start, end))


def _bytes(node: Node) -> int:
    return round_up(node.size * node.type.size, CACHE_LINE)


def _typical_bytes(node: Node) -> int:
    return round_up(max(typical(node.size) * node.type.size, 1), CACHE_LINE)


def _overwritable(step: Step, candidates: Collection[Node], memories: Mapping[Node, Node]) -> Node | None:
    """An operand whose every element is read only where the last result's is written."""
    op, out = step.op, step.writes[-1]
    is_lanewise = (isinstance(op, ProductOp) and op.writes_once) or (
        isinstance(op, FusedOp) and not op.indirect
    )
    if not is_lanewise or memories[out.node] is not out.node:
        return None
    lanewise = step.reads[len(op.operands) :]  # type: ignore[union-attr]
    for memory in candidates:
        is_alike = memory.type.size == out.type.size and is_same(memory.size, out.node.size)
        views = [view for view in (*step.reads, *step.writes) if memories[view.node] is memory]
        if is_alike and len(views) == lanewise.count(out._replace(node=views[0].node)):
            return memory
    return None


def _for_any_sizes(
    places: Mapping[Node, int], donors: Mapping[Node, Node], used: Sequence[Sequence[Node]]
) -> tuple[dict[Node, int], int]:
    """The arrays keep the order that they have at typical sizes. Each starts where those below it end."""
    used = [[donors.get(memory, memory) for memory in own] for own in used]
    last = {memory: index for index, own in enumerate(used) for memory in own}
    below, live = defaultdict[Node, list[Node]](list), list[Node]()
    for index, own in enumerate(used):
        for memory in own:
            if memory not in below:
                live.insert(at := bisect.bisect(live, places[memory], key=places.__getitem__), memory)
                below[memory] += live[max(at - 1, 0) : at]
                for above in live[at + 1 : at + 2]:
                    below[above].append(memory)
        live = [memory for memory in live if last[memory] > index]
    starts, ends = dict[Node, int](), dict[Node, int]()
    for memory in sorted(below, key=places.__getitem__):
        starts[memory] = reduce(larger, {ends[each]: None for each in below[memory]} or [0])
        ends[memory] = starts[memory] + _bytes(memory)
    return {each: starts[donors.get(each, each)] for each in places}, reduce(
        larger, dict.fromkeys(ends.values())
    )


def plan_arena(
    steps: Sequence[Step], memories: Mapping[Node, Node], temporaries: Collection[Node], reuses: bool = True
) -> tuple[dict[Node, int], int]:
    """Where each of those first versions starts, and the arena's size, in bytes."""
    used = [
        [each for view in (*step.reads, *step.writes) if (each := memories[view.node]) in temporaries]
        for step in steps
    ]
    ending = defaultdict[int, list[Node]](list)
    for memory, index in {memory: index for index, own in enumerate(used) for memory in own}.items():
        ending[index] += [memory] if reuses else []
    places: dict[Node, int] = {}
    gaps, donors = _Gaps(), dict[Node, Node]()
    for index, (step, own) in enumerate(zip(steps, used, strict=True)):
        if step.writes and (out := step.writes[-1].node) in temporaries and out not in places:
            dying = [each for each in ending[index] if each in places]
            if donor := _overwritable(step, dying, memories):
                places[out], donors[out] = places[donor], donors.get(donor, donor)
                ending[index].remove(donor)
        for memory in own:
            if memory not in places:
                places[memory] = gaps.take(_typical_bytes(memory))
        for memory in ending[index]:
            gaps.give_back(places[memory], _typical_bytes(memory))
    if is_symbolic([memory.size for memory in places]):
        return _for_any_sizes(places, donors, used)
    return places, gaps.most
