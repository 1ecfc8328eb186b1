"""Reads the packed layout of `form.py` into registers, a lane to a column.

with decoder.each_group(first_record, count):
    for quad in decoder.quads():              four values of K at a time
        decoder.codes(column, quad)           as bytes; or `decoder.levels`, as four registers of floats
    decoder.factors(column)                   weight = scale * level + offset
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ...isa import convert
from ...isa.operands import Gpr, Mem, Number, Vec
from ...isa.types import S32
from ...isa.vector import Vectors
from ..nest import step
from ..target import CACHE_LINE, ceil_div
from .form import PANEL, Form

_NIBBLES = 0x0F0F_0F0F
_TO_L1, _TO_L2 = ("prefetcht0", 2048), ("prefetcht1", 1024)  # with the bytes that they go ahead


class Decoder:
    def __init__(self, vec: Vectors, form: Form, panel_bytes: int, centre: int | None, to_l2: bool) -> None:
        """A level is its code less `centre`, which is 0 or 128; or if that is None, less its zero point."""
        self._asm, self._vec, self._ints = vec.asm, vec, vec.of(S32)
        self._fetch, self._ahead = _TO_L2 if to_l2 else _TO_L1
        self._form, self._planes, self._panel_bytes, self._centre = form, form.planes, panel_bytes, centre

    @contextmanager
    def each_group(self, first_record: Mem, count: Number | Mem) -> Iterator[None]:
        asm = self._asm
        with asm.scope():
            self._record, self._low, self._high, self._group, self._fetched = (asm.gpr() for _ in range(5))
            asm.mov(self._record, first_record)
            with asm.loop(count):
                for pointer in (self._low, self._high, self._group, self._fetched):
                    asm.mov(pointer, self._record)
                with asm.loop(self._form.groups):
                    yield
                    asm.add(self._group, PANEL)
                asm.add(self._record, self._form.record_bytes)

    def quads(self, moving: Gpr, quad_bytes: int, prefetched: Sequence[int] = ()) -> Iterator[int]:
        """A loop over the group, with the quads of one pass. `moving` keeps up with their first."""
        asm, form = self._asm, self._form
        most = 8 if self._centre is None else 32  # floats take far more instructions
        chunk = form.group if "high" in self._planes else math.gcd(form.group, most)
        low_bytes = chunk * PANEL // (1 if form.bits == 8 else 2)
        with asm.loop(form.group // chunk):
            self._prefetch(prefetched, low_bytes)
            for quad in range(chunk // 4):
                with asm.scope():
                    yield quad
            distances = chunk // 4 * quad_bytes, low_bytes, chunk * PANEL * (form.bits % 4) // 8
            step(asm, (moving, self._low, self._high), distances)

    def _prefetch(self, columns: Sequence[int], low_bytes: int) -> None:
        """A record's planes are read side by side, so each pass fetches its share of a later record."""
        low, record = self._planes["low"], self._form.record_bytes
        share = ceil_div(low_bytes * record, low.rows * low.pitch)
        ahead = self._ahead + record * (self._form.groups > 1)
        for column in columns:
            for line in range(0, share if column % PANEL == 0 else 0, CACHE_LINE):
                panel = column // PANEL * self._panel_bytes
                self._asm.emit(self._fetch, self._fetched + (panel + ahead + line))
        self._asm.advance(self._fetched, share if columns else 0)

    def _at(self, name: str, pointer: Gpr, column: int, row: int = 0) -> Mem:
        (panel, lane), plane = divmod(column, PANEL), self._planes[name]
        return pointer + (
            panel * self._panel_bytes + plane.start + row * plane.pitch + lane * plane.type.size
        )

    def _floats(self, name: str, pointer: Gpr, column: int) -> Vec:
        vec, element = self._vec, self._planes[name].type
        convert.load(
            vec, value := vec.new(), self._at(name, pointer, column), element, vec.lanes, element.size
        )
        return value

    def codes(self, column: int, quad: int) -> Vec:
        ints, bits = self._ints, self._form.bits
        if bits == 8:
            codes = ints.new(self._at("low", self._low, column, quad))
            if self._centre:
                ints.bitwise("xor", codes, codes, ints.bits(0x8080_8080))
            return codes
        codes = ints.new(self._at("low", self._low, column, quad // 2))
        if quad % 2:
            ints.shift_right(codes, codes, 4)
        ints.bitwise("and", codes, codes, ints.bits(_NIBBLES))
        if bits > 4:
            with self._asm.scope():
                top, distance = ints.new(self._at("high", self._high, column)), 4 - quad * (bits - 4)
                if distance:
                    (ints.shift_left if distance > 0 else ints.shift_right)(top, top, abs(distance))
                mask = ints.bits(0x1010_1010 * (2 ** (bits - 4) - 1))
                if ints.evex:
                    self._asm.vpternlogd(codes, top, mask, 0xF8)  # codes | top & mask
                else:
                    ints.bitwise("and", top, top, mask)
                    ints.bitwise("or", codes, codes, top)
        return codes

    def levels(self, column: int, quad: int) -> Iterator[Vec]:
        """All four come in one register, which the caller may overwrite."""
        asm, vec, ints, zero = self._asm, self._vec, self._ints, self._form.zero_point
        with asm.scope():
            value = vec.new()
            if vec.evex and self._form.bits == 4 and isinstance(zero, int):  # a nibble indexes a table
                nibbles = ints.new(self._at("low", self._low, column, quad // 2))
                for byte in range(4):
                    ints.shift_right(value, nibbles, 8 * byte + 4 * (quad % 2))
                    asm.vpermps(value, value, asm.constant(struct.pack("<16f", *range(-zero, 16 - zero))))
                    yield value
                return
            codes = self.codes(column, quad)
            zeros = zero if isinstance(zero, int) else self._floats("zero_points", self._record, column)
            for byte in range(4):
                ints.shift_right(value, codes, 8 * byte)
                ints.bitwise("and", value, value, ints.bits(0xFF))
                asm.vcvtdq2ps(value, value)
                if zeros:
                    vec.sub(value, value, zeros)
                yield value

    @property
    def excess(self) -> int:
        """How far every level is above its code less the zero point, where the offsets don't cover that."""
        zero = self._form.zero_point
        return zero - self._centre if isinstance(zero, int) and self._centre is not None else 0

    @property
    def has_offsets(self) -> bool:
        return self._form.has_minimums or (self._form.has_offsets and self._centre is not None)

    def factors(self, column: int) -> tuple[Vec, Vec | None]:
        """The group's scales and offsets."""
        vec, form = self._vec, self._form

        def factor(name: str, multipliers: str) -> Vec:
            value = self._floats(name, self._record, column)
            if form.has_multipliers:
                with self._asm.scope():
                    vec.mul(value, value, self._floats(multipliers, self._group, column))
            return value

        scales = factor("scales", "multipliers")
        if form.has_minimums or not self.has_offsets:
            return scales, factor("minimums", "minimum_multipliers") if form.has_minimums else None
        offsets = self._floats("zero_points", self._record, column)
        vec.sub(offsets, offsets, self._centre or 0)
        vec.mul(offsets, offsets, scales)
        vec.mul(offsets, offsets, -1)
        return scales, offsets
