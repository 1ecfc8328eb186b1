"""The functions that build an array from pieces: each piece is computed straight into its place."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...kernels.symbolic import is_symbolic
from .shapes import at_least, broadcast_to, expand_dims, ravel, reshape
from .trace import current, refusal
from .tracer import Memory, Tracer, implements
from .values import astype, axis_of, builder, computable, dtype_of, lift, shape_of, stored


@implements()
def concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Tracer:
    parts = [ravel(each) if axis is None else lift(each) for each in arrays]
    if not parts[0].ndim:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    along = axis_of(axis or 0, parts[0].ndim)
    first, *others = [(part.ndim, part.shape[:along], part.shape[along + 1 :]) for part in parts]
    if others != [first] * len(others):
        shapes = ", ".join(dict.fromkeys(str(part.shape) for part in parts))
        raise ValueError(
            f"all the input array dimensions except for axis {along} must match exactly, not {shapes}"
        )
    wanted = np.result_type(*{part.dtype for part in parts}) if dtype is None else dtype_of(dtype)
    if not all(np.can_cast(part.dtype, wanted, casting) for part in parts):
        raise TypeError(f"cannot cast every array to {wanted} according to the rule {casting!r}")
    is_rounded = all(part._view.type is part._type for part in parts)
    whole = builder().concatenate(
        [(stored if is_rounded else computable)(part, wanted) for part in parts], along
    )
    return Tracer(Memory(whole.node, current()), whole, wanted)


@implements()
def stack(arrays: Any, axis: Any = 0, **keywords: Any) -> Tracer:
    if len({lift(each).shape for each in arrays}) > 1:
        raise ValueError("all input arrays must have the same shape")
    return concatenate([expand_dims(each, axis) for each in arrays], axis, **keywords)


@implements()
def hstack(tup: Any, **keywords: Any) -> Tracer:
    parts = [at_least(1, each) for each in tup]
    return concatenate(parts, int(parts[0].ndim > 1), **keywords)


@implements()
def vstack(tup: Any, **keywords: Any) -> Tracer:
    return concatenate([at_least(2, each) for each in tup], 0, **keywords)


@implements()
def dstack(tup: Any) -> Tracer:
    return concatenate([at_least(3, each) for each in tup], 2)


@implements()
def column_stack(tup: Any) -> Tracer:
    return concatenate([each if each.ndim > 1 else reshape(each, (-1, 1)) for each in map(lift, tup)], 1)


@implements()
def append(arr: Any, values: Any, axis: Any = None) -> Tracer:
    return concatenate([arr, values], axis)


def _part(x: Tracer, axis: int, *bounds: int | None) -> Tracer:
    return x[(*[slice(None)] * axis, slice(*bounds))]


@implements()
def roll(a: Any, shift: Any, axis: Any = None) -> Tracer:
    if axis is None:
        return reshape(roll(ravel(a), shift, 0), lift(a).shape)
    x = lift(a)
    for places, each in np.broadcast(shape_of(shift), shape_of(axis)):
        length = x.shape[along := axis_of(each, x.ndim)]
        cut = length - int(places) % (length or 1)
        x = concatenate([_part(x, along, cut, None), _part(x, along, cut)], along)
    return x


@implements()
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    x = ravel(a) if axis is None or not lift(a).ndim else lift(a)
    length = x.shape[along := axis_of(axis or 0, x.ndim)]
    if np.size(repeats) != 1:
        return np.take(x, np.repeat(np.arange(length), repeats), along)
    if (count := shape_of(repeats)[0]) < 0:
        raise ValueError("repeats may not contain negative values")
    before, after = x.shape[:along], x.shape[along + 1 :]
    copies = broadcast_to(expand_dims(x, along + 1), (*before, length, count, *after)).copy()
    return reshape(copies, (*before, length * count, *after))


@implements()
def tile(A: Any, reps: Any) -> Tracer:
    x, counts = lift(A), shape_of(reps)
    if any(count < 0 for count in counts):
        raise ValueError("negative dimensions are not allowed")
    pairs = list(
        zip((1,) * (x.ndim - len(counts)) + counts, (1,) * (len(counts) - x.ndim) + x.shape, strict=True)
    )
    spaced = reshape(x, [each for _, length in pairs for each in (1, length)])
    copies = broadcast_to(spaced, [each for pair in pairs for each in pair]).copy()
    return reshape(copies, [count * length for count, length in pairs])


@implements()
def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Tracer:
    """The inside is written first. Then each axis in turn gets its margins, across those that are done."""
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise refusal(f"np.pad with mode={mode!r}", "It takes constant, edge, reflect, symmetric and wrap.")
    x = lift(array)
    if isinstance(pad_width, dict):
        by_axis = {axis_of(axis, x.ndim): pair for axis, pair in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(x.ndim)]
    widths = np.broadcast_to(pad_width, (x.ndim, 2))
    if not (widths.dtype.kind in "iu" or is_symbolic(widths.flat)) or (widths < 0).any():
        raise ValueError(f"pad_width must hold integers from 0 up, not {pad_width!r}")
    sides = list(zip(widths.tolist(), x.shape, strict=True))
    inside = [slice(before, before + length) for (before, _), length in sides]
    whole = builder().empty(x._view.type, tuple([sum(pair) + length for pair, length in sides]))
    result = Tracer(Memory(whole.node, current()), whole, x.dtype)
    result[(*inside, ...)] = x
    for axis, (before, after) in enumerate(widths.tolist()):
        slab, length = result[(*[slice(None)] * (axis + 1), *inside[axis + 1 :])], x.shape[axis]
        for side, (start, count) in enumerate([(0, before), (before + length, after)]):
            if count and mode == "constant":
                is_one = isinstance(constant_values, Tracer) and not constant_values.ndim
                value = (
                    constant_values if is_one else np.broadcast_to(constant_values, (x.ndim, 2))[axis, side]
                )
                _part(slab, axis, start, start + count)[...] = astype(value, x.dtype)
            elif count:
                sources = np.pad(np.arange(before, before + length), (before, after), mode)[
                    start : start + count
                ]
                _part(slab, axis, start, start + count)[...] = _picked(slab, axis, sources)
    return result


def _picked(x: Tracer, axis: int, places: Any) -> Any:
    """Evenly spaced places need no gather."""
    first, step = int(places[0]), int(places[-1] - places[0]) // max(len(places) - 1, 1)
    if not np.array_equal(places, first + step * np.arange(len(places))):
        return np.take(x, places, axis)
    return _part(_part(x, axis, first, None, step or 1), axis, len(places) if step else 1)


@implements()
def meshgrid(*xi: Any, indexing: str = "xy", sparse: bool = False) -> tuple[Any, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    places = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids = [
        reshape(each, [-1 if axis == place else 1 for axis in range(len(xi))])
        for each, place in zip(xi, places, strict=True)
    ]
    return tuple(grid.copy() for grid in (grids if sparse else np.broadcast_arrays(*grids)))


@implements()
def tril(m: Tracer, k: int = 0) -> Any:
    return np.where(np.tri(m.shape[-2:][0], m.shape[-1], k, bool), m, m.dtype.type(0))


@implements()
def triu(m: Tracer, k: int = 0) -> Any:
    return np.where(np.tri(m.shape[-2:][0], m.shape[-1], k - 1, bool), m.dtype.type(0), m)
