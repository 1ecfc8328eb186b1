"""All that the runtime asks of Linux. `windows` has the same names."""

import contextlib
import ctypes
import errno
import mmap
import os
import platform
import re
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import _cffi_backend
import numpy as np
import numpy.typing as npt

from ..isa.assembler import Assembler
from ..isa.convention import SYSTEM_V
from ..isa.operands import Mem, r10, rax, rdi, rdx, rsi
from . import cgroups, portable
from .native import address_of, ffi, function_at

NAME, CONVENTION = "Linux", SYSTEM_V
GET_THREAD_LOCAL, SET_THREAD_LOCAL = "pthread_getspecific", "pthread_setspecific"

is_private = portable.is_private

_HUGE_PAGE = 2 << 20
_SYS_SCHED_YIELD, _SYS_FUTEX, _FUTEX_WAIT, _FUTEX_WAKE = 24, 202, 128, 129
# A fault kills the process at once if its signal is blocked, with no word from faulthandler.
_FAULTS = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGTRAP", "SIGSYS")
_OPENMP_BINDING = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
_OPENMP_LIBRARY = rb"/.*/lib[gi]?omp5?[-.][^/\n]*$"  # GNU's, Intel's or LLVM's, as wheels rename them
_FIRST_CORES_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")


def can_run_code() -> bool:
    return platform.machine() == "x86_64" and sys.maxsize > 2**32


@cache
def symbol(name: str) -> int:
    """The address of a function in this process."""
    process: Any = _cffi_backend.load_library(None)
    return int(ffi.cast("intptr_t", process.load_function(ffi.typeof("void(*)(void)"), name)))


def _call(name: str, *arguments: int) -> int:
    """Calls a C function that returns an `int`."""
    return int(ffi.cast("int", function_at(symbol(name), len(arguments))(*arguments)))


# Memory


def _pages(size: int) -> mmap.mmap:
    try:
        return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        if error.errno == errno.ENOMEM:
            raise MemoryError(f"cannot map {size} bytes") from None
        raise


class CodePages:
    """First writable and then executable, never both. They last as long as this object."""

    def __init__(self, code: bytes, starts: Sequence[int]) -> None:
        self._pages = _pages(len(code))
        self._pages.write(code)
        self.address = address_of(np.frombuffer(self._pages, np.uint8))
        if _call("mprotect", self.address, len(code), mmap.PROT_READ | mmap.PROT_EXEC):
            if ffi.errno == errno.ENOMEM:
                raise MemoryError("cannot map another kernel")
            raise OSError(ffi.errno, os.strerror(ffi.errno))


def huge_zeros(size: int, may_round_up: bool) -> npt.NDArray[np.uint8] | None:
    """Bytes on huge pages, if they are many. Rounding up at most doubles the memory, or adds one page."""
    if size < _HUGE_PAGE // 4:
        return None
    pages = _pages(size + -size % _HUGE_PAGE + _HUGE_PAGE)
    raw = np.frombuffer(pages, np.uint8)
    start = -address_of(raw) % _HUGE_PAGE
    with contextlib.suppress(OSError):  # a kernel without transparent huge pages
        pages.madvise(mmap.MADV_HUGEPAGE, 0, len(pages) if may_round_up else start + size - size % _HUGE_PAGE)
    return raw[start : start + size]


def allocate(size: int) -> int:
    """Whole pages from the C heap, or 0."""
    address = np.zeros(1, np.int64)
    return 0 if _call("posix_memalign", address_of(address), _HUGE_PAGE, size) else int(address[0])


def prefer_huge_pages(address: int, size: int) -> None:
    _call("madvise", address, size, mmap.MADV_HUGEPAGE)


def discard(address: int, size: int) -> None:
    """Gives the pages back to the system until they are next used."""
    _call("madvise", address, size, mmap.MADV_DONTNEED)


def new_thread_local() -> int | None:
    """A key under which each thread keeps a block from `allocate`, which is freed when the thread ends."""
    key = np.zeros(1, np.uint32)
    return None if _call("pthread_key_create", address_of(key), symbol("free")) else int(key[0])


def memory_limit() -> int:
    """The machine's memory, or the container's if that is less."""
    return min([portable.memory_limit(), *cgroups.memory_limits()])


# Threads


@contextlib.contextmanager
def starting_threads() -> Iterator[Callable[[int, int, int], bool]]:
    """Gives `start(function, argument, number)`, which says whether the thread started."""
    cpus = np.packbits(np.bincount(list(_process_cpus())), bitorder="little")

    def start(function: int, argument: int, number: int) -> bool:
        handle = np.zeros(1, np.int64)
        if _call("pthread_create", address_of(handle), 0, function, argument):
            return False
        # It starts on its caller's CPUs, which may be just one. If this is refused, it stays there.
        _call("pthread_setaffinity_np", int(handle[0]), cpus.nbytes, address_of(cpus))
        return True

    faults = {getattr(signal, name) for name in _FAULTS}
    # Threads inherit this mask, so other signals go to those that can run Python's handlers.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - faults)
        yield start
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def write_sleep(asm: Assembler, word: Mem) -> None:
    """Code that sleeps until woken, if the word is 1. It may return early."""
    _futex(asm, word, _FUTEX_WAIT)


def write_wake(asm: Assembler, word: Mem) -> None:
    _futex(asm, word, _FUTEX_WAKE)


def write_yield(asm: Assembler) -> None:
    """Code that offers the core to another thread. It leaves rsi and rdi alone."""
    asm.mov(rax, _SYS_SCHED_YIELD)
    asm.syscall()


def _futex(asm: Assembler, word: Mem, operation: int) -> None:
    asm.lea(rdi, word)
    for register, value in ((rax, _SYS_FUTEX), (rsi, operation), (rdx, 1), (r10, 0)):
        asm.mov(register, value)
    asm.syscall()


# The CPU


def cpu_count() -> int:
    """How many this process can keep busy."""
    return min([len(_process_cpus()), *cgroups.cpu_quotas()])


def _process_cpus() -> set[int]:
    """The main thread's CPUs, which are what `taskset` sets, with the caller's.

    Other threads do not count: numpy starts some before a program has had the chance to confine itself.
    OpenMP, when told to bind threads, confines the main thread to the first of its places. It took those
    places from the CPUs that the process had until then, so they all count.
    """
    main = os.sched_getaffinity(os.getpid())
    cpus = {*main, *os.sched_getaffinity(0)}
    if any(variable in os.environ for variable in _OPENMP_BINDING):
        for places in _openmp_places():
            if places[:1] == [main]:
                cpus.update(*places)
    return cpus


def _openmp_places() -> Iterator[list[set[int]]]:
    """For each OpenMP library that is already loaded."""
    paths: set[bytes] = set()
    with contextlib.suppress(OSError):  # no /proc
        paths.update(re.findall(_OPENMP_LIBRARY, Path("/proc/self/maps").read_bytes(), re.MULTILINE))
    for path in paths:
        with contextlib.suppress(OSError, AttributeError):  # since deleted, or older than OpenMP 4.5
            library = ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD)
            yield [_cpus_of_place(library, place) for place in range(library.omp_get_num_places())]


def _cpus_of_place(library: ctypes.CDLL, place: int) -> set[int]:
    cpus = (ctypes.c_int * library.omp_get_place_num_procs(place))()
    library.omp_get_place_proc_ids(place, cpus)
    return set(cpus)


def first_cores_cache_sizes() -> dict[int, int]:
    """By level. Linux tells them even to a process that may not run on that core."""
    sizes = {}
    with contextlib.suppress(OSError, ValueError):  # a sandbox may hide or empty these files
        for each in sorted(_FIRST_CORES_CACHES.glob("index*")):
            kind, level, size = ((each / name).read_text().strip() for name in ("type", "level", "size"))
            if kind != "Instruction":
                sizes[int(level)] = int(size.removesuffix("K")) << 10
        return sizes
    return {}


def request_tiles() -> bool:
    """Until a process has asked, its first tile instruction raises SIGILL. Asking cannot be undone."""
    arch_prctl, request_permission, tile_data = 158, 0x1023, 18
    return _call("syscall", arch_prctl, request_permission, tile_data) == 0
