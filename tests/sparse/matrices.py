"""Sparse matrices of small integers, whose sums are exact in any order, and every way to multiply them."""

import numpy as np
import pytest
import scipy.sparse

import jitdnn as jd
from tests.matmul.products import assert_same, integers
from tests.memory import poisoned


def with_lengths(rng, lengths, k, dtype=np.float32):
    """Indices come unsorted and repeated, and some values are zero."""
    indptr = np.append(0, np.cumsum(lengths)).astype(np.int32)
    indices = rng.integers(0, max(k, 1), indptr[-1]).astype(np.int32)
    return jd.CSR(integers(rng, len(indices), dtype), indices, indptr, (len(lengths), k))


def scattered(rng, m, k, mean=4, dtype=np.float32):
    return with_lengths(rng, rng.poisson(mean * (k > 0), m), k, dtype)


def mixed(rng, m=150, k=90):
    """Short, empty and very long rows, and groups of rows that have the same columns."""
    lengths = rng.poisson(5, m)
    lengths[rng.integers(0, m, 12)] = [0] * 6 + [47, 48, 49, 51, 200, 1001]
    lengths[8:16], lengths[16:20] = 7, 61
    matrix = with_lengths(rng, lengths, k)
    for first, rows in ((8, 8), (16, 4)):
        block = matrix.indices[matrix.indptr[first] : matrix.indptr[first + rows]].reshape(rows, -1)
        block[:] = block[0]
    return matrix


def to_scipy(matrix, dtype=np.float64):
    parts = matrix.data.astype(dtype), matrix.indices.copy(), matrix.indptr.copy()
    return scipy.sparse.csr_array(parts, matrix.shape)


def _once(a, b, **options):
    return lambda **call: jd.matmul(a, b, **options, **call)


def _prepared(a, b, **options):
    if isinstance(a, np.ndarray):
        return (lambda layer: lambda **call: layer(a, **call))(jd.Matmul(b=b, **options))
    return (lambda layer: lambda **call: layer(b, **call))(jd.Matmul(a=a, **options))


FORMS = {"once": _once, "prepared": _prepared}
both_forms = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
both_sides = pytest.mark.parametrize("on_left", [True, False], ids=["left", "right"])


def operands(rng, matrix, n, on_left, dtype=np.float32):
    m, k = matrix.shape
    return (matrix, integers(rng, (k, n), dtype)) if on_left else (integers(rng, (n, m), dtype), matrix)


def product(a, b):
    def dense(x):
        if isinstance(x, np.ndarray):
            return x.astype(np.float64)
        return (to_scipy(x) if isinstance(x, jd.CSR) else x).toarray().astype(np.float64)

    return np.asarray(dense(a) @ dense(b))


def check(form, a, b, expected=None, dtype=np.float32, **options):
    """Into a poisoned `out`, twice, since a repeated call takes the fast entry."""
    expected = product(a, b) if expected is None else expected
    multiply = form(a, b, **options)
    for _ in range(2):
        out = poisoned(expected.shape, dtype)
        assert multiply(out=out) is out
        assert_same(out.astype(np.float64), expected)
