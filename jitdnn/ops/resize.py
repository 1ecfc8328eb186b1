"""Resamples any axes of an array, each by a table of its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..isa.types import Type
from ..kernels.resize.code import PickedRun, ResizeKernel
from ..kernels.resize.planner import ResizeAxis, plan_resize
from ..kernels.resize.samples import Samples
from ..reference.cast import Array, cast, numpy_type
from ..reference.resize import resampled
from .op import Context, Layout, Lowering, Op, Shape

__all__ = ["ResizeOp", "Samples"]


@dataclass(frozen=True)
class ResizeOp(Op):
    """An output costs the product of the axes' taps."""

    operands = ("x",)

    type: Type
    axes: tuple[Samples | None, ...]  # None for those that stay as they are

    def infer(self, inputs: Sequence[Layout]) -> tuple[Type, Shape]:
        pairs = list(zip(self.axes, inputs[0].shape, strict=True))
        if any(samples and samples.reach > length for samples, length in pairs):
            raise ValueError(f"resizing reads past the end of x, of shape {inputs[0].shape}")
        return self.type, tuple([samples.outputs if samples else length for samples, length in pairs])

    def reference(self, inputs: Sequence[Array]) -> Array:
        (x,) = inputs
        for axis, samples in enumerate(self.axes):
            x = resampled(x, axis, samples.indices, samples.weights) if samples else x
        return cast(x, numpy_type(self.type))

    def lower(self, inputs: Sequence[Layout], out: Layout, context: Context) -> Lowering:
        (x,) = inputs
        axes = list(map(ResizeAxis, out.shape, x.strides, out.strides, self.axes))
        launch = plan_resize(axes, x.type, self.type, context.level, context.threads)

        def notes() -> Iterator[str]:
            assert isinstance(launch.kernel, ResizeKernel)
            yield f"problem: {x.shape} to {out.shape}"
            if isinstance(run := launch.kernel.run, PickedRun):
                yield f"runs: {run.outputs} outputs a step, permuted from windows of {run.width} inputs"
            else:
                yield f"runs: {run.length} values that share their taps"
                if run.length > 1 and (run.x_stride, run.out_stride) != (x.type.size, self.type.size):
                    yield "some vectors move an element at a time; dense channels would avoid that"

        return Lowering([launch], notes)
