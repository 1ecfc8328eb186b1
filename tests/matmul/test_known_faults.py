"""Inputs of the kinds that have broken other libraries, on every level."""

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.isa.levels import LEVELS
from tests.levels import on_levels
from tests.matmul.products import LAYOUTS, assert_same, both_floats, ones
from tests.memory import guarded, poisoned

pytestmark = [on_levels(*(level.name for level in LEVELS), "reference"), both_floats]


@pytest.fixture(params=["one call", "prepared"])
def multiply(request, isa):
    def prepared(a, b, out=None, **options):
        return jd.Matmul(b=b, isa=isa, **options)(a, out=out)

    def one_call(a, b, **options):
        return jd.matmul(a, b, isa=isa, **options)

    return prepared if request.param == "prepared" else one_call


@pytest.mark.parametrize("n", [64, 3])
def test_a_tail_of_k_does_not_read_the_next_row_or_column(multiply, dtype, n):
    a, b = ones(2, 32, 33, dtype=dtype), LAYOUTS["transposed"](ones(2, 33, n, dtype=dtype))
    expected = np.full((2, 32, n), 33.0)
    a[:, 1, 0] = expected[:, 1] = np.nan
    b[:, 0, 2] = expected[:, 2:, 2] = expected[:, 0, 2] = np.inf
    assert_same(multiply(a, b), expected)


def test_zero_times_infinity_is_nan(multiply, dtype):
    assert np.isnan(multiply(np.zeros((2, 5), dtype), np.full((5, 3), np.inf, dtype))).all()


def test_a_broadcast_batch_on_two_threads(multiply, dtype):
    a, b = ones(2, 1, 40, 20, dtype=dtype), ones(1, 1, 20, 40, dtype=dtype)
    for left in (a, np.broadcast_to(a[:1], a.shape)):
        assert_same(multiply(left, b, threads=2), np.full((2, 1, 40, 40), 20))


def test_out_is_an_input(multiply, dtype):
    w = ones(1, 2, dtype=dtype)
    assert_same(multiply(w, np.eye(2, dtype=dtype), out=w), [[1, 1]])


def test_no_old_output_survives(multiply, dtype):
    for a, b, shape in (
        ((7, 3), (3, 17), (7, 17)),
        ((4, 0), (0, 4), (4, 4)),
        ((0, 4, 8), (0, 8, 4), (0, 4, 4)),
    ):
        result = multiply(ones(*a, dtype=dtype), ones(*b, dtype=dtype), out=poisoned(shape, dtype))
        assert_same(result, np.full(shape, a[-1]))


def test_a_tail_does_not_read_past_the_end(multiply, dtype):
    a, b, bias, out = (guarded(ones(*shape, dtype=dtype)) for shape in ((126, 126), *[(126, 1)] * 3))
    assert_same(multiply(a, b, bias=bias, out=out), np.full((126, 1), 127))


def test_relu_keeps_nan(multiply, dtype):
    b = np.array([[np.nan, -np.inf, np.inf, -1]], dtype)
    assert_same(multiply(ones(1, 1, dtype=dtype), b, post_ops=["relu"]), [[np.nan, 0, np.inf, 0]])


def test_subnormals_survive(multiply, dtype):
    least_normal = np.finfo(dtype).tiny
    result = multiply(np.full((1, 1), least_normal), np.full((1, 1), 0.5, dtype))
    assert_same(result, [[least_normal / 2]], dtype)
