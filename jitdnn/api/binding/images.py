"""The arguments of pooling and resizing."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, TypeVar

from ...isa.types import F64, Type, float_lanes
from ...kernels.resize.samples import Samples, linear, nearest
from ...ops.geometry import Geometry, Pairs
from ...ops.op import Shape
from ...ops.pooling import PoolOp
from ...ops.resize import ResizeOp
from ...ops.run import Call
from ..arrays import Array, as_operand, element_type, result_of
from ..dispatch import bound
from ..switches import switch
from .geometry import parse_geometry, per_axis

_T = TypeVar("_T")

_MOST_SMALL_SIDES = 128  # PyTorch finds such an image's nearest pixels in float32, whatever its type
_LONGEST_RESIZED = 1 << 24  # float32 counts no further, and the tables grow with it


def _image(x: object) -> tuple[Array, Type]:
    image = as_operand(x, "x", F64)
    if not 3 <= image.ndim <= 5:
        raise ValueError(f"x must have a batch, channels and 1 to 3 spatial axes, not shape {image.shape}")
    return image, element_type(image.dtype, "x")


def _every_axis(spatial: tuple[_T, ...], other: _T, channels_last: bool) -> tuple[_T, ...]:
    return (other, *spatial, other) if channels_last else (other, other, *spatial)


def _checked_padding(geometry: Geometry, given: object, spatial: Shape) -> Pairs:
    """Integers have PyTorch's limit. Pairs, which it lacks, go as far as a window still reaches x."""
    pairs, spans = geometry.pairs(spatial), geometry.spans
    even: Shape = ()
    with suppress(ValueError):
        even = per_axis(given, "padding", len(spans), least=0)
    if any(2 * margin > span for margin, span in zip(even, spans, strict=False)):
        raise ValueError(f"padding {even} must be at most half of the kernel, which covers {spans}")
    if any(max(pair) >= span for pair, span in zip(pairs, spans, strict=True)):
        raise ValueError(f"padding {pairs} must be narrower than the kernel, which covers {spans}")
    return pairs


def max_pool(
    x: object, kernel: object, stride: object, padding: object, dilation: object, *rest: Any
) -> Call:
    return _pool("max_pool", x, kernel, stride, padding, dilation, True, *rest)


def avg_pool(x: object, kernel: object, stride: object, padding: object, *rest: Any) -> Call:
    return _pool("avg_pool", x, kernel, stride, padding, 1, *rest)


def _pool(
    name: str, x: object, kernel: object, stride: object, padding: object, dilation: object, *rest: Any
) -> Call:
    (image, element), (count_include_pad, ceil_mode, channels_last, out, dtype, *options) = _image(x), rest
    taps = per_axis(kernel, "kernel", image.ndim - 2, least=1)
    steps = taps if stride is None else stride
    geometry = parse_geometry((1, 1, *taps), steps, padding, dilation, 1, channels_last, "auto")
    pairs = _checked_padding(geometry, padding, geometry.channels_first(image.shape)[2:])
    result, stored = result_of(out, dtype, element)
    op = PoolOp(
        name,
        stored,
        geometry.arranged(1, 1, taps),
        geometry.arranged(1, 1, geometry.stride),
        geometry.arranged(1, 1, geometry.dilation),
        _every_axis(pairs, (0, 0), geometry.channels_last),
        switch(ceil_mode, "ceil_mode"),
        switch(count_include_pad, "count_include_pad"),
    )
    return bound(op, [image], result, *options)


def resize(
    x: object, size: object, mode: object, align_corners: object, channels_last: object, *rest: Any
) -> Call:
    (image, element), (out, dtype, *options) = _image(x), rest
    is_last, aligns = switch(channels_last, "channels_last"), switch(align_corners, "align_corners")
    lengths, sizes = (
        image.shape[1:-1] if is_last else image.shape[2:],
        per_axis(size, "size", image.ndim - 2, 1),
    )
    if not isinstance(mode, str) or mode not in ("nearest", "linear"):
        raise ValueError(f"mode must be 'nearest' or 'linear', in any number of dimensions, not {mode!r}")
    if aligns and mode == "nearest":
        raise ValueError("align_corners is only for mode='linear'")
    if 0 in lengths:
        raise ValueError(f"x of shape {image.shape} has no pixels to resize")
    if max(sizes) > _LONGEST_RESIZED:
        raise ValueError(f"size {sizes} is past the limit of {_LONGEST_RESIZED} pixels along an axis")
    (result, stored), precision = result_of(out, dtype, element), float_lanes(element).numpy_name

    def samples(inputs: int, outputs: int) -> Samples | None:
        if inputs == outputs:
            return None
        if mode == "nearest":
            is_small = len(sizes) == 2 and sum(sizes) <= _MOST_SMALL_SIDES
            return nearest(inputs, outputs, "float32" if is_small else precision)
        return linear(inputs, outputs, aligns, precision)

    op = ResizeOp(stored, _every_axis(tuple(map(samples, lengths, sizes)), None, is_last))
    return bound(op, [image], result, *options)
