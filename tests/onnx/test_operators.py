"""Corners of the specification that its own tests leave out, and layers as exporters write them."""

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.frontends.onnx.operators import recurrent
from tests.jit.checking import assert_alike, normal, whole
from tests.levels import on_levels
from tests.onnx.building import Graph, described, kernels, session

ML = "ai.onnx.ml"
NOTHING = np.zeros(0, np.int64)


def f32(*values):
    return np.float32(values)


def one_node(opset, name, first, *others, isa=None, **attributes):
    g = Graph(opset)
    return jd.load(g.model(g.node(name, g.input(first), *others, **attributes)), strict=True, isa=isa)(first)


@on_levels("reference", "avx2", "avx512")
def test_what_has_broken_other_runtimes(isa):
    for opset, share in ((11, 0.1), (13, 0.2)):
        np.testing.assert_allclose(one_node(opset, "Softmax", np.zeros((1, 2, 5), "f"), isa=isa), share)
    squares = one_node(18, "ReduceSumSquare", f32(2, -3), NOTHING, noop_with_empty_axes=1, isa=isa)
    assert_alike(squares, f32(4, 9))
    keys, values = np.ones((1, 1, 3, 1), "f"), f32(3, 6, 9).reshape(1, 1, 3, 1)
    assert one_node(23, "Attention", keys[:, :, :1], keys, values, is_causal=1, isa=isa).item() == 3


@pytest.mark.parametrize(
    ("opset", "name", "inputs", "attributes", "wanted"),
    [
        (13, "Slice", [f32(1, 2, 3), [-9], [-9], [0], [-1]], {}, f32(1)),
        (9, "Slice", [f32(1, 2, 3)], {"starts": [-2], "ends": [99]}, f32(2, 3)),
        (7, "Clip", [f32(-2, 2)], {"max": 1.0}, f32(-2, 1)),
        (13, "Clip", [f32(-2, 2), np.float32(1), np.float32(0)], {}, f32(0, 0)),
        (7, "Pad", [f32(1, 2, 3)], {"pads": [-1, 1], "value": 9.0}, f32(2, 3, 9)),
        (7, "Upsample", [f32(1, 2)], {"scales": [2.0]}, f32(1, 1, 2, 2)),
        (13, "Div", [np.int32([-7, 7]), np.int32([2, -2])], {}, np.int32([-3, -3])),
        (13, "ReduceMean", [np.int32([-1, -2])], {}, np.int32([-1])),
        (18, "ReduceMean", [f32()], {}, f32(0)),
        (18, "ReduceMax", [f32()], {}, f32(-np.inf)),
        (13, "MatMul", [np.zeros((1, 0), "f"), np.zeros((0, 2), "f")], {}, f32([0, 0])),
        (13, "Gemm", [f32([2]), f32([3]), f32(np.nan)], {"beta": 0.0}, f32([6])),
        (13, "Gather", [f32(1, 2), NOTHING], {}, f32()),
        (13, "Flatten", [f32(1, 2)], {"axis": -1}, f32([1, 2])),
        (14, "Reshape", [f32(), [3, 0]], {"allowzero": 1}, np.zeros((3, 0), "f")),
        (
            13,
            "ConvTranspose",
            [f32([[1]]), f32([[3]])],
            {"auto_pad": "SAME_UPPER", "strides": [2]},
            f32([[3, 0]]),
        ),
    ],
)
def test_corners(opset, name, inputs, attributes, wanted):
    assert_alike(one_node(opset, name, *inputs, **attributes), wanted, exact=True)


def test_random_numbers():
    g, chances = Graph(), np.full(20_000, 0.25, np.float32)
    outputs = (
        g.RandomNormal(shape=chances.shape, mean=1.0, scale=2.0, seed=5.0),
        g.RandomUniformLike(x := g.input(chances), low=-1.0),
        g.Bernoulli(x, seed=1.0),
    )
    model = jd.load(g.model(*outputs), strict=True)
    first, second, anew = model(chances), model(chances), jd.load(g.model(*outputs))(chances)
    moments = [(each.mean(), each.std()) for each in first]
    np.testing.assert_allclose(moments, [(1, 2), (0, 3**-0.5), (0.25, 0.433)], atol=0.05)
    assert not any(map(np.array_equal, first, second))
    assert list(map(np.array_equal, first, anew)) == [True, False, True]


def test_a_loop_with_a_branch_that_reads_the_graphs_around_it():
    g = Graph()
    x, trips = g.input(whole(3, 12)), g.input(np.int64(4), name="trips")
    body = Graph(outer=g)
    trip, goes_on, state = map(body.input, (np.int64(0), np.True_, whole(3, 12)))
    even, odd = Graph(outer=g), Graph(outer=g)
    ways = even.proto(even.Add(state, x)), odd.proto(odd.MatMul(state, whole(12, 12)))
    state = body.If(body.Equal(body.Mod(trip, 2), 0), then_branch=ways[0], else_branch=ways[1])
    inner = body.proto(body.Identity(goes_on), state, row := body.ReduceSum(state, [0], keepdims=0))
    inner.output[2].CopyFrom(described(row, whole(12)))
    model = g.check(*g.Loop(trips, True, x, body=inner, outputs=2), exact=True)
    assert_alike(model(whole(3, 12), np.int64(0)), (whole(3, 12), np.zeros((0, 12), np.float32)))


def test_a_branch_may_use_names_that_come_later_outside_it():
    g, first, second = Graph(), Graph(), Graph()  # each counts its names from v0
    x, condition = g.input(whole(3), name="x"), g.input(np.True_, name="condition")
    ways = first.proto(first.Abs(first.Neg(x))), second.proto(second.Neg(x))
    g.check(g.Neg(g.If(condition, then_branch=ways[0], else_branch=ways[1])), exact=True)


@pytest.mark.parametrize("by_gate", [False, True])
@pytest.mark.parametrize(
    ("name", "gates", "attributes"),
    [("LSTM", 4, {"clip": 0.9}), ("GRU", 3, {}), ("GRU", 3, {"linear_before_reset": 1}), ("RNN", 1, {})],
)
def test_recurrent_layers_on_sequences_of_several_lengths(name, gates, attributes, by_gate, monkeypatch):
    monkeypatch.setattr(recurrent, "_CACHED_BYTES", 0 if by_gate else 1 << 20)
    g, width = Graph(), 10
    weights = (
        normal(2, gates * width, 6) / 3,
        normal(2, gates * width, width) / 3,
        normal(2, 2 * gates * width),
    )
    inputs = g.input(normal(6, 3, 6)), *weights, g.input(np.int32([6, 1, 4])), normal(2, 3, width)
    g.check(*g.node(name, *inputs, outputs=2, hidden_size=width, direction="bidirectional", **attributes))


@pytest.mark.parametrize(
    "labels", [{"classlabels_strings": ["a", "b", "c"]}, {"classlabels_ints": [7, 8, 9]}]
)
def test_a_classifier_as_scikit_learn_exports_it(labels):
    g = Graph()
    x = g.Scaler(g.input(normal(6, 4)), offset=normal(4).tolist(), scale=[2.0] * 4, domain=ML)
    settings = {
        "coefficients": normal(12).tolist(),
        "intercepts": [0.5, 0.0, -1.0],
        "post_transform": "SOFTMAX",
    }
    label, scores = g.LinearClassifier(x, outputs=2, domain=ML, **settings, **labels)
    keys = {name.replace("_ints", "_int64s"): each for name, each in labels.items()}
    proto = g.model(label, g.ZipMap(g.Normalizer(scores, norm="L1", domain=ML), domain=ML, **keys))
    ours, theirs = (each.run(None, g.feed) for each in (jd.load(proto, strict=True), session(proto)))
    assert ours[0].tolist() == theirs[0].tolist()
    assert ours[1] == [pytest.approx(each, abs=1e-6) for each in theirs[1]]


def arrays_of(model, feed):
    """The shape that each step's result has in memory."""
    return [each.step.writes[-1].node.shape for each in jd.plan(model, **feed)._compiled.steps]


def between_convolutions(middle):
    """The channels of each array but the last, if they come last."""
    g = Graph()
    x = middle(g, g.Conv(g.input(normal(1, 4, 6, 6)), normal(16, 4, 1, 1)))
    return arrays_of(g.check(g.Conv(x, normal(5, 16, 3, 3))), g.feed)[:-1]


def test_a_group_norm_as_pytorch_writes_it_keeps_the_channels_last():
    def norm(g, x):
        groups = g.InstanceNormalization(g.Reshape(x, [0, 4, -1]), normal(4), normal(4, seed=1))
        return g.Mul(g.Reshape(groups, g.Shape(x)), normal(16, 1, 1))

    assert {each for each in between_convolutions(norm) if np.prod(each) > 16} == {(1, 6, 6, 16)}


def test_a_pool_before_an_activation_keeps_the_channels_last():
    shapes = between_convolutions(lambda g, x: g.Tanh(g.MaxPool(x, kernel_shape=[2, 2])))
    assert shapes == [(1, 6, 6, 16), (1, 5, 5, 16), (1, 5, 5, 16)]


def test_tokens_that_are_resized_as_an_image_keep_the_channels_last():
    g = Graph()
    tokens = g.MatMul(g.input(normal(1, 36, 4)), normal(4, 16))
    image = g.Resize(g.Reshape(g.Transpose(tokens, perm=[0, 2, 1]), [1, 16, 6, 6]), None, f32(1, 1, 2, 2))
    model = g.check(g.Conv(image, normal(5, 16, 3, 3)))
    assert arrays_of(model, g.feed)[:-1] == [(1, 36, 16), (1, 12, 12, 16)]


def test_a_pad_a_batch_norm_a_residual_and_an_activation_join_their_convolution():
    g = Graph()
    x = g.input(normal(1, 8, 6, 6))
    y = g.Conv(g.Pad(x, [0, 0, 1, 1] * 2), normal(8, 8, 3, 3))
    y = g.BatchNormalization(y, *normal(3, 8), abs(normal(8)))
    assert len(kernels(g.check(g.Relu(g.Add(y, x))), g.feed)) == 1


@pytest.mark.parametrize("dtype", [np.float16, jd.bfloat16])
def test_a_model_of_a_half_type(dtype):
    g, x, w = Graph(), normal(5, 24, dtype=dtype), normal(24, 16, dtype=dtype)
    model = jd.load(g.model(g.Softmax(g.Relu(g.MatMul(g.input(x), w)))), strict=True)
    powers = np.exp(np.maximum(x.astype(float) @ w.astype(float), 0))
    assert_alike(model(x), (powers / powers.sum(1, keepdims=True)).astype(dtype))
