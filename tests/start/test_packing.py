"""Weights are packed on another thread while the kernels are written."""

import threading

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.ops import meanwhile, run
from tests.levels import NATIVE

pytestmark = pytest.mark.skipif(not NATIVE, reason="the reference packs nothing")


def refuse(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize(
    ("obstacle", "packed_later"),
    [
        (None, 0),
        ((meanwhile, "_MOST_BYTES", 20_000), 2),
        ((threading.Thread, "start", refuse(RuntimeError)), 3),
        ((meanwhile, "pool", refuse(MemoryError)), 3),
    ],
)
def test_the_bits_are_the_same_however_many_it_packs(monkeypatch, rng, obstacle, packed_later):
    x, *weights = rng.standard_normal((4, 64, 64), np.float32)

    def network(x):
        return np.tanh(np.tanh(x @ weights[0]) @ weights[1]) @ weights[2] @ weights[0]

    expected, later, pack = jd.jit(network, threads=1)(x), [], run.pack
    monkeypatch.setattr(meanwhile, "LEAST_BYTES", 1)
    monkeypatch.setattr(run, "pack", lambda *arguments: later.append(0) or pack(*arguments))
    if obstacle:
        monkeypatch.setattr(*obstacle)
    np.testing.assert_array_equal(jd.jit(network, threads=3)(x), expected)
    assert len(later) == packed_later
    assert "jitdnn packing" not in [each.name for each in threading.enumerate()]
