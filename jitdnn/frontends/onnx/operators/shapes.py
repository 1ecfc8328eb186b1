"""Shapes, views, and arrays that are built from a shape or from pieces."""

from __future__ import annotations

import math
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ....kernels.symbolic import is_same, is_symbolic
from ...numpy.tracer import Tracer
from ...numpy.values import axes_of, axis_of
from ..files import dtype_of
from ..network import Network, Value
from ..sizes import sizes
from ..table import Known, Shaped, Tensor, on_sizes, operator, rule
from .common import (
    ALL,
    along,
    cast,
    chosen,
    filled,
    is_integer,
    number,
    on_axis,
    positions,
    scalar_of,
    traced_like,
    wide,
)


@operator("Shape")
def shape_of(x: Shaped, *, start: int = 0, end: int | None = None) -> Tensor:
    return sizes(x.shape[start:end])


@operator("Size")
def size_of(x: Shaped) -> Tensor:
    return sizes(math.prod(x.shape))


@operator("Reshape")
@on_sizes
def reshape(x: Tensor, shape: Known, *, allowzero: int = 0) -> Tensor:
    return x.reshape(
        [x.shape[axis] if not allowzero and each == 0 else each for axis, each in enumerate(shape)]
    )


@operator("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Squeeze")
@on_sizes
def squeeze(x: Tensor, axes: Known = None) -> Tensor:
    return np.squeeze(x, None if axes is None else axes_of(axes, x.ndim))


@operator("Unsqueeze")
@on_sizes
def unsqueeze(x: Tensor, axes: Known) -> Tensor:
    shape = list(x.shape)
    for axis in sorted(axes_of(axes, x.ndim + np.size(axes))):
        shape.insert(axis, 1)
    return x.reshape(shape)


@operator("Transpose")
@on_sizes
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return x.transpose(perm)


@operator("Expand")
def expand(x: Tensor, shape: Known) -> Tensor:
    own, wanted = [1] * (len(shape) - x.ndim) + list(x.shape), [1] * (x.ndim - len(shape)) + shape
    return np.broadcast_to(x, [length if new == 1 else new for length, new in zip(own, wanted, strict=True)])


@operator("Tile")
def tile(x: Tensor, repeats: Known) -> Tensor:
    return np.tile(x, repeats)


@operator("Concat")
@on_sizes
def concat(*parts: Tensor, axis: int) -> Tensor:
    """An empty part may have any shape, as in ONNX Runtime."""
    full = [each for each in parts if each.size]
    return full[0] if len(full) == 1 else np.concatenate(full or parts, axis)


@operator("Split")
@on_sizes
def split(
    x: Tensor, split: Known = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> tuple[Tensor, ...]:
    length = x.shape[axis]
    if split and sum(split) != length:
        raise ValueError(f"the parts {split} do not add up to {length}")
    edges = accumulate(split or [-(-length // outputs)] * outputs, initial=0)
    return tuple(x[along(axis, x.ndim, slice(*pair))] for pair in pairwise(edges))


@operator("Slice")
@on_sizes
def sliced(x: Tensor, starts: Known, ends: Known, axes: Known = None, steps: Known = None) -> Tensor:
    key = [ALL] * x.ndim
    for axis, start, end, step in zip(
        axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True
    ):
        # Going backwards from before the start gives the first element, where Python gives none.
        key[axis] = slice(0 if step < 0 and start < -x.shape[axis] else start, end, step)
    return x[(*key, ...)]


@operator("Pad")
def pad(
    x: Tensor, pads: Known, value: Tensor = None, axes: Known = None, *, mode: str = "constant"
) -> Tensor:
    """Negative pads cut."""
    if mode == "constant" and value is None and is_symbolic(pads) and not is_symbolic(x.shape) and x.size:
        return _stretched(traced_like(x, value), pads, axes or range(x.ndim))
    widths: list[tuple[int, ...]] = [(0, 0)] * x.ndim
    key, half = [ALL] * x.ndim, len(pads) // 2
    for axis, before, after in zip(axes or range(x.ndim), pads[:half], pads[half:], strict=True):
        lacking = min(x.shape[axis] + min(before, after), 0) if min(before, after) < 0 else 0
        widths[axis] = tuple([each + lacking if each > 0 else 0 for each in (before, after)])
        key[axis] = slice(max(-before, 0), after if after < 0 else None)
    x = traced_like(x, value)[(*key, ...)]
    if not any(map(any, widths)):
        return x
    if mode != "constant":
        return np.pad(x, widths, chosen({each: each for each in ("edge", "reflect", "wrap")}, mode, "mode"))
    filler = value if isinstance(value, Tracer) else np.asarray(0 if value is None else value, x.dtype)
    return np.pad(x, widths, constant_values=filler.reshape(()))


def _stretched(table: Tensor, pads: Known, axes: Known) -> Tensor:
    """A table of fixed size, fitted to a length. By index, one trace serves both padding and cutting."""
    for axis, before, after in zip(axes, pads, pads[len(pads) // 2 :], strict=False):
        if not (is_same(before, 0) and is_same(after, 0)):
            size = table.shape[axis]
            places = positions(max(size + before + after, 0)) - before
            is_inside = on_axis((places >= 0) & (places < size), axis, table.ndim)
            table = np.where(
                is_inside, np.take(table, np.clip(places, 0, size - 1), axis), table.dtype.type(0)
            )
    return table


@operator("ConstantOfShape")
def constant_of_shape(shape: Known, *, value: Tensor = None) -> Tensor:
    return filled(np.float32(0) if value is None else value.reshape(())[()], shape)


@operator("EyeLike")
def eye(x: Shaped, *, dtype: int = 0, k: int = 0) -> Tensor:
    return np.eye(x.shape[0], x.shape[1], k, dtype_of(dtype) if dtype else x.dtype)


@rule("Range")
def range_rule(network: Network, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    """Only the count must be known, so a range that moves along a sequence is traced once."""
    cast_of = limit.maker if limit.maker and limit.maker.attributes.keys() == {"dtype"} else None
    if cast_of and not limit.is_data and (start.constant, delta.constant) == (0, 1):
        count = network.apply(_count_to, *cast_of.inputs, **cast_of.attributes)
    else:
        count = network.apply(_count, start, limit, delta)
    return network.apply(_range, count, start, delta)


@on_sizes
def _count_to(limit: Tensor, *, dtype: Any) -> Tensor:
    """A length that was cast to a float, as for `arange(n, dtype=float)`, can stay a size."""
    if limit.dtype == object and dtype.kind == "f" and dtype.itemsize >= 4 and limit.item() < 1 << 24:
        return limit.reshape(())
    return np.ceil(wide(cast(cast(limit, np.int64) if limit.dtype == object else limit, dtype)).reshape(()))


@on_sizes
def _count(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    start, limit, delta = (wide(each).reshape(()) for each in (start, limit, delta))
    return -((start - limit) // delta) if is_integer(start) else np.ceil((limit - start) / delta)


def _range(count: Known, start: Tensor, delta: Tensor) -> Tensor:
    first, step = (number(wide(each).reshape(())) for each in (start, delta))
    places = positions(max(int(count) if isinstance(count, float) else count, 0))
    return cast(cast(places, first.dtype) * step + first, start.dtype)


@operator("Trilu")
def triangle(x: Tensor, k: Tensor = None, *, upper: int = 1) -> Tensor:
    diagonals = positions(x.shape[-1]) - positions(x.shape[-2])[:, None]
    k = 0 if k is None else number(k.reshape(()))
    return np.where(diagonals >= k if upper else diagonals <= k, x, x.dtype.type(0))


@operator("OneHot")
def one_hot(indices: Tensor, depth: Known, values: Tensor, *, axis: int = -1) -> Tensor:
    count, axis = int(scalar_of(depth)), axis_of(axis, indices.ndim + 1)
    places = np.expand_dims(cast(indices, np.int64), axis)
    classes = np.arange(count).reshape(-1, *[1] * (indices.ndim - axis))
    return np.where((places == classes) | (places == classes - count), values[1], values[0])


def _block_order(mode: str) -> Any:
    """Where the channel, and a block's row and column, lie within the deep axis."""
    return chosen({"DCR": (3, 1, 2), "CRD": (1, 2, 3)}, mode, "mode")


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (batch, depth, height, width), (channel, row, column) = x.shape, _block_order(mode)
    deep = [depth // blocksize**2 if axis == channel else blocksize for axis in (1, 2, 3)]
    blocks = x.reshape(batch, *deep, height, width).transpose(0, channel, 4, row, 5, column)
    return blocks.reshape(batch, depth // blocksize**2, height * blocksize, width * blocksize)


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (batch, depth, height, width), (channel, row, column) = x.shape, _block_order(mode)
    blocks = x.reshape(batch, depth, height // blocksize, blocksize, width // blocksize, blocksize)
    deep = blocks.transpose(np.argsort([0, channel, 4, row, 5, column]))
    return deep.reshape(batch, depth * blocksize**2, height // blocksize, width // blocksize)
