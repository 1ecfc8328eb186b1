"""The largest value, or the mean, of each window of an image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..isa.types import Type
from ..kernels.conv.problem import Extent
from ..kernels.pooling.planner import plan_pooling
from ..kernels.pooling.problem import PoolProblem
from ..kernels.target import ceil_div
from ..reference import pooling
from ..reference.cast import Array, cast, numpy_type
from ..runtime.memory import SHARED_BYTES
from .geometry import Pairs
from .op import Context, Layout, Lowering, Op, Shape


@dataclass(frozen=True)
class PoolOp(Op):
    """The window is given for every axis of x. Padding is narrower than the window."""

    operands = ("x",)

    name: str  # "max_pool" or "avg_pool"
    type: Type
    taps: Shape
    stride: Shape
    dilation: Shape
    padding: Pairs
    ceil_mode: bool
    counts_padding: bool

    def _extents(self, shape: Shape) -> tuple[Extent, ...]:
        extents = []
        for length, taps, step, gap, (before, after) in zip(
            shape, self.taps, self.stride, self.dilation, self.padding, strict=True
        ):
            span = (taps - 1) * gap + 1
            room = before + length + after - span
            outputs = (ceil_div(room, step) if self.ceil_mode else room // step) + 1
            outputs = min(outputs, ceil_div(before + length, step))  # no window starts past the input
            if length and outputs < 1:
                raise ValueError(
                    f"the kernel is larger than x of shape {shape}: "
                    f"it covers {span} pixels of an axis that has {span + room} with its padding"
                )
            extents.append(Extent(length, length and outputs, taps, step, gap, before))
        return tuple(extents)

    def _counted(self, shape: Shape) -> tuple[range, ...]:
        """What `ceil_mode` adds past the padding never counts."""
        return tuple(
            range(-before, length + after) if self.counts_padding else range(length)
            for length, (before, after) in zip(shape, self.padding, strict=True)
        )

    def infer(self, inputs: Sequence[Layout]) -> tuple[Type, Shape]:
        return self.type, tuple([extent.outputs for extent in self._extents(inputs[0].shape)])

    def reference(self, inputs: Sequence[Array]) -> Array:
        x, windows = inputs[0], self._extents(inputs[0].shape)
        if self.name == "max_pool":
            return cast(pooling.largest(x, windows), numpy_type(self.type))
        return cast(pooling.mean(x, windows, self._counted(x.shape)), numpy_type(self.type))

    def lower(self, inputs: Sequence[Layout], out: Layout, context: Context) -> Lowering:
        (x,) = inputs
        problem = PoolProblem(
            self.name,
            x.type,
            self.type,
            self._extents(x.shape),
            self._counted(x.shape),
            x.strides,
            out.strides,
        )
        launches, notes = plan_pooling(problem, context.target, context.threads, SHARED_BYTES)
        title = f"problem: {x.shape} to {out.shape}, window {self.taps}, stride {self.stride}"
        return Lowering(launches, lambda: [title, *notes])
