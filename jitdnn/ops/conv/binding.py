"""A convolution's arrays, as a `Call`."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import numpy.typing as npt

from ... import reference
from ...isa.levels import REFERENCE, Level
from ...isa.types import F32, F64, Type
from ...kernels.conv.method import FilterPacking
from ...kernels.conv.problem import Filter
from ...kernels.postops import PostOp
from ...runtime.memory import aligned_zeros
from .. import call
from ..arrays import Array, Layout, Shape, as_operand, as_out, is_untyped, numpy_type, result_type
from ..machine import machine
from ..options import Options, default_type
from ..plan import Plan, kernel, plans
from ..precision import sum_type
from .geometry import Geometry
from .planner import Operands, choose, describe_filter, plan_conv

_GEOMETRY_ARGUMENTS = 6


class Filters:
    """The weights, and each packing of them that a call has needed."""

    def __init__(self, plain: Array, geometry: Geometry, is_constant: bool) -> None:
        self.plain, self.geometry, self.is_constant = plain, geometry, is_constant
        self.layout = Layout.of(plain)
        self._packed: dict[FilterPacking, Array] = {}

    def packed(self, packing: FilterPacking, level: Level, threads: int) -> Array:
        if packing not in self._packed:
            w = describe_filter(self.layout, self.geometry.groups)
            packed = aligned_zeros(packing.size(w))
            packer = plans.get(
                (packing, level, w, threads), partial(_plan_packer, level, packing, w, threads)
            )
            call.launch(packer, [self.plain, packed])
            self._packed.setdefault(packing, packed)
        return self._packed[packing]


def _plan_packer(level: Level, packing: FilterPacking, w: Filter, threads: int) -> Plan:
    generate, schedule, shares = packing.packer(w, machine().target(level), threads)
    return Plan(level, kernel(generate, schedule), shares, lambda: ["packs the weights"])


def check_options(options: Options, geometry: Geometry, sums: Type) -> None:
    """What can be checked without an image."""
    outputs, _, *taps = geometry.weights
    for what, side in (("bias", options.bias), ("scale", options.scale)):
        if side is not None and (side.size not in (1, outputs) or side.squeeze().ndim > 1):
            raise ValueError(
                f"{what} must be a scalar or one value for each of {outputs} output channels, "
                f"not shape {side.shape}"
            )
    is_plain = taps == [3, 3] and geometry.stride == geometry.dilation == (1, 1)
    if geometry.algorithm == "winograd" and not (is_plain and sums is F32):
        raise ValueError(
            "algorithm='winograd' needs a 3x3 filter, stride 1, dilation 1 and float32 sums, not filter "
            f"{tuple(taps)}, stride {geometry.stride}, dilation {geometry.dilation} and {sums.numpy_name}"
        )


def _chain(
    options: Options, geometry: Geometry, x: Type, sums: Type, shape: Shape, post_args: object
) -> tuple[tuple[PostOp, ...], list[Array], list[Array]]:
    """The chain, its arrays as they broadcast against the result, and the same memory as it was given.

    The fast entry knows an argument by its identity, so a reshaped bias must not take its place.
    """
    ones = (1,) * len(geometry.stride)
    given = options.bias, options.scale
    bias, scale = (
        None if side is None else side.reshape(geometry.arranged(1, side.size, ones)) for side in given
    )
    chain, sides = replace(options, bias=bias, scale=scale).chain(x, sums, shape, post_args)
    originals = {
        id(view): side
        for view, side in zip((bias, scale), given, strict=True)
        if view is not None and side is not None and np.may_share_memory(view, side)
    }
    return chain, sides, [originals.get(id(side), side) for side in sides]


def _all_padding(x: Layout, filters: Filters, shape: Shape) -> tuple[Layout, Filters]:
    """A depthwise problem with no input, whose sums are zero. It stands in for any with an empty operand."""
    batch, channels, *spatial = (length or 1 for length in filters.geometry.channels_first(shape))
    ones = (1,) * len(spatial)
    w = np.zeros((channels, 1, *ones), filters.plain.dtype)
    padding = tuple((0, length) for length in spatial)
    geometry = Geometry(w.shape, ones, ones, padding, channels, filters.geometry.channels_last, "auto")
    image = Layout.contiguous(x.type, geometry.arranged(batch, channels, (0,) * len(spatial)))
    return image, Filters(w, geometry, True)


def bind_conv(options: Options, x: Array, filters: Filters, out: object, post_args: object) -> call.Call:
    geometry, image, w = filters.geometry, Layout.of(x), filters.plain
    sums = sum_type(image.type, filters.layout.type)
    check_options(options, geometry, sums)
    shape = geometry.result(x.shape)
    chain, sides, buffers = _chain(options, geometry, image.type, sums, shape, post_args)
    result = None if out is None else as_out(out, shape)
    stored = result_type(result, options.dtype, default_type(image.type, filters.layout.type, chain, sides))
    zero_point = options.zero_point or 0

    def compute() -> Array:
        order = geometry.channels_first(tuple(range(x.ndim)))
        arrays = [np.broadcast_to(side, shape).transpose(order) for side in sides]
        pairs = geometry.pairs(geometry.channels_first(x.shape)[2:])
        window = list(zip(geometry.stride, geometry.dilation, (pair[0] for pair in pairs), strict=True))
        steps = [(op.name, *op.parameters) for op in chain]
        values = np.empty(shape, numpy_type(stored))
        reference.conv(
            x.transpose(order),
            w,
            window,
            zero_point,
            numpy_type(sums),
            steps,
            arrays,
            values.transpose(order),
        )
        return values

    precision, threads = options.precision, options.threads
    if precision.level is REFERENCE:
        return call.Call(REFERENCE, (), result, shape, stored, plan_conv, (), compute, 2)
    is_empty = not math.prod(shape)
    if is_empty or not x.size:
        image, filters = _all_padding(image, filters, shape)
    arrays = tuple(map(Layout.of, sides))
    operands = Operands(
        filters.geometry,
        precision,
        image,
        filters.layout,
        chain,
        arrays,
        zero_point,
        filters.is_constant,
        is_empty,
    )
    choice = choose(operands, Layout.contiguous(stored, filters.geometry.result(image.shape)))
    inputs: list[Array | Callable[[], Array]]
    inputs = [x, filters.plain, *buffers]
    if choice.packing:
        inputs[1] = partial(filters.packed, choice.packing, precision.level, threads)
    key = operands, choice, threads
    return call.Call(precision.level, inputs, result, shape, stored, plan_conv, key, compute, 2)


def bind(
    x: object, w: object, out: object, post_args: object, dtype: npt.DTypeLike | None, *rest: object
) -> call.Call:
    image = as_operand(x, "x", Layout.of(as_operand(w, "w", F64)).type if is_untyped(x) else F64)
    weights = as_operand(w, "w", Layout.of(image).type)
    geometry = Geometry.parse(weights.shape, *rest[:_GEOMETRY_ARGUMENTS])
    options = Options.parse(dtype, *rest[_GEOMETRY_ARGUMENTS:])
    return bind_conv(options, image, Filters(weights, geometry, is_constant=False), out, post_args)


class Constants:
    """A prepared convolution's state. Weights given as Python's numbers take the type of each image."""

    def __init__(self, options: Options, w: object, *geometry: object) -> None:
        self.options, self.takes_any_type = options, is_untyped(w)
        self.plain = as_operand(w, "w", F64).copy()
        self.geometry, self.type = Geometry.parse(self.plain.shape, *geometry), Layout.of(self.plain).type
        if not self.takes_any_type:
            check_options(options, self.geometry, sum_type(self.type, self.type))
        self._by_type = {self.type: Filters(self.plain, self.geometry, is_constant=True)}

    def arguments(self) -> dict[str, object]:
        w = self.plain.tolist() if self.takes_any_type else self.plain
        return {"w": w} | self.geometry.keywords() | self.options.keywords()

    def bind(self, x: object, /, *, out: object = None, post_args: object = None) -> call.Call:
        image = as_operand(x, "x", self.type)
        wanted = Layout.of(image).type if self.takes_any_type else self.type
        if wanted not in self._by_type:
            weights = as_operand(self.plain.tolist(), "w", wanted)
            self._by_type[wanted] = Filters(weights, self.geometry, is_constant=True)
        return bind_conv(self.options, image, self._by_type[wanted], out, post_args)
