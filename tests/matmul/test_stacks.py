"""Stacks of small products, which have two kernels of their own."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitdnn as jd
from tests.matmul.products import LAYOUTS, assert_same, both_floats, check, integers, ones, product
from tests.memory import ENDS, guarded, poisoned


def kernel_of(a, b, **options):
    return next(
        (kind for kind in ("tiny", "stack") if kind in jd.plan(jd.matmul, a, b, **options).impl), None
    )


@pytest.mark.parametrize(
    ("m", "k", "n", "dtype", "kind"),
    [
        (2, 2, 2, np.float32, "tiny"),  # several matrices to a vector, and some left over
        (3, 3, 1, np.float32, "tiny"),  # with two windows of A
        (1, 3, 1, np.float32, "tiny"),
        (2, 2, 2, np.float64, "tiny"),
        (19, 4, 2, np.float32, "tiny"),  # several rows to a vector, and fewer in the last
        (7, 7, 7, np.float32, "stack"),
        (23, 23, 23, np.float32, "stack"),
        (13, 13, 13, np.float64, "stack"),
        (35, 35, 9, np.float64, "stack"),
        (9, 64, 61, np.float64, "stack"),
    ],
)
def test_each_kernel_stays_inside_its_arrays(width_isa, small_caches, rng, m, k, n, dtype, kind):
    a, b = integers(rng, (53, m, k), dtype), integers(rng, (53, k, n), dtype)
    assert kernel_of(a, b, isa=width_isa) == kind
    for end in ENDS:
        out = guarded(poisoned((53, m, n), dtype), end)
        assert_same(jd.matmul(guarded(a, end), guarded(b, end), out=out, isa=width_isa), product(a, b))


def test_the_tiniest_share_a_vector():
    plan = jd.plan(jd.matmul, ones(100, 2, 2), ones(100, 2, 2), isa="avx512")
    assert "a vector holds 4 whole matrices" in plan.explain()


@pytest.mark.parametrize("side", [2, 3, 5, 17])
def test_a_nan_stays_in_its_row_or_column(width_isa, side):
    a, b = ones(50, side, side), ones(50, side, side)
    a[7, 1, 0], b[8, 0, 0], b[20, -1, -1] = np.nan, np.inf, np.nan
    check(a, b, isa=width_isa)


@settings(max_examples=60)
@given(
    data=st.data(),
    sides=st.tuples(*[st.integers(1, 5) | st.integers(1, 36)] * 3),
    batches=st.sampled_from([((50,), (50,)), ((), (49,)), ((7, 1), (1, 9)), ((3, 17), (3, 17))]),
    dtype=st.sampled_from([np.float32, np.float64]),
    added=st.sampled_from([None, "scalar", "row", "whole", "out"]),
)
def test_any_layout_and_epilogue(width_isa, data, sides, batches, dtype, added):
    (m, k, n), rng = sides, np.random.default_rng(0)
    layouts = st.sampled_from(["contiguous"] * 8 + ["transposed"] * 2 + [*LAYOUTS])

    def placed(values):
        return guarded(LAYOUTS[data.draw(layouts)](values), data.draw(st.sampled_from(ENDS)))

    a, b = (
        placed(integers(rng, (*batches[0], m, k), dtype)),
        placed(integers(rng, (*batches[1], k, n), dtype)),
    )
    expected = product(a, b)
    out, options = placed(integers(rng, expected.shape, dtype)), {}
    if added:
        shape = {"scalar": (), "row": (n,)}.get(added, expected.shape)
        extra = out if added == "out" else integers(rng, shape, dtype)
        expected, options = (
            np.maximum(expected + extra, 0),
            {"post_ops": ["add", "relu"], "post_args": [extra]},
        )
    assert_same(jd.matmul(a, b, out=out, isa=width_isa, **options), expected)


@pytest.mark.parametrize("side", [2, 20])
@pytest.mark.parametrize("result", [np.float16, np.float64, np.int8])
def test_long_epilogues_and_other_results(width_isa, rng, side, result):
    a, b = integers(rng, (51, side, side)), integers(rng, (51, side, side))
    arrays = [integers(rng, a.shape, np.int8) for _ in range(12)]
    options = {"post_ops": ["gelu", *["add"] * 12], "post_args": arrays, "dtype": result}
    assert kernel_of(a, b, isa=width_isa, **options)
    expected = jd.matmul(a, b, isa="reference", **options)
    np.testing.assert_allclose(jd.matmul(a, b, isa=width_isa, **options), expected, rtol=1e-3, atol=1e-4)


def test_a_narrower_b(width_isa, rng):
    a, b = integers(rng, (50, 6, 9)), guarded(integers(rng, (50, 9, 11), np.float16))
    assert kernel_of(a, b, isa=width_isa) == "stack"
    check(a, b, isa=width_isa)


@both_floats
@pytest.mark.parametrize("side", [2, 9])
def test_threads_change_no_bit_and_a_new_length_no_kernel(rng, dtype, side):
    a, b = rng.standard_normal((2, 20001, side, side)).astype(dtype)
    assert jd.plan(jd.matmul, a, b, threads=3).threads == 3
    np.testing.assert_array_equal(jd.matmul(a, b, threads=3), alone := jd.matmul(a, b, threads=1))
    kernels = jd.cache_info().misses
    np.testing.assert_array_equal(jd.matmul(a[3:], b[3:]), alone[3:])
    assert jd.cache_info().misses == kernels


def test_inside_jit(rng):
    a, b = integers(rng, (2, 100, 3, 3))
    traced = jd.jit(lambda a, b: np.maximum(a @ b.swapaxes(1, 2), 0) + a)
    assert_same(traced(a, b), np.maximum(a @ b.swapaxes(1, 2), 0) + a)
