"""out[pixel] = the largest, or the mean, of x[pixel * stride + tap - padding] over the taps inside x.

The outputs are cut into boxes in which all have the same taps, so the code never tests for a border. Each
box lays its vectors along whichever axis is cheapest, and that choice is its *body*. With channels first
and a stride, a vector takes a dense run of inputs, and the lanes that are outputs are picked at the end.

The buffers are x and the result. A task's own words are its body, its length along the lanes, and its taps.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from ..isa import convert
from ..isa.assembler import Assembler
from ..isa.lanewise import Permutations
from ..isa.levels import Level
from ..isa.program import Program
from ..isa.types import Type, float_lanes
from ..isa.vector import Vectors
from .conv.problem import Extent
from .nest import Axis, Cursors, Nest, each_width, fork, step, task_record
from .partition import partition
from .target import ceil_div

_VECTORS = 4  # in flight at once
_TAP_CYCLES, _ELEMENT_CYCLES, _VECTOR_CYCLES = 1.5, 1, 5


class Word(IntEnum):
    BODY = 0
    LENGTH = 1
    TAPS = 2  # one count for each spatial axis


class Body(NamedTuple):
    axis: Axis
    spacing: int  # lanes from one output to the next


@dataclass(frozen=True)
class Schedule:
    level: Level
    name: str  # "max" or "avg"
    types: tuple[Type, Type]
    divisor: int
    tap_strides: tuple[int, ...]
    bodies: tuple[Body, ...]


def _classes(axis: Extent) -> Iterator[tuple[range, range]]:
    """Neighbouring outputs, and the taps that fall inside the input for all of them."""

    def taps(output: int) -> range:
        return range(axis.taps)[max(0, -axis.source(output)) : axis.inputs - axis.source(output)]

    inner = range(axis.live_outputs(0).start, axis.live_outputs(axis.taps - 1).stop)
    edges = (
        itertools.chain(range(inner.start), range(inner.stop, axis.outputs)) if inner else range(axis.outputs)
    )
    yield from ((range(output, output + 1), taps(output)) for output in edges)
    if inner:
        yield inner, range(axis.taps)


def schedule(
    level: Level,
    name: str,
    types: tuple[Type, Type],
    planes: Sequence[Axis],
    spatial: Sequence[tuple[Extent, tuple[int, int]]],
    threads: int,
) -> tuple[Schedule, list[list[list[int]]], float]:
    """The kernel, each thread's tasks, and their cycles. `planes` are the batch and the channels."""
    lanes, size = level.vector_bytes // float_lanes(types[0]).size, types[0].size
    bodies: dict[Body, int] = {}
    shares: list[list[list[int]]] = []
    total = 0.0

    def body_along(axis: Axis) -> Body:
        spacing, rest = divmod(axis.strides[0], size)
        return Body(axis, spacing if not rest and 1 <= spacing <= lanes // 4 else 1)

    def vector_cycles(body: Body, taps: int) -> float:
        (length, (reading, writing)), outputs = (body.axis.length, body.axis.strides), lanes // body.spacing
        by_element = taps * (reading != body.spacing * size) + (writing != types[1].size)
        return _VECTOR_CYCLES + taps * _TAP_CYCLES + by_element * min(length, outputs) * _ELEMENT_CYCLES

    def output_cycles(body: Body, taps: int) -> float:
        return (
            vector_cycles(body, taps) * ceil_div(body.axis.length, lanes // body.spacing) / body.axis.length
        )

    for classes in itertools.product(*(_classes(extent) for extent, _ in spatial)):
        axes, origin = list(planes), [0, 0]
        for (outputs, taps), (extent, (reading, writing)) in zip(classes, spatial, strict=True):
            axes.append(Axis(len(outputs), (extent.stride * reading, writing)))
            origin[0] += extent.source(outputs.start, taps.start) * reading
            origin[1] += outputs.start * writing
        counts = [len(taps) for _, taps in classes]
        _, index = min((output_cycles(body_along(axis), math.prod(counts)), i) for i, axis in enumerate(axes))
        body = body_along(axes.pop(index))
        axes.sort(key=lambda axis: -abs(axis.strides[1]))
        width, cycles = _VECTORS * (lanes // body.spacing), _VECTORS * vector_cycles(body, math.prod(counts))
        sides = [*(axis.length for axis in axes), ceil_div(body.axis.length, width)]
        total += math.prod(sides) * cycles
        for thread, share in enumerate(partition(sides, threads, lambda box: math.prod(box) * cycles)):  # noqa: B023
            shares += [[] for _ in range(thread + 1 - len(shares))]
            for *box, part in share:
                along = range(body.axis.length)[part.start * width : part.stop * width]
                start = [at + along.start * by for at, by in zip(origin, body.axis.strides, strict=True)]
                words = bodies.setdefault(body, len(bodies)), len(along), *counts
                shares[thread].append(task_record(start, axes, box, *words))
    divisor, tap_strides = math.prod(extent.taps for extent, _ in spatial), (by for _, (by, _) in spatial)
    return Schedule(level, name, types, divisor, tuple(tap_strides), tuple(bodies)), shares, total


def generate(plan: Schedule) -> Program:
    asm = Assembler(plan.level, f"{plan.name}_pool_{plan.level.name}_{plan.types[0].name}")
    vec, nest = Vectors(asm, float_lanes(plan.types[0])), Nest(asm, 2, 1 + len(plan.tap_strides))
    for index, body in enumerate(plan.bodies):
        with asm.when(nest.word(Word.BODY), "e", index), nest.axes() as at:
            _along_the_lanes(vec, plan, nest, body, at)
    return asm.finish()


def _along_the_lanes(vec: Vectors, plan: Schedule, nest: Nest, body: Body, start: Cursors) -> None:
    asm, per_vector, (reading, writing) = vec.asm, vec.lanes // body.spacing, body.axis.strides
    strides = [_VECTORS * per_vector * stride for stride in body.axis.strides]
    at = fork(asm, start, strides)
    shrink = 2.0 ** -(plan.divisor - 1).bit_length()  # exact, and keeps a sum of large values finite

    def several(outputs: int) -> None:
        counts = {first: min(per_vector, outputs - first) for first in range(0, outputs, per_vector)}
        with asm.scope():
            totals = [vec.new(-math.inf if plan.name == "max" else 0) for _ in counts]
            with ExitStack() as loops:
                pointer = asm.gpr(at[0])
                for axis, stride in enumerate(plan.tap_strides):
                    pointer = asm.gpr(pointer)
                    loops.enter_context(asm.loop(nest.word(Word.TAPS + axis)))
                    loops.callback(asm.advance, pointer, stride)
                for total, (first, count) in zip(totals, counts.items(), strict=True):
                    with asm.scope():
                        run = (count - 1) * body.spacing + 1, reading // body.spacing
                        convert.load(vec, value := vec.new(), pointer + first * reading, plan.types[0], *run)
                        if plan.name == "max":
                            vec.max(total, value, total)  # which keeps a NaN of the total's
                            vec.select(total, vec.is_nan(value), value, total)
                        else:
                            vec.accumulate(total, value, shrink)
            target = asm.gpr(at[1])
            for total, (first, count) in zip(totals, counts.items(), strict=True):
                if body.spacing > 1:
                    picks = Permutations(
                        vec, [[lane * body.spacing % vec.lanes for lane in range(vec.lanes)]]
                    )
                    picks.apply(total, vec.new(picks.table))
                if plan.name == "avg":
                    vec.div(total, total, plan.divisor * shrink)
                convert.store(vec, target + first * writing, total, plan.types[1], count, writing)
        step(asm, at, strides)

    each_width(asm, nest.word(Word.LENGTH), _VECTORS * per_vector, body.axis.length, several)
