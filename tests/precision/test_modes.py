"""`accumulation="relaxed"` and `fpmath`: what they permit, and that nothing else does."""

import numpy as np
import pytest

import jitdnn as jd
from tests.levels import on_levels
from tests.matmul.products import assert_same, ones, product
from tests.precision.pairings import check_both_ways, operands, placeholders, plan_of, types_of

RUN = 32  # these two are in docs/precision.md
SAFE_PRODUCT = 2000

RELAXED = {"accumulation": "relaxed"}
half_fma = on_levels("avx512_fp16")


@half_fma
@pytest.mark.parametrize("pairing", ["f16:f16", "f32:f32", "f32:f16", "f16:f32"])
@pytest.mark.parametrize(
    "shape", [(13, 2 * RUN + 3, 70), (5, 6 * RUN + 1, 17), (9, 301, 3), (4, 2, 1)], ids=str
)
def test_relaxed_tails(isa, rng, pairing, shape):
    plans = check_both_ways(*operands(rng, pairing, *shape, isa), isa=isa, fpmath="f16", **RELAXED)
    assert all("vfmadd231ph" in plan.asm() for plan in plans)


@half_fma
def test_relaxed_sums_where_k_is_cut(isa, rng, small_caches):
    plans = check_both_ways(*operands(rng, "f16:f16", 13, 5003, 66, isa), isa=isa, **RELAXED)
    assert all("vfmadd231ph" in plan.asm() and "blocks: 5003" not in plan.explain() for plan in plans)


@half_fma
@pytest.mark.parametrize("k", [64, 1000, 16000])
@pytest.mark.parametrize("n", [2, 16])
def test_the_relaxed_error_is_bounded_whatever_k_is(isa, rng, k, n):
    a, b = (rng.uniform(0.5, 1, shape).astype(np.float16) for shape in ((4, k), (k, n)))  # nothing cancels
    error = abs(jd.matmul(a, b, dtype=np.float32, isa=isa, **RELAXED) / product(a, b) - 1).max()
    assert 2**-20 < error < RUN * 2**-11


@half_fma
def test_rounding_one_way_throughout_stays_inside_the_bound(isa):
    a, b = ones(4, 2 * RUN, dtype="f2"), np.full((2 * RUN, 16), 2.0**-11, "f2")
    b[:8] = 1  # each later product is at most half an ulp of its lane's sum, and is lost
    result = jd.matmul(a, b, dtype=np.float32, isa=isa, **RELAXED)
    assert (result == 8).all()
    assert (product(a, b) - result < RUN * 2**-11 * product(a, b)).all()


@half_fma
def test_only_a_run_can_overflow(isa):
    def total(value, **options):
        a, b = ones(4, 1024, dtype="f2"), np.full((1024, 16), value, "f2")
        return jd.matmul(a, b, dtype=np.float32, isa=isa, **options)

    np.testing.assert_allclose(total(SAFE_PRODUCT, **RELAXED), 1024 * SAFE_PRODUCT, RUN * 2**-11)
    assert np.isposinf(total(2**16 / RUN, **RELAXED)).all()
    assert (total(2**16 / RUN) == 2**26 / RUN).all()


def test_the_defaults_narrow_nothing(isa):
    fine = np.full((20, 64), 1 + 2.0**-12, np.float32)
    for dtype in (np.float32, np.float16, jd.bfloat16):
        assert_same(jd.matmul(fine, ones(64, 20, dtype=dtype), isa=isa), np.full((20, 20), 64 + 2.0**-6))


@pytest.mark.parametrize(
    ("isa", "fpmath", "bits"),
    [
        pytest.param(level, fpmath, bits, marks=[pytest.mark.emulated] * (level not in jd.cpu().isas))
        for level, fpmath, bits in [
            ("avx512_bf16", "bf16", 8),
            ("avx512_bf16", "any", 8),
            ("avx512_fp16", "f16", 11),
            ("amx", "bf16", 8),
            ("amx", "any", 8),
        ]
    ],
    indirect=["isa"],
)
def test_fpmath_rounds_each_operand_to_nearest_even(isa, rng, fpmath, bits):
    steps = rng.integers(0, 16, (37, 37))
    fine = (1 + steps / 4 * 2.0 ** (1 - bits)).astype(np.float32)
    rounded = 1 + np.rint(steps / 4) * 2.0 ** (1 - bits)
    identity = np.eye(37, dtype=np.float32)
    check_both_ways(fine, identity, rounded, isa=isa, fpmath=fpmath, **RELAXED)
    check_both_ways(identity, fine, rounded, isa=isa, fpmath=fpmath, **RELAXED)


@pytest.mark.parametrize("pairing", ["f64:f64", "f64:f16", "f16:bf16", "u8:s8"])
def test_the_modes_leave_other_pairings_alone(pairing):
    assert plan_of(pairing, isa="amx", fpmath="any", **RELAXED).code == plan_of(pairing, isa="amx").code


def test_spellings():
    codes = {
        plan_of("f16:f16", isa="avx512_fp16", accumulation=name).code for name in ("RELAXED", "f16", "any")
    }
    assert codes == {plan_of("f16:f16", isa="avx512_fp16", **RELAXED).code}
    for option in ("fpmath", "accumulation"):
        with pytest.raises(ValueError, match=f"{option} must be one of 'strict'"):
            jd.matmul(*placeholders("f16:f16"), **{option: "fast"})


@on_levels("avx512_bf16", "avx512_fp16", "amx")
@pytest.mark.parametrize(("pairing", "fpmath"), [("f16:f16", "strict"), ("f32:f32", "any")])
@pytest.mark.parametrize("shape", [(130, 520, 70), (5, 2100, 330)], ids=str)
def test_bits_do_not_depend_on_threads(isa, rng, small_caches, pairing, fpmath, shape):
    """Bochs runs the shares one after another, but they are cut as for real threads."""
    m, k, n = shape
    sizes = (m, k), (k, n)
    a, b = (rng.standard_normal(size).astype(t) for size, t in zip(sizes, types_of(pairing), strict=True))
    options = {"dtype": np.float32, "isa": isa, "fpmath": fpmath, **RELAXED}
    assert jd.plan(jd.matmul, a, b, threads=3, **options).threads > 1
    assert len({jd.matmul(a, b, threads=count, **options).tobytes() for count in (1, 3)}) == 1
    assert len({jd.Matmul(b=b, threads=count, **options)(a).tobytes() for count in (1, 3)}) == 1
