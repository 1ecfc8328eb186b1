"""A trace that serves many shapes gives what a fresh trace gives, at a small part of the work."""

import cProfile
import operator
import pstats
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitdnn as jd
from jitdnn.frontends.numpy import families
from jitdnn.frontends.numpy.values import lift
from jitdnn.graph import template
from jitdnn.graph.sizer import _source
from jitdnn.graph.sizes import selected
from jitdnn.kernels.symbolic import Symbols, equals, exceeds, larger, name_of, smaller
from tests.jit.checking import assert_alike, normal
from tests.jit.test_networks import BIAS, SQUARE, attend
from tests.levels import NATIVE
from tests.memory import guarded

needs_code = pytest.mark.skipif(not NATIVE, reason="generated code does not run here")
W = normal(8, 8) / 3


@pytest.fixture(autouse=True, scope="module")
def _no_trace_with_sizes_fails():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(families, "suppress", lambda _: suppress(IndexError))
        patch.setattr(template, "suppress", lambda _: suppress(TypeError))
        yield


def counted(function):
    """With a list that grows by one for each trace."""
    traces = []
    return jd.jit(lambda *arguments: traces.append(None) or function(*arguments))._generalised(), traces


ARITHMETIC = [
    *[operator.add, operator.sub, operator.mul] * 2,
    *[operator.floordiv, operator.mod] * 2,
    *[min, larger, smaller, exceeds, equals, operator.eq, operator.le],
    lambda a, b: abs(a),
    lambda a, b: (a + 0).bit_length(),
    lambda a, b: a + 1 if a else int(b),
    lambda a, b: sum(selected(abs(a), slice(b, None, -2))),
    lambda a, b: sum(selected(abs(a), slice(-3, b))),
]


@settings(max_examples=300)
@given(st.randoms(use_true_random=True))
def test_where_its_guards_hold_a_size_has_the_value_of_an_int(chance):
    script = [(chance.choice(ARITHMETIC), *chance.choices(range(5 + at), k=2)) for at in range(6)]

    def run(a, b):
        values = [a, b, 2, 12, -3]
        for function, first, second in script:
            values.append(function(values[first], values[second]))
        return values

    with suppress(ZeroDivisionError):
        results, names = run(*(symbols := Symbols(chance.choices(range(2, 14), k=2))).given), {}
        exec(_source(symbols, f"[{', '.join(map(name_of, results))}]"), names)
        assert names["sized"]([each.value for each in symbols.given])
        for pair in np.ndindex(14, 14):
            with suppress(ZeroDivisionError):
                assert (found := names["sized"](pair)) is None or found == run(*pair)


def overwrite(x, y):
    x = x.copy()
    x[:, 1:, 2:5] = y[:, :-1, :3]
    return x


def skewed(x, y):
    """As relative attention moves its scores."""
    batch, length, _ = x.shape
    wide = np.pad(x @ y.mT / 8, [(0, 0), (0, 0), (0, 1)]).reshape(batch, -1)
    return wide[:, : length * length].reshape(batch, length, length) @ y / 8


LAYERS = [  # each keeps the shape (batch, length, 8)
    lambda x, y: np.tanh(x @ W + W[0]),
    lambda x, y: x + y,
    lambda x, y: x * y.mean(1, keepdims=True),
    lambda x, y: x - y.max((0, 1)),
    lambda x, y: jd.layer_norm(x, W[1]),
    lambda x, y: jd.softmax(x @ y.mT) @ y,
    lambda x, y: np.concatenate([x[:, :3], y[:, 3:]], 1),
    lambda x, y: np.concatenate([x, y], 1)[:, 1::2],
    lambda x, y: np.pad(x, [(0, 0), (2, 0), (0, 0)])[:, :-2],
    lambda x, y: x[:, ::-1],
    lambda x, y: x.swapaxes(1, 2).reshape(x.shape),
    lambda x, y: x.reshape(-1, 2, 4).swapaxes(1, 2).copy().reshape(x.shape),
    lambda x, y: x[:, np.arange(x.shape[1], like=x) // 2],
    lambda x, y: x + y[:, -1:] / lift(x.shape[1]).astype(np.float32),
    lambda x, y: x + normal(40, 8)[: x.shape[1]],  # which pins the length
    lambda x, y: x if x.shape[1] % 2 else y,
    lambda x, y: x.cumsum(1) / 4,
    overwrite,
    skewed,
]


@needs_code
@settings(max_examples=12)
@given(st.randoms(use_true_random=True))
def test_a_template_gives_what_a_fresh_trace_gives(chance):
    script = [(chance.choice(LAYERS), chance.random()) for _ in range(5)]

    def function(x, count):
        values = [x]
        for layer, other in script:
            values.append(layer(values[-1], values[int(other * len(values))]))
        return values[-1], values[2][:, :count]

    (general, _), batches = counted(function), chance.choice([[1], [2], [1, 2, 3, 8]])
    for length in chance.choices(range(1, 14), k=8):
        x, count = guarded(normal(chance.choice(batches), length, 8), "end"), chance.choice([length, 4, 6])
        assert_alike(general(x, count), jd.jit(function, isa="reference")(x, count))


@needs_code
def test_a_new_length_is_neither_traced_nor_packed(monkeypatch):
    def layers(x):
        for _ in range(8):
            x = jd.layer_norm(attend(x))
        return x

    general, traces = counted(layers)
    general(normal(1, 40, 32)), general(normal(1, 41, 32))
    monkeypatch.setattr(jd.ops.run, "pack", None)
    x, profile, kernels = normal(1, 43, 32), cProfile.Profile(), jd.cache_info().misses
    result = profile.runcall(general, x)
    assert pstats.Stats(profile).total_calls < 2500 and jd.cache_info().misses == kernels
    for length in (4, 8, 32):  # which other axes have too
        general(normal(1, length, 32))
    assert len(traces) == 2
    monkeypatch.undo()
    assert_alike(result, layers(x))


@needs_code
def test_images_of_new_sizes_and_a_packing_that_changes_with_them():
    def network(x):
        return jd.max_pool(np.maximum(jd.conv(x, SQUARE, padding=1) + BIAS, 0), 2).mean((2, 3))

    general, traces = counted(network)
    for shape in [(2, 16, 4, 6), (3, 16, 6, 4), (4, 16, 5, 4), (2, 16, 40, 42), (3, 16, 42, 40)]:
        assert_alike(general(x := normal(*shape)), network(x))
    assert len(traces) < 5


@needs_code
def test_errors_name_each_calls_own_sizes():
    general, traces = counted(lambda x, places, y: x[places] + y[:, None])
    for length in (3, 4, 5):
        general(normal(length, 2), np.arange(length), normal(length))
    with pytest.raises(IndexError, match="with size 6"):
        general(normal(6, 2), np.arange(6) + 1, normal(6))
    assert len(traces) == 2


@needs_code
def test_what_cannot_take_a_size_is_traced_with_ints(monkeypatch):
    monkeypatch.setattr(families, "suppress", suppress)
    general, _ = counted(lambda x, y: (x + y, x.shape))
    assert [general(normal(length), normal(length))[1] for length in (3, 4, 5)] == [(3,), (4,), (5,)]
    with pytest.raises(ValueError, match=r"\(6,\) and \(7,\)"):
        general(normal(6), normal(7))


def test_short_lengths_and_transposed_operands_need_no_new_kernel(rng):
    w = rng.standard_normal((24, 40), np.float32)

    def layer(x, scores):  # x has a column for each position
        weights = np.maximum(scores, 0) * scores[:, :1]
        return (x.T @ w) + (weights @ x.T)[:, :1]

    compiled, counts = jd.jit(layer)._generalised(), []
    for length in (23, 20, 31, 5, 6, 7, 9, 16, 40):
        arguments = [rng.standard_normal(shape, np.float32) for shape in ((24, length), (length, length))]
        np.testing.assert_allclose(compiled(*arguments), layer(*arguments), atol=1e-3)
        counts.append(jd.cache_info().misses)
    assert counts[-1] == counts[2]
