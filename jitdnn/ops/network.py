"""Functions of whole rows. Each row is read a few times, while it is in the cache, and written once.

softmax      e = exp(x - max(x));  out = e / sum(e)
layer_norm   d = x - mean(x);      out = d / sqrt(mean(d * d) + eps) * weight + bias
rms_norm                           out = x / sqrt(mean(x * x) + eps) * weight
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .._late import forward_public_names
from ..isa.levels import REFERENCE, Level
from ..isa.types import EXPONENT_BIAS, F64, FRACTION_BITS, Type, float_lanes
from ..kernels.expr.node import Expr, apply, at_least, at_most, bits, fma, read
from ..kernels.fused.planner import plan_loop
from ..reference.cast import Array
from .loop import LoopOp, axes_of, describe, fixed_axes
from .op import OUT, Context, Layout, Lowering, Shape
from .plan import remembered

forward_public_names(__name__)


def working_type(level: Level, x: Type) -> Type:
    return F64 if level is REFERENCE else float_lanes(x)


def _softmax(x: Expr) -> Expr:
    e = apply("exp", x - x.reduce("max"))
    return e * (1 / e.reduce("add"))


def normalised(x: Expr, first: Expr | None, eps: float) -> Expr:
    """Works on (x - first) * scale: no square overflows or underflows, and a large mean costs no precision.

    `scale` is the power of two that brings the row's largest value, or else sqrt(eps), to between 1 and 4.
    Without `first`, the mean stays.
    """
    bias, length, root = EXPONENT_BIAS[x.type], Expr("length", x.type), math.sqrt(eps)
    least_normal = 2.0 ** (1 - bias)
    largest = at_most(at_least(abs(x).reduce("max"), max(root, least_normal)), 2.0 ** (bias - 1))
    scale = 1 / (largest & bits(2 * bias + 1 << FRACTION_BITS[x.type], x.type))
    deviation = x * scale
    if first:
        shifted = fma(x, scale, -(first * scale))
        deviation = shifted - shifted.reduce("add") / length
    variance = (deviation * deviation).reduce("add") / length
    if eps:  # then a constant row must not give 0 / 0
        variance += at_least((root * scale) * (root * scale), least_normal)
    return deviation * (1 / apply("sqrt", variance))


@dataclass(frozen=True)
class RowOp(LoopOp):
    """Input 0 has the result's shape. The expression finds each row's first element after the inputs."""

    row: Shape  # its axes

    def reference(self, inputs: Sequence[Array], row: Shape = ()) -> Array:
        corner = tuple(slice(1) if axis in self.row else slice(None) for axis in range(inputs[0].ndim))
        return super().reference([*inputs, *[inputs[0][(*corner, ...)]] * self.reads_first], self.row)

    def lower(self, inputs: Sequence[Layout], out: Layout, context: Context) -> Lowering:
        names, x = self.names(len(inputs)), inputs[0]
        if self.reads_first:
            shape = tuple([1 if axis in self.row else length for axis, length in enumerate(x.shape)])
            inputs, names = [*inputs, x._replace(shape=shape)], (*names, names[0])
        formula = remembered(LoopOp.formula, self, context.level, tuple([each.type for each in inputs]))
        fixed = fixed_axes(outer := axes_of(out.shape, [*inputs, out]), context)
        row = [outer.pop(axis) for axis in reversed(self.row)]
        loop = plan_loop(formula, outer, row, context.target, context.threads, fixed=fixed)

        def notes() -> Iterator[str]:
            length = math.prod(axis.length for axis in row)
            yield f"problem: {math.prod(out.shape) // length} rows of {length}"
            yield from describe(loop, math.prod(out.shape))

        return Lowering([loop.launch((*names, OUT))], notes)

    reads_first = False


class SoftmaxOp(RowOp):
    def expression(self, level: Level, inputs: tuple[Type, ...]) -> Expr:
        return _softmax(read(0, working_type(level, inputs[0])))


@dataclass(frozen=True)
class LayerNormOp(RowOp):
    eps: float
    steps: tuple[str, ...]  # "mul" for a weight, then "add" for a bias

    reads_first = True

    def expression(self, level: Level, inputs: tuple[Type, ...]) -> Expr:
        x, *sides, first = (read(index, working_type(level, inputs[0])) for index in range(len(inputs)))
        result = normalised(x, first, self.eps)
        for step, side in zip(self.steps, sides, strict=True):
            result = apply(step, result, side)
        return result


@dataclass(frozen=True)
class RmsNormOp(RowOp):
    eps: float

    def expression(self, level: Level, inputs: tuple[Type, ...]) -> Expr:
        x, *weight = (read(index, working_type(level, inputs[0])) for index in range(len(inputs)))
        return normalised(x, None, self.eps) * weight[0] if weight else normalised(x, None, self.eps)
