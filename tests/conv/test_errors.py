import numpy as np
import pytest

import jitdnn as jd

X, W = np.ones((1, 4, 6, 6), np.float32), np.ones((6, 4, 3, 3), np.float32)


@pytest.mark.parametrize(
    ("x", "w", "options", "message"),
    [
        (X[0], W, {}, "as many axes"),
        (X, W[0, 0], {}, "1-D to 3-D filter"),
        (X, W[:, :, :0], {}, "1-D to 3-D filter"),
        (X, W[:, :3], {}, "has 4 channels"),
        (X, W, {"channels_last": True}, "has 6 channels"),
        (X, W[:, :1], {"groups": 4}, "not a multiple of groups=4"),
        (X, W, {"groups": 0}, "groups"),
        (X, W, {"stride": 0}, "stride"),
        (X, W, {"stride": 1.5}, "stride"),
        (X, W, {"stride": (1, 1, 1)}, "each of 2 spatial axes"),
        (X, W, {"dilation": 3}, r"covers \(7, 7\)"),
        (X, W, {"padding": -1}, "padding"),
        (X, W, {"padding": 1 << 40}, "padding"),
        (X, W, {"padding": "full"}, "'same' or 'valid'"),
        (X, W, {"padding": [(1, 1, 1), 1]}, "pair per axis"),
        (X, W, {"channels_last": "yes"}, "channels_last"),
        (X, W, {"algorithm": "fft"}, "algorithm"),
        (X, W, {"algorithm": "winograd", "stride": 2}, "stride 1"),
        (X, W[..., :2], {"algorithm": "winograd"}, "3x3 filter"),
        (X.astype(float), W, {"algorithm": "winograd"}, "float64"),
        (X, W, {"bias": np.ones(4)}, "each of 6 output channels"),
        (X, W, {"scale": np.ones((2, 3))}, "each of 6 output channels"),
        (X, W, {"zero_point": 1}, "zero_point"),
        (X, W, {"post_ops": ["add"]}, "post_args"),
        (X, W, {"post_ops": ["add"], "post_args": [np.ones(6)]}, "broadcast"),
        (X, W, {"padding": 1}, "out"),
    ],
)
def test_a_bad_call_is_named_and_writes_nothing(x, w, options, message):
    out = np.full((1, 6, 4, 4), 7, np.float32)
    with pytest.raises(ValueError, match=message):
        jd.conv(x, w, out=out, **options)
    assert (out == 7).all()


def test_a_layer_is_checked_when_it_is_made():
    with pytest.raises(ValueError, match="each of 6 output channels"):
        jd.Conv(W, bias=np.ones(5))
    with pytest.raises(ValueError, match="stride 1"):
        jd.Conv(W, stride=2, algorithm="winograd")


def test_types_that_do_not_pair():
    with pytest.raises(TypeError, match="cast"):
        jd.conv(X.astype(np.uint8), W)


def test_a_result_too_large_for_memory():
    with pytest.raises((MemoryError, ValueError)):
        jd.conv(X, W, padding=1 << 30)
