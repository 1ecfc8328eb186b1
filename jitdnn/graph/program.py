"""A graph, compiled for one level and one number of threads: its steps' plans, and where each array lives."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import nullcontext
from typing import NamedTuple

from ..isa.types import U8
from ..kernels.expr.node import constant, read
from ..kernels.symbolic import Symbols, is_symbolic, now
from ..ops.fused import FusedOp
from ..ops.op import OUT, Context, Layout, Op, Packer
from ..ops.plan import Plan, plan_for
from ..ops.run import PackOp
from ..runtime.host import system
from .nodes import Graph, Kind, Node
from .passes.arena import plan_arena
from .passes.constants import is_known
from .pipeline import steps_of
from .sizes import as_now
from .steps import Step
from .views import View

# Python answers Ctrl-C between native calls, so a longer program is cut into parts of about this length.
PART_CYCLES = 300_000_000
_MOST_SHARES = 4096
_SURELY_FITS = 1 << 30  # bytes, under which the system is not asked


class Problem(NamedTuple):
    """All that a step's plan depends on."""

    op: Op
    inputs: tuple[Layout, ...]
    out: Layout
    context: Context

    def plan(self, make: Callable[..., Plan] = plan_for) -> Plan:
        plan, threads = make(*self), self.context.threads
        if (parts := math.ceil(plan._cycles / threads / PART_CYCLES)) > 1:
            plan = make(*self[:3], self.context._replace(threads=min(parts * threads, _MOST_SHARES)))
        return plan


class Planned(NamedTuple):
    step: Step
    problem: Problem | None  # a check has neither
    plan: Plan | None

    @property
    def views(self) -> tuple[View, ...]:
        return self.step.reads + self.step.writes


def _require_room(node: Node) -> None:
    """Planning takes time in proportion to an array, so one that could never be made is refused first."""
    size = now(node.size) * node.type.size
    if size > _SURELY_FITS and size > (limit := system.memory_limit()):
        raise MemoryError(f"cannot allocate {size >> 20:,} MiB for {node.shape}: there are {limit >> 20:,}")


def _is_a_whole_constant(view: View) -> bool:
    return is_known(view) and view == View.of(view.node)


def _with_copies(steps: Iterable[Step]) -> Iterator[Step]:
    """The passes give any step any strides, so one that needs contiguous arrays may need copies."""

    def copy(step: Step, source: View, target: View) -> Step:
        return step._replace(op=FusedOp((read(0, source.layout.type),)), reads=(source,), writes=(target,))

    for step in steps:
        if not isinstance(step.op, Op) or not step.op.contiguous:
            yield step
            continue
        given = [*step.reads, *step.writes]
        *reads, out = (
            View.of(Node(Kind.EMPTY, view.type, view.shape))
            if name in step.op.contiguous and view.size and not view.is_dense
            else view
            for name, view in zip((*step.op.names(len(step.reads)), OUT), given, strict=True)
        )
        yield from (copy(step, old, new) for old, new in zip(given, reads, strict=False) if new is not old)
        yield step._replace(reads=tuple(reads), writes=(out,))
        if out is not given[-1]:
            yield copy(step, out, given[-1])


class Program:
    def __init__(
        self, graph: Graph, context: Context, skipped: Collection[str] = (), symbols: Symbols | None = None
    ) -> None:
        # Later traces must find these as they were first met, even if a pass replaces them.
        self._originals = [node.detail for node in graph.nodes if node.kind is Kind.CONSTANT]
        with symbols.in_passes() if symbols else nullcontext():
            steps = steps_of(graph, skipped)
        self.context, self.memories, self.results = context, graph.memories(), graph.results
        self.packed: dict[Node, tuple[Node, Packer]] = {}  # for each packed copy, the constant and its packer
        self.has_sizes, self._plans = bool(symbols), dict[Problem, Plan]()
        self.steps = [planned for step in _with_copies(steps) for planned in self._planned(step)]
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

    def _problem(self, step: Step) -> Problem:
        op = step.op
        assert isinstance(op, Op)
        named = zip(op.operands, step.reads, strict=False)
        constants = tuple([name for name, view in named if _is_a_whole_constant(view)])
        *inputs, out = [view.layout for view in step.reads + step.writes]
        context = self.context._replace(constants=constants)
        if self.has_sizes and any(is_symbolic(each.shape + each.strides) for each in (*inputs, out)):
            varying = tuple([axis for axis, length in enumerate(out.shape) if is_symbolic([length])])
            context = context._replace(sizes_vary=True, varying=varying)
        return Problem(op, tuple(inputs), out, context)

    def _planned(self, step: Step) -> Iterator[Planned]:
        """With the steps that pack its operands, unless they are constants."""
        if not isinstance(step.op, Op):
            yield Planned(step, None, None)
            return
        problem, reads = self._problem(step), list(step.reads)
        _require_room(step.writes[-1].node)
        if (plan := self._plans.get(problem)) is None:
            plan = self._plans[problem] = (as_now(problem) if self.has_sizes else problem).plan()
        for name, packer in plan._packers.items():
            source = reads[at := plan._names.index(name)]
            is_constant = _is_a_whole_constant(source)
            reads[at] = copy = View.of(
                Node(Kind.CONSTANT if is_constant else Kind.EMPTY, U8, (packer.size(),))
            )
            if is_constant:
                self.packed[copy.node] = source.node, packer
            elif source.size:
                for op, own in ((FusedOp((constant(0, U8),)), ()), (PackOp(packer), (source,))):
                    yield from self._planned(step._replace(op=op, reads=own, writes=(copy,)))
        yield Planned(step._replace(reads=tuple(reads)), problem, plan)
