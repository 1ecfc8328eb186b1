"""Fused attention and rms_norm."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitdnn as jd
from tests.jit.checking import check, normal
from tests.levels import on_levels
from tests.memory import guarded, guarded_bytes, poisoned

FLOATS = [np.float32, np.float16, jd.bfloat16]
EVERY_LEVEL = on_levels("reference", "avx2", "avx512", "avx512_fp16", "amx")


def formula(q, k, v, mask=None, causal=False, scale=None, key_lengths=None):
    q, k, v = (x.astype(float) for x in (q, k, v))
    k, v = (x.repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) * (scale or q.shape[3] ** -0.5)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask.astype(float)
    ends = np.reshape(k.shape[2] if key_lengths is None else key_lengths, (-1, 1, 1, 1))
    ends = ends - np.arange(q.shape[2])[::-1, None] * causal
    scores = np.where(np.arange(k.shape[2]) < ends, scores, -np.inf)
    weights = np.exp(scores - scores.max(3, keepdims=True, initial=-1e300))
    return weights @ v / np.maximum(weights.sum(3, keepdims=True), 1e-300)


def laid_out(chance, array):
    order = chance.choice([(0, 1, 2, 3)] * 3 + [(0, 2, 1, 3), (0, 1, 3, 2)])
    return guarded(array.transpose(order).copy().transpose(order), chance.choice(["start", "end"]))


@EVERY_LEVEL
def test_random_problems(isa, emulated):
    run_random_problems(isa, emulated, FLOATS, [1, 1, 2, 5, 7, 33, 70], 1e-5)


@on_levels("avx512_bf16", "amx")
def test_random_problems_on_the_bfloat16_units(isa, emulated):
    """Only the weights are rounded, each by 2^-9 of itself at most, and no value here is past 5."""
    run_random_problems(isa, emulated, [jd.bfloat16], [7, 33, 50, 70], 5 * 2**-9, fpmath="bf16")
    x = normal(2, 40, 48).astype(jd.bfloat16)
    assert ("tdpbf16ps" if isa == "amx" else "vdpbf16ps") in jd.plan(jd.attention, x, x, x, isa=isa).asm()
    rounded = jd.attention(*[x.astype("f4")] * 3, fpmath="bf16", isa=isa)
    assert np.array_equal(rounded, jd.attention(x, x, x, dtype="f4", fpmath="bf16", isa=isa))


def run_random_problems(isa, emulated, types, counts, tolerance, examples=20, **modes):
    @settings(max_examples=examples if emulated else 6 * examples)
    @given(st.randoms(use_true_random=True))
    def holds(chance):
        batch, shared, group = chance.randint(1, 2), chance.randint(1, 2), chance.choice([1, 1, 3, 8])
        queries, keys = chance.choice(counts), chance.choice([0, 1, 5, 16, 97, 200])
        width, value_width = (chance.choice([1, 5, 16, 24, 64, 72]) for _ in range(2))
        group, own, narrow = (
            1 if emulated and queries > 7 else group,
            chance.choice(types),
            chance.choice(types),
        )
        q = laid_out(chance, normal(batch, shared * group, queries, width, dtype=own))
        k, v = (
            laid_out(chance, normal(batch, shared, keys, each, dtype=narrow, seed=n))
            for n, each in enumerate((width, value_width))
        )
        options = {"causal": chance.random() < 0.5, "scale": chance.choice([None, 0.3])}
        if chance.random() < 0.5:
            shape = [chance.choice([1, each]) for each in (*q.shape[:3], keys)]
            mask = normal(*shape, dtype=chance.choice(FLOATS))
            options["mask"] = laid_out(chance, chance.choice([mask, mask > -0.5]))
        if chance.random() < 0.4:
            options["key_lengths"] = [chance.randint(0, keys) for _ in range(batch)]
        wanted = formula(q, k, v, **options)
        out = laid_out(chance, poisoned(wanted.shape, np.float32))
        jd.attention(q, k, v, out=out, isa=isa, threads=chance.randint(1, 3), **options, **modes)
        np.testing.assert_allclose(out, wanted, atol=tolerance)

    holds()


@EVERY_LEVEL
@pytest.mark.parametrize("queries", [1, 20])
def test_traps(isa, queries):
    def attend(q, k, v, **options):
        return jd.attention(
            np.full((len(q), queries, 1), np.float32(q)[:, None, None]),
            *(np.float32(x)[..., None] for x in (k, v)),
            isa=isa,
            **options,
        )[:, -1, 0].tolist()

    assert attend([1], [[1, 1, 1]], [[3, 6, 9]], causal=True) == pytest.approx([6])
    assert attend([1] * 4, [[1], [1]], [[1], [2]]) == [1, 1, 2, 2]
    assert attend([400], [[-400, -400]], [[2, 4]]) == [3]
    assert attend([1], [[1, 1]], [[2, 4]], mask=np.array([False, False])) == [0]
    assert attend([1], [[1, 1]], [[2, 4]], mask=np.full(2, np.finfo("f").min)) == [3]
    assert attend([1], [[1, 1]], [[2, 1e38]], mask=np.float32([0, -np.inf])) == [2]
    assert np.isnan(attend([1], [[np.nan, 1]], [[2, 4]])).all()


@EVERY_LEVEL
@pytest.mark.parametrize("queries", [1, 20])
def test_heads_of_no_width_attend_evenly(isa, queries):
    q, k = (np.ones((length, 0), jd.bfloat16) for length in (queries, 2))
    assert (jd.attention(q, k, np.array([[2], [4]], jd.bfloat16), isa=isa) == 3).all()


@pytest.mark.parametrize("queries", [1, 20])
def test_keys_past_the_length_are_never_read(queries):
    real = guarded_bytes(37 * 64).view(np.float32).reshape(37, 16)
    real[...] = normal(37, 16)
    claimed = np.lib.stride_tricks.as_strided(real, (100, 16))
    assert np.array_equal(
        jd.attention(q := normal(queries, 16), claimed, claimed, key_lengths=37), jd.attention(q, real, real)
    )


def test_growing_keys_and_threads_change_no_kernel_and_no_bit():
    q, k = normal(8, 1, 64), normal(2, 400, 64)
    jd.attention(q, k[:, :2], k[:, :2])
    before = jd.cache_info().misses
    for length in range(2, 400, 7):
        assert np.array_equal(
            jd.attention(q, k[:, :length], k[:, :length]),
            jd.attention(q, k, k, key_lengths=length, threads=1),
        )
    assert jd.cache_info().misses <= before + 1


def test_under_jit():
    def step(cache, x, at):
        cache[:, at] = x[:, 0]
        return jd.attention(
            jd.rms_norm(x), cache, cache, mask=cache[:, None, :, 0] < 1, key_lengths=at + 1, scale=0.2
        )

    check(step, normal(3, 50, 16), normal(3, 1, 16), np.int64(20))


def test_bad_arguments():
    x = normal(4, 5, 8)
    for error, words, operands, options in [
        (ValueError, "multiple", (x, x[:3], x[:3]), {}),
        (ValueError, "one width", (x, x[..., :4], x), {}),
        (ValueError, "from 0 to the 5", (x, x, x), {"key_lengths": 6}),
        (ValueError, "mask of shape", (x, x, x), {"mask": np.ones(4, bool)}),
        (ValueError, "limit", (wide := normal(1, 5000), wide, wide), {}),
        (TypeError, "float64", (x.astype(float), x, x), {}),
        (TypeError, "boolean", (x, x, x), {"mask": np.ones(5, int)}),
    ]:
        with pytest.raises(error, match=words):
            jd.attention(*operands, **options)


@EVERY_LEVEL
def test_rms_norm(isa):
    x, weight = normal(5, 70), normal(70)
    wanted = x / np.sqrt((x.astype(float) ** 2).mean(1, keepdims=True) + 1e-6) * weight
    np.testing.assert_allclose(jd.rms_norm(guarded(x), weight, isa=isa), wanted, rtol=1e-6)
    for x in (np.float16([9000, -9000]), np.float32([3e38, -3e38]), np.float64([1e200, -1e200])):
        np.testing.assert_allclose(jd.rms_norm(x, isa=isa), [1, -1], rtol=1e-6)
    assert jd.rms_norm(np.zeros(3, np.float16), isa=isa).tolist() == [0, 0, 0]
    with pytest.raises(ValueError, match="weight has shape"):
        jd.rms_norm(x, weight)


@pytest.mark.parametrize("heads", [2, 4, 6])
@pytest.mark.parametrize("width", [24, 64, 256])
def test_threads_share_the_heads_of_one_group_and_give_the_same_bits(heads, width):
    rng = np.random.default_rng(0)
    q, k = rng.standard_normal((heads, 1, width), "f4"), rng.standard_normal((1, 9000, width), "f4")
    assert jd.plan(jd.attention, q, k, k, threads=2).threads == 2
    assert np.array_equal(jd.attention(q, k, k, threads=2), jd.attention(q, k, k, threads=1))
