"""The C library and raw addresses, through cffi.

This uses cffi's compiled half directly, as its out-of-line modules do. `cffi.FFI` would import a
C parser written in Python, which takes longer than all the rest of jitdnn's start-up.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import _cffi_backend
import numpy.typing as npt

ffi: Any = _cffi_backend.FFI()


def function_at(address: int, arguments: int) -> Callable[..., int]:
    """A function of so many 64-bit integers or pointers. Calling it releases the GIL."""
    function: Callable[..., int] = ffi.cast(f"int64_t(*)({', '.join(['int64_t'] * arguments)})", address)
    return function


@cache
def symbol(name: str) -> int:
    """The address of a function in this process."""
    process: Any = _cffi_backend.load_library(None)
    return int(ffi.cast("intptr_t", process.load_function(ffi.typeof("void(*)(void)"), name)))


def call_c(name: str, *arguments: int) -> int:
    """Calls a C function that returns an `int`."""
    return int(ffi.cast("int", function_at(symbol(name), len(arguments))(*arguments)))


def address_of(array: npt.NDArray[Any]) -> int:
    return array.ctypes.data


def read_word(address: int) -> int:
    return int(ffi.cast("int64_t *", address)[0])
