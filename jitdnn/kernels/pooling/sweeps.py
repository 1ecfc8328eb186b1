"""Wide windows, an axis at a time. With W(n)[i] the total of the n taps from input i on:

    sum        W(4m + r)[i] = W(m)[i] + W(m)[i + m] + W(m)[i + 2m] + W(m)[i + 3m] + the last r taps
    largest    W(n)[i] = the largest of four W(ceil(n / 4)), which may overlap

So a window of n taps takes log4(n) stages. No term is ever taken off again, as it is from a running sum:
nothing drifts or cancels, and a NaN spoils only the windows that hold it. An output's terms are added in
the same order wherever the tiles are cut.

    for each tile                          a task
      for each axis that has a window      from x, through scratch, to the result
        for each strip
          copy it between its padding
          for each stage                   in place, over the strip as one flat array
            join windows                   the last stage writes only the outputs, and divides a mean

Every line of that is a fused loop.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

from ...isa.types import POSITION, S32, Type, bits_of
from ..conv.problem import Extent
from ..expr.node import Expr, apply, constant, read
from ..fused.formula import SCALAR, Formula
from ..fused.planner import FusedLoop, plan_loop
from ..fused.sequence import SCRATCH, SequenceKernel, Stage, call_record
from ..nest import Axis
from ..spec import Launch
from ..target import Target, contiguous_strides
from .problem import PoolProblem
from .tiles import RADIX, Sweep, Tiling, scratch_bytes, sweeps_of

_X, _OUT = range(2)


class _View(NamedTuple):
    buffer: int
    type: Type
    offset: int
    strides: tuple[int, ...]

    @classmethod
    def in_scratch(cls, element: Type, offset: int, shape: Sequence[int]) -> _View:
        return cls(SCRATCH, element, offset, contiguous_strides(shape, element.size))

    def moved(self, axis: int, steps: int) -> _View:
        return self._replace(offset=self.offset + steps * self.strides[axis])

    def at(self, corner: Sequence[int]) -> _View:
        return self._replace(offset=self.offset + sum(map(operator.mul, corner, self.strides)))

    def every(self, axis: int, step: int) -> _View:
        strides = [stride * step if index == axis else stride for index, stride in enumerate(self.strides)]
        return self._replace(strides=tuple(strides))


class _Side(NamedTuple):
    """A tile along one axis. Places count from the start of its first window."""

    outputs: int
    before: int  # padding
    inputs: int
    counted: range

    @classmethod
    def of(cls, axis: Extent, counted: range, outputs: range) -> _Side:
        first, span = axis.source(outputs.start), axis.span(len(outputs))
        before, inputs = max(0, -first), min(first + span, axis.inputs) - max(0, first)
        own = range(max(0, counted.start - first), min(span, counted.stop - first))
        return cls(len(outputs), before, inputs if axis.taps > 1 else len(outputs), own)


class _Join(NamedTuple):
    """A stage makes windows of `taps` from earlier ones, and from inputs, at these taps."""

    taps: int
    windows: Sequence[int]
    inputs: Sequence[int]


def _joins(taps: int, may_overlap: bool) -> list[_Join]:
    if taps < RADIX + (1 if may_overlap else RADIX):
        return [_Join(taps, (), range(taps))]
    part = (taps + (RADIX - 1) * may_overlap) // RADIX
    windows = sorted({min(index * part, taps - part) for index in range(RADIX)})
    return [*_joins(part, may_overlap), _Join(taps, windows, range(RADIX * part, taps))]


class _Script:
    """Writes the calls of tiles, and collects the stages that they name."""

    def __init__(self, problem: PoolProblem, target: Target) -> None:
        self.problem, self.target, self.lanes = problem, target, problem.lanes
        self.stages: dict[Stage, int] = {}
        self._loops: dict[object, FusedLoop] = {}
        self._words: list[int] = []

    def tile(self, sides: Sequence[_Side]) -> list[int]:
        problem, self._words = self.problem, []
        sweeps = sweeps_of(
            problem, [each.outputs for each in sides], [each.inputs for each in sides], self.target
        )
        _, sums_at, *results_at = itertools.accumulate([0, *scratch_bytes(sweeps, self.lanes.size)])
        source = _View(_X, problem.x, 0, problem.x_strides)
        for index, axis in enumerate(problem.axes):
            source = source.every(index, axis.stride if axis.taps == 1 else 1)
        for sweep, result_at in zip(sweeps, results_at, strict=True):
            result = _View.in_scratch(self.lanes, result_at, sweep.result)
            if sweep is sweeps[-1]:
                result = _View(_OUT, problem.out, 0, problem.out_strides)
            self._sweep(sweep, sides, source, result, sums_at)
            source = result
        return self._words

    def _sweep(
        self, sweep: Sweep, sides: Sequence[_Side], source: _View, result: _View, sums_at: int
    ) -> None:
        problem, index, lanes = self.problem, sweep.axis, self.lanes
        axis, side, padded = problem.axes[index], sides[index], None
        *early, last = _joins(axis.taps, not problem.is_mean)
        for corner in itertools.product(*map(range, itertools.repeat(0), sweep.shape, sweep.strip)):
            shape = list(map(min, sweep.strip, map(operator.sub, sweep.shape, corner)))
            strip, sums = (_View.in_scratch(lanes, at, shape) for at in (0, sums_at))
            size, gap = math.prod(shape), axis.dilation * math.prod(shape[index + 1 :])

            def terms(join: _Join, strip: _View = strip, sums: _View = sums) -> list[_View]:
                taps = [(sums, tap) for tap in join.windows] + [(strip, tap) for tap in join.inputs]
                return [view.moved(index, tap * axis.dilation) for view, tap in taps]

            if side.inputs < shape[index] and shape != padded:  # the padding lasts from strip to strip
                self._flat(constant(0 if problem.is_mean else -math.inf, lanes), [strip], size)
            padded, shape[index] = shape.copy(), side.inputs
            term = problem.term(read(0, lanes)) if source.buffer == _X else read(0, lanes)
            self._call(term, [source.at(corner), strip.moved(index, side.before)], shape)
            for join in early:
                self._flat(self._total(join), [*terms(join), sums], size - (join.taps - 1) * gap)
            total, views = self._total(last), [view.every(index, axis.stride) for view in terms(last)]
            shape[index], scalars = side.outputs, list[int]()
            if problem.is_mean and result.buffer == _OUT:
                total /= self._divisor(sides, corner, views, scalars)
            self._call(total.convert(result.type), [*views, result.at(corner)], shape, scalars)

    def _total(self, join: _Join) -> Expr:
        terms = [read(number, self.lanes) for number in range(len(join.windows) + len(join.inputs))]
        return reduce(partial(apply, self.problem.op), terms)

    def _divisor(
        self, sides: Sequence[_Side], corner: Sequence[int], views: list[_View], scalars: list[int]
    ) -> Expr:
        """Adds what it reads to `views` and `scalars`."""

        def scalar(value: float, element: Type) -> Expr:
            scalars.append(bits_of(value, element))
            return read((SCALAR, len(scalars) - 1), element)

        problem, factors, fixed = self.problem, [], self.problem.shrink
        for index, (axis, side) in enumerate(zip(problem.axes, sides, strict=True)):
            if problem.divisor(index, 0) == problem.divisor(index, axis.outputs - 1) == axis.taps:
                fixed *= axis.taps
                continue
            first, strides = read(len(views), S32), [axis.stride * (at == index) for at in range(len(sides))]
            views.append(_View(SCRATCH, POSITION, 0, tuple(strides)).at(corner))
            stop = apply("min", first + scalar(axis.taps, S32), scalar(side.counted.stop, S32))
            factors.append((stop - apply("max", first, scalar(side.counted.start, S32))).convert(self.lanes))
        return reduce(partial(apply, "mul"), factors, scalar(fixed, self.lanes))

    def _flat(self, result: Expr, views: Sequence[_View], length: int) -> None:
        self._call(result, [view._replace(strides=(self.lanes.size,)) for view in views], [length])

    def _call(
        self, result: Expr, views: Sequence[_View], shape: Sequence[int], scalars: Sequence[int] = ()
    ) -> None:
        buffers, types, offsets, strides = zip(*views, strict=True)
        if (key := (result, types, strides, *shape, *scalars)) not in self._loops:
            formula = Formula.of(self.problem.name, self.target.level, (result,), types)
            axes = list(map(Axis, shape, zip(*strides, strict=True)))
            self._loops[key] = plan_loop(formula, axes, [], self.target, 1, scalars=scalars)
        loop = self._loops[key]
        number = self.stages.setdefault(Stage(loop.kernel, buffers), len(self.stages))
        for task in loop.shares[0]:
            self._words += call_record(number, [*map(operator.add, offsets, task), *task[len(views) :]])


def plan_sweeps(problem: PoolProblem, tiling: Tiling, target: Target) -> Launch:
    script, scripts, tasks = _Script(problem, target), dict[tuple[_Side, ...], list[int]](), []
    cuts = [
        [range(axis.outputs)[first : first + side] for first in range(0, axis.outputs, side)]
        for axis, side in zip(problem.axes, tiling.tile, strict=True)
    ]
    for box in itertools.product(*cuts):
        if (sides := tuple(map(_Side.of, problem.axes, problem.counted, box))) not in scripts:
            scripts[sides] = script.tile(sides)
        inputs = [max(0, axis.source(outputs.start)) for axis, outputs in zip(problem.axes, box, strict=True)]
        x_start = sum(map(operator.mul, inputs, problem.x_strides))
        out_start = sum(
            outputs.start * stride for outputs, stride in zip(box, problem.out_strides, strict=True)
        )
        tasks.append([x_start, out_start, *scripts[sides]])
    length, threads = max(map(len, tasks)) + 1, tiling.threads
    for task in tasks:
        task += [0] * (length - len(task))
    shares = [
        tasks[len(tasks) * each // threads : len(tasks) * (each + 1) // threads] for each in range(threads)
    ]
    kernel = SequenceKernel(f"{problem.name}_sweeps_{problem.x}_{target.level.name}", 2, tuple(script.stages))
    return Launch(kernel, shares, ("x", "out"), tiling.cycles * threads)
