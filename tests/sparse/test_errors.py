"""Malformed matrices, and the sparse inputs that broke other libraries."""

import numpy as np
import pytest
import scipy.sparse

import jitdnn as jd
from jitdnn.api.binding.sparse import product as front_end
from jitdnn.isa.levels import level_named
from jitdnn.ops.run import Call
from jitdnn.ops.sparse.check import IndexCheckOp
from tests.levels import on_levels
from tests.matmul.products import ones
from tests.memory import guarded, poisoned
from tests.sparse.matrices import both_forms, both_sides, check, operands, scattered, to_scipy


def small(**changes):
    parts = {"data": ones(3), "indices": [0, 999, 5], "indptr": [0, 2, 2, 3], "shape": (3, 1000)}
    return jd.CSR(**parts | changes)


@both_forms
def test_thin_or_empty(isa, form):
    check(form, ones(2, 2), scipy.sparse.csr_array(ones(2, 1)), np.full((2, 1), 2), isa=isa)
    check(form, small(), ones(1000, 2), np.array([[2, 2], [0, 0], [1, 1]]), isa=isa)
    for m, k in ((4, 5), (4, 0), (0, 5)):
        nothing = scipy.sparse.csr_array((m, k), dtype=np.float32)
        check(form, nothing, ones(k, 3), np.zeros((m, 3)), isa=isa)
        check(form, ones(3, m), nothing, np.zeros((3, k)), isa=isa)


@both_forms
def test_repeated_entries_add_up(isa, form):
    matrix = jd.CSR(np.arange(5, dtype=np.float32), [1] * 5, [0, 5], (1, 3))
    check(form, matrix, ones(3, 1), np.array([[10]]), isa=isa)
    check(form, ones(1, 1), matrix, np.array([[0, 10, 0]]), isa=isa)


MALFORMED = [
    ({"indices": [0, 1001, 5]}, r"indices\[1\] is 1001"),
    ({"indices": [0, 1000, 5]}, r"indices\[1\] is 1000"),
    ({"indices": [0, 1, -1]}, r"indices\[2\] is -1"),
    ({"indices": [0, 1, 2**32]}, r"indices\[2\] is 4294967296"),
    ({"indptr": [0, 2, 1, 3]}, "must not decrease"),
    ({"indptr": [0, 2**40, 2, 3]}, "must not decrease"),
    ({"indptr": [1, 2, 2, 3]}, "must start at 0"),
    ({"indptr": [0, 2, 2, 4]}, "ends at 4"),
    ({"indptr": [0, 2, 3, 2]}, "must not decrease"),
    ({"indptr": [0, 2, 2, -1]}, "must not decrease"),
    ({"indptr": [0, 2, 2, 2], "indices": [0, 1000, 5]}, r"indices\[1\] is 1000"),
    ({"indptr": [0, 2, 3]}, "indptr has length 3"),
    ({"indptr": []}, "indptr has length 0"),
    ({"data": ones(2)}, "2 values in data, but 3"),
    ({"data": ones(3, 1)}, "data must have one dimension"),
    ({"shape": (3, -1)}, "shape"),
    ({"shape": (3, 1000, 1)}, "shape"),
    ({"shape": (3.0, 1000)}, "shape"),
]


@both_forms
def test_malformed_csr(isa, form):
    for changes, message in MALFORMED:
        for a, b, shape in (
            (small(**changes), ones(1000, 2), (3, 2)),
            (ones(2, 3), small(**changes), (2, 1000)),
        ):
            out = poisoned(shape, np.float32)
            with pytest.raises(ValueError, match=message):
                form(a, b, isa=isa)(out=out)
            assert np.isnan(out).all()


@both_sides
@pytest.mark.parametrize("name", ["indices", "indptr"])
def test_indices_edited_between_calls(isa, on_left, name, rng):
    matrix = to_scipy(scattered(rng, 30, 30), np.float32)
    a, b = operands(rng, matrix, 3, on_left)
    out = jd.matmul(a, b, isa=isa)
    jd.matmul(a, b, isa=isa, out=out)
    before, getattr(matrix, name)[7] = out.copy(), 10**9
    with pytest.raises(ValueError, match=name):
        jd.matmul(a, b, isa=isa, out=out)
    assert (out == before).all()


@on_levels("avx2", "avx512", "reference")
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_the_check_sees_every_place(isa, emulated, dtype):
    """In whole vectors and in the tail, and with values whose differences wrap around."""
    size, limits = 75, np.iinfo(dtype)
    indices, indptr = guarded(np.arange(size, dtype=dtype)), guarded(np.arange(size + 1, dtype=dtype))
    call = Call(IndexCheckOp(size), [indices, indptr], None, level_named(isa), 1)

    def is_refused():
        return call.run()[0]

    assert not is_refused()
    for array, past in ((indices, size), (indptr, size + 1)):
        for place in range(0, len(array), 37 if emulated else 1):
            for array[place] in (-1, past, limits.min, limits.max):
                assert is_refused()
            array[place] = place


@both_sides
@pytest.mark.parametrize("name", ["indices", "indptr"])
def test_the_kernels_do_not_follow_an_index_that_changed_after_the_check(on_left, name, rng, monkeypatch):
    monkeypatch.setattr(front_end, "verified", lambda parts: parts)
    matrix = scattered(rng, 40, 40)
    a, b = (x if x is matrix else guarded(x) for x in operands(rng, matrix, 3, on_left))
    for getattr(matrix, name)[20] in (2**31 - 1, -(2**31), -1):
        out = guarded(poisoned((40, 3) if on_left else (3, 40), np.float32))
        assert np.isnan(jd.matmul(a, b, out=out)).any()  # it stopped early


@both_forms
@pytest.mark.parametrize(
    ("name", "part"), [("csc", "indices"), ("coo", "row"), ("coo", "col"), ("bsr", "indices")]
)
def test_other_formats_are_checked_too(form, name, part, rng):
    matrix = to_scipy(scattered(rng, 12, 12), np.float32).asformat(name)
    for getattr(matrix, part)[2] in (12, -1):
        with pytest.raises(ValueError, match=rf"{part}\[2\]"):
            form(matrix, ones(12))()


@both_forms
def test_bad_types_and_shapes(form):
    b = ones(1000, 2)
    for a, dense, error, message in [
        (small(data=np.complex64([1, 2, 3])), b, TypeError, "holds complex64: cast"),
        (small(data=np.complex64([1, 2, 3])), b, TypeError, "holds complex64: cast"),
        (small(indices=np.uint16([0, 1, 2])), b, TypeError, "indices has type uint16: cast"),
        (small(indptr=[0.0, 2, 2, 3]), b, TypeError, "indptr has type float64: cast"),
        (small(), b.astype(np.int8), TypeError, "cast b to float32"),
        (small(), small(), TypeError, "both sparse"),
        (small(), b[1:], ValueError, "do not match"),
        (small(), np.ones((), np.float32), ValueError, "at least one dimension"),
    ]:
        with pytest.raises(error, match=message):
            form(a, dense)()
    with pytest.raises(ValueError, match="zero_point"):
        form(small(), b, zero_point=1)()
    with pytest.raises(ValueError, match="scale"):
        form(ones(2, 3), small(), scale=ones(3))()
