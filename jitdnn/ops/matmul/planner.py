"""From the layouts of a product's operands to its plan."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ...isa.types import Type
from ...kernels.epilogue import Epilogue, Matrix
from ...kernels.matmul import code, tasks
from ...kernels.matmul.choose import schedule
from ...kernels.matmul.problem import Problem
from ...kernels.matmul.schedule import Schedule
from ...kernels.nest import Axis
from ...kernels.pack import Packing
from ...kernels.postops import PostOp
from ..arrays import Layout, Shape
from ..machine import machine
from ..plan import LONG_CALL_CYCLES, Plan, kernel
from ..precision import Precision, Size

_FEW_COLUMNS = 4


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
        """The batch strides and the matrix of a layout with such rows and columns; None if it lacks one."""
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
    zero_point: int,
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
    m, k, n = shapes.m or 1, shapes.k, shapes.n or 1
    given = Problem(m, k, n, a, packing or b, epilogue, () if is_empty else batch, zero_point)

    choice = _choose(precision, given, b.type)
    is_plain = a.rows_are_dense and b.rows_are_dense and result.rows_are_dense and n > _FEW_COLUMNS
    if not (packing or zero_point or is_plain):
        mirrored = _choose(precision, given.transposed(), a.type, is_mirrored=True)
        choice = mirrored if mirrored.cycles < 0.9 * choice.cycles else choice
    target = machine().target(precision.level)
    shares = [] if is_empty else tasks.shares(choice.problem, choice.schedule, target, threads)
    return Plan(
        precision.level,
        kernel(code.generate, choice.schedule),
        shares,
        lambda: [*_describe(choice), *choice.passed_over()],
        (1, 0) if choice.is_mirrored else (0, 1),
        choice.cycles * math.prod(shapes.result) > LONG_CALL_CYCLES,
    )


class _Choice(NamedTuple):
    problem: Problem
    schedule: Schedule
    cycles: float  # for each element of the result
    is_mirrored: bool
    passed_over: Callable[[], Iterator[str]]


def _choose(precision: Precision, problem: Problem, b_type: Type, is_mirrored: bool = False) -> _Choice:
    problem = problem.simplified()
    a, b = problem.a, problem.b
    size = Size(problem.m, problem.k, problem.n, isinstance(b, Matrix) and b.rows_are_dense and problem.n > 1)
    unit = precision.unit(a.type, b_type, size)
    chosen, cycles = schedule(problem, unit, machine().target(precision.level))
    return _Choice(problem, chosen, cycles, is_mirrored, lambda: precision.passed_over(a.type, b_type, size))


def _describe(choice: _Choice) -> Iterator[str]:
    problem, plan, unit = choice.problem, choice.schedule, choice.schedule.unit
    left, right = ("b", "a") if choice.is_mirrored else ("a", "b")
    times = f"{math.prod(axis.length for axis in problem.batch)} times " if problem.batch else ""
    mirror = ", computed as (b.T @ a.T).T, which suits these strides" if choice.is_mirrored else ""
    yield f"problem: {times}{problem.m}x{problem.k}:{problem.k}x{problem.n}{mirror}"
    yield f"unit: {unit}"
    fold = f"; {unit.fold} lanes share each column and split K" if unit.fold > 1 else ""
    yield f"tile: {plan.mr}{f' or {plan.mr - 1}' * plan.shortens} rows x {plan.nr} columns{fold}"
    yield f"blocks: {min(plan.kc, plan.k)} of K x {min(plan.nc, plan.n)} columns"
    if plan.stages_a:
        yield f"{left}: copied, a tile's worth of rows at a time, since {plan.stages_a}"
    else:
        yield f"{left}: read in place"
    if isinstance(plan.b, Packing):
        widened = f", and widened to {unit.b_type.numpy_name} a block at a time" * plan.packs_b
        yield f"{right}: packed once, as {plan.b.type.numpy_name}{widened}"
    elif plan.packs_b:
        remedy = "" if choice.is_mirrored else "; if it is constant, jitdnn.Matmul(b=b) packs it once"
        yield f"{right}: packed on every call{remedy}"
    else:
        yield f"{right}: read in place"
    if plan.corrects:
        yield f"zero point: corrected with the sums of {right}'s columns"
    if plan.epilogue.chain:
        yield f"fused: {', '.join(map(str, plan.epilogue.chain))}"
