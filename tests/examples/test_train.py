import numpy as np
import pytest

import jitdnn as jd
from examples import train


def test_the_gradients_are_the_slopes_of_the_loss(rng):
    weights = {name: value.astype(float) for name, value in train.initial_weights(rng).items()}
    batch = rng.random((3, 8, 8, 1)), np.eye(10)[[3, 1, 4]]
    gradients, distance = jd.jit(train.gradients), 1e-7
    for name, slope in gradients(weights, *batch)[1].items():
        direction = rng.standard_normal(slope.shape)
        ahead, behind = (
            gradients(weights | {name: weights[name] + each * direction}, *batch)[0]
            for each in (distance, -distance)
        )
        assert (ahead - behind) / (2 * distance) == pytest.approx((slope * direction).sum(), rel=1e-5)


def test_it_learns_to_read_digits_that_it_has_not_seen(command):
    assert float(command(train)[-1].split(", ")[1].split("%")[0]) > 96
