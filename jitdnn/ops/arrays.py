"""Turns what users pass into numpy arrays, and arrays into the layouts that kernels are planned for."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from .._late import late_import
from ..isa.types import BF16, TYPES, Type
from ..reference.cast import cast
from ..runtime import dlpack

Array = npt.NDArray[Any]
Shape = tuple[int, ...]

_BY_SCALAR_NAME = {element.numpy_name: element for element in TYPES}
_OVERLAP_EFFORT = 100_000  # candidate solutions that numpy may try, before overlap is assumed


class Layout(NamedTuple):
    """An array without its data. Strides are in bytes."""

    type: Type
    shape: Shape
    strides: Shape

    @classmethod
    def of(cls, array: Array) -> Layout:
        return cls(element_type(array.dtype, "an operand"), array.shape, array.strides)

    @classmethod
    def contiguous(cls, element: Type, shape: Shape) -> Layout:
        strides, stride = [], element.size
        for length in reversed(shape):
            strides.append(stride)
            stride *= length
        return cls(element, shape, tuple(reversed(strides)))

    def strides_as(self, shape: Shape) -> Shape:
        """Its strides when broadcast to `shape`; 0 along every axis of length 1."""
        own = (stride if length != 1 else 0 for length, stride in zip(self.shape, self.strides, strict=True))
        return (*[0] * (len(shape) - len(self.shape)), *own)


callers_threads: ContextVar[Any] = ContextVar("threads", default=None)  # the `threads=` of the call under way


class Rearranged(ABC):
    """The base of `Blocked`, which the other primitives see through plain arrays."""

    __slots__ = ()

    @abstractmethod
    def _operand(self) -> Array:
        """Its values, with whichever strides are quickest to reach."""

    @abstractmethod
    def _stand_in(self) -> Array:
        """An array to compute a result in, for `_take`."""

    @abstractmethod
    def _take(self, result: Array) -> None: ...


def known_type(dtype: np.dtype[Any]) -> Type | None:
    return _BY_SCALAR_NAME.get(dtype.type.__name__)


def element_type(dtype: np.dtype[Any], what: str) -> Type:
    if (element := known_type(dtype)) is None:
        names = ", ".join(_BY_SCALAR_NAME)
        raise TypeError(f"{what} has type {dtype}: cast it to one of {names}, as with .astype(np.float32)")
    return element


def numpy_type(element: Type) -> np.dtype[Any]:
    if element is BF16:
        with late_import:
            import ml_dtypes  # slow to import, so only when it is needed

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return np.dtype(element.numpy_name)


def as_dtype(dtype: npt.DTypeLike | None) -> np.dtype[Any]:
    """numpy knows the name "bfloat16" only once ml_dtypes is loaded."""
    return numpy_type(BF16) if isinstance(dtype, str) and dtype in ("bfloat16", "bf16") else np.dtype(dtype)


def named_type(dtype: npt.DTypeLike | None) -> Type:
    """The type that a `dtype=` argument stands for."""
    if (element := known_type(wanted := as_dtype(dtype))) is None:
        raise TypeError(f"dtype must be one of {', '.join(_BY_SCALAR_NAME)}, not {wanted}")
    return element


def is_untyped(value: object) -> bool:
    """Python's own numbers and sequences take the type of the other operand."""
    return isinstance(value, int | float | list | tuple | range) and not isinstance(value, np.generic)


def view(value: object) -> Array:
    """`value` as a plain ndarray, sharing its memory if it has any."""
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if not hasattr(value, "__dlpack__"):
        if hasattr(value, "toarray"):
            raise TypeError(f"a sparse {type(value).__name__} cannot be used here: pass its .toarray()")
        return value._operand() if isinstance(value, Rearranged) else np.asarray(value)
    try:
        tensor = dlpack.Tensor(value)
    except (BufferError, RuntimeError, ValueError) as error:  # exporters differ in which they raise
        raise TypeError(f"cannot use this {type(value).__name__} through DLPack: {error}") from None
    dtype = numpy_type(BF16) if tensor.type_name == BF16.numpy_name else np.dtype(tensor.type_name)
    return np.asarray(tensor).view(dtype)


def as_array(value: object) -> Array:
    array = view(value)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def as_real(value: object, what: str) -> Array:
    try:
        array = as_array(value)
    except ValueError as error:
        raise ValueError(f"{what} is not an array: {error}") from None
    if array.dtype.kind not in "biuf" and known_type(array.dtype) is None:
        raise TypeError(
            f"{what} has type {array.dtype}, but must hold real numbers: cast it with .astype(np.float32)"
        )
    return array


def converted(array: Array, element: Type, what: str) -> Array:
    """For Python's numbers and for small side operands. An integer type must hold the values exactly."""
    if element is BF16 and known_type(array.dtype) is not BF16:  # `astype` would round twice
        return cast(array, numpy_type(BF16))
    with np.errstate(all="ignore"):
        result = array.astype(numpy_type(element), copy=False)
    if element.integer and result is not array and not np.array_equal(result, array):
        raise ValueError(f"{what} has values that are not whole, or do not fit in {element.numpy_name}")
    return result


def as_operand(value: object, what: str, other: Type) -> Array:
    """An array of a supported type; of type `other` if `value` has none of its own."""
    array = converted(as_real(value, what), other, what) if is_untyped(value) else as_array(value)
    element_type(array.dtype, what)
    return array


def check_broadcast(array: Array, shape: Shape, what: str) -> None:
    pairs = zip(reversed(array.shape), reversed(shape), strict=False)
    if array.ndim > len(shape) or any(own not in (1, wanted) for own, wanted in pairs):
        raise ValueError(f"{what} of shape {array.shape} does not broadcast to the result's shape {shape}")


def as_out(out: object, shape: Shape | None = None) -> Array:
    if not isinstance(out, np.ndarray | Rearranged) and not hasattr(out, "__dlpack__"):
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    array = out._stand_in() if isinstance(out, Rearranged) else view(out)
    if shape is not None and array.shape != shape:
        raise ValueError(f"out has shape {array.shape}, but the result has shape {shape}")
    if not array.flags.writeable:
        raise ValueError("out is read-only")
    if _overlaps_itself(array):
        raise ValueError(f"out overlaps itself: shape {array.shape} with strides {array.strides}")
    return array


def result_type(out: Array | None, dtype: Type | None, default: Type) -> Type:
    if out is None:
        return dtype or default
    element = element_type(out.dtype, "out")
    if dtype and dtype is not element:
        raise ValueError(f"dtype is {dtype.numpy_name}, but out has type {element.numpy_name}")
    return element


def overlap(first: Array, second: Array) -> bool:
    try:
        return bool(np.shares_memory(first, second, max_work=_OVERLAP_EFFORT))  # type: ignore[arg-type]
    except (RuntimeError, OverflowError):  # numpy's TooHardError
        return True


def _overlaps_itself(array: Array) -> bool:
    axes = sorted(
        (abs(stride), length) for length, stride in zip(array.shape, array.strides, strict=True) if length > 1
    )
    if array.size == 0 or _nested(axes, array.itemsize):
        return False
    # Interleaved axes. Any two elements first differ along some axis; shift the earlier one to index 0 there.
    for _ in range(array.ndim):
        if overlap(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False


def _nested(axes: Sequence[tuple[int, int]], reach: int) -> bool:
    """Whether each axis steps clear of everything that the finer ones cover."""
    for stride, length in axes:
        if stride < reach:
            return False
        reach += stride * (length - 1)
    return True
