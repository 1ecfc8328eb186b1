"""`jd.Matmul` and its constants."""

import copy
import weakref

import numpy as np
import pytest

import jitdnn as jd
from tests.levels import on_levels
from tests.matmul.products import LAYOUTS, assert_same, both_floats, integers, ones, product
from tests.memory import guarded

pytestmark = on_levels("avx2", "avx512", "reference")


@both_floats
@pytest.mark.parametrize("n", [1, 3, 70])
def test_packed_weights_serve_any_number_of_rows(isa, rng, dtype, n):
    b = integers(rng, (19, n), dtype)
    dense = jd.Matmul(b=b, isa=isa)
    for shape in ((19,), (0, 19), (1, 19), (13, 19), (96, 19), (101, 19), (2, 3, 19)):
        a = integers(rng, shape, dtype)
        assert_same(dense(a), product(a, b), dtype)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_weights_are_packed_from_any_layout(isa, rng, layout):
    a, b = integers(rng, (5, 21)), integers(rng, (2, 21, 19))
    assert_same(jd.Matmul(b=guarded(LAYOUTS[layout](b)), isa=isa)(a), product(a, b))


@pytest.mark.parametrize("constants", ["", "a", "b", "ab"])
def test_constants_are_copied_and_the_rest_are_passed(isa, rng, constants):
    operands = {"a": integers(rng, (4, 5)), "b": integers(rng, (5, 6))}
    bias, scale = integers(rng, 6), integers(rng, 6)
    expected = product(**operands) * scale + bias
    given = {name: operands.pop(name) for name in constants}
    dense = jd.Matmul(**given, bias=bias, scale=scale, isa=isa)
    for array in (*given.values(), bias, scale):
        array[...] = np.nan
    for _ in range(2):
        assert_same(dense(*operands.values()), expected)


def test_weights_are_packed_once(monkeypatch, rng):
    dense = jd.Matmul(b=integers(rng, (30, 40)))
    monkeypatch.setattr("jitdnn.ops.run.aligned_zeros", None)  # packing again would call it
    for rows in (1, 7, 200):
        assert "packed once" in jd.plan(dense, ones(rows, 30)).explain()
        assert dense(ones(rows, 30)).shape == (rows, 40)


def test_one_primitive_serves_both_float_types(isa, rng):
    b = integers(rng, (9, 20))
    dense = jd.Matmul(b=b, isa=isa)
    for dtype in (np.float64, np.float32, np.float64):
        a = integers(rng, (3, 9), dtype)
        assert_same(dense(a), product(a, b), dtype)


def test_out_and_post_args_come_with_each_call(isa, rng):
    b = integers(rng, (8, 8))
    dense = jd.Matmul(b=b, post_ops=["add", "relu"], isa=isa)
    for _ in range(3):
        x = integers(rng, (5, 8))
        expected = np.maximum(product(x, b) + x, 0)
        assert dense(x, post_args=[x], out=x) is x
        assert_same(x, expected)


def test_a_primitive_survives_clearing_the_cache():
    dense = jd.Matmul(b=ones(3, 3))
    dense(ones(2, 3))
    jd.cache_clear()
    assert_same(dense(ones(2, 3)), np.full((2, 3), 3))


def test_a_primitive_holds_no_operand_and_is_freed_at_once():
    a, b, out = ones(2, 3), ones(3, 3), ones(2, 3)
    dense = jd.Matmul(b=b)
    dense(a, out=out)
    arrays, primitive = [weakref.ref(array) for array in (a, b, out)], weakref.ref(dense)
    del a, b, out
    assert all(array() is None for array in arrays)
    del dense
    assert primitive() is None


def test_a_model_can_be_copied():
    layers = [jd.Matmul(b=ones(3, 2))]
    assert_same(copy.deepcopy(layers)[0](ones(3)), [3, 3])
