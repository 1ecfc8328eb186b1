"""Small convolutions that other libraries have got wrong."""

import numpy as np
import pytest

import jitdnn as jd


def test_a_tiny_bfloat16_image(isa):
    x = np.ones((1, 1, 2, 2), jd.bfloat16)
    assert jd.conv(x, x, isa=isa).astype(float).tolist() == [[[[4]]]]


def test_padding_wider_than_the_filter(isa):
    y = jd.conv(
        np.ones((6, 4, 32, 32), np.float32), np.ones((4, 4, 3, 3), np.float32), padding=(1, 3), isa=isa
    )
    assert y.shape == (6, 4, 32, 36)
    assert (y[:, :, 1:-1, :4] == [0, 12, 24, 36]).all()


def test_padding_on_one_side(isa):
    x, w = np.ones((1, 64, 1, 33), np.uint8), np.ones((1, 64, 1, 24), np.int8)
    y = jd.conv(x, w, padding=[0, (23, 0)], isa=isa)
    assert y.ravel().tolist() == [64 * min(column + 1, 24) for column in range(33)]


@pytest.mark.parametrize("stride", [1, 2])
def test_a_filter_larger_than_the_image(isa, stride):
    x, w = np.ones((1, 6, 2, 2), np.float32), np.ones((4, 3, 3, 3), np.float32)
    with pytest.raises(ValueError, match="covers"):
        jd.conv(x, w, groups=2, stride=stride, isa=isa)


@pytest.mark.parametrize("groups", [1, 16])
def test_pairs_of_bytes_do_not_saturate(isa, groups):
    x, w = np.full((1, 4 * groups, 3), 255, np.uint8), np.full((16, 4, 2), 127, np.int8)
    assert (jd.conv(x, w, groups=groups, isa=isa) == 8 * 255 * 127).all()


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_sums_are_never_narrow(isa, name):
    x = np.ones((1, 256, 4, 4), jd.bfloat16 if name == "bfloat16" else name)
    assert jd.conv(x, x, isa=isa).astype(float).item() == 4096
