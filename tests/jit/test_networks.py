"""The passes on the blocks of real networks: every step that is left is needed, and the values stay."""

import gc
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitdnn as jd
from jitdnn.graph.pipeline import OPTIONAL
from jitdnn.ops.run import Constant
from tests.jit.checking import assert_alike, check, normal, steps
from tests.levels import NATIVE

C = 16
POINT, SQUARE, DEPTHWISE = normal(C, C, 1, 1) / 4, normal(C, C, 3, 3) / 12, normal(C, 1, 3, 3) / 3
MEAN, GAIN, BIAS = (normal(C, 1, 1, seed=seed) for seed in range(3))
Q, K, V, OUT = (normal(32, 32, seed=seed) / 6 for seed in range(4))
SHIFT = normal(32)


def kinds(function, *arguments):
    check(function, *arguments)
    return [type(step.op).__name__.removesuffix("Op") for step in steps(function, *arguments)]


def norm(x):
    return (x - MEAN) / np.sqrt(GAIN**2 + 1) * GAIN + BIAS


def square(x, **options):
    return jd.conv(x, SQUARE, padding=1, **options)


ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "clip": lambda x: np.clip(x, 0, 6),
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: jd.eltwise(x, ["gelu"]),
    "leaky_relu": lambda x: np.where(x < 0, x * 0.1, x),
}


@pytest.mark.parametrize("activation", ACTIVATIONS.values(), ids=ACTIVATIONS)
def test_residual_blocks_are_only_their_convolutions(activation):
    def network(x):
        x = activation(norm(jd.conv(x, POINT, bias=BIAS.ravel())))
        for _ in range(2):
            y = activation(norm(jd.conv(x, DEPTHWISE, padding=1, groups=C)))
            x = activation(norm(jd.conv(y, POINT)) + x)
        return x

    x = normal(2, C, 6, 5)
    assert kinds(network, x) == ["Conv"] * 5
    for step in steps(network, x)[1:]:
        assert step.op.geometry.channels_last and step.reads[0].is_dense


def test_a_batch_norm_and_a_pad_leave_only_a_bias():
    def function(x):
        return norm(jd.conv(np.pad(x, [(0, 0), (0, 0), (1, 2), (0, 1)]), SQUARE, padding=1, stride=2))

    (step,) = steps(check(function, x := normal(2, C, 6, 5)), x)
    assert step.op.fused == "add" and step.op.geometry.padding == ((2, 3), (1, 2))
    for other in (
        lambda x: np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=2),
        lambda x: np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], "edge"),
        lambda x: np.pad(x, [(1, 0), (0, 0), (1, 1), (1, 1)]),
    ):
        assert "Fused" in kinds(lambda x: square(other(x)), x)  # noqa: B023


def test_a_scale_that_would_ruin_the_weights_stays_out_of_them():
    check(lambda x: square(x * np.float32(1e30)) * np.float32(1e-44), normal(1, C, 4, 4))
    check(lambda x: square(x) * np.where(GAIN > 0, GAIN, np.inf), normal(1, C, 4, 4))


def test_a_shift_that_is_there_to_round_is_not_folded_away():
    magic = np.float32(1.5 * 2**23)
    for product, x in ((square, normal(1, C, 6, 5)), (lambda x: x @ Q, normal(5, 32))):
        rounded = jd.jit(lambda x, product=product: product(x) + magic - magic)(x)
        np.testing.assert_array_equal(rounded, np.rint(rounded))
        assert abs(rounded - product(x)).max() < 0.501


def test_a_u_net_has_no_copy():
    wide = normal(C, 2 * C, 3, 3) / 16

    def network(x):
        skip = np.maximum(square(x), 0)
        low = np.maximum(square(jd.max_pool(skip, 2)), 0)
        both = np.concatenate([jd.resize(low, skip.shape[2:]), skip], 1)
        return jd.conv(both, wide, padding=1).mean((2, 3))

    x = normal(2, C, 6, 8)
    assert kinds(network, x) == ["Conv", "Pool", "Conv", "Resize", "Conv", "Fused"]
    for step in steps(network, x)[:-1]:
        assert [length for length, stride in step.writes[0].axes if stride == 1] == [C]


def attend(x):
    q, k, v = ((x @ w.T + SHIFT).reshape(*x.shape[:2], 4, 8).swapaxes(1, 2) for w in (Q, K, V))
    return jd.attention(q * 0.5, k, v).swapaxes(1, 2).reshape(x.shape) @ OUT + SHIFT + x


def test_attention_takes_one_product_and_no_copy():
    assert kinds(attend, normal(2, 9, 32)) == ["Matmul", "Attention", "Matmul"]
    assert kinds(lambda x: (np.tanh(x @ Q), x @ K), normal(9, 32)) == ["Matmul"] * 2


@pytest.mark.skipif(not NATIVE, reason="generated code does not run here")
def test_weights_are_packed_once_and_held_once(monkeypatch, request):
    gc.disable()
    request.addfinalizer(gc.enable)
    made, packed, init, pack = weakref.WeakSet(), [], Constant.__init__, jd.ops.run.pack
    monkeypatch.setattr(Constant, "__init__", lambda self, *rest: (made.add(self), init(self, *rest))[1])
    monkeypatch.setattr(jd.ops.run, "pack", lambda *given: packed.append(None) or pack(*given))
    compiled, scaled = jd.jit(attend), jd.jit(lambda x: norm(jd.conv(x, POINT, padding=1)))
    for length in (9, 5, 30):
        compiled(normal(2, length, 32))
    assert len(packed) == 2 and all(each._plain is None for each in made if each.layout.shape == Q.shape)
    assert_alike(compiled(x := normal(1, 3, 32)), attend(x))
    for length in (9, 10):
        scaled(normal(1, C, 9, length))
    assert len(packed) == 3
    compiled.clear(), scaled.clear()
    assert not [each for each in made if len(each.layout.shape) > 1]


def overwrite(x, y):
    x[:, 3:7, 1:] = y[:, :4, :-1]
    return x


LAYERS = [
    lambda x, y: square(x),
    lambda x, y: jd.conv(x, POINT, post_ops=["add", "relu"], post_args=[y]),
    lambda x, y: jd.conv(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), DEPTHWISE, groups=C, bias=GAIN.ravel()),
    lambda x, y: norm(x),
    lambda x, y: jd.conv_transpose(x, SQUARE, padding=1, bias=GAIN.ravel()),
    lambda x, y: x + y,
    lambda x, y: jd.avg_pool(x, 3, stride=1, padding=1),
    lambda x, y: jd.softmax(x, 1),
    lambda x, y: np.concatenate([x[:, :5], y[:, 5:]], 1),
    lambda x, y: np.concatenate([x, y], 1)[:, 8:24],
    lambda x, y: x.swapaxes(2, 3),
    lambda x, y: x.swapaxes(2, 3).copy(),
    lambda x, y: x.reshape(2, -1)[:, ::-1].reshape(x.shape),
    lambda x, y: x[:, np.arange(C) * 3 % C],
    lambda x, y: x * y.mean((2, 3), keepdims=True),
    lambda x, y: x.cumsum(2) / 4,
    lambda x, y: x.repeat(2, 2)[:, :, 1:5],
    overwrite,
]


@settings(max_examples=60)
@given(st.randoms(use_true_random=True))
def test_a_random_network_keeps_its_values(chance):
    script = [(chance.choice(LAYERS[: chance.choice([3, 99, 99])]), chance.random()) for _ in range(8)]
    results, skipped = chance.sample(range(8), 2), chance.sample(OPTIONAL, chance.randrange(2))

    def network(x):
        values = [square(x)]
        for layer, other in script:
            values.append(layer(values[-1], values[int(other * len(values))]))
        return values[-1], *[values[each] for each in results]

    compiled = jd.jit(network, isa="reference")
    compiled._traces.skipped = skipped
    assert_alike(compiled(x := normal(2, C, 4, 4)), network(x))
