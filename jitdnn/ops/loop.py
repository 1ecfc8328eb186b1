"""Ops that are an expression, and so run as one fused loop."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from ..isa.levels import AVX512_FP16, REFERENCE, Level
from ..isa.types import Type
from ..kernels.expr.node import Expr, walk
from ..kernels.fused.formula import SPACED, Access, Formula
from ..kernels.fused.planner import FusedLoop, plan_loop
from ..kernels.nest import Axis
from ..reference.cast import Array, type_of
from ..reference.expr import evaluate
from .machine import machine
from .op import OUT, Context, Layout, Lowering, Op, Shape
from .plan import remembered


def broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    """np.broadcast_shapes takes fewer axes than an array may have."""
    if len(set(shapes)) == 1:
        return shapes[0]
    columns = zip_longest(*map(reversed, shapes), fillvalue=1)
    axes = [[length for length in lengths if length != 1] or [1] for lengths in columns]
    if any(lengths.count(lengths[0]) < len(lengths) for lengths in axes):
        raise ValueError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
    return tuple(lengths[0] for lengths in reversed(axes))


def axes_of(shape: Shape, layouts: Sequence[Layout]) -> list[Axis]:
    return list(map(Axis, shape, zip(*[layout.strides_as(shape) for layout in layouts], strict=True)))


def fixed_axes(axes: Sequence[Axis], context: Context) -> list[Axis] | None:
    """For `plan_loop`, from the result's."""
    return [axis for at, axis in enumerate(axes) if at not in context.varying] if context.varying else None


@dataclass(frozen=True)
class LoopOp(Op):
    """The inputs broadcast against each other. Read number i of the expression is input i."""

    name: str
    type: Type  # of the result

    @abstractmethod
    def expression(self, level: Level, inputs: tuple[Type, ...]) -> Expr:
        """In the types that suit this level. Every level's has the same meaning."""

    @property
    def title(self) -> str:
        return self.name

    @property
    def takes_sizes(self) -> bool:
        return True

    def formula(self, level: Level, inputs: tuple[Type, ...]) -> Formula:
        return Formula.of(
            self.name, level, (self.expression(level, inputs).convert(self.type),), (*inputs, self.type)
        )

    def infer(self, inputs: Sequence[Layout]) -> tuple[Type, Shape]:
        return self.type, broadcast_shape([each.shape for each in inputs])

    def reference(self, inputs: Sequence[Array], row: Shape = ()) -> Array:
        root = self.expression(REFERENCE, tuple(type_of(each.dtype) for each in inputs)).convert(self.type)
        return evaluate(walk([root]), dict(enumerate(inputs)), row).copy()

    def lower(self, inputs: Sequence[Layout], out: Layout, context: Context) -> Lowering:
        types = tuple([each.type for each in inputs])
        formula = remembered(LoopOp.formula, self, context.level, types)
        axes = axes_of(out.shape, [*inputs, out])
        fixed, is_cold = fixed_axes(axes, context), context.out_is_cold
        loop = plan_loop(formula, axes, [], context.target, context.threads, may_stream=is_cold, fixed=fixed)

        def notes() -> Iterator[str]:
            names, elements = ", ".join(each.numpy_name for each in types), math.prod(out.shape)
            yield f"problem: {self.title}, on {elements} elements of {names}, to {self.type.numpy_name}"
            yield from describe(loop, elements)
            if self.formula(AVX512_FP16, types).step > formula.step * 64 // context.level.vector_bytes:
                reason = machine().obstacles.get(AVX512_FP16, f"isa is {context.level.name}")
                yield f"passed over: float16 lanes, since {reason}; isa={AVX512_FP16.name!r} has them"

        return Lowering([loop.launch((*self.names(len(inputs)), OUT))], notes)


def describe(loop: FusedLoop, elements: int) -> Iterator[str]:
    kernel, formula, length = loop.kernel, loop.kernel.formula, loop.lanes.length
    nodes = walk(formula.results)
    lanes = max(
        (node.type for node in nodes if node.op != "constant"),
        key=lambda each: (each.size, not each.integer),
        default=formula.types[-1],
    )
    width = 8 * formula.level.vector_bytes
    yield f"lanes: {lanes.numpy_name} in {width}-bit registers, {formula.step} elements a step"
    if any(node.op == "fma_to_odd" for node in nodes):
        yield "rounding: to odd in the lanes, so that the result is as if rounded once"
    *inputs, result = (access.value for access in kernel.accesses)
    runs = (
        "across rows, since that fills the lanes better"
        if kernel.is_across
        else f"{elements // length} of {length}"
    )
    yield f"runs: {runs}; inputs {', '.join(inputs)}; result {result}"
    if loop.streams:
        yield "stores: past the caches, which the result would not fit in"
    if not {*SPACED, Access.STRIDED}.isdisjoint(kernel.accesses):
        yield (
            "passed over: whole-register access, since a strided operand is gathered; "
            "np.ascontiguousarray, or an out= in the inputs' order, would enable it"
        )
