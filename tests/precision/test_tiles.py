"""AMX: each path through its kernel, its opcodes, its configuration, and its float16 form."""

import re
import struct

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.isa.assembler import Assembler
from jitdnn.isa.levels import AMX, AMX_FP16
from jitdnn.ops import run
from tests.levels import on_levels
from tests.matmul.products import assert_same, integers, product
from tests.memory import poisoned
from tests.precision.pairings import check_both_ways, operands, plan_of
from tests.runtime.test_detection import virtual_machine
from tests.tools import assemble

pytestmark = on_levels("amx")

both_kinds = pytest.mark.parametrize("pairing", ["bf16:bf16", "u8:s8"])


def multipliers(plan):
    return set(re.findall(r"\b(?:tdp|vdp|vpdp)\w+", plan.asm()))


def check_tiles(*arguments, **options):
    plans = check_both_ways(*arguments, **options)
    assert all("_tiles_" in plan.impl for plan in plans)
    return plans


@pytest.mark.parametrize(
    ("pairing", "mnemonic"),
    [
        ("s8:s8", "tdpbssd"),
        ("s8:u8", "tdpbsud"),
        ("u8:s8", "tdpbusd"),
        ("u8:u8", "tdpbuud"),
        ("bf16:bf16", "tdpbf16ps"),
    ],
)
def test_each_pairing_has_its_opcode(pairing, mnemonic):
    """Bochs reads every byte as unsigned, so its results cannot show this."""
    plan = plan_of(pairing, isa="amx")
    assert multipliers(plan) == {mnemonic}
    assert assemble(plan.asm()) == plan.code


def test_a_mirrored_product_swaps_the_signs():
    a, b, out = np.zeros((256, 256), "u1").T, np.zeros((256, 256), "i1").T, np.zeros((256, 256), "i4").T
    plan = jd.plan(jd.matmul, a, b, out=out, isa="amx")
    assert "(b.T @ a.T).T" in plan.explain()
    assert multipliers(plan) == {"tdpbsud"}


@both_kinds
@pytest.mark.parametrize(
    ("k", "how"), [(128, "a: read in place"), (130, "a: copied"), (24, "a: read in place")]
)
def test_a_is_read_in_place_or_staged(isa, rng, pairing, k, how):
    plans = check_tiles(*operands(rng, pairing, 64, k, 47, isa), isa=isa)
    assert all(how in plan.explain() for plan in plans)


@both_kinds
@pytest.mark.parametrize("m", [5, 16, 17, 33, 49, 97, 113, 128])
def test_rows_left_over(isa, rng, pairing, m):
    check_tiles(*operands(rng, pairing, m, 128, 35, isa), isa=isa)


@both_kinds
@pytest.mark.parametrize("n", [4, 15, 16, 17, 32, 49])
def test_columns_left_over(isa, rng, pairing, n):
    check_tiles(*operands(rng, pairing, 33, 64, n, isa), isa=isa)


@both_kinds
@pytest.mark.parametrize("k", [1024, 1031])
def test_k_and_n_cut_into_blocks(isa, rng, small_caches, pairing, k):
    a, b = operands(rng, pairing, 67, k, 230, isa)
    bias = integers(rng, 230, np.int32)
    for plan in check_tiles(a, b, product(a, b) + bias, bias=bias, isa=isa):
        depth, width = map(int, re.findall(r"blocks: (\d+) of K x (\d+)", plan.explain())[0])
        assert depth < k and width < 230


@both_kinds
@pytest.mark.parametrize("shape", [(64, 32, 64), (70, 200, 75), (101, 1100, 33)], ids=str)
def test_a_tile_is_finished_during_the_next(isa, rng, pairing, shape):
    m, _, n = shape
    a, b = operands(rng, pairing, *shape, isa)
    bias, total = integers(rng, n, np.int32), integers(rng, (m, n))
    dense = jd.Matmul(b=b, bias=bias, post_ops=["relu", "add"], isa=isa)
    expected = np.maximum(product(a, b) + bias, 0).astype(np.float32) + total
    assert "of the tile before" in jd.plan(dense, a, post_args=[total], out=total).asm()
    assert_same(dense(a, post_args=[total], out=total), expected)


def test_each_matrix_of_a_batch_is_finished(isa, rng):
    a, b = integers(rng, (3, 64, 40), jd.bfloat16), integers(rng, (3, 40, 64), jd.bfloat16)
    plans = check_tiles(a, b, product(a, b).astype(jd.bfloat16), dtype=jd.bfloat16, isa=isa)
    assert all("of the tile before" in plan.asm() for plan in plans)


@both_kinds
def test_one_packing_serves_the_tiles_and_the_vectors(isa, rng, pairing):
    a, b = operands(rng, pairing, 40, 70, 37, isa)
    dense = jd.Matmul(b=b, isa=isa, dtype=np.float32)
    for rows, uses_tiles in ((1, False), (40, True)):
        assert ("_tiles_" in jd.plan(dense, a[:rows]).impl) == uses_tiles
        assert_same(dense(a[:rows]), product(a[:rows], b))


@pytest.mark.emulated
@both_kinds
def test_a_foreign_configuration_is_replaced_and_the_tiles_are_released(
    isa, guest, monkeypatch, rng, pairing
):
    asm = Assembler(AMX, "another library")
    asm.ldtilecfg(asm.constant(struct.pack("<B15x8H16x8B8x", 1, *[4] * 8, *[1] * 8)))
    foreign = asm.finish().code
    a, b = operands(rng, pairing, 33, 64, 33, isa)
    b = abs(b // 2)  # this runs on Bochs even where the host has AMX

    def launch(plan, buffers):
        tasks = [task for share in plan._launches[0].shares for task in share]
        assert guest.run(foreign).holds_tiles
        assert not guest.run(plan.code, buffers, tasks).holds_tiles

    monkeypatch.setattr(run, "launch", launch)
    assert_same(jd.matmul(a, b, out=poisoned((33, 33), np.float32), isa=isa), product(a, b))


@pytest.mark.parametrize(
    ("pairing", "fpmath"), [("f16:f16", "strict"), ("f32:f32", "f16"), ("f32:f16", "f16")]
)
@pytest.mark.parametrize("shape", [(64, 64, 64), (35, 71, 37)], ids=str)
def test_float16_tiles(isa, half_tiles, rng, pairing, fpmath, shape):
    a, b = operands(rng, pairing, *shape, isa)
    a[0], b[:, 0] = 1025, 2047  # too fine for bfloat16, and their product too large for float16
    a[0, 4:] = 0
    for plan in check_tiles(a, b, isa=isa, fpmath=fpmath):
        assert multipliers(plan) == {"tdpfp16ps"}


def test_float16_tiles_are_used_only_where_cpuid_lists_them(no_half_tiles):
    without = {(7, 1): (0xFFFF_FFFF & ~(1 << 21), 0, 0, 0)}
    assert virtual_machine().fullest(AMX) is AMX_FP16
    assert virtual_machine(leaves=without).fullest(AMX) is AMX
    assert virtual_machine(tiles=False).fullest(AMX) is AMX
    assert not multipliers(plan_of("f16:f16", isa="amx"))
