"""Cuts a product into tasks, and those into one share for each thread."""

import math
from collections.abc import Iterator, Sequence

from ..nest import task_record
from ..partition import SHARED_WEIGHTS_COST, Box, partition
from ..target import PAGE, Target, ceil_div
from .code import column_strides
from .problem import Problem
from .schedule import MANY_ROWS, NOMINAL_ROWS, Schedule

Shares = list[list[list[int]]]

_BYTES_PER_CYCLE = 24  # that reach a core from outside its own caches
_SHARED_LINE_CYCLES = 30  # where two threads' columns meet, they may write to the same cache line


def _interleaved_tiles(problem: Problem, plan: Schedule, target: Target) -> int:
    """Matrices that share rows of memory, as groups and heads do, take turns on a few rows at a time."""
    pitches = [
        abs(pitch)
        for buffer, pitch in enumerate(problem.row_strides)
        if any(0 < abs(axis.strides[buffer]) < min(abs(pitch), PAGE // 4) for axis in problem.batch)
    ]
    if not pitches:
        return problem.m
    return ceil_div(
        max(target.l2 // 4 // sum(pitches), NOMINAL_ROWS if plan.packs_b else MANY_ROWS // 2), plan.mr
    )


def shares(problem: Problem, plan: Schedule, target: Target, threads: int) -> Shares:
    unit, height = plan.unit, plan.mr
    row_tiles, column_tiles = ceil_div(problem.m, height), ceil_div(problem.n, plan.nr)
    factor = -(problem.zero_point + unit.shift(problem.a.type))
    tile_cycles = (
        ceil_div(plan.k, unit.depth) * unit.cycles(height, plan.vectors) + height * plan.vectors + 10
    )
    a_cycles = height * plan.k * plan.a.type.size / _BYTES_PER_CYCLE
    b_cycles = plan.nr * plan.k * unit.b_type.size / _BYTES_PER_CYCLE * (2 if plan.packs_b else 1)

    rereads_b = not plan.packs_b and plan.k * plan.n * unit.b_type.size > target.l1
    most_row_tiles = min(plan.most_row_tiles(target) or row_tiles, _interleaved_tiles(problem, plan, target))

    def cost(sides: Sequence[int]) -> float:
        *batch, rows, columns = sides
        passes = ceil_div(columns * plan.nr, plan.nc)
        edges = height * _SHARED_LINE_CYCLES if columns < column_tiles and columns * plan.nr < plan.nc else 0
        products = columns * tile_cycles * (SHARED_WEIGHTS_COST if rereads_b and rows < row_tiles else 1)
        return math.prod(batch) * (rows * (products + passes * a_cycles + edges) + columns * b_cycles)

    def tasks(box: Box) -> Iterator[list[int]]:
        *batch, all_rows, columns = box
        width = min(columns.stop * plan.nr, problem.n) - columns.start * plan.nr
        across = column_strides(plan, columns.start * plan.nr)
        limit = ceil_div(len(all_rows), ceil_div(len(all_rows), most_row_tiles))
        for first in all_rows[::limit]:
            row, counts = plan.split_rows(problem.m, range(first, min(first + limit, all_rows.stop)))
            origin = [row * down + right for down, right in zip(problem.row_strides, across, strict=True)]
            yield task_record(origin, problem.batch, batch, width, *counts, factor)

    sides = [*(axis.length for axis in problem.batch), row_tiles, column_tiles]
    return [[task for box in share for task in tasks(box)] for share in partition(sides, threads, cost)]
