"""Sparse matrices of integers and booleans, which take the dense operand's type."""

import pickle

import numpy as np
import pytest
import scipy.sparse

import jitdnn as jd
from tests.matmul.products import assert_same, integers, product
from tests.memory import guarded


@pytest.mark.parametrize("values", [bool, np.int8, np.uint16, np.int64])
@pytest.mark.parametrize("name", ["csr", "csc", "coo", "lil", "dia", "bsr", "dok"])
def test_every_format(rng, values, name):
    dense = (rng.integers(0, 4, (6, 6)) * (rng.random((6, 6)) < 0.5)).astype(values)
    matrix, x = scipy.sparse.csr_array(dense).asformat(name), integers(rng, (6, 6))
    assert_same(jd.matmul(matrix, x), product(dense, x), np.float32)
    assert_same(jd.matmul(x, matrix), product(x, dense), np.float32)
    assert matrix.dtype == values


def test_a_prepared_one_suits_each_float_type(width_isa, rng):
    matrix = jd.CSR(guarded(np.int32([3, -1, 2])), [2, 0, 0], [0, 1, 3], (2, 3))
    prepared = pickle.loads(pickle.dumps(jd.Matmul(a=matrix, isa=width_isa)))
    for dtype in (np.float64, jd.bfloat16, np.float16, np.float64):
        x = guarded(integers(rng, (3, 5), dtype))
        for result in (prepared(x), jd.matmul(matrix, x, isa=width_isa)):
            assert_same(result, product([[0, 0, 3], [1, 0, 0]], x), dtype)


@pytest.mark.parametrize(("data", "total"), [(np.int8([100, 100]), 200), (np.array([True, True]), 2)])
def test_repeated_entries_add_up_as_floats(data, total):
    matrix = jd.CSR(data, [0, 0], [0, 2], (1, 1))
    assert_same(jd.matmul(matrix, [1]), [total], np.float64)
    assert_same(jd.Matmul(a=matrix)(np.float32([1])), [total], np.float32)


def test_edits_between_calls_are_seen():
    matrix, x = scipy.sparse.csr_array(np.eye(2, dtype=int)), np.ones(2, np.float32)
    for value in range(4):
        matrix.data[0] = value
        assert_same(jd.matmul(matrix, x), [value, 1])


def test_a_masked_array_is_refused():
    masked, whole = np.ma.array([1, 2], mask=[0, 1]), scipy.sparse.csr_array(np.eye(2, dtype=int))
    for a, b in [
        (jd.CSR(masked, [0, 1], [0, 2], (1, 2)), np.ones(2)),
        (whole, masked.astype(float)),
        (masked, np.ones(2, int)),
        (np.ones(2), masked.astype(complex)),
    ]:
        with pytest.raises(TypeError, match="masked"):
            jd.matmul(a, b)
        with pytest.raises(TypeError, match="masked"):
            jd.Matmul(a=a)(b)
