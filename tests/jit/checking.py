"""Compares a jitted function with numpy: types, shapes, values, and the arguments afterwards."""

import numpy as np

import jitdnn as jd
from tests.memory import guarded

TOLERANCES = {"float64": 1e-12, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}
FLOATS = [np.dtype(each) for each in ("f8", "f4", "f2", jd.bfloat16)]
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
TYPES = [*FLOATS, *INTEGERS, np.dtype(bool)]


def assert_alike(got, wanted, exact=False):
    assert type(got) is type(wanted) or isinstance(wanted, list | tuple), (type(got), type(wanted))
    if isinstance(wanted, dict):
        assert list(got) == list(wanted)
        got, wanted = list(got.values()), list(wanted.values())
    if isinstance(wanted, list | tuple):
        for pair in zip(got, wanted, strict=True):
            assert_alike(*pair, exact)
        return
    got, wanted = np.asarray(got), np.asarray(wanted)
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    if (tolerance := TOLERANCES.get(wanted.dtype.name)) is None:
        np.testing.assert_array_equal(got, wanted)
        return
    with np.errstate(invalid="ignore"):
        got, wanted, tolerance = got.astype(float), wanted.astype(float), 0 if exact else tolerance
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0) if tolerance else 0
    np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance * min(scale, 10))


def copies(arguments, end):
    return [guarded(each, end) if isinstance(each, np.ndarray) else each for each in arguments]


def check(function, *arguments, exact=False, skipped=(), **options):
    """Calls it twice, for the general path and the fast entry, with a guard page at each end in turn."""
    compiled, theirs = jd.jit(function, **options), copies(arguments, "end")
    compiled._traces.skipped = skipped
    with np.errstate(all="ignore"):
        wanted = function(*theirs)
    for end in ("end", "start"):
        assert_alike(compiled(*(ours := copies(arguments, end))), wanted, exact)
        assert_alike(ours, theirs, exact)
    return compiled


def steps(function, *arguments, **options):
    return [each.step for each in jd.plan(jd.jit(function, **options), *arguments)._compiled.steps]


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def whole(*shape, dtype=np.float32, seed=0, low=-4, high=5):
    """Small whole numbers, on which the order of the operations makes no difference."""
    values = np.random.default_rng([seed, *shape]).integers(low, high, shape)
    return np.asarray(values > 0 if dtype == np.dtype(bool) else values).astype(dtype)
