"""Instructions that between them use every form in the table, with operands at the edges of each field."""

from __future__ import annotations

import random
from collections.abc import Iterator
from typing import NamedTuple

from jitdnn.isa import encoder, syntax, table
from jitdnn.isa.forms import Form, Slot
from jitdnn.isa.operands import GPRS, MASKS, TILES, VECTORS, Mask, Mem, Operand, Register, Vec, rsp

_REGISTER_FILES = {file[0].kind: file for file in (*GPRS.values(), *VECTORS.values(), MASKS, TILES)}
_EDGE_NUMBERS = (0, 1, 4, 5, 7, 8, 12, 13, 15, 16, 23, 24, 31)
_BASES = [GPRS[8][number] for number in (0, 4, 5, 7, 8, 12, 13, 15)]
_INDICES = [gpr for gpr in _BASES if gpr is not rsp]
_REGISTER_SAMPLES = 10


class Sample(NamedTuple):
    form: Form
    operands: tuple[Operand, ...]
    mask: Mask | None
    zero: bool
    rounding: str | None

    @property
    def code(self) -> bytes:
        return encoder.encode(*self)

    @property
    def text(self) -> str:
        return syntax.text(*self)


def all_forms() -> list[Form]:
    return [form for mnemonic in sorted(table.MNEMONICS) for form in table.forms_of(mnemonic)]


def samples_of(form: Form) -> Iterator[Sample]:
    draw = random.Random(repr(form))
    memory = form.memory
    if memory is None or memory.kind or memory.only:
        for _ in range(_REGISTER_SAMPLES if form.slots else 1):
            yield _sample(draw, form)
        for rounding in form.roundings:
            yield _sample(draw, form, rounding=rounding)
    if memory is not None and memory.memory_bytes is not None:
        for displacement in _displacements(form.displacement_unit):
            yield _sample(draw, form, displacement)
        if memory.broadcast_bytes and _registers_tell_length(form):
            for displacement in _displacements(memory.broadcast_bytes):
                yield _sample(draw, form, displacement, broadcast=True)


def _registers_tell_length(form: Form) -> bool:
    """`vfpclassps k1, [rax]{1to4}` cannot be asked for: a broadcast has no size, and gets the widest form."""
    kinds = [slot.kind for slot in form.slots if slot is not form.memory]
    return not any(
        other.evex
        and other.size > form.size
        and [s.kind for s in other.slots if s is not other.memory] == kinds
        for other in table.forms_of(form.mnemonic)
    )


def _displacements(unit: int) -> list[int]:
    return [0, 1, unit, 127 * unit, 128 * unit, -128 * unit, -129 * unit, 2**31 - 1, -(2**31)]


def _sample(
    draw: random.Random,
    form: Form,
    displacement: int | None = None,
    broadcast: bool = False,
    rounding: str | None = None,
) -> Sample:
    """Draws until `select` chooses this form and no shorter one. A form it never chooses is a failure."""
    for _ in range(200):
        operands = tuple(
            _memory(draw, slot, displacement, broadcast)
            if slot is form.memory and displacement is not None
            else _register_or_immediate(draw, slot)
            for slot in form.slots
        )
        masked = form.maskable and (form.gathers_or_scatters or draw.random() < 0.5)
        mask = draw.choice(MASKS[1:]) if masked else None
        can_zero = masked and isinstance(operands[0], Vec) and not form.gathers_or_scatters
        if (form.gathers_or_scatters or form.multiplies_tiles) and _overlap(operands):
            continue
        if encoder.select(form.mnemonic, operands, form.features, mask, rounding) is form:
            return Sample(form, operands, mask, can_zero and draw.random() < 0.5, rounding)
    raise AssertionError(f"{form} is never selected")


def _overlap(operands: tuple[Operand, ...]) -> bool:
    registers = [operand.index if isinstance(operand, Mem) else operand for operand in operands]
    return len({register.index for register in registers}) < len(registers)


def _register(draw: random.Random, kind: str, count: int) -> Register:
    file = _REGISTER_FILES[kind][:count]
    return file[draw.choice([number for number in _EDGE_NUMBERS if number < len(file)])]


def _register_or_immediate(draw: random.Random, slot: Slot) -> Operand:
    if slot.only is not None:
        return slot.only
    if slot.kind:
        return _register(draw, slot.kind, slot.register_count)
    limit, modulus = 1 << 8 * slot.immediate_bytes - 1, 1 << 8 * slot.extended_bytes
    edges = [0, 1, -1, 127, 128, -128, -129, limit - 1, -limit, modulus - limit, modulus - 129, modulus - 1]
    return draw.choice([value for value in [*edges, draw.randrange(limit)] if slot.accepts(value)])


def _memory(draw: random.Random, slot: Slot, displacement: int, broadcast: bool) -> Mem:
    if slot.index_kind:
        index = _register(draw, slot.index_kind, slot.register_count)
    else:
        index = draw.choice(_INDICES) if draw.random() < 0.5 else None
    # An address without a base always has 32 bits of displacement, so spend no 8-bit edge on one.
    base = None if abs(displacement) >= 2**30 and draw.random() < 0.3 else draw.choice(_BASES)
    scale = draw.choice((1, 2, 4, 8)) if index else 1
    return Mem(base, displacement, index, scale, 0 if broadcast else slot.memory_bytes, broadcast)
