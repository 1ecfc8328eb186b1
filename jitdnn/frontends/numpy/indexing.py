"""x[key] and x[key] = values. Slices and integers give views; arrays of integers gather and scatter."""

from __future__ import annotations

import math
import operator
from functools import partial, reduce
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ...graph.nodes import Node
from ...graph.passes.idioms.terms import unbroadcast
from ...graph.sizes import as_size, selected
from ...graph.views import View
from ...isa.types import S64
from ...kernels.symbolic import Size, is_symbolic
from ...ops.loop import broadcast_shape
from ...ops.op import Shape
from .trace import current, refusal
from .tracer import Flavour, Memory, Tracer, implements
from .values import assign, assigned, astype, axis_of, builder, lift, writable


class _Selection(NamedTuple):
    view: View  # with the offsets' axes, along which it does not move
    offsets: View | None = None  # of that shape
    at: int = 0  # where their axes start
    index_shape: Shape = ()


def _item(item: Any) -> Any:
    """An int, a slice, None, an ellipsis, or an array, traced or not."""
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer | Size) and not isinstance(item, bool):
        return as_size(item)
    if isinstance(item, list | tuple) and any(isinstance(each, Tracer) for each in item):
        item = lift(item)
    array = (
        item
        if isinstance(item, Tracer)
        else np.asarray(item, None if np.size(item) or np.ndim(item) > 1 else np.intp)
    )
    if array.dtype.kind not in "biu":
        raise IndexError("arrays used as indices must be of integer (or boolean) type")
    return array


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tracer | np.ndarray) and item.dtype.kind == "b"


def _items(key: Any, shape: Shape) -> list[Any]:
    """One for each axis, with the Nones. An ellipsis stays too, since it parts the arrays around it."""
    items = [_item(each) for each in (key if isinstance(key, tuple) else [key])]
    used = sum([item.ndim if _is_mask(item) else item is not None and item is not ... for item in items])
    ellipses = [place for place, item in enumerate(items) if item is ...]
    if len(ellipses) > 1 or used > len(shape):
        raise IndexError(f"too many indices or ellipses for an array of {len(shape)} dimensions")
    at = ellipses[0] if ellipses else len(items)
    items[at:at] = [slice(None)] * (len(shape) - used)
    expanded, axis = [], 0
    for item in items:
        if not _is_mask(item):
            expanded.append(item)
            axis += item is not None and item is not ...
        elif isinstance(item, Tracer) or not item.ndim:
            raise refusal(
                "indexing with a mask, whose result's shape depends on values",
                "Use np.where(mask, x, other), which keeps the shape. x[mask] = number works as it is.",
            )
        elif item.shape != shape[axis : (axis := axis + item.ndim)]:
            raise IndexError(
                f"a boolean index of shape {item.shape} does not match an array of shape {shape}"
            )
        else:
            expanded += item.nonzero()
    return expanded


def _outside(axis: int, length: int, index: object = "at run time") -> NoReturn:
    raise IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")


def _offsets(index: Any, axis: int, length: int, stride: int) -> View:
    if isinstance(index, Tracer) or is_symbolic((length, stride)):
        return builder().offsets(
            unbroadcast(lift(index)._view), length, stride, partial(_outside, axis, length)
        )
    if len(wrong := index[(index >= length) | (index < -length)]):
        _outside(axis, length, wrong[0])
    return lift(np.asarray(index.astype(np.int64) % (length or 1) * stride))._view


def _select(x: Tracer, key: Any) -> _Selection:
    view, items = x._view, _items(key, x.shape)
    try:
        shape = broadcast_shape(
            [item.shape for item in items if isinstance(item, Tracer | np.ndarray)] or [()]
        )
    except ValueError as error:
        raise IndexError(f"shape mismatch: indexing arrays' {error}") from None
    old, axes, further = iter(enumerate(view.axes)), list[tuple[int, int]](), 0
    offsets, places = (
        list[View](),
        list[tuple[int, int]](),
    )  # of arrays and integers: in the key, and the result
    for place, item in enumerate(items):
        if item is None or item is ...:
            axes += [(1, 0)] * (item is None)
            continue
        axis, (length, stride) = next(old)
        if isinstance(item, slice):
            start, count, step = selected(length, item)
            axes.append((count, step * stride))
            further += start * stride if count else 0
            continue
        places.append((place, len(axes)))
        if not isinstance(item, int | Size):
            offsets.append(
                builder().empty(S64, shape) if 0 in shape else _offsets(item, axis, length, stride)
            )
        else:
            index = item + length if item < 0 else item
            further += index * stride if 0 <= index < length else _outside(axis, length, item)
    if not offsets:
        return _Selection(view.with_axes(axes, further))
    total = reduce(partial(builder().map, operator.add), offsets)
    at = places[0][1] if places[-1][0] - places[0][0] == len(places) - 1 else 0
    source = view.with_axes([*axes[:at], *[(length, 0) for length in shape], *axes[at:]], further)
    spread = total.with_axes([*total.axes, *[(1, 0)] * (len(axes) - at)]).broadcast(source.shape)
    return _Selection(source, spread, at, shape)


class _Window(Memory):
    """What x[i] views when i is a scalar that is only known at run time. It is read and written through."""

    def __init__(self, whole: Tracer, selection: _Selection) -> None:
        self._whole, self._selection, self.trace, self.is_argument = (
            whole._memory,
            selection,
            current(),
            False,
        )
        self._seen: Node | None = None

    @property
    def node(self) -> Node:
        if self._seen is not self._whole.node:
            source, offsets, *_ = self._selection
            assert offsets
            self._seen = self._whole.node
            self._own = builder().gather(source._replace(node=self._seen), offsets).node
        return self._own

    @node.setter
    def node(self, values: Node) -> None:
        part, offsets, *_ = self._selection
        assert offsets
        whole = builder().convert(builder().reshape(View.of(values), part.shape), self._whole.node.type)
        self._whole.node = builder().update(part._replace(node=self._whole.node), whole, offsets)


@implements()
def getitem(x: Tracer, key: Any) -> Tracer:
    view, offsets, *_ = selection = _select(x, key)
    items = key if isinstance(key, tuple) else [key]
    is_scalar = not view.shape and not any(item is ... for item in items)
    if offsets is None:
        return Tracer.new(view, x.dtype, may_be_scalar=True) if is_scalar else x._seen_as(view)
    arrays = [item for item in map(_item, items) if isinstance(item, Tracer | np.ndarray)]
    if not is_scalar and all(getattr(each, "_flavour", None) is Flavour.SCALAR for each in arrays):
        window = _Window(x, selection)
        return Tracer(window, View.of(window.node), x.dtype, writeable=x._is_writeable)
    return Tracer.new(builder().gather(view, offsets), x.dtype, may_be_scalar=is_scalar)


@implements()
def setitem(x: Tracer, key: Any, values: Any) -> None:
    if (
        isinstance(key, Tracer)
        and _is_mask(key)
        and key.shape == x.shape[: key.ndim]
        and np.ndim(values) <= x.ndim - key.ndim
    ):
        mask = key[(..., *[None] * (x.ndim - key.ndim))]
        assign(x, np.where(mask, Tracer.new(assigned(x, values, x.shape), x.dtype), x))
        return
    part, offsets, at, shape = _select(writable(x), key)
    if offsets is None:
        # `x[key] += 1` ends by assigning a view to itself.
        if not (isinstance(values, Tracer) and values._memory is x._memory and values._view == part):
            assign(x._seen_as(part), values)
        return
    # With one axis of indices, a loop writes in their order, whichever way it runs through the others.
    flat = (*part.shape[:at], math.prod(shape), *part.shape[at + len(shape) :])
    corner = offsets.with_axes(offsets.axes[at : at + len(shape)])
    spread = builder().reshape(corner, (flat[at], *[1] * (len(flat) - at - 1))).broadcast(flat)
    target = part.with_axes([*part.axes[:at], (flat[at], 0), *part.axes[at + len(shape) :]])
    x._memory.node = builder().update(
        target, builder().reshape(assigned(x, values, part.shape), flat), spread
    )


@implements()
def take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Tracer:
    x = lift(a).reshape(-1) if axis is None or not lift(a).ndim else lift(a)
    length = x.shape[along := axis_of(axis or 0, x.ndim)]
    places = indices if isinstance(indices, Tracer) else np.asarray(_item(indices))
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode != "raise" or _is_mask(places):
        places = places.astype(np.intp)
        places = {"raise": places, "wrap": places % (length or 1), "clip": np.clip(places, 0, length - 1)}[
            mode
        ]
    chosen = x[(*[slice(None)] * along, places)]
    return astype(chosen, x.dtype) if np.ndim(places) == 0 else chosen


def _along(x: Tracer, indices: Any, axis: Any) -> tuple[Any, ...]:
    if np.ndim(indices) != x.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    key: list[Any] = list(np.indices(x.shape, sparse=True))
    key[axis_of(axis, x.ndim)] = indices
    return tuple(key)


@implements()
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Tracer:
    x = lift(arr).reshape(-1) if axis is None else lift(arr)
    return x[_along(x, indices, axis or 0)]


@implements()
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        raise refusal(
            "np.put_along_axis with axis=None", "Index a flat view: x.reshape(-1)[indices] = values."
        )
    arr[_along(writable(arr), indices, axis)] = values
