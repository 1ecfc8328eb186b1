"""Every kernel and every schedule, against dense products and against scipy."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitdnn as jd
from tests.levels import NATIVE
from tests.matmul.products import LAYOUTS, assert_same, integers
from tests.memory import ENDS, guarded, misaligned, poisoned
from tests.sparse.matrices import (
    FORMS,
    both_forms,
    both_sides,
    check,
    mixed,
    operands,
    product,
    scattered,
    to_scipy,
    with_lengths,
)
from tests.tools import assemble

prepared, once = FORMS["prepared"], FORMS["once"]


@both_forms
@both_sides
def test_every_level(isa, form, on_left, rng):
    for n in (1, 37):
        check(form, *operands(rng, mixed(rng, 40, 30), n, on_left), isa=isa)


@both_forms
@both_sides
def test_every_width(width_isa, form, on_left, rng):
    matrix = mixed(rng)
    for n in (2, 3, 4, 7, 8, 9, 16, 17, 32, 49, 64, 128, 150, 300):
        check(form, *operands(rng, matrix, n, on_left), isa=width_isa)


@both_sides
@pytest.mark.parametrize("depth", [0, 16, 48, 90])
@pytest.mark.parametrize(("n", "width"), [(1, 1), (6, 6), (16, 16), (70, 32), (100, 48)])
def test_every_blocking(width_isa, force, rng, on_left, depth, n, width):
    force(width, depth, panel=32)
    a, b = operands(rng, mixed(rng, 90, 90), n, on_left)
    check(prepared, a, b, isa=width_isa, threads=3)
    check(prepared, a, b, product(a, b) + 2, isa=width_isa, bias=2, threads=1)
    if depth in (0, 90):
        check(once, a, b, 2 * product(a, b), isa=width_isa, scale=2, threads=3)


@both_forms
@both_sides
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_strides(width_isa, form, on_left, layout, rng):
    for n in (1, 21):
        a, b = (layout(x) if isinstance(x, np.ndarray) else x for x in operands(rng, mixed(rng), n, on_left))
        expected = product(a, b)
        out = layout(poisoned(expected.shape, np.float32))
        assert_same(form(a, b, isa=width_isa)(out=out), expected)


@both_forms
@both_sides
def test_a_broadcast_or_misaligned_dense_operand(width_isa, form, on_left, rng):
    matrix = mixed(rng, 40, 40)
    values = integers(rng, (40, 40))
    for dense in (
        np.broadcast_to(values[:1], (40, 40)),
        np.broadcast_to(values[:, :1], (40, 40)),
        misaligned(values),
    ):
        check(form, *((matrix, dense) if on_left else (dense, matrix)), isa=width_isa)


@both_forms
@pytest.mark.parametrize("shape", [(30,), (3, 30, 5), (2, 3, 30, 1), (1, 30, 20), (0, 30, 4), (30, 0)])
def test_vectors_and_stacks(width_isa, form, shape, rng):
    matrix, dense = mixed(rng, 30, 30), integers(rng, shape)
    check(form, matrix, dense, isa=width_isa)
    check(
        form, np.ascontiguousarray(dense.swapaxes(-1, -2)) if dense.ndim > 1 else dense, matrix, isa=width_isa
    )


def test_a_stack_that_merges_only_for_a_contiguous_result(width_isa, rng):
    matrix, x = mixed(rng), integers(rng, (9, 7, 150))
    out = poisoned((9, 8, 90), np.float32)[:, :7]
    assert_same(jd.Matmul(b=matrix, isa=width_isa)(x, out=out), product(x, matrix))


@both_forms
@both_sides
@pytest.mark.parametrize("end", ENDS)
def test_no_byte_outside_an_operand_is_touched(width_isa, form, on_left, end, rng):
    for n, dtype, size in itertools.product((1, 3, 19), (np.float32, np.float16), (5, 67)):
        matrix = scattered(rng, size, 67, dtype=dtype)
        matrix.indices[[0, -1]] = 0, 66
        matrix = jd.CSR(
            *(guarded(part, end) for part in (matrix.data, matrix.indices, matrix.indptr)), matrix.shape
        )
        a, b = (x if x is matrix else guarded(x, end) for x in operands(rng, matrix, n, on_left, dtype))
        expected = product(a, b)
        assert_same(
            form(a, b, isa=width_isa)(out=guarded(poisoned(expected.shape, np.float32), end)), expected
        )


@both_forms
@both_sides
@pytest.mark.parametrize("n", [1, 5, 70])
def test_infinities_reach_only_what_they_reach_in_scipy(width_isa, form, on_left, n, rng):
    for matrix in (mixed(rng), scattered(rng, 9, 12)):
        a, b = operands(rng, matrix, n, on_left)
        dense = b if on_left else a
        dense.flat[[0, -1, *rng.integers(0, dense.size, 3)]] = np.inf, np.nan, -np.inf, np.inf, np.nan
        expected = to_scipy(a) @ b if on_left else a @ to_scipy(b)
        check(form, a, b, expected, isa=width_isa)


@both_forms
@both_sides
@pytest.mark.parametrize("n", [1, 24, 200])
def test_the_bits_do_not_depend_on_the_threads(form, on_left, n, rng):
    lengths = np.minimum(rng.zipf(1.6, 3000), 2500)
    matrix = with_lengths(rng, lengths, 3000)
    matrix.data[:] = rng.standard_normal(len(matrix.data))
    a, b = operands(rng, matrix, n, on_left)
    alone, *others = (form(a, b, threads=threads)() for threads in (1, 2, 3, 7))
    exact = to_scipy(a) @ b if on_left else a @ to_scipy(b)
    assert np.linalg.norm(alone - exact) < 1e-6 * np.linalg.norm(exact)
    for result in others:
        assert_same(result, alone)


def test_threads_get_equal_entries_rather_than_equal_rows(rng):
    matrix = with_lengths(rng, [400] * 100 + [2] * 2000, 5000)
    plan = jd.plan(jd.Matmul(a=matrix, threads=2, isa="avx2"), integers(rng, 5000))
    shares = plan._launches[0].shares
    (*_, first, _, _), (*_, second, _, _) = (share[0] for share in shares)  # where their values start
    assert 0.45 < (second - first) / matrix.data.nbytes < 0.6


@both_forms
@both_sides
def test_more_columns_than_16_bits_can_number(form, on_left, rng):
    for n in (1, 9):
        matrix = scattered(rng, *((300, 70_000) if on_left else (70_000, 300)), mean=30 if on_left else 0.2)
        a, b = operands(rng, matrix, n, on_left)
        check(form, a, b, to_scipy(a) @ b if on_left else a @ to_scipy(b))


@both_forms
def test_a_thin_strip_of_a_large_operand_is_packed_in_passes(width_isa, form, force, rng):
    force(16, depth=90, panel=32, passes=7)
    check(form, *operands(rng, mixed(rng), 40, on_left=True), isa=width_isa)


def test_more_results_than_scratch_can_hold(rng):
    x, matrix = operands(rng, scattered(rng, 20, 1_200_000, mean=50), 2, on_left=False)
    assert "rows" in jd.plan(jd.matmul, x, matrix, isa="avx2").impl
    check(once, x, matrix, x @ to_scipy(matrix))


@both_sides
@pytest.mark.parametrize("n", [1, 16, 333])
def test_a_small_pattern_is_written_into_the_code(width_isa, on_left, n, rng):
    matrix = scattered(rng, 18, 12, mean=2)
    a, b = operands(rng, matrix, n, on_left)
    layer, dense = (jd.Matmul(a=a, isa=width_isa), b) if on_left else (jd.Matmul(b=b, isa=width_isa), a)
    assert "unrolled" in jd.plan(layer, dense).impl
    check(prepared, a, b, isa=width_isa)
    check(prepared, a, b, np.maximum(product(a, b), 0), isa=width_isa, post_ops=["relu"])


def test_rows_with_the_same_columns_share_their_loads(width_isa, rng):
    blocks = np.kron(rng.random((40, 100)) < 0.1, np.ones((4, 1))) * rng.integers(1, 5, (160, 100))
    rows, columns = np.nonzero(blocks)
    matrix = jd.CSR(
        blocks[rows, columns].astype("f4"), columns, np.searchsorted(rows, range(161)), blocks.shape
    )
    b = integers(rng, (100, 64))
    assert f"{len(rows)} entries share" in jd.plan(jd.Matmul(a=matrix, isa=width_isa), b).explain()
    check(prepared, matrix, b, isa=width_isa)


@settings(max_examples=60)
@given(
    st.sampled_from([isa for isa in ("avx2", "avx512", "reference") if isa in NATIVE]),
    st.sampled_from(list(FORMS.values())),
    st.booleans(),
    st.tuples(
        st.integers(0, 400), st.integers(0, 900), st.integers(0, 140), st.sampled_from([0, 0.3, 4, 70])
    ),
)
def test_random_shapes(level, form, on_left, sizes):
    rng, (m, k, n, mean) = np.random.default_rng(0), sizes
    check(form, *operands(rng, scattered(rng, m, k, mean), n, on_left), isa=level)


@pytest.mark.parametrize("level", ["avx2", "amx"])
def test_gnu_as_turns_the_listing_into_the_code(level, rng):
    large, small, b = scattered(rng, 800, 800, 150), scattered(rng, 9, 800), integers(rng, (800, 70))
    plans = {
        "stream": jd.plan(jd.Matmul(a=large, isa=level), b),
        "unrolled": jd.plan(jd.Matmul(a=small, isa=level, bias=1), b),
        "rows": jd.plan(jd.matmul, large, b, isa=level),
        "columns": jd.plan(jd.matmul, b.T.copy(), large, isa=level),
    }
    assert "a long row" in plans["rows"].asm()
    for name, plan in plans.items():
        assert plan.impl.startswith(f"sparse_{name}_f32_{level}")
        assert assemble(plan.asm()) == plan.code
        assert ("jitdnn.Matmul(" in plan.explain()) == (name in ("rows", "columns"))


def test_a_new_height_or_number_of_entries_needs_no_new_kernel(rng):
    b = integers(rng, (50, 8))
    for make in (lambda m: scattered(rng, m, 50), lambda m: to_scipy(scattered(rng, 50, m), np.float32).T):
        jd.matmul(make(30), b)
        generated = jd.cache_info().misses
        check(once, make(41), b)
        assert jd.cache_info().misses == generated
