"""Chooses how to take the windows. That decides the order of a sum, so the threads have no say in it."""

from __future__ import annotations

import math

from ..fused.code import FusedKernel
from ..fused.formula import Access
from ..spec import Launch
from ..target import Target
from .bands import choose_bands, plan_bands
from .boxes import box_count, plan_boxes
from .problem import PoolProblem
from .sweeps import plan_sweeps
from .tiles import choose_tiling

_LEAST_OVERLAP = 4  # windows that hold each input; with fewer, a sweep's copies cost more than it saves
_MOST_BOXES = 64  # more take longer to plan and to start than to run
_BOX_DISCOUNT = 0.5  # a fused loop's estimate has its operands in L2, but windows that overlap are in L1


def _in_memory_order(problem: PoolProblem) -> PoolProblem:
    axes, counted, x_strides, out_strides = zip(
        *sorted(
            zip(problem.axes, problem.counted, problem.x_strides, problem.out_strides, strict=True),
            key=lambda each: (each[0].inputs > 1, -abs(each[2])),
        ),
        strict=True,
    )
    return problem._replace(axes=axes, counted=counted, x_strides=x_strides, out_strides=out_strides)


def _sweeps_pay(problem: PoolProblem, target: Target) -> bool:
    overlap = math.prod(
        axis.outputs * axis.taps / axis.span(axis.outputs) for axis in problem.axes if axis.taps > 1
    )
    has_many_boxes = box_count(problem) > _MOST_BOXES
    if not (has_many_boxes or overlap >= _LEAST_OVERLAP) or not (tiling := choose_tiling(problem, target, 1)):
        return False
    return has_many_boxes or tiling.cycles < _BOX_DISCOUNT * sum(
        launch.cycles for launch in plan_boxes(problem, target, 1)
    )


def plan_pooling(
    problem: PoolProblem, target: Target, threads: int, shared_bytes: int
) -> tuple[list[Launch], list[str]]:
    """And notes on the choice. Its buffers are "x", "out" and "shared"."""
    ordered = _in_memory_order(problem)
    if bands := choose_bands(ordered, target, shared_bytes):
        note = f"windows: in bands of {bands.rows * bands.side_by_side} pixels"
        return plan_bands(ordered, bands, target, threads), [note]
    if _sweeps_pay(ordered, target) and (tiling := choose_tiling(ordered, target, threads)):
        tile = "x".join(map(str, tiling.tile))
        return [plan_sweeps(ordered, tiling, target)], [f"windows: an axis at a time, in tiles of {tile}"]
    launches, notes = plan_boxes(problem, target, threads), ["windows: tap by tap"]
    if any(
        isinstance(each.kernel, FusedKernel) and Access.STRIDED in each.kernel.accesses for each in launches
    ):
        notes.append("some vectors are gathered an element at a time; dense channels would avoid that")
    return launches, notes
