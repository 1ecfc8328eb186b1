"""Cuts wide pooling into tiles, and each sweep of a tile into strips, so that they fit in scratch.

Here the axes are in the order of x's memory, outermost first. A tile is a number of outputs along each.
Neighbouring tiles read some inputs twice, so a wide window wants a large tile.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..partition import HAND_OVER_CYCLES
from ..target import CACHE_LINE, Target, ceil_div, even_block, round_up
from .problem import PoolProblem

RADIX = 4  # windows that a stage joins

_STRIP_SHARE, _TILE_SHARE = 1 / 8, 1 / 2  # of L2
_LEAST_RUN_BYTES = 512  # of a strip, across the axis that is swept
_PASS_CYCLES = 5  # for a vector, from L2 and back
_RUN_CYCLES, _CALL_CYCLES = 20, 150
_FAR_COST = 1.25  # of a tile that leaves L2


class Sweep(NamedTuple):
    """Pools one axis. Its shapes include the padding along that axis."""

    axis: int
    shape: tuple[int, ...]
    strip: tuple[int, ...]
    result: tuple[int, ...]


class Tiling(NamedTuple):
    tile: tuple[int, ...]
    threads: int
    cycles: float  # on that many threads


def _strip(shape: Sequence[int], swept: int, size: int, target: Target) -> tuple[int, ...]:
    line = shape[swept] * size
    least = min(math.prod(shape[swept + 1 :]), _LEAST_RUN_BYTES // size, target.scratch // 4 // line)
    room, strip = max(1, least, int(target.l2 * _STRIP_SHARE) // line), list(shape)
    for axis in reversed(range(len(shape))):
        if axis != swept:
            if shape[axis] > room:
                is_in_lines = axis + 1 == len(shape) and room * size >= CACHE_LINE
                strip[axis] = even_block(shape[axis], room, CACHE_LINE // size if is_in_lines else 1)
            room = max(1, room // strip[axis])
    return tuple(strip)


def sweeps_of(
    problem: PoolProblem, tile: Sequence[int], inputs: Sequence[int], target: Target
) -> list[Sweep]:
    """`inputs` are those that the tile reads along each axis, without the padding."""
    sweeps, shape = [], list(inputs)
    for index, (axis, outputs) in enumerate(zip(problem.axes, tile, strict=True)):
        if axis.taps > 1:
            shape[index] = axis.span(outputs)
            padded, shape[index] = tuple(shape), outputs
            sweeps.append(
                Sweep(index, padded, _strip(padded, index, problem.lanes.size, target), tuple(shape))
            )
    return sweeps


def scratch_bytes(sweeps: Sequence[Sweep], size: int) -> list[int]:
    """Of a strip, its sums, and the results of each sweep but the last."""
    strip = max(math.prod(sweep.strip) for sweep in sweeps)
    counts = strip, strip, *(math.prod(sweep.result) for sweep in sweeps[:-1])
    return [round_up(count * size, CACHE_LINE) for count in counts]


def _sweep_cycles(problem: PoolProblem, sweep: Sweep, target: Target) -> float:
    lanes, axis = target.level.vector_bytes // problem.lanes.size, problem.axes[sweep.axis]
    run = 1
    for index in reversed(range(len(sweep.strip))):
        run *= sweep.strip[index]
        if index == sweep.axis or sweep.strip[index] < problem.axes[index].inputs:
            break
    stages, strips = math.ceil(math.log(axis.taps, RADIX)), math.prod(map(ceil_div, sweep.shape, sweep.strip))
    spacing = min(axis.stride, lanes) if sweep.axis + 1 == len(sweep.shape) else 1
    inputs, outputs = math.prod(sweep.shape), math.prod(sweep.result)
    passes = (inputs * stages + outputs * spacing) / lanes * _PASS_CYCLES
    return passes + (inputs + outputs) / run * _RUN_CYCLES + strips * (stages + 1) * _CALL_CYCLES


def _halvings(problem: PoolProblem, target: Target) -> Iterator[tuple[tuple[int, ...], int, float, int]]:
    """Ever smaller tiles, each the cheapest half of the last: with their number, cycles and scratch."""
    outputs = tuple([axis.outputs for axis in problem.axes])

    def measured(tile: tuple[int, ...]) -> tuple[tuple[int, ...], int, float, int]:
        inputs = [
            min(axis.span(count), axis.inputs) if axis.taps > 1 else count
            for axis, count in zip(problem.axes, tile, strict=True)
        ]
        sweeps = sweeps_of(problem, tile, inputs, target)
        cycles = sum(_sweep_cycles(problem, sweep, target) for sweep in sweeps)
        count = math.prod(map(ceil_div, outputs, tile))
        return tile, count, count * cycles, sum(scratch_bytes(sweeps, problem.lanes.size))

    choices = [outputs]
    while choices:
        yield (best := min(map(measured, choices), key=lambda each: each[2]))
        tile = best[0]
        choices = [
            (*tile[:at], ceil_div(side, 2), *tile[at + 1 :]) for at, side in enumerate(tile) if side > 1
        ]


def choose_tiling(problem: PoolProblem, target: Target, threads: int) -> Tiling | None:
    """None if one window is too long for scratch."""
    best = None
    for tile, count, cycles, size in _halvings(problem, target):
        used = max(1, min(threads, count, int(cycles / (4 * HAND_OVER_CYCLES))))
        is_near = size <= target.l2 * _TILE_SHARE
        time = cycles / count * ceil_div(count, used) * (1 if is_near else _FAR_COST)
        if size <= target.scratch and (not best or time < best.cycles):
            best = Tiling(tile, used, time)
        if best and (cycles > best.cycles * threads or (is_near and count >= 4 * threads)):
            break
    return best
