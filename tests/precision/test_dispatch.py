"""Which instruction multiplies, what `explain` says of the others, and the rules for 2-D blocks."""

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.api import cpu
from jitdnn.isa.blocks import TILE_LOAD, rule, rules_for
from jitdnn.isa.levels import AMX, AVX2, AVX512_FP16
from jitdnn.ops import precision
from tests.precision.pairings import placeholders, plan_of
from tests.runtime.test_detection import virtual_machine
from tests.tools import run_python

pytestmark = pytest.mark.usefixtures("no_half_tiles")

RELAXED = {"accumulation": "relaxed"}


def uses(plan, mnemonic):
    return f"unit: {mnemonic} " in plan.explain() and f"{mnemonic} " in plan.asm()


@pytest.mark.parametrize(
    ("level", "for_bf16", "for_relaxed_f16", "for_bytes"),
    [
        ("avx2", "vfmadd231ps", "vfmadd231ps", "vpmaddwd"),
        ("avx2_vnni", "vfmadd231ps", "vfmadd231ps", "vpdpbusd"),
        ("avx512", "vfmadd231ps", "vfmadd231ps", "vpmaddwd"),
        ("avx512_vnni", "vfmadd231ps", "vfmadd231ps", "vpdpbusd"),
        ("avx512_bf16", "vdpbf16ps", "vfmadd231ps", "vpdpbusd"),
        ("avx512_fp16", "vdpbf16ps", "vfmadd231ph", "vpdpbusd"),
        ("amx", "tdpbf16ps", "vfmadd231ph", "tdpbusd"),
    ],
)
def test_each_level_multiplies_with_its_best(level, for_bf16, for_relaxed_f16, for_bytes):
    assert uses(plan_of("bf16:bf16", isa=level), for_bf16)
    assert uses(plan_of("f16:f16", isa=level, **RELAXED), for_relaxed_f16)
    assert uses(plan_of("f16:f16", isa=level), "vfmadd231ps")
    assert uses(plan_of("u8:s8", isa=level), for_bytes)


@pytest.mark.parametrize(
    ("pairing", "given", "remedy", "mnemonic"),
    [
        ("f16:f16", {"isa": "avx512_fp16"}, RELAXED, "vfmadd231ph"),
        ("f16:f16", {"isa": "avx512"}, {"isa": "avx512_fp16", **RELAXED}, "vfmadd231ph"),
        ("f32:f32", {"isa": "avx512_fp16"}, {"fpmath": "f16", **RELAXED}, "vfmadd231ph"),
        ("f32:f16", {"isa": "amx", "fpmath": "strict", **RELAXED}, {"fpmath": "f16"}, "vfmadd231ph"),
        ("f32:f32", {"isa": "avx512_bf16"}, {"fpmath": "bf16"}, "vdpbf16ps"),
        ("f32:bf16", {"isa": "amx"}, {"fpmath": "bf16"}, "tdpbf16ps"),
        ("bf16:bf16", {"isa": "avx512_bf16"}, {"isa": "amx"}, "tdpbf16ps"),
        ("s8:s8", {"isa": "avx2"}, {"isa": "avx2_vnni"}, "vpdpbusd"),
        ("s8:s8", {"isa": "avx512"}, {"isa": "avx512_vnni"}, "vpdpbusd"),
    ],
)
def test_the_remedy_that_explain_gives_works(pairing, given, remedy, mnemonic):
    (line,) = (line for line in plan_of(pairing, **given).explain().splitlines() if f"({mnemonic})" in line)
    assert all(f'{name}="{value}"' in line for name, value in remedy.items())
    assert uses(plan_of(pairing, **given | remedy), mnemonic)


def test_one_row_needs_packed_weights_for_the_fp16_fma():
    a, b = placeholders("f16:f16", 1)
    options = {"isa": "avx512_fp16", **RELAXED}
    assert "Matmul(b=b) packs it once" in jd.plan(jd.matmul, a, b, **options).explain()
    assert uses(jd.plan(jd.Matmul(b=b, **options), a), "vfmadd231ph")


def test_half_weights_stay_narrow_under_float32_activations():
    a, b = placeholders("f32:f16", 1)
    assert "b: packed once, as float16\n" in jd.plan(jd.Matmul(b=b, isa="avx2"), a).explain()


@pytest.mark.parametrize(("shape", "reason"), [((256, 256, 2), "mostly empty"), ((8, 16, 16), "set up")])
def test_a_product_too_small_for_tiles_takes_vectors(shape, reason):
    plan = plan_of("bf16:bf16", *shape, isa="amx")
    assert "tmm" not in plan.asm()
    assert reason in plan.explain()


def test_without_linuxs_permission_the_vectors_run_and_explain_says_why(monkeypatch):
    refused = virtual_machine(tiles=False)
    for module in (cpu, precision):
        monkeypatch.setattr(module, "machine", lambda: refused)
    plan = plan_of("u8:s8")
    assert plan.isa == "avx512_fp16" and uses(plan, "vpdpbusd")
    assert "refused permission" in plan.explain()
    with pytest.raises(jd.UnsupportedIsaError, match="refused permission"):
        refused.require(AMX)


def test_the_dispatch_log_says_what_explain_does():
    done = run_python(
        """
        import numpy as np, jitdnn as jd
        half = np.ones((64, 64), np.float16)
        print(jd.plan(jd.matmul, half, half, isa="avx512_fp16").explain())
        """,
        JITDNN_VERBOSE="dispatch",
    )
    assert done.stderr == f"jitdnn dispatch: {done.stdout}"
    assert "sums in float32" in done.stderr and 'accumulation="relaxed" would use it' in done.stderr


@pytest.mark.parametrize(
    ("a", "reason"),
    [
        (np.zeros((256, 512), np.uint8)[:, ::2], TILE_LOAD.refusal(256, 1, 2)),
        (np.zeros((256, 256), np.uint8)[:, :250], TILE_LOAD.refusal(250, 1, 1)),
        (np.zeros((256, 260), np.uint8)[:, :256], TILE_LOAD.slowdown(260)),
    ],
    ids=["stride", "width", "pitch"],
)
def test_explain_quotes_the_block_rule_that_made_it_copy(a, reason):
    dense = jd.Matmul(b=np.zeros((a.shape[1], 512), np.int8), isa="amx")
    assert f"since {reason}\n" in jd.plan(dense, a).explain() + "\n"
    assert "tile load" in reason


def test_block_rules():
    assert TILE_LOAD.refusal(64, 2, 2) is TILE_LOAD.slowdown(128) is None
    assert TILE_LOAD.refusal(12, 2, 2, width=24) is None
    assert rule(AVX2, "vector load").refusal(3, 4, 4) is None  # a vector can be partly loaded
    assert "8 bytes apart" in rule(AVX2, "vector load").refusal(3, 4, 8)
    assert TILE_LOAD in rules_for(AMX) and TILE_LOAD not in rules_for(AVX512_FP16)
