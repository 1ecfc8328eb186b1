"""A convolution's gradient for its weights."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..isa.types import Type
from ..kernels.conv.gradient.schedule import MOST_TAPS, choose
from ..kernels.conv.problem import ConvProblem
from ..kernels.expr.node import constant, read
from ..kernels.partition import even_parts
from ..kernels.spec import Launch, merged
from ..reference import conv as reference
from ..reference.cast import Array, cast, numpy_type
from ..runtime.memory import SHARED_BYTES
from .conv import describe, extents_of, filter_of, image_of, window_of
from .fused import FusedOp
from .geometry import Geometry
from .op import OUT, SHARED, Context, Layout, Lowering, Op, Shape
from .precision import Precision, sum_type


@dataclass(frozen=True)
class WeightGradientOp(Op):
    operands = ("x", "grad")

    type: Type  # of the result
    geometry: Geometry
    precision: Precision  # of which only `ftz` counts

    @property
    def flushes(self) -> bool:
        return self.precision.ftz

    def infer(self, inputs: Sequence[Layout]) -> tuple[Type, Shape]:
        return self.type, self.geometry.weights

    def reference(self, inputs: Sequence[Array]) -> Array:
        geometry = self.geometry
        x, grad = (each.transpose(geometry.channels_first(tuple(range(each.ndim)))) for each in inputs)
        sums = reference.conv_weight_grad(x, grad, window_of(geometry, inputs[0].shape), geometry.weights)
        return cast(sums, numpy_type(self.type))

    def lower(self, inputs: Sequence[Layout], out: Layout, context: Context) -> Lowering:
        (x, grad), geometry = inputs, self.geometry
        if 0 in x.shape or 0 in grad.shape:
            [clear] = FusedOp((constant(0, self.type),)).lower([], out, context).launches
            return Lowering([clear], lambda: ["there are no pixels, so the result is zeros"])
        sums = sum_type(x.type, grad.type)
        whole = ConvProblem(
            ("x", OUT, "grad"),
            x.shape[0],
            extents_of(geometry, x.shape, grad.shape),
            image_of(geometry, x, x.shape),
            filter_of(out, geometry.groups),
            sums,
            None,
            (image_of(geometry, grad, grad.shape),),
        )
        parts = [(choose(part, context.target, geometry.algorithm), at) for part, at in _short_filters(whole)]
        schedule, slab = parts[0][0], math.prod(out.shape) * sums.size
        pieces = schedule.pieces(SHARED_BYTES // slab if len(parts) == 1 else 1)
        launches: Sequence[Launch]
        if len(pieces) == 1:
            own = (each.launch(each.pieces(1), 0, context.threads).shifted({OUT: at}) for each, at in parts)
            launches = merged(own, context.threads)
        else:
            partial = Layout.contiguous(sums, (len(pieces), *out.shape))
            each = filter_of(Layout.contiguous(sums, out.shape), geometry.groups)
            schedule = choose(
                replace(whole, w=each, buffers=("x", SHARED, "grad")), context.target, geometry.algorithm
            )
            total = FusedOp((read(0, sums).reduce("add").convert(self.type),), row=(0,))
            [adding] = total.lower(
                [partial], Layout(out.type, partial.shape, (0, *out.strides)), context
            ).launches
            launches = schedule.launch(pieces, slab, context.threads), adding._replace(buffers=(SHARED, OUT))

        def notes() -> Iterator[str]:
            yield f"{describe(whole, len(out.shape) - 2)}; the gradient for its weights"
            yield from schedule.notes()
            if len(pieces) > 1:
                yield f"pixels: in {len(pieces)} pieces that threads can share, and then added"

        return Lowering(launches, notes)


def _short_filters(problem: ConvProblem) -> Iterator[tuple[ConvProblem, int]]:
    """Boxes of the filter's taps, each with its offset in the result."""
    w, room, sides = problem.w, MOST_TAPS, list[list[range]]()
    for taps in reversed(w.taps):
        sides.insert(0, even_parts(range(taps), room))
        room //= len(sides[0][0])
    for box in itertools.product(*sides):
        axes = tuple(
            replace(axis, taps=len(taps), before=axis.before - taps.start * axis.dilation)
            for axis, taps in zip(problem.axes, box, strict=True)
        )
        start = sum(taps.start * stride for taps, stride in zip(box, w.tap_strides, strict=True))
        yield replace(problem, axes=axes, w=replace(w, taps=tuple(map(len, box)))), start
