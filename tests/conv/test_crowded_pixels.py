"""Strided depthwise layers whose pixels lie a power of two apart, and so take several vectors in turn."""

import numpy as np
import pytest

import jitdnn as jd
from tests.memory import guarded


@pytest.mark.levels("avx2", "avx512", "avx512_bf16")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "uint8"])
@pytest.mark.parametrize(("channels", "post_ops"), [(128, []), (85, ["add"]), (37, ["gelu"])])
def test_each_vector_gets_its_own_weights(isa, dtype, channels, post_ops, rng):
    dtype, is_bytes = np.dtype(jd.bfloat16 if dtype == "bfloat16" else dtype), dtype == "uint8"
    x = guarded(rng.integers(0, 4, (1, 9, 13, 4096 // dtype.itemsize)).astype(dtype))[..., -channels:]
    w = rng.integers(-2, 3, (channels, 1, 3, 3)).astype(np.int8 if is_bytes else dtype)
    options = {
        "stride": 2,
        "padding": 1,
        "groups": channels,
        "channels_last": True,
        "dtype": np.float32,
    }
    added = [rng.integers(0, 9, (1, 5, 7, channels)).astype(np.float32)] * post_ops.count("add")
    options |= {"post_ops": post_ops, "post_args": added}
    [launch] = jd.plan(jd.conv, x, w, isa=isa, **options)._launches
    assert launch.kernel.together > 1
    expected = jd.conv(x, w, isa="reference", **options)
    np.testing.assert_allclose(jd.conv(x, w, isa=isa, **options), expected, atol=1e-5, rtol=1e-5)


@pytest.mark.levels("avx512")
def test_tiles_that_fill_the_registers_are_finished(isa):
    x, w = np.ones((1, 14, 10, 256), np.float32), np.ones((256, 1, 1, 3), np.float32)
    options = {"stride": (1, 3), "padding": 2, "groups": 256, "channels_last": True}
    assert np.array_equal(jd.conv(x, w, isa=isa, **options), jd.conv(x, w, isa="reference", **options))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "uint8"])
@pytest.mark.parametrize("post_ops", [[], ["gelu", "add", "tanh"]])
@pytest.mark.levels("avx2")
def test_a_large_image_takes_whole_lines(isa, dtype, post_ops, rng):
    dtype, is_bytes = np.dtype(jd.bfloat16 if dtype == "bfloat16" else dtype), dtype == "uint8"
    x = rng.integers(0, 4, (1, 201, 160, 77)).astype(dtype)
    w = rng.integers(-2, 3, (77, 1, 3, 3)).astype(np.int8 if is_bytes else dtype)
    options = {"stride": 2, "padding": 1, "groups": 77, "channels_last": True, "dtype": np.float32}
    options |= {"post_ops": post_ops, "post_args": [np.ones((1, 101, 80, 77), np.float32)] * bool(post_ops)}
    [launch] = jd.plan(jd.conv, x, w, isa=isa, **options)._launches
    assert launch.kernel.together > 1 or is_bytes  # whose vectors are an eighth of a line
    expected = jd.conv(x, w, isa="reference", **options)
    np.testing.assert_allclose(jd.conv(x, w, isa=isa, **options), expected, atol=1e-5, rtol=1e-5)
