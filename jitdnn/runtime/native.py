"""C functions and raw addresses, through cffi.

This uses cffi's compiled half directly, as its out-of-line modules do. `cffi.FFI` would import a
C parser written in Python, which takes longer than all the rest of jitdnn's start-up.
"""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import _cffi_backend
import numpy as np
import numpy.typing as npt

ffi: Any = _cffi_backend.FFI()
_IDS_ARE_ADDRESSES = sys.implementation.name == "cpython" and sys.maxsize > 2**32
_after_head = ffi.cast("int64_t *", object.__basicsize__)  # at `id(x) // 8`, the first field of x


@cache
def _function_type(arguments: int) -> Any:
    return ffi.typeof(f"int64_t(*)({', '.join(['int64_t'] * arguments)})")


def function_at(address: int, arguments: int) -> Callable[..., int]:
    """A function of so many 64-bit integers or pointers. Calling it releases the GIL."""
    function: Callable[..., int] = ffi.cast(_function_type(arguments), address)
    return function


def address_of(array: npt.NDArray[Any]) -> int:
    """Reads it where numpy's PyArray_DATA does, since `array.ctypes` is slow to make."""
    if _IDS_ARE_ADDRESSES and type(array) is np.ndarray:
        address: int = _after_head[id(array) >> 3]
        return address
    return array.ctypes.data


def read_word(address: int) -> int:
    return int(ffi.cast("int64_t *", address)[0])
