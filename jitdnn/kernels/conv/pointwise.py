"""A 1x1 convolution with no padding, as the matrix product that it is.

    channels last:   out[pixel, o] = x[pixel, :] @ w[o, :].T
    channels first:  out[o, pixel] = w[o, :] @ x[:, pixel]

Only constant weights of the first form are packed ahead. Otherwise the product reads them where they are.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from ..epilogue import Strides
from ..matmul import planner
from ..matmul.problem import MatmulProblem
from ..nest import Axis, merge_axes
from ..pack import Packing
from ..reorder.schedule import transfer
from ..spec import Launch
from ..target import Target, ceil_div, round_up
from .implementation import Declined, Implementation, Notes, PackingWork, Request
from .problem import ConvProblem, Filter, Image

_LEAST_FILL = 0.9  # of the vectors across a channels-first image

# These are the same for many sizes of image.
_choose, _constant_packing = lru_cache(1024)(planner.choose), lru_cache(1024)(planner.constant_packing)


@dataclass(frozen=True)
class PointwisePacking:
    panels: Packing

    def as_panels(self, w: Filter) -> tuple[Packing, int, int]:
        return self.panels, 1, w.inputs

    def group_bytes(self, w: Filter) -> int:
        return ceil_div(w.outputs, self.panels.panel) * self.panels.panel_bytes(w.inputs)

    def size(self, w: Filter) -> int:
        return w.groups * self.group_bytes(w)

    def work(self, w: Filter, target: Target, threads: int) -> PackingWork:
        groups = Axis(w.groups, (w.group_stride, self.group_bytes(w)))
        boxes = self.panels.boxes((w.input_stride, w.output_stride), w.inputs, w.outputs, [groups])
        return transfer("pack", (w.type, self.panels.type), boxes, [], target, threads)


def _pixels(problem: ConvProblem, results: Sequence[Image]) -> list[Axis]:
    """Over x, the weights and these results."""
    sides = zip(problem.axes, problem.x.strides, *(image.strides for image in results), strict=True)
    return merge_axes([Axis(axis.outputs, (axis.stride * x, 0, *others)) for axis, x, *others in sides])


def _accept(request: Request) -> PointwisePacking | Declined | None:
    problem, unit, target, _ = request
    w, pixels = problem.w, _pixels(problem, ())
    if w.tap_count > 1 or any(axis.is_padded for axis in problem.axes):
        return Declined("it needs a 1x1 filter and no padding")
    if len(pixels) > 1:
        return Declined("the pixels that it reads are not evenly spaced")
    if problem.x.channels_are_dense:
        if problem.packs_once:
            return PointwisePacking(_constant_packing(w.type, w.inputs, w.outputs, unit, target))
        return None
    count = problem.pixels // problem.batch
    if problem.sums.integer or problem.x.strides[-1] * problem.axes[-1].stride != problem.x.type.size:
        return Declined("with channels first it needs floats, and pixels side by side")
    if not problem.sizes_vary and count < _LEAST_FILL * round_up(count, unit.lanes):
        return Declined(f"{count} pixels would leave much of its vectors empty")
    return None


def _lower(request: Request, packing: PointwisePacking | None, threads: int) -> tuple[Launch, Notes]:
    problem, unit, target, _ = request
    w, x, results, names = problem.w, problem.x, problem.results, list(problem.buffers)
    *outer, (m, down) = _pixels(problem, results) or [Axis(1, (0,) * len(names))]
    images, groups = problem.outer_axes(packing.group_bytes(w) if packing else w.group_stride)
    matrices = (
        Strides(x.type, down[0], x.channel_stride),
        Strides(w.type, w.input_stride, w.output_stride),
        *(Strides(i.type, stride, i.channel_stride) for i, stride in zip(results, down[2:], strict=True)),
    )
    panels, batch = packing.panels if packing else None, (groups, images, *outer)
    product = MatmulProblem(m, w.inputs, w.outputs, matrices, problem.expr, panels, batch, problem.zero_point)
    if not x.channels_are_dense:
        product, names[:2] = product.transposed(), names[1::-1]
    product = product.simplified()
    choice = _choose(*planner.class_of(product, target, problem.packs_once, problem.sizes_vary), unit, target)

    def notes() -> Iterator[str]:
        yield f"a plain product: {product.m}x{product.k}:{product.k}x{product.n}"
        yield from planner.describe(product, choice, *names[:2])

    cycles = choice.schedule.cycles * problem.pixels * w.groups * w.outputs
    return Launch(choice.kernel, planner.shares(product, choice, target, threads), names, cycles), notes


POINTWISE = Implementation("a plain product", _accept, _lower)
