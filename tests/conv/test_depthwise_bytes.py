"""Depthwise layers whose bytes are multiplied four taps at a time."""

import numpy as np
import pytest

import jitdnn as jd
from tests.memory import guarded


@pytest.mark.levels("avx512_vnni")
@pytest.mark.parametrize(
    ("dtype", "zero_point"), [(np.uint8, 0), (np.uint8, 255), (np.int8, 0), (np.int8, -128)]
)
@pytest.mark.parametrize(
    ("taps", "side"), [((3, 3), 19), ((2, 4), 6), ((5, 5), 12), ((9, 11), 14), ((2, 3, 3), 5)]
)
def test_every_run_of_taps_is_exact(isa, dtype, zero_point, taps, side, rng):
    x = guarded(rng.integers(0, 256, (2, *[side] * len(taps), 21)).astype(dtype))
    w = rng.integers(-128, 128, (21, 1, *taps)).astype(np.int8)
    options = {"padding": 1, "groups": 21, "channels_last": True, "zero_point": zero_point}
    assert "vpdpbusd" in jd.plan(jd.conv, x, w, isa=isa, **options).asm()
    np.testing.assert_array_equal(
        jd.conv(x, w, isa=isa, **options), jd.conv(x, w, isa="reference", **options)
    )
