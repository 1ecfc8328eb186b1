"""Products of int16, int32, int64 and complex operands, against numpy's."""

import itertools
import pickle

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.ops.machine import machine
from tests.levels import on_levels
from tests.matmul.products import LAYOUTS, assert_same
from tests.memory import ENDS, guarded, poisoned

WIDE = ["int16", "int32", "int64", "complex64", "complex128"]
OTHERS = ["int8", "uint8", "float16", "float32", "float64"]

each_wide_type = pytest.mark.parametrize("dtype", WIDE)


def drawn(rng, shape, dtype, is_small=False):
    """Integers over their whole range, so that they wrap; and small whole floats, whose sums are exact."""
    dtype = np.dtype(dtype)
    if dtype.kind in "iu" and not is_small:
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    real, imaginary = rng.integers(0 if dtype.kind == "u" else -4, 5, (2, *shape))
    return np.asarray(real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)


@each_wide_type
def test_every_level_stays_inside_its_arrays(isa, rng, dtype):
    for (m, k, n), end in zip([(11, 37, 29), (2, 45, 3)], ENDS, strict=True):
        a, b = drawn(rng, (m, k), dtype), drawn(rng, (k, n), dtype)
        out = guarded(poisoned((m, n), dtype), end)
        assert_same(jd.matmul(guarded(a, end), guarded(b, end), out=out, isa=isa), a @ b, dtype)


@on_levels("avx2_vnni", "avx512_vnni")
def test_int32_in_halves_carries_between_them(isa, monkeypatch, fresh_plans, rng):
    monkeypatch.setattr(machine(), "core", machine().core._replace(int32_cost=2))
    edges = np.int32([0x7FFF, 0x8000, 0xFFFF, 0x7FFF8000, 0x7FFFFFFF, -1, -0x8000, -0x80000000])
    a, b = guarded(rng.choice(edges, (13, 35))), guarded(rng.choice(edges, (35, 21)))
    dense = jd.Matmul(b=b, isa=isa)
    assert "halves" in jd.plan(dense, a).impl
    for left in (a, guarded(np.asfortranarray(a)), a[:2]):
        assert_same(dense(left), left @ b)
    assert_same(jd.matmul(a, b, isa=isa), a @ b)


@each_wide_type
def test_any_strides(width_isa, rng, dtype):
    a, b = drawn(rng, (2, 7, 19), dtype), drawn(rng, (19, 21), dtype)
    for name in ("transposed", "reversed", "record field"):
        left, right, out = (guarded(LAYOUTS[name](x)) for x in (a, b, poisoned((2, 7, 21), dtype)))
        assert_same(jd.matmul(left, right, out=out, isa=width_isa), a @ b)


@each_wide_type
@pytest.mark.parametrize("isa", [None, "reference"])
def test_vectors_and_empty_axes(isa, rng, dtype):
    for left, right in [((70,), (70,)), ((70,), (70, 33)), ((33, 70), (70,)), ((3, 0), (0, 2))]:
        a, b = drawn(rng, left, dtype), drawn(rng, right, dtype)
        assert_same(jd.matmul(a, b, isa=isa), a @ b, dtype)


@pytest.mark.parametrize("dtype", ["int16", "int64", "complex128"])
def test_blocks_and_threads(small_caches, rng, dtype):
    a, b = drawn(rng, (97, 1100), dtype), drawn(rng, (1100, 70), dtype)
    assert_same(jd.matmul(a, b, threads=2), a @ b)


@each_wide_type
def test_mixed_pairs_have_numpys_type(width_isa, rng, dtype):
    for index, other in enumerate(OTHERS + WIDE[: WIDE.index(dtype)]):
        types = (dtype, other)[:: 1 if index % 2 else -1]
        is_small = np.result_type(*types).kind != "i"
        a, b = (drawn(rng, *each, is_small) for each in zip([(5, 9), (9, 11)], types, strict=True))
        assert_same(jd.matmul(guarded(a), guarded(b), isa=width_isa), a @ b, (a @ b).dtype)


def test_int64_rounds_once_on_its_way_to_float64(width_isa, rng):
    a = drawn(rng, (9, 8), np.int64) >> rng.integers(0, 12, (9, 8))
    assert_same(jd.matmul(a, np.eye(8), isa=width_isa), a.astype(np.float64), np.float64)


@pytest.mark.parametrize(("dtype", "bound"), [("complex64", 1e-6), ("complex128", 1e-14)])
def test_a_small_part_is_not_lost_beside_a_large_one(rng, dtype, bound):
    a, b = ((rng.random((20, 20)) + 1e-20j * rng.random((20, 20))).astype(dtype) for _ in range(2))
    exact = a.astype(np.clongdouble) @ b.astype(np.clongdouble)
    np.testing.assert_allclose(jd.matmul(a, b).imag, exact.imag, rtol=bound)


@each_wide_type
@on_levels("avx2", "avx512")
def test_prepared_with_an_epilogue(isa, rng, dtype):
    a, b, bias, scale, factor = (drawn(rng, s, dtype) for s in [(9, 23), (23, 19), (19,), (19,), (9, 1)])
    last = [] if "complex" in dtype else ["relu"]
    expected = ((a @ b) * scale + bias) * factor
    expected = np.maximum(expected, 0) if last else expected
    for level in (isa, "reference"):
        dense = jd.Matmul(b=b, bias=bias, scale=scale, post_ops=["mul", *last], isa=level)
        assert_same(pickle.loads(pickle.dumps(dense))(a, post_args=[factor]), expected, dtype)


@pytest.mark.parametrize(
    ("dtype", "result"),
    [("int16", "int32"), ("int32", "int64"), ("int16", "float32"), ("complex64", "complex128")],
)
def test_a_wider_result_is_also_the_type_of_the_sums(rng, dtype, result):
    a, b = (drawn(rng, (6, 6), dtype, result == "float32") for _ in range(2))
    expected = np.matmul(a, b, dtype=result)
    assert_same(jd.matmul(a, b, dtype=result), expected, result)
    assert_same(jd.Matmul(b=b)(a, out=poisoned((6, 6), result)), expected)


def test_complex128_rounds_to_complex64(width_isa, rng):
    a = rng.random((5, 7)) + 1j * rng.random((5, 7))
    assert_same(jd.matmul(a, np.eye(7), dtype="c8", isa=width_isa), a.astype("c8"), "c8")


def test_lists_take_the_other_operands_type():
    large = 2**62 + 1
    assert_same(jd.Matmul(b=[[large]])(np.ones((1, 1), np.longlong)), [[large]], np.int64)
    assert_same(jd.matmul([1j, 2], np.ones((2, 1), np.float32)), [2 + 1j], np.complex64)


def test_a_repeated_complex_call_skips_python(monkeypatch):
    a = np.ones((3, 3), np.complex64)
    for _ in range(3):
        jd.matmul(a, a)
    monkeypatch.setattr("jitdnn.ops.run.Call.run", None)
    assert_same(jd.matmul(a, a), a @ a)


@pytest.mark.parametrize(
    ("dtype", "options", "error", "message"),
    [
        ("int32", {"dtype": "int16"}, TypeError, "cannot be stored as int16"),
        ("complex64", {"dtype": "float32"}, TypeError, "cannot be stored as float32"),
        ("int16", {"scale": 0.5}, TypeError, "scale has type float64.*dtype=np.float32"),
        ("int32", {"bias": 1j}, TypeError, "bias"),
        ("int16", {"bias": 1 << 20}, ValueError, "do not fit in int16"),
        ("int64", {"post_ops": ["tanh"]}, ValueError, "tanh does not keep int64 whole"),
        ("complex64", {"post_ops": ["relu"]}, ValueError, "relu is not defined for complex"),
        ("int16", {"zero_point": 1}, ValueError, "zero_point"),
    ],
)
def test_what_has_no_meaning_is_refused(dtype, options, error, message):
    with pytest.raises(error, match=message):
        jd.matmul(np.ones((2, 2), dtype), np.ones((2, 2), dtype), **options)


def test_jit_multiplies_integers_on_the_tile(rng):
    product = jd.jit(lambda a, b: a @ b + 1)
    for types in [*itertools.pairwise(["int16", "int16", "int32", "uint32", "uint32"]), ("int64", "bool")]:
        a, b = drawn(rng, (9, 30), types[0]), drawn(rng, (30, 17), types[1])
        assert_same(product(a, b), a @ b + 1, (a @ b).dtype)
        assert "matmul" in jd.plan(product, a, b).impl
    weights, x = drawn(rng, (30, 17), "int16"), drawn(rng, (9, 30), "int16")
    dense = jd.Matmul(b=weights)
    assert_same(jd.jit(lambda x: dense(x) * 0.5)(x), x @ weights * 0.5)
    with pytest.raises(TypeError, match="complex"):
        jd.jit(lambda x: jd.matmul(x, np.ones((30, 2), "c8")))(x)
