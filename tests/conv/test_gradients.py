"""conv_transpose and conv_weight_grad, beside their references, which are checked against conv itself."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitdnn as jd
from tests.conv.layers import FLOATS, KINDS, TYPE_PAIRS, Layer, assert_matches, layers, values
from tests.levels import NATIVE, on_levels
from tests.memory import ENDS, guarded, poisoned

WIDTHS = [name for name in ("avx2", "avx512") if name in NATIVE]
CHANNELS = st.sampled_from([1, 1, 2, 3, 5, 16, 19, 70])
ANY_END = st.sampled_from(ENDS)
ANY_LAYER = layers(CHANNELS, CHANNELS, st.sampled_from([1, 1, 2, 21]), longest=9)


def operands(layer, rng, types=("float32", "float32"), signed=True):
    """x, w, a gradient of x's type, and the options with which conv_transpose gives x's shape."""
    x, w = layer.operands(rng, types, signed)
    shape = jd.conv(x[:0], w, isa="reference", **layer.options).shape[1:]
    grad, rank = values(rng, (layer.batch, *shape), types[0], signed), len(layer.size)
    pads = np.broadcast_to(layer.padding, (rank, 2)).sum(1)
    spare = layer.size + pads - (np.array(layer.taps) - 1) * layer.dilation - 1
    return x, w, grad, layer.options | {"output_padding": (spare % layer.stride).tolist()}


def check(function, *arguments, isa, end="end", algorithm="direct", **options):
    expected = function(*arguments, isa="reference", **options)
    out = guarded(poisoned(expected.shape, expected.dtype), end)
    placed = [guarded(each, end) if isinstance(each, np.ndarray) else each for each in arguments]
    assert function(*placed, out=out, isa=isa, algorithm=algorithm, **options) is out
    assert_matches(out, expected, algorithm == "direct")


@settings(max_examples=60)
@given(layers(st.integers(1, 3), st.integers(1, 3), st.integers(1, 2), longest=6))
def test_the_references_are_the_adjoints_of_conv(layer):
    rng = np.random.default_rng(0)
    x, w, grad, options = operands(layer, rng, ("float64", "float64"))
    x, w, grad = (rng.standard_normal(each.shape) for each in (x, w, grad))
    total = pytest.approx(np.vdot(jd.conv(x, w, isa="reference", **layer.options), grad), abs=1e-9)
    assert np.vdot(jd.conv_transpose(grad, w, isa="reference", **options), x) == total
    assert np.vdot(jd.conv_weight_grad(x, grad, w.shape, isa="reference", **layer.options), w) == total


@settings(max_examples=40)
@given(ANY_LAYER, st.sampled_from(TYPE_PAIRS), st.sampled_from(NATIVE[:-1]), ANY_END)
def test_any_transposed_geometry(layer, types, level, end):
    _, w, grad, options = operands(layer, np.random.default_rng(0), types)
    options |= {"zero_point": 3} if "int" in types[0] else {}
    check(jd.conv_transpose, grad, w, isa=level, end=end, **options)


@settings(max_examples=80)
@given(ANY_LAYER, st.sampled_from(FLOATS), st.sampled_from(WIDTHS), ANY_END)
def test_any_weight_gradient(layer, name, level, end):
    x, w, grad, _ = operands(layer, np.random.default_rng(0), (name, name))
    check(jd.conv_weight_grad, x, grad, w.shape, isa=level, end=end, **layer.options)


@on_levels("avx512_bf16", "avx512_fp16", "amx")
@pytest.mark.parametrize("name", ["bfloat16", "float16"])
def test_half_precision(isa, name, rng):
    layer = Layer(18, 34, (6, 7), (4, 3), padding=1, stride=2)
    x, w, grad, options = operands(layer, rng, (name, name))
    check(jd.conv_transpose, grad, w, isa=isa, accumulation="relaxed", **options)
    check(jd.conv_weight_grad, x, grad, w.shape, isa=isa, **layer.options)


@pytest.mark.parametrize("channels_last", [False, True])
def test_winograd(width_isa, channels_last, rng, small_caches):
    layer = Layer(37, 70, (13, 18), (3, 3), 2, 3, padding=((1, 0), (2, 1)), channels_last=channels_last)
    x, w, grad, options = operands(layer, rng)
    for function, arguments, own in [
        (jd.conv_transpose, (grad, w), options),
        (jd.conv_weight_grad, (x, grad, w.shape), layer.options),
    ]:
        check(function, *arguments, isa=width_isa, algorithm="winograd", **own)
        assert "winograd" in jd.plan(function, *arguments, isa=width_isa, **own).impl


@pytest.mark.parametrize(
    "layer",
    [
        Layer(3, 20, (70, 90), (4, 4), batch=3, stride=2, padding=1),
        Layer(300, 140, (9, 9), (2, 2), batch=2, channels_last=False),
        Layer(1, 1, (40, 50), (3, 3), groups=70, batch=2, padding=1, channels_last=False),
        Layer(2, 3, (3000,), (700,), padding=5, channels_last=False),
        Layer(2, 17, (30, 40), (20, 21), padding=2),
        Layer(4, 5, (3000, 2000), (2, 1), stride=1000),
    ],
)
def test_cut_into_blocks_on_any_threads(layer, rng, small_caches):
    x, w, grad, options = operands(layer, rng)
    assert_matches(*(jd.conv_transpose(grad, w, isa=isa, **options) for isa in (None, "reference")))
    check(jd.conv_weight_grad, x, grad, w.shape, isa=None, **layer.options)
    grad = rng.standard_normal(grad.shape, np.float32)
    results = [jd.conv_weight_grad(x, grad, w.shape, threads=count, **layer.options) for count in (1, 2, 7)]
    assert len({each.tobytes() for each in results}) == 1


def test_a_long_sum_does_not_drift():
    x = np.broadcast_to(np.float32(0.7), (1, 1, 4096, 4096))
    assert jd.conv_weight_grad(x, x, (1, 1, 1, 1)).item() == pytest.approx(0.49 * x.size, rel=3e-5)


def test_no_inserted_zero_meets_a_weight():
    y = jd.conv_transpose(np.float32([[[1, 2]]]), np.float32([[[np.inf, 1]]]), stride=3, bias=0.5)
    assert y.tolist() == [[[np.inf, 1.5, 0.5, np.inf, 2.5]]]


@pytest.mark.parametrize("kind", ["direct", "pointwise", "depthwise"])
def test_prepared_in_place_and_traced(kind, rng):
    layer = KINDS[kind]
    x, w, grad, options = operands(layer, rng)
    bias = values(rng, x.shape[-1])
    wanted = np.maximum(jd.conv_transpose(grad, w, isa="reference", **options) + bias + x, 0)
    prepared = pickle.loads(pickle.dumps(jd.ConvTranspose(w, bias=bias, post_ops=["add", "relu"], **options)))
    for _ in range(3):
        assert np.array_equal(prepared(grad, post_args=[total := x.copy()], out=total), wanted)

    def both(x, grad):
        dw = jd.conv_weight_grad(x, grad, w.shape, algorithm="direct", **layer.options)
        return np.maximum(jd.conv_transpose(grad, w, **options) + bias + x, 0), w - dw

    for traced, eager in zip(jd.jit(both)(x, grad), both(x, grad), strict=True):
        assert np.array_equal(traced, eager)


def test_strided_operands(rng):
    x, w, grad, options = operands(layer := KINDS["direct"], rng)
    x, w, grad = (np.repeat(each, 2, -1)[..., ::-1, ::-2] for each in (x, w, grad))
    assert_matches(*(jd.conv_transpose(grad, w, isa=isa, **options) for isa in (None, "reference")))
    out = jd.conv_weight_grad(x, grad, w.shape, out=np.empty(w.shape[::-1], "f2").T, **layer.options)
    assert_matches(out, jd.conv_weight_grad(x, grad, w.shape, dtype="f2", isa="reference", **layer.options))


@pytest.mark.parametrize("level", [None, "reference"])
def test_same_padding_and_empty_axes(level):
    x, w = np.ones((2, 4, 5), "f"), np.ones((4, 3, 3), "f")
    for stride in (1, 2, 5):
        assert jd.conv_transpose(x, w, stride=stride, padding="same", isa=level).shape == (2, 3, 5 * stride)
    assert jd.conv_transpose(x[:0], w, isa=level).shape == (0, 3, 7)
    assert (jd.conv_transpose(x[:, :0], w[:0], stride=2, bias=4, isa=level) == np.full((2, 3, 11), 4)).all()
    out = np.ones((6, 4, 3), "f")
    assert not jd.conv_weight_grad(x[:0], np.ones((0, 6, 3), "f"), out.shape, out=out, isa=level).any()


def test_bad_arguments():
    x, w = np.ones((1, 4, 5), "f"), np.ones((4, 3, 3), "f")
    for error, words, call in [
        (ValueError, "less than the stride", lambda: jd.conv_transpose(x, w, stride=2, output_padding=2)),
        (ValueError, "leaves nothing", lambda: jd.conv_transpose(x, w, padding=4)),
        (ValueError, "has 4 channels .* takes 3", lambda: jd.conv_transpose(x, w[:3])),
        (ValueError, r"\(C, O / groups", lambda: jd.ConvTranspose(w[0])),
        (ValueError, "each of 3 output", lambda: jd.ConvTranspose(w, bias=np.ones(4))),
        (ValueError, r"result, \(1, 4, 3\)", lambda: jd.conv_weight_grad(x, x, (4, 4, 3))),
        (ValueError, "w_shape takes integers", lambda: jd.conv_weight_grad(x, x, w)),
        (ValueError, "3x3", lambda: jd.conv_weight_grad(x, x, (4, 4, 1), algorithm="winograd")),
        (TypeError, "takes floats", lambda: jd.conv_weight_grad(x.astype("i1"), x, (4, 4, 1))),
    ]:
        with pytest.raises(error, match=words):
            call()
