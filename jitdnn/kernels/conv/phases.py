"""Splits a transposed convolution into ordinary ones, so that no inserted zero is ever multiplied.

    out[input * stride + tap * dilation - before] += x[input] * w[tap]

The outputs that are equal modulo the stride form a phase. The same few taps reach all of them, from
consecutive inputs, so a phase is a convolution of stride 1 with those taps in reverse. With a filter
shorter than the stride, no tap reaches some outputs, and they have only the epilogue.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..symbolic import between, count_of
from .problem import ConvProblem, Extent


class Phase(NamedTuple):
    """Along one axis."""

    outputs: range
    extent: Extent
    first_input: int = 0
    taps: range = range(0)  # in the order in which it reads them


class Part(NamedTuple):
    problem: ConvProblem
    offsets: dict[str, int]  # where it starts in each buffer


def _phases(axis: Extent) -> list[Phase]:
    common = math.gcd(axis.stride, axis.dilation)
    period, gap, phases = axis.stride // common, axis.dilation // common, []
    for first_tap in range(min(period, axis.taps)):
        taps = range(first_tap, axis.taps, period)[::-1]
        reach = taps[0] * axis.dilation - axis.before  # from the first input, with its first tap
        outputs, before = between(reach % axis.stride, axis.outputs, axis.stride), reach // axis.stride
        skipped = max(0, -before)
        if outputs and skipped < axis.inputs:
            dilation = gap if len(taps) > 1 else 1
            extent = Extent(
                axis.inputs - skipped, count_of(outputs), len(taps), 1, dilation, before + skipped
            )
            phases.append(Phase(outputs, extent, skipped, taps))
    return phases


def _unreached(outputs: range) -> Phase:
    return Phase(outputs, Extent(count_of(outputs), count_of(outputs)))


def _gaps(axis: Extent, phases: Sequence[Phase]) -> list[Phase]:
    """The outputs of no phase: as the other phases, or as what lies between these, whichever are fewer."""
    firsts = {phase.outputs.start for phase in phases}
    if min(axis.stride, axis.outputs) - len(firsts) <= sum(count_of(phase.outputs) for phase in phases):
        others = (first for first in range(min(axis.stride, axis.outputs)) if first not in firsts)
        return [_unreached(between(first, axis.outputs, axis.stride)) for first in others]
    edges = [-1, *sorted(output for phase in phases for output in phase.outputs), axis.outputs]
    return [_unreached(range(last + 1, end)) for last, end in itertools.pairwise(edges) if end > last + 1]


def _part(whole: ConvProblem, box: Sequence[Phase]) -> Part:
    w, (x_name, w_name, *result_names) = whole.w, whole.buffers
    steps = [phase.outputs.step * (count_of(phase.outputs) > 1) for phase in box]
    results = tuple(
        replace(image, strides=tuple(map(operator.mul, image.strides, steps))) for image in whole.results
    )
    corner = [phase.outputs.start for phase in box]
    offsets = {name: image.offset(corner) for name, image in zip(result_names, whole.results, strict=True)}
    problem = replace(whole, axes=tuple(phase.extent for phase in box), results=results)
    if not all(phase.taps for phase in box):
        return Part(problem.emptied(), offsets)
    taps = [(phase.taps, stride) for phase, stride in zip(box, w.tap_strides, strict=True)]
    offsets[x_name] = whole.x.offset(phase.first_input for phase in box)
    offsets[w_name] = sum(own.start * stride for own, stride in taps)
    strides = tuple(own.step * stride * (len(own) > 1) for own, stride in taps)
    own_taps = replace(w, taps=tuple(len(own) for own, _ in taps), tap_strides=strides)
    return Part(replace(problem, w=own_taps), offsets)


def parts(whole: ConvProblem) -> Iterator[Part]:
    """Together they write each output once. The axes of `whole` are those of the equation above."""
    phases = [_phases(axis) if whole.w.inputs else [] for axis in whole.axes]
    for box in itertools.product(*phases):
        yield _part(whole, box)
    for index, axis in enumerate(whole.axes):
        rest = [[_unreached(between(0, later.outputs))] for later in whole.axes[index + 1 :]]
        for box in itertools.product(*phases[:index], _gaps(axis, phases[index]), *rest):
            yield _part(whole, box)
