"""Rearrangements across registers: interleaves, transposes and sums of neighbouring lanes."""

import struct

from .assembler import Assembler
from .operands import Vec
from .vector import Vectors

_UNPACK = {1: "bw", 2: "wd", 4: "dq", 8: "qdq"}


def interleave(asm: Assembler, rows: list[Vec], granule: int) -> list[Vec]:
    """Deals out `granule` bytes from each row in turn. With as many rows as granules, that transposes.

    The rows are a power of two in number, and one spare register is needed. The result is in as
    many registers, of the caller's scope; the rows' own are reused or released.

    x86 shuffles bytes only within 16-byte lanes, so there are two stages: unpacking puts every lane
    in its final order, then whole lanes move to their places.
    """
    if len(rows) == 1:
        return rows
    groups = [[row] for row in rows]  # each group is some rows, already interleaved lane by lane
    while len(groups) > 1 and granule < 16:
        low, high = (f"vpunpck{half}{_UNPACK[granule]}" for half in "lh")
        groups = [
            [out for pair in zip(first, second, strict=True) for out in _both(asm, *pair, (low,), (high,))]
            for first, second in zip(groups[::2], groups[1::2], strict=True)
        ]
        granule *= 2
    rows = [register for same_place in zip(*groups, strict=True) for register in same_place]
    if granule == 32:
        halves = ("vshufi32x4", 0x44), ("vshufi32x4", 0xEE)
        return _even_then_odd(asm, rows, *halves) if rows[0].size == 64 else rows
    if rows[0].size == 32:
        return _even_then_odd(asm, rows, *_EVEN_AND_ODD_OF_TWO_LANES[asm.level.evex])
    for _ in range(2 if rows[0].size == 64 else 0):
        rows = _even_then_odd(asm, rows, *_EVEN_AND_ODD_OF_FOUR_LANES)
    return rows


_Shuffle = tuple[str] | tuple[str, int]
_EVEN_AND_ODD_OF_TWO_LANES = {
    False: (("vperm2i128", 0x20), ("vperm2i128", 0x31)),
    True: (("vshufi32x4", 0), ("vshufi32x4", 3)),
}
_EVEN_AND_ODD_OF_FOUR_LANES = ("vshufi32x4", 0x88), ("vshufi32x4", 0xDD)


def _both(asm: Assembler, left: Vec, right: Vec, first: _Shuffle, second: _Shuffle) -> tuple[Vec, Vec]:
    spare = asm.vector().sized(left.size)
    asm.emit(first[0], spare, left, right, *first[1:])
    asm.emit(second[0], right, left, right, *second[1:])
    asm.release(left)
    return spare, right


def _even_then_odd(asm: Assembler, rows: list[Vec], even: _Shuffle, odd: _Shuffle) -> list[Vec]:
    pairs = [_both(asm, left, right, even, odd) for left, right in zip(rows[::2], rows[1::2], strict=True)]
    return [pair[0] for pair in pairs] + [pair[1] for pair in pairs]


def add_neighbours(vec: Vectors, first: Vec, second: Vec) -> None:
    """Sums lanes 0 and 1, 2 and 3, and so on: `first`'s into its low half, `second`'s into its high half."""
    asm = vec.asm
    with asm.scope():
        spare = vec.new()
        if vec.type.size == 16:
            even, odd = _EVEN_AND_ODD_OF_FOUR_LANES if vec.evex else _EVEN_AND_ODD_OF_TWO_LANES[False]
            asm.emit(odd[0], spare, first, second, odd[1])
            asm.emit(even[0], first, first, second, even[1])
            vec.add(first, first, spare)
            return
        if vec.type.size == 8:
            asm.vunpckhpd(spare, first, second)
            asm.vunpcklpd(first, first, second)
        else:
            asm.vshufps(spare, first, second, 0xDD)
            asm.vshufps(first, first, second, 0x88)
        vec.add(first, first, spare)
        unzip_quadwords(asm, first, spare)


def unzip_quadwords(asm: Assembler, value: Vec, spare: Vec) -> None:
    """Where two registers' lanes alternate, 8 bytes at a time, moves the first's into the low half."""
    if asm.level.evex:
        asm.vmovups(spare, asm.constant(struct.pack("<8q", 0, 2, 4, 6, 1, 3, 5, 7)))
        asm.vpermpd(value, spare, value)
    else:
        asm.vpermpd(value, value, 0b11_01_10_00)


def swap(asm: Assembler, target: Vec, source: Vec, size: int) -> None:
    """Exchanges each even group of `size` bytes with the next one."""
    if size < 16:
        asm.vpshufb(target, source, asm.constant(bytes(byte % 16 ^ size for byte in range(target.size))))
    elif asm.level.evex:
        asm.vshufi32x4(target, source, source, 0x4E if size == 32 else 0xB1)
    else:
        asm.vperm2i128(target, source, source, 1)
