"""A 1x1 convolution with no padding, as the matrix product that it is.

    channels last:   out[pixel, o] = x[pixel, :] @ w[o, :].T
    channels first:  out[o, pixel] = w[o, :] @ x[:, pixel]

Only constant weights of the first form are packed ahead. Otherwise the product reads them where they are.
"""

from dataclasses import dataclass

from ..epilogue import Epilogue, Matrix
from ..matmul import code, tasks
from ..matmul.choose import constant_packing, schedule
from ..matmul.problem import Problem as Product
from ..nest import Axis, merge_axes
from ..pack import Packer, Packing, packer
from ..target import Target, ceil_div, round_up
from .method import Declined, Implementation, Method, Request
from .problem import Filter, Problem

_LEAST_FILL = 0.9  # of the vectors across a channels-first image


def _matrix(w: Filter) -> Matrix:
    return Matrix(w.type, w.input_stride, w.output_stride)


@dataclass(frozen=True)
class PointwisePacking:
    panels: Packing

    def group_bytes(self, w: Filter) -> int:
        return ceil_div(w.outputs, self.panels.panel) * self.panels.panel_bytes(w.inputs)

    def size(self, w: Filter) -> int:
        return w.groups * self.group_bytes(w)

    def packer(self, w: Filter, target: Target, threads: int) -> Packer:
        groups = Axis(w.groups, (w.outputs * w.output_stride, self.group_bytes(w)))
        boxes = self.panels.boxes(_matrix(w), w.inputs, w.outputs, [groups])
        return packer((w.type, self.panels.type), boxes, target, threads)


def _pixels(problem: Problem, results: bool) -> list[Axis]:
    """Over x, the weights and, if asked, the results."""
    return merge_axes(
        [
            Axis(
                axis.outputs,
                (
                    axis.stride * problem.x.strides[index],
                    0,
                    *(image.strides[index] for image in problem.results if results),
                ),
            )
            for index, axis in enumerate(problem.axes)
        ]
    )


def _accept(request: Request) -> PointwisePacking | Declined | None:
    problem, unit, target, _ = request
    w, pixels = problem.w, _pixels(problem, results=False)
    if w.tap_count > 1 or any(axis.is_padded for axis in problem.axes):
        return Declined("it needs a 1x1 filter and no padding")
    if len(pixels) > 1:
        return Declined("the pixels that it reads are not evenly spaced")
    if problem.x.channels_are_dense:
        if problem.packs_once:
            return PointwisePacking(constant_packing(w.type, w.inputs, w.outputs, unit, target))
        return None
    count = problem.pixels // problem.batch
    if problem.sums.integer or problem.x.strides[-1] * problem.axes[-1].stride != problem.x.type.size:
        return Declined("with channels first it needs floats, and pixels side by side")
    if count < _LEAST_FILL * round_up(count, unit.lanes):
        return Declined(f"{count} pixels would leave much of its vectors empty")
    return None


def _method(request: Request, packing: PointwisePacking | None, threads: int) -> Method:
    problem, unit, target, _ = request
    w, x, results = problem.w, problem.x, problem.results
    *outer, rows = _pixels(problem, results=True) or [Axis(1, (0,) * (2 + len(results)))]
    weights = packing.group_bytes(w) if packing else w.outputs * w.output_stride
    groups = w.inputs * x.channel_stride, weights, *(w.outputs * image.channel_stride for image in results)
    images = x.batch_stride, 0, *(image.batch_stride for image in results)
    *arrays, out = (
        Matrix(image.type, stride, image.channel_stride)
        for image, stride in zip(results, rows.strides[2:], strict=True)
    )
    product = Product(
        rows.length,
        w.inputs,
        w.outputs,
        Matrix(x.type, rows.strides[0], x.channel_stride),
        packing.panels if packing else _matrix(w),
        Epilogue(problem.chain, tuple(arrays), out),
        (Axis(w.groups, groups), Axis(problem.batch, images), *outer),
        problem.zero_point,
    )
    is_mirrored = not x.channels_are_dense
    product = (product.transposed() if is_mirrored else product).simplified()
    plan, cycles = schedule(product, unit, target)
    return Method(
        code.generate,
        plan,
        tasks.shares(product, plan, target, threads),
        cycles * problem.pixels * w.groups * w.outputs,
        lambda: [
            f"a plain product: {product.m}x{product.k}:{product.k}x{product.n}",
            f"unit: {plan.unit}",
            f"tile: {plan.mr} x {plan.nr}",
        ],
        is_mirrored,
    )


POINTWISE = Implementation("a plain product", _accept, _method)
