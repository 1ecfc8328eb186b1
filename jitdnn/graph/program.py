"""A graph, compiled for one level and one number of threads: its steps' plans, and where each array lives."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ..isa.types import U8
from ..kernels.expr.node import constant
from ..ops.fused import FusedOp
from ..ops.op import Context, Op, Packer
from ..ops.plan import Plan, plan_for
from ..ops.run import PackOp
from .nodes import Graph, Kind, Node
from .passes.arena import plan_arena
from .pipeline import steps_of
from .steps import Step
from .views import View

# Python answers Ctrl-C between native calls, so a longer program is cut into parts of about this length.
PART_CYCLES = 300_000_000
_MOST_SHARES = 4096


class Planned(NamedTuple):
    step: Step
    plan: Plan | None  # a check has none

    @property
    def views(self) -> tuple[View, ...]:
        return self.step.reads + self.step.writes


class Program:
    def __init__(self, graph: Graph, context: Context, skipped: Collection[str] = ()) -> None:
        # Later traces must find these as they were first met, even if a pass replaces them.
        self._originals = [node.detail for node in graph.nodes if node.kind is Kind.CONSTANT]
        steps = steps_of(graph, skipped)
        self.context, self.memories, self.results = context, graph.memories(), graph.results
        self.packed: dict[Node, tuple[Node, Packer]] = {}  # for each packed copy, the constant and its packer
        self.steps = [planned for step in steps for planned in self._planned(step)]
        used = {self.memories.setdefault(view.node, view.node) for each in self.steps for view in each.views}
        self.constants = [node for node in used if node.kind is Kind.CONSTANT]
        self.result_numbers = {self.memories[view.node]: number for number, view in enumerate(self.results)}
        temporaries = {node for node in used if node.kind not in (Kind.INPUT, Kind.CONSTANT, Kind.POSITION)}
        self.places, self.arena_bytes = plan_arena(
            [each.step for each in self.steps],
            self.memories,
            temporaries - {*self.result_numbers},
            "arena" not in skipped,
        )
        targets = {self.memories[view.node] for each in self.steps for view in each.step.writes}
        self.written = sorted(node.detail for node in targets if node.kind is Kind.INPUT)  # by their numbers

    def _plan(self, step: Step) -> Plan:
        op, threads = step.op, self.context.threads
        assert isinstance(op, Op)
        named = zip(op.operands, step.reads, strict=False)
        constants = [
            name for name, view in named if view.node.kind is Kind.CONSTANT and view == View.of(view.node)
        ]
        *inputs, out = [view.layout for view in step.reads + step.writes]
        context = self.context._replace(constants=tuple(constants))
        plan = plan_for(op, tuple(inputs), out, context)
        if (parts := math.ceil(sum([each.cycles for each in plan._launches]) / threads / PART_CYCLES)) > 1:
            plan = plan_for(
                op, tuple(inputs), out, context._replace(threads=min(parts * threads, _MOST_SHARES))
            )
        return plan

    def _planned(self, step: Step) -> Iterator[Planned]:
        """With the steps that pack its operands, unless they are constants."""
        if not isinstance(step.op, Op):
            yield Planned(step, None)
            return
        plan, reads = self._plan(step), list(step.reads)
        for name, packer in plan._packers.items():
            source = reads[at := plan._names.index(name)]
            is_constant = source.node.kind is Kind.CONSTANT and source == View.of(source.node)
            reads[at] = copy = View.of(
                Node(Kind.CONSTANT if is_constant else Kind.EMPTY, U8, (packer.size(),))
            )
            if is_constant:
                self.packed[copy.node] = source.node, packer
            elif source.size:
                for op, own in ((FusedOp((constant(0, U8),)), ()), (PackOp(packer), (source,))):
                    yield from self._planned(step._replace(op=op, reads=own, writes=(copy,)))
        yield Planned(step._replace(reads=tuple(reads)), plan)
