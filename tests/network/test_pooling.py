import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import jitdnn as jd
from tests.layout.formula import any_view
from tests.levels import on_levels
from tests.memory import ENDS, guarded, poisoned
from tests.network.test_rows import FLOATS, assert_close

every_width = on_levels("avx2", "avx512", "reference")


def pooled(function, x, kernel, stride, padding):
    filler, reduce = (-np.inf, np.max) if function is jd.max_pool else (0, np.mean)
    padded = np.pad(
        x.astype(float), [(0, 0), (0, 0), *zip(padding, padding, strict=True)], constant_values=filler
    )
    windows = sliding_window_view(padded, kernel, tuple(range(2, x.ndim)))
    steps = tuple(slice(None, None, step) for step in (1, 1, *stride))
    return reduce(windows[steps], tuple(range(-len(kernel), 0)))


@st.composite
def windows(draw):
    """A spatial axis: its length, kernel, stride and padding."""
    taps = draw(st.integers(1, 5))
    padding = draw(st.integers(0, taps // 2))
    return (
        max(1, taps - 2 * padding) + draw(st.sampled_from([0, 1, 5, 40])),
        taps,
        draw(st.integers(1, 5)),
        padding,
    )


@every_width
@pytest.mark.parametrize("function", [jd.max_pool, jd.avg_pool])
@settings(max_examples=50)
@given(st.data(), st.lists(windows(), min_size=1, max_size=3), st.sampled_from([1, 3, 16, 70]), FLOATS)
def test_any_window(isa, function, data, axes, channels, dtype):
    sides, kernel, stride, padding = zip(*axes, strict=True)
    x = np.random.default_rng(0).uniform(-2, 1, (2, channels if len(axes) < 3 else 2, *sides)).astype(dtype)
    expected, end = pooled(function, x, kernel, stride, padding), data.draw(st.sampled_from(ENDS))
    if channels_last := data.draw(st.booleans()):
        x, expected = (np.moveaxis(array, 1, -1).copy() for array in (x, expected))
    out = poisoned(expected.shape, dtype)
    x, out = (guarded(any_view(data, each) if data.draw(st.booleans()) else each, end) for each in (x, out))
    function(x, kernel, stride=stride, padding=padding, channels_last=channels_last, out=out, isa=isa)
    assert_close(out, expected, floor=function is jd.avg_pool)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, jd.bfloat16])
def test_every_level_and_the_default_stride(isa, rng, dtype):
    x = rng.standard_normal((1, 3, 5, 37)).astype(dtype)
    for function in (jd.max_pool, jd.avg_pool):
        assert_close(function(x, 2, isa=isa), pooled(function, x, (2, 2), (2, 2), (0, 0)), floor=1)


@every_width
def test_nan_infinity_and_large_values(isa):
    x = np.array([[[np.nan, 1, 2, np.nan, -np.inf, -np.inf, 3e38, 3e38]]], np.float32)
    for function in (jd.max_pool, jd.avg_pool):
        np.testing.assert_array_equal(function(x, 2, isa=isa), x[..., [0, 3, 4, 6]])


@every_width
def test_empty_axes(isa):
    for shape, result in (((0, 2, 4), (0, 2, 2)), ((2, 0, 4), (2, 0, 2)), ((2, 2, 0), (2, 2, 0))):
        assert jd.max_pool(np.ones(shape), 2, isa=isa).shape == result


@pytest.mark.parametrize("channels_last", [False, True])
def test_threads(rng, channels_last):
    x, options = (
        rng.standard_normal((1, 70, 71, 72), np.float32),
        {"channels_last": channels_last, "padding": 1},
    )
    np.testing.assert_array_equal(
        jd.max_pool(x, 3, threads=3, **options), jd.max_pool(x, 3, isa="reference", **options)
    )


@pytest.mark.parametrize(
    ("shape", "kernel", "options", "message"),
    [
        ((4, 4), 2, {}, "spatial axes"),
        ((1, 1, 4), 0, {}, "kernel"),
        ((1, 1, 4), (2, 2), {}, "kernel"),
        ((1, 1, 4), 5, {}, "larger than x"),
        ((1, 1, 4), 2, {"stride": 0}, "stride"),
        ((1, 1, 4), 3, {"padding": 2}, "at most half"),
        ((1, 1, 4), 2, {"channels_last": None}, "channels_last"),
    ],
)
def test_bad_arguments(shape, kernel, options, message):
    with pytest.raises(ValueError, match=message):
        jd.avg_pool(np.ones(shape), kernel, **options)
