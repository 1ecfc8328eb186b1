"""Types, bias, scale, post-ops and threads."""

import numpy as np
import pytest

import jitdnn as jd
from tests.levels import on_levels
from tests.matmul.products import assert_same, both_floats, integers, ones, product

pytestmark = on_levels("avx2", "avx512", "reference")


@pytest.fixture
def operands(rng):
    return integers(rng, (2, 7, 9)), integers(rng, (9, 21))


def test_float64_with_float32_sums_in_float64(isa):
    fine, plain = np.full((3, 2), 1 + 2.0**-40), ones(2, 3)
    assert_same(jd.matmul(fine, plain, isa=isa), np.full((3, 3), 2 + 2.0**-39), np.float64)
    assert_same(jd.matmul(plain, fine, isa=isa), np.full((2, 2), 3 + 3 * 2.0**-40), np.float64)


def test_lists_take_the_other_operands_type(isa):
    assert_same(jd.matmul([[1, 2]], ones(2, 1), isa=isa), [[3]], np.float32)
    assert_same(jd.matmul(ones(2), (0.5, 2), isa=isa), 2.5, np.float32)
    assert_same(jd.matmul([[1, 2]], [[3], [4]], isa=isa), [[11]], np.float64)
    assert_same(jd.Matmul(b=[[1], [2]], isa=isa)(ones(1, 2)), [[3]], np.float32)


@both_floats
@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (np.uint8, [0, 2, 2, 0, 255, 255, 0, 255, 0]),
        (np.int8, [0, 2, 2, -2, 127, 127, -128, 127, 0]),
        (np.int32, [0, 2, 2, -2, 300, 2**31 - 1, -(2**31), 2**31 - 1, 0]),
        (np.float16, [0.5, 1.5, 2.5, -2.5, 300, np.inf, -np.inf, np.inf, np.nan]),
        (np.float64, [0.5, 1.5, 2.5, -2.5, 300, 2**31, -(2**40), np.inf, np.nan]),
    ],
)
def test_results_round_to_even_and_saturate(isa, dtype, result, expected):
    b = np.array([[0.5, 1.5, 2.5, -2.5, 300, 2**31, -(2**40), np.inf, np.nan]], dtype)
    assert_same(jd.matmul(ones(1), b, dtype=result, isa=isa), expected, result)
    assert_same(jd.matmul(ones(1), b, out=np.empty(9, result), isa=isa), expected, result)


def test_float64_sums_round_once(isa):
    def narrowed(value, dtype):
        return jd.matmul([1.0], [value], dtype=dtype, isa=isa).view(np.uint16)

    assert narrowed(1 + 2**-11 + 2**-40, np.float16) == 0x3C01
    assert narrowed(1 + 2**-8 + 2**-40, jd.bfloat16) == 0x3F81
    assert narrowed(2**-133, jd.bfloat16) == 0x0001


@pytest.mark.parametrize("shape", [(), (1,), (21,), (7, 1), (7, 21), (2, 1, 1), (2, 7, 21)], ids=str)
def test_bias_broadcasts(isa, rng, operands, shape):
    bias = integers(rng, shape)
    assert_same(jd.matmul(*operands, bias=bias, isa=isa), product(*operands) + bias, np.float32)


@pytest.mark.parametrize("dtype", ["f8", "f2", "i8", "i4", "i2", "i1", "u1", "?", "g"])
def test_side_arrays_of_any_real_type_leave_the_results_type_alone(isa, rng, operands, dtype):
    side = rng.integers(0, 9, 21).astype(dtype)
    result = jd.matmul(*operands, bias=side, scale=side, post_ops=["mul"], post_args=[side], isa=isa)
    assert_same(result, (product(*operands) * side + side) * side, np.float32)


@pytest.mark.parametrize("scale", [2, -0.5, np.float32(3), np.array(0.25), [4.0], list(range(21))], ids=repr)
def test_scale_comes_before_bias(isa, operands, scale):
    assert_same(jd.matmul(*operands, scale=scale, bias=1, isa=isa), product(*operands) * scale + 1)


@both_floats
def test_post_ops_run_in_order_and_take_their_arrays_in_order(isa, rng, operands, dtype):
    a, b = (operand.astype(dtype) for operand in operands)
    x, y = integers(rng, (2, 7, 21), dtype), integers(rng, (7, 1), dtype)
    result = jd.matmul(a, b, post_ops=["add", "relu", "mul", "add"], post_args=[x, y, -3], isa=isa)
    assert_same(result, np.maximum(product(a, b) + x, 0) * y - 3, dtype)


def test_the_longest_chain_has_room_for_its_arrays(isa, rng, operands):
    arrays = [integers(rng, (7, 21)) for _ in range(32)]
    for _ in range(2):
        result = jd.matmul(*operands, scale=2, bias=1, post_ops=["add"] * 32, post_args=arrays, isa=isa)
        assert_same(result, 2 * product(*operands) + 1 + sum(arrays))


@pytest.mark.parametrize("k", [0, 9, 9000])
def test_accumulating_in_place_adds_once_per_call(isa, rng, k):
    a, b, total = integers(rng, (5, k)), integers(rng, (k, 40)), integers(rng, (5, 40))
    expected = total + 3 * product(a, b)
    for _ in range(3):
        jd.matmul(a, b, post_ops=["add"], post_args=[total], out=total, isa=isa)
    assert_same(total, expected)


def test_sides_follow_a_result_that_lacks_an_axis(isa, rng):
    matrix, vector, side = integers(rng, (6, 6)), integers(rng, 6), integers(rng, 6)
    assert_same(jd.matmul(matrix, vector, bias=side, isa=isa), product(matrix, vector) + side)
    assert_same(jd.matmul(vector, matrix, scale=side, isa=isa), product(vector, matrix) * side)


@both_floats
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((150, 300), (300, 170)),
        ((1, 900), (900, 800)),
        ((4, 20000), (20000, 30)),
        ((50, 20, 30), (50, 30, 20)),
    ],
    ids=str,
)
def test_bits_do_not_depend_on_threads(width_isa, emulated, rng, dtype, a, b):
    if emulated:
        pytest.skip("the emulator has one thread")
    a, b = rng.standard_normal(a).astype(dtype), rng.standard_normal(b).astype(dtype)
    counts = (1, 2, 3, 7)
    assert len({jd.matmul(a, b, isa=width_isa, threads=n).tobytes() for n in counts}) == 1
    assert len({jd.Matmul(b=b, isa=width_isa, threads=n)(a).tobytes() for n in counts}) == 1


def test_threads_are_a_cap_and_small_problems_take_one():
    large, small = ones(512, 512), ones(8, 8)
    assert [jd.plan(jd.matmul, large, large, isa="avx2", threads=n).threads for n in (1, 2, 5)] == [1, 2, 5]
    assert jd.plan(jd.matmul, small, small, isa="avx2", threads=5).threads == 1
