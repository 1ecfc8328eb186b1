"""A convolution as a kernel sees it: sizes, types and strides.

    sums[n, g, o, z, y, x] = sum over c, i, j, k of w[g, o, c, i, j, k] * (x[n, g, c, Z, Y, X] - zero_point)

where X = x * stride + k * dilation - before, and likewise Y and Z. Outside the input the bracket is 0.
There are always three spatial axes: depth, height and width. Strides are in bytes, and they alone tell
channels first from channels last.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ...isa.types import Type
from ..epilogue import Epilogue, Matrix
from ..expr.node import Expr
from ..nest import Axis
from ..target import ceil_div

Triple = tuple[int, ...]  # depth, height, width


@dataclass(frozen=True)
class Extent:
    """One spatial axis. With one output its stride is 1, and with one tap its dilation."""

    inputs: int = 1
    outputs: int = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0  # padding; that at the other end follows from `outputs`

    def source(self, output: int, tap: int = 0) -> int:
        """The input that an output reads with a tap. It may lie in the padding."""
        return output * self.stride + tap * self.dilation - self.before

    def span(self, outputs: int) -> int:
        """From the first input that so many neighbouring outputs read to the last, padding included."""
        return (outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    @property
    def is_padded(self) -> bool:
        """Whether any output reads outside the input."""
        return self.before > 0 or self.source(self.outputs - 1, self.taps - 1) >= self.inputs

    def live_outputs(self, tap: int) -> range:
        """The outputs for which a tap falls inside the input."""
        first = self.source(0, tap)
        return range(self.outputs)[
            max(0, ceil_div(-first, self.stride)) : max(0, ceil_div(self.inputs - first, self.stride))
        ]


@dataclass(frozen=True)
class Image:
    """How x, the result or an array of the epilogue lies in memory. A broadcast axis has stride 0."""

    type: Type
    batch_stride: int
    channel_stride: int  # that of a dense array, if there is one channel
    strides: Triple

    @classmethod
    def of(cls, element: Type, channel_stride: int, all_strides: Iterable[int]) -> Image:
        batch_stride, *strides = all_strides
        return cls(element, batch_stride, channel_stride, tuple(strides))

    @property
    def all_strides(self) -> tuple[int, ...]:
        """Images, depth, height and width."""
        return self.batch_stride, *self.strides

    @property
    def channels_are_dense(self) -> bool:
        return self.channel_stride == self.type.size

    def offset(self, pixel: Iterable[int]) -> int:
        """In the first image."""
        return sum(at * stride for at, stride in zip(pixel, self.strides, strict=True))

    def matrix(self, axis: int = -1) -> Matrix:
        """Its rows are pixels along that axis, and its columns are channels."""
        return Matrix(self.type, self.all_strides[axis], self.channel_stride)


def epilogue_of(expr: Expr | None, results: Iterable[Image], axis: int = -1) -> Epilogue:
    *arrays, out = (image.matrix(axis) for image in results)
    return Epilogue(expr, tuple(arrays), out)


@dataclass(frozen=True)
class Filter:
    """The weights as the caller has them."""

    type: Type
    groups: int
    outputs: int  # channels of one group
    inputs: int
    taps: Triple
    group_stride: int
    output_stride: int
    input_stride: int
    tap_strides: Triple

    @property
    def tap_count(self) -> int:
        return math.prod(self.taps)


@dataclass(frozen=True)
class ConvProblem:
    """No size is 0, except that a plain product may have no input channels."""

    buffers: tuple[str, ...]  # the names of x, the weights, the epilogue's arrays and the result
    batch: int
    axes: tuple[Extent, ...]
    x: Image
    w: Filter
    sums: Type
    expr: Expr | None  # of the epilogue
    results: tuple[Image, ...]  # the epilogue's arrays, then the result
    zero_point: int = 0
    packs_once: bool = True  # or else on every call, which counts against costly packings
    sizes_vary: bool = False  # so one kernel for many images beats the best for this one
    has_any_length: bool = False  # it only stands for the lengths that its kernel will be given

    @property
    def out(self) -> Image:
        return self.results[-1]

    @property
    def all_axes(self) -> tuple[Extent, ...]:
        """Images, depth, height and width."""
        return Extent(self.batch, self.batch), *self.axes

    @property
    def image_bytes(self) -> int:
        """Of the input and the result."""
        w, inputs = self.w, math.prod(axis.inputs for axis in self.all_axes)
        return w.groups * (
            inputs * w.inputs * self.x.type.size + self.pixels * w.outputs * self.out.type.size
        )

    @property
    def pixels(self) -> int:
        """Of the result, over the whole batch."""
        return self.batch * math.prod(axis.outputs for axis in self.axes)

    def emptied(self) -> ConvProblem:
        """With sums of nothing, as a plain product with no input channels."""
        x, w = self.x.type, self.w
        return replace(
            self,
            axes=tuple(Extent(axis.outputs, axis.outputs) for axis in self.axes),
            x=Image(x, 0, x.size, (0, 0, 0)),
            w=Filter(w.type, 1, w.groups * w.outputs, 0, (1, 1, 1), 0, 0, 0, (0, 0, 0)),
        )

    def outer_axes(self, group_bytes: int) -> tuple[Axis, Axis]:
        """Images and groups, through all the buffers. `group_bytes` are those of one group's weights."""
        x, w, results = self.x, self.w, self.results
        images = x.batch_stride, 0, *(image.batch_stride for image in results)
        groups = w.inputs * x.channel_stride, group_bytes, *(w.outputs * i.channel_stride for i in results)
        return Axis(self.batch, images), Axis(w.groups, groups)
