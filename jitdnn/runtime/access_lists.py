"""Who may write to a file on Windows, from its self-relative security descriptor (MS-DTYP, section 2.4)."""

import struct

_ALLOWS, _DENIALS = 0, (1, 6, 10, 12)  # the types of an access list's entries
# To write, to append, to delete it or what it holds, to change its list or its owner; and the generic rights
_CHANGES = 0x2 | 0x4 | 0x40 | 0x1_0000 | 0x4_0000 | 0x8_0000 | 0x1000_0000 | 0x4000_0000


def _identifier(authority: int, *parts: int) -> bytes:
    return bytes([1, len(parts)]) + authority.to_bytes(6, "big") + struct.pack(f"<{len(parts)}I", *parts)


_MASTERS = _identifier(5, 18), _identifier(5, 32, 544)  # SYSTEM and Administrators, who can take anything
_OWNER = _identifier(3, 0), _identifier(3, 4)  # CREATOR OWNER, and the OWNER RIGHTS of `mkdir(mode=0o700)`


def identifier_at(content: bytes, place: int) -> bytes:
    """A SID."""
    return content[place : place + 8 + 4 * content[place + 1]]


def is_only_writer(descriptor: bytes, user: bytes) -> bool:
    """Denials are not counted, and a kind of entry that is not known counts against it."""
    owner_at, list_at = struct.unpack_from("<4xI8xI", descriptor)
    trusted = user, *_MASTERS
    if not owner_at or not list_at or identifier_at(descriptor, owner_at) not in trusted:
        return False  # with no list, as on FAT, anyone may do anything
    (count,), place = struct.unpack_from("<4xH", descriptor, list_at), list_at + 8
    for _ in range(count):
        kind, size, rights = struct.unpack_from("<BxHI", descriptor, place)
        is_trusted = kind == _ALLOWS and identifier_at(descriptor, place + 8) in (*trusted, *_OWNER)
        if rights & _CHANGES and kind not in _DENIALS and not is_trusted:
            return False
        place += size
    return True
