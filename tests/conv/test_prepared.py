"""`Conv`, threads, and the bounds on code and memory."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.ops import run
from tests.conv.layers import KINDS, Layer, algorithm_of, assert_matches

each_kind = pytest.mark.parametrize("kind", KINDS)


@each_kind
def test_the_constants_are_copied_and_serve_any_image(rng, kind):
    layer = KINDS[kind]
    w, bias = layer.operands(rng)[1], np.arange(layer.groups * layer.outputs, dtype=np.float32)
    given = w.copy(), bias.copy()
    prepared = jd.Conv(given[0], bias=given[1], algorithm=algorithm_of(kind), **layer.options)
    for array in given:
        array[...] = np.nan
    for size in (layer.size, (13, 6), layer.size):
        x = replace(layer, size=size).operands(rng)[0]
        expected = jd.conv(x, w, bias=bias, isa="reference", **layer.options)
        assert_matches(prepared(x), expected, exactly=kind != "winograd")


@each_kind
def test_a_repeated_call_sees_edited_weights(rng, kind):
    layer = KINDS[kind]
    (x, w), options = layer.operands(rng), {"algorithm": algorithm_of(kind), **layer.options}
    for _ in range(3):
        before = jd.conv(x, w, **options)
    w *= 2
    assert_matches(jd.conv(x, w, **options), 2 * before)


def test_a_repeated_call_sees_edited_weights_that_are_also_its_image():
    x = np.ones((2, 3, 4, 4), np.float32)
    for value in (1, 1, 1, 2):
        x[...] = value
        assert (jd.conv(x, x) == 48 * value**2).all()


@pytest.mark.parametrize("shape", [(), (1, 1), (17,), (17, 1), (1, 1, 1, 1, 17)])
def test_a_repeated_call_sees_an_edited_bias_of_any_shape(shape):
    x, w = np.ones((1, 2, 4, 16), np.float32), np.ones((17, 2, 1, 1), np.float32)
    bias = np.zeros((*shape, 2), np.float32)[..., 0]
    for start in range(4):
        bias[...] = start + np.arange(bias.size).reshape(shape)
        for level in (None, "reference"):
            assert (jd.conv(x, w, bias=bias, isa=level) == 2 + bias.reshape(-1, 1, 1)).all()


@pytest.mark.skipif(not jd.cpu().isas, reason="generated code does not run here")
@pytest.mark.parametrize("kind", ["direct", "first_layer", "pointwise", "depthwise"])
def test_a_new_image_size_reuses_the_packed_weights(rng, monkeypatch, kind):
    layer, launch, launched = KINDS[kind], run.launch, []
    monkeypatch.setattr(run, "launch", lambda plan, *rest: (launched.append(plan.impl), launch(plan, *rest)))
    prepared = jd.Conv(layer.operands(rng)[1], **layer.options)
    for size in ((8, 8), (20, 31), (64, 9)):
        prepared(replace(layer, size=size).operands(rng)[0])
    assert sum(name.startswith("pack") for name in launched) == 1


@each_kind
@pytest.mark.parametrize("channels_last", [False, True])
def test_threads_change_no_bit(rng, kind, channels_last):
    layer = replace(KINDS[kind], size=(45, 52), channels_last=channels_last)
    x, w = (rng.standard_normal(array.shape, np.float32) for array in layer.operands(rng))
    before = jd.get_num_threads()
    jd.set_num_threads(5)
    try:
        alone, *others = (jd.Conv(w, threads=count, **layer.options)(x) for count in (1, 2, 5))
    finally:
        jd.set_num_threads(before)
    assert all(other.tobytes() == alone.tobytes() for other in others)


def test_out_may_be_the_input(rng):
    layer = Layer(20, 20, (30, 30), (3, 3), padding=1)
    x, w = layer.operands(rng)
    expected = jd.conv(x, w, isa="reference", **layer.options)
    assert_matches(jd.conv(x, w, out=x, algorithm="direct", **layer.options), expected)


@pytest.mark.parametrize("level", ["avx2", "avx512", "amx"])
@pytest.mark.parametrize(
    "layer",
    [
        Layer(16, 16, (200, 200), (101, 101), padding=50),
        Layer(1, 1, (200, 200), (101, 101), groups=32, padding=50),
        Layer(3, 16, (9000,), (5000,), padding=2000),
        Layer(4, 4, (30, 30, 30), (21, 21, 21), padding=10, channels_last=False),
    ],
)
def test_a_huge_filter_makes_a_small_kernel(rng, level, layer):
    x, w = layer.operands(rng, ("bfloat16", "bfloat16"))
    assert len(jd.plan(jd.conv, x, w, isa=level, **layer.options).code) < 48 << 10


@pytest.mark.skipif(not jd.cpu().isas, reason="the reference copies the image")
@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
def test_the_image_is_not_copied(algorithm):
    x, out = np.ones((1, 32, 400, 400), np.float32), np.empty((1, 32, 400, 400), np.float32)
    layer = jd.Conv(np.ones((32, 32, 3, 3), np.float32), padding=1, algorithm=algorithm)
    layer(x[..., :8, :8])
    tracemalloc.start()
    layer(x, out=out)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 4
    np.testing.assert_allclose(out[..., 1:-1, 1:-1], 288, rtol=1e-5)


def test_explain_says_what_was_passed_over_and_what_would_help(rng):
    layer = replace(KINDS["direct"], channels_last=False)
    text = jd.plan(jd.conv, *layer.operands(rng), isa="avx512", **layer.options).explain()
    for phrase in ("passed over Winograd: it needs a 2-D 3x3", "jitdnn.Conv(w)", "channels_last=True"):
        assert phrase in text
