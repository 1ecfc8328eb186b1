"""What the docs promise of Winograd's method: its error, its NaNs, and when it is taken."""

import numpy as np
import pytest

import jitdnn as jd
from tests.conv.layers import WINOGRAD_ERROR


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
