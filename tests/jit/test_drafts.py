"""A new shape runs from a draft, which lowers nothing, and gives the bits of that shape's own plan."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitdnn as jd
from jitdnn.frontends.numpy import families, jitted
from jitdnn.graph import program, template
from tests.jit.checking import assert_alike, normal
from tests.jit.test_templates import needs_code
from tests.memory import guarded

pytestmark = needs_code

WIDTH = 24
W, WIDE, DEEP = normal(WIDTH, WIDTH) / 5, normal(WIDTH, 6000) / 5, normal(6000, WIDTH) / 80
CODES = (W * 200).astype(np.int8)
LAST = {"channels_last": True}


@pytest.fixture(autouse=True, scope="module")
def _faults_are_not_hidden():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(families, "suppress", lambda _: suppress())  # noqa: B022
        patch.setattr(template, "suppress", lambda _: suppress(TypeError))  # as for a channels-first result
        yield


def convolved(taps, groups=1, **options):
    w = normal(WIDTH, WIDTH // groups, taps) / 9
    return lambda x: jd.conv(x, w, groups=groups, **LAST, **options)


def widened(taps, stride, padding):
    w = normal(WIDTH, WIDTH, taps) / 9
    return lambda x: jd.conv_transpose(x, w, stride=stride, padding=padding, **LAST)


def attended(x, **options):
    heads = x.reshape(1, -1, 3, 8).swapaxes(1, 2)
    return jd.attention(heads, heads, heads, **options).swapaxes(1, 2).reshape(x.shape)


LAYERS = {  # each takes and gives (1, any length, WIDTH)
    "dense": lambda x: np.tanh(x @ W + W[0]),
    "long sums": lambda x: np.maximum(x @ WIDE, 0) @ DEEP,
    "int8": lambda x: jd.matmul((abs(x) * 9 % 99).astype(np.uint8), CODES).astype(np.float32) / 4000,
    "scores": lambda x: jd.softmax(x @ x.mT) @ x,
    "along the length": lambda x: x @ (x.mT @ x) / 99,
    "norms": lambda x: jd.layer_norm(x, W[1]) - x.mean(1, keepdims=True),
    "transposes": lambda x: x.swapaxes(1, 2).copy().reshape(x.shape),
    "joins": lambda x: np.concatenate([x, x[:, ::-2]], 1),
    "attention": attended,
    "causal attention": lambda x: attended(x, causal=True),
    "one query": lambda x: x + jd.attention(x[None, :, :1], x[None], x[None])[0],
    "pointwise": convolved(1),
    "convolution": convolved(3, padding=1),
    "strided": convolved(4, stride=2, padding=2),
    "dilated": convolved(5, dilation=9, padding=18),
    "causal convolution": convolved(3, padding=[(2, 0)]),
    "depthwise": convolved(7, WIDTH, padding=3),
    "transposed": widened(4, 2, 1),
    "with gaps": widened(2, 3, 0),
}


def latest(function):
    return list(function._traces._known.values())[-1]


def drafts_among(layers, lengths, threads):
    """Checks each length. Returns how many ran from a draft."""

    def network(x):
        for name in layers:
            x = LAYERS[name](x)
        return x

    general, drafts = jd.jit(network, threads=threads)._generalised(), 0
    for length in lengths:
        x = guarded(normal(1, length, WIDTH), "end")
        np.testing.assert_allclose(first := general(x), jd.jit(network, isa="reference")(x), 2e-3, 2e-2)
        if latest(general).is_draft:
            drafts, latest(general).calls = drafts + 1, jitted.MOST_DRAFT_CALLS
            np.testing.assert_array_equal(general(x), first)
            assert not latest(general).is_draft
    return drafts


@pytest.mark.parametrize("threads", [1, 5])
@pytest.mark.parametrize("layer", LAYERS)
def test_each_kind_of_step(layer, threads):
    assert drafts_among([layer], [50, 43, 44, 38, 61, 21, 7, 2, 97, 190, 301], threads) >= 3


@settings(max_examples=6)
@given(st.randoms(use_true_random=True))
def test_random_chains(chance):
    layers = chance.choices([name for name in LAYERS if name != "int8"], k=3)  # whose rounding jumps
    drafts_among(layers, chance.sample(range(2, chance.choice([30, 200])), 10), chance.choice([1, 2, 7]))


def test_a_new_length_lowers_nothing(monkeypatch):
    def network(x):
        for name in ("dense", "convolution", "attention", "norms", "transposed"):
            x = LAYERS[name](x)
        return x

    general = jd.jit(network)._generalised()
    general(normal(1, 40, WIDTH)), general(normal(1, 41, WIDTH))
    monkeypatch.setattr(program.Problem, "plan", None)
    results = [(x, general(x)) for x in (normal(1, length, WIDTH) for length in (9, 24, 32, 55))]
    monkeypatch.undo()
    for x, result in results:
        assert_alike(result, network(x))


def test_a_length_that_repeats_gets_its_own_plan():
    general, x = jd.jit(LAYERS["dense"])._generalised(), normal(1, 9, WIDTH)
    general(normal(1, 40, WIDTH)), general(normal(1, 41, WIDTH))
    were_drafts = [(general(x), latest(general).is_draft)[1] for _ in range(jitted.MOST_DRAFT_CALLS + 1)]
    assert were_drafts == [True] * jitted.MOST_DRAFT_CALLS + [False]


def test_a_growing_length_gets_further_drafts():
    assert drafts_among(["norms"], [5, 6, *range(700, 710)], 2) == 8
