"""Runs a program: as one native call, or a step at a time for the reference or a log."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import SimpleNamespace

import numpy as np

from ..isa.levels import REFERENCE
from ..ops import run
from ..ops.machine import machine
from ..ops.op import SHARED, Layout, Op
from ..ops.plan import LONG_CALL_CYCLES
from ..reference.cast import Array, numpy_type
from ..runtime import log
from ..runtime.memory import ARENA_AT, ARENA_BYTES, aligned_empty, own_scratch
from ..runtime.native import address_of
from ..runtime.pool import SHARED_BUFFER, Check, Job, Step, pool
from ..runtime.program_entry import FIRST_ARGUMENT
from .nodes import Kind, Node
from .program import PART_CYCLES, Planned, Program
from .views import View

_NOWHERE = np.zeros((), np.uint8)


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


class Executor:
    """Making one packs the program's weights, so its level must run here."""

    def __init__(self, program: Program, inputs: int) -> None:
        machine().require(program.context.level)
        self.program, self._inputs = program, inputs
        self._constants = {node: self._values(node) for node in program.constants}
        self._results = [(view.shape, numpy_type(view.type)) for view in program.results]
        self.is_long = False
        self.jobs = list(map(Job, self._parts())) if self.is_native else []

    @property
    def is_native(self) -> bool:
        return self.program.context.level is not REFERENCE and not log.wants("exec")

    @property
    def uses_threads_arena(self) -> bool:
        """Between the parts of a long program, a signal's handler might call another."""
        return len(self.jobs) == 1 and self.program.arena_bytes <= ARENA_BYTES

    def _values(self, node: Node) -> Array:
        weights, packer = self.program.packed.get(node, (node, None))
        values: Array = (
            weights.detail.packed(packer, *self.program.context[:2]) if packer else weights.detail.held()
        )
        return values

    def new_results(self) -> list[Array]:
        return [np.empty(*each) for each in self._results]

    def _new_arena(self) -> Array:
        return aligned_empty((self.program.arena_bytes,), np.dtype(np.uint8))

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

    def _native_steps(self, planned: Planned) -> Iterator[tuple[Step | Check, float]]:
        """With their cycles. A long launch has more shares than threads, and takes several turns."""
        places, op, plan = list(map(self._native_place, planned.views)), planned.step.op, planned.plan
        if not isinstance(op, Op):
            yield Check(op, places[0]), 0
            return
        assert plan
        threads, named = self.program.context.threads, dict(zip(plan._names, places, strict=True))
        named[SHARED] = SHARED_BUFFER
        for kernel, (_, shares, names, cycles) in zip(plan._kernels, plan._launches, strict=True):
            for first in range(0, len(shares), threads):
                own = shares[first : first + threads]
                yield Step(kernel.executable, own, [named[name] for name in names]), cycles / len(shares)

    def _parts(self) -> Iterator[list[Step | Check]]:
        part, cycles = list[Step | Check](), 0.0
        for planned in self.program.steps:
            is_sharing = False  # and a signal's handler, between two parts, might overwrite that memory
            for step, own_cycles in self._native_steps(planned):
                if cycles > PART_CYCLES and not is_sharing:
                    yield part
                    part, cycles = [], 0
                part.append(step)
                is_sharing |= isinstance(step, Step) and SHARED_BUFFER in step.buffers
                cycles += own_cycles
                self.is_long |= cycles > LONG_CALL_CYCLES
        yield part

    def each_job(self, inputs: Sequence[Array]) -> Iterator[tuple[list[Step | Check], list[int], bool]]:
        """For each step: its native form, the call's addresses, and whether it overwrites what it reads."""
        arrays = [self._new_arena(), *inputs, *self.new_results()]
        for planned in self.program.steps:
            reads, writes = ({*map(self._native_place, views)} for views in planned.step[1:3])
            steps = [step for step, _ in self._native_steps(planned)]
            yield steps, [0, *map(address_of, arrays)], not reads.isdisjoint(writes)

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
