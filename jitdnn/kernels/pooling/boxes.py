"""out[pixel] = the largest, or the mean, of x[pixel * stride + tap * dilation - padding], tap by tap.

The outputs are cut into boxes in which all have the same taps inside x, so the code never tests for a
border. Each box is a fused loop whose rows are the windows. A mean's divisor comes with the task.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from ...isa.types import bits_of
from ..conv.problem import Extent
from ..expr.node import constant, read
from ..fused.code import FusedKernel
from ..fused.formula import SCALAR, Formula
from ..fused.planner import FusedLoop, plan_loop
from ..nest import Axis
from ..spec import Launch, Shares
from ..target import Target, ceil_div
from .problem import PoolProblem

Class = tuple[range, range]  # neighbouring outputs, and the taps that fall inside the input for all of them


def _inner(axis: Extent) -> range:
    return range(axis.live_outputs(0).start, axis.live_outputs(axis.taps - 1).stop)


def _border_classes(axis: Extent) -> Iterator[Class]:
    def taps(output: int) -> range:
        first, past = (ceil_div(edge - axis.source(output), axis.dilation) for edge in (0, axis.inputs))
        return range(axis.taps)[max(0, first) : max(0, past)]

    inner = _inner(axis)
    edges = (
        itertools.chain(range(inner.start), range(inner.stop, axis.outputs)) if inner else range(axis.outputs)
    )
    yield from ((range(output, output + 1), taps(output)) for output in edges)
    if inner:
        yield inner, range(axis.taps)


def box_count(problem: PoolProblem) -> int:
    return math.prod(axis.outputs - max(0, len(_inner(axis)) - 1) for axis in problem.axes)


def _loop(problem: PoolProblem, classes: tuple[Class, ...], target: Target, threads: int) -> FusedLoop:
    outer, window, origin, divisor = [], [], [0, 0], problem.shrink
    strides = zip(problem.x_strides, problem.out_strides, strict=True)
    for index, ((outputs, taps), axis, (reading, writing)) in enumerate(
        zip(classes, problem.axes, strides, strict=True)
    ):
        outer.append(Axis(len(outputs), (axis.stride * reading, writing)))
        window.append(Axis(len(taps), (axis.dilation * reading, 0)))
        origin[0] += axis.source(outputs.start, taps.start) * reading
        origin[1] += outputs.start * writing
        divisor *= problem.divisor(index, outputs.start)
    result, scalars = problem.term(read(0, problem.lanes)).reduce(problem.op), []
    if problem.is_mean:
        result, scalars = result / read((SCALAR, 0), problem.lanes), [bits_of(divisor, problem.lanes)]
    elif not all(axis.length for axis in window):  # a dilated window can miss the input altogether
        result, window = constant(-math.inf, problem.lanes), []
    formula = Formula.of(problem.name, target.level, (result.convert(problem.out),), (problem.x, problem.out))
    is_global = all(axis.outputs == 1 for axis in problem.axes if axis.taps > 1)  # so x is one stream
    return plan_loop(formula, outer, window, target, threads, origin, scalars=scalars, may_prefetch=is_global)


def plan_boxes(problem: PoolProblem, target: Target, threads: int) -> list[Launch]:
    launches = dict[FusedKernel, tuple[Shares, list[float]]]()
    for classes in itertools.product(*map(_border_classes, problem.axes)):
        loop = _loop(problem, classes, target, threads)
        shares, cycles = launches.setdefault(loop.kernel, ([], []))
        shares += [[] for _ in loop.shares[len(shares) :]]
        for share, tasks in zip(shares, loop.shares, strict=False):
            share += tasks
        cycles.append(loop.cycles)
    return [
        Launch(kernel, shares, ("x", "out"), sum(cycles)) for kernel, (shares, cycles) in launches.items()
    ]
