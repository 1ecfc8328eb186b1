"""Products of small integers, whose sums are exact in any order."""

import numpy as np
import pytest

import jitdnn as jd
from tests.memory import poisoned

both_floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def integers(rng, shape, dtype=np.float32):
    return np.asarray(rng.integers(-4, 5, shape, np.int8).astype(dtype))


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def product(a, b):
    return np.asarray(np.matmul(np.asarray(a, np.float64), np.asarray(b, np.float64)))


def assert_same(result, expected, dtype=None):
    assert type(result) is np.ndarray
    assert result.shape == np.shape(expected)
    assert dtype is None or result.dtype == dtype
    np.testing.assert_array_equal(result, expected)


def check(a, b, **options):
    """Into a poisoned `out`, twice, since a repeated call takes the fast entry."""
    expected = product(a, b)
    for _ in range(2):
        out = poisoned(expected.shape, np.result_type(a, b))
        assert jd.matmul(a, b, out=out, **options) is out
        assert_same(out, expected)


def _with_last_two_swapped(values):
    return np.ascontiguousarray(values.swapaxes(-1, -2)).swapaxes(-1, -2) if values.ndim > 1 else values


def _inside(values, room, part):
    """A copy in `part` of each axis of a larger array of NaN."""
    view = poisoned([room(length) for length in values.shape], values.dtype)[(..., *[part] * values.ndim)]
    view[...] = values
    return view


def _record_field(values):
    """Strides that are no multiple of the element's size."""
    records = np.zeros(values.shape, [("tag", np.uint8), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


LAYOUTS = {  # the same values, stored otherwise
    "contiguous": np.copy,
    "transposed": _with_last_two_swapped,
    "fortran": lambda values: np.copy(values, order="F"),
    "window": lambda values: _inside(values, lambda length: length + 3, slice(1, -2)),
    "every other": lambda values: _inside(values, lambda length: 2 * length, slice(None, None, 2)),
    "reversed": lambda values: _inside(values, lambda length: length, slice(None, None, -1)),
    "record field": _record_field,
}
