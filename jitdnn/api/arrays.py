"""Turns what users pass into numpy arrays."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
import numpy.typing as npt

from ..isa.types import BF16, C64, C128, F64, MATMUL_TYPES, S32, S64, TYPES, Type
from ..ops.op import Shape
from ..ops.run import Call, overlap
from ..reference.cast import cast, numpy_type
from ..runtime import dlpack
from ..runtime.memory import aligned_empty
from .csr import is_sparse

Array = npt.NDArray[Any]

_BY_SCALAR_NAME = {element.numpy_name: element for element in MATMUL_TYPES}
_BY_SCALAR_NAME |= {"longlong": S64, "intc": S32}  # second types of those sizes, on Linux and on Windows
if np.dtype(np.longdouble).itemsize == 8:  # as on Windows
    _BY_SCALAR_NAME |= {"longdouble": F64, "clongdouble": C128}
_SEQUENCES, _NUMBERS = (list, tuple, deque), (int, float, np.generic)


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


class Encoded:
    """The base of `Quantized`, which binds its own products."""

    __slots__ = ()
    shape: Any

    def _bind(self, options: Any, a: object, out: object, post_args: object) -> Any:
        raise NotImplementedError


class Traced:
    """The base of what stands for an array while a function is traced. Binding takes it for an array."""

    __slots__ = ()

    def __float__(self) -> float:
        raise NotImplementedError

    def _record(self, call: Call) -> Any:
        """Adds the call to the trace, in place of running it."""
        raise NotImplementedError


def new_array(shape: Shape, dtype: np.dtype[Any], like: Array) -> Array:
    """Traced if `like` is."""
    return (
        np.empty_like(like, dtype, "C", shape=shape)
        if isinstance(like, Traced)
        else aligned_empty(shape, dtype)
    )


def known_type(dtype: np.dtype[Any], types: Sequence[Type] = TYPES) -> Type | None:
    element = _BY_SCALAR_NAME.get(dtype.type.__name__)
    return element if element in types else None


def _names(types: Sequence[Type]) -> str:
    return ", ".join(element.numpy_name for element in types)


def element_type(dtype: np.dtype[Any], what: str, types: Sequence[Type] = TYPES) -> Type:
    if (element := known_type(dtype, types)) is None:
        names = _names(types)
        raise TypeError(f"{what} has type {dtype}: cast it to one of {names}, as with .astype(np.float32)")
    return element


def as_dtype(dtype: npt.DTypeLike | None) -> np.dtype[Any]:
    """numpy knows the name "bfloat16" only once ml_dtypes is loaded."""
    return numpy_type(BF16) if isinstance(dtype, str) and dtype in ("bfloat16", "bf16") else np.dtype(dtype)


def named_type(dtype: npt.DTypeLike | None, types: Sequence[Type] = TYPES) -> Type:
    """The type that a `dtype=` argument stands for."""
    if (element := known_type(wanted := as_dtype(dtype), types)) is None:
        raise TypeError(f"dtype must be one of {_names(types)}, not {wanted}")
    return element


def is_untyped(value: object) -> bool:
    """Python's own numbers and sequences take the type of the other operand."""
    if isinstance(value, Traced):
        return bool(getattr(value, "_is_weak", False))
    return isinstance(value, int | float | list | tuple | range) and not isinstance(value, np.generic)


def view(value: object) -> Array:
    """`value` as a plain ndarray, sharing its memory if it has any."""
    if isinstance(value, Rearranged):
        return value._operand()
    if not isinstance(value, np.ndarray):
        if isinstance(value, Traced):
            return value  # type: ignore[return-value]
        if hasattr(value, "__dlpack__"):
            return _view_tensor(value)
        _refuse_sparse(value)
        if isinstance(value, _SEQUENCES):
            _check_items(value)
        value = np.asanyarray(value)  # its `__array__` may give a masked array
    # Whoever made a masked array has imported numpy.ma, which is slow to import.
    if isinstance(value, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise TypeError(
            "a masked array cannot be used, since its mask would be lost: "
            "pass its .filled(value), or its .data to ignore the mask"
        )
    return np.asarray(value)


def _refuse_sparse(value: object) -> None:
    if hasattr(value, "toarray"):
        remedy = "pass its .toarray()"
    elif is_sparse(value):
        remedy = "make it dense, as with scipy.sparse.csr_array((data, indices, indptr), shape).toarray()"
    else:
        return
    raise TypeError(f"a sparse matrix can only be a or b of a matmul, and a dense array is needed: {remedy}")


def _check_items(sequence: Sequence[object]) -> None:
    """numpy would take the arrays inside nested lists without `view`'s checks."""
    pending, seen = [sequence], {id(sequence)}
    while pending:
        items = pending.pop()
        if all(issubclass(kind, _NUMBERS) for kind in set(map(type, items))):
            continue
        for item in items:
            if not isinstance(item, _SEQUENCES):
                view(item)
            elif id(item) not in seen:  # a list may hold itself
                seen.add(id(item))
                pending.append(item)


def _view_tensor(value: object) -> Array:
    try:
        tensor = dlpack.Tensor(value)
    except (BufferError, RuntimeError, ValueError) as error:  # exporters differ in which they raise
        raise TypeError(f"cannot use this {type(value).__name__} through DLPack: {error}") from None
    dtype = numpy_type(BF16) if tensor.type_name == BF16.numpy_name else np.dtype(tensor.type_name)
    return np.asarray(tensor).view(dtype)


def still_valid(array: Array) -> Array:
    """For a view that is kept between calls, while the tensor behind it may lose its memory."""
    if (tensor := dlpack.tensor_behind(array)) and not tensor.has_memory():
        raise TypeError("the tensor's memory was freed or moved after it was wrapped: wrap it again")
    return array


def record_write(array: Array) -> None:
    """Tells the library that owns `array`, if it is a view of a tensor, that its values change."""
    if tensor := dlpack.tensor_behind(array):
        tensor.record_write()


def as_array(value: object) -> Array:
    array = view(value)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def as_numbers(value: object, what: str, kinds: str = "biufc") -> Array:
    try:
        array = as_array(value)
    except ValueError as error:
        raise ValueError(f"{what} is not an array: {error}") from None
    if array.dtype.kind not in kinds and known_type(array.dtype) is None:
        wanted = "numbers" if "c" in kinds else "real numbers"
        raise TypeError(
            f"{what} has type {array.dtype}, but must hold {wanted}: cast it with .astype(np.float32)"
        )
    return array


def as_real(value: object, what: str) -> Array:
    return as_numbers(value, what, "biuf")


def converted(array: Array, element: Type, what: str) -> Array:
    """For Python's numbers and for small side operands. An integer type must hold the values exactly."""
    if isinstance(array, Traced):
        return array.astype(numpy_type(element), copy=False)
    if element is BF16 and known_type(array.dtype) is not BF16:  # `astype` would round twice
        return cast(array, numpy_type(BF16))
    with np.errstate(all="ignore"):
        result = array.astype(numpy_type(element), copy=False)
    if element.integer and result is not array and not np.array_equal(result, array):
        raise ValueError(f"{what} has values that are not whole, or do not fit in {element.numpy_name}")
    return result


def as_operand(value: object, what: str, other: Type, types: Sequence[Type] = TYPES) -> Array:
    """An array of one of the `types`; of type `other` if `value` has none of its own."""
    if type(value) is np.ndarray and value.dtype.isnative and known_type(value.dtype, types):
        return value
    if is_untyped(value):
        array = as_numbers(value, what) if C64 in types else as_real(value, what)
        if array.dtype.kind == "c" and not other.part:
            other = C128 if other is F64 or other.integer else C64
        array = converted(array, other, what)
    else:
        array = as_array(value)
    element_type(array.dtype, what, types)
    return array


def check_broadcast(array: Array, shape: Shape, what: str) -> None:
    pairs = zip(reversed(array.shape), reversed(shape), strict=False)
    if array.ndim > len(shape) or any(own not in (1, wanted) for own, wanted in pairs):
        raise ValueError(f"{what} of shape {array.shape} does not broadcast to the result's shape {shape}")


def as_out(out: object, shape: Shape | None = None) -> Array:
    if not isinstance(out, np.ndarray | Rearranged | Traced) and not hasattr(out, "__dlpack__"):
        _refuse_sparse(out)
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    array = out._stand_in() if isinstance(out, Rearranged) else view(out)
    if shape is not None:
        check_out_shape(array, shape)
    if not array.flags.writeable:
        raise ValueError("out is read-only")
    if not isinstance(array, Traced) and _overlaps_itself(array):
        raise ValueError(f"out overlaps itself: shape {array.shape} with strides {array.strides}")
    return array


def check_out_shape(out: Array, shape: Shape) -> None:
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")


def result_type(out: Array | None, dtype: Type | None, default: Type, types: Sequence[Type] = TYPES) -> Type:
    if out is None:
        return dtype or default
    element = element_type(out.dtype, "out", types)
    if dtype and dtype is not element:
        raise ValueError(f"dtype is {dtype.numpy_name}, but out has type {element.numpy_name}")
    return element


def result_of(out: object, dtype: npt.DTypeLike | None, default: Type) -> tuple[Array | None, Type]:
    """`out` as an array, whose shape is still to be checked, and the result's type."""
    array = None if out is None else as_out(out)
    return array, result_type(array, None if dtype is None else named_type(dtype), default)


def _overlaps_itself(array: Array) -> bool:
    if array.flags.forc:
        return False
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
