"""ONNX Runtime's own operators, beside it."""

import numpy as np
import pytest

import jitdnn as jd
from tests.jit.checking import assert_alike, normal, whole
from tests.onnx.building import MICROSOFT, Graph, kernels, session

X, SKIP, ROW, OTHER = normal(2, 5, 32), normal(2, 5, 32, seed=1), normal(32), normal(32, seed=1)
KEYS, PAST, IMAGE = normal(2, 7, 32), normal(2, 2, 3, 16), normal(1, 4, 6, 6)
COS, SIN = np.cos(normal(20, 8)), np.sin(normal(20, 8))
SEEN, TOKENS = np.int32([[1] * 5, [1, 1, 1, 0, 0]]), whole(2, 5, dtype=np.int32, low=0)
PROJECTION = normal(32, 96) / 6, normal(96)


def check(name, inputs, outputs=1, **attributes):
    """The first input is the model's. Of four outputs, the middle two are only for training."""
    g = Graph()
    made = g.node(name, g.input(inputs[0]), *inputs[1:], outputs=outputs, domain=MICROSOFT, **attributes)
    return g.check(*([made] if outputs == 1 else made[::3] if outputs == 4 else made)), g.feed


@pytest.mark.parametrize(
    ("name", "inputs", "attributes"),
    [
        ("Gelu", [X], {}),
        ("BiasGelu", [X, ROW], {}),
        ("FastGelu", [X, ROW], {}),
        ("QuickGelu", [X], {"alpha": 1.5}),
        ("SkipLayerNormalization", [X, SKIP, ROW, OTHER, ROW], {"outputs": 4}),
        ("SkipSimplifiedLayerNormalization", [X, SKIP[:1], ROW], {"outputs": 4, "epsilon": 0.1}),
        ("EmbedLayerNormalization", [TOKENS, SEEN, *KEYS, X[0], ROW, OTHER, SEEN], {"outputs": 3}),
        ("RotaryEmbedding", [X, TOKENS.astype(int), COS, SIN], {"is_packed_batching": 0}),
        ("RotaryEmbedding", [PAST, [4], COS, SIN], {"interleaved": 1}),
        ("FusedMatMul", [X, KEYS], {"transB": 1, "alpha": 0.5, "transBatchA": 0, "transBatchB": 0}),
        ("FusedGemm", [X[0], *PROJECTION], {"activation": "LeakyRelu", "activation_alpha": 0.2}),
        ("FusedConv", [IMAGE, normal(4, 4, 1, 1), ROW[:4], IMAGE], {"activation": "Relu"}),
        ("FusedConv", [IMAGE, normal(8, 4, 3, 3)], {"activation": "Clip", "activation_params": [0.0, 6.0]}),
    ],
)
def test_fusions(name, inputs, attributes):
    check(name, inputs, **attributes)


@pytest.mark.parametrize(
    ("name", "inputs", "attributes"),
    [
        ("Attention", [X, *PROJECTION, SEEN], {}),
        ("Attention", [X, *PROJECTION, np.int32([5, 2])], {"scale": 0.5}),
        ("Attention", [X, *PROJECTION, None, np.stack([PAST, -PAST])], {"unidirectional": 1, "outputs": 2}),
        ("MultiHeadAttention", [X, KEYS, -KEYS, PROJECTION[1], None, normal(1, 2, 5, 7)], {}),
        ("MultiHeadAttention", [X, SKIP, X, None, SEEN], {"unidirectional": 1}),
        ("MultiHeadAttention", [X, SKIP, X, None, None, None, PAST, -PAST], {"outputs": 3}),
    ],
)
def test_attention_is_one_kernel(name, inputs, attributes):
    names = kernels(*check(name, inputs, num_heads=2, **attributes))
    assert sum(each.startswith("attention") for each in names) == 1


@pytest.mark.parametrize("attributes", [{}, {"do_rotary": 1}, {"softcap": 2.0}, {"local_window_size": 3}])
def test_grouped_attention_over_a_prompt_and_then_token_by_token(attributes):
    g, past = Graph(), [np.zeros((1, 2, 0, 16), np.float32)] * 2
    examples = *[normal(1, 1, width) for width in (64, 32, 32)], *past, np.int32([0]), np.int32(0)
    names = [g.input(each, [None] * each.ndim) for each in examples]
    tables = [COS, SIN] * ("do_rotary" in attributes)
    settings = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, "domain": MICROSOFT}
    proto = g.model(*g.GroupQueryAttention(*names, *tables, **settings, **attributes))
    ours, theirs = jd.load(proto, strict=True), session(proto)
    for new, total in ((5, 5), (1, 6), (1, 7), (1, 8)):
        fresh = [normal(1, new, width, seed=total + at) for at, width in enumerate((64, 32, 32))]
        feed = dict(
            zip(names, [*fresh, *past, np.int32([total - 1]), np.array(total, np.int32)], strict=True)
        )
        assert_alike(results := ours.run(None, feed), theirs.run(None, feed))
        past = results[1:]


def test_a_switch_that_is_on_is_refused():
    g = Graph()
    with pytest.raises(NotImplementedError):
        jd.load(g.model(g.FusedMatMul(g.input(X), X, transBatchA=1, domain=MICROSOFT)), strict=True)
