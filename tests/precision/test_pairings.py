"""Every pairing of types on every level, and the inputs that have broken other libraries."""

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.isa.levels import LEVELS
from tests.levels import NATIVE, on_levels
from tests.matmul.products import LAYOUTS, assert_same, ones
from tests.precision.pairings import NARROW_PAIRINGS, check_both_ways, operands, types_of

pytestmark = on_levels(*(level.name for level in LEVELS), "reference")

BF16, F16, S8, U8 = jd.bfloat16, np.float16, np.int8, np.uint8


@pytest.mark.parametrize("pairing", NARROW_PAIRINGS)
def test_tails_along_every_axis(isa, rng, pairing):
    check_both_ways(*operands(rng, pairing, 19, 71, 37, isa), isa=isa)


@on_levels("avx2", "avx512_bf16", "amx")
@pytest.mark.parametrize("pairing", ["f16:f16", "bf16:bf16", "f32:bf16", "u8:s8", "s8:s8"])
@pytest.mark.parametrize("shape", [(1, 131, 70), (35, 131, 1), (35, 67, 3), (7, 1, 9), (3, 0, 5)], ids=str)
def test_one_row_few_columns_and_short_sums(isa, rng, pairing, shape):
    check_both_ways(*operands(rng, pairing, *shape, isa), isa=isa)


@on_levels("avx2", "avx512_bf16", "amx")
@pytest.mark.parametrize("pairing", ["f16:f16", "bf16:bf16", "s8:s8"])
@pytest.mark.parametrize("layout", ["transposed", "reversed", "record field"])
def test_strided_operands(isa, rng, pairing, layout):
    check_both_ways(*map(LAYOUTS[layout], operands(rng, pairing, 18, 67, 21, isa)), isa=isa)


@on_levels("avx2", "reference")
@pytest.mark.parametrize("pairing", NARROW_PAIRINGS)
def test_the_default_result_type(isa, pairing):
    a, b = types_of(pairing)
    wider = np.float64 if "f64" in pairing else np.float32
    expected = np.int32 if a.kind in "iu" else a if a == b else wider
    assert_same(jd.matmul(ones(2, 3, dtype=a), ones(3, 2, dtype=b), isa=isa), np.full((2, 2), 3), expected)


@pytest.mark.parametrize("pairing", ["f32:s8", "u8:bf16"])
def test_bytes_do_not_pair_with_floats(pairing):
    with pytest.raises(TypeError, match="cast both"):
        jd.matmul(*(ones(2, 2, dtype=dtype) for dtype in types_of(pairing)))


@pytest.mark.parametrize(("dtype", "accumulation"), [(BF16, "strict"), (F16, "relaxed")])
def test_a_tail_of_k_does_not_read_the_next_row(isa, emulated, dtype, accumulation):
    batch = 2 if emulated else 16
    a, b = ones(batch, 32, 33, dtype=dtype), ones(batch, 33, 64, dtype=dtype)
    expected = np.full((batch, 32, 64), 33.0)
    a[:, 1, 0] = expected[:, 1] = np.nan
    check_both_ways(a, b, expected, isa=isa, accumulation=accumulation)


@pytest.mark.parametrize(("dtype", "m", "k"), [(BF16, 2, 1024), (F16, 1, 4096)])
def test_sums_are_not_kept_in_the_operands_type(isa, dtype, m, k):
    check_both_ways(ones(m, k, dtype=dtype), ones(k, m, dtype=dtype), dtype=dtype, isa=isa)


@pytest.mark.parametrize(("a", "b", "expected"), [(U8(255), S8(127), 129540), (S8(-128), S8(-128), 65536)])
def test_pairs_of_bytes_do_not_saturate(isa, a, b, expected):
    check_both_ways(np.full((1, 4), a), np.full((4, 1), b), np.array([[expected]]), isa=isa)


def test_int32_does_not_pass_through_float32(isa):
    a, b = np.full((1, 1041), 127, S8), np.full((1041, 1), 127, S8)
    check_both_ways(a, b, np.array([[16790289]]), isa=isa)
    check_both_ways(a, b, np.array([[16790291]]), bias=2, post_ops=["relu"], isa=isa)


def test_int32_wraps_around(isa):
    a, b = np.full((1, 33026), 255, U8), np.full((33026, 1), 255, U8)
    assert_same(jd.matmul(a[:, 1:], b[1:], isa=isa), [[33025 * 255**2]])
    assert_same(jd.matmul(a, b, isa=isa), [[33026 * 255**2 - 2**32]])


def test_float16_subnormals_survive(isa):
    check_both_ways(np.full((5, 40), 2.0**-24, F16), np.full((40, 20), 2.0**-24, F16), isa=isa)


@pytest.mark.parametrize("level", NATIVE)
@pytest.mark.parametrize("dtype", [F16, BF16])
def test_random_halves_lose_no_more_than_float32_sums_do(level, rng, dtype):
    a, b = (rng.standard_normal(shape).astype(dtype) for shape in ((40, 700), (700, 50)))
    wide_a, wide_b = a.astype(float), b.astype(float)
    error = jd.matmul(a, b, dtype=np.float32, isa=level) - wide_a @ wide_b
    assert (abs(error) <= 2**-20 * (abs(wide_a) @ abs(wide_b))).all()
