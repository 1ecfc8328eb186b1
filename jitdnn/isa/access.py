"""Moves between memory and part of a vector register that touch exactly the bytes asked for.

AVX-512 has a mask for every byte. AVX2 has none below four bytes, and its masked stores are very
slow on AMD, so there a part is moved in pieces of 16, 8, 4, 2 and 1 bytes, or, if its size is only known
at run time, an element at a time.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator

from .assembler import Assembler
from .operands import Gpr, Label, Mask, Mem, Number, Variable, Vec, r11

SUFFIX = {1: "b", 2: "w", 4: "d", 8: "q"}  # Intel's letter for an integer of so many bytes
_WHOLE = {4: "vmovd", 8: "vmovq", 16: "vmovups", 32: "vmovups", 64: "vmovups"}


class Count:
    """How many of a register's elements exist, where that is only known at run time: from 1 to `most`."""

    def __init__(self, asm: Assembler, left: Gpr | Mem, most: int) -> None:
        """The smaller of `left` and `most`. It lasts as long as the current scope."""
        self._asm, self.most, self.value, self._bits = asm, most, asm.slot(), asm.slot()
        with asm.scope():
            count = asm.gpr(most)
            asm.cmp(count, left)
            asm.cmovg(count, left)
            asm.mov(self.value, count)
            if asm.level.evex and most <= 64:
                masks = struct.pack(f"<{most + 1}Q", *(2**lanes - 1 for lanes in range(most + 1)))
                asm.lea(r11, asm.constant(masks))
                asm.copy(self._bits, r11 + count * 8)

    def mask(self) -> Mask:
        return self._asm.lane_mask(self._bits)

    def masked_move(self, size: int) -> tuple[str, Mask]:
        """For elements of so many bytes. The widest move has lanes of 8, so 16 take two bits each."""
        if size <= 8:
            return f"vmovdqu{8 * size}", self.mask()
        self._asm.mov(r11, self._bits)
        self._asm.add(r11, 2)
        self._asm.imul(r11, self._bits)  # (2^n + 1) (2^n - 1) = 2^2n - 1
        return "vmovdqu64", self._asm.lane_mask(r11)


def most(count: int | Count) -> int:
    return count if isinstance(count, int) else count.most


def _skip_unless_exists(asm: Assembler, index: int, count: int | Count, past: Label) -> None:
    if index and isinstance(count, Count):
        asm.jump_if(count.value, "le", index, past)


def displaced(asm: Assembler, address: Mem, distance: Number) -> Mem:
    """It takes a register if the distance is not compiled in."""
    if isinstance(distance, int):
        return address + distance
    asm.advance(pointer := asm.pointer(address), distance)
    return pointer + 0


def _addresses(asm: Assembler, first: Mem, count: int, stride: Number) -> Iterator[Mem]:
    """Of evenly spaced elements. Each is good until the next is asked for."""
    for index in range(count):
        if isinstance(stride, Variable):
            asm.advance(r11, stride) if index else asm.lea(r11, first)
        yield r11 + 0 if isinstance(stride, Variable) else first + index * stride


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


def load_elements(
    asm: Assembler, target: Vec, source: Mem, size: int, count: int | Count, stride: Number
) -> None:
    """Loads `count` elements of `size` bytes that lie `stride` bytes apart, and clears the rest."""
    whole = target.sized(size * most(count))
    if most(count) == 1 or (stride == size and isinstance(count, int)):
        load_bytes(asm, target, source, size * most(count))
    elif isinstance(count, Count) and stride == size and asm.level.evex:
        move, mask = count.masked_move(size)
        asm.emit(move, whole, source, mask=mask, zero=True)
    elif isinstance(count, Count) and stride == size >= 4:
        elements = (offset // size for offset in range(0, whole.size, 4))
        asm.vpbroadcastd(whole, count.value)
        asm.vpcmpgtd(whole, whole, asm.constant(struct.pack(f"<{whole.size // 4}i", *elements)))
        asm.vmaskmovps(whole, whole, source)
    else:
        gather(asm, target, _addresses(asm, source, most(count), stride), size, count)


def gather(asm: Assembler, target: Vec, sources: Iterator[Mem], size: int, count: int | Count) -> None:
    """An element at a time. An address is asked for only if its element exists."""
    per_lane, done, target = 16 // size, asm.label("gathered"), target.sized(size * most(count))
    with asm.scope():
        spare = asm.vector() if most(count) > per_lane else target
        for first in range(0, most(count), per_lane):
            lane, filled = (spare if first else target).sized(16), asm.label("filled")
            _skip_unless_exists(asm, first, count, done)
            load_bytes(asm, lane, next(sources), size)
            for index in range(1, min(per_lane, most(count) - first)):
                _skip_unless_exists(asm, first + index, count, filled)
                asm.emit(f"vpinsr{SUFFIX[size]}", lane, lane, next(sources), index)
            asm.place(filled)
            if first:
                insert = "vinsertf32x4" if asm.level.evex else "vinsertf128"
                asm.emit(insert, target, target, lane, first // per_lane)
    asm.place(done)


def store_elements(
    asm: Assembler, target: Mem, source: Vec, size: int, count: int | Count, stride: Number
) -> None:
    """Stores `count` elements of `size` bytes, `stride` bytes apart. The register's contents may be lost."""
    if most(count) == 1 or (stride == size and isinstance(count, int)):
        store_bytes(asm, target, source, size * most(count))
        return
    if isinstance(count, Count) and stride == size and asm.level.evex:
        move, mask = count.masked_move(size)
        asm.emit(move, target, source.sized(size * count.most), mask=mask)
        return
    scatter(asm, _addresses(asm, target, most(count), stride), source, size, count)


def scatter(asm: Assembler, targets: Iterator[Mem], source: Vec, size: int, count: int | Count) -> None:
    """The reverse of `gather`, in the order of the lanes."""
    per_lane, lane, done = 16 // size, source.sized(16), asm.label("scattered")
    for index in range(most(count)):
        _skip_unless_exists(asm, index, count, done)
        if index and index % per_lane == 0:
            if asm.level.evex:
                asm.valignd(source.sized(64), source.sized(64), source.sized(64), 4)
            else:
                asm.vextractf128(lane, source.sized(32), 1)
        if size == lane.size:
            asm.vmovups(next(targets), lane)
        else:
            asm.emit(f"vpextr{SUFFIX[size]}", next(targets), lane, index % per_lane)
    asm.place(done)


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
