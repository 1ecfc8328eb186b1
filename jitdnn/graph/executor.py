"""Runs a program: as one native call, or a step at a time for the reference or a log."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from operator import itemgetter
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..isa.levels import REFERENCE
from ..ops import run
from ..ops.machine import machine
from ..ops.op import SHARED, Layout, Op, Packer, Shape
from ..ops.plan import LONG_CALL_CYCLES, Plan
from ..ops.run import Constant
from ..reference.cast import Array, numpy_type
from ..runtime import log
from ..runtime.memory import ARENA_AT, ARENA_BYTES, aligned_empty, own_scratch
from ..runtime.native import address_of
from ..runtime.pool import SHARED_BUFFER, Check, Encoded, Job, Linked, pool
from ..runtime.program_entry import FIRST_ARGUMENT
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
    # A signal's handler, between two parts, might overwrite the shared buffer.
    turns, names, is_sharing = [], (*plan._names, SHARED), False
    for kernel, (_, shares, buffers, cycles) in zip(plan._kernels, plan._launches, strict=True):
        pick = itemgetter(*[word for at in map(names.index, buffers) for word in (2 * at, 2 * at + 1)])
        for first in range(0, len(shares), threads):
            if any(own := shares[first : first + threads]):
                encoded = Encoded(kernel.executable, own, len(buffers))
                turns.append(_Turn(encoded, pick, cycles / len(shares), not is_sharing))
                is_sharing |= SHARED in buffers
    return turns


class Executor:
    """Making one packs the program's weights, so its level must run here."""

    def __init__(self, program: Program, inputs: int) -> None:
        machine().require(program.context.level)
        self.program, self._inputs, steps = program, inputs, program.steps
        self._constants = {
            node: self._values(*program.packed.get(node, (node, None))) for node in program.constants
        }
        self._types = [numpy_type(view.type) for view in program.results]
        work: list[Any] = [each.problem or each.step.op for each in steps]
        plans = dict(zip(work, [each.plan for each in steps], strict=True))
        numbers = {each: number for number, each in enumerate(plans)}
        self._numbers, self._plans = [numbers[each] for each in work], list(plans.values())
        places = [(*chain(*map(self._native_place, each.views)), *SHARED_BUFFER) for each in steps]
        shapes = [view.shape for view in program.results]
        self.sized = Sized(tuple(plans), tuple(places), program.arena_bytes, tuple(shapes))
        self._link(as_now(self.sized) if program.has_sizes else self.sized, self._plans)

    def resized(self, sized: Sized) -> Executor | None:
        """The same program for other sizes. None if they change how an array that varies is packed."""
        other, places = copy.copy(self), list(sized.places)
        plans = [each.plan() if type(each) is Problem else None for each in sized.work]
        pairs = enumerate(zip(plans, self._plans, strict=True))
        changed = {
            number: new for number, (new, old) in pairs if new and old and new._packers != old._packers
        }
        for at, number in enumerate(self._numbers) if changed else ():
            if plan := changed.get(number):
                if not (repacked := other._repacked(self.program.steps[at], plan, places[at])):
                    return None
                places[at] = repacked
        other._link(sized._replace(places=tuple(places)), plans)
        return other

    def _repacked(self, planned: Planned, plan: Plan, places: Sequence[int]) -> tuple[int, ...] | None:
        """A step's places for a plan that wants its weights in another form, as Winograd's may."""
        assert planned.plan and planned.problem
        words, names = list(places), {*plan._packers, *planned.plan._packers}
        if not names.issubset(planned.problem.context.constants):
            return None
        for name in names:
            node = planned.step.reads[at := plan._names.index(name)].node
            values = self._values(self.program.packed.get(node, (node,))[0], plan._packers.get(name))
            words[2 * at + 1] = address_of(values)  # which its constant keeps
        return tuple(words)

    def _link(self, sized: Sized, plans: Sequence[Plan | None]) -> None:
        self._results, self._arena_bytes = (
            list(zip(sized.shapes, self._types, strict=True)),
            sized.arena_bytes,
        )
        self.is_long, parts, cycles = False, [list[Linked | Check]()], 0.0
        for steps in self._native_steps(sized, plans) if self.is_native else ():
            for step, own_cycles, may_start_a_part in steps:
                if cycles > PART_CYCLES and may_start_a_part:
                    parts, cycles = [*parts, []], 0
                parts[-1].append(step)
                cycles += own_cycles
                self.is_long |= cycles > LONG_CALL_CYCLES
        self.jobs = list(map(Job, parts)) if self.is_native else []

    @property
    def is_native(self) -> bool:
        return self.program.context.level is not REFERENCE and not log.wants("exec")

    @property
    def uses_threads_arena(self) -> bool:
        """Between the parts of a long program, a signal's handler might call another."""
        return len(self.jobs) == 1 and self._arena_bytes <= ARENA_BYTES

    def _values(self, node: Node, packer: Packer | None) -> Array:
        weights: Constant = node.detail
        return weights.packed(packer, *self.program.context[:2]) if packer else weights.held()

    def new_results(self) -> list[Array]:
        return [np.empty(*each) for each in self._results]

    def _new_arena(self) -> Array:
        return aligned_empty((self._arena_bytes,), np.dtype(np.uint8))

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        results = self.new_results()
        if not self.is_native:
            bases = [_NOWHERE, self._new_arena(), *inputs, *results]
            for planned in self.program.steps:
                self._run_step(planned, bases)
            return results
        arena = None if self.uses_threads_arena else self._new_arena()
        start = own_scratch() + ARENA_AT if arena is None else address_of(arena)
        addresses = [0, start, *map(address_of, inputs), *map(address_of, results)]
        for job in self.jobs:
            pool().run(job, addresses)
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
        arrays = [self._new_arena(), *inputs, *self.new_results()]
        for planned, own in zip(self.program.steps, self._native_steps(self.sized, self._plans), strict=True):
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
