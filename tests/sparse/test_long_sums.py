"""Sums of very many terms do not drift, in any kernel."""

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.kernels.summation import MOST_PLAIN_TERMS
from tests.matmul.products import assert_same, integers, ones
from tests.memory import guarded
from tests.sparse.matrices import FORMS, both_forms, check, product, to_scipy, with_lengths

prepared = FORMS["prepared"]
both_orders = pytest.mark.parametrize("by_columns", [False, True], ids=["csr", "csc"])


def full_rows(m, k, value, by_columns=False):
    lines, length = (k, m) if by_columns else (m, k)
    indices = np.tile(np.arange(length, dtype=np.int32), lines)
    indptr = np.arange(lines + 1, dtype=np.int32) * length
    matrix = jd.CSR(np.full(m * k, value, np.float32), indices, indptr, (lines, length))
    return matrix.T if by_columns else matrix


def assert_close(result, expected):
    assert np.abs(result / expected - 1).max() < 1e-4


@both_forms
@both_orders
def test_equal_terms(isa, emulated, form, by_columns):
    k = 60_000 if emulated else 10**6
    assert_close(form(full_rows(1, k, 0.7, by_columns), ones(k), isa=isa)(), 0.7 * k)


@both_forms
@both_orders
@pytest.mark.parametrize("n", [3, 40])
def test_equal_terms_in_rows_that_share_their_indices(width_isa, emulated, form, by_columns, n):
    k = 10_000 if emulated else 100_000
    assert_close(form(full_rows(4, k, 0.7, by_columns), ones(k, n), isa=width_isa)(), 0.7 * k)


@both_orders
def test_ones_keep_counting_in_one_repeated_place(by_columns):
    count = 2**25 + 2**20
    matrix = jd.CSR(ones(count), np.zeros(count, np.int32), [0, count], (1, 1))
    assert_close(jd.matmul(matrix.T if by_columns else matrix, ones(1)), count)


@pytest.mark.parametrize("period", [2, 3, 16])
def test_one_full_output_among_a_million_is_still_summed_by_columns(period, rng):
    k, m = 300_000, 10**6
    indices = rng.integers(0, m - 1, (k, period), np.int32)
    indices[:, 1] = m - 1
    data = np.full(k * period, 0.7, np.float32)
    matrix = jd.CSR(data, indices.ravel(), np.arange(k + 1) * period, (k, m))
    assert "columns" in jd.plan(jd.matmul, ones(k), matrix, isa="avx2").impl
    np.testing.assert_allclose(jd.matmul(ones(k), matrix), 0.7 * np.bincount(indices.ravel()), rtol=1e-4)


@pytest.mark.parametrize(("n", "width"), [(1, 1), (6, 6), (40, 32)])
def test_a_row_that_is_cut_into_many_blocks(width_isa, emulated, force, n, width):
    force(width, depth=16, panel=32)
    k = 10_000 if emulated else 200_000
    matrix, b = full_rows(2, k, 0.7), ones(k, n)
    assert_close(prepared(matrix, b, isa=width_isa)(), 0.7 * k)
    assert_close(prepared(matrix, b, isa=width_isa, scale=2)(), 1.4 * k)


def long_and_short(rng, k=300):
    most = MOST_PLAIN_TERMS
    return with_lengths(rng, [3, most, 0, most + 1, 50, 2 * most + 3, 2 * most, *rng.poisson(4, 30)], k)


@both_forms
@both_orders
@pytest.mark.parametrize("n", [1, 2, 5, 19, 48, 131])
def test_every_term_is_counted_once(width_isa, form, by_columns, n, rng):
    matrix = to_scipy(long_and_short(rng), np.float32)
    matrix, b = matrix.tocsc() if by_columns else matrix, integers(rng, (300, n))
    for dense in (b, np.asfortranarray(b), b.astype(np.float16)):
        check(form, matrix, dense, isa=width_isa)
    check(form, matrix, guarded(b), product(matrix, b) + 1, isa=width_isa, bias=1)


@pytest.mark.parametrize(("n", "width"), [(1, 1), (3, 3), (70, 48)])
def test_long_and_short_rows_in_blocks(width_isa, force, n, width, rng):
    force(width, depth=48, panel=16)
    check(prepared, long_and_short(rng), integers(rng, (300, n)), isa=width_isa, threads=3)


@both_forms
@both_orders
def test_an_infinity_stays_one(width_isa, form, by_columns):
    b = ones(20_000, 3)
    b[5] = np.inf, -np.inf, np.nan
    expected = np.array([[np.inf, -np.inf, np.nan]])
    check(form, full_rows(1, len(b), 1, by_columns), b, expected, isa=width_isa)


@both_forms
@both_orders
def test_the_bits_do_not_depend_on_the_threads(form, by_columns, rng):
    matrix = to_scipy(long_and_short(rng, 3000), np.float32)
    matrix.data[:] = rng.standard_normal(len(matrix.data))
    matrix, b = matrix.tocsc() if by_columns else matrix, integers(rng, (3000, 100))
    alone, *others = (form(matrix, b, threads=threads)() for threads in (1, 2, 3, 7))
    for result in others:
        assert_same(result, alone)
