"""Calls `kernel(buffers, task, scratch)` in Bochs, on copies of the caller's arrays.

Low memory is mapped one to one, and holds the monitor. A kernel sees only a window above 4 GiB,
where its code, its tasks, its scratch and each group of overlapping buffers lie between unmapped
pages. A group ends at such a page, unless it starts a page on the host: then it starts at one.

Bochs 3.0 has three faults of its own. tdpbssd, tdpbsud and tdpbusd read signed bytes as unsigned;
vcvtne2ps2bf16 repeats its low half; masked vpexpandb and vpexpandw from memory lose elements.
"""

import ctypes
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jitdnn.runtime.memory import SCRATCH_BYTES
from tests.memory import PAGE, byte_range
from tests.tools import assemble, require

from .bochs import MEMORY, PROGRAM, Bochs

_PML4, _PDPT, _LOW_DIRECTORY, _WINDOW_DIRECTORY, _MONITOR = range(0x10_0000, 0x10_5000, PAGE)
_WINDOW_TABLES = 0x11_0000
_STACK_TOP = 0x30_0000
_SCRATCH = 0x40_0000
_MAILBOX = _SCRATCH + SCRATCH_BYTES  # a page, followed by the pages of the request
_WINDOW = 1 << 32
_PRESENT, _WRITABLE, _LARGE = 1, 2, 128

_REQUEST = ("KERNEL", "BUFFERS", "TASK", "TASK_BYTES", "TASK_COUNT", "SCRATCH", "RETURNED")
_REPLY = ("VECTOR", "INSTRUCTION", "ADDRESS", "CLOBBERED", "IN_USE", "MXCSR")
_NO_FAULT = 255
_FAULTS = {6: "invalid instruction", 13: "general protection fault", 14: "page fault"}
_UPPER_HALVES, _TILES = 0x44, 0x20000  # bits of XINUSE; Bochs does not clear the one for tile data


class KernelFault(AssertionError):
    """What would have been a signal, or a broken promise of the calling convention."""


class Outcome(NamedTuple):
    returned: list[int]  # rax, for each task
    holds_tiles: bool  # the tile registers are still configured


@dataclass
class _Region:
    """Host bytes that are copied to the guest as one piece."""

    start: int
    end: int
    writable: bool


def _regions(buffers):
    regions = []
    for (start, end), writable in sorted((byte_range(b), b.flags.writeable) for b in buffers if b.size):
        if regions and start < regions[-1].end:
            regions[-1].end = max(regions[-1].end, end)
            regions[-1].writable |= writable
        else:
            regions.append(_Region(start, end, writable))
    return regions


class _Image:
    """The pages of one request, and the window's entries for them."""

    def __init__(self):
        self.content = bytearray(PAGE)
        self.entries = [0]
        self.scratch = self._map(_SCRATCH, SCRATCH_BYTES, writable=True)

    def _map(self, physical, size, writable):
        address = _WINDOW + PAGE * len(self.entries)
        self.entries += range(physical + _PRESENT + writable * _WRITABLE, physical + size, PAGE)
        self.entries.append(0)
        return address

    def add(self, content, writable=False, at_start=False):
        """Returns its address in the window and its offset in the image."""
        slack = b"\xff" * (-len(content) % PAGE)
        offset, before = len(self.content), 0 if at_start else len(slack)
        self.content += content + slack if at_start else slack + content
        return self._map(_MAILBOX + offset, len(self.content) - offset, writable) + before, offset + before


def _words(values):
    return np.array(values, np.int64).tobytes()


def _assembled(name):
    symbols = {"PML4": _PML4, "MONITOR": _MONITOR, "STACK_TOP": _STACK_TOP}
    symbols |= {"SCRATCH_START": _SCRATCH, "SCRATCH_BYTES": SCRATCH_BYTES}
    symbols |= {field: _MAILBOX + 8 * index for index, field in enumerate(_REQUEST + _REPLY)}
    definitions = "".join(f".set {symbol}, {value}; " for symbol, value in symbols.items())
    return assemble(definitions + Path(__file__).with_name(name).read_text())


def _boot():
    require(PROGRAM.exists(), "Bochs 3.0 (.ci/install-bochs fetches it)")
    rom, monitor = _assembled("firmware.s"), _assembled("monitor.s")
    bochs, table = Bochs(rom), _PRESENT | _WRITABLE
    bochs.write(_PML4, _words([_PDPT | table]))
    bochs.write(_PDPT, _words([_LOW_DIRECTORY | table, 0, 0, 0, _WINDOW_DIRECTORY | table]))
    bochs.write(_LOW_DIRECTORY, _words(range(table | _LARGE, MEMORY, 2 << 20)))
    bochs.write(_WINDOW_DIRECTORY, _words([_WINDOW_TABLES + PAGE * i | table for i in range(MEMORY >> 21)]))
    bochs.write(_MONITOR, monitor)
    bochs.resume()
    return bochs


class Guest:
    """Boots on first use. Registers and scratch keep what the last kernel left, as on a real thread."""

    def __init__(self):
        self._bochs = None
        self._mapped = 0

    def close(self):
        if self._bochs:
            self._bochs.close()
        self._bochs, self._mapped = None, 0

    def run(self, code, buffers=(), tasks=((),)):
        """Runs every task in order, and copies what changed back into the buffers."""
        image, regions = _Image(), _regions(buffers)
        if sum(region.end - region.start for region in regions) > MEMORY // 2:
            raise ValueError("these buffers span too much memory for the emulator")
        places = [
            image.add(ctypes.string_at(r.start, r.end - r.start), r.writable, at_start=r.start % PAGE == 0)
            for r in regions
        ]

        def moved(buffer):
            data = buffer.ctypes.data
            for region, (address, _) in zip(regions, places, strict=True):
                if buffer.size and region.start <= data < region.end:
                    return address + data - region.start
            return _WINDOW  # unmapped, as an empty buffer has no byte to read

        returned, returned_at = image.add(bytes(8 * len(tasks)), writable=True)
        reply_size = len(image.content)
        kernel, _ = image.add(code, at_start=True)
        pointers, _ = image.add(_words([moved(buffer) for buffer in buffers]))
        records, _ = image.add(_words(tasks))
        task_bytes = 8 * len(tasks[0]) if tasks else 0
        request = [kernel, pointers, records, task_bytes, len(tasks), image.scratch, returned, _NO_FAULT]
        image.content[: 8 * len(request)] = _words(request)

        after = self._exchange(image, reply_size)
        holds_tiles = self._check(after, kernel)
        for region, (_, offset) in zip(regions, places, strict=True):
            span = slice(offset, offset + region.end - region.start)
            if after[span] != image.content[span]:
                ctypes.memmove(region.start, bytes(after[span]), region.end - region.start)
                image.content[span] = after[span]
        if after[PAGE:returned_at] != image.content[PAGE:returned_at]:
            raise KernelFault("the kernel wrote just outside a buffer")
        return Outcome(np.frombuffer(after, np.int64, len(tasks), returned_at).tolist(), holds_tiles)

    def _exchange(self, image, reply_size):
        self._bochs = self._bochs or _boot()
        try:
            stale = [0] * (self._mapped - len(image.entries))
            self._bochs.write(_WINDOW_TABLES, _words(image.entries + stale))
            self._mapped = len(image.entries)
            self._bochs.write(_MAILBOX, image.content)
            self._bochs.resume()
            return self._bochs.read(_MAILBOX, reply_size)
        except BaseException:
            self.close()
            raise

    def _check(self, reply, kernel):
        """Raises unless the kernel returned cleanly. Says whether it left the tiles configured."""
        vector, instruction, address, clobbered, in_use, mxcsr = struct.unpack_from(
            f"<{len(_REPLY)}Q", reply, 8 * len(_REQUEST)
        )
        if vector != _NO_FAULT:
            what = _FAULTS.get(vector, f"exception {vector}") + f" on {address:#x}" * (vector == 14)
            problem = f"{what} at byte {instruction - kernel:#x} of the kernel"
        elif clobbered:
            problem = "the kernel changed a callee-saved register"
        elif in_use & _UPPER_HALVES:
            problem = "the kernel left the upper halves of vector registers dirty"
        elif mxcsr & ~0x3F != 0x1F80:
            problem = f"the kernel left MXCSR at {mxcsr:#x}"
        else:
            return bool(in_use & _TILES)
        self.close()  # the next test gets a clean CPU
        raise KernelFault(problem)
