"""The tables from which Windows walks the stack, after a fault or for a debugger or profiler.

They list what each function's prologue did to the stack. They are read back from the few instructions that
`frame` writes, so code that was stored needs nothing beside it. A Windows function has a frame pointer.
A System V function has none, and rounds rsp down to 64 bytes. But its callers' frames are aligned too, so
the rounding always takes off the same amount, and can be listed as a plain allocation.
"""

import re
import struct
from collections.abc import Sequence

from .operands import rbp

_PUSH, _ALLOCATE_LARGE, _ALLOCATE_SMALL, _SET_FRAME_POINTER, _SAVE_XMM = 0, 1, 2, 3, 8
_VERSION, _LONGEST_PROLOGUE = 1, 255

_INNER_CALL = re.compile(rb"\x4c\x8d\x1d(....)\x41\xff\xd3", re.DOTALL)  # lea r11, [rip + n]; call r11
_PROLOGUE = re.compile(
    rb"""
      (?P<push> \x41?[\x50-\x57] )
    | \x48\x83\xec (?P<sub8> . ) | \x48\x81\xec (?P<sub32> .... )  # sub rsp, n
    | (?P<align> \x48\x83\xe4\xc0 )                                # and rsp, -64
    | (?P<frame> \x48\x89\xe5 )                                    # mov rbp, rsp
    | (?P<xmm> \xc5[\x78\xf8]\x11 (?: [\x40-\x7f]. | [\x80-\xbf].... ) )  # vmovups [rbp + n], xmm
    | (?P<link> \x49\x89\xe3 | \x4c\x89\x1c\x24 )                  # mov r11, rsp; mov [rsp], r11
    """,
    re.DOTALL | re.VERBOSE,
)


def with_tables(code: bytes, entries: Sequence[int] = (0,)) -> tuple[bytes, int, int]:
    """The code with its tables after it; and the place and number of their RUNTIME_FUNCTION records.

    The functions are those that start at `entries`, and those that they call.
    """
    calls = _INNER_CALL.finditer(code)
    called = [call.end(1) + int.from_bytes(call[1], "little", signed=True) for call in calls]
    starts = sorted({start for start in (*entries, *called) if 0 <= start < len(code)})
    image, records = bytearray(code) + bytes(-len(code) % 4), bytearray()
    for start, end in zip(starts, [*starts[1:], len(code)], strict=True):
        records += struct.pack("<3I", start, end, len(image))
        image += _unwind_info(code, start)
    return bytes(image + records), len(image), len(starts)


def _unwind_info(code: bytes, start: int) -> bytes:
    """A head, and then a code for each effect of the prologue, last first, with the place where it ends."""
    codes, length, frame_pointer = b"", 0, 0
    place, depth = start, 8  # below the caller's rsp
    while found := _PROLOGUE.match(code, place):
        place, kind = found.end(), found.lastgroup
        if kind == ("link" if frame_pointer else "xmm"):
            break  # the rest is the body's business
        if kind is None or kind == "link":
            continue
        part, operand = found[kind], b""
        if kind == "push":
            operation, detail = _PUSH, part[-1] & 7 | 8 * (len(part) == 2)
            depth += 8
        elif kind == "frame":
            operation, detail, frame_pointer = _SET_FRAME_POINTER, 0, rbp.index
        elif kind == "xmm":
            operation, detail = _SAVE_XMM, part[3] >> 3 & 7 | 8 * (part[1] < 0x80)
            operand = struct.pack("<H", int.from_bytes(part[4:], "little") // 16)
        else:
            size = -depth % 64 if kind == "align" else int.from_bytes(part, "little")
            if not size:
                continue
            operation, detail = (_ALLOCATE_SMALL, size // 8 - 1) if size <= 128 else (_ALLOCATE_LARGE, 0)
            operand = b"" if size <= 128 else struct.pack("<H", size // 8)
            depth += size
        length = min(place - start, _LONGEST_PROLOGUE)
        codes = bytes([length, detail << 4 | operation]) + operand + codes
    return bytes([_VERSION, length, len(codes) // 2, frame_pointer]) + codes + bytes(-len(codes) % 4)
