"""out[pixel] = the largest, or the mean, of x[pixel * stride + tap - padding] over the taps inside x.

The outputs are cut into boxes in which all have the same taps, so the code never tests for a border.
Each box is a fused loop whose rows are the windows.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..isa.levels import Level
from ..isa.types import Type
from ..kernels.conv.problem import Extent
from ..kernels.expr.node import Expr, read
from ..kernels.fused.code import FusedKernel
from ..kernels.fused.formula import Access
from ..kernels.fused.planner import plan_loop
from ..kernels.nest import Axis
from ..kernels.spec import Launch, Shares
from ..reference.cast import Array
from ..reference.layout import windows
from .loop import LoopOp
from .network import working_type
from .op import OUT, Context, Layout, Lowering, Shape
from .plan import remembered


def _border_classes(axis: Extent) -> Iterator[tuple[range, range]]:
    """Neighbouring outputs, and the taps that fall inside the input for all of them."""

    def taps(output: int) -> range:
        return range(axis.taps)[max(0, -axis.source(output)) : axis.inputs - axis.source(output)]

    inner = range(axis.live_outputs(0).start, axis.live_outputs(axis.taps - 1).stop)
    edges = (
        itertools.chain(range(inner.start), range(inner.stop, axis.outputs)) if inner else range(axis.outputs)
    )
    yield from ((range(output, output + 1), taps(output)) for output in edges)
    if inner:
        yield inner, range(axis.taps)


@dataclass(frozen=True)
class PoolOp(LoopOp):
    """Its name is "max_pool" or "avg_pool"."""

    operands = ("x",)

    taps: Shape
    stride: Shape
    padding: Shape
    channels_last: bool

    @property
    def _spatial(self) -> slice:
        return slice(1, -1) if self.channels_last else slice(2, None)

    def _extents(self, shape: Shape) -> list[Extent]:
        extents = []
        for length, taps, step, margin in zip(
            shape[self._spatial], self.taps, self.stride, self.padding, strict=True
        ):
            if length and length + 2 * margin < taps:
                raise ValueError(
                    f"kernel {self.taps} is larger than x of shape {shape} with padding {self.padding}"
                )
            extents.append(
                Extent(length, length and (length + 2 * margin - taps) // step + 1, taps, step, 1, margin)
            )
        return extents

    def infer(self, inputs: Sequence[Layout]) -> tuple[Type, Shape]:
        shape = list(inputs[0].shape)
        shape[self._spatial] = [extent.outputs for extent in self._extents(inputs[0].shape)]
        return self.type, tuple(shape)

    def expression(self, level: Level, inputs: tuple[Type, ...]) -> Expr:
        x, divisor = read(0, working_type(level, inputs[0])), math.prod(self.taps)
        if self.name == "max_pool":
            return x.reduce("maximum")
        shrink = 2.0 ** -(divisor - 1).bit_length()  # exact, and keeps a sum of large values finite
        return (x * shrink).reduce("add") / (divisor * shrink)

    def reference(self, inputs: Sequence[Array], row: Shape = ()) -> Array:
        """A row of outputs at a time, since the windows overlap and are copied."""
        (x,), filler = inputs, -math.inf if self.name == "max_pool" else 0
        axes = range(x.ndim)[self._spatial]
        cut = windows(x, axes, self.taps, self.stride, self.padding, filler)
        row = tuple(range(-len(self.taps), 0))
        rows = [LoopOp.reference(self, [part], row) for part in np.split(cut, cut.shape[axes[0]], axes[0])]
        return np.concatenate(rows, axes[0]).squeeze(row)

    def lower(self, inputs: Sequence[Layout], out: Layout, context: Context) -> Lowering:
        (x,), launches = inputs, dict[FusedKernel, tuple[Shares, list[float]]]()
        formula, extents = remembered(LoopOp.formula, self, context.level, (x.type,)), self._extents(x.shape)
        planes = list(map(Axis, out.shape, zip(x.strides, out.strides, strict=True)))
        spatial = [axis.strides for axis in planes[self._spatial]]
        del planes[self._spatial]
        for classes in itertools.product(*map(_border_classes, extents)):
            outer, window, origin = list(planes), [], [0, 0]
            for (outputs, taps), extent, (reading, writing) in zip(classes, extents, spatial, strict=True):
                outer.append(Axis(len(outputs), (extent.stride * reading, writing)))
                window.append(Axis(len(taps), (reading, 0)))
                origin[0] += extent.source(outputs.start, taps.start) * reading
                origin[1] += outputs.start * writing
            loop = plan_loop(formula, outer, window, context.target, context.threads, origin)
            shares, cycles = launches.setdefault(loop.kernel, ([], []))
            shares += [[] for _ in loop.shares[len(shares) :]]
            for share, tasks in zip(shares, loop.shares, strict=False):
                share += tasks
            cycles.append(loop.cycles)

        def notes() -> Iterator[str]:
            taps, steps = ("x".join(map(str, sizes)) for sizes in (self.taps, self.stride))
            yield f"problem: {x.shape} to {out.shape}, kernel {taps}, stride {steps}"
            if any(Access.STRIDED in kernel.accesses for kernel in launches):
                yield "some vectors are gathered an element at a time; dense channels would avoid that"

        return Lowering(
            [
                Launch(kernel, shares, ("x", OUT), sum(cycles))
                for kernel, (shares, cycles) in launches.items()
            ],
            notes,
        )
