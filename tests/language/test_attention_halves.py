"""float16 attention on the units that multiply float16."""

import numpy as np
import pytest

import jitdnn as jd
from tests.jit.checking import normal
from tests.language.test_attention import formula, run_random_problems
from tests.levels import on_levels
from tests.precision.conftest import half_tiles, no_half_tiles  # noqa: F401

X = normal(1, 2, 40, 48, dtype=np.float16)


@on_levels("amx")
@pytest.mark.usefixtures("half_tiles")
def test_amx_fp16(isa, emulated):
    """Only the weights are rounded, each by 2^-11 of itself at most, and no value here is past 5."""
    run_random_problems(isa, emulated, [np.float16], [7, 33, 50], 5 * 2**-11, examples=10, fpmath="f16")
    assert "tdpfp16ps" in jd.plan(jd.attention, X, X, X, isa=isa).asm()
    np.testing.assert_allclose(jd.attention(X, X, X, isa=isa), formula(X, X, X), atol=10 * 2**-11)


@on_levels("amx")
@pytest.mark.usefixtures("half_tiles")
def test_amx_fp16_keeps_weights_below_float16s_range(isa):
    q, k, v = (
        np.ones((1, 1, 8, 1), "f2"),
        np.full((1, 1, 96, 1), -18, "f2"),
        np.full((1, 1, 96, 1), 6e4, "f2"),
    )
    k[0, 0, 0], v[0, 0, 0] = 0, 0
    np.testing.assert_allclose(jd.attention(q, k, v, isa=isa), formula(q, k, v), rtol=2**-9)


@on_levels("avx512_fp16")
def test_relaxed_sums(isa, emulated):
    """A score is off by a few roundings of float16 at its own size, and so is each weight's exponent."""
    run_random_problems(isa, emulated, [np.float16], [7, 33, 70], 2**-6, examples=12, accumulation="relaxed")
    assert "vfmadd231ph" in jd.plan(jd.attention, X, X, X, accumulation="relaxed", isa=isa).asm()
    narrow, rounded = (
        jd.attention(x, x, x, dtype="f4", fpmath="f16", accumulation="relaxed", isa=isa)
        for x in (X, X.astype("f4"))
    )
    assert np.array_equal(narrow, rounded)
    assert np.linalg.norm(narrow - formula(X, X, X)) < 1e-3 * np.linalg.norm(narrow)


@on_levels("avx512_fp16")
def test_relaxed_sums_do_not_stall_or_overflow_with_many_keys(isa):
    q, v = np.zeros((8, 2), "f2"), np.full((3000, 2), 1024, "f2")
    assert (jd.attention(q, v, v, accumulation="relaxed", isa=isa) == 1024).all()


@pytest.mark.usefixtures("no_half_tiles")
@pytest.mark.parametrize(
    ("q", "options", "words"),
    [
        (X, {"isa": "avx512_fp16"}, 'accumulation="relaxed" would use it'),
        (X, {"isa": "amx"}, 'accumulation="relaxed" would use it'),
        (X, {"isa": "avx512", "accumulation": "relaxed"}, 'it needs isa="avx512_fp16"'),
        (X.astype("f4"), {"isa": "avx512_fp16", "accumulation": "relaxed"}, 'fpmath="f16" permits'),
        (X, {"isa": "avx512_fp16", "dtype": "f4"}, "weights count as a float32 operand"),
        (X[:, :, :1], {"isa": "avx512_fp16", "accumulation": "relaxed"}, "so few queries"),
    ],
)
def test_explain_says_why_float32_multiplies(q, options, words):
    plan = jd.plan(jd.attention, q, X, X, **options)
    assert words in plan.explain() and "vfmadd231ps" in plan.asm() and "vfmadd231ph" not in plan.asm()
