"""A new shape runs from a draft, which lowers nothing, and gives the bits of that shape's own plan."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitdnn as jd
from jitdnn.frontends.numpy import families, jitted
from jitdnn.graph import program, template
from jitdnn.graph.sizer import Sizer
from jitdnn.isa.levels import AVX512_BF16
from jitdnn.isa.types import BF16
from jitdnn.kernels.symbolic import Symbols
from jitdnn.ops.attention import AttentionOp
from jitdnn.ops.matmul import MatmulOp
from jitdnn.ops.op import Context, Layout
from jitdnn.ops.precision import Precision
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


def check_repeats(function, calls, threads=1):
    """Each call is right, and has the same bits from a draft, if it gets one, as from its own plan."""
    general = jd.jit(function, threads=threads)._generalised()
    for shapes in calls:
        arrays = [guarded(normal(*shape), "end") for shape in shapes]
        first = general(*arrays)
        np.testing.assert_allclose(first, jd.jit(function, isa="reference")(*arrays), 2e-3, 2e-2)
        latest(general).calls = jitted.MOST_DRAFT_CALLS
        np.testing.assert_array_equal(general(*arrays), first)


def test_a_size_that_a_planner_takes_as_an_int_is_guarded():
    check_repeats(lambda x: x.T.copy(), [[(9, n)] for n in (7, 3, 2, 4)])
    calls = [[(batch, 2, 1, 64), (batch, 2, 1000, 64)] for batch in (7, 4, 2, 6)]
    check_repeats(lambda q, k: jd.attention(q, k, k), calls)


def test_fewer_rows_than_threads_that_add_up_the_pieces():
    check_repeats(lambda a, b: a @ b, [[(m, 40000), (40000, 128)] for m in (8, 7, 5, 2)], threads=5)


def test_axes_that_merge_at_some_lengths_keep_their_bits():
    check_repeats(lambda x: x[:, ::2].sum(keepdims=True), [[(23, n)] for n in (17, 15, 14, 12, 10, 8)])
    check_repeats(lambda a, b: a[:, :2] @ b, [[(120, n, 700), (700, 3)] for n in (5, 4, 2)])


@pytest.mark.parametrize("kind", ["product", "attention"])
def test_the_sizes_that_a_guard_admits_get_the_same_bfloat16_kernel(kind):
    def kernels(length):
        if kind == "product":
            op = MatmulOp(BF16, None, "", 0, Precision())
            shapes = [(length, 256), (256, 96), (length, 96)]
        else:
            op = AttentionOp(BF16, False, False, False)
            shapes = [(length, 32), (40, 32), (40, 32), (), (), (), (length, 32)]
        *inputs, out = [Layout.contiguous(BF16, shape) for shape in shapes]
        context = Context(AVX512_BF16, 1, sizes_vary=True)
        return [each.kernel for each in op.lower(inputs, out, context).launches]

    symbols = Symbols([9], 32)
    symbols.start_planning()
    drafted, sizer = kernels(symbols.given[0]), Sizer(True, symbols)
    assert all(kernels(length) == drafted for length in range(2, 70) if sizer.filled([length]))
