"""From the layouts of an elementwise function's operands to its plan."""

import math
from collections.abc import Iterator

from ...isa.lanes import Types
from ...isa.levels import AVX512_FP16, Level
from ...kernels.elementwise import code, tasks
from ...kernels.elementwise.code import Access, Loop
from ...kernels.elementwise.functions import Fma, Function
from ...kernels.elementwise.tasks import Walk
from ...kernels.nest import Axis
from ...kernels.target import PAGE
from ..arrays import Layout
from ..machine import machine
from ..plan import LONG_CALL_CYCLES, Plan, kernel

_MOST_CACHED_BYTES = 32 << 20  # a larger last-level cache is shared by many cores, and no faster than memory


def plan_elementwise(
    level: Level, threads: int, function: Function, may_stream: bool, inputs: tuple[Layout, ...], out: Layout
) -> Plan:
    """`may_stream` says that nothing has just brought the result's memory into the caches."""
    layouts, elements = (*inputs, out), math.prod(out.shape)
    strides = zip(*(layout.strides_as(out.shape) for layout in layouts), strict=True)
    walk = Walk.of(list(map(Axis, out.shape, strides)) if elements else [], [each.type for each in layouts])
    types = Types(tuple(layout.type for layout in inputs), out.type)
    loop = Loop(level, function, types, walk.accesses, len(walk.outer))
    streams = (
        may_stream
        and loop.can_stream
        and walk.row.length * out.type.size >= PAGE
        and elements * out.type.size >= min(machine().processor.caches.l3 // 2, _MOST_CACHED_BYTES)
    )
    shares = tasks.shares(loop, walk, streams, threads) if elements else []
    is_long = elements * tasks.cycles_per_element(loop, walk) > LONG_CALL_CYCLES

    def notes() -> list[str]:
        return [*_describe(loop, walk, elements, streams), *_passed_over(loop)]

    return Plan(level, kernel(code.generate, loop), shares, notes, is_long=is_long)


def _describe(loop: Loop, walk: Walk, elements: int, streams: bool) -> Iterator[str]:
    function, types, lanes = loop.function, loop.types, loop.lanes
    modifiers = f" with {', '.join(function.modifiers)}" if function.modifiers else ""
    names = ", ".join(element.numpy_name for element in types.inputs)
    yield f"problem: {function.name}{modifiers}, on {elements} elements of {names}, to {types.out.numpy_name}"
    bits = 8 * loop.level.vector_bytes
    yield f"lanes: {lanes.numpy_name} in {bits}-bit registers, {loop.step} elements a step"
    if isinstance(function, Fma) and lanes is not types.out:
        yield "rounding: to odd in the lanes, so that the result is as if rounded once"
    *accesses, result = (access.value for access in loop.accesses)
    if elements:
        length = walk.row.length
        yield f"rows: {elements // length} of {length}; inputs {', '.join(accesses)}; result {result}"
    if streams:
        yield "stores: past the caches, which the result would not fit in"


def _passed_over(loop: Loop) -> Iterator[str]:
    if Access.STRIDED in loop.accesses:
        yield (
            "passed over: whole-register access, since a strided operand is copied an element at a time; "
            "np.ascontiguousarray, or an out= in the inputs' order, would enable it"
        )
    native = loop.function.lanes(AVX512_FP16, loop.types)
    if native.size < loop.lanes.size:
        reason = machine().obstacles.get(AVX512_FP16, f"isa is {loop.level.name}")
        yield f"passed over: {native.numpy_name} lanes, since {reason}; isa={AVX512_FP16.name!r} has them"
