"""All that the runtime asks of Windows 10 or later. `linux` has the same names, and says what they do."""

import contextlib
import ctypes
import math
import mmap
import struct
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain

import numpy as np
import numpy.typing as npt

from ..isa import unwind
from ..isa.assembler import Assembler
from ..isa.convention import WINDOWS
from ..isa.operands import Mem
from . import access_lists
from .native import address_of, ffi, function_at

NAME, CONVENTION = "Windows", WINDOWS
GET_THREAD_LOCAL, SET_THREAD_LOCAL = "FlsGetValue", "FlsSetValue"  # unlike Tls, these have a destructor

_LIBRARIES = ("kernel32", "api-ms-win-core-synch-l1-2-0", "ucrtbase", "advapi32")
_THIS_PROCESS, _THIS_THREAD, _THIS_TOKEN, _INFINITE = -1, -2, -4, 0xFFFF_FFFF
_COMMIT_AND_RESERVE, _RELEASE, _RESET, _READ_WRITE, _EXECUTE_READ = 0x3000, 0x8000, 0x80000, 0x04, 0x20
_JOB_LIMITS, _PROCESS_MEMORY, _JOB_MEMORY = 9, 0x100, 0x200
_JOB_CPU_RATE, _HARD_CAP, _MIN_AND_MAX = 15, 0x04, 0x10
_RELATION_CACHE, _UNIFIED, _DATA = 2, 0, 2
_TOKEN_USER, _OWNER_AND_LIST = 1, 0x5
_TILE_STATE = 0x60000  # as in XCR0

_Argument = int | npt.NDArray[np.generic]  # an array stands for its address


def can_run_code() -> bool:
    return "(AMD64)" in sys.version  # the interpreter's own architecture, which the machine may emulate


@cache
def symbol(name: str) -> int:
    for library in chain([ctypes.pythonapi], map(ctypes.CDLL, _LIBRARIES)):
        if hasattr(library, name):
            return ctypes.cast(library[name], ctypes.c_void_p).value or 0
    raise AttributeError(f"Windows has no function {name}")


def _call(name: str, *arguments: _Argument, returns: str = "int") -> int:
    words = [each if isinstance(each, int) else address_of(each) for each in arguments]
    return int(ffi.cast(returns, function_at(symbol(name), len(words))(*words)))


# Memory


class CodePages:
    """With the tables by which Windows unwinds the stack through the code."""

    def __init__(self, code: bytes, starts: Sequence[int]) -> None:
        image, place, count = unwind.with_tables(code, starts)
        size = len(image)
        self.address = _call("VirtualAlloc", 0, size, _COMMIT_AND_RESERVE, _READ_WRITE, returns="intptr_t")
        if not self.address:
            raise MemoryError("cannot map another kernel")
        weakref.finalize(self, _free_code, self.address, place).atexit = False  # a thread may still run it
        ctypes.memmove(self.address, image, size)
        if not _call("VirtualProtect", self.address, size, _EXECUTE_READ, np.zeros(1, np.uint32)):
            number, message = ffi.getwinerror()  # as under Arbitrary Code Guard
            raise OSError(0, message, None, number)
        _call("FlushInstructionCache", _THIS_PROCESS, self.address, size)
        if not _call("RtlAddFunctionTable", self.address + place, count, self.address, returns="uint8_t"):
            raise MemoryError("cannot register another kernel")


def _free_code(address: int, table_place: int) -> None:
    _call("RtlDeleteFunctionTable", address + table_place)
    _call("VirtualFree", address, 0, _RELEASE)


def huge_zeros(size: int, may_round_up: bool) -> None:
    """Large pages take a privilege that users do not have."""


def allocate(size: int) -> int:
    return _call("_aligned_malloc", size, mmap.PAGESIZE, returns="intptr_t")


def prefer_huge_pages(address: int, size: int) -> None:
    """See `huge_zeros`."""


def discard(address: int, size: int) -> None:
    _call("VirtualAlloc", address, size, _RESET, _READ_WRITE)
    _call("VirtualUnlock", address, size)  # takes pages that are not locked out of the working set


def new_thread_local() -> int | None:
    key = _call("FlsAlloc", symbol("_aligned_free"))
    return None if key == -1 else key


def memory_limit() -> int:
    status = np.zeros(8, np.int64)  # MEMORYSTATUSEX
    status[0] = status.nbytes
    _call("GlobalMemoryStatusEx", status)
    flags, *sizes = _job(_JOB_LIMITS, "16xI92x2Q16x")
    limits = [size for size, flag in zip(sizes, (_PROCESS_MEMORY, _JOB_MEMORY), strict=True) if flags & flag]
    return min([int(status[1]), *limits])


def _job(topic: int, layout: str) -> tuple[int, ...]:
    """Fields of a record about this process's job, as a container is. They are 0 if there is none."""
    record = np.zeros(struct.calcsize(layout), np.uint8)
    if not _call("QueryInformationJobObject", 0, topic, record, record.nbytes, 0):
        record[:] = 0
    return struct.unpack(layout, record.tobytes())


# Files


def is_private(file: str | int) -> bool:
    if isinstance(file, int):
        function, handle = "GetKernelObjectSecurity", _call("_get_osfhandle", file, returns="intptr_t")
        descriptor = _sized_answer(function, handle, _OWNER_AND_LIST)
    else:
        name = np.frombuffer(f"{file}\0".encode("utf-16-le", "surrogatepass"), np.uint16)
        descriptor = _sized_answer("GetFileSecurityW", name, _OWNER_AND_LIST)
    return bool(descriptor) and access_lists.is_only_writer(descriptor.tobytes(), _user())


def _sized_answer(name: str, *arguments: _Argument) -> memoryview:
    """Of a function whose last arguments are a buffer, its size, and the size needed. Empty if it fails."""
    size = np.zeros(1, np.uint32)
    _call(name, *arguments, 0, 0, size)
    answer = np.zeros(size[0], np.uint8)
    return answer.data if _call(name, *arguments, answer, answer.nbytes, size) else memoryview(b"")


@cache
def _user() -> bytes:
    """This process's SID. The answer starts with a pointer to it, and holds it further on."""
    if not (answer := _sized_answer("GetTokenInformation", _THIS_TOKEN, _TOKEN_USER)):
        return b""
    place = int.from_bytes(answer[:8], "little") - address_of(np.asarray(answer))
    return access_lists.identifier_at(answer.tobytes(), place)


# Threads


@contextlib.contextmanager
def starting_threads() -> Iterator[Callable[[int, int, int], bool]]:
    """Before Windows 11, a thread stays in its creator's group of up to 64 CPUs unless it is moved."""
    groups = _groups()
    places = [(mask, group) for group, mask in groups.items() for _ in range(mask.bit_count())]

    def start(function: int, argument: int, number: int) -> bool:
        if not (thread := _call("CreateThread", 0, 0, function, argument, 0, 0, returns="intptr_t")):
            return False
        if len(groups) > 1:  # if this is refused, it stays where it is
            _call("SetThreadGroupAffinity", thread, np.array(places[number % len(places)], np.uint64), 0)
        _call("CloseHandle", thread)
        return True

    yield start


def write_sleep(asm: Assembler, word: Mem) -> None:
    address, unwanted, *_ = asm.arguments
    asm.lea(address, word)
    asm.lea(unwanted, asm.slot(1))
    asm.call_function(symbol("WaitOnAddress"), address, unwanted, 8, _INFINITE)


def write_wake(asm: Assembler, word: Mem) -> None:
    asm.lock_or(word, 0)  # the word's change must be visible before Windows looks for sleepers
    asm.lea(address := asm.arguments[0], word)
    asm.call_function(symbol("WakeByAddressSingle"), address)


def write_yield(asm: Assembler) -> None:
    asm.call_function(symbol("SwitchToThread"))


# The CPU


def cpu_count() -> int:
    count = sum(mask.bit_count() for mask in _groups().values())
    flags, rate = _job(_JOB_CPU_RATE, "2I")
    if flags & (_HARD_CAP | _MIN_AND_MAX):
        most = rate >> 16 if flags & _MIN_AND_MAX else rate  # in ten-thousandths of the whole machine
        count = min(count, math.ceil(most * sum(_group_sizes()) / 10_000))
    return max(count, 1)


def _group_sizes() -> list[int]:
    groups = _call("GetActiveProcessorGroupCount", returns="uint16_t")
    return [_call("GetActiveProcessorCount", group) for group in range(groups)]


def _groups() -> dict[int, int]:
    """The mask of CPUs that this process may use in each processor group, the caller's group first."""
    masks, affinity = np.zeros(2, np.uint64), np.zeros(8, np.uint16)  # the latter is a GROUP_AFFINITY
    _call("GetProcessAffinityMask", _THIS_PROCESS, masks[:1], masks[1:])
    _call("GetThreadGroupAffinity", _THIS_THREAD, affinity)
    (allowed, present), own = masks.tolist(), int(affinity[4])
    if allowed != present:  # a user or a job has confined it, which is always to one group
        return {own: allowed}
    whole = {group: (1 << size) - 1 for group, size in enumerate(_group_sizes())}
    return {own: whole[own]} | whole


def first_cores_cache_sizes() -> dict[int, int]:
    length = np.zeros(1, np.uint32)
    _call("GetLogicalProcessorInformationEx", _RELATION_CACHE, 0, length)
    records = np.zeros(length[0], np.uint8)
    if not _call("GetLogicalProcessorInformationEx", _RELATION_CACHE, records, length):
        return {}
    sizes, place = {}, 0
    while place < length[0]:
        step, level, size, kind, mask, group = struct.unpack_from("4xIB3x2I20xQH", records.data, place)
        if kind in (_UNIFIED, _DATA) and group == 0 and mask & 1:
            sizes[level] = size
        place += step
    return sizes


def request_tiles() -> bool:
    with contextlib.suppress(AttributeError):  # before Windows 11 and Server 2022
        return bool(_call("EnableProcessOptionalXStateFeatures", _TILE_STATE))
    return False
