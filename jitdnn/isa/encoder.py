"""Chooses the form of an instruction and writes its bytes.

    legacy   [66] [F0] [0100 W R X B]                                    opcode ModRM SIB disp imm
    VEX      C5 [R vvvv L pp]   or   C4 [R X B mmmmm] [W vvvv L pp]      opcode ModRM SIB disp imm
    EVEX     62 [R X B R' 0 mmm] [W vvvv 1 pp] [z L'L b V' aaa]          opcode ModRM SIB disp imm

ModRM is [mod reg rm] and SIB is [scale index base]. They hold the low three bits of each register's
number; R, X and B are the fourth bits of reg, index and rm (or base), and R' and V' are fifth bits.
VEX and EVEX store all of those, and vvvv, inverted.
"""

from __future__ import annotations

from bisect import bisect_right
from struct import Struct
from typing import Any

from .forms import ROUNDING_MODES, Form
from .operands import GPRS, MASKS, TILES, VECTORS, Gpr, Label, Mask, Mem, Operand, Vec, rsp
from .syntax import operand_text
from .table import MNEMONICS, forms_of

__all__ = ["EncodingError", "Form", "encode", "select"]


class EncodingError(Exception):
    """An instruction that x86, or the target, does not have."""


# Operands of one class fit exactly the same forms, so a choice can be remembered by classes.
_REGISTER_CLASSES: dict[object, str] = {
    **{gpr: gpr.kind for file in GPRS.values() for gpr in file},
    **{gpr: gpr.name for gpr in (GPRS[1][1], *(file[0] for file in GPRS.values()))},  # have short forms
    **{vec: vec.kind if vec.index < 16 else "upper " + vec.kind for file in VECTORS.values() for vec in file},
    **{register: register.kind for register in MASKS + TILES},
}
_IMMEDIATE_CLASS_EDGES = sorted(
    {1, 2}
    | {sign << bits - 1 for bits in (8, 16, 32, 64) for sign in (-1, 1)}
    | {(1 << bits) - below for bits in (8, 16, 32, 64) for below in (0, 1 << 7, 1 << 31)}
)
_CHOSEN: dict[tuple[object, ...], Form] = {}

_BYTES = [bytes([value]) for value in range(256)]
_SCALE_BITS = {1: 0x00, 2: 0x40, 4: 0x80, 8: 0xC0}
_NO_INDEX = _SIB_FOLLOWS = 4  # rsp's number, in SIB.index and in ModRM.rm
_NO_BASE = 5  # rbp's number, when mod is 0: in ModRM.rm it means rip, in SIB.base nothing
_pack_int32 = Struct("<i").pack


def select(
    mnemonic: str,
    operands: tuple[Operand, ...],
    features: frozenset[str],
    mask: Mask | None = None,
    rounding: str | None = None,
) -> Form:
    """The first form that takes these operands and needs no more than these features."""
    classes: list[object] = [mnemonic, features, mask is None, rounding]
    for operand in operands:
        if type(operand) is Mem:
            index = operand.index
            classes.append((operand.size, operand.broadcast, type(index) is Vec and _REGISTER_CLASSES[index]))
        elif isinstance(operand, int):
            classes.append(bisect_right(_IMMEDIATE_CLASS_EDGES, operand))
        else:
            classes.append(_REGISTER_CLASSES.get(operand))
    key = tuple(classes)
    form = _CHOSEN.get(key)
    if form is None:
        form = _CHOSEN[key] = _search(mnemonic, operands, features, mask, rounding)
    return form


def _search(
    mnemonic: str,
    operands: tuple[Operand, ...],
    features: frozenset[str],
    mask: Mask | None,
    rounding: str | None,
) -> Form:
    if mnemonic not in MNEMONICS:
        raise _error(mnemonic, operands, "no such instruction in the table")
    missing = []
    for form in forms_of(mnemonic):
        if form.accepts(operands, mask, rounding):
            if form.features <= features:
                return form
            missing.append(" and ".join(sorted(form.features - features)))
    if missing:
        raise _error(
            mnemonic, operands, f"needs {', or '.join(dict.fromkeys(missing))}, which the target lacks"
        )
    extras = (" with a mask" if mask else "") + (f" with rounding {rounding!r}" if rounding else "")
    raise _error(mnemonic, operands, f"no form takes these operands{extras}")


def _error(mnemonic: str, operands: tuple[Operand, ...], reason: str) -> EncodingError:
    instruction = f"{mnemonic} {', '.join(map(operand_text, operands))}"
    return EncodingError(f"{instruction.rstrip()}: {reason}")


def encode(
    form: Form,
    operands: tuple[Operand, ...],
    mask: Mask | None = None,
    zero: bool = False,
    rounding: str | None = None,
) -> bytes:
    """The bytes of a form that `select` chose for these operands.

    An address relative to a label gets a displacement of 0, for the assembler to fill in: it is the four
    bytes before the last `form.immediate_bytes`.
    """
    values: tuple[Any, ...] = operands  # the form has already checked their types
    reg = values[form.reg_at].index if form.reg_at >= 0 else form.digit
    vvvv = values[form.vvvv_at].index if form.vvvv_at >= 0 else 0
    opcode = form.opcode
    broadcast = False

    if form.rm_at >= 0:
        rm = values[form.rm_at]
        if type(rm) is Mem:
            tail, xb = _address(form, operands, rm, reg & 7)
            broadcast = rm.broadcast
        else:
            # With no index to extend, EVEX uses X as the register's fifth bit.
            tail, xb = _BYTES[0xC0 | (reg & 7) << 3 | rm.index & 7], rm.index >> 3
    elif form.opcode_at >= 0:
        number = values[form.opcode_at].index
        opcode, tail, xb = opcode[:-1], _BYTES[opcode[-1] | number & 7], number >> 3
    else:
        tail, xb = _BYTES[0xC0 | reg << 3] if form.reg_at >= 0 else b"", 0
    rxb = reg >> 1 & 4 | xb

    if form.is4_at >= 0:
        tail += _BYTES[values[form.is4_at].index << 4]
    elif count := form.immediate_bytes:
        tail += (values[-1] & (1 << 8 * count) - 1).to_bytes(count, "little")

    if form.gathers_or_scatters or form.multiplies_tiles:
        _check_distinct_registers(form, values)
        if form.evex:
            vvvv = values[form.rm_at].index.index & 16  # V' is the fifth bit of the vector of indices
    if zero or mask is not None:
        _check_masking(form, operands, mask, zero)

    if form.evex:
        if rounding is None:
            length_and_b = form.length_bits << 1 | broadcast
        else:
            length_and_b = ROUNDING_MODES.get(rounding, 0) << 1 | 1
        prefix = (
            0x62 << 24
            | (rxb << 5 | reg & 16 | form.opcode_map) << 16
            | (form.w << 7 | (vvvv & 15) << 3 | 4 | form.pp) << 8
            | (zero << 7 | length_and_b << 4 | vvvv >> 1 & 8 | (mask.index if mask else 0))
        ) ^ 0x00F07808
        code: bytes = prefix.to_bytes(4, "big") + opcode + tail
    elif form.vex:
        last = (vvvv ^ 15) << 3 | form.length_bits << 2 | form.pp
        if xb or form.w or form.opcode_map != 1:
            code = (
                b"\xc4"
                + _BYTES[(rxb ^ 7) << 5 | form.opcode_map]
                + _BYTES[form.w << 7 | last]
                + opcode
                + tail
            )
        else:
            code = b"\xc5" + _BYTES[(rxb ^ 4) << 5 | last] + opcode + tail
    elif rxb or form.w or (form.has_byte_register and _has_new_byte_register(operands)):
        code = form.legacy_prefixes + _BYTES[0x40 | form.w << 3 | rxb] + opcode + tail
    else:
        code = form.legacy_prefixes + opcode + tail
    return code


def _address(form: Form, operands: tuple[Operand, ...], memory: Mem, reg: int) -> tuple[bytes, int]:
    """ModRM, SIB and the displacement; and the prefix's X and B bits."""
    base, index, displacement, slot = memory.base, memory.index, memory.displacement, form.memory
    assert slot is not None
    if not -0x8000_0000 <= displacement <= 0x7FFF_FFFF:
        raise _error(form.mnemonic, operands, "the displacement does not fit in 32 bits")

    if index is None:
        sib, x = _NO_INDEX << 3, 0
    elif memory.scale not in _SCALE_BITS:
        raise _error(form.mnemonic, operands, "the scale must be 1, 2, 4 or 8")
    elif index is rsp or index.size < 8:
        raise _error(form.mnemonic, operands, f"{index} cannot be an index")
    else:
        sib, x = _SCALE_BITS[memory.scale] | (index.index & 7) << 3, index.index >> 2 & 2

    if base is None:
        return _BYTES[reg << 3 | _SIB_FOLLOWS] + _BYTES[sib | _NO_BASE] + _pack_int32(displacement), x
    if isinstance(base, Label):
        if index is not None or slot.needs_sib:
            raise _error(form.mnemonic, operands, "an address relative to a label cannot have an index")
        return _BYTES[reg << 3 | _NO_BASE] + bytes(4), 0
    if base.kind != "r64":
        raise _error(form.mnemonic, operands, f"{base} cannot be a base")

    low = base.index & 7
    unit = slot.broadcast_bytes if memory.broadcast else form.displacement_unit
    if displacement == 0 and low != _NO_BASE:
        mod, offset = 0x00, b""
    elif displacement % unit == 0 and -128 <= displacement // unit <= 127:
        mod, offset = 0x40, _BYTES[displacement // unit & 0xFF]
    else:
        mod, offset = 0x80, _pack_int32(displacement)
    if index is None and low != _SIB_FOLLOWS and not slot.needs_sib:
        return _BYTES[mod | reg << 3 | low] + offset, base.index >> 3
    return _BYTES[mod | reg << 3 | _SIB_FOLLOWS] + _BYTES[sib | low] + offset, x | base.index >> 3


def _has_new_byte_register(operands: tuple[Operand, ...]) -> bool:
    """Without a REX prefix, the numbers of spl, bpl, sil and dil mean ah, ch, dh and bh."""
    return any(isinstance(operand, Gpr) and operand.size == 1 and operand.index >= 4 for operand in operands)


def _check_masking(form: Form, operands: tuple[Operand, ...], mask: Mask | None, zero: bool) -> None:
    if mask is None:
        raise _error(form.mnemonic, operands, "zeroing needs a mask")
    if mask.index == 0:
        raise _error(form.mnemonic, operands, "k0 cannot be a mask: its number means no mask")
    if zero and (form.gathers_or_scatters or type(operands[0]) is not Vec):
        raise _error(form.mnemonic, operands, "it can only merge under a mask, not zero")


def _check_distinct_registers(form: Form, operands: tuple[Any, ...]) -> None:
    """Gathers and tile products can be interrupted and resumed, so the CPU refuses registers that overlap."""
    if type(operands[0]) is Mem:  # a scatter writes no vector
        return
    registers: list[Any] = [operand.index if type(operand) is Mem else operand for operand in operands]
    if len({register.index for register in registers}) < len(operands):
        raise _error(form.mnemonic, operands, "its registers must all differ")
