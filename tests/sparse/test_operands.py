"""Formats, types and options."""

import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse

import jitdnn as jd
from jitdnn.api.binding.sparse import product as front_end
from tests.levels import on_levels
from tests.matmul.products import assert_same, integers, ones
from tests.memory import poisoned
from tests.sparse.matrices import both_forms, both_sides, check, mixed, operands, product, scattered, to_scipy

FLOATS = np.float64, np.float32, np.float16, jd.bfloat16


@both_forms
@both_sides
@pytest.mark.parametrize("name", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
def test_every_scipy_format(form, on_left, name, rng):
    plain = to_scipy(scattered(rng, 24, 18), np.float32)
    for kind in ("array", "matrix"):
        matrix = getattr(scipy.sparse, f"{name}_{kind}")(plain)
        matrix = matrix.tobsr((2, 3)) if name == "bsr" else matrix
        a, b = operands(rng, matrix, 5, on_left)
        assert_same(form(a, b)(), product(a, b), np.float32)


def with_stored_zeros(name):
    """Tridiagonal, with a zero in the middle."""
    data = np.float32([[1, 2, 3, 4], [1, 1, 0, 1], [4, 3, 2, 1]])
    if name == "dia":
        return scipy.sparse.dia_array((data, [-1, 0, 1]), (4, 4))
    matrix = scipy.sparse.dia_array((data + 9 * (data == 0), [-1, 0, 1]), (4, 4)).asformat(name)
    if name == "dok":
        matrix._dict[2, 2] = np.float32(0)
    elif name == "lil":
        matrix.data[2][1] = 0.0
    else:
        matrix = matrix.tobsr((2, 2)) if name == "bsr" else matrix
        matrix.data[matrix.data == 9] = 0
    return matrix


@both_forms
@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
def test_stored_zeros_are_multiplied_as_in_scipy(isa, form, name):
    matrix, x = with_stored_zeros(name), np.float32([1, 1, np.nan, 1])
    for a, b in ((matrix, x), (x, matrix)):
        assert np.isnan((a @ b)[2])
        check(form, a, b, a @ b, isa=isa)


@both_forms
@both_sides
@pytest.mark.parametrize("shape", [(5, 9), (9, 5), (1, 1)])
@pytest.mark.parametrize("stored", [0, 3, 12])
def test_diagonals_may_be_short_or_stick_out(form, on_left, shape, stored, rng):
    offsets = [2, -40, 0, -4, 8, 40, -1]
    data, dense = integers(rng, (len(offsets), stored)), np.zeros(shape)
    for (diagonal, column), value in np.ndenumerate(data):
        if column < shape[1] and 0 <= (row := column - offsets[diagonal]) < shape[0]:
            dense[row, column] = value
    a, b = operands(rng, scipy.sparse.dia_array((data, offsets), shape), 3, on_left)
    check(form, a, b, dense @ b if on_left else a @ dense)


@both_forms
@both_sides
@pytest.mark.parametrize("name", ["csr", "csc", "bsr", "jitdnn"])
def test_spare_room_after_the_entries_is_ignored(isa, form, on_left, name, rng):
    matrix = to_scipy(scattered(rng, 12, 18), np.float32)
    matrix = matrix.tobsr((2, 3)) if name == "bsr" else matrix.tocsc() if name == "csc" else matrix
    a, b = operands(rng, matrix, 5, on_left)
    expected = product(a, b)
    matrix.data = np.concatenate([matrix.data, np.nan * matrix.data[:3]])
    matrix.indices = np.append(matrix.indices, np.int32([0, -1, 10**9]))
    if name == "jitdnn":
        own = jd.CSR(matrix.data, matrix.indices, matrix.indptr, matrix.shape)
        a, b = (own, b) if on_left else (a, own)
    check(form, a, b, expected, isa=isa)


def test_a_repeated_call_sees_the_spare_room_grow_and_shrink(isa):
    matrix = jd.CSR(np.float32([1, 2, 4, 8]), np.int32([0, 1, 0, 1]), np.int32([0, 0]), (1, 2))
    for matrix.indptr[1] in (4, 2, 2, 3, 0, 4, 2):
        total = 2 ** matrix.indptr[1] - 1
        assert jd.matmul(matrix, ones(2), isa=isa).item() == total
        assert jd.matmul(ones(1), matrix, isa=isa).sum() == total


@both_forms
def test_lists_with_spare_room_take_the_other_operands_type(form):
    assert_same(form(jd.CSR([2, 5], [1, 9], [0, 1], (1, 2)), np.float32([3, 4]))(), [8], np.float32)


@both_forms
@pytest.mark.parametrize("name", ["csr", "coo", "dok"])
def test_a_sparse_vector(form, name, rng):
    values, dense = integers(rng, 20), integers(rng, (20, 20))
    vector = scipy.sparse.coo_array(values).asformat(name)
    for a, b in ((vector, dense), (dense, vector), (vector, dense[0]), (dense[0], vector)):
        check(form, a, b)


@both_forms
@both_sides
@on_levels("avx2", "avx512", "reference")
@pytest.mark.parametrize(("values", "dense"), list(itertools.product(FLOATS, FLOATS)))
def test_every_pair_of_types(isa, form, on_left, values, dense, rng):
    wanted = values if values is dense else np.float64 if np.float64 in (values, dense) else np.float32
    for n in (1, 35):
        a, b = operands(rng, scattered(rng, 70, 60, 12, values), n, on_left, dense)
        result = form(a, b, isa=isa)()
        assert result.dtype == wanted
        assert_same(result.astype(float), product(a, b).astype(wanted).astype(float))


@both_forms
def test_half_types_sum_in_float32(width_isa, form):
    for dtype, k in ((np.float16, 4096), (jd.bfloat16, 1024)):
        row = jd.CSR(ones(k, dtype=dtype), np.arange(k), [0, k], (1, k))
        assert form(row, ones(k, 1, dtype=dtype), isa=width_isa)().item() == k


@both_forms
@both_sides
@pytest.mark.parametrize("types", [("i4", "i8"), ("i8", "i4"), ("i8", "i8"), (">i4", ">i8")], ids="-".join)
def test_index_types(width_isa, form, on_left, types, rng):
    plain = mixed(rng)
    matrix = jd.CSR(plain.data, plain.indices.astype(types[0]), plain.indptr.astype(types[1]), plain.shape)
    a, b = operands(rng, plain, 9, on_left)
    check(form, *((matrix, b) if on_left else (a, matrix)), product(a, b), isa=width_isa)


@both_forms
def test_strided_and_read_only_arrays_are_left_as_they_were(form, rng):
    plain, b = mixed(rng), integers(rng, (90, 4))
    for step in (1, 2):
        parts = [np.repeat(part, step)[::step] for part in (plain.data, plain.indices, plain.indptr)]
        for part in parts:
            part.flags.writeable = False
        check(form, jd.CSR(*parts, plain.shape), b, product(plain, b))
    matrix = to_scipy(plain, np.float32)
    check(form, matrix, b, product(plain, b))
    assert_same(matrix.indices, plain.indices)
    assert_same(matrix.data, plain.data)


def test_lists_take_the_other_operands_type():
    assert_same(jd.matmul(jd.CSR([2], [1], [0, 1], (1, 2)), np.float32([3, 4])), [8], np.float32)
    assert_same(jd.matmul(jd.CSR(np.float16([2]), [1], [0, 1], (1, 2)), [3, 4]), [8], np.float16)
    assert_same(jd.matmul([3], jd.CSR([], [], [0, 0], (1, 2))), [0, 0], np.float64)


@both_forms
@both_sides
@pytest.mark.parametrize("n", [1, 5, 70])
def test_scale_bias_and_post_ops(width_isa, form, on_left, n, rng):
    a, b = operands(rng, mixed(rng), n, on_left)
    sums = product(a, b)
    scale, bias = integers(rng, (2, sums.shape[1]))
    rows, whole = integers(rng, (len(sums), 1)), integers(rng, sums.shape)
    options = {"scale": scale, "bias": bias, "isa": width_isa}
    light = form(a, b, post_ops=["mul", "add"], **options)
    assert_same(light(post_args=[rows, whole]), (sums * scale + bias) * rows + whole, np.float32)

    post_ops = ["add", ("linear", 1 / 64, 0), "tanh", "mul", ("linear", 16, 128)]
    expected = np.tanh((sums * scale + bias + whole) / 64) * rows * 16 + 128
    result = form(a, b, post_ops=post_ops, dtype=np.uint8, **options)(post_args=[whole, rows])
    assert result.dtype == np.uint8
    assert np.abs(result - expected).max() <= 0.501


@both_forms
@both_sides
def test_out_may_be_an_input(width_isa, form, on_left, rng):
    a, b = operands(rng, mixed(rng, 60, 60), 20, on_left)
    expected, total = product(a, b), integers(rng, (60, 20) if on_left else (20, 60))
    before, accumulate = total.copy(), form(a, b, post_ops=["add"], isa=width_isa)
    for calls in (1, 2):
        assert_same(accumulate(out=total, post_args=[total]), before + calls * expected)
    multiply = form(a, b, isa=width_isa)
    multiply(out=poisoned(total.shape, np.float32))
    assert_same(multiply(out=b if on_left else a), expected)


def test_out_may_be_the_sparse_operands_own_values(rng):
    matrix, x = scattered(rng, 50, 50), integers(rng, 50)
    expected = product(matrix, x)
    jd.matmul(matrix, x, out=poisoned(50, np.float32))
    assert_same(jd.matmul(matrix, x, out=matrix.data[-50:]), expected)


def test_a_constant_is_a_copy_and_suits_any_width(rng):
    matrix = mixed(rng)
    layer, dense = jd.Matmul(a=matrix), to_scipy(matrix).toarray()
    matrix.data[:], matrix.indices[:] = np.nan, -1
    for n in (1, 200, 16, 40, 64, 8, 1):
        b = integers(rng, (90, n))
        assert_same(layer(b), dense @ b)


def test_the_dense_operand_may_be_the_constant(rng):
    b = integers(rng, (90, 90))
    for matrix in (mixed(rng, 90), mixed(rng, 90)):
        assert_same(jd.Matmul(b=b)(matrix), product(matrix, b))
        assert_same(jd.Matmul(a=b)(matrix), product(b, matrix))
        assert_same(jd.Matmul(a=matrix, b=b)(), product(matrix, b))
        assert_same(jd.Matmul()(matrix, b), product(matrix, b))


def test_a_repeated_call_is_not_bound_again_yet_sees_new_contents(rng, monkeypatch):
    matrix, b = mixed(rng, 300, 300), integers(rng, (300, 6))
    jd.matmul(matrix, b)
    monkeypatch.setattr(front_end, "_bind", None)
    other = jd.CSR(
        matrix.data[::-1].copy(),
        matrix.indices[::-1].copy(),
        matrix.indptr[-1] - matrix.indptr[::-1],
        (300, 300),
    )
    assert_same(jd.matmul(other, b), product(matrix, b)[::-1])


def test_csr_is_plain_data(rng):
    matrix = mixed(rng)
    assert_same(jd.matmul(pickle.loads(pickle.dumps(matrix)), ones(90)), product(matrix, ones(90)))


def test_scipy_is_not_needed():
    script = """
import sys; sys.modules["scipy"] = None
import jitdnn as jd
assert "jitdnn.kernels.sparse" not in sys.modules
print(jd.matmul(jd.CSR([2.0], [1], [0, 1], (1, 2)), [3, 4]))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[8.]\n"
