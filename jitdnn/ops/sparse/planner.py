"""From the layouts of a sparse product's operands to its plan."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ...isa.levels import Level
from ...isa.types import Type
from ...kernels.epilogue import Epilogue
from ...kernels.nest import Axis
from ...kernels.partition import Box
from ...kernels.postops import PostOp
from ...kernels.sparse import compressed, schedule, stream
from ...kernels.sparse.problem import Problem
from ...kernels.sparse.schedule import Profile, Schedule
from ...kernels.sparse.strip import Strips
from ..arrays import Layout
from ..machine import machine
from ..matmul_planner import Shapes
from ..plan import Plan, kernel
from .layout import Contents

_LONG_CALL_CYCLES = 50_000


@dataclass(frozen=True)
class Product:
    """All that a plan depends on, but for the sparse operand's arrays and the result's layout."""

    level: Level
    threads: int
    sums: Type
    chain: tuple[PostOp, ...]
    shapes: Shapes
    on_left: bool  # where the sparse operand is
    inputs: tuple[Layout, ...]  # the dense operand, then the chain's arrays

    @property
    def is_empty(self) -> bool:
        return not math.prod(self.shapes.result)

    def problem(self, out: Layout) -> Problem:
        """With the sparse operand on the right, it is the transposed product that is computed."""
        shapes, (dense, *others) = self.shapes, self.inputs
        rows, columns = shapes.m if shapes.has_rows else None, shapes.n if shapes.has_columns else None
        strides, matrices = zip(
            shapes.split(dense, *((shapes.k, columns) if self.on_left else (rows, shapes.k))),
            *(shapes.split(layout, rows, columns) for layout in (*others, out)),
            strict=True,
        )
        b, *arrays, result = matrices if self.on_left else (matrix.transposed() for matrix in matrices)
        m, n = (shapes.m, shapes.n) if self.on_left else (shapes.n, shapes.m)
        batch = [Axis(length or 1, tuple(each)) for length, *each in zip(shapes.batch, *strides, strict=True)]
        epilogue = Epilogue(self.chain, tuple(arrays), result)
        return Problem(m or 1, shapes.k, n or 1, self.sums, b, epilogue, tuple(batch)).simplified()

    def describe(self, problem: Problem, strips: Strips, entries: int) -> Iterator[str]:
        blocking, dense = strips.blocking, "b" if self.on_left else "a"
        batch = f"{math.prod(axis.length for axis in problem.batch)} times " if problem.batch else ""
        yield (
            f"problem: {batch}{problem.m}x{problem.k} with {entries} entries, times {problem.k}x{problem.n}"
            + ("" if self.on_left else ", computed as (b.T @ a.T).T")
        )
        yield f"strips: {blocking.width} of {problem.n} columns at a time, sums in {self.sums.numpy_name}"
        yield f"{dense}: " + (
            f"packed {blocking.depth} rows of a strip at a time" if blocking.depth else "read in place"
        )
        if self.chain:
            yield f"fused: {', '.join(map(str, self.chain))}"


def plan_compressed(
    product: Product, storage: compressed.Storage, entries: int, by_rows: bool, out: Layout
) -> Plan:
    problem, target = product.problem(out), machine().target(product.level)
    if by_rows:
        chosen = schedule.by_rows(problem, Profile(entries), target)
    else:
        chosen = schedule.by_columns(problem, entries, target, product.threads)
    strips = Strips.of(problem, chosen.blocking)
    parts = schedule.row_parts(problem, chosen, product.threads) if by_rows else 1
    _, shares = schedule.share_out(problem, chosen, product.threads, parts)
    weight = entries + compressed.ROW_WEIGHT * problem.m

    def task(box: Box) -> list[int]:
        ends = (weight * part // parts for part in (box[-1].start, box[-1].stop))
        return strips.task(problem, compressed.BUFFERS, box[:-1], problem.m, problem.k, entries, *ends)

    def notes() -> list[str]:
        name = "a" if product.on_left else "b"
        how = "each result is summed in registers" if by_rows else "each entry is added to sums in memory"
        return [
            *product.describe(problem, strips, entries),
            f"{name}: checked on every call, and read in place; {how}",
            f"passed over: the stream kernel, which needs an analysis; if {name} is constant, "
            f"jitdnn.Matmul({name}={name}) does that once",
        ]

    return Plan(
        product.level,
        kernel(compressed.by_rows if by_rows else compressed.by_columns, strips, storage),
        [] if product.is_empty else [list(map(task, share)) for share in shares],
        notes,
        is_long=chosen.cycles(problem) > _LONG_CALL_CYCLES,
    )


def plan_stream(product: Product, chosen: Schedule, entries: int, contents: Contents, out: Layout) -> Plan:
    problem = product.problem(out)
    strips, starts = Strips.of(problem, chosen.blocking), contents.starts
    _, shares = schedule.share_out(problem, chosen, product.threads, len(starts) - 1)
    form = stream.Stream(
        contents.index_size,
        contents.kinds,
        chosen.blocking.splits(problem.k),
        chosen.prefetches_b,
        chosen.prefetches_out,
    )

    def task(box: Box) -> list[int]:
        return strips.task(problem, 1, box[:-1], *starts[box[-1].start], starts[box[-1].stop][0], problem.k)

    def notes() -> list[str]:
        shared = f"; {contents.shared} entries share loads with other rows" if contents.shared else ""
        return [
            *product.describe(problem, strips, entries),
            f"{'a' if product.on_left else 'b'}: laid out once, sorted by length in panels of up to "
            f"{chosen.blocking.panel} rows, {chosen.blocking.height} side by side{shared}",
        ]

    return Plan(
        product.level,
        kernel(stream.generate, strips, form),
        [list(map(task, share)) for share in shares],
        notes,
        is_long=chosen.cycles(problem) > _LONG_CALL_CYCLES,
    )
