"""Keeps the by-columns kernel's sums from drifting, at no cost to its inner loop.

That kernel cannot tell which outputs take many terms, and emptying every partial sum at intervals
could cost more than the product. So it samples one entry in about 1,500, and moves that output's
partial sum into a compensated total. The chance that an output takes n terms in a row without a
sample is about exp(-n / 1500), whatever the pattern. The gaps are pseudo-random, so that they cannot
keep step with a regular pattern, and the same in every strip, so the bits do not depend on threads.

Few outputs are ever sampled, so the totals are a hash table with linear probing. Scratch holds

    sums     a row for each output, which also serves as its total's carry
    totals   a row for each slot
    keys     for each slot, 32 bits: its output's index plus one, or 0 if it is free
"""

from collections.abc import Callable

from ...isa.operands import Gpr, Mem
from ...isa.types import Type
from .problem import may_drift
from .strip import Strip
from .sums import EntryCursor, add_to_total, load_row, new_row, store_row, zero_row

_GAP_BITS = 10
_LEAST_GAP = 1 << _GAP_BITS  # entries between samples; the greatest is twice that
_MULTIPLIER, _INCREMENT = 1664525, 1013904223  # of a linear congruential generator modulo 2^32
_FIBONACCI = 0x61C88647  # 2^32 / the golden ratio squared, for multiplicative hashing
_KEY_BYTES = 4


def table_slots(sums: Type, m: int, entries: int) -> int:
    """More than the outputs that can be sampled, so that a probe always ends. 0 if there is no table."""
    return min(2 * m, entries // _LEAST_GAP) + 1 if may_drift(sums, entries) else 0


def table_bytes(slots: int, pitch: int) -> int:
    return slots * (pitch + _KEY_BYTES)


class SampledTotals:
    def __init__(self, strip: Strip, m: Mem, slots: Mem) -> None:
        """Writes the code that empties the table."""
        self._strip, self._asm, self._m, self._slots = strip, strip.asm, m, slots
        asm = strip.asm
        self._until_sample, self._random = asm.gpr(_LEAST_GAP, lasting=True), asm.slot(0)
        self._keys = asm.slot()
        with asm.scope():
            rows = asm.gpr(m)
            asm.add(rows, slots)
            key = asm.pointer(strip.sums_of(rows))
            asm.mov(self._keys, key)
            with asm.loop(slots):
                asm.mov((key + 0).sized(_KEY_BYTES), 0)
                asm.add(key, _KEY_BYTES)

    def sample(self, entries: EntryCursor, length: Gpr, scatter: Callable[[Gpr], None]) -> None:
        """Scatters the next `length` entries up to their last sample, and leaves the rest in `length`."""
        asm, until_sample = self._asm, self._until_sample
        asm.sub(until_sample, length)
        with asm.while_(until_sample, "l", 0):
            with asm.scope():
                before = asm.pointer(length + until_sample)
                asm.sub(length, before)
                scatter(before)
            with asm.scope():
                self._move_to_total(entries.index())
            with asm.scope():
                asm.lea(until_sample, until_sample + self._random_gap() + _LEAST_GAP)

    def add_to_sums(self) -> None:
        """After the last entry."""
        asm, strip = self._asm, self._strip
        with asm.scope():
            slot, keys = asm.gpr(0), asm.gpr(self._keys)
            with asm.while_(slot, "b", self._slots):
                key = asm.gpr()
                asm.mov(key.sized(_KEY_BYTES), keys + slot * _KEY_BYTES)
                with asm.when(key, "ne", 0):
                    asm.dec(key)
                    place, sums, total = strip.sums_of(key), new_row(strip), new_row(strip)
                    load_row(strip, sums, place)
                    load_row(strip, total, self._total(asm.gpr(slot)))
                    for left, right in zip(sums, total, strict=True):
                        strip.vec.add(left, left, right)
                    store_row(strip, place, sums, is_padded=True)
                asm.inc(slot)

    def _random_gap(self) -> Gpr:
        asm = self._asm
        state = asm.gpr(self._random)
        asm.imul(state.sized(4), state.sized(4), _MULTIPLIER)
        asm.add(state.sized(4), _INCREMENT)
        asm.mov(self._random, state)
        asm.shr(state, 32 - _GAP_BITS)
        return state

    def _total(self, slot: Gpr) -> Mem:
        """`slot` is destroyed."""
        self._asm.add(slot, self._m)
        return self._strip.sums_of(slot)

    def _move_to_total(self, index: Gpr) -> None:
        strip = self._strip
        add_to_total(strip, None, self._total(self._slot_of(index)), carry=strip.sums_of(index))

    def _slot_of(self, index: Gpr) -> Gpr:
        """A new slot's total starts at zero."""
        asm, slot = self._asm, self._asm.gpr()
        asm.imul(slot.sized(4), index.sized(4), _FIBONACCI)
        asm.imul(slot, self._slots)
        asm.shr(slot, 32)
        probe, free, found = (asm.label(name) for name in ("probe", "free", "found"))
        with asm.scope():
            key = asm.pointer(index + 1).sized(_KEY_BYTES)
            held = (asm.gpr(self._keys) + slot * _KEY_BYTES).sized(_KEY_BYTES)
            asm.place(probe)
            asm.jump_if(held, "e", key, found)
            asm.jump_if(held, "e", 0, free)
            asm.inc(slot)
            asm.jump_if(slot, "b", self._slots, probe)
            asm.mov(slot, 0)
            asm.jump(probe)
            asm.place(free)
            asm.mov(held, key)
        with asm.scope():
            zero_row(self._strip, self._total(asm.gpr(slot)))
        asm.place(found)
        return slot
