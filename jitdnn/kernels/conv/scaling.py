"""A depthwise 1x1 convolution, as the elementwise loop that it is: out = epilogue(x * w[channel])."""

from collections.abc import Iterator

from ..epilogue import SUMS
from ..expr.node import Expr, fma, read, rewrite
from ..fused.formula import Formula
from ..fused.planner import plan_loop
from ..nest import Axis
from ..spec import Launch
from .implementation import Declined, Implementation, Notes, Request
from .problem import ConvProblem

_FEW_VECTORS = 4


def _accept(request: Request) -> Declined | None:
    problem, w = request.problem, request.problem.w
    if w.tap_count * w.inputs * w.outputs > 1 or any(axis.is_padded for axis in problem.axes):
        return Declined("it needs one weight for each channel, and no padding")
    vectors = w.groups * problem.sums.size / request.target.level.vector_bytes
    is_fixed = problem.packs_once and not problem.sizes_vary
    if (
        is_fixed
        and problem.x.channels_are_dense
        and problem.out.channels_are_dense
        and 1 < vectors <= _FEW_VECTORS
    ):
        return Declined("it would start a loop for each pixel's few vectors")
    return None


def _expression(problem: ConvProblem) -> Expr:
    x, w = read(0, problem.sums), read(1, problem.sums)
    sums = (x - problem.zero_point) * w if problem.sums.integer else fma(x, w, 0)  # a sum is never -0

    def bound(node: Expr) -> Expr:
        return node if node.op != "read" else sums if node.value == SUMS else read(2 + node.value, node.type)

    return rewrite([problem.expr or read(SUMS, problem.sums)], bound)[0].convert(problem.out.type)


def _lower(request: Request, _: None, threads: int) -> tuple[Launch, Notes]:
    problem, target, x = request.problem, request.target, request.problem.x
    types = x.type, problem.w.type, *(image.type for image in problem.results)
    axes = list(problem.outer_axes(problem.w.group_stride))
    for index, axis in enumerate(problem.axes):
        results = (image.strides[index] for image in problem.results)
        axes.append(Axis(axis.outputs, (axis.stride * x.strides[index], 0, *results)))
    formula = Formula.of("conv", target.level, (_expression(problem),), types)
    loop = plan_loop(formula, axes, [], target, threads, may_prefetch=True)

    def notes() -> Iterator[str]:
        yield "an elementwise loop, which scales each channel"

    return loop.launch(problem.buffers), notes


SCALING = Implementation("an elementwise loop", _accept, _lower)
