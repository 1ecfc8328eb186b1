"""Zero points, scales, biases and 8-bit results."""

import numpy as np
import pytest

import jitdnn as jd
from tests.levels import on_levels
from tests.matmul.products import assert_same, ones, product
from tests.precision.pairings import BYTE_PAIRINGS, check_both_ways, operands

pytestmark = on_levels("avx2", "avx2_vnni", "avx512", "avx512_vnni", "amx", "reference")

SHAPE = 19, 70, 37


@pytest.mark.parametrize(("pairing", "zero_point"), [*zip(BYTE_PAIRINGS, (128, -128, 3, 1000), strict=True)])
def test_a_zero_point_and_an_integer_bias_are_exact(isa, rng, pairing, zero_point):
    a, b = operands(rng, pairing, *SHAPE, isa)
    bias = rng.integers(-(2**30), 2**30, SHAPE[2])
    expected = product(a.astype(int) - zero_point, b) + bias
    check_both_ways(a, b, expected, zero_point=zero_point, bias=bias, isa=isa)


def test_a_zero_point_where_k_is_cut(isa, rng, small_caches):
    a, b = operands(rng, "s8:s8", 5, 9001, 70, isa)
    check_both_ways(a, b, product(a.astype(int) - 7, b), zero_point=7, isa=isa)


@pytest.mark.parametrize(("dtype", "shift"), [(np.uint8, 128), (np.int8, 0)])
def test_requantising_rounds_to_even_and_saturates(isa, rng, dtype, shift):
    a, b = operands(rng, "u8:s8", *SHAPE, isa)
    scale = 2.0 ** -rng.integers(6, 10, SHAPE[2])  # powers of two keep every step exact
    bias = rng.integers(-40, 40, SHAPE[2]) / 4
    real = (product(a.astype(int) - 128, b) * scale + bias) / 2 + shift
    limits = np.iinfo(dtype)
    expected = np.rint(real).clip(limits.min, limits.max)
    assert real.min() < limits.min and real.max() > limits.max
    options = {"zero_point": 128, "scale": scale, "bias": bias, "post_ops": [("linear", 0.5, shift)]}
    check_both_ways(a, b, expected, dtype=dtype, isa=isa, **options)


def test_integer_sums_saturate_into_bytes(isa, rng):
    a, b = operands(rng, "u8:s8", *SHAPE, isa)
    expected = product(a.astype(int) - 128, b).clip(-128, 127)
    check_both_ways(a, b, expected, dtype=np.int8, zero_point=128, isa=isa)


@on_levels("avx2", "reference")
@pytest.mark.parametrize(
    ("options", "value", "dtype"),
    [
        ({"bias": 2, "post_ops": ["relu", ("clip", 0, 4)]}, 4, np.int32),
        ({"post_ops": ["add"], "post_args": [np.int8([2])]}, 5, np.int32),
        ({"bias": 0.5}, 3.5, np.float32),
        ({"scale": 2}, 6, np.float32),
        ({"post_ops": ["mul"], "post_args": [2]}, 6, np.float32),
    ],
    ids=str,
)
def test_which_options_leave_the_integers(isa, options, value, dtype):
    assert_same(jd.matmul(ones(1, 3, dtype="u1"), ones(3, dtype="i1"), isa=isa, **options), [value], dtype)


@pytest.mark.parametrize(("dtype", "zero_point"), [("f2", 1), ("u1", [1, 2]), ("u1", 0.5), ("u1", 2**40)])
def test_bad_zero_points(dtype, zero_point):
    with pytest.raises(ValueError, match="zero_point"):
        jd.matmul(ones(2, 2, dtype=dtype), ones(2, 2, dtype=dtype), zero_point=zero_point)
