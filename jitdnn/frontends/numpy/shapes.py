"""The functions that give views, and those that make new arrays from a shape."""

from __future__ import annotations

import itertools
import math
from functools import partial
from typing import Any

import numpy as np

from ...kernels.symbolic import is_symbolic
from ...ops.loop import broadcast_shape
from .tracer import HANDLERS, Flavour, Tracer, implements
from .values import (
    assign,
    astype,
    axes_of,
    axis_of,
    builder,
    chosen_order,
    dtype_of,
    in_order,
    is_python_number,
    lift,
    shape_of,
    stored,
)

for _name in ("shape", "ndim", "real"):
    HANDLERS[_name] = partial(lambda name, a: getattr(a, name), _name)


@implements()
def size(a: Tracer, axis: Any = None) -> int:
    return math.prod(a.shape[each] for each in axes_of(axis, a.ndim))


@implements()
def transpose(a: Any, axes: Any = None) -> Tracer:
    x = lift(a)
    order = tuple(reversed(range(x.ndim))) if axes is None else axes_of(axes, x.ndim)
    if len(order) != x.ndim:
        raise ValueError("axes don't match array")
    return x._seen_as(x._view.transposed(order)) if x.ndim else x


@implements()
def reshape(
    a: Any, shape: Any = None, order: str = "C", *, newshape: Any = None, copy: bool | None = None
) -> Tracer:
    x, given = lift(a), shape_of(newshape if shape is None else shape)
    if order != "C" and chosen_order(x._view, order):
        if order == "K":
            return reshape(transpose(x, chosen_order(x._view, order)), given)
        return transpose(reshape(transpose(x), given[::-1], copy=copy))
    known = math.prod(length for length in given if length >= 0)
    lengths = tuple([x.size // (known or 1) if length < 0 else length for length in given])
    unknown = sum(length < 0 for length in given)
    if math.prod(lengths) != x.size or unknown > (known > 0):
        raise ValueError(f"cannot reshape array of size {x.size} into shape {given}")
    if not (x.ndim or lengths):
        return x
    if (view := x._view.reshaped(lengths)) and not copy:
        return x._seen_as(view)
    if copy is False:
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    return reshape(x.copy(), lengths)


@implements()
def ravel(a: Any, order: str = "C") -> Tracer:
    flat = reshape(a, -1, order)
    return flat if flat._view.is_dense else astype(flat, flat.dtype)


@implements()
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Tracer:
    order = list(range(rank := lift(a).ndim))
    first, second = axis_of(axis1, rank), axis_of(axis2, rank)
    order[first], order[second] = second, first
    return transpose(a, order)


@implements("matrix_transpose", "linalg.matrix_transpose")
def _matrix_transpose(x: Any) -> Tracer:
    return swapaxes(x, -1, -2)


@implements()
def moveaxis(a: Any, source: Any, destination: Any) -> Tracer:
    old, new = axes_of(source, rank := lift(a).ndim), axes_of(destination, rank)
    order = [axis for axis in range(rank) if axis not in old]
    for place, axis in sorted(zip(new, old, strict=True)):
        order.insert(place, axis)
    return transpose(a, order)


@implements()
def squeeze(a: Any, axis: Any = None) -> Tracer:
    x = lift(a)
    axes = [each for each in axes_of(axis, x.ndim) if axis is not None or x.shape[each] == 1]
    if any(x.shape[each] != 1 for each in axes):
        raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return reshape(x, [length for each, length in enumerate(x.shape) if each not in axes])


@implements()
def expand_dims(a: Any, axis: Any) -> Tracer:
    rank, lengths = lift(a).ndim + np.size(axis), iter(lift(a).shape)
    return reshape(a, [1 if each in axes_of(axis, rank) else next(lengths) for each in range(rank)])


def at_least(rank: int, *arrays: Any) -> Any:
    """As np.atleast_1d, 2d and 3d."""
    results = []
    for x in map(lift, arrays):
        leading = (1,) * (min(rank, 2) - x.ndim) + x.shape
        results.append(reshape(x, leading + (1,) * (rank - len(leading))))
    return results[0] if len(results) == 1 else tuple(results)


HANDLERS.update({f"atleast_{rank}d": partial(at_least, rank) for rank in (1, 2, 3)})


@implements()
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Tracer:
    return (x := lift(array))._seen_as(x._view.broadcast(shape_of(shape)), writeable=False)


@implements()
def broadcast_arrays(*args: Any) -> tuple[Tracer, ...]:
    shape = broadcast_shape([lift(each).shape for each in args])
    return tuple(broadcast_to(each, shape) for each in args)


@implements()
def flip(m: Any, axis: Any = None) -> Tracer:
    axes = axes_of(axis, (x := lift(m)).ndim)
    return x[tuple([slice(None, None, -1 if each in axes else 1) for each in range(x.ndim)])]


HANDLERS.update(flipud=partial(flip, axis=0), fliplr=partial(flip, axis=1))


@implements()
def diagonal(a: Any, offset: int = 0, axis1: Any = 0, axis2: Any = 1) -> Tracer:
    x = moveaxis(a, (axis1, axis2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    *others, (rows, down), (columns, across) = (view := x._view).axes
    return x._seen_as(view.with_axes([*others, (min(rows, columns), down + across)]), writeable=False)


@implements()
def trace(a: Any, offset: int = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Any:
    return np.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


@implements()
def sliding_window_view(x: Tracer, window_shape: Any, axis: Any = None) -> Tracer:
    axes, windows = x._view.axes, []
    chosen = range(x.ndim) if axis is None else [axis_of(each, x.ndim) for each in shape_of(axis)]
    for each, width in zip(chosen, shape_of(window_shape), strict=True):
        if not 0 <= width <= axes[each][0]:
            raise ValueError("window shape cannot be negative, or larger than input array shape")
        windows.append((width, axes[each][1]))
        axes[each] = axes[each][0] - width + 1, axes[each][1]
    return x._seen_as(x._view.with_axes(axes + windows), writeable=False)


def _cut(is_even: bool, ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Tracer]:
    x = lift(ary)
    length, before = x.shape[axis := axis_of(axis, x.ndim)], (slice(None),) * axis
    if np.ndim(indices_or_sections):
        edges = [0, *shape_of(indices_or_sections), length]
    else:
        if (count := int(indices_or_sections)) <= 0 or (is_even and length % count):
            raise ValueError(f"an axis of {length} does not split into {count} equal sections")
        edges = [part * (length // count) + min(part, length % count) for part in range(count + 1)]
    return [x[(*before, slice(*pair))] for pair in itertools.pairwise(edges)]


HANDLERS.update(split=partial(_cut, True), array_split=partial(_cut, False), vsplit=partial(_cut, True))
HANDLERS["hsplit"] = lambda ary, sections: _cut(True, ary, sections, int(ary.ndim > 1))
HANDLERS["unstack"] = lambda x, axis=0: tuple(moveaxis(x, axis, 0))


# New arrays. numpy brings the first few here when they are given `like=`.


@implements()
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Tracer:
    wanted, lengths = lift(fill_value).dtype if dtype is None else dtype_of(dtype), shape_of(shape)
    if min(lengths, default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    values = stored(fill_value, wanted).broadcast(lengths)
    return _as_array(in_order(chosen_order(values, order), builder().copy, [values], wanted))


def _as_array(x: Tracer) -> Tracer:
    x._flavour = Flavour.ARRAY
    return x


@implements()
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
) -> Tracer:
    x = lift(a)
    lengths = x.shape if shape is None else shape_of(shape)
    axes = (chosen_order(x._view, order) if len(lengths) == x.ndim else None) or tuple(range(len(lengths)))
    values = (
        fill_value if is_python_number(fill_value) else transpose(broadcast_to(fill_value, lengths), axes)
    )
    result = full([lengths[axis] for axis in axes], values, x.dtype if dtype is None else dtype)
    return transpose(result, [axes.index(axis) for axis in range(len(axes))])


def _filled(value: int, shape: Any, dtype: Any = None, order: str = "C") -> Tracer:
    return full(shape, value, float if dtype is None else dtype, order)


def _filled_like(value: int, a: Any, *args: Any, **keywords: Any) -> Tracer:
    return full_like(a, value, *args, **keywords)


for _name, _value in (("zeros", 0), ("ones", 1), ("empty", 0)):
    HANDLERS[_name], HANDLERS[f"{_name}_like"] = partial(_filled, _value), partial(_filled_like, _value)


@implements("asarray", "asanyarray")
def _asarray(
    a: Any, dtype: Any = None, order: str = "K", *, copy: bool | None = None, ndmin: int = 0
) -> Tracer:
    x = astype(x := lift(a), x.dtype if dtype is None else dtype, order=order or "K", copy=bool(copy))
    return x if x._flavour is Flavour.ARRAY and x.ndim >= ndmin else x[(*[None] * (ndmin - x.ndim), ...)]


HANDLERS.update(array=partial(_asarray, copy=True), ascontiguousarray=partial(_asarray, order="C"))
HANDLERS["copy"] = lambda a, order="K": _asarray(a, order=order, copy=True)
for _name in ("eye", "identity", "tri"):
    HANDLERS[_name] = partial(
        lambda make, *args, **keywords: lift(make(*args, **keywords)).copy(), getattr(np, _name)
    )


@implements()
def arange(*args: Any, **keywords: Any) -> Any:
    if keywords or not is_symbolic(args[:2]):
        return lift(np.arange(*args, **keywords)).copy()
    start, stop, step = (*shape_of(args if args[1:] else (0, *args)), 1)[:3]
    return Tracer.new(
        builder().counting(start, (max(-((start - stop) // step), 0),), step), np.dtype(np.int64)
    )


@implements()
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    values = src if is_python_number(src) else astype(src, dst.dtype, casting=casting)
    assign(dst, values if where is True else np.where(where, values, dst))
