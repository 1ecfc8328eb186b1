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


TYPES = st.one_of(FLOATS, st.sampled_from([np.int8, np.uint8, np.int32]))


def pooled(function, x, kernel, stride, padding, dilation=None, ceil_mode=False, count_include_pad=True):
    """From whole windows of a padded copy, and of an array that is 1 where it counts."""
    dilation, axes = dilation or (1,) * len(kernel), tuple(range(2, x.ndim))
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(kernel, dilation, strict=True)]
    extra = [(0, (step - 1) * ceil_mode) for step in stride]
    starts = [slice(0, x.shape[at] + padding[at - 2][0], stride[at - 2]) for at in axes]

    def each_window(array, reduce, margin, beyond):
        padded = np.pad(array, [(0, 0), (0, 0), *padding], constant_values=margin)
        padded = np.pad(padded, [(0, 0), (0, 0), *extra], constant_values=beyond)
        every = sliding_window_view(padded, spans, axes)
        return reduce(
            every[(..., *starts, *(slice(None, None, gap) for gap in dilation))],
            tuple(range(-len(kernel), 0)),
        )

    if function is jd.max_pool:
        lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
        return each_window(x.astype(float), np.max, lowest, lowest)
    return each_window(x.astype(float), np.sum, 0, 0) / each_window(
        np.ones(x.shape), np.sum, count_include_pad, 0
    )


@st.composite
def windows(draw, most_gap, most_taps=5):
    """A spatial axis: its length, kernel, stride, padding and dilation."""
    taps, gap = draw(st.integers(1, most_taps)), draw(st.integers(1, most_gap))
    span = (taps - 1) * gap + 1
    padding = draw(st.tuples(*[st.integers(0, min(span - 1, most_taps // 2))] * 2))
    length = max(1, span - sum(padding)) + draw(st.sampled_from([0, 1, 5, 40]))
    return length, taps, draw(st.integers(1, 5)), padding, gap


def check_any_window(isa, function, data, most_taps):
    """`most_taps` has an entry for each rank."""
    rank = data.draw(st.integers(1, 3))
    is_mean, dtype = function is jd.avg_pool, data.draw(TYPES)
    axes = data.draw(
        st.lists(windows(1 if is_mean else 3, most_taps[rank - 1]), min_size=rank, max_size=rank)
    )
    sides, kernel, stride, padding, dilation = zip(*axes, strict=True)
    options = {"stride": stride, "padding": padding, "ceil_mode": data.draw(st.booleans())}
    options |= {"count_include_pad": data.draw(st.booleans())} if is_mean else {"dilation": dilation}
    shape = 2, data.draw(st.sampled_from([1, 3, 16, 70])) if len(axes) < 3 else 1, *sides
    rng, is_integer = np.random.default_rng(0), np.dtype(dtype).kind in "iu"
    x = (rng.integers(-(2**31), 2**31, shape) if is_integer else rng.uniform(-2, 1, shape)).astype(dtype)
    expected, end = pooled(function, x, kernel, **options), data.draw(st.sampled_from(ENDS))
    if channels_last := data.draw(st.booleans()):
        x, expected = (np.moveaxis(array, 1, -1).copy() for array in (x, expected))
    out = poisoned(expected.shape, dtype)
    x, out = (guarded(any_view(data, each) if data.draw(st.booleans()) else each, end) for each in (x, out))
    function(x, kernel, channels_last=channels_last, out=out, isa=isa, **options)
    if is_integer:
        np.testing.assert_array_equal(out, np.rint(expected))
    else:
        assert_close(out, expected, floor=is_mean)


@every_width
@pytest.mark.parametrize("function", [jd.max_pool, jd.avg_pool])
@settings(max_examples=50)
@given(st.data())
def test_any_window(isa, function, data):
    check_any_window(isa, function, data, most_taps=(5, 5, 5))


@every_width
def test_the_last_window_and_its_divisor(isa):
    x = np.float32([[[1, 2, 3, 4, 5, 6]]])
    options = {"stride": 2, "padding": 1, "ceil_mode": True, "isa": isa}
    assert jd.avg_pool(x, 3, **options).tolist() == [[[1, 3, 5, 3]]]
    assert jd.avg_pool(x, 3, count_include_pad=False, **options).tolist() == [[[1.5, 3, 5, 6]]]
    assert jd.max_pool(x[..., :5], 2, **options).tolist() == [[[1, 3, 5]]]  # none starts in the padding
    assert jd.max_pool(x, 7, ceil_mode=True, isa=isa).tolist() == [[[6]]]
    assert jd.max_pool(x, 2, stride=1, padding="same", isa=isa).tolist() == [[[2, 3, 4, 5, 6, 6]]]


@every_width
def test_a_dilated_window_that_misses_the_input(isa):
    for dtype, lowest in ((np.float32, -np.inf), (np.int8, -128)):
        assert jd.max_pool(np.ones((1, 1, 1), dtype), 2, padding=1, dilation=2, isa=isa).item() == lowest


@pytest.mark.parametrize("dtype", [np.float32, np.float16, jd.bfloat16])
def test_every_level_and_the_default_stride(isa, rng, dtype):
    x = rng.standard_normal((1, 3, 5, 37)).astype(dtype)
    for function in (jd.max_pool, jd.avg_pool):
        assert_close(function(x, 2, isa=isa), pooled(function, x, (2, 2), (2, 2), [(0, 0)] * 2), floor=1)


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
        ((1, 1, 4), 3, {"padding": (0, 3)}, "narrower"),
        ((1, 1, 4), 2, {"ceil_mode": "yes"}, "ceil_mode"),
        ((1, 1, 4), 2, {"count_include_pad": None}, "count_include_pad"),
        ((1, 1, 4), 2, {"channels_last": None}, "channels_last"),
    ],
)
def test_bad_arguments(shape, kernel, options, message):
    with pytest.raises(ValueError, match=message):
        jd.avg_pool(np.ones(shape), kernel, **options)
