"""What the random tester has found, each in its smallest form."""

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.frontends.numpy.tracer import Tracer
from jitdnn.frontends.numpy.values import builder, stored
from jitdnn.ops.serial import TopOp
from tests.jit.checking import check, normal, whole


@pytest.mark.parametrize("mode", ["strict", "int8"])
@pytest.mark.parametrize("rows", [3, 20])
def test_a_quantised_product_reads_a_with_any_strides(mode, rows, width_isa):
    q, wide = jd.quantize(normal(64, 5)), normal(rows, 128)
    for a in (wide[:, :64], wide[::-1, 64:], np.asfortranarray(wide[:, :64])):
        assert np.array_equal(*(jd.matmul(x, q, fpmath=mode, isa=width_isa) for x in (a, a.copy())))


def test_an_op_that_assumes_strides_gets_copies():
    def function(keys):
        places = Tracer.new(builder().call(TopOp(3), stored(keys.copy().T.copy())), np.dtype(np.int64))
        return np.stack([places, keys.T[:, :3]], -1)

    keys = np.random.default_rng(0).permutation(40).reshape(8, 5)
    assert np.array_equal(jd.jit(function)(keys)[..., 0], np.argsort(-keys.T)[:, :3])


@pytest.mark.parametrize(
    "step", [lambda x: x + 0.5, lambda x: np.where(x, x, 0.5), lambda x: x[None].repeat(2, 0).T.sum(2)]
)
def test_a_conversion_keeps_the_order_that_decides_whether_a_reshape_is_a_view(step):
    def function(x):
        flat = (y := step(x)).reshape(-1)
        y[0] = 9
        return flat

    for x in (whole(3, 4, dtype="i1"), whole(4, 3, dtype="i1").T):
        check(function, x, exact=True)


@pytest.mark.parametrize(
    "step",
    [
        lambda sums, y: sums // y,
        lambda sums, y: sums % y,
        lambda sums, y: sums.astype("u4").astype("f4") * y.astype("f4"),
        lambda sums, y: sums.astype(jd.bfloat16).astype("f4") * y.astype("f4"),
    ],
)
def test_an_epilogue_takes_no_step_that_needs_wider_lanes(step, width_isa):
    x, y = whole(17, 33, dtype="i4"), whole(17, 17, dtype="i4", low=1)
    check(lambda x, y: step(x @ x.T, y), x, y, exact=True, isa=width_isa)
