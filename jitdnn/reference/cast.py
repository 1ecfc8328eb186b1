"""Conversions that round once, to nearest even, and saturate."""

from functools import cache
from typing import Any

import numpy as np
import numpy.typing as npt

from .._late import load_bfloat16
from ..isa.types import BF16, BY_NUMPY_NAME, COMPLEX_BY_NUMPY_NAME, Type

Array = npt.NDArray[Any]

_FRACTION_BITS = {"float64": 52, "float32": 23, "float16": 10, "bfloat16": 7}


@cache
def numpy_type(element: Type) -> np.dtype[Any]:
    return np.dtype(load_bfloat16() if element is BF16 else element.numpy_name)


@cache
def type_of(dtype: np.dtype[Any]) -> Type:
    return (COMPLEX_BY_NUMPY_NAME if dtype.kind == "c" else BY_NUMPY_NAME)[dtype.name]


def fraction_bits(dtype: np.dtype[Any]) -> int:
    return _FRACTION_BITS[dtype.name]


def is_integer(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iu"


def bits_of(x: Array) -> Array:
    return x.view(f"u{x.itemsize}")


def cast(x: Array, dtype: np.dtype[Any]) -> Array:
    if x.dtype == dtype:
        return x.copy()
    if "b" in (dtype.kind, x.dtype.kind) or dtype.kind == "c":
        with np.errstate(all="ignore"):
            return x.astype(dtype)
    if is_integer(x.dtype) and is_integer(dtype):
        own, other = np.iinfo(x.dtype), np.iinfo(dtype)
        return np.asarray(np.clip(x, max(own.min, other.min), min(own.max, other.max))).astype(dtype)
    with np.errstate(all="ignore"):
        exact = x.astype(np.float64)
        if x.itemsize == 8 and is_integer(x.dtype) and dtype.itemsize < 8:
            # Cut to 53 bits, with a last one that tells of the rest, so that it is not rounded twice
            rest = np.where(np.abs(exact) < 2.0**53, 0, x & 0xFFF)
            exact = np.asarray((x - rest) | np.where(rest > 0, 0x800, 0).astype(x.dtype)).astype(np.float64)
        if is_integer(dtype):
            limits, whole = np.iinfo(dtype), np.rint(np.nan_to_num(exact))
            inside = np.asarray(np.clip(whole, limits.min, limits.max)).astype(dtype)
            return np.where(whole >= limits.max, dtype.type(limits.max), inside)  # float64 lacks 2^63 - 1
        if dtype.name == "bfloat16":  # ml_dtypes goes through float32, which would round twice
            quantum = np.ldexp(1.0, np.maximum(np.frexp(exact)[1] - 8, -133))
            exact = np.asarray(np.rint(exact / quantum) * quantum)
        result, is_nan = exact.astype(dtype), np.isnan(exact)
    if x.dtype.name in _FRACTION_BITS and is_nan.any():
        bits_of(result)[is_nan] = _nan_bits(x[is_nan], dtype)
    return result


def flushed(x: Array) -> Array:
    """With subnormals as zeros. Those of float16 stay, since they are normal once widened."""
    if x.dtype.kind == "c":
        return np.stack([flushed(x.real), flushed(x.imag)], -1).view(x.dtype)[..., 0]
    if x.dtype.name not in ("float64", "float32", "bfloat16"):
        return x
    with np.errstate(invalid="ignore"):
        is_tiny = np.abs(x) < np.finfo("f8" if x.itemsize == 8 else "f4").tiny
    return np.where(is_tiny, np.zeros((), x.dtype), x)


def _nan_bits(nans: Array, dtype: np.dtype[Any]) -> Array:
    """As x86 converts them: the sign and the top of the payload stay, and the NaN becomes quiet."""
    old, new, width = fraction_bits(nans.dtype), fraction_bits(dtype), 8 * dtype.itemsize
    bits = bits_of(nans).astype(np.uint64)
    payload = bits << np.uint64(64 - old) >> np.uint64(64 - new)
    sign = bits >> np.uint64(8 * nans.itemsize - 1) << np.uint64(width - 1)
    is_a_shift = (nans.dtype.name, dtype.name) == ("bfloat16", "float32")  # which makes nothing quiet
    return np.asarray(sign | payload | np.uint64(2 ** (width - 1) - 2 ** (new if is_a_shift else new - 1)))
