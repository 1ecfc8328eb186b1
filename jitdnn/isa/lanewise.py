"""Multiply-accumulate with other operands in every lane, as depthwise convolution needs it.

A dot unit repeats one operand across the register. Here nothing is repeated: each lane multiplies its
own `per_lane` inputs by its own weights. Every integer form is exact.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass

from . import convert
from .access import load_bytes
from .levels import Level
from .operands import Mem, Vec
from .types import BF16, S8, S16, S32, U8, Type
from .vector import Vectors

_DWORD = 4


def holds(stored: Type, value: int) -> bool:
    return stored.limits is None or stored.limits[0] <= value <= stored.limits[1]


def has_vnni(level: Level) -> bool:
    return ("avx512_vnni" if level.evex else "avx_vnni") in level.features


@dataclass(frozen=True)
class LaneUnit:
    level: Level
    sum_type: Type
    per_lane: int
    instruction: str
    joined: int = 1  # neighbouring pixels that `shift_in` has put side by side in each lane

    @classmethod
    def of(cls, level: Level, sums: Type, x: Type, w: Type, zero_point: int, depth: int) -> LaneUnit:
        """The fastest for sums over runs of `depth` neighbouring elements of type `x`."""
        if not sums.integer:
            return cls(level, sums, 1, "vfmadd231pd" if sums.size == 8 else "vfmadd231ps")
        if has_vnni(level) and depth % 4 == 0 and (x, w, zero_point) == (U8, S8, 0):
            return cls(level, sums, 4, "vpdpbusd")
        if abs(zero_point) > 2**14:  # the difference might not fit in 16 bits
            return cls(level, sums, 1, "vpmulld")
        return cls(
            level,
            sums,
            2 if x.size == 1 and depth % 2 == 0 else 1,
            "vpdpwssd" if has_vnni(level) else "vpmaddwd",
        )

    @classmethod
    def for_bfloat16(cls, level: Level, sums: Type) -> LaneUnit:
        """Each value is paired with a zero. Unlike the FMA, it needs no shift to the top of its lane."""
        return cls(level, sums, 1, "vdpbf16ps")

    @classmethod
    def for_runs_of_bytes(cls, level: Level) -> LaneUnit:
        """One instruction takes four taps of a row of the filter. The weights must be int8."""
        return cls(level, S32, 1, "vpdpbusd", _DWORD)

    @property
    def flushes(self) -> bool:
        return self.instruction == "vdpbf16ps"

    @property
    def lanes(self) -> int:
        return self.level.vector_bytes // self.sum_type.size

    @property
    def temporaries(self) -> int:
        """The registers that `accumulate` needs, which is also the instructions that it adds."""
        return int(self.instruction in ("vpmaddwd", "vpmulld"))

    def weight_type(self, stored: Type) -> Type:
        """As it lies in a lane. A lone 16-bit weight has a zero beside it."""
        if self.flushes:
            return BF16
        if not self.sum_type.integer or self.instruction == "vpmulld":
            return self.sum_type
        return stored if self.instruction == "vpdpbusd" else S16

    def load(self, vec: Vectors, source: Mem, stored: Type, count: int, zero_point: int) -> Vec:
        """`count` neighbouring inputs, less the zero point, `per_lane` to a lane."""
        asm, value = vec.asm, vec.new()
        if self.flushes:
            if count < vec.lanes:
                load_bytes(asm, value, source, 2 * count)
            asm.vpmovzxwd(value, source if count == vec.lanes else value.sized(vec.bytes // 2))
        elif self.per_lane == 1:
            convert.load(vec, value, source, stored, count, stored.size)
            if zero_point:
                vec.of(S32).sub(value, value, zero_point)
        elif self.per_lane == 4:
            load_bytes(asm, value, source, count)
        else:
            words = value.sized(2 * count)
            if 2 * count != words.size:
                load_bytes(asm, value, source, count)
            raw = source if 2 * count == words.size else value.sized(count)
            asm.emit("vpmovsxbw" if stored is S8 else "vpmovzxbw", words, raw)
            if zero_point:
                asm.vpsubw(words, words, asm.constant(struct.pack("<h", zero_point) * (words.size // 2)))
        return value

    def shift_in(self, vec: Vectors, run: Vec | None, source: Mem, stored: Type, count: int) -> Vec:
        """Makes a pixel the low byte of each lane, after those of the `run`. int8 is raised by 128."""
        convert.load(vec, value := vec.new(), source, U8, count, U8.size)
        if stored is S8:
            vec.bitwise("xor", value, value, vec.bits(0x80))
        if run:
            vec.shift_left(run, run, 8)
            vec.bitwise("or", value, value, run)
            vec.asm.release(run)
        return value

    def accumulate(self, vec: Vectors, total: Vec, x: Vec, weights: Vec) -> None:
        if not self.temporaries:
            vec.asm.emit(self.instruction, total, x, weights)
            return
        with vec.asm.scope():
            products = vec.new()
            vec.asm.emit(self.instruction, products, x, weights)
            vec.add(total, total, products)


class Permutations:
    """A table of ways to rearrange a register. Each lists the lane that every lane is to take."""

    def __init__(self, vec: Vectors, sources: Sequence[Sequence[int]]) -> None:
        parts, self._vec = vec.type.size // _DWORD, vec
        rows = [[lane * parts + part for lane in row for part in range(parts)] for row in sources]
        # Staying within 16 bytes is quicker on AMD.
        self._is_local = all(source // 4 == place // 4 for row in rows for place, source in enumerate(row))
        self.table = vec.asm.constant(b"".join(struct.pack(f"<{len(row)}i", *row) for row in rows))

    def apply(self, value: Vec, row: Vec) -> None:
        """`row` holds one vector of the table."""
        if self._is_local:
            self._vec.asm.vpermilps(value, value, row)
        else:
            self._vec.asm.vpermps(value, row, value)
