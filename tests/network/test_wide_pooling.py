"""Windows that are swept an axis at a time, and whole images that are cut into bands."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitdnn as jd
from jitdnn.kernels.pooling import planner
from jitdnn.kernels.target import Target
from jitdnn.ops.op import Context
from tests.levels import on_levels
from tests.memory import guarded, poisoned
from tests.network.test_pooling import check_any_window, every_width
from tests.network.test_rows import assert_close

both = pytest.mark.parametrize("function", [jd.max_pool, jd.avg_pool])


@pytest.fixture
def small_tiles(monkeypatch):
    """Every window is swept, in so little memory that it takes many tiles and strips."""
    monkeypatch.setattr(planner, "_sweeps_pay", lambda problem, _: problem.taps > 1)
    monkeypatch.setattr(
        Context, "target", property(lambda self: Target(self.level, 4096, 32 << 10, 64 << 10))
    )
    jd.cache_clear()
    yield
    jd.cache_clear()


@on_levels("avx2", "avx512")
@both
@settings(max_examples=20)
@given(st.data())
def test_any_window(isa, small_tiles, function, data):
    check_any_window(isa, function, data, most_taps=(90, 18, 6))


@both
@pytest.mark.parametrize(("shape", "taps"), [((1, 1, 300, 400), 101), ((1, 1, 40_000), 5001)])
def test_threads_change_no_bit(rng, function, shape, taps):
    x, options = rng.standard_normal(shape, np.float32), {"stride": 1, "padding": 9}
    assert "an axis at a time" in jd.plan(function, x, taps, isa="avx2", **options).explain()
    alone = function(x, taps, threads=1, **options)
    np.testing.assert_array_equal(function(x, taps, threads=3, **options), alone)
    np.testing.assert_array_equal(jd.jit(lambda x: function(x, taps, **options))(x), alone)
    assert_close(alone, function(x, taps, isa="reference", **options), floor=0.1)


@every_width
@both
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_one_value_changes_only_the_windows_that_hold_it(isa, function, value):
    x = np.full((1, 1, 90, 100), 0.7, np.float32)
    before = function(x, 31, stride=1, isa=isa)
    x[0, 0, 40, 50] = value
    changed = np.argwhere((function(x, 31, stride=1, isa=isa) != before)[0, 0])
    assert changed.tolist() == [[row, column] for row in range(10, 41) for column in range(20, 51)]


def test_a_long_window_does_not_drift():
    means = jd.avg_pool(np.full((1, 1, 200_050), 0.7, np.float32), 200_001, stride=1)
    np.testing.assert_allclose(means, 0.7, rtol=1e-6)


@pytest.mark.parametrize(("taps", "stride"), [(2, 2), (3, 2), (56, 56)])
def test_windows_that_barely_overlap_are_not_swept(taps, stride):
    plan = jd.plan(jd.max_pool, np.ones((1, 64, 56, 56), np.float32), taps, stride=stride, isa="avx2")
    assert "tap by tap" in plan.explain()


@on_levels("avx2", "avx512")
@both
@pytest.mark.parametrize(
    ("shape", "dtype", "used"),
    [
        ((2, 99, 101, 3), "f4", 3),
        ((1, 30, 31, 200), "f2", 200),
        ((3, 4999, 48), "u1", 48),
        ((1, 999, 40), "f8", 33),
    ],
)
def test_global_pooling_with_channels_last(isa, rng, function, shape, dtype, used):
    x, axes = guarded(rng.uniform(0, 255, shape).astype(dtype))[..., -used:], tuple(range(1, len(shape) - 1))
    expected = (np.max if function is jd.max_pool else np.mean)(x.astype(float), axes, keepdims=True)
    options = {"channels_last": True, "isa": isa, "out": guarded(poisoned(expected.shape, np.float32))}
    assert "in bands" in jd.plan(function, x, shape[1:-1], **options).explain()
    alone = function(x, shape[1:-1], threads=1, **options).copy()
    assert_close(alone, expected, floor=0)
    np.testing.assert_array_equal(function(x, shape[1:-1], threads=3, **options), alone)
