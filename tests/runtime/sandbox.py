"""Makes this process a hardened one, as systemd's MemoryDenyWriteExecute does. There is no way back."""

import ctypes
import errno
import mmap
import struct

_LOAD, _AND, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06  # of classic BPF
_MMAP, _MPROTECT = 9, 10
_NO_NEW_PRIVILEGES, _SECCOMP, _FILTER = 38, 22, 2


def refuse_protection(*, writable_only=False):
    """EACCES for making a page executable; or, if `writable_only`, for any that is writable too."""
    refused = mmap.PROT_EXEC | mmap.PROT_WRITE * writable_only
    steps = [
        (_LOAD, 0, 0, 0),  # the system call's number
        (_JUMP_IF_EQUAL, 1, 0, _MMAP if writable_only else _MPROTECT),
        (_JUMP_IF_EQUAL, 0, 4, _MPROTECT),
        (_LOAD, 0, 0, 32),  # its third argument
        (_AND, 0, 0, refused),
        (_JUMP_IF_EQUAL, 0, 1, refused),
        (_RETURN, 0, 0, 0x0005_0000 | errno.EACCES),
        (_RETURN, 0, 0, 0x7FFF_0000),  # allow
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    assert prctl(_NO_NEW_PRIVILEGES, word(1), word(0), word(0), word(0)) == 0
    assert prctl(_SECCOMP, word(_FILTER), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
