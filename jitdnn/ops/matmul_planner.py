"""From the layouts of a product's operands to its plan."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ..kernels.epilogue import Epilogue, Matrix
from ..kernels.matmul import code, tasks
from ..kernels.matmul.problem import Problem
from ..kernels.matmul.schedule import Schedule, schedule
from ..kernels.nest import Axis
from ..kernels.pack import Packing
from ..kernels.postops import PostOp
from .arrays import Layout, Shape
from .machine import machine
from .plan import Plan, kernel
from .precision import Precision

_LONG_CALL_CYCLES = 50_000  # below this, handing the GIL over costs more than holding it


@dataclass(frozen=True)
class Shapes:
    """np.matmul's rules. A 1-D operand is a matrix of one row or column, which the result then lacks."""

    batch: Shape
    m: int
    k: int
    n: int
    has_rows: bool
    has_columns: bool

    @classmethod
    def of(cls, a: Shape, b: Shape) -> "Shapes":
        if not a or not b:
            raise ValueError(f"matmul needs operands of at least one dimension, not shapes {a} and {b}")
        (*a_batch, m, k), (*b_batch, depth, n) = a if len(a) > 1 else (1, *a), b if len(b) > 1 else (*b, 1)
        if k != depth:
            raise ValueError(f"shapes {a} and {b} do not match: a has {k} columns and b has {depth} rows")
        extra = len(a_batch) - len(b_batch)
        pairs = list(zip([1] * -extra + a_batch, [1] * extra + b_batch, strict=True))
        if any(left != right and 1 not in (left, right) for left, right in pairs):
            raise ValueError(f"shapes {a} and {b} do not match: their batch axes do not broadcast")
        return cls(
            tuple(right if left == 1 else left for left, right in pairs), m, k, n, len(a) > 1, len(b) > 1
        )

    @property
    def result(self) -> Shape:
        return self.batch + (self.m,) * self.has_rows + (self.n,) * self.has_columns

    def split(self, layout: Layout, rows: int | None, columns: int | None) -> tuple[Shape, Matrix]:
        """The batch strides and the matrix of a layout that has such rows and columns; None for an absent axis."""
        present = tuple(length for length in (rows, columns) if length is not None)
        strides = list(layout.strides_as(self.batch + present))
        # An axis of one element has no stride of its own. Calling it dense opens the most paths.
        across = strides.pop() if columns is not None else 0
        down = strides.pop() if rows is not None else 0
        size = layout.type.size
        return tuple(strides), Matrix(
            layout.type, size if rows in (None, 1) else down, size if columns in (None, 1) else across
        )


def plan_matmul(
    precision: Precision,
    threads: int,
    chain: tuple[PostOp, ...],
    shapes: Shapes,
    packing: Packing | None,
    inputs: tuple[Layout, ...],
    out: Layout,
) -> Plan:
    """With a `packing`, B's layout gives only the batch strides of the packed buffer."""
    rows, columns = shapes.m if shapes.has_rows else None, shapes.n if shapes.has_columns else None
    a_layout, b_layout, *others = inputs
    batch_strides, (a, b, *arrays, result) = zip(
        shapes.split(a_layout, rows, shapes.k),
        shapes.split(b_layout, shapes.k, columns),
        *(shapes.split(layout, rows, columns) for layout in (*others, out)),
        strict=True,
    )
    batch = tuple(
        Axis(length, tuple(strides)) for length, *strides in zip(shapes.batch, *batch_strides, strict=True)
    )
    is_empty = not math.prod(shapes.result)
    epilogue = Epilogue(chain, tuple(arrays), result)
    given = Problem(
        shapes.m or 1, shapes.k, shapes.n or 1, a, packing or b, epilogue, () if is_empty else batch
    )

    target, unit = machine().target(precision.level), precision.unit(a.type, b.type)
    problem, order = given.simplified(), (0, 1)
    chosen, cycles = schedule(problem, unit, target)
    if not packing and not (a.rows_are_dense and b.rows_are_dense and result.rows_are_dense):
        mirrored = given.transposed().simplified()
        other, other_cycles = schedule(mirrored, precision.unit(b.type, a.type), target)
        if other_cycles < 0.9 * cycles:
            problem, order, chosen, cycles = mirrored, (1, 0), other, other_cycles
    shares = [] if is_empty else tasks.shares(problem, chosen, target, threads)

    def notes() -> list[str]:
        return [*_describe(problem, chosen, mirrored=order[0] == 1), *precision.passed_over(a.type, b.type)]

    is_long = cycles * math.prod(shapes.result) > _LONG_CALL_CYCLES
    return Plan(precision.level, kernel(code.generate, chosen), shares, notes, order, is_long)


def _describe(problem: Problem, plan: Schedule, mirrored: bool) -> Iterator[str]:
    unit, left, right = plan.unit, *("ba" if mirrored else "ab")
    batch = math.prod(axis.length for axis in problem.batch)
    yield (
        f"problem: {f'{batch} times ' if problem.batch else ''}{problem.m}x{problem.k}:{problem.k}x{problem.n}"
        + (", computed as (b.T @ a.T).T, which suits these strides" if mirrored else "")
    )
    yield f"unit: {unit.instruction} on {unit.level.vector_bytes * 8}-bit registers, sums in {unit.sum_type.numpy_name}"
    fold = f"; {unit.fold} lanes share each column and split K" if unit.fold > 1 else ""
    yield f"tile: {' or '.join(map(str, plan.heights))} rows x {plan.nr} columns{fold}"
    yield f"blocks: {min(plan.kc, plan.k)} of K x {min(plan.nc, plan.n)} columns"
    yield f"{left}: " + (
        f"copied to {unit.a_type.numpy_name} rows, a tile's worth at a time"
        if plan.stages_a
        else "read in place"
    )
    if plan.packs_b:
        remedy = "" if mirrored else "; if it is constant, jitdnn.Matmul(b=b) packs it once"
        yield f"{right}: packed on every call{remedy}"
    else:
        yield f"{right}: " + (
            f"packed once, as {unit.b_type.numpy_name}" if plan.packing else "read in place"
        )
    if plan.epilogue.chain:
        yield f"fused: {', '.join(map(str, plan.epilogue.chain))}"
