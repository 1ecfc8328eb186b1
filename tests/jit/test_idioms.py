"""Attention, softmax, the norms and GELU, written out as people and exporters write them."""

import numpy as np
import pytest
from scipy.special import erf

import jitdnn as jd
from jitdnn.kernels.expr.node import walk
from jitdnn.ops.attention import AttentionOp
from tests.jit.checking import assert_alike, check, normal, steps
from tests.levels import on_levels

HALVES = [np.float16, jd.bfloat16]
LOWEST = float(np.finfo("f").min)
SEEN = np.tri(20, 37, -1, bool)  # the first query sees nothing


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def by_inverse(x):
    e = np.exp(x - x.max(-1)[..., None])
    return 1 / e.sum(-1)[..., None] * e


def T(x):
    return x.swapaxes(-1, -2)


def no_nan(p):
    return np.where(np.isnan(p), 0, p)


def operands(queries=20, dtype="f4", keys=37):
    lengths = queries, keys, keys
    return [normal(2, length, 4, 16, dtype=dtype, seed=n).swapaxes(1, 2) for n, length in enumerate(lengths)]


def attentions(function, *arguments):
    return [step for step in steps(function, *arguments) if isinstance(step.op, AttentionOp)]


def merged(x):
    return x.reshape(8, *x.shape[2:])


FOUND = {
    "plain": lambda q, k, v, m: softmax(q @ T(k)) @ v,
    "primitive softmax": lambda q, k, v, m: jd.softmax(q @ T(k) / 4) @ v,
    "reciprocal": lambda q, k, v, m: by_inverse(0.25 * (q @ T(k))) @ v,
    "scale on q": lambda q, k, v, m: softmax(q * 0.25 @ T(k)) @ v,
    "scale on both": lambda q, k, v, m: softmax(q * 0.5 @ (T(k) / 1.7) + m) @ v,
    "run-time scale": lambda q, k, v, m: softmax(m + q @ T(k * m[0, 0, 0, 0]) / m[1, 0, 0, 1]) @ v,
    "two masks": lambda q, k, v, m: softmax(q @ T(k) + m + np.where(SEEN, 0, LOWEST).astype("f4")) @ v,
    "scaled mask": lambda q, k, v, m: softmax((q @ T(k) + m) * 0.3) @ v,
    "where": lambda q, k, v, m: softmax(np.where(SEEN, q @ T(k), -np.inf) / 4) @ v,
    "where not": lambda q, k, v, m: softmax(np.where(m > 0, -1e9, q @ T(k) / 4)) @ v,
    "where lowest": lambda q, k, v, m: softmax(np.where(SEEN, q @ T(k), LOWEST)) @ v,
    "where zero": lambda q, k, v, m: softmax(np.where(SEEN, q @ T(k), 0)) @ v,
    "no NaN": lambda q, k, v, m: no_nan(jd.softmax(np.where(SEEN, q @ T(k), -np.inf))) @ v,
    "k by reshapes": lambda q, k, v, m: softmax(q @ T(merged(k)).reshape(2, 4, 16, 37)) @ v,
    "merged heads": lambda q, k, v, m: (
        softmax(merged((merged(q) @ T(merged(k))).reshape(2, 4, 20, 37) + m)) @ merged(v)
    ),
    "repeated heads": lambda q, k, v, m: softmax(q @ T(k[:, :2].repeat(2, 1) * 0.3)) @ v[:, :2].repeat(2, 1),
    "tiled heads": lambda q, k, v, m: softmax(q @ T(np.tile(k[:, :2], (2, 1, 1)))) @ v[:, :2].repeat(2, 1),
    "one key head": lambda q, k, v, m: softmax(q @ T(k[0, 0])) @ v[:, :1],
    "one query": lambda q, k, v, m: softmax(q[:, :, :1] @ T(k) + m) @ v,
    "matrices": lambda q, k, v, m: softmax(q[0, 0] @ k[0, 0].T) @ v[0, 0],
    "einsum": lambda q, k, v, m: np.einsum("bhqk,bhkd->bqhd", softmax(np.einsum("bhqd,bhkd->bhqk", q, k)), v),
}


def with_a_write(q, k, v, m):
    weights = softmax(q @ T(k))
    k *= 2
    return weights @ v


def with_a_wrong_total(q, k, v, m):
    e = np.exp((s := q @ T(k)) - s.max(-1, keepdims=True))
    return e / e.sum(-2, keepdims=True) @ v


LEFT = {
    "weights kept": lambda q, k, v, m: ((p := softmax(q @ T(k))) @ v, p),
    "scores kept": lambda q, k, v, m: softmax(s := q @ T(k)) @ v + s.sum(),
    "a write": with_a_write,
    "a wrong total": with_a_wrong_total,
    "another axis": lambda q, k, v, m: softmax(q @ T(k), -2) @ v,
    "two axes": lambda q, k, v, m: softmax(q @ T(k), (1, 3)) @ v,
    "transposed scores": lambda q, k, v, m: softmax(T(k @ T(q)) * m) @ v,
    "rounded weights": lambda q, k, v, m: softmax(q @ T(k) * 0).astype("f2") @ v,
    "NaN to one": lambda q, k, v, m: np.where(np.isnan(p := softmax(q @ T(k))), 1, p) @ v,
}


@pytest.mark.parametrize("name", [*FOUND, *LEFT])
def test_attention(name):
    function, arguments = (FOUND | LEFT)[name], [*operands(), normal(2, 1, 1, 37)]
    check(function, *arguments)
    assert len(attentions(function, *arguments)) == (name in FOUND)


@pytest.mark.parametrize("name", ["scale on both", "k by reshapes", "repeated heads", "one key head"])
def test_attention_reads_its_operands_where_they_lie(name):
    assert len(steps(FOUND[name], *operands(), normal(2, 1, 1, 37))) == 1


def test_a_copy_from_before_a_write_is_kept():
    def attend(q, k, v):
        old = k.copy()
        k *= 2
        return softmax(q @ T(old)) @ v

    assert attentions(check(attend, *operands()), *operands())


@pytest.mark.parametrize("isa_name", ["reference", None])
@pytest.mark.parametrize(("queries", "keys"), [(2, 37), (20, 200), (1, 3000)])
@pytest.mark.parametrize("finish", [no_nan, lambda p: p])
def test_nan_and_infinity_go_where_numpy_sends_them(isa_name, queries, keys, finish):
    def attend(q, k, v, mask):
        return finish(softmax(q @ T(k) + mask)) @ v

    (q, k, v), mask = operands(queries, keys=keys), np.zeros((2, 4, queries, keys), "f4")
    k[0, 0, 3, 0], k[0, 1, 3, 0], v[0, 1, 30, 5] = np.nan, np.nan, np.nan
    mask[0, 2, 0], mask[0, 3, 0], v[0, 3, 9, 1] = -np.inf, -np.inf, np.nan
    mask[1, 0, 0, 7], mask[1, 1, 0] = np.inf, LOWEST
    if isa_name is None or keys == 37:
        assert attentions(check(attend, q, k, v, mask, isa=isa_name), q, k, v, mask)


@on_levels("avx512_bf16", "amx")
def test_a_nan_softmax_is_dropped_on_the_bfloat16_units(isa):
    def attend(q, k, v):
        return no_nan(softmax(np.where(SEEN, q @ T(k) / 4, -np.inf))) @ v

    q, k, v = (each[0] for each in operands())
    k[0, 3, 0], v[1, 3, 5] = np.nan, np.nan
    compiled = jd.jit(attend, fpmath="bf16", isa=isa)
    assert "bf16ps" in jd.plan(compiled, q, k, v).asm() and attentions(attend, q, k, v)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(compiled(q, k, v), attend(q, k, v), atol=0.03)


def test_masks_lose_what_is_repeated_or_does_nothing():
    def expanded(q, k, v, m):
        hidden = 1 - np.broadcast_to(m > 0, (2, 1, 20, 37)).astype("f4")
        return softmax(q @ T(k) + np.where(hidden != 0, LOWEST, hidden)) @ v

    def idle(q, k, v, m):
        return softmax(q @ T(k) + np.zeros((20, 37), "f4")) @ v

    arguments = *operands(), normal(2, 1, 1, 37)
    assert attentions(check(expanded, *arguments), *arguments)[0].reads[3].node.size == 2 * 37
    assert not attentions(check(idle, *arguments), *arguments)[0].op.has_mask


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(
    "normalised", [softmax, jd.softmax, lambda s: softmax(s.astype("f4")).astype(s.dtype)]
)
def test_attention_in_half_types(dtype, normalised):
    def attend(q, k, v):
        scores = (q @ T(k)).astype(dtype) * dtype(0.25)
        return (normalised(scores) @ v).astype(dtype)

    arguments = operands(dtype=dtype)
    (step,) = steps(attend, *arguments)
    assert isinstance(step.op, AttentionOp)
    assert_alike(jd.jit(attend)(*arguments), jd.attention(*arguments))


def operations(function, x):
    (step,) = steps(function, x)
    return [node for node in walk(step.op.results) if node.operands]


@pytest.mark.parametrize("dtype", ["f8", "f4", *HALVES])
@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x, c: c(0.5) * x * (c(1) + erf(x / c(2**0.5))), "gelu"),
        (lambda x, c: (y := x * x[::-1]) * (erf(c(0.5**0.5) * y) + c(1)) / c(2), "gelu"),
        (lambda x, c: 0.5 * x * (1 + erf(x / np.sqrt(2))), "gelu"),
        (lambda x, c: x * (c(0.5) + c(0.5) * erf(x / c(2**0.5))), "gelu"),
        (
            lambda x, c: c(0.5) * x * (c(1) + np.tanh(c((2 / np.pi) ** 0.5) * (x + c(0.044715) * x**3))),
            "gelu_tanh",
        ),
        (
            lambda x, c: (
                x / c(2) * (np.tanh(x * c((2 / np.pi) ** 0.5) * (c(1) + c(0.044715) * x * x)) + c(1))
            ),
            "gelu_tanh",
        ),
        (lambda x, c: c(0.5) * x * (c(1) + erf(x / c(1.4))), "erf"),
        (lambda x, c: c(0.5) * (x + c(1)) * (c(1) + erf(x / c(2**0.5))), "erf"),
        (lambda x, c: c(0.5) * x * (c(1) + np.tanh(x / c(2**0.5))), "tanh"),
    ],
)
def test_gelu(function, name, dtype):
    def gelu(x):
        return function(x, x.dtype.type).astype(dtype)

    x = normal(50, dtype=dtype)
    x[:3] = -np.inf, np.inf, np.nan
    check(gelu, x)
    assert {node.op for node in operations(gelu, x)} & {"gelu", "gelu_tanh", "erf", "tanh"} == {name}


def layer_norm(x):
    d = x - x.mean(-1, keepdims=True)
    return d / np.sqrt((d**2).mean(-1, keepdims=True) + 1e-5) * x[0] + x[1]


@pytest.mark.parametrize("dtype", ["f4", *HALVES])
@pytest.mark.parametrize(
    "function",
    [
        softmax,
        lambda x: softmax(x, 0),
        layer_norm,
        lambda x: (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5),
        lambda x: (x - x.mean(-1, keepdims=True)) / (x.std(-1, keepdims=True) + 1e-6),
        lambda x: x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-6) * x[0],
        lambda x: x * (np.square(x).mean(-1, keepdims=True) + 1e-6) ** -0.5,
    ],
)
def test_softmax_and_the_norms_are_one_loop_that_divides_once_for_a_row(function, dtype):
    def is_per_element(node):
        inner = walk([node], lambda each: each.op == "reduce")
        return any(each.op == "read" and isinstance(each.value, int) for each in inner)

    x = normal(12, 40, dtype=dtype)
    wanted = function(x.astype("f4"))
    assert_alike(jd.jit(function)(x).astype(dtype), wanted.astype(dtype))
    assert not any(node.op == "div" and is_per_element(node) for node in operations(function, x))


def test_rows_keep_numpys_overflow_and_other_quotients_stay_exact():
    x = np.float32([[3e38, -3e38] * 4, [0] * 8, [1e-44] * 8, [np.inf] + [1] * 7])
    check(lambda x: x / np.sqrt((x * x).mean(-1, keepdims=True)), x, exact=True)
    check(lambda x: x / x.max(-1, keepdims=True), x, exact=True)


def test_one_trace_with_idioms_serves_many_lengths():
    def layer(q, k, v, m):
        traces.append(None)
        x = no_nan(softmax(q * 0.25 @ T(k[:, :2].repeat(2, 1)) + m)) @ v[:, :2].repeat(2, 1)
        return layer_norm(0.5 * x * (1 + erf(x / 2**0.5)))

    compiled, counts = jd.jit(layer)._generalised(), []
    for length in (40, 41, 53, 64, 77):
        arguments = [np.ascontiguousarray(each) for each in operands(length, keys=length + 7)]
        arguments.append(normal(2, 1, 1, length + 7))
        traces = []
        got = compiled(*arguments)
        counts.append(len(traces))
        assert_alike(got, layer(*arguments))
    assert counts[-2:] == [0, 0] and attentions(layer, *arguments)
