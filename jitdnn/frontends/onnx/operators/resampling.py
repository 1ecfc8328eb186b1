"""Resizing by tables of samples, and sampling at places that are computed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ....ops.resize import ResizeOp, Samples
from ....reference.cast import Array, type_of
from ...numpy.tracer import Tracer
from ...numpy.values import axes_of, builder, stored
from ..network import Network, Value
from ..table import Known, Tensor, operator, rule
from .common import cast, chosen, is_integer, on_axis, positions, saturated, traced_like, wide

_MOST_TAPS = 4  # of one pass


def _sources(mode: str, length: int, count: int, scale: float, start: float, end: float) -> Array:
    """Where each output lies among the inputs."""
    places, exact = np.arange(count), length * scale
    centred = (places + 0.5) / scale - 0.5
    spread = places * (length - 1) / (count - 1) if count > 1 else places * 0.0
    cropped = start * (length - 1) + (spread if count > 1 else (length - 1) / 2 + spread) * (end - start)
    ways = {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + length / 2 * (1 - count / exact),
        "pytorch_half_pixel": centred if count > 1 else spread * 0,
        "align_corners": spread,
        "asymmetric": places / scale,
        "tf_half_pixel_for_nn": centred + 0.5,
        "tf_crop_and_resize": cropped,
    }
    return np.asarray(chosen(ways, mode, "coordinate_transformation_mode"))


def _nearest(mode: str, sources: Array) -> Array:
    sources = sources.round(9)  # so that a tie stays one
    ways = {
        "round_prefer_floor": np.ceil(sources - 0.5),
        "round_prefer_ceil": np.floor(sources + 0.5),
        "floor": np.floor(sources),
        "ceil": np.ceil(sources),
    }
    return np.asarray(chosen(ways, mode, "nearest_mode"), np.int64)[:, None]


def _cubic(distance: Tensor, a: float) -> Tensor:
    """Keys's kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return np.where(
        distance <= 1, near, np.where(distance < 2, (((distance - 5) * distance + 8) * distance - 4) * a, 0)
    )


def _taps(sources: Array, shrink: float, a: float | None) -> tuple[Array, Array]:
    """Places and weights, for a linear kernel or else a cubic one. It is wider by 1 / shrink."""
    reach = math.ceil((1 if a is None else 2) / shrink)
    places = np.floor(sources).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    distance = abs(places - sources[:, None]) * shrink
    return places, np.maximum(1 - distance, 0) if a is None else _cubic(distance, a)


def _resampled(x: Tensor, tables: dict[int, Samples]) -> Tensor:
    op = ResizeOp(type_of(x.dtype), tuple(map(tables.get, range(x.ndim))))
    return Tracer.new(builder().call(op, stored(x)), x.dtype) if isinstance(x, Tracer) else op.reference([x])


@operator("Resize", since=11)
def resize(
    x: Tensor,
    roi: Known = None,
    scales: Known = None,
    sizes: Known = None,
    *,
    mode: str = "nearest",
    axes: Sequence[int] | None = None,
    antialias: int = 0,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    axes, crops = axes_of(axes, x.ndim), coordinate_transformation_mode == "tf_crop_and_resize"
    a = chosen({"nearest": None, "linear": None, "cubic": cubic_coeff_a}, mode, "mode")
    lengths, roi = (
        [x.shape[axis] for axis in axes],
        roi if roi and crops else [0] * len(axes) + [1] * len(axes),
    )
    if sizes:
        scales = [1 if size is length else size / length for size, length in zip(sizes, lengths, strict=True)]
        if pick := {"not_larger": min, "not_smaller": max}.get(keep_aspect_ratio_policy):
            scales = [pick(scales)] * len(axes)
            sizes = [int(length * scales[0] + 0.5) for length in lengths]
    tables, outside = dict[int, Samples](), []
    for at, (axis, length, scale) in enumerate(zip(axes, lengths, scales, strict=True)):
        if scale == 1 and roi[at :: len(axes)] == [0, 1]:
            continue
        count = int(sizes[at] if sizes else np.float32(int(length) * scale))
        sources = _sources(
            coordinate_transformation_mode, length := int(length), count, scale, *roi[at :: len(axes)]
        )
        if mode == "nearest":
            places, weights = _nearest(nearest_mode, sources), None
        else:
            places, weights = _taps(sources, min(scale, 1) if antialias else 1, a)
            weights = weights * ((places >= 0) & (places < length) if exclude_outside else 1)
            weights /= np.where(totals := weights.sum(1, keepdims=True), totals, 1)
        tables[axis] = Samples.of(places.clip(0, length - 1), weights)
        outside += [on_axis((sources < 0) | (sources > length - 1), axis, x.ndim)] * crops
    result = x if mode == "nearest" else cast(x, np.float32) if is_integer(x) else wide(x)
    is_one_pass = mode == "nearest" or (mode == "linear" and not antialias and 2 ** len(tables) <= _MOST_TAPS)
    for part in [tables] * bool(tables) if is_one_pass else [{axis: each} for axis, each in tables.items()]:
        result = _resampled(result, part)
    if outside:
        result = np.where(reduce(np.logical_or, outside), result.dtype.type(extrapolation_value), result)
    return saturated(result, x.dtype) if is_integer(x) and mode != "nearest" else result


@operator("Upsample Resize")
def upsample(x: Tensor, scales: Known, *, mode: str = "nearest") -> Tensor:
    rounding = "floor" if min(scales) >= 1 else "ceil"
    return resize(
        x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=rounding
    )


def _reflected(place: Tensor, least: float, most: float) -> Tensor:
    span = most - least
    return most - abs((place - least) % (2 * span) - span) if span else place * 0 + least


def _grid_taps(
    place: Tensor, length: int, mode: str, padding: str, aligned: int
) -> list[tuple[Tensor, Tensor]]:
    """Along one axis: each tap's index and weight."""
    place = (place + 1) / 2 * (length - 1) if aligned else ((place + 1) * length - 1) / 2
    ends = (0, length - 1) if aligned else (-0.5, length - 0.5)
    if padding != "zeros" and mode != "cubic":
        place = np.clip(_reflected(place, *ends) if padding == "reflection" else place, 0, length - 1)
    base, taps = np.rint(place) if mode == "nearest" else np.floor(place), []
    for step in chosen({"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}, mode, "mode"):
        distance = abs((tap := base + step) - place)
        weight = _cubic(distance, -0.75) if mode == "cubic" else 1 - distance * (mode == "linear")
        weight = np.where((tap >= 0) & (tap < length), weight, 0) if padding == "zeros" else weight
        tap = _reflected(tap, *ends) if padding == "reflection" else tap
        taps.append((np.clip(saturated(tap, np.int32), 0, length - 1), weight))
    return taps


def _sampled(x: Tensor, images: Tensor, axes: Sequence[Sequence[tuple[Tensor, Tensor]]]) -> list[Tensor]:
    """A term for each combination of the axes' taps. The channels come last."""
    pixels = np.moveaxis(traced_like(wide(x), images, *[taps[0][0] for taps in axes]), 1, -1)
    return [
        pixels[(images, *[index for index, _ in taps])] * math.prod(weight for _, weight in taps)[..., None]  # type: ignore[index]
        for taps in itertools.product(*axes)
    ]


@operator("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    axes = [
        _grid_taps(wide(grid)[..., -1 - at], length, mode.removeprefix("bi"), padding_mode, align_corners)
        for at, length in enumerate(x.shape[2:])
    ]
    images = on_axis(positions(x.shape[0]), 0, x.ndim - 1)
    return np.moveaxis(reduce(np.add, _sampled(x, images, axes)), -1, 1)


@rule("RoiAlign")
def early_roi_align(network: Network, *inputs: Value, **attributes: Any) -> Value:
    return roi_align(network, *inputs, coordinate_transformation_mode="output_half_pixel", **attributes)


@rule("RoiAlign", since=16)
def roi_align(
    network: Network,
    x: Value,
    boxes: Value,
    images: Value,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    """Without a `sampling_ratio` the largest box sets the number of samples, and the others mask some."""
    bins, is_centred = (output_height, output_width), coordinate_transformation_mode == "half_pixel"
    starts, steps, counts, most = network.several(
        4, _bins, boxes, bins=bins, scale=spatial_scale, is_centred=is_centred, ratio=sampling_ratio
    )
    most = network.constant([sampling_ratio] * 2) if sampling_ratio > 0 else most
    return network.apply(_aligned, x, images, starts, steps, counts, most, bins=bins, is_mean=mode == "avg")


def _bins(
    boxes: Tensor, *, bins: tuple[int, int], scale: float, is_centred: bool, ratio: int
) -> tuple[Tensor, ...]:
    corners = wide(boxes) * scale - 0.5 * is_centred
    starts, sizes = corners[:, 1::-1], corners[:, :1:-1] - corners[:, 1::-1]
    steps = (sizes if is_centred else np.maximum(sizes, 1)) / np.array(bins, corners.dtype)
    counts = np.full_like(steps, ratio) if ratio > 0 else np.ceil(steps)
    return starts, steps, counts, cast(counts.max(0, initial=1), np.int64)


def _aligned(
    x: Tensor,
    images: Tensor,
    starts: Tensor,
    steps: Tensor,
    counts: Tensor,
    most: Known,
    *,
    bins: tuple[int, int],
    is_mean: bool,
) -> Tensor:
    """Its axes are the box, the bin's row and column, the sample's row and column, and the channel."""
    axes = []
    exists: Tensor = np.True_
    for at, length in enumerate(x.shape[2:]):
        start, step, count = (on_axis(each[:, at], 0, 5) for each in (starts, steps, counts))
        cell, sample = (
            on_axis(cast(positions(size), step.dtype), axis, 5)
            for size, axis in ((bins[at], 1 + at), (most[at], 3 + at))
        )
        place = start + cell * step + (sample + 0.5) * step / np.maximum(count, 1)
        exists, counted = exists & (sample < count), (place >= -1) & (place <= length) & (sample < count)
        base = np.floor(place := np.clip(place, 0, length - 1))
        taps = (base, 1 - (place - base)), (base + 1, place - base)
        axes.append(
            [(np.clip(saturated(tap, np.int32), 0, length - 1), weight * counted) for tap, weight in taps]
        )
    terms = _sampled(x, on_axis(images, 0, 5), axes)
    if is_mean:
        result = reduce(np.add, terms).sum((3, 4)) / on_axis(np.maximum(counts[:, 0] * counts[:, 1], 1), 0, 4)
    else:
        result = np.where(exists[..., None], reduce(np.maximum, terms), -np.inf).max((3, 4))
    return cast(np.moveaxis(np.where(result == -np.inf, 0, result), -1, 1), x.dtype)
