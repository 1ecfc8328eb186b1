"""Runs a program: as one native call, or a step at a time for the reference or a log."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from operator import itemgetter
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .._late import collector_paused
from ..isa.levels import REFERENCE
from ..ops import run
from ..ops.machine import machine
from ..ops.meanwhile import packing_meanwhile
from ..ops.op import SHARED, Layout, Op, Packer, Shape
from ..ops.plan import LONG_CALL_CYCLES, Plan
from ..ops.run import Constant
from ..reference.cast import Array, numpy_type
from ..runtime import log
from ..runtime.native import address_of
from ..runtime.pool import SHARED_BUFFER, Check, Encoded, Job, Linked
from ..runtime.program_entry import FIRST_ARGUMENT
from ..runtime.runnable import FIRST_CONSTANT, Runnable, Snapshot
from .nodes import Kind, Node
from .program import PART_CYCLES, Planned, Problem, Program
from .sizes import as_now
from .views import View

_NOWHERE = np.zeros((), np.uint8)
_NativeSteps = list[tuple[Linked | Check, float, bool]]  # with the last two fields of a `_Turn`


def _array_at(memory: Array, offset: int, layout: Layout) -> Array:
    """Its elements may lie before the memory's first, as those of a reversed array do."""
    interface = {
        "version": 3,
        "data": (memory.ctypes.data + offset, not memory.flags.writeable),
        "typestr": f"u{layout.type.size}",
        "shape": layout.shape,
        "strides": layout.strides,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=memory)).view(
        numpy_type(layout.type)
    )


class Sized(NamedTuple):
    """All of a program that its sizes decide."""

    work: tuple[Problem | Callable[[], NoReturn], ...]  # each just once, however many layers repeat it
    places: tuple[tuple[int, ...], ...]  # for each step, the two words of each of its buffers
    arena_bytes: int
    shapes: tuple[Shape, ...]  # of the results


class _Turn(NamedTuple):
    """A launch. A long one has more shares than threads, and takes several turns."""

    encoded: Encoded
    pick: Callable[[Sequence[int]], Sequence[int]]  # its buffers' words, from those of its step
    cycles: float
    may_start_a_part: bool


def _turns(plan: Plan, threads: int) -> list[_Turn]:
    if threads in plan._turns:
        return list(plan._turns[threads])
    # A signal's handler, between two parts, might overwrite the shared buffer.
    turns, names, is_sharing = [], (*plan._names, SHARED), False
    for kernel, (_, shares, buffers, cycles) in zip(plan._kernels, plan._launches, strict=True):
        pick = itemgetter(*[word for at in map(names.index, buffers) for word in (2 * at, 2 * at + 1)])
        for first in range(0, len(shares), threads):
            if any(own := shares[first : first + threads]):
                encoded = Encoded(kernel.executable, own, len(buffers))
                turns.append(_Turn(encoded, pick, cycles / len(shares), not is_sharing))
                is_sharing |= SHARED in buffers
    plan._turns[threads] = turns
    return turns


def _runs_as_jobs(program: Program) -> bool:
    return program.context.level is not REFERENCE and not log.wants("exec")


class Executor:
    """Making one packs the program's weights, so its level must run here."""

    def __init__(self, program: Program, inputs: int) -> None:
        machine().require(program.context.level)
        self.program, self._inputs, steps = program, inputs, program.steps
        self.is_native = _runs_as_jobs(program)
        self._linked: tuple[Sized, Sequence[Plan | None]] | None
        weights = [(node.detail, packer) for node, packer in program.packed.values()]
        with collector_paused(), packing_meanwhile(weights if self.is_native else (), *program.context[:2]):
            for each in steps:
                if each.plan:
                    each.plan._generated()
        self._constants = {
            node: self._values(*program.packed.get(node, (node, None))) for node in program.constants
        }
        self._repacks: dict[tuple[int, int], Array] = {}  # by step and buffer, what replaces one of those
        self._types = [numpy_type(view.type) for view in program.results]
        work: list[Any] = [each.problem or each.step.op for each in steps]
        plans = dict(zip(work, [each.plan for each in steps], strict=True))
        numbers = {each: number for number, each in enumerate(plans)}
        self._numbers, self.plans = [numbers[each] for each in work], list(plans.values())
        places = [(*chain(*map(self._native_place, each.views)), *SHARED_BUFFER) for each in steps]
        shapes = [view.shape for view in program.results]
        self.sized = Sized(tuple(plans), tuple(places), program.arena_bytes, tuple(shapes))
        self._link(as_now(self.sized) if program.has_sizes else self.sized, self.plans)

    @collector_paused()
    def resized(self, sized: Sized, plans: Sequence[Plan | None] = ()) -> Executor | None:
        """The same program for other sizes. None if they change how an array that varies is packed."""
        other, places = copy.copy(self), list(sized.places)
        plans = plans or [each.plan() if type(each) is Problem else None for each in sized.work]
        pairs = enumerate(zip(plans, self.plans, strict=True))
        changed = {
            number: new for number, (new, old) in pairs if new and old and new._packers != old._packers
        }
        for at, number in enumerate(self._numbers) if changed else ():
            if plan := changed.get(number):
                if not (repacked := other._repacked(at, plan, places[at])):
                    return None
                places[at] = repacked
        other._link(sized._replace(places=tuple(places)), plans)
        return other

    @property
    def is_draft(self) -> bool:
        return self._linked is None

    def as_a_draft(self, jobs: Sequence[Job], arena_bytes: int, shapes: Sequence[Shape]) -> Executor:
        """It can only run those jobs, which use its weights."""
        other = copy.copy(self)
        other._linked = None
        other.runnable = Runnable(jobs, arena_bytes, list(zip(shapes, self._types, strict=False)))
        return other

    def _repacked(self, number: int, plan: Plan, places: Sequence[int]) -> tuple[int, ...] | None:
        """A step's places for a plan that wants its weights in another form, as Winograd's may."""
        planned = self.program.steps[number]
        assert planned.plan and planned.problem
        words, names = list(places), {*plan._packers, *planned.plan._packers}
        if not names.issubset(planned.problem.context.constants):
            return None
        for name in names:
            node = planned.step.reads[at := plan._names.index(name)].node
            values = self._values(self.program.packed.get(node, (node,))[0], plan._packers.get(name))
            words[2 * at + 1] = address_of(values)
            self._repacks = self._repacks | {(number, at): values}
        return tuple(words)

    def _link(self, sized: Sized, plans: Sequence[Plan | None]) -> None:
        self._linked, results = (sized, plans), list(zip(sized.shapes, self._types, strict=True))
        parts, self.is_long = self._parts(sized, plans) if self.is_native else ([], False)
        self.runnable = Runnable(list(map(Job, parts)), sized.arena_bytes, results)

    def _parts(self, sized: Sized, plans: Sequence[Plan | None]) -> tuple[list[list[Linked | Check]], bool]:
        """Each job's steps, and whether any job is long."""
        is_long, parts, cycles = False, [list[Linked | Check]()], 0.0
        for step, own_cycles, may_start_a_part in chain(*self._native_steps(sized, plans)):
            if cycles > PART_CYCLES and may_start_a_part:
                parts, cycles = [*parts, []], 0
            parts[-1].append(step)
            cycles += own_cycles
            is_long |= cycles > LONG_CALL_CYCLES
        return parts, is_long

    def snapshot(self) -> Snapshot:
        """It is linked again, with a number for each constant in place of its address."""
        assert self._linked
        (sized, plans), places, constants = self._linked, [], dict[int, tuple[int, Array]]()
        for number, (planned, given) in enumerate(zip(self.program.steps, sized.places, strict=True)):
            words = list(given)
            for at, view in enumerate(planned.views):
                if (values := self._repacks.get((number, at), self._constants.get(view.node))) is not None:
                    index, _ = constants.setdefault(id(values), (FIRST_CONSTANT + len(constants), values))
                    words[2 * at : 2 * at + 2] = index, words[2 * at + 1] - address_of(values)
            places.append(tuple(words))
        parts, _ = self._parts(sized._replace(places=tuple(places)), plans)
        return Snapshot.of(self.runnable, parts, [values for _, values in constants.values()])

    def _values(self, node: Node, packer: Packer | None) -> Array:
        weights: Constant = node.detail
        return weights.packed(packer, *self.program.context[:2]) if packer else weights.held()

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        if self.is_native:
            return self.runnable.run(inputs)
        results = self.runnable.new_results()
        bases = [_NOWHERE, self.runnable.new_arena(), *inputs, *results]
        for planned in self.program.steps:
            self._run_step(planned, bases)
        return results

    def _place(self, view: View) -> tuple[int, int]:
        """One of the call's addresses, and an offset. Constants count from the first, which is 0."""
        program, offset = self.program, view.offset * view.type.size
        memory = program.memories[view.node]
        if memory in program.places:
            return 1, program.places[memory] + offset
        if memory in program.result_numbers:
            return FIRST_ARGUMENT + self._inputs + program.result_numbers[memory], offset
        if memory.kind is Kind.INPUT:
            return FIRST_ARGUMENT + memory.detail, offset
        return 0, offset if memory.kind is Kind.CONSTANT else 0

    def _native_place(self, view: View) -> tuple[int, int]:
        index, offset = self._place(view)
        return index, offset + (address_of(self._constants[view.node]) if view.node in self._constants else 0)

    def _native_steps(self, sized: Sized, plans: Sequence[Plan | None]) -> list[_NativeSteps]:
        turns = [_turns(plan, self.program.context.threads) if plan else None for plan in plans]
        steps: list[_NativeSteps] = []
        for number, places in zip(self._numbers, sized.places, strict=True):
            if (own := turns[number]) is None:
                steps.append([(Check(sized.work[number], places[:2]), 0, True)])  # type: ignore[arg-type]
            else:
                steps.append([(Linked(each.encoded, [*each.pick(places)]), *each[2:]) for each in own])
        return steps

    def each_job(self, inputs: Sequence[Array]) -> Iterator[tuple[list[Linked | Check], list[int], bool]]:
        """For each step: its native form, the call's addresses, and whether it overwrites what it reads."""
        arrays = [self.runnable.new_arena(), *inputs, *self.runnable.new_results()]
        for planned, own in zip(self.program.steps, self._native_steps(self.sized, self.plans), strict=True):
            reads, writes = ({*map(self._native_place, views)} for views in planned.step[1:3])
            yield [step for step, *_ in own], [0, *map(address_of, arrays)], not reads.isdisjoint(writes)

    def _run_step(self, planned: Planned, bases: Sequence[Array]) -> None:
        op, is_reference, arrays, wholes = planned.step.op, self.program.context.level is REFERENCE, [], []
        for view in planned.views:
            index, offset = self._place(view)
            wholes.append(whole := self._constants.get(view.node, bases[index]))
            is_unused = view.node.kind is Kind.POSITION and not is_reference
            arrays.append(whole if is_unused else _array_at(whole, offset, view.layout))
        if not isinstance(op, Op):
            if arrays[0]:
                op()
        elif is_reference:
            op.reference_into(arrays)
        elif planned.plan and planned.plan._launches:
            run.launch(planned.plan, arrays + wholes)  # an emulator needs all that a kernel may reach
