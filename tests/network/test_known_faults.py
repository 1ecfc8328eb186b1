"""Long sums that drift, and a variance that underflows."""

import numpy as np
import pytest

import jitdnn as jd
from tests.levels import NATIVE

natively = pytest.mark.parametrize("level", sorted({"avx2", "avx512", "reference"} & set(NATIVE)))


@natively
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("value", "side"), [(0.7, 512), (1, 5000)])
def test_a_global_average_does_not_drift(level, channels_last, value, side):
    x = np.full((1, side, side, 1) if channels_last else (1, 1, side, side), value, np.float32)
    mean = jd.avg_pool(x, side, channels_last=channels_last, isa=level)
    assert mean.item() == pytest.approx(value, rel=2e-6)


@natively
@pytest.mark.parametrize(("m", "n"), [(1, 1), (3, 20), (30, 2)])
def test_a_long_product_does_not_drift(level, m, n):
    k = 3_000_000
    a, b = np.broadcast_to(np.float32(0.7), (m, k)), np.ones((k, n), np.float32)
    for result in (jd.matmul(a, b, isa=level), jd.Matmul(b=b, isa=level)(a)):
        np.testing.assert_allclose(result, 0.7 * k, rtol=1e-4)


@natively
def test_a_long_softmax_sums_to_one(level):
    assert jd.softmax(np.zeros(30_000_000, np.float32), isa=level)[0] == pytest.approx(1 / 3e7, rel=1e-6)


@pytest.mark.parametrize(("dtype", "size"), [("f4", 1e-25), ("f4", 1e-44), ("f8", 1e-200)])
def test_a_tiny_variance_does_not_underflow(width_isa, dtype, size):
    result = jd.layer_norm(np.array([size, -size], dtype), eps=0, isa=width_isa)
    np.testing.assert_allclose(result, [1, -1], rtol=1e-6)
