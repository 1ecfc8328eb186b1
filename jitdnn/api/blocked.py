"""`Blocked`: an array in one of oneDNN's layouts, and how the other primitives read and write it."""

from __future__ import annotations

import math
from collections.abc import Callable
from operator import index
from typing import Any

import numpy as np
import numpy.typing as npt

from ..isa.types import F16, F32, F64, U8
from ..ops.format import Format, in_order
from ..ops.op import Shape
from ..ops.run import Call
from ..reference.cast import numpy_type
from ..runtime.dlpack import tensor_behind
from . import tags
from .arrays import (
    Array,
    Rearranged,
    Traced,
    callers_threads,
    known_type,
    new_array,
    record_write,
    still_valid,
    view,
)
from .dispatch import LazyDispatcher, deferred
from .stored import Stored

_BY_SIZE = {element.size: numpy_type(element) for element in (U8, F16, F32, F64)}

bind_physical: Callable[..., Call] = deferred("layout", "reorder")
reorder_physical = LazyDispatcher(bind_physical, out_at=3)


def movable(array: Array, what: str) -> Array:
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
    __slots__ = ("_format", "_is_tensor", "_tag", "_view")

    def __init__(self, data: npt.ArrayLike, shape: Shape, tag: str) -> None:
        self._format, self._tag, array = tags.parse(tag, _lengths(shape)), tag, view(data)
        movable(array, "data")
        if not array.dtype.isnative:
            raise TypeError(f"data is byte-swapped: cast it, as with .astype({array.dtype.name!r})")
        if array.size != math.prod(physical := self._format.physical):
            raise ValueError(
                f"shape {self.shape} in {tag!r} takes {math.prod(physical)} elements, as {physical}, "
                f"but data has {array.size}"
            )
        if not array.flags.c_contiguous:
            raise ValueError("data must be C-contiguous; jitdnn.reorder copies an array into a layout")
        self._view, self._is_tensor = array.reshape(physical), tensor_behind(array) is not None

    @property
    def _data(self) -> Array:
        return still_valid(self._view) if self._is_tensor else self._view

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
        return self._view.dtype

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
            array, copy = self._copied(in_order(self.shape)), False
        return np.asarray(array).astype(dtype or self.dtype, copy=bool(copy))  # a traced one refuses

    def _copied(self, form: Format, threads: object = None) -> Array:
        """To a format without blocks, and seen in logical order."""
        data = new_array(form.physical, self.dtype, self._view)
        _copy(self._data, self._format, form, data, None, threads)
        return _logical(data, form)

    def _operand(self) -> Array:
        form = self._format
        if not form.blocks:
            return _logical(self._data, form)
        if self._view.size and not isinstance(data := self._data, Traced):
            digits = form.fewest_digits(data.strides)
            if all(len(own) == 1 for own in digits):  # the blocks only pad it
                return np.lib.stride_tricks.as_strided(data, form.shape, [own[0][1] for own in digits])
        return self._copied(form.unblocked(), callers_threads.get())

    def _stand_in(self) -> Array:
        if not self._format.blocks:
            return _logical(self._data, self._format)
        form = self._format.unblocked()
        data = new_array(form.physical, self.dtype, self._view)
        data.setflags(write=self._data.flags.writeable)
        return _logical(data, form)

    def _take(self, result: Array) -> None:
        self._store(result, None, callers_threads.get())

    def _store(self, result: Array, isa: object, threads: object) -> None:
        """`result` is the stand-in, which without blocks is the data itself."""
        if self._format.blocks:
            _copy(result, in_order(self.shape), self._format, self._data, isa, threads)
        record_write(self._view)


def _copy(source: Array, old: Format, new: Format, target: Array, *options: object) -> None:
    reorder_physical.call(movable(source, "data"), old, new, movable(target, "data"), *options)


def _logical(data: Array, form: Format) -> Array:
    return data.transpose([form.order.index(dimension) for dimension in range(data.ndim)])
