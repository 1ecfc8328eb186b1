"""Arrays in awkward places."""

import ctypes
import mmap
import sys

import numpy as np

PAGE = mmap.PAGESIZE
ENDS = ("start", "end")
_PRIVATE = {} if sys.platform == "win32" else {"flags": mmap.MAP_PRIVATE}


def _forbid(address):
    page = ctypes.c_void_p(address), ctypes.c_size_t(PAGE)
    if sys.platform == "win32":
        assert ctypes.windll.kernel32.VirtualProtect(*page, 1, ctypes.byref(ctypes.c_uint32()))
    else:
        assert ctypes.pythonapi.mprotect(*page, 0) == 0


def byte_range(array):
    """The address of its lowest byte, and of the one after its highest."""
    spans = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
    data = array.ctypes.data
    if not array.size:
        return data, data
    below, above = sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans)
    return data + below, data + above + array.itemsize


def _copy_into(memory, offset, array):
    """A copy with the same strides, whose lowest byte is at `offset`."""
    start, end = byte_range(array)
    memory[offset : offset + end - start] = np.frombuffer(ctypes.string_at(start, end - start), np.uint8)
    copy = np.ndarray(array.shape, array.dtype, memory, offset + array.ctypes.data - start, array.strides)
    copy.flags.writeable = array.flags.writeable
    return copy


def guarded_bytes(size, end="end"):
    """Bytes with every bit set, whose "start" or "end" touches an inaccessible page."""
    assert end in ENDS
    room = size + -size % PAGE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * PAGE, **_PRIVATE), np.uint8)
    for offset in (0, PAGE + room):
        _forbid(memory.ctypes.data + offset)
    inside = memory[PAGE : PAGE + room]
    inside[:] = 0xFF
    return inside[:size] if end == "start" else inside[room - size :]


def guarded(array, end="end"):
    """A copy in such bytes, with the same strides."""
    low, high = byte_range(array)
    return _copy_into(guarded_bytes(high - low, end), 0, array)


def misaligned(array):
    """A copy, with the same strides, at an odd address."""
    low, high = byte_range(array)
    return _copy_into(np.zeros(high - low + 1, np.uint8), 1, array)


def poisoned(shape, dtype):
    """An array for `out=` with every bit set: NaN in any float type."""
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8)[:] = 0xFF
    return array
