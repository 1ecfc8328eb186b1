"""Which form is chosen, how it reads, and what is refused."""

from __future__ import annotations

import subprocess
import sys

import numpy as np
import pytest

from jitdnn.isa.encoder import EncodingError, encode, select
from jitdnn.isa.levels import AMX, AVX2, AVX2_VNNI, AVX512, AVX512_VNNI, BASELINE
from jitdnn.isa.operands import GPRS, MASKS, TILES, VECTORS, Label, Mem, rax, rbx, rcx, rsp
from jitdnn.isa.syntax import text
from jitdnn.isa.table import forms_of
from tests.tools import assemble

xmm, ymm, zmm, k, tmm = VECTORS[16], VECTORS[32], VECTORS[64], MASKS, TILES
eax, ecx, cl = GPRS[4][0], GPRS[4][1], GPRS[1][1]
memory = Mem(rax)
constant = Mem(Label("constant"), 8)


def emit(mnemonic, *operands, level=AMX, mask=None, zero=False, rounding=None):
    """The instruction's bytes and its text."""
    form = select(mnemonic, operands, level.features, mask, rounding)
    return encode(form, operands, mask, zero, rounding), text(form, operands, mask, zero, rounding)


@pytest.mark.parametrize(
    ("operands", "options", "first_byte"),
    [
        ((ymm[0], ymm[1], ymm[2]), {}, 0xC5),
        ((ymm[0], ymm[1], ymm[15]), {}, 0xC4),
        ((ymm[0], ymm[1], memory), {}, 0xC5),
        ((ymm[0], ymm[16], ymm[2]), {}, 0x62),
        ((zmm[0], zmm[1], zmm[2]), {}, 0x62),
        ((ymm[0], ymm[1], ymm[2]), {"mask": k[1]}, 0x62),
        ((ymm[0], ymm[1], memory.to_all_lanes()), {}, 0x62),
    ],
)
def test_vex_is_chosen_unless_evex_is_needed(operands, options, first_byte):
    assert emit("vaddps", *operands, **options)[0][0] == first_byte


def test_the_target_decides_between_the_two_vnni_encodings():
    assert emit("vpdpbusd", *ymm[:3], level=AVX2_VNNI)[0][0] == 0xC4
    assert emit("vpdpbusd", *ymm[:3], level=AVX512_VNNI)[0][0] == 0x62


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        (("add", memory, 1), "add qword ptr [rax], 1"),
        (("inc", memory), "inc qword ptr [rax]"),
        (("mov", memory, -1), "mov qword ptr [rax], -1"),
        (("shl", memory, cl), "shl qword ptr [rax], cl"),
        (("lock_or", memory, 2), "lock or qword ptr [rax], 2"),
        (("mov", memory.sized(4), 1), "mov dword ptr [rax], 1"),
        (("mov", memory, ecx), "mov dword ptr [rax], ecx"),
        (("lea", rax, (rbx + rcx * 4 - 8).sized(64)), "lea rax, [rbx + rcx*4 - 8]"),
        (("vcvtneps2bf16", xmm[0], memory), "vcvtneps2bf16 xmm0, ymmword ptr [rax]"),
        (("vmovups", ymm[0], constant), "vmovups ymm0, ymmword ptr [rip + constant + 8]"),
    ],
)
def test_memory_without_a_size_takes_the_widest_that_fits(instruction, expected):
    assert emit(*instruction)[1] == expected


@pytest.mark.parametrize("mnemonic", ["add", "mov", "shl", "test"])
def test_a_remembered_choice_is_the_first_form_that_fits(mnemonic):
    powers = [0, *(2**bits for bits in (0, 7, 8, 15, 16, 31, 32, 63, 64))]
    values = sorted({high - low + step for high in powers for low in powers for step in (-1, 0, 1)})
    for target in (register for file in GPRS.values() for register in file[:3]):
        for operands in ((target, value) for value in values):
            first = next((form for form in forms_of(mnemonic) if form.accepts(operands, None, None)), None)
            if first is None:
                with pytest.raises(EncodingError):
                    select(mnemonic, operands, BASELINE.features)
            else:
                assert select(mnemonic, operands, BASELINE.features) is first


@pytest.mark.parametrize("register", [rax, rbx, GPRS[8][15]])
def test_mov_takes_any_64_bit_value(register):
    edges = [0, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**63 - 1, 2**63, 2**64 - 2**31 - 1, 2**64 - 1]
    for value in [*edges, -1, -(2**31), -(2**31) - 1, -(2**63)]:
        code, _ = emit("mov", register, value)
        assert (
            int.from_bytes(code[3:] if len(code) == 7 else code[2:], "little", signed=True) % 2**64
            == value % 2**64
        )


@pytest.mark.parametrize(
    "instruction",
    [
        ("lea", rax, constant),
        ("cmp", constant, 1000),
        ("mov", constant.sized(2), 1),
        ("vblendvps", ymm[0], ymm[1], constant, ymm[2]),
        ("vpternlogd", zmm[0], zmm[1], constant.to_all_lanes(), 0x96),
    ],
)
def test_a_labels_displacement_lies_just_before_the_immediate(instruction):
    code, line = emit(*instruction)
    end = len(code) - select(instruction[0], instruction[1:], AMX.features).immediate_bytes
    assert code[end - 4 : end] == bytes(4)
    assert assemble(f"{line}\nconstant:") == code[: end - 4] + (8).to_bytes(4, "little") + code[end:]


@pytest.mark.parametrize(
    ("instruction", "level", "missing"),
    [
        (("vaddps", *ymm[:3]), BASELINE, "needs avx,"),
        (("vaddps", *zmm[:3]), AVX2, "needs avx512f,"),
        (("vaddps", *ymm[14:17]), AVX2, "needs avx512f and avx512vl,"),
        (("vpdpbusd", *ymm[:3]), AVX512, "needs avx_vnni, or avx512_vnni,"),
        (("vfmadd231ph", *zmm[:3]), AVX512, "needs avx512_fp16,"),
        (("tilezero", tmm[0]), AVX512, "needs amx_tile,"),
    ],
)
def test_a_missing_feature_is_named(instruction, level, missing):
    emit(*instruction)  # a choice remembered for one target must not serve another
    with pytest.raises(EncodingError, match=f"^{instruction[0]} .*{missing}"):
        emit(*instruction, level=level)


@pytest.mark.parametrize(
    ("instruction", "options", "reason"),
    [
        (("vaddqs", *ymm[:3]), {}, "no such instruction"),
        (("vaddps", *ymm[:2]), {}, "no form"),
        (("vaddps", ymm[0], ymm[1], zmm[2]), {}, "no form"),
        (("vaddps", ymm[0], ymm[1], memory.sized(16)), {}, "no form"),
        (("vpand", *ymm[14:17]), {}, "no form"),
        (("vmovups", zmm[0], memory.to_all_lanes()), {}, "no form"),
        (("vmovups", zmm[0], Mem(rax, 0, zmm[1])), {}, "no form"),
        (("add", rax, ecx), {}, "no form"),
        (("add", rax, 2**31), {}, "no form"),
        (("add", eax, 2**32), {}, "no form"),
        (("mov", rax, 2**64), {}, "no form"),
        (("mov", rax, -(2**63) - 1), {}, "no form"),
        (("mov", memory, 2**31), {}, "no form"),
        (("mov", rax, Label("constant")), {}, "no form"),
        (("shl", rax, np.int64(1)), {}, "no form"),
        (("shl", rax, GPRS[1][3]), {}, "no form"),
        (("vpshufd", xmm[0], xmm[1], 256), {}, "no form"),
        (("add", rax, rbx), {"mask": k[1]}, "with a mask"),
        (("vmovntps", memory, zmm[0]), {"mask": k[1]}, "with a mask"),
        (("vaddps", *ymm[:3]), {"rounding": "rz"}, "with rounding 'rz'"),
        (("vaddps", zmm[0], zmm[1], memory), {"rounding": "rz"}, "with rounding"),
        (("vaddps", *zmm[:3]), {"rounding": "sae"}, "with rounding"),
        (("vminps", *zmm[:3]), {"rounding": "rn"}, "with rounding"),
        (("vaddps", *zmm[:3]), {"mask": k[0]}, "k0 cannot"),
        (("vaddps", *zmm[:3]), {"zero": True}, "zeroing needs a mask"),
        (("vmovups", memory, zmm[0]), {"mask": k[1], "zero": True}, "only merge"),
        (("vptestmd", k[2], zmm[0], zmm[1]), {"mask": k[1], "zero": True}, "only merge"),
        (("mov", rax, rbx + 2**31), {}, "32 bits"),
        (("mov", rax, rbx - 2**31 - 1), {}, "32 bits"),
        (("mov", rax, rbx + rcx * 3), {}, "scale"),
        (("mov", rax, rbx + rsp), {}, "rsp cannot be an index"),
        (("mov", rax, rbx + ecx), {}, "ecx cannot be an index"),
        (("mov", rax, ecx + 4), {}, "ecx cannot be a base"),
        (("mov", rax, Mem(Label("constant"), 0, rcx)), {}, "label"),
        (("tileloadd", tmm[0], constant), {}, "label"),
        (("tdpbssd", tmm[0], tmm[1], tmm[1]), {}, "must all differ"),
        (("vgatherdps", zmm[0], Mem(rax, 0, zmm[1])), {}, "no form"),
        (("vgatherdps", zmm[0], rax + rbx), {"mask": k[1]}, "no form"),
        (("vgatherdps", zmm[0], Mem(rax, 0, zmm[1])), {"mask": k[1], "zero": True}, "only merge"),
        (("vgatherdpd", zmm[1], Mem(rax, 0, ymm[1])), {"mask": k[1]}, "must all differ"),
        (("vgatherdps", ymm[0], Mem(rax, 0, ymm[1]), ymm[0]), {}, "must all differ"),
    ],
)
def test_what_the_cpu_would_refuse_or_misread_is_an_error(instruction, options, reason):
    with pytest.raises(EncodingError, match=f"^{instruction[0]} .*: .*{reason}"):
        emit(*instruction, **options)


def test_importing_the_encoder_parses_no_row():
    script = "from jitdnn.isa import encoder, table; assert not table._FORMS"
    subprocess.run([sys.executable, "-c", script], check=True)
