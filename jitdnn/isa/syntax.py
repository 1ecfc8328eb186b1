"""Instructions as text, in the Intel syntax of GNU as, which assembles it to the encoder's very bytes."""

from __future__ import annotations

from .forms import Form, Slot
from .operands import Label, Mask, Mem, Operand, Vec
from .table import forms_of

_SIZE_NAMES = {1: "byte", 2: "word", 4: "dword", 8: "qword", 16: "xmmword", 32: "ymmword", 64: "zmmword"}


def text(
    form: Form,
    operands: tuple[Operand, ...],
    mask: Mask | None = None,
    zero: bool = False,
    rounding: str | None = None,
) -> str:
    """One line for `.intel_syntax noprefix`."""
    words = []
    for slot, operand in zip(form.slots, operands, strict=True):
        if isinstance(operand, Mem):
            words.append(_memory_text(form, slot, operand))
        elif isinstance(operand, int) and slot.extended_bytes == 1:
            words.append(_number(operand & 0xFF))
        else:
            words.append(operand_text(operand))
    if mask is not None:
        words[0] += f"{{{mask}}}{{z}}" if zero else f"{{{mask}}}"
    if rounding is not None:
        words[-2 if form.immediate_bytes else -1] += "{sae}" if rounding == "sae" else f"{{{rounding}-sae}}"
    name = "movabs" if form.immediate_bytes == 8 else form.mnemonic.replace("lock_", "lock ")
    return f"{_pseudo_prefix(form, operands, mask, rounding)}{name} {', '.join(words)}".rstrip()


def operand_text(operand: Operand) -> str:
    if isinstance(operand, Mem):
        size = f"{_SIZE_NAMES.get(operand.size, operand.size)} ptr " if operand.size else ""
        return f"{size}[{_address(operand)}]{'{broadcast}' if operand.broadcast else ''}"
    return _number(operand) if isinstance(operand, int) else repr(operand)


def _memory_text(form: Form, slot: Slot, memory: Mem) -> str:
    size = slot.memory_bytes or 0
    if memory.broadcast:
        word = operand_text(memory.sized(slot.broadcast_bytes)) + f"{{1to{size // slot.broadcast_bytes}}}"
    else:
        word = operand_text(memory.sized(size))
    is_absolute = memory.base is None and memory.index is None
    # Before a brace, GNU as takes a bare [1234] for an immediate.
    return word.replace("[", "ds:[") if is_absolute and form.evex else word


def _number(value: int) -> str:
    """Counts and offsets read best in decimal, and large values, mostly bit patterns, in hexadecimal."""
    return f"{value:d}" if abs(value) < 0x7F00 else hex(value)


def _address(memory: Mem) -> str:
    terms = []
    if memory.base is not None:
        terms.append(f"rip + {memory.base}" if isinstance(memory.base, Label) else memory.base.name)
    if memory.index is not None:
        terms.append(memory.index.name if terms and memory.scale == 1 else f"{memory.index}*{memory.scale}")
    if memory.displacement or not terms:
        terms.append(f"{memory.displacement:d}")
    return " + ".join(terms).replace("+ -", "- ")


def _pseudo_prefix(form: Form, operands: tuple[Operand, ...], mask: Mask | None, rounding: str | None) -> str:
    """What holds GNU as to this form, where it would choose another."""
    if "avx_vnni" in form.features:  # the EVEX form came first, and is the default
        return "{vex} "
    if form.evex and "avx512_vnni" not in form.features:
        has_vex = any(
            other.vex and other.accepts(operands, mask, rounding) for other in forms_of(form.mnemonic)
        )
        return "{evex} " if has_vex else ""
    if form.vex and _shorter_as_a_store(form, operands):
        return "{load} "
    return ""


def _shorter_as_a_store(form: Form, operands: tuple[Operand, ...]) -> bool:
    """Two-byte VEX extends reg but not rm, so GNU as turns a move around when only its source needs that."""
    if not form.mnemonic.startswith("vmov") or form.opcode not in (b"\x10", b"\x28", b"\x6f", b"\x7e"):
        return False
    target, source = operands[0], operands[-1]
    return isinstance(target, Vec) and isinstance(source, Vec) and target.index < 8 <= source.index
