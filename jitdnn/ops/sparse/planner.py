"""From the layouts of a sparse product's operands to its plan."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...isa.levels import Level
from ...isa.types import Type
from ...kernels.epilogue import Epilogue
from ...kernels.nest import Axis
from ...kernels.postops import PostOp
from ...kernels.sparse import compressed, schedule, stream, unrolled
from ...kernels.sparse.problem import Problem
from ...kernels.sparse.schedule import Profile, Schedule
from ...kernels.sparse.strip import Strips
from ...kernels.target import ceil_div
from ..arrays import Layout
from ..machine import machine
from ..matmul.planner import Shapes
from ..plan import LONG_CALL_CYCLES, Kernel, Plan, kernel
from .stream_layout import Contents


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

    @property
    def names(self) -> str:
        """Of the sparse operand and of the dense one."""
        return "ab" if self.on_left else "ba"


@dataclass(frozen=True)
class _Choice:
    """What differs between the kernels."""

    kernel: Kernel
    buffers: int  # of the sparse operand
    parts: int  # that its rows are cut into
    words: Callable[[range], Sequence[int]]  # the task's own, for some of those parts
    notes: Sequence[str]


def _plan(product: Product, problem: Problem, chosen: Schedule, entries: int, choice: _Choice) -> Plan:
    strips = Strips.of(problem, chosen.blocking)
    boxes = [] if product.is_empty else schedule.share_out(problem, chosen, product.threads, choice.parts)[1]
    shares = [
        [strips.task(problem, choice.buffers, box[:-1], *choice.words(box[-1])) for box in share]
        for share in boxes
    ]

    def notes() -> list[str]:
        m, k, n, blocking = problem.m, problem.k, problem.n, chosen.blocking
        times = f"{math.prod(axis.length for axis in problem.batch)} times " if problem.batch else ""
        mirror = "" if product.on_left else ", computed as (b.T @ a.T).T"
        packing = f"packed {blocking.depth} rows of a strip at a time" if blocking.depth else "read in place"
        return [
            f"problem: {times}{m}x{k}:{k}x{n} with {entries} entries{mirror}",
            f"strips: {blocking.width} of the {n} columns at a time, sums in {product.sums.numpy_name}",
            f"{product.names[1]}: {packing}",
            *choice.notes,
            *[f"fused: {', '.join(map(str, product.chain))}"] * bool(product.chain),
        ]

    return Plan(
        product.level, choice.kernel, shares, notes, is_long=chosen.cycles(problem) > LONG_CALL_CYCLES
    )


def plan_compressed(
    product: Product, storage: compressed.Storage, entries: int, by_rows: bool, out: Layout
) -> Plan:
    problem, target, name = product.problem(out), machine().target(product.level), product.names[0]
    if by_rows:
        chosen = schedule.by_rows(problem, Profile(entries), target)
        generator, parts = compressed.by_rows, schedule.row_parts(problem, chosen, product.threads)
        notes = [f"{name}: checked on every call and read in place; each result is summed in registers"]
    else:
        chosen = schedule.by_columns(problem, entries, target, product.threads)
        generator, parts = compressed.by_columns, 1
        notes = [
            f"{name}: checked on every call and read in place; each entry is added to sums in memory",
            f"passed over: summing in registers, which needs {name} as {'CSR' if product.on_left else 'CSC'}",
        ]
    notes.append(
        f"passed over: the prepared kernels; if {name} is constant, use jitdnn.Matmul({name}={name})"
    )
    weight = entries + compressed.ROW_WEIGHT * problem.m

    def words(own: range) -> list[int]:
        return [problem.m, problem.k, entries, weight * own.start // parts, weight * own.stop // parts]

    code = kernel(generator, Strips.of(problem, chosen.blocking), storage)
    return _plan(product, problem, chosen, entries, _Choice(code, compressed.BUFFERS, parts, words, notes))


def plan_stream(product: Product, chosen: Schedule, entries: int, contents: Contents, out: Layout) -> Plan:
    problem, blocking, starts = product.problem(out), chosen.blocking, contents.starts
    form = stream.Stream(
        contents.index_size,
        contents.kinds,
        min(ceil_div(problem.k, blocking.depth), stream.MANY_BLOCKS) if blocking.depth else 1,
        chosen.prefetches_b,
        chosen.prefetches_out,
    )
    shared = f"; {contents.shared} entries share their loads" if contents.shared else ""
    note = (
        f"{product.names[0]}: laid out once; panels of up to {blocking.panel} rows are sorted by length, "
        f"and go {blocking.height} rows at a time{shared}"
    )

    def words(own: range) -> list[int]:
        return [*starts[own.start], starts[own.stop][0], problem.k]

    code = kernel(stream.generate, Strips.of(problem, blocking), form)
    return _plan(product, problem, chosen, entries, _Choice(code, 1, len(starts) - 1, words, [note]))


def plan_unrolled(product: Product, chosen: Schedule, pattern: unrolled.Pattern, out: Layout) -> Plan:
    problem = product.problem(out)
    code = kernel(unrolled.generate, Strips.of(problem, chosen.blocking), pattern)
    note = f"{product.names[0]}: its pattern is written into the code, and rows share their loads"
    return _plan(product, problem, chosen, sum(map(len, pattern)), _Choice(code, 1, 1, lambda _: (), [note]))
