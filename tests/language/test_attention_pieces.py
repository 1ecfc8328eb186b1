"""Few queries and few heads: threads share the keys."""

import numpy as np
import pytest

import jitdnn as jd
from tests.jit.checking import check, normal
from tests.language.test_attention import formula
from tests.levels import on_levels
from tests.memory import guarded, guarded_bytes


@pytest.mark.parametrize(
    ("heads", "shared", "queries", "width", "dtype"),
    [(1, 1, 1, 64, "f4"), (6, 2, 1, 130, "f2"), (3, 3, 2, 24, "f4"), (2, 1, 5, 256, jd.bfloat16)],
)
def test_pieces_give_the_same_bits_on_any_threads(width_isa, emulated, heads, shared, queries, width, dtype):
    keys = 900 if emulated else 3001
    q, mask = normal(2, heads, queries, width), guarded(normal(heads, queries, keys, seed=3))
    k, v = (guarded(normal(2, shared, keys, width, dtype=dtype, seed=seed)) for seed in (1, 2))
    for options in ({"causal": True, "key_lengths": [keys - 7, 3]}, {"mask": mask}, {"mask": mask > 2.5}):
        first, *others = (jd.attention(q, k, v, isa=width_isa, threads=n, **options) for n in (1, 2, 3, 7))
        np.testing.assert_allclose(first, formula(q, k, v, **options), atol=1e-5)
        assert all(np.array_equal(first, other) for other in others)


def test_one_head_uses_every_thread_with_one_kernel_for_every_length():
    q, k = normal(1, 64), normal(20_000, 64)
    assert jd.plan(jd.attention, q, k, k, key_lengths=5, threads=7).threads == 7
    assert "up to 64 pieces" in jd.plan(jd.attention, q, k, k, key_lengths=5).explain()
    before = jd.cache_info().misses
    for length in (2, 387, 388, 389, 777, 1553, 12_345, 20_000):
        whole, cut = jd.attention(q, k, k, key_lengths=length), jd.attention(q, k[:length], k[:length])
        np.testing.assert_allclose(
            whole, formula(*(x[None, None] for x in (q, k[:length], k[:length])))[0, 0], atol=1e-5
        )
        assert np.array_equal(whole, cut)
    assert jd.cache_info().misses <= before + 1


@pytest.mark.parametrize(("heads", "keys"), [(32, 5000), (1, 300)])
def test_many_heads_and_short_contexts_take_one_launch(heads, keys):
    q, k = normal(heads, 1, 64), normal(1, keys, 64)
    assert len(jd.plan(jd.attention, q, k, k)._launches) == 1


@on_levels("avx2", "avx512")
def test_the_merge_keeps_the_edge_cases(isa):
    q, k, v = np.ones((1, 64), "f4"), np.zeros((2000, 64), "f4"), normal(2000, 64)
    assert not jd.attention(q, k, v, mask=np.zeros(2000, bool), isa=isa).any()
    assert np.array_equal(jd.attention(q, k, v, mask=np.arange(2000) == 1500, isa=isa), v[1500:1501])
    lowest = np.full(2000, np.finfo("f").min)
    np.testing.assert_allclose(jd.attention(q, k, v, mask=lowest, isa=isa)[0], v.mean(0), atol=1e-6)
    k[700] = 1e4
    assert np.array_equal(jd.attention(q, k, v, isa=isa), v[700:701])
    k[1999] = np.nan
    assert np.isnan(jd.attention(q, k, v, isa=isa)).all()


def test_no_piece_reads_past_the_length():
    real = guarded_bytes(1001 * 256).view(np.float32).reshape(1001, 64)
    real[...] = normal(1001, 64)
    claimed, q = np.lib.stride_tricks.as_strided(real, (50_000, 64)), normal(1, 64)
    assert np.array_equal(jd.attention(q, claimed, claimed, key_lengths=1001), jd.attention(q, real, real))


def test_the_widest_records_fit_in_the_shared_buffer():
    q, k, v = normal(1, 1, 6, 8), normal(1, 1, 6200, 8), np.broadcast_to(normal(2048), (1, 1, 6200, 2048))
    np.testing.assert_allclose(jd.attention(q, k, v), np.broadcast_to(v[0, 0, 0], (1, 1, 6, 2048)), atol=1e-4)


def test_two_layers_under_jit():
    def layers(q, cache, length):
        return jd.attention(
            jd.attention(q, cache, cache, key_lengths=length), cache, cache, key_lengths=length
        )

    for length in (9, 1700):
        check(layers, normal(2, 1, 64), normal(1, 2000, 64), np.int64(length))
