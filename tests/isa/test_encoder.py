"""Every form in the table, against three independent oracles: GNU as, iced-x86 and PeachPy."""

from __future__ import annotations

import json
import os
import subprocess
from pathlib import Path

import iced_x86
import pytest

from jitdnn.isa import levels, table
from jitdnn.isa.forms import Form
from jitdnn.isa.operands import Mask, Mem, Operand, Register, rax
from tests.isa.samples import Sample, all_forms, samples_of
from tests.tools import assemble, require

SYSTEM_PYTHON = "/usr/bin/python3"


@pytest.fixture(scope="module")
def samples() -> list[Sample]:
    return [sample for form in all_forms() for sample in samples_of(form)]


def assert_none(faults: list[str]) -> None:
    assert not faults, f"{len(faults)} faults, among them:\n" + "\n".join(faults[:: len(faults) // 30 + 1])


def test_every_form_is_sampled(samples):
    assert {sample.form for sample in samples} == set(all_forms())
    assert {sample.form.mnemonic for sample in samples} == table.MNEMONICS


def test_the_table_and_the_levels_name_the_same_features():
    assert {feature for form in all_forms() for feature in form.features} == levels.AMX_FP16.features


def test_gnu_as_makes_the_same_bytes_of_the_text(samples):
    # No instruction is over 15 bytes. With 16 each, one wrong length does not displace all the rest.
    theirs = assemble("\n".join(f"{sample.text}; .balign 16, 0xCC" for sample in samples))
    assert len(theirs) == 16 * len(samples)
    assert_none(
        [
            f"{sample.text}: ours {sample.code.hex()}, GNU as {theirs[start : start + 16].hex()}"
            for start, sample in zip(range(0, len(theirs), 16), samples, strict=True)
            if theirs[start : start + 16] != sample.code.ljust(16, b"\xcc")
        ]
    )


def names_in(enumeration) -> dict[int, str]:
    return {value: name.lower() for name, value in vars(enumeration).items() if name.isupper()}


ICED_MNEMONICS = names_in(iced_x86.Mnemonic)
ICED_FEATURES = names_in(iced_x86.CpuidFeature)
ICED_KINDS = names_in(iced_x86.OpKind)
ICED_REGISTERS = {
    value: name.removesuffix("l") + "b" if name[0] == "r" and name[-1] == "l" else name  # its r8l is r8b
    for value, name in names_in(iced_x86.Register).items()
} | {iced_x86.Register.NONE: None}
ICED_ROUNDINGS = [None, "rn", "rd", "ru", "rz"]
# What every x86-64 CPU has; then xgetbv, which runs only after a test of OSXSAVE; then a mere hint.
ASSUMED_FEATURES = {
    *("intel8086", "intel186", "intel286", "intel386", "intel486", "x64", "sse", "sse2"),
    *("cmov", "cpuid", "pause", "syscall", "tsc", "xsave", "prefetchw"),
}


def decode(code: bytes) -> iced_x86.Instruction:
    return iced_x86.Decoder(64, code).decode()


def iced_operand(instruction: iced_x86.Instruction, position: int) -> object:
    kind = ICED_KINDS[instruction.op_kind(position)]
    if kind == "register":
        return ICED_REGISTERS[instruction.op_register(position)]
    if kind == "memory":
        return (
            ICED_REGISTERS[instruction.memory_base],
            ICED_REGISTERS[instruction.memory_index],
            instruction.memory_index_scale,
            instruction.memory_displacement % 2**64,
            instruction.is_broadcast,
        )
    bits = int(kind.removeprefix("immediate").rpartition("to")[2])  # immediate8, or immediate8to32
    return instruction.immediate(position) % 2**bits


def our_operand(operand: Operand, immediate_bytes: int) -> object:
    if isinstance(operand, Register):
        return operand.name
    if isinstance(operand, Mem):
        base, index = (register and register.name for register in (operand.base, operand.index))
        return base, index, operand.scale, operand.displacement % 2**64, operand.broadcast
    return operand % 2 ** (8 * immediate_bytes)


def without_aliases(mnemonic: str) -> tuple[str, int | None]:
    for stem in ("cmov", "set"):
        if mnemonic.startswith(stem):
            return stem, table.CONDITIONS[mnemonic.removeprefix(stem)]
    return mnemonic, None


def meaning_to_iced(code: bytes) -> tuple:
    instruction = decode(code)
    return (
        instruction.len,
        without_aliases("lock_" * instruction.has_lock_prefix + ICED_MNEMONICS[instruction.mnemonic]),
        [iced_operand(instruction, position) for position in range(instruction.op_count)],
        ICED_REGISTERS[instruction.op_mask],
        instruction.zeroing_masking,
        "sae" if instruction.suppress_all_exceptions else ICED_ROUNDINGS[instruction.rounding_control],
    )


def meaning_to_us(sample: Sample) -> tuple:
    form, operands, mask, zero, rounding = sample
    mnemonic = form.mnemonic
    values = [
        our_operand(value, slot.extended_bytes or 1) for slot, value in zip(form.slots, operands, strict=True)
    ]
    if mnemonic == "xchg" and values in (["rax", "rax"], ["ax", "ax"]):
        mnemonic, values = "nop", []
    elif mnemonic == "xchg" and (form.opcode_at == 1 or form.rm_at == 1):  # iced has one order of the two
        values.reverse()
    return len(sample.code), without_aliases(mnemonic), values, mask and mask.name, zero, rounding


def test_iced_decodes_the_same_instruction(samples):
    meanings = [(sample, meaning_to_us(sample), meaning_to_iced(sample.code)) for sample in samples]
    assert_none(
        [f"{sample.text}: {ours} but {theirs}" for sample, ours, theirs in meanings if ours != theirs]
    )


def test_iced_agrees_on_the_features(samples):
    """Every AVX-512 extension implies avx512f; only for BF16 does iced spell that out."""
    needs = {
        (sample.form, frozenset(ICED_FEATURES[feature] for feature in decode(sample.code).cpuid_features()))
        for sample in samples
    }
    assert_none(
        [
            f"{form}: ours {set(form.features)}, iced {set(theirs)}"
            for form, theirs in needs
            if form.features
            != theirs - ASSUMED_FEATURES - ({"avx512f"} if "avx512_bf16" in theirs else set())
        ]
    )


def test_iced_agrees_on_what_evex_forms_allow(samples):
    """The samples use only what a row allows, so they could not show that it allows too little."""
    faults = []
    for form, sample in {s.form: s for s in samples if s.form.evex and s.rounding is None}.items():
        theirs = decode(sample.code).op_code()
        ours = (
            form.maskable,
            bool(form.memory.broadcast_bytes),
            "rn" in form.roundings,
            "sae" in form.roundings,
        )
        if ours != (
            theirs.can_use_op_mask_register,
            theirs.can_broadcast,
            theirs.can_use_rounding_control and form.mnemonic != "vcvtdq2pd",  # exact, so it ignores one
            theirs.can_suppress_all_exceptions,
        ):
            faults.append(
                f"{form}: mask, broadcast, rounding, sae are {ours} for {theirs.instruction_string}"
            )
    assert_none(faults)


def for_peachpy(form: Form, operand: Operand) -> object:
    if not isinstance(operand, Mem):
        return operand if isinstance(operand, int) else operand.name
    element = form.memory.broadcast_bytes
    return {
        "base": operand.base and operand.base.name,
        "index": operand.index and operand.index.name,
        "scale": operand.scale,
        "displacement": operand.displacement,
        "size": element if operand.broadcast else operand.size,
        "lanes": form.memory.memory_bytes // element if operand.broadcast else None,
    }


def peachpy_encodings(samples: list[Sample]) -> list[list[str]]:
    probe = [SYSTEM_PYTHON, "-I", "-c", "import peachpy.x86_64"]
    found = os.name == "posix" and os.path.exists(SYSTEM_PYTHON)
    found = found and subprocess.run(probe, capture_output=True).returncode == 0
    require(found, "python3-peachpy")
    request = [
        (form.mnemonic, [for_peachpy(form, operand) for operand in operands], mask and mask.name, zero)
        for form, operands, mask, zero, _ in samples
    ]
    script = Path(__file__).with_name("peachpy_encodings.py")
    done = subprocess.run(
        [SYSTEM_PYTHON, "-I", script], input=json.dumps(request), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def trips_peachpy(sample: Sample) -> bool:
    """Where PeachPy 0.2 differs from the two other oracles."""
    form, operands, mask, _, rounding = sample
    if rounding is not None:  # it refuses its own rounding operands
        return True
    if form.evex and mask is None and isinstance(operands[0], Mask):  # it makes the result its own mask
        return True
    if form.mnemonic == "vmovntps" and "avx512vl" in form.features:  # it adds vmovntpd's prefix
        return True
    if form.mnemonic == "xchg" and operands == (rax, rax):  # it keeps a REX.W that does nothing
        return True
    for slot, operand in zip(form.slots, operands, strict=True):
        if isinstance(operand, Mem) and operand.broadcast and 1 < abs(operand.displacement) < 2**30:
            return True  # it scales the displacement by the vector's size and not the element's
        if isinstance(operand, int) and slot.extended_bytes > slot.immediate_bytes and operand >= 2**15:
            return True  # it does not always see that 0xFFFFFFFF is -1
    return False


def with_length_cleared(encodings: list[str], form: Form) -> list[str]:
    """The CPU ignores a scalar's vector length. We write 0 there, and PeachPy sometimes 2."""
    if not (form.evex and form.size == 16 and "avx512vl" not in form.features):
        return []
    return [f"{code[:6]}{int(code[6:8], 16) & 0x9F:02x}{code[8:]}" for code in encodings]


def test_peachpy_has_the_same_encoding(samples):
    samples = [sample for sample in samples if not trips_peachpy(sample)]
    compared, faults = set(), []
    for sample, theirs in zip(samples, peachpy_encodings(samples), strict=True):
        if any(
            code.startswith("62") == sample.form.evex for code in theirs
        ):  # it has no {evex} to insist with
            compared.add(sample.form)
            if sample.code.hex() not in theirs + with_length_cleared(theirs, sample.form):
                faults.append(f"{sample.text}: ours {sample.code.hex()}, PeachPy {theirs}")
    assert_none(faults)
    assert len(compared) >= 2000
