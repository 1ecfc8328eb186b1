"""Pages for code, for packed constants and for each thread's scratch."""

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import numpy.typing as npt

from ..isa.program import Program
from . import log
from .cache import once
from .host import system
from .native import address_of, function_at

SCRATCH_BYTES = 4 << 20  # per thread; only the pages that a kernel touches become real
WORKSPACE_BYTES = 512 << 10  # after the scratch, for the fast entry; it starts with a word of 0
SHARED_AT, SHARED_BYTES = 5 << 20, 1 << 20  # from a calling thread's scratch: what a launch leaves the next
LARGE_SHARED = range(SHARED_BYTES, 19 << 20)  # further bytes of that buffer, for copies of operands
ARENA_BYTES = 32 << 20  # for programs' intermediate arrays, in a thread that calls them
ARENA_AT = SHARED_AT + LARGE_SHARED.stop  # from the scratch
_LARGE_AT, _LARGE_BYTES = SHARED_AT + LARGE_SHARED.start, len(LARGE_SHARED) + ARENA_BYTES  # those two
_CACHE_LINE = 64


class Executable:
    """Code in pages of its own, which are first writable and then executable, never both.

    The pages last as long as this object, so whoever runs the code holds a reference.
    """

    def __init__(self, name: str, code: bytes, starts: Sequence[int] = (0,)) -> None:
        """`starts` are the places of the functions that are called from outside."""
        self._pages = system.CodePages(code, starts)
        self.name, self.code, self.address = name, code, self._pages.address
        log.name_for_perf(self.address, len(code), name)


def keep_forever(owner: object) -> None:
    """For memory that native threads use, which must outlast even the interpreter's shutdown."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))


def install_forever(program: Program) -> int:
    executable = Executable(program.name, program.code)
    keep_forever(executable)
    return executable.address


def aligned_zeros(size: int, may_round_up: bool = True) -> npt.NDArray[np.uint8]:
    """Bytes that start on a cache line and, if they are many, lie on huge pages."""
    if (huge := system.huge_zeros(size, may_round_up)) is not None:
        return huge
    raw = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -address_of(raw) % _CACHE_LINE
    return raw[start : start + size]


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> npt.NDArray[Any]:
    """An array that starts on a cache line, so that no whole register of it straddles two."""
    raw = np.empty(math.prod(shape) * dtype.itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -address_of(raw) % _CACHE_LINE)


def new_scratch(size: int = SCRATCH_BYTES + WORKSPACE_BYTES) -> int:
    """One thread's scratch, from the C heap so that `free` can be its destructor."""
    if not (address := system.allocate(size)):
        raise MemoryError(f"cannot allocate {size} bytes of scratch")
    system.prefer_huge_pages(address, SCRATCH_BYTES)
    ctypes.memset(address + SCRATCH_BYTES, 0, 8)
    return address


@once
def scratch_key() -> int:
    """The key under which a calling thread keeps its scratch, where generated code finds it too."""
    if (key := system.new_thread_local()) is None:
        raise MemoryError("no thread-specific key is left")
    return key


@cache
def _thread_local() -> Callable[[int], int]:
    return function_at(system.symbol(system.GET_THREAD_LOCAL), 1)


def own_scratch() -> int:
    key = scratch_key()
    scratch = _thread_local()(key)
    if not scratch:
        scratch = new_scratch(ARENA_AT + ARENA_BYTES)
        system.prefer_huge_pages(scratch + _LARGE_AT, _LARGE_BYTES)
        function_at(system.symbol(system.SET_THREAD_LOCAL), 2)(key, scratch)
    return scratch


def release_own_arena() -> None:
    """Gives its pages back to the system."""
    system.discard(own_scratch() + _LARGE_AT, _LARGE_BYTES)
