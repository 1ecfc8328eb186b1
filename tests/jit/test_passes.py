"""What each pass achieves. That none changes a result is tested on random programs."""

import numpy as np
import pytest
from scipy.special import erf

import jitdnn as jd
from jitdnn.ops.matmul import MatmulOp
from tests.jit.checking import check, normal, steps
from tests.tools import assemble

W, BIAS = normal(64, 64), normal(64)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * BIAS


def classify(x):
    h = np.maximum(x @ W + BIAS, 0)
    return jd.softmax(h @ W)


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (lambda x: np.tanh(x[1:, ::2].T * 2 + x[:-1, 1::2].T), 1),
        (softmax, 1),
        (layer_norm, 1),
        (lambda x: softmax(layer_norm(x) * 2).max(1), 1),
        (lambda x: (y := np.exp(x), y.sum(1, keepdims=True) * y), 1),
        (lambda x: np.maximum(x @ W + BIAS, 0) + x, 1),
        (lambda x: (x.reshape(2, 20, 64) @ W).swapaxes(0, 1).reshape(20, -1), 1),
        (lambda x: np.concatenate([x @ W, np.exp(x)], 1), 2),
        (classify, 3),
        (lambda x: [np.exp(x) @ W, x + 1][1], 1),
        (lambda x: x * np.sin(np.asarray(BIAS, like=x) * 2), 1),
        (lambda x: x @ W + x @ W, 1),
        (lambda x: (x[:, None] * np.sin(x[:30])).sum(-1), 2),
    ],
)
def test_the_number_of_steps(function, count):
    check(function, x := normal(40, 64))
    assert len(steps(function, x)) == count


def test_a_product_takes_its_epilogue_and_packs_its_weights():
    (step,) = steps(lambda x: np.tanh(x @ W.T + BIAS), normal(9, 64))
    assert isinstance(step.op, MatmulOp) and step.op.fused == "add, tanh"
    for function in (lambda x: x @ W.T, lambda x: W @ x[0], lambda x: np.einsum("ik,jk->ij", x, W)):
        assert "packed weights" in jd.plan(jd.jit(function), normal(9, 64)).explain()


def test_a_last_axis_of_three_still_fills_the_lanes():
    def forces(p):
        d = p[None] - p[:, None]
        return (d * ((d * d).sum(-1, keepdims=True) + 0.01) ** -1.5).sum(1)

    plan = jd.plan(check(forces, normal(200, 3)), normal(200, 3))
    assert len(plan._launches) == 1 and plan._compiled.arena_bytes == 0
    assert "of 200" in plan.explain()
    scaled = jd.plan(
        jd.jit(lambda p, m: p * m[:, None] + BIAS[:3], isa="avx512"), normal(200, 3), normal(200)
    )
    assert "contiguous groups" in scaled.explain()


@pytest.mark.parametrize("normalised", [softmax, jd.softmax])
@pytest.mark.parametrize(
    "scores",
    [
        lambda s, x: s,
        lambda s, x: s / 4.5,
        lambda s, x: 0.3 * s + x[0, :, :40],
        lambda s, x: np.where(np.tri(40, k=-1, dtype=bool), s * x[0, 0, 0], -np.inf),  # row 0 sees nothing
    ],
)
def test_attention_is_found_where_it_is_written_out(normalised, scores):
    def attend(x):
        return normalised(scores(x[..., :16] @ x[..., 16:32].mT, x)) @ x[:1, :, 32:]

    def with_its_weights(x):
        return (weights := normalised(scores(x @ x.mT, x))) @ x, weights

    def with_a_write(x):
        weights = normalised(scores(x @ x.mT, x))
        x *= 2
        return weights @ x

    for function in (attend, with_its_weights, with_a_write):
        plan = jd.plan(check(function, x := normal(3, 40, 64) / 3), x)
        assert ("attention_" in plan.impl) == (function is attend)
    check(attend, x, isa="reference")


def test_gelu_is_found_where_it_is_written_out():
    for function, is_gelu in [
        (lambda x: 0.5 * x * (1 + erf(x / 2**0.5)), True),
        (lambda x: x * (erf(0.5**0.5 * x) + 1) / 2, True),
        (lambda x: 0.5 * x * (1 + erf(x / 1.4)), False),
        (lambda x: 0.5 * (x + 1) * (1 + erf(x / 2**0.5)), False),
    ]:
        (step,) = steps(check(function, x := normal(50)), x)
        assert (step.op.results[0].op == "gelu") == is_gelu


def test_the_arena_is_reused():
    def chain(x):
        for _ in range(30):
            x = jd.softmax(x @ W)
        return x

    compiled, x = jd.jit(chain), normal(50, 64)
    assert jd.plan(compiled, x)._compiled.arena_bytes == 2 * x.nbytes


def test_a_value_has_the_same_bits_wherever_it_is_computed():
    def function(x, y):
        z = x * y + x
        return (z == z.max()).sum(), (z == z.max(0)).sum(0)

    for dtype in ("f4", "f2"):
        once, by_column = jd.jit(function)(
            normal(3000, 70, dtype=dtype), normal(3000, 70, dtype=dtype, seed=1)
        )
        assert once >= 1 and by_column.min() >= 1


def test_threads_change_no_bit():
    def function(x):
        return x.sum(), x.std(0), softmax(x), x.T @ x[:, 0]

    results = [jd.jit(function, threads=count)(normal(9001, 130)) for count in (1, 2, 5)]
    assert all(np.array_equal(*pair) for other in results[1:] for pair in zip(results[0], other, strict=True))


def test_explain_shows_each_steps_lines_kernel_and_memory():
    text = jd.plan(jd.jit(classify), normal(9, 64)).explain()
    first = text[: text.index("\n2. ")]
    assert first.startswith("classify: 3 steps") and "arena of 4.5 KiB" in first
    for part in (
        "1. matmul_",
        "h = np.maximum(x @ W + BIAS, 0)",
        "reads: argument 0",
        "writes: arena + 0 (float32 9x64)",
    ):
        assert part in first
    assert "writes: result 0" in text and "3. softmax_" in text


@pytest.mark.parametrize("level", ["avx2", "amx"])
def test_the_listing_assembles_to_the_code(level):
    compiled = jd.jit(lambda x: np.sin(x @ W).cumsum(1)[x.argmax(0) % 9] % 3, isa=level, ftz=True)
    plan = jd.plan(compiled, normal(9, 64))
    assert assemble(plan.asm()) == plan.code


@pytest.mark.skipif(not jd.cpu().isas, reason="generated code does not run here")
def test_a_profile_lists_each_step_and_leaves_the_arguments_alone():
    def function(x):
        x += classify(x)

    x = normal(40, 64)
    head, *rows, _ = jd.plan(jd.jit(function), x).profile().splitlines()
    assert (
        head.split()[:3] == ["step", "us", "limit"] and len(rows) == 4 and np.array_equal(x, normal(40, 64))
    )
    assert all(float(row.split()[1]) > 0 and row.split()[4] in ("compute", "memory") for row in rows)


@pytest.mark.parametrize("columns", [5, 7, 8])
def test_a_row_that_fits_in_a_register_is_not_gathered(width_isa, columns):
    function = jd.jit(lambda x, w, r: x * w + r, isa=width_isa)
    x, w, r = normal(37, columns), normal(columns), normal(37, 1)
    assert "contiguous groups" in jd.plan(function, x, w, r).explain()
    np.testing.assert_allclose(function(x, w, r), x * w + r, atol=1e-5)
