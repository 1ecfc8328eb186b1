"""Moves between memory and part of a vector register that touch exactly the bytes asked for.

AVX-512 has a mask for every byte. AVX2 has none below four bytes, and its masked stores are very
slow on AMD, so there a part is moved in pieces of 16, 8, 4, 2 and 1 bytes.
"""

from collections.abc import Iterator

from .assembler import Assembler
from .operands import Mem, Vec

SUFFIX = {1: "b", 2: "w", 4: "d", 8: "q"}  # Intel's letter for an integer of so many bytes
_WHOLE = {4: "vmovd", 8: "vmovq", 16: "vmovups", 32: "vmovups", 64: "vmovups"}


def _pieces(size: int) -> Iterator[tuple[int, int]]:
    """(offset, size) of the aligned pieces that make up fewer than 16 bytes."""
    return ((size & -2 * piece, piece) for piece in (8, 4, 2, 1) if size & piece)


def _masked_move(size: int) -> tuple[str, int]:
    element = 4 if size % 4 == 0 else 1
    return f"vmovdqu{8 * element}", (1 << size // element) - 1


def load_bytes(asm: Assembler, target: Vec, source: Mem, size: int) -> None:
    """Loads `size` bytes and clears the rest of the register."""
    target = target.sized(size)
    if size in _WHOLE:
        asm.emit(_WHOLE[size], target, source)
    elif asm.level.evex:
        move, bits = _masked_move(size)
        asm.emit(move, target, source, mask=asm.lane_mask(bits), zero=True)
    elif size > 16:
        load_bytes(asm, target, source + 16, size - 16)
        asm.vinsertf128(target, target, target.sized(16), 1)
        asm.vinsertf128(target, target, source, 0)
    else:
        if size < 4:
            asm.vpxor(target, target, target)
        for offset, piece in _pieces(size):
            if offset == 0 and piece in _WHOLE:
                asm.emit(_WHOLE[piece], target, source)
            else:
                asm.emit(f"vpinsr{SUFFIX[piece]}", target, target, source + offset, offset // piece)


def store_bytes(asm: Assembler, target: Mem, source: Vec, size: int) -> None:
    """Stores the low `size` bytes. The register's contents may be lost."""
    source = source.sized(size)
    if size in _WHOLE:
        asm.emit(_WHOLE[size], target, source)
    elif asm.level.evex:
        move, bits = _masked_move(size)
        asm.emit(move, target, source, mask=asm.lane_mask(bits))
    elif size > 16:
        asm.vmovups(target, source.sized(16))
        asm.vextractf128(source.sized(16), source, 1)
        store_bytes(asm, target + 16, source, size - 16)
    else:
        for offset, piece in _pieces(size):
            if offset == 0 and piece in _WHOLE:
                asm.emit(_WHOLE[piece], target, source)
            else:
                asm.emit(f"vpextr{SUFFIX[piece]}", target + offset, source, offset // piece)


def load_elements(asm: Assembler, target: Vec, source: Mem, size: int, count: int, stride: int) -> None:
    """Loads `count` elements of `size` bytes that lie `stride` bytes apart, and clears the rest."""
    if stride == size or count == 1:
        load_bytes(asm, target, source, size * count)
        return
    per_lane, whole = 16 // size, target.sized(size * count)
    with asm.scope():
        spare = asm.vector() if count > per_lane else target
        for first in range(0, count, per_lane):
            lane = (spare if first else target).sized(16)
            load_bytes(asm, lane, source + first * stride, size)
            for index in range(1, min(per_lane, count - first)):
                asm.emit(f"vpinsr{SUFFIX[size]}", lane, lane, source + (first + index) * stride, index)
            if first:
                insert = "vinsertf32x4" if asm.level.evex else "vinsertf128"
                asm.emit(insert, whole, whole, lane, first // per_lane)


def store_elements(asm: Assembler, target: Mem, source: Vec, size: int, count: int, stride: int) -> None:
    """Stores `count` elements of `size` bytes, `stride` bytes apart. The register's contents may be lost."""
    if stride == size or count == 1:
        store_bytes(asm, target, source, size * count)
        return
    per_lane, lane = 16 // size, source.sized(16)
    for index in range(count):
        if index and index % per_lane == 0:
            if asm.level.evex:
                asm.valignd(source.sized(64), source.sized(64), source.sized(64), 4)
            else:
                asm.vextractf128(lane, source.sized(32), 1)
        asm.emit(f"vpextr{SUFFIX[size]}", target + index * stride, lane, index % per_lane)


def broadcast(asm: Assembler, target: Vec, source: Mem | Vec, size: int) -> None:
    """Repeats `size` bytes, from memory or from the bottom of a register, across the register."""
    if size == target.size:
        if source is not target:
            asm.vmovups(target, source)
    elif size <= 8:
        mnemonic = {4: "vbroadcastss", 8: "vbroadcastsd"}.get(size) if target.size > 16 else None
        low = source.sized(16) if isinstance(source, Vec) else source
        asm.emit(mnemonic or f"vpbroadcast{SUFFIX[size]}", target, low)
    elif isinstance(source, Mem):
        asm.emit(f"vbroadcastf32x{size // 4}" if asm.level.evex else "vbroadcastf128", target, source)
    elif asm.level.evex:
        whole = source.sized(target.size)
        asm.vshuff32x4(target, whole, whole, 0x00 if size == 16 else 0x44)
    else:
        asm.vinsertf128(target, source.sized(32), source.sized(16), 1)
