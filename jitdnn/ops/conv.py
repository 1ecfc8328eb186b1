"""Convolution: from the layouts of its operands to the implementation that suits them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._late import forward_public_names, late_import
from ..isa.types import Type
from ..kernels.conv import sequences
from ..kernels.conv.blocks import AnyLength
from ..kernels.conv.implementation import Declined, FilterPacking, Implementation, Notes, Request
from ..kernels.conv.problem import ConvProblem, Extent, Filter, Image
from ..kernels.spec import Launch
from ..kernels.target import ceil_div
from ..reference import conv as reference
from ..reference.cast import Array, numpy_type, type_of
from ..runtime.cache import once
from .geometry import Geometry
from .op import OUT, Context, Layout, Lowering, Packer, Shape
from .plan import remembered
from .precision import ProductSize, sum_type
from .product import ProductOp

_Choice = tuple[Implementation, FilterPacking | None, list[str]]  # with why each earlier one declined

forward_public_names(__name__)


@once
def _choices() -> Any:
    with late_import:
        from ..kernels.conv import choices

    return choices


@dataclass(frozen=True)
class FilterPacker(Packer):
    packing: FilterPacking
    w: Filter

    def size(self) -> int:
        return self.packing.size(self.w)

    def lower(self, source: Layout, context: Context) -> Sequence[Launch]:
        kernel, shares, cycles = self.packing.work(self.w, context.target, context.threads)
        return [Launch(kernel, shares, ("source", OUT), cycles)]

    def keeps(self, source: Type) -> bool:
        return hasattr(self.packing, "as_panels") and self.packing.as_panels(self.w)[0].type is source

    def unpacked(self, packed: Array) -> Array:
        assert hasattr(self.packing, "as_panels")
        w, ((element, group, columns, _), joined, channels) = self.w, self.packing.as_panels(self.w)
        panels, products = ceil_div(w.outputs, columns), w.tap_count // joined
        blocked = packed.view(numpy_type(element)).reshape(w.groups, panels, products, -1, columns, group)
        rows = blocked.transpose(0, 1, 4, 2, 3, 5).reshape(w.groups, panels * columns, products, -1)
        taps = rows[:, : w.outputs, :, : joined * channels].reshape(-1, w.tap_count, channels)
        return np.swapaxes(taps[..., : w.inputs], 1, 2)


class Method(NamedTuple):
    """How one problem is solved."""

    launch: Launch
    packer: FilterPacker | None
    notes: Notes


@dataclass(frozen=True)
class ConvolutionOp(ProductOp):
    """What a convolution and its transpose share."""

    operands = ("x", "w")

    geometry: Geometry
    per_channel: int = 0  # so many of the epilogue's first arrays run along the channels, in any shape

    @property
    def takes_sizes(self) -> bool:
        """An image's size is compiled in, unless the filter is a single pixel."""
        return len(taps := self.geometry.weights[2:]) == 1 or {*taps} == {1}

    def infer(self, inputs: Sequence[Layout]) -> tuple[Type, Shape]:
        return self.type, self.geometry.result(inputs[0].shape)

    @abstractmethod
    def _reference_sums(self, x: Array, w: Array, window: reference.Window, sums: Array) -> None: ...

    def reference(self, inputs: Sequence[Array]) -> Array:
        (x, w, *arrays), geometry = inputs, self.geometry
        sums = np.empty(geometry.result(x.shape), numpy_type(sum_type(type_of(x.dtype), type_of(w.dtype))))
        order = geometry.channels_first(tuple(range(x.ndim)))
        self._reference_sums(x.transpose(order), w, window_of(geometry, x.shape), sums.transpose(order))
        vectors = [array.reshape(geometry.by_channel(array.size)) for array in arrays[: self.per_channel]]
        return self.finished(sums, [*vectors, *arrays[self.per_channel :]])

    def _problem(self, inputs: Sequence[Layout], out: Layout, context: Context) -> ConvProblem:
        """With the axes and the filter of an ordinary convolution."""
        (x, w, *arrays), geometry = inputs, self.geometry
        arrays[: self.per_channel] = map(self._by_channel, arrays[: self.per_channel])
        return ConvProblem(
            (*self.names(len(inputs)), OUT),
            out.shape[0],
            extents_of(geometry, x.shape, out.shape),
            image_of(geometry, x, x.shape),
            filter_of(w, geometry.groups),
            sum_type(x.type, w.type),
            self.epilogue,
            tuple(image_of(geometry, layout, out.shape) for layout in (*arrays, out)),
            self.zero_point,
            "w" in context.constants,
            context.sizes_vary,
        )

    def _by_channel(self, vector: Layout) -> Layout:
        length, stride = max(zip(vector.shape, vector.strides, strict=True), default=(1, 0))
        shape = self.geometry.by_channel(length)
        return Layout(vector.type, shape, (stride,) * len(shape))

    def _method(self, problem: ConvProblem, out: Layout, context: Context, must_pack: bool = False) -> Method:
        x, w = problem.x, problem.w
        # One group as a matrix product. The image's size is left out, so that the packing does not follow it.
        dispatch = context.level, x.type, w.type, ProductSize(k=w.inputs * w.tap_count, n=w.outputs)
        unit, algorithm = remembered(self.precision.unit, *dispatch), self.geometry.algorithm
        plain = image_of(self.geometry, Layout.contiguous(out.type, out.shape), out.shape)
        if plain.channels_are_dense and (nominal := sequences.nominal(problem)):
            request = Request(nominal, unit, context.target, algorithm)
            (implementation, packing, passed_over), plan = remembered(_for_any_length, request, must_pack)
            launch, own_notes = sequences.launch(plan, problem, context.threads), plan.notes
        else:
            request = Request(problem, unit, context.target, algorithm)
            with_plain = request._replace(problem=replace(problem, results=(*problem.results[:-1], plain)))
            implementation, packing, passed_over = _choose(with_plain, must_pack)
            launch, own_notes = implementation.lower(request, packing, context.threads)

        def notes() -> Iterator[str]:
            yield describe(problem, len(out.shape) - 2)
            if packing and implementation is not _choices().POINTWISE:
                prepared = f"jitdnn.{type(self).__name__.removesuffix('Op')}(w)"
                remedy = f"on every call; if it is constant, {prepared} packs it once"
                yield f"w: packed {'once' if problem.packs_once else remedy}"
            if self.fused:
                yield f"fused: {self.fused}"
            yield from (*own_notes(), *passed_over)
            if implementation not in _choices().WITHOUT_DOT_UNIT:
                yield from self.precision.passed_over(*dispatch)

        return Method(launch, FilterPacker(packing, w) if packing else None, notes)


class ConvOp(ConvolutionOp):
    def _reference_sums(self, x: Array, w: Array, window: reference.Window, sums: Array) -> None:
        reference.conv(x, w, window, self.zero_point, sums)

    def lower(self, inputs: Sequence[Layout], out: Layout, context: Context) -> Lowering:
        problem = self._problem(inputs, out, context)
        launch, packer, notes = self._method(
            problem.emptied() if 0 in inputs[0].shape else problem, out, context
        )
        return Lowering([launch], notes, {"w": packer} if packer else {})


def _three(values: Sequence[int], absent: int) -> Shape:
    return (absent,) * (3 - len(values)) + tuple(values)


def window_of(geometry: Geometry, x: Shape) -> reference.Window:
    before = [pair[0] for pair in geometry.pairs(geometry.channels_first(x)[2:])]
    return list(zip(geometry.stride, geometry.dilation, before, strict=True))


def extents_of(geometry: Geometry, x: Shape, out: Shape) -> tuple[Extent, ...]:
    sizes = geometry.channels_first(x)[2:], geometry.channels_first(out)[2:], geometry.weights[2:]
    axes = tuple(
        Extent(length, count, taps, step if count > 1 else 1, gap if taps > 1 else 1, before)
        for length, count, taps, (step, gap, before) in zip(*sizes, window_of(geometry, x), strict=True)
    )
    return (Extent(),) * (3 - len(axes)) + axes


def image_of(geometry: Geometry, layout: Layout, shape: Shape) -> Image:
    batch, channel, *spatial = geometry.channels_first(layout.strides_as(shape))
    if geometry.channels_first(shape)[1] == 1:
        channel = layout.type.size
    return Image(layout.type, batch, channel, _three(spatial, 0))


def filter_of(w: Layout, groups: int) -> Filter:
    (filters, inputs, *taps), (down, across, *strides) = w.shape, w.strides_as(w.shape)
    outputs = filters // groups
    return Filter(
        w.type, groups, outputs, inputs, _three(taps, 1), outputs * down, down, across, _three(strides, 0)
    )


def _for_any_length(request: Request, must_pack: bool) -> tuple[_Choice, AnyLength]:
    choice = implementation, packing, _ = _choose(request, must_pack)
    assert implementation.for_any_length
    return choice, implementation.for_any_length(request, packing)


def _choose(request: Request, must_pack: bool) -> _Choice:
    passed_over: list[str] = []
    if not request.problem.w.inputs:
        return _choices().POINTWISE, None, passed_over
    for implementation in _choices().IN_ORDER:
        answer = implementation.accept(request)
        if answer is None and must_pack:
            answer = Declined("it would read the weights as they are, and the other phases pack them")
        if not isinstance(answer, Declined):
            return implementation, answer, passed_over
        reason = answer.reason
        passed_over.append(f"passed over {implementation.name}: {reason}")
    raise ValueError(reason)


def describe(problem: ConvProblem, rank: int) -> str:
    def sizes(name: str) -> str:
        return "x".join(str(getattr(axis, name)) for axis in problem.axes[-rank:])

    w = problem.w
    groups = f"{w.groups} groups of " if w.groups > 1 else ""
    return (
        f"problem: {problem.batch} of {sizes('inputs')} to {sizes('outputs')}, {groups}{w.inputs} to "
        f"{w.outputs} channels, filter {sizes('taps')}, stride {sizes('stride')}, "
        f"dilation {sizes('dilation')}"
    )
