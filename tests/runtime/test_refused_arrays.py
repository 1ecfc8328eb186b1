"""What only looks like a dense array is refused with its remedy, wherever an array is taken."""

import collections

import numpy as np
import pytest
import scipy.sparse

import jitdnn as jd
from tests.matmul.products import ones
from tests.tools import run_python

X = ones(2, 2)
IDENTITY = jd.CSR(ones(2), [0, 1], [0, 1, 2], (2, 2))
FACTORS = {
    "a": lambda x: jd.matmul(x, X),
    "b": lambda x: jd.matmul(X, x),
    "a prepared operand": lambda x: jd.Matmul(b=x),
    "beside a sparse matrix": lambda x: jd.matmul(IDENTITY, x),
}
DENSE_INPUTS = {
    "bias": lambda x: jd.matmul(X, X, bias=x),
    "scale": lambda x: jd.matmul(X, X, scale=x),
    "post_args": lambda x: jd.matmul(X, X, post_ops=["add"], post_args=[x]),
    "cast": lambda x: jd.cast(x, "f2"),
    "fma": lambda x: jd.fma(X, X, x),
    "eltwise": lambda x: jd.eltwise(x, ["relu"]),
    "softmax": jd.softmax,
    "layer_norm": lambda x: jd.layer_norm(X, x),
    "max_pool": lambda x: jd.max_pool(x, 1),
    "conv": lambda x: jd.conv(ones(1, 2, 2), x),
    "pad": lambda x: jd.pad(x, 1),
    "pad_width": lambda x: jd.pad(X, x),
    "reorder": lambda x: jd.reorder(x, "ba"),
    "Blocked": lambda x: jd.Blocked(x, (2, 2), "ab"),
}
OUTS = {
    "matmul's out": lambda x: jd.matmul(X, X, out=x),
    "neg's out": lambda x: jd.neg(X, out=x),
    "pad's out": lambda x: jd.pad(X, 0, out=x),
    "reorder's out": lambda x: jd.reorder(X, "ab", out=x),
}


def each(uses):
    return pytest.mark.parametrize("use", uses.values(), ids=uses)


@each(FACTORS | DENSE_INPUTS | OUTS)
def test_a_masked_array(use):
    masked = np.ma.array(3 * X, mask=np.eye(2))
    with pytest.raises(TypeError, match=r"mask.*\.filled"):
        use(masked)
    assert (masked.data == 3).all()


@each(FACTORS | DENSE_INPUTS)
def test_a_mask_inside_something_else(use):
    row = np.ma.array(ones(2), mask=[0, 1])

    class Variable:
        def __array__(self, dtype=None, copy=None):
            return np.ma.stack([row, row])

    for value in (
        np.ma.masked,
        [ones(2), row],
        ([1, 2], [3, np.ma.masked]),
        collections.deque([row]),
        Variable(),
    ):
        with pytest.raises(TypeError, match="mask"):
            use(value)


@pytest.mark.parametrize("part", range(3))
def test_a_mask_in_a_sparse_matrix(part):
    parts = [ones(2), np.arange(2), np.arange(3)]
    for _ in range(2):  # so that the fast entry knows the call
        jd.matmul(jd.CSR(*parts, (2, 2)), X)
    parts[part] = np.ma.array(parts[part])
    for use in (FACTORS["a"], FACTORS["a prepared operand"]):
        with pytest.raises(TypeError, match="mask"):
            use(jd.CSR(*parts, (2, 2)))


def test_masks_are_looked_for_without_importing_them():
    run_python("""
        import sys
        import numpy as np, jitdnn as jd

        before = "numpy.ma" in sys.modules
        assert jd.matmul([np.ones(2)], np.ones(2)) == 2
        assert ("numpy.ma" in sys.modules) == before
    """)


def test_a_list_that_holds_itself():
    items = []
    items.append(items)
    with pytest.raises(ValueError, match="not an array"):
        jd.matmul(items, X)


@each(DENSE_INPUTS | OUTS | {"in a list": lambda x: jd.cast([X, x], "f4")})
def test_a_sparse_matrix_where_only_a_dense_one_will_do(use):
    for matrix in (IDENTITY, IDENTITY.T, scipy.sparse.csr_array(X), scipy.sparse.dok_matrix(X)):
        with pytest.raises(TypeError, match=r"sparse.*matmul.*\.toarray\(\)"):
            use(matrix)
