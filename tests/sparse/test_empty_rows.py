"""Matrices whose rows or columns are nearly all empty."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import jitdnn as jd
from tests.matmul.products import assert_same, integers, ones
from tests.memory import guarded, poisoned
from tests.sparse.matrices import FORMS, both_sides, check, operands, product, to_scipy, with_lengths

prepared = FORMS["prepared"]


def peak_bytes(form, a, b):
    tracemalloc.start()
    try:
        total = form(a, b)().sum()
        return tracemalloc.get_traced_memory()[1], total
    finally:
        tracemalloc.stop()


@both_sides
@pytest.mark.parametrize("name", ["csr", "csc", "coo"])
@pytest.mark.parametrize("shape", [(1, 10**7), (10**7, 1)], ids=["wide", "tall"])
@pytest.mark.parametrize("entries", [1, 1000])
def test_preparing_takes_no_memory_for_an_empty_axis(on_left, name, shape, entries):
    places = [np.linspace(0, side - 1, entries).astype(np.int32) for side in shape]
    matrix = scipy.sparse.coo_array((ones(entries), places), shape).asformat(name)
    a, b = (matrix, ones(shape[1])) if on_left else (ones(shape[0]), matrix)
    prepared(jd.CSR([1.0], [0], [0, 1], (1, 1)), ones(1))()  # loads the modules
    (once, expected), (kept, total) = (peak_bytes(form, a, b) for form in FORMS.values())
    assert total == expected == entries
    assert kept < once + (1 << 20)  # generating the kernel takes a little


def mostly_empty(rng, m=5000, k=90):
    """With rows that share their indices, aligned or not, and a long one."""
    lengths = np.zeros(m, int)
    lengths[rng.integers(100, m, 40)] = rng.poisson(5, 40)
    lengths[8:16], lengths[30:34], lengths[[50, 70, 71, 90, -1]] = 7, 7, (7, 7, 7, 9000, 60)
    matrix = with_lengths(rng, lengths, k)
    alike = matrix.indices[: matrix.indptr[72]].reshape(-1, 7)
    alike[:] = alike[0]
    return matrix


@both_sides
def test_every_level(isa, on_left, rng):
    matrix = to_scipy(mostly_empty(rng), np.float32)
    a, b = operands(rng, matrix if on_left else matrix.T, 3, on_left)
    check(prepared, a, b, isa=isa)
    check(prepared, a, b, product(a, b) + 2, isa=isa, bias=2)


@pytest.mark.parametrize("depth", [0, 16, 90])
@pytest.mark.parametrize(("n", "width"), [(1, 1), (19, 16)])
def test_every_blocking(width_isa, force, depth, n, width, rng):
    force(width, depth, panel=32)
    a, b = operands(rng, mostly_empty(rng), n, on_left=True)
    out = guarded(poisoned((5000, n), np.float32))
    assert_same(prepared(a, b, isa=width_isa, threads=3)(out=out), product(a, b))
    check(prepared, a, b, product(a, b) + 2, isa=width_isa, bias=2, threads=1)


def test_no_entries_at_all(isa):
    nothing = scipy.sparse.csr_array((5000, 4), dtype=np.float32)
    check(prepared, nothing, ones(4, 2), np.full((5000, 2), 3), isa=isa, bias=3)
    check(prepared, nothing, ones(4, 0), np.zeros((5000, 0)), isa=isa)


def test_the_empty_rows_survive_a_pickle(rng):
    matrix, b = mostly_empty(rng), integers(rng, (90, 2))
    assert_same(pickle.loads(pickle.dumps(jd.Matmul(a=matrix)))(b), product(matrix, b))
