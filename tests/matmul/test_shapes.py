"""np.matmul's shapes, and sizes on both sides of every tile and block."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import jitdnn as jd
from tests.levels import on_levels
from tests.matmul.products import LAYOUTS, assert_same, both_floats, check, integers, ones, product
from tests.memory import ENDS, guarded, poisoned

RANKS = [
    ((5,), (5,)),
    ((5,), (5, 3)),
    ((4, 5), (5,)),
    ((5,), (2, 5, 3)),
    ((2, 4, 5), (5,)),
    ((2, 4, 5), (5, 3)),
    ((4, 5), (2, 5, 3)),
    ((2, 1, 4, 5), (3, 5, 2)),
    ((2, 1, 3, 1, 2, 1, 2, 3), (2, 1, 3, 1, 2, 3, 2)),
    ((1,) * 28 + (2, 3), (3, 2)),
]
EMPTY = [
    ((0, 3), (3, 4)),
    ((4, 3), (3, 0)),
    ((4, 0), (0, 4)),
    ((0,), (0,)),
    ((2, 40, 0), (0, 70)),
    ((0, 4, 8), (0, 8, 4)),
    ((0, 4, 8), (1, 8, 4)),
]


@on_levels("avx2", "avx512", "reference")
@pytest.mark.parametrize(("a", "b"), RANKS + EMPTY, ids=str)
def test_shapes_follow_numpy(isa, rng, a, b):
    a, b = integers(rng, a), integers(rng, b)
    check(a, b, isa=isa)
    assert_same(jd.matmul(a, b, isa=isa), product(a, b), np.float32)
    assert_same(jd.Matmul(b=b, isa=isa)(a), product(a, b), np.float32)


@both_floats
def test_every_level_is_exact_with_a_tail_on_each_axis(isa, rng, dtype):
    check(integers(rng, (13, 19), dtype), integers(rng, (19, 35), dtype), isa=isa)


@both_floats
def test_every_small_width_and_height(width_isa, rng, dtype):
    for n in range(1, 35):
        m, k = 1 + n * 5 % 14, 1 + n * 7 % 23
        check(integers(rng, (m, k), dtype), integers(rng, (k, n), dtype), isa=width_isa)


@both_floats
@pytest.mark.parametrize(
    ("a", "b"),
    [
        pytest.param((1, 700), (700, 900), id="one row"),
        pytest.param((900, 700), (700, 1), id="one column"),
        pytest.param((301, 257), (257, 5), id="narrow"),
        pytest.param((5, 9001), (9001, 70), id="blocks of K"),
        pytest.param((101, 4500), (4500, 67), id="blocks of K under many rows"),
        pytest.param((97, 300), (300, 2100), id="blocks of N"),
        pytest.param((100, 512), (512, 128), id="rows in the same cache sets"),
        pytest.param((1001, 3, 3), (1001, 3, 3), id="a stack of tiny matrices"),
    ],
)
def test_large_problems_in_each_orientation(width_isa, emulated, rng, dtype, a, b):
    if emulated:
        pytest.skip("too slow on the emulator")
    a, b = integers(rng, a, dtype), integers(rng, b, dtype)
    transposed = LAYOUTS["transposed"]
    for left, right in ((a, b), (transposed(a), b), (a, transposed(b))):
        check(left, right, isa=width_isa)
    assert_same(jd.Matmul(b=b, isa=width_isa)(a), product(a, b))


def test_more_rows_cost_no_new_kernel(width_isa):
    b = ones(40, 50)
    for rows in ((200, 333, 1000), (20_000, 70_001)):  # results that fit in L2, and that do not
        assert len({jd.plan(jd.matmul, ones(m, 40), b, isa=width_isa).code for m in rows}) == 1


@both_floats
def test_rounding_error_is_that_of_a_plain_sum(width_isa, rng, dtype):
    a, b = (rng.standard_normal(shape).astype(dtype) for shape in ((9, 500), (500, 21)))
    exact = a.astype(np.longdouble) @ b.astype(np.longdouble)
    error = np.abs(jd.matmul(a, b, isa=width_isa) - exact)
    assert (error <= 4 * np.finfo(dtype).eps * product(np.abs(a), np.abs(b))).all()


SIDES = st.one_of(st.integers(0, 9), st.integers(1, 70), st.sampled_from([95, 96, 129]))


@settings(max_examples=120)
@given(
    data=st.data(),
    sides=st.tuples(SIDES, SIDES, SIDES),
    batches=mutually_broadcastable_shapes(num_shapes=2, max_dims=2, max_side=3),
    types=st.tuples(*[st.sampled_from([np.float32, np.float64])] * 3),
    prepared=st.booleans(),
    fused=st.booleans(),
)
def test_any_geometry_stays_inside_its_arrays(width_isa, data, sides, batches, types, prepared, fused):
    def placed(values):
        layout = LAYOUTS[data.draw(st.sampled_from(list(LAYOUTS)))]
        return guarded(layout(values), data.draw(st.sampled_from(ENDS)))

    (m, k, n), rng = sides, np.random.default_rng(0)
    a = placed(integers(rng, (*batches.input_shapes[0], m, k), types[0]))
    b = placed(integers(rng, (*batches.input_shapes[1], k, n), types[1]))
    expected, options, each_call = product(a, b), {"isa": width_isa, "threads": 3}, {}
    if fused:
        bias, factor = placed(integers(rng, n)), placed(integers(rng, expected.shape))
        options |= {"bias": bias, "post_ops": ["relu", "mul"]}
        expected, each_call = np.maximum(expected + bias, 0) * factor, {"post_args": [factor]}
    out = placed(poisoned(expected.shape, types[2]))
    if prepared:
        jd.Matmul(b=b, **options)(a, out=out, **each_call)
    else:
        jd.matmul(a, b, out=out, **options, **each_call)
    assert_same(out, expected)
