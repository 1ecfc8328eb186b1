"""Pages for code, for packed constants and for each thread's scratch."""

import contextlib
import ctypes
import errno
import math
import mmap
import os
from typing import Any

import numpy as np
import numpy.typing as npt

from ..isa.program import Program
from . import log
from .cache import once
from .native import address_of, c_function, call_c, ffi, symbol

SCRATCH_BYTES = 4 << 20  # per thread; only the pages that a kernel touches become real
WORKSPACE_BYTES = 512 << 10  # after the scratch, for the fast entry; it starts with a word of 0
SHARED_AT, SHARED_BYTES = 5 << 20, 1 << 20  # from a calling thread's scratch: what a launch leaves the next
ARENA_BYTES = 32 << 20  # for programs' intermediate arrays, in a thread that calls them
ARENA_AT = 6 << 20  # from the scratch
_HUGE_PAGE = 2 << 20
_CACHE_LINE = 64


def _pages(size: int) -> mmap.mmap:
    try:
        return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        if error.errno == errno.ENOMEM:
            raise MemoryError(f"cannot map {size} bytes") from None
        raise


class Executable:
    """Code in pages of its own, which are first writable and then executable, never both.

    The pages last as long as this object, so whoever runs the code holds a reference.
    """

    def __init__(self, name: str, code: bytes) -> None:
        self._pages = _pages(len(code))
        self._pages.write(code)
        self.address = address_of(np.frombuffer(self._pages, np.uint8))
        if call_c("mprotect", self.address, len(code), mmap.PROT_READ | mmap.PROT_EXEC):
            if ffi.errno == errno.ENOMEM:
                raise MemoryError("cannot map another kernel")
            raise OSError(ffi.errno, os.strerror(ffi.errno))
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
    if size < _HUGE_PAGE // 4:
        raw, boundary = np.zeros(size + _CACHE_LINE, np.uint8), _CACHE_LINE
    else:
        # Rounding up to whole huge pages may at most double the memory, or add one page.
        pages = _pages(size + -size % _HUGE_PAGE + _HUGE_PAGE)
        raw, boundary = np.frombuffer(pages, np.uint8), _HUGE_PAGE
        whole = -address_of(raw) % boundary + size - size % _HUGE_PAGE
        with contextlib.suppress(OSError):  # a kernel without transparent huge pages
            pages.madvise(mmap.MADV_HUGEPAGE, 0, len(pages) if may_round_up else whole)
    start = -address_of(raw) % boundary
    return raw[start : start + size]


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> npt.NDArray[Any]:
    """An array that starts on a cache line, so that no whole register of it straddles two."""
    raw = np.empty(math.prod(shape) * dtype.itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -address_of(raw) % _CACHE_LINE)


def new_scratch(size: int = SCRATCH_BYTES + WORKSPACE_BYTES) -> int:
    """One thread's scratch, from the C heap so that `free` can be its destructor."""
    address = np.zeros(1, np.int64)
    if call_c("posix_memalign", address_of(address), _HUGE_PAGE, size):
        raise MemoryError(f"cannot allocate {size} bytes of scratch")
    call_c("madvise", int(address[0]), SCRATCH_BYTES, mmap.MADV_HUGEPAGE)
    ctypes.memset(int(address[0]) + SCRATCH_BYTES, 0, 8)
    return int(address[0])


@once
def scratch_key() -> int:
    """The pthread key under which a calling thread keeps its scratch, where generated code finds it too."""
    key = np.zeros(1, np.uint32)
    if call_c("pthread_key_create", address_of(key), symbol("free")):
        raise MemoryError("no thread-specific key is left")
    return int(key[0])


def own_scratch() -> int:
    key = scratch_key()
    scratch = c_function("pthread_getspecific", 1)(key)
    if not scratch:
        scratch = new_scratch(ARENA_AT + ARENA_BYTES)
        call_c("madvise", scratch + ARENA_AT, ARENA_BYTES, mmap.MADV_HUGEPAGE)
        call_c("pthread_setspecific", key, scratch)
    return scratch


def release_own_arena() -> None:
    """Gives its pages back to the system."""
    call_c("madvise", own_scratch() + ARENA_AT, ARENA_BYTES, mmap.MADV_DONTNEED)
