"""What the docs promise of Winograd's method: its error, its NaNs, and when it is taken."""

import numpy as np
import pytest

import jitdnn as jd
from tests.conv.layers import WINOGRAD_ERROR
from tests.memory import guarded


def impl(channels, side, name="float32", **options):
    layer = jd.Conv(np.zeros((channels, channels, 3, 3), name), padding=1, isa="avx512", **options)
    return jd.plan(layer, np.zeros((1, channels, side, side), name)).impl


@pytest.mark.parametrize(("channels", "side"), [(16, 40), (64, 28), (256, 7), (1024, 2)])
@pytest.mark.parametrize("mean", [0, 10])
def test_the_error_is_within_its_bound(rng, channels, side, mean):
    x = rng.normal(mean, 1, (1, channels, side, side)).astype(np.float32)
    w = rng.standard_normal((32, channels, 3, 3), np.float32)
    exact = jd.conv(x.astype(float), w.astype(float), padding=1, isa="reference")
    y = jd.Conv(w, padding=1, algorithm="winograd")(x)
    assert np.linalg.norm(y - exact) < WINOGRAD_ERROR * np.linalg.norm(exact)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_nan_or_infinity_spoils_only_the_tiles_that_read_it(width_isa, poison):
    x, w = np.ones((2, 16, 24, 24), np.float32), np.ones((16, 16, 3, 3), np.float32)
    x[0, 3, 9, 10] = poison
    spoilt = ~np.isfinite(jd.Conv(w, padding=1, algorithm="winograd", isa=width_isa)(x))
    assert spoilt[0, :, 8:11, 9:12].all()
    spoilt[0, :, 8:12, 8:12] = False
    assert not spoilt.any()


def test_auto_takes_it_where_it_pays():
    assert "winograd_f4x3" in impl(64, 56)
    assert "winograd" not in impl(64, 56, algorithm="direct")
    assert "winograd" not in impl(15, 56)
    assert "winograd" not in impl(512, 1)
    assert "winograd" not in impl(64, 56, "float64")
    assert "winograd" in impl(15, 56, algorithm="winograd")


@pytest.mark.levels("avx2", "avx512")
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    ("image", "weights", "zero_point"),
    [("uint8", "int8", 0), ("uint8", "uint8", 255), ("int8", "int8", 127), ("int8", "uint8", -3)],
)
def test_bytes_are_exact_without_vnni(isa, channels_last, image, weights, zero_point, rng):
    x = guarded(rng.choice([0, 127, 128, 255, 5], (2, 13, 15, 116)).astype(image))
    x = x if channels_last else np.moveaxis(x, -1, 1).copy()
    w = rng.choice([0, 127, 128, 255, 9], (126, 58, 3, 3)).astype(weights)
    options = {"padding": 1, "groups": 2, "channels_last": channels_last, "zero_point": zero_point}
    layer = jd.Conv(w, isa=isa, **options)
    assert "winograd_f2x3" in jd.plan(layer, x).impl
    np.testing.assert_array_equal(layer(x), jd.conv(x, w, isa="reference", **options))


@pytest.mark.parametrize(("channels", "is_taken"), [(1826, True), (1828, False)])
def test_bytes_take_it_only_while_no_sum_can_overflow(channels, is_taken):
    x, w = np.full((1, channels, 14, 14), 255, np.uint8), np.full((64, channels, 3, 3), -128, np.int8)
    layer = jd.Conv(w, isa="avx2")
    assert ("winograd" in jd.plan(layer, x).impl) == is_taken
    assert (layer(x) == channels * 9 * 255 * -128).all()
