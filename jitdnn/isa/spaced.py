"""Loads and stores of elements that lie a few apart, such as an image's reds, by shuffling whole registers.

Only bytes between the first element and the last are read, and only the elements are written.
"""

import struct
from collections.abc import Iterator

from .access import load_bytes
from .assembler import Assembler
from .operands import Mem, Vec

_ZERO = 0x80  # as an index of vpshufb


def _chunks(places: list[int], width: int) -> Iterator[tuple[int, list[int | None]]]:
    """Covers some places with chunks. For each: its start, and where in it each of its own places is."""
    end = places[-1] + 1
    for first in range(0, end, width):
        start = max(min(first, end - width), 0)
        yield start, [place - start if first <= place < first + width else None for place in places]


def _dwords(size: int, count: int, stride: int) -> list[int]:
    return [(index * stride + part) // 4 for index in range(count) for part in range(0, size, 4)]


def _indices(asm: Assembler, places: list[int]) -> Mem:
    return asm.constant(struct.pack(f"<{len(places)}i", *places).ljust(asm.level.vector_bytes, b"\0"))


def load_spaced(asm: Assembler, target: Vec, source: Mem, size: int, count: int, stride: int) -> None:
    """It needs two more registers. The lanes past `count` are left undefined."""
    with asm.scope():
        if size >= 4:
            _load_dwords(asm, target.sized(max(size * count, 32)), source, _dwords(size, count, stride))
            return
        part, per_part = asm.vector().sized(16), min(16 // size, count)
        places = [index * stride + byte for index in range(per_part) for byte in range(size)]
        for number in range(count // per_part):
            _load_bytes(
                asm, part if number else target.sized(16), source + number * per_part * stride, places
            )
            if number:
                asm.emit("vinsertf32x4" if asm.level.evex else "vinsertf128", target, target, part, number)


def _load_dwords(asm: Assembler, target: Vec, source: Mem, places: list[int]) -> None:
    chunks, order = list(_chunks(places, target.size // 4)), asm.vector().sized(target.size)
    asm.vmovups(
        order,
        _indices(asm, [max(each or 0 for each in own) for own in zip(*dict(chunks).values(), strict=True)]),
    )
    part = order if asm.level.evex else asm.vector()
    for start, own in chunks:
        lanes, chunk = (
            sum(1 << lane for lane, place in enumerate(own) if place is not None),
            source + 4 * start,
        )
        if 4 * (places[-1] + 1) < target.size:
            load_bytes(asm, target, chunk, 4 * (places[-1] + 1))
            asm.vpermps(target, order, target)
        elif not start:
            asm.vpermps(target, order, chunk)
        elif asm.level.evex:
            asm.vpermps(target, order, chunk, mask=asm.lane_mask(lanes))
        else:
            asm.vpermps(part, order, chunk)
            asm.vblendps(target, target, part, lanes)


def _load_bytes(asm: Assembler, target: Vec, source: Mem, places: list[int]) -> None:
    with asm.scope():
        spare = asm.vector().sized(16)
        for start, own in _chunks(places, 16):
            part = spare if start else target
            load_bytes(asm, part, source + start, min(16, places[-1] + 1))
            asm.vpshufb(
                part,
                part,
                asm.constant(bytes(_ZERO if each is None else each for each in own).ljust(16, b"\0")),
            )
            if start:
                asm.vorps(target, target, part)


def rearrange(asm: Assembler, value: Vec, size: int, sources: list[int]) -> None:
    """Each lane takes the element that is listed for it. Those under four bytes must all fit in 16."""
    if size < 4:
        order = bytes(source * size + byte for source in sources for byte in range(size))
        asm.vpshufb(value.sized(16), value.sized(16), asm.constant(order.ljust(16, b"\0")))
        return
    with asm.scope():
        places = [source * size // 4 + part for source in sources for part in range(size // 4)]
        asm.vmovups(indices := asm.vector(), _indices(asm, places))
        asm.vpermps(value, indices, value)


def store_spaced(asm: Assembler, target: Mem, source: Vec, size: int, count: int, stride: int) -> None:
    """For AVX-512, and elements of four or eight bytes."""
    lanes = {place: lane for lane, place in enumerate(_dwords(size, count, stride))}
    with asm.scope():
        part = asm.vector()
        for first in range(0, max(lanes) + 1, 16):
            own = range(first, first + 16)
            asm.vmovups(part, _indices(asm, [lanes.get(place, 0) for place in own]))
            asm.vpermps(part, part, source)
            mask = asm.lane_mask(sum(1 << place - first for place in own if place in lanes))
            asm.vmovups(target + 4 * first, part, mask=mask)
