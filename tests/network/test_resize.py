"""resize, against each output's formula, and against values that PyTorch gave."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitdnn as jd
from jitdnn.api.dispatch import bound
from jitdnn.isa.types import F32
from jitdnn.ops.resize import ResizeOp, Samples
from tests.layout.formula import any_view
from tests.memory import ENDS, guarded, misaligned, poisoned
from tests.network.test_pooling import TYPES, every_width
from tests.network.test_rows import assert_close


def resized(x, size, mode, align_corners):
    real, x = np.float64 if x.dtype == np.float64 else np.float32, x.astype(float)
    for axis, outputs in enumerate(size, 2):
        inputs, steps = x.shape[axis], np.arange(outputs)
        if mode == "nearest":
            ratio = (np.float32 if len(size) == 2 else real)(inputs / outputs)
            x = x.take(np.float32(steps * float(ratio)).astype(int), axis)
            continue
        if align_corners:
            places = steps * float(real((inputs - 1) / max(outputs - 1, 1)))
        else:
            places = (steps + 0.5) * float(real(inputs / outputs)) - 0.5
        hats = [np.interp(places.astype(real), np.arange(inputs), row) for row in np.eye(inputs)]
        x = np.moveaxis(np.moveaxis(x, axis, -1) @ np.array(hats), -1, axis)
    return x


@every_width
@pytest.mark.parametrize("mode", ["nearest", "linear"])
@settings(max_examples=60)
@given(st.data(), st.integers(1, 3), st.sampled_from([1, 2, 3, 16, 21, 300]), TYPES)
def test_any_size(isa, mode, data, rank, channels, dtype):
    lengths = st.lists(
        st.integers(1, (300, 40, 9)[rank - 1] // (1 + channels // 100)), min_size=rank, max_size=rank
    )
    shape, size = (2, channels, *data.draw(lengths)), data.draw(lengths)
    rng, is_integer = np.random.default_rng(0), np.dtype(dtype).kind in "iu"
    x = (rng.integers(0, 256, shape) if is_integer else rng.uniform(-2, 1, shape)).astype(dtype)
    options = {"mode": mode, "align_corners": mode == "linear" and data.draw(st.booleans())}
    expected, end = resized(x, size, **options), data.draw(st.sampled_from(ENDS))
    if channels_last := data.draw(st.booleans()):
        x, expected = (np.moveaxis(array, 1, -1).copy() for array in (x, expected))
    out = poisoned(expected.shape, data.draw(st.sampled_from([dtype, dtype, np.float32])))
    x, out = (guarded(any_view(data, each) if data.draw(st.booleans()) else each, end) for each in (x, out))
    assert jd.resize(x, size, channels_last=channels_last, out=out, isa=isa, **options) is out
    if mode == "nearest":
        np.testing.assert_array_equal(out, expected.astype(out.dtype))
    elif out.dtype.kind in "iu":
        np.testing.assert_allclose(out, expected, 0, 0.5001)
    else:
        assert_close(out, expected, floor=255 if is_integer else 1)


def test_values_from_pytorch(isa):
    x = np.float32([[[0, 4, 8]]])
    assert jd.resize(x, 7, isa=isa).tolist() == [[[0, 0, 0, 4, 4, 8, 8]]]
    assert jd.resize(x, 6, mode="linear", isa=isa).tolist() == [[[0, 1, 3, 5, 7, 8]]]
    assert jd.resize(x, 5, mode="linear", align_corners=True, isa=isa).tolist() == [[[0, 2, 4, 6, 8]]]
    # 41 * 2 / 82 is 1, but not in float32.
    assert jd.resize(x[..., :2], 82, isa=isa)[0, 0, 41] == 0


@every_width
def test_a_nan_spoils_only_its_neighbours(isa):
    x = np.ones((1, 1, 9, 40), np.float32)
    x[0, 0, 4, 20] = np.nan
    spoiled = np.argwhere(np.isnan(jd.resize(x, (18, 80), mode="linear", isa=isa)[0, 0]))
    assert spoiled.tolist() == [[row, column] for row in range(7, 11) for column in range(39, 43)]


@every_width
def test_strides_that_are_zero_or_odd(isa, rng):
    records = np.zeros((1, 2, 5, 20), [("value", "f4"), ("tag", "u1")])
    records["value"] = rng.standard_normal(records.shape)
    dense = records["value"].copy()
    for x in (records["value"], misaligned(dense), np.broadcast_to(dense[..., :1], dense.shape)):
        assert_close(jd.resize(x, (7, 33), mode="linear", isa=isa), resized(x, (7, 33), "linear", False), 1)


@every_width
@pytest.mark.parametrize("shape", [(3, 11, 30), (11, 30, 40)])
def test_any_tables(isa, rng, shape):
    x, first = rng.standard_normal(shape, np.float32), shape.index(11)
    tables = [(rng.integers(0, length, (19, 5)), rng.random((19, 5))) for length in (11, 30)]
    axes, expected = [None] * 3, x.astype(float)
    for axis, (indices, weights) in enumerate(tables, first):
        axes[axis] = Samples.of(indices, weights)
        expected = np.moveaxis((np.moveaxis(expected, axis, -1)[..., indices] * weights).sum(-1), -1, axis)
    op = ResizeOp(F32, tuple(axes))
    assert_close(bound(op, [guarded(x)], None, isa, 1).run(), expected, floor=10)


@pytest.mark.parametrize("shape", [(1, 1, 50_000), (1, 5, 90, 100)])
def test_threads_and_jit_change_no_bit(rng, shape):
    x, size = rng.standard_normal(shape, np.float32), [2 * length + 1 for length in shape[2:]]
    alone = jd.resize(x, size, mode="linear", threads=1)
    np.testing.assert_array_equal(jd.resize(x, size, mode="linear", threads=3), alone)
    np.testing.assert_array_equal(jd.jit(lambda x: jd.resize(-x, size, mode="linear"))(-x), alone)


def test_an_empty_batch():
    assert jd.resize(np.ones((0, 3, 4)), 9).shape == (0, 3, 9)


@pytest.mark.parametrize(
    ("shape", "size", "options", "message"),
    [
        ((4, 4), 2, {}, "spatial axes"),
        ((1, 1, 0), 2, {}, "no pixels"),
        ((1, 1, 4), 0, {}, "size"),
        ((1, 1, 4), 1.5, {}, "size"),
        ((1, 1, 4), (2, 2), {}, "size"),
        ((1, 1, 4), 10**9, {}, "limit"),
        ((1, 1, 4), 2, {"mode": "cubic"}, "mode"),
        ((1, 1, 4), 2, {"align_corners": True}, "only for"),
        ((1, 1, 4), 2, {"out": np.ones((1, 1, 3))}, "shape"),
    ],
)
def test_bad_arguments(shape, size, options, message):
    with pytest.raises(ValueError, match=message):
        jd.resize(np.ones(shape), size, **options)
