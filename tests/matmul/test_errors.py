"""Bad input is named, and leaves `out` as it was."""

import numpy as np
import pytest
import scipy.sparse
from numpy.lib.stride_tricks import as_strided

import jitdnn as jd
from tests.matmul.products import ones

BAD_VALUES = [
    ({"b": ones(5, 4)}, r"\(2, 3\) and \(5, 4\)"),
    ({"a": ones(2, 2, 3), "b": ones(3, 3, 4)}, "broadcast"),
    ({"a": 2.0}, "at least one dimension"),
    ({"a": [[1, 2, 3], [4]]}, "a is not an array"),
    ({"a": ones(3, 3)}, r"out has shape \(2, 4\).*\(3, 4\)"),
    ({"dtype": np.float64}, "dtype is float64, but out has type float32"),
    ({"bias": ones(3)}, r"bias of shape \(3,\)"),
    ({"bias": ones(5, 2, 4)}, "bias"),
    ({"scale": ones(2, 1)}, "scale"),
    ({"zero_point": 3}, "zero_point"),
    ({"post_ops": "relu"}, "must be a list"),
    ({"post_ops": ["rleu"]}, "rleu"),
    ({"post_ops": [("relu", 1)]}, "relu"),
    ({"post_ops": ["relu"] * 1000}, "limit"),
    ({"post_ops": ["add"]}, "post_args"),
    ({"post_args": [ones(2, 4)]}, "post_args"),
    ({"post_ops": ["mul"], "post_args": ones(1, 4)}, "must be a list"),
    ({"post_ops": ["mul"], "post_args": [ones(3)]}, r"post_args\[0\]"),
    ({"fpmath": "fast"}, "fpmath"),
    ({"accumulation": None}, "accumulation"),
    ({"isa": "neon"}, "neon.*avx2"),
    ({"isa": 512}, "isa"),
    *(({"threads": threads}, "threads") for threads in (0, -1, 1.5, True, "2")),
]
BAD_TYPES = [
    *(({"a": ones(2, 3, dtype=dtype)}, "cast") for dtype in ("u8", "i1", "?", "c8", "G", "g", "O", "U1")),
    ({"b": None}, "b has type object"),
    ({"a": [["x"] * 3] * 2}, "a has type"),
    ({"bias": 1j}, "bias"),
    ({"dtype": np.complex64}, "dtype must be one of"),
    ({"bias": scipy.sparse.csr_array(ones(1, 4))}, "toarray"),
    ({"dtype": "nonsense"}, "nonsense"),
]


@pytest.mark.parametrize("isa", [None, "reference"])
@pytest.mark.parametrize(
    ("error", "changes", "message"),
    [(ValueError, *case) for case in BAD_VALUES] + [(TypeError, *case) for case in BAD_TYPES],
)
def test_bad_arguments(isa, error, changes, message):
    good = {"a": ones(2, 3), "b": ones(3, 4), "out": ones(2, 4), "isa": isa}
    jd.matmul(**good)  # so that the fast entry knows a call much like the bad one
    good["out"][...] = 7
    with pytest.raises(error, match=message):
        jd.matmul(**good | changes)
    assert (good["out"] == 7).all()


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        ([[0, 0], [0, 0]], TypeError, "out must be an array"),
        (ones(2, 2, dtype=np.int64), TypeError, "out has type int64"),
        (np.frombuffer(bytes(16), np.float32).reshape(2, 2), ValueError, "read-only"),
        (as_strided(ones(4), (2, 2), (0, 4)), ValueError, "overlaps itself"),
        (as_strided(ones(4), (2, 2), (4, 4)), ValueError, "overlaps itself"),
        (as_strided(ones(4), (2, 2), (8, 2)), ValueError, "overlaps itself"),
    ],
)
def test_bad_out(out, error, message):
    with pytest.raises(error, match=message):
        jd.matmul(ones(2, 2), ones(2, 2), out=out)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"b": ones()}, ValueError),
        ({"b": ones(2, 2, dtype=np.uint64)}, TypeError),
        ({"b": ones(2, 2), "scale": ones(3)}, ValueError),
        ({"post_ops": ["rleu"]}, ValueError),
        ({"isa": "neon"}, ValueError),
    ],
)
def test_bad_constants_are_refused_when_preparing(options, error):
    with pytest.raises(error):
        jd.Matmul(**options)


def test_a_prepared_call_says_which_operands_it_wants():
    dense = jd.Matmul(b=ones(2, 2))
    for operands in ([], [ones(2, 2)] * 2):
        with pytest.raises(TypeError, match="called with a"):
            dense(*operands)
    with pytest.raises(TypeError, match="bias"):
        dense(ones(2, 2), bias=1)


def test_a_result_too_large_for_memory_is_an_error():
    column = np.broadcast_to(np.float32(1), (1 << 28, 1))
    with pytest.raises(MemoryError):
        jd.matmul(column, column.T)


def test_options_given_to_a_prepared_call_are_sent_to_its_constructor():
    dense = jd.Matmul(b=ones(3, 4))
    with pytest.raises(TypeError, match=r"not threads: options go to Matmul\("):
        dense(ones(2, 3), threads=1)
    with pytest.raises(TypeError, match=r"not isa: options go to Matmul\("):
        jd.plan(dense, ones(2, 3), isa="amx")
