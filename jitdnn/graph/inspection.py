"""Looking inside a program: what each step does, and how near its time is to the machine's limit."""

from __future__ import annotations

import linecache
import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from ..isa.levels import REFERENCE
from ..isa.types import F32, S8, U8
from ..kernels.expr.node import read
from ..ops import run
from ..ops.attention import AttentionOp
from ..ops.conv import ConvOp
from ..ops.conv_transpose import ConvTransposeOp
from ..ops.fused import FusedOp
from ..ops.matmul import MatmulOp
from ..ops.op import Context, Lowering, Op
from ..ops.peak import measure_peak
from ..ops.plan import Plan, plan_for
from ..ops.precision import Precision
from ..ops.product import ProductOp
from ..ops.quantized import QuantizedOp, plane_of
from ..ops.subnormals import subnormal_notes
from ..reference.cast import Array
from ..runtime.memory import aligned_zeros
from ..runtime.native import address_of
from ..runtime.pool import Check, Job, Linked, Step, pool
from .executor import Executor
from .nodes import Kind
from .passes.constants import is_known, values_of
from .program import Planned, Program
from .views import View

_ROUNDS = 5
_LEAST_BATCH_SECONDS, _MOST_REPEATS = 2e-4, 1000
_LARGEST_COPY = 128 << 20


def _size(count: float) -> str:
    power = min(int(math.log(max(count, 1), 1024)), 3)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def _title(planned: Planned) -> str:
    if not planned.plan:
        return "check, and stop if it fails"
    return planned.plan.impl if planned.plan._launches else type(planned.step.op).__name__


def _lines(planned: Planned) -> Iterator[str]:
    for file, line in planned.step.sources:
        if line:
            yield f"{Path(file).name}:{line}: {linecache.getline(file, line).strip()}".rstrip(": ")
        else:  # a model's node
            yield file.removeprefix("<").removesuffix(">")


class ProgramPlan(Plan):
    """A jitted function's plan, for the arguments that `jitdnn.plan` was given."""

    __module__ = "jitdnn"

    def __init__(self, name: str, program: Program, inputs: Callable[[], Sequence[Array]]) -> None:
        """`inputs` gives arrays that the program may overwrite."""
        launches = [launch for each in program.steps if each.plan for launch in each.plan._launches]
        self._name, self._compiled, self._inputs = name, program, inputs
        super().__init__(program.context.level, Lowering(launches, list), ())

    @property
    def threads(self) -> int:
        return min(super().threads, self._compiled.context.threads)

    def explain(self) -> str:
        """Each step, with the source lines fused into it, its arrays and its kernel; and the arena's size."""
        program, count = self._compiled, len(self._compiled.steps)
        lines = [
            f"{self._name}: {count} step{'s' * (count != 1)} for {self.isa}, "
            f"arena of {_size(program.arena_bytes)}"
        ]
        for number, planned in enumerate(program.steps, 1):
            head, *notes = planned.plan.explain().splitlines() if planned.plan else [_title(planned)]
            lines += f"{number}. {head}", *(f"   | {line}" for line in _lines(planned))
            for verb, views in (("reads", planned.step.reads), ("writes", planned.step.writes)):
                lines += (
                    [f"   {verb}: {', '.join(dict.fromkeys(map(self._describe, views)))}"] if views else []
                )
            lines += [f" {note}" for note in notes]
            lines += [f"   {note}" for note in self._subnormal_notes(planned)]
        return "\n".join(lines)

    def _subnormal_notes(self, planned: Planned) -> Iterator[str]:
        if not isinstance(op := planned.step.op, ProductOp) or op.flushes:
            return
        for name, view in zip(op.operands, planned.step.reads, strict=False):
            if packed := self._compiled.packed.get(view.node):
                view = View.of(packed[0])
            if isinstance(op, QuantizedOp) and name == "b":
                yield from subnormal_notes(name, plane_of(view.node.detail.plain(), op.form, "scales"))
            elif is_known(view):
                yield from subnormal_notes(name, values_of(view))

    def _describe(self, view: View) -> str:
        program = self._compiled
        memory = program.memories[view.node]
        if memory in program.packed:
            return f"packed weights ({_size(memory.size)})"
        if memory.kind is Kind.INPUT:
            return f"argument {memory.detail}"
        if memory in program.places:
            place = f"arena + {program.places[memory]}"
        else:
            number = program.result_numbers.get(memory)
            place = memory.kind.name.lower() if number is None else f"result {number}"
        return f"{place} ({view.type.numpy_name} {'x'.join(map(str, memory.shape)) or 'scalar'})"

    def profile(self) -> str:
        """Runs the steps on copies of the arguments, and gives each one's time beside its limit.

        The limit is the longer of two times: its multiplications or vector operations at this CPU's measured
        peak, and its bytes at the measured speed of a copy of that size.
        """
        if self._level is REFERENCE:
            raise ValueError("the reference has no kernels to profile: choose another isa")
        program, inputs = self._compiled, self._inputs()
        executor = Executor(program, len(inputs))
        rounds = [self._timed(executor, self._inputs()) for _ in range(_ROUNDS)]
        seconds = [min(times) for times in zip(*rounds, strict=True)]
        lines = [f"{'step':>4} {'us':>10} {'limit':>10} {'share':>6}  {'set by':8} kernel and source"]
        for number, (planned, took) in enumerate(zip(program.steps, seconds, strict=True), 1):
            limit, cause = self._limit(planned)
            figures = f"{number:4} {took * 1e6:10.2f} {limit * 1e6:10.2f} {limit / took:6.0%}"
            lines.append(f"{figures}  {cause:8} {_title(planned)}  {next(_lines(planned), '')}")
        return "\n".join([*lines, f"{'all':>4} {sum(seconds) * 1e6:10.2f}"])

    def _timed(self, executor: Executor, inputs: Sequence[Array]) -> list[float]:
        """So that Python's part does not count, a short step is repeated in one job, if it can be."""
        times = []
        for steps, addresses, overwrites in executor.each_job(inputs):
            if (once := _seconds(steps, addresses)) < _LEAST_BATCH_SECONDS and not overwrites:
                repeats = min(int(_LEAST_BATCH_SECONDS / once) * 10, _MOST_REPEATS)
                once = _seconds(steps * repeats, addresses) / repeats
            else:
                once = max(once - min(_seconds([], addresses) for _ in range(3)), once / 10)
            times.append(once)
        return times

    def _limit(self, planned: Planned) -> tuple[float, str]:
        op, plan, level = planned.step.op, planned.plan, self._level
        if not (plan and isinstance(op, Op)) or (
            isinstance(op, AttentionOp) and op.has_lengths
        ):  # its work varies
            return 0, "-"
        context, reads = Context(level, min(plan.threads, self.threads)), planned.step.reads
        weights = (
            self._compiled.packed[reads[1].node][0]
            if reads[1:] and reads[1].node in self._compiled.packed
            else None
        )
        unit, elements = Precision().unit(level, F32, F32), planned.step.writes[-1].size
        operations = 0.0
        if isinstance(op, MatmulOp | ConvOp):
            unit = op.precision.unit(level, reads[0].type, (weights or reads[1]).type)
            depth = reads[0].shape[-1] if isinstance(op, MatmulOp) else math.prod(op.geometry.weights[1:])
            operations = 2 * elements * depth
        elif isinstance(op, ConvTransposeOp):  # every input meets every weight of its channel
            operations = 2 * reads[0].size * math.prod(op.geometry.weights[1:])
        elif isinstance(op, QuantizedOp):
            unit = Precision().unit(level, U8, S8) if reads[0].type is S8 else unit
            operations = 2 * elements * math.prod(reads[0].shape[1:])
        elif isinstance(op, AttentionOp):
            scores = math.prod(planned.step.writes[-1].shape[:-1]) * reads[1].shape[-2] / (1 + op.is_causal)
            operations = 2 * scores * (reads[1].shape[-1] + reads[2].shape[-1])
        elif formula := getattr(plan._launches[0].kernel, "formula", None):
            operations = 2 * unit.lanes * formula.operations * elements / formula.step
        touched: dict[object, float] = {}
        for view in planned.views:
            own = math.prod(length for length, stride in view.axes if stride) * view.type.size
            touched[view.node] = max(touched.get(view.node, 0), own * (view.node.kind is not Kind.POSITION))
        moved = sum(touched.values())
        speed = _copy_speed(context, min(1 << int(moved).bit_length(), _LARGEST_COPY))
        return max((operations / _peak(unit, context.threads), "compute"), (moved / speed, "memory"))


_peak = cache(measure_peak)


def _seconds(steps: Sequence[Step | Linked | Check], addresses: Sequence[int]) -> float:
    job, start = Job(steps), time.perf_counter()
    pool().run(job, addresses)
    return time.perf_counter() - start


@cache
def _copy_speed(context: Context, size: int) -> float:
    """Bytes read and written in a second, when they span about this many."""
    arrays = np.split(aligned_zeros(max(size, 4096)).view(np.float32), 2)
    arrays[0][...] = 1  # untouched pages would all be one
    plan = plan_for(FusedOp((read(0, F32),)), (run.layout_of(arrays[0]),), run.layout_of(arrays[1]), context)
    steps = [Step(plan._kernels[0].executable, plan._launches[0].shares, [(0, 0), (1, 0)])]
    repeats = min(max(1, (4 << 20) // size), _MOST_REPEATS)
    best = min(_seconds(steps * repeats, list(map(address_of, arrays))) for _ in range(_ROUNDS))
    return 2 * arrays[0].nbytes * repeats / best
