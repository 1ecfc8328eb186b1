"""From the layouts of a convolution's operands to its implementation and its plan."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from ...kernels.conv.depthwise.schedule import DEPTHWISE
from ...kernels.conv.direct.schedule import DIRECT
from ...kernels.conv.method import Declined, FilterPacking, Implementation, Request
from ...kernels.conv.pointwise import POINTWISE
from ...kernels.conv.problem import Extent, Filter, Image, Problem
from ...kernels.conv.winograd.schedule import WINOGRAD
from ...kernels.postops import PostOp
from ..arrays import Layout, Shape
from ..machine import machine
from ..plan import LONG_CALL_CYCLES, Plan, kernel
from ..precision import Precision, Size, sum_type
from .geometry import Geometry

# The first that accepts a problem gets it.
IMPLEMENTATIONS: tuple[Implementation, ...] = (WINOGRAD, DEPTHWISE, POINTWISE, DIRECT)


def _three(values: Shape, absent: int) -> Shape:
    return (absent,) * (3 - len(values)) + values


def describe_filter(w: Layout, groups: int) -> Filter:
    (outputs, inputs, *taps), (down, across, *strides) = w.shape, w.strides_as(w.shape)
    return Filter(
        w.type,
        groups,
        outputs // groups,
        inputs,
        _three(tuple(taps), 1),
        down,
        across,
        _three(tuple(strides), 0),
    )


def product_size(problem: Problem) -> Size:
    """One group as a matrix product. The image's size is left out, so that the packing does not follow it."""
    return Size(k=problem.w.inputs * problem.w.tap_count, n=problem.w.outputs)


@dataclass(frozen=True)
class Operands:
    """A call without its data and its result."""

    geometry: Geometry
    precision: Precision
    x: Layout
    w: Layout
    chain: tuple[PostOp, ...]
    arrays: tuple[Layout, ...]  # one for each "add" or "mul"
    zero_point: int
    packs_once: bool
    is_empty: bool  # the result has no element; the layouts stand for one that has

    def request(self, out: Layout) -> Request:
        geometry, level = self.geometry, self.precision.level
        batch, _, *inputs = geometry.channels_first(self.x.shape)
        sides = zip(
            inputs,
            geometry.channels_first(out.shape)[2:],
            self.w.shape[2:],
            geometry.stride,
            geometry.dilation,
            geometry.pairs(tuple(inputs)),
            strict=True,
        )
        axes = tuple(
            Extent(length, outputs, taps, step if outputs > 1 else 1, gap if taps > 1 else 1, before)
            for length, outputs, taps, step, gap, (before, _) in sides
        )
        problem = Problem(
            batch,
            (Extent(),) * (3 - len(axes)) + axes,
            self._image(self.x, self.x.shape),
            describe_filter(self.w, geometry.groups),
            sum_type(self.x.type, self.w.type),
            self.chain,
            tuple(self._image(layout, out.shape) for layout in (*self.arrays, out)),
            self.zero_point,
            self.packs_once,
        )
        unit = self.precision.unit(self.x.type, self.w.type, product_size(problem))
        return Request(problem, unit, machine().target(level), geometry.algorithm)

    def _image(self, layout: Layout, shape: Shape) -> Image:
        batch, channel, *spatial = self.geometry.channels_first(layout.strides_as(shape))
        if self.geometry.channels_first(shape)[1] == 1:
            channel = layout.type.size
        return Image(layout.type, batch, channel, _three(tuple(spatial), 0))


class Choice(NamedTuple):
    implementation: Implementation
    packing: FilterPacking | None
    passed_over: tuple[str, ...]


@lru_cache(512)
def choose(operands: Operands, result: Layout) -> Choice:
    request = operands.request(result)
    passed_over: list[str] = []
    for implementation in IMPLEMENTATIONS:
        answer = implementation.accept(request)
        if not isinstance(answer, Declined):
            return Choice(implementation, answer, tuple(passed_over))
        reason = answer.reason
        passed_over.append(f"passed over {implementation.name}: {reason}")
    raise ValueError(reason)


def plan_conv(operands: Operands, choice: Choice, threads: int, out: Layout) -> Plan:
    if operands.is_empty:
        out = Layout.contiguous(out.type, operands.geometry.result(operands.x.shape))
    request, precision = operands.request(out), operands.precision
    method = choice.implementation.method(request, choice.packing, threads)

    def notes() -> list[str]:
        problem, uses_dot_unit = request.problem, choice.implementation is not DEPTHWISE
        units = precision.passed_over(problem.x.type, problem.w.type, product_size(problem))
        lines = [*_describe(problem, len(out.shape) - 2, choice), *method.notes(), *choice.passed_over]
        return [*lines, *units] if uses_dot_unit else lines

    chosen, shares = kernel(method.generate, method.schedule), [] if operands.is_empty else method.shares
    order = (1, 0) if method.is_mirrored else ()
    return Plan(precision.level, chosen, shares, notes, order, method.cycles > LONG_CALL_CYCLES)


def _describe(problem: Problem, rank: int, choice: Choice) -> Iterator[str]:
    def sizes(name: str) -> str:
        return "x".join(str(getattr(axis, name)) for axis in problem.axes[-rank:])

    w = problem.w
    groups = f"{w.groups} groups of " if w.groups > 1 else ""
    yield (
        f"problem: {problem.batch} of {sizes('inputs')} to {sizes('outputs')}, {groups}{w.inputs} to "
        f"{w.outputs} channels, filter {sizes('taps')}, stride {sizes('stride')}, "
        f"dilation {sizes('dilation')}"
    )
    remedy = "on every call; if it is constant, jitdnn.Conv(w) packs it once"
    if choice.packing:
        yield f"w: packed {'once' if problem.packs_once else remedy}"
    if problem.chain:
        yield f"fused: {', '.join(map(str, problem.chain))}"
