"""`Blocked`, `reorder`, `zero_pad` and `pad`."""

from __future__ import annotations

import math
from collections.abc import Callable
from operator import index
from typing import Any

import numpy as np
import numpy.typing as npt

from ...isa.types import F16, F32, F64, U8
from ...runtime.memory import aligned_empty
from ..arrays import (
    Array,
    Rearranged,
    Shape,
    as_array,
    as_dtype,
    as_out,
    callers_threads,
    element_type,
    known_type,
    named_type,
    numpy_type,
    view,
)
from ..call import Call, LazyDispatcher, deferred, planned_by
from ..stored import Stored
from . import tags
from .tags import Format

_BY_SIZE = {element.size: numpy_type(element) for element in (U8, F16, F32, F64)}

_reorder_call: Callable[..., Call]
_pad_call: Callable[..., Call]
_reorder_call, _zero_pad_call, _pad_call = (
    deferred(f"{__name__}.binding", name) for name in ("reorder", "zero_pad", "pad")
)
_reorder = LazyDispatcher(_reorder_call, out_at=3)
_zero_pad = LazyDispatcher(_zero_pad_call, out_at=1)
_pad = LazyDispatcher(_pad_call, out_at=2)


def _movable(array: Array, what: str) -> Array:
    """A copy needs only the elements' size, so other numbers pass as a type that kernels know."""
    if known_type(array.dtype):
        return array
    is_number = array.dtype.kind in "biufc" or array.dtype.type.__module__ == "ml_dtypes"
    if not is_number or array.itemsize not in _BY_SIZE:
        raise TypeError(f"{what} has type {array.dtype}: cast it to numbers of 1, 2, 4 or 8 bytes")
    return array.view(_BY_SIZE[array.itemsize])


def _lengths(shape: Any) -> Shape:
    try:
        lengths = tuple(map(index, shape))
    except TypeError:
        lengths = (-1,)
    if min(lengths, default=0) < 0:
        raise ValueError(f"shape must be a sequence of lengths, not {shape!r}")
    return lengths


class Blocked(Rearranged, Stored):
    """An array of logical `shape`, stored as a oneDNN format `tag` says. It wraps `data` without a copy.

    `data` is any C-contiguous array or tensor with the right number of elements. Whoever fills it keeps
    its padding zero; `zero_pad` does that. `np.asarray(blocked)` is the plain array, and every primitive
    takes a `Blocked` as an operand or as `out`.
    """

    __module__ = "jitdnn"
    __slots__ = ("_data", "_format", "_tag")

    def __init__(self, data: npt.ArrayLike, shape: Shape, tag: str) -> None:
        self._format, self._tag, array = tags.parse(tag, _lengths(shape)), tag, view(data)
        _movable(array, "data")
        if not array.dtype.isnative:
            raise TypeError(f"data is byte-swapped: cast it, as with .astype({array.dtype.name!r})")
        if array.size != math.prod(physical := self._format.physical):
            raise ValueError(
                f"shape {self.shape} in {tag!r} takes {math.prod(physical)} elements, as {physical}, "
                f"but data has {array.size}"
            )
        if not array.flags.c_contiguous:
            raise ValueError("data must be C-contiguous; jitdnn.reorder copies an array into a layout")
        self._data = array.reshape(physical)

    @property
    def data(self) -> Array:
        """The physical array, with one axis for each letter of the tag."""
        return self._data.view()

    @property
    def shape(self) -> Shape:
        """The logical shape."""
        return self._format.shape

    @property
    def tag(self) -> str:
        return self._tag

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._data.dtype

    def __repr__(self) -> str:
        return f"<Blocked {self.shape} {self.dtype} in {self.tag}>"

    def _arguments(self) -> dict[str, Any]:
        return {"data": self._data, "shape": self.shape, "tag": self.tag}

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        if not self._format.blocks:
            array = _logical(self._data, self._format)
        elif copy is False:
            raise ValueError(f"the plain array of a Blocked in {self.tag!r} is always a copy")
        else:
            array, copy = self._copied(tags.in_order(self.shape)), False
        return array.astype(dtype or self.dtype, copy=bool(copy))

    def _copied(self, form: Format, threads: object = None) -> Array:
        """To a format without blocks, and seen in logical order."""
        data = aligned_empty(form.physical, self.dtype)
        _reorder.call(_movable(self._data, "data"), self._format, form, _movable(data, "data"), None, threads)
        return _logical(data, form)

    def _operand(self) -> Array:
        form = self._format
        return self._copied(form.unblocked(), callers_threads.get()) if form.blocks else np.asarray(self)

    def _stand_in(self) -> Array:
        if not self._format.blocks:
            return np.asarray(self)
        form = self._format.unblocked()
        data = aligned_empty(form.physical, self.dtype)
        data.flags.writeable = self._data.flags.writeable
        return _logical(data, form)

    def _take(self, result: Array) -> None:
        if self._format.blocks:
            reorder(result, self.tag, out=self, threads=callers_threads.get())


def _logical(data: Array, form: Format) -> Array:
    return data.transpose([form.order.index(dimension) for dimension in range(data.ndim)])


def _reorder_arguments(
    x: object, tag: str, dtype: npt.DTypeLike | None, out: object, *options: object
) -> tuple[Blocked, tuple[Any, ...]]:
    if isinstance(x, Blocked):
        source, old = x._data, x._format
    else:
        old = tags.in_order((source := as_array(x)).shape)
    new = tags.parse(tag, old.shape)
    wanted = None if dtype is None else as_dtype(dtype)
    if out is None:
        _movable(source, "x")
        is_kept = wanted is None or wanted == source.dtype
        out = aligned_empty(new.physical, source.dtype if is_kept else numpy_type(named_type(wanted)))
    result = out if isinstance(out, Blocked) else Blocked(as_out(out), old.shape, tag)
    if result._format is not new and result._format != new:
        raise ValueError(f"out is {result.shape} in {result.tag!r}, but the result is {old.shape} in {tag!r}")
    if wanted is not None and wanted != result.dtype:
        raise ValueError(f"dtype is {wanted}, but out has type {result.dtype}")
    if source.dtype != result.dtype:
        element_type(source.dtype, "x, which is to be converted,")
        element_type(result.dtype, "the converted result")
    if isinstance(x, Blocked) and not old.nests_with(new):
        source, old = x._copied(old.unblocked(), options[-1]), tags.in_order(old.shape)
    return result, (_movable(source, "x"), old, new, _movable(result._data, "out"), *options)


def _bind_reorder(*arguments: Any) -> Call:
    return _reorder_call(*_reorder_arguments(*arguments)[1])


@planned_by(_bind_reorder)
def reorder(
    x: npt.ArrayLike,
    tag: str,
    *,
    dtype: npt.DTypeLike | None = None,
    out: Blocked | Array | None = None,
    isa: str | None = None,
    threads: int | None = None,
) -> Blocked:
    """`x`, an array in logical order or a `Blocked`, copied into the layout `tag`, with its padding zero.

    `dtype` converts on the way, as `cast` does. `out` is a `Blocked` of that layout, or a buffer for one.
    """
    result, arguments = _reorder_arguments(x, tag, dtype, out, isa, threads)
    _reorder.call(*arguments)
    return result


def _zero_pad_arguments(blocked: object) -> tuple[Format, Array]:
    if not isinstance(blocked, Blocked):
        raise TypeError(f"zero_pad takes a jitdnn.Blocked, not {type(blocked).__name__}")
    if not blocked._data.flags.writeable:
        raise ValueError("zero_pad works in place, but this Blocked's data is read-only")
    return blocked._format, _movable(blocked._data, "data")


@planned_by(lambda blocked, *options: _zero_pad_call(*_zero_pad_arguments(blocked), *options))
def zero_pad(blocked: Blocked, *, isa: str | None = None, threads: int | None = None) -> Blocked:
    """Clears the padding in place, writes nothing else, and returns `blocked`."""
    _zero_pad.call(*_zero_pad_arguments(blocked), isa, threads)
    return blocked


def _pad_arguments(x: Array, pad_width: object, out: Array | None) -> tuple[Any, ...]:
    if out is not None and out.dtype.newbyteorder("=") != x.dtype:
        raise ValueError(f"out has type {out.dtype}, but x has type {x.dtype}")
    return _movable(x, "x"), pad_width, None if out is None else _movable(out.view(x.dtype), "out")


def _bind_pad(x: object, pad_width: object, out: object, *options: object) -> Call:
    return _pad_call(*_pad_arguments(as_array(x), pad_width, None if out is None else as_out(out)), *options)


@planned_by(_bind_pad)
def pad(
    x: npt.ArrayLike,
    pad_width: npt.ArrayLike,
    *,
    out: Array | None = None,
    isa: str | None = None,
    threads: int | None = None,
) -> Array:
    """`np.pad` with zeros. `pad_width` is an integer, a (before, after) pair, or a pair for each axis."""
    array, target = as_array(x), None if out is None else as_out(out)
    result = _pad.call(*_pad_arguments(array, pad_width, target), isa, threads)
    if out is None or target is None:
        return result if result.dtype == array.dtype else result.view(array.dtype)
    if not target.dtype.isnative:
        target.byteswap(inplace=True)
    if isinstance(out, Blocked) and out._format.blocks:
        reorder(target, out.tag, out=out, isa=isa, threads=threads)
    return out
