"""Writes zeros to some ranges of bytes, and touches nothing between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

from ...isa.access import store_bytes
from ...isa.assembler import Assembler
from ...isa.levels import Level
from ...isa.operands import Mem, Vec

_LONGEST_UNROLLED = 8  # vectors
_MASKED_STORE_COST = 1.5  # in plain stores


class ClearMode(Enum):
    SOLID = "whole-vector stores over solid ranges"
    MASK = "a bit mask of the scattered lanes"
    OFFSETS = "a list of offsets, with a small store at each"


def _stores(span: range, widest: int) -> Iterator[tuple[int, int]]:
    """Stores of one size. The last may overlap its neighbour, which saves cutting it finer."""
    size = min(widest, 1 << len(span).bit_length() - 1)
    return ((min(start, span.stop - size), size) for start in span[::size])


@dataclass(frozen=True)
class ZeroPattern:
    ranges: tuple[range, ...]  # of bytes

    def _masks(self, width: int) -> dict[int, int]:
        """For each vector that holds any of them, a bit for each byte."""
        masks: dict[int, int] = defaultdict(int)
        for span in self.ranges:
            for start in range(span.start - span.start % width, span.stop, width):
                masks[start] |= (1 << min(span.stop - start, width)) - (1 << max(span.start - start, 0))
        return masks

    def mode(self, level: Level) -> ClearMode:
        """AVX2 has no masks for bytes or words, and those for larger elements are very slow on AMD."""
        width = level.vector_bytes
        if all(len(span) >= width for span in self.ranges):
            return ClearMode.SOLID
        plain = sum(1 for span in self.ranges for _ in _stores(span, width))
        if level.masks_bytes and _MASKED_STORE_COST * len(self._masks(width)) < plain:
            return ClearMode.MASK
        return ClearMode.SOLID if all(len(span) >= 16 for span in self.ranges) else ClearMode.OFFSETS

    def write(self, asm: Assembler, target: Mem, zeros: Vec) -> None:
        width = asm.level.vector_bytes
        if self.mode(asm.level) is ClearMode.MASK:
            for start, bits in self._masks(width).items():
                asm.vmovdqu8(target + start, zeros, mask=asm.lane_mask(bits))
            return
        for span in self.ranges:
            if len(span) > _LONGEST_UNROLLED * width:
                clear(asm, target + span.start, len(span), zeros)
                continue
            for start, size in _stores(span, width):
                store_bytes(asm, target + start, zeros, size)


def clear(asm: Assembler, target: Mem, size: int, zeros: Vec) -> None:
    """One range, writing each byte once."""
    width = asm.level.vector_bytes
    whole, rest = divmod(size, width)
    with asm.scope():
        if whole > _LONGEST_UNROLLED:
            pointer = asm.pointer(target)
            with asm.loop(whole):
                asm.vmovups(pointer + 0, zeros)
                asm.add(pointer, width)
        else:
            for index in range(whole):
                asm.vmovups(target + index * width, zeros)
        if rest:
            store_bytes(asm, target + whole * width, zeros, rest)
