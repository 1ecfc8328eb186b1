"""Once weights are packed, their plain values are freed, so the packed copy must give them back."""

import pickle

import numpy as np
import pytest

import jitdnn as jd
from tests.jit.checking import whole
from tests.levels import on_levels


@on_levels("avx2", "avx512_bf16", "amx")
@pytest.mark.parametrize("dtype", [np.float32, jd.bfloat16, np.int8])
@pytest.mark.parametrize(
    ("shape", "groups"), [((19, 3, 3, 3), 1), ((3, 21, 2, 3), 1), ((38, 35, 1, 2), 2), ((38, 9, 1, 1), 2)]
)
def test_packed_weights_give_back_the_plain_ones(isa, dtype, shape, groups):
    w, x = whole(*shape, dtype=dtype, low=0), whole(1, 3, 4, shape[1] * groups, dtype=dtype, low=0)
    conv = jd.Conv(w, groups=groups, channels_last=True, isa=isa)
    np.testing.assert_array_equal(conv(x), pickle.loads(pickle.dumps(conv))(x))
