"""`algorithm="strassen"`, with blocks far smaller than would pay."""

import pickle

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.cli import main
from jitdnn.kernels.matmul import strassen
from jitdnn.ops import strassen as strassen_op
from tests.levels import on_levels
from tests.matmul.products import LAYOUTS, assert_same, both_floats, integers, ones, product
from tests.memory import ENDS, guarded, poisoned

SIDE = 64
STRASSEN = {"algorithm": "strassen"}


@pytest.fixture
def small_blocks(monkeypatch, fresh_plans):
    monkeypatch.setattr(strassen, "least_side", lambda target: SIDE)


pytestmark = pytest.mark.usefixtures("small_blocks")


def products_in(function, *operands, **options):
    _, found, rest = jd.plan(function, *operands, **options).explain().partition(" Strassen's method: ")
    return int(count) if found and (count := rest.split()[0]).isdigit() else 1


@pytest.mark.parametrize("levels", [1, 2])
def test_the_scheme_is_a_product(levels):
    side = 1 << levels
    terms = np.zeros((side,) * 6, int)
    for of_a, of_b, results in strassen.scheme(levels):
        for a, b, c in ((a, b, c) for a in of_a for b in of_b for c in results):
            terms[(*a[1:], *b[1:], *c[1:])] += a.sign * b.sign * c.sign
    same = np.eye(side, dtype=int)
    assert len(strassen.scheme(levels)) == 7**levels
    assert_same(terms, np.einsum("im,jk,ln->ijklmn", same, same, same))


@both_floats
@pytest.mark.parametrize(("m", "k", "n", "count"), [(128, 128, 128, 7), (259, 271, 300, 49)])
def test_whole_and_ragged_sides(width_isa, rng, dtype, m, k, n, count):
    a, b = integers(rng, (m, k), dtype), integers(rng, (k, n), dtype)
    assert products_in(jd.matmul, a, b, isa=width_isa, **STRASSEN) == count
    for end in ENDS:
        out = guarded(poisoned((m, n), dtype), end)
        jd.matmul(guarded(a, end), guarded(b, end), out=out, isa=width_isa, **STRASSEN)
        assert_same(out, product(a, b))


@pytest.mark.parametrize("layout", ["transposed", "window", "reversed"])
def test_any_strides_and_a_batch(rng, layout):
    a, b = integers(rng, (2, 131, 129)), integers(rng, (2, 129, 140), np.float16)
    out = LAYOUTS["window" if layout == "reversed" else layout](poisoned((2, 131, 140), np.float32))
    operands = [LAYOUTS[layout](each) for each in (a, b)]
    assert products_in(jd.matmul, *operands, out=out, **STRASSEN) == 7
    assert_same(jd.matmul(*operands, out=out, **STRASSEN), product(a, b))


def test_blocks_larger_than_the_shared_buffer(monkeypatch, small_caches, rng):
    start = strassen_op.LARGE_SHARED.start
    monkeypatch.setattr(strassen_op, "LARGE_SHARED", range(start, start + (1 << 19)))
    for m in (250, 130):  # with several pieces of M, and with one
        a, b = integers(rng, (m, 3300)), integers(rng, (3300, 300))
        assert_same(jd.matmul(a, b, **STRASSEN), product(a, b))


def test_post_ops_in_place_prepared_and_traced(rng):
    a, b, c = integers(rng, (3, 130, 130))
    options = {"bias": b[0], "scale": 2, "post_ops": ["add", "relu"], **STRASSEN}
    expected = np.maximum(2 * product(a, b) + b[0] + c, 0)
    layer = pickle.loads(pickle.dumps(jd.Matmul(b=b, **options)))
    assert products_in(layer, a, post_args=[c]) == 7
    for _ in range(2):
        total = c.copy()
        assert_same(layer(a, post_args=[total], out=total), expected)

    # The arena must not put the result where `c + 0 * a` lies, nor the cast join the product.
    traced = jd.jit(lambda a, c: layer(a, post_args=[c + 0 * a]).astype(np.float16))
    assert products_in(traced, a, c) == 7
    assert_same(traced(a, c), expected.astype(np.float16))


def test_the_error_is_small_in_norm_and_the_same_on_any_threads(rng):
    a, b = rng.standard_normal((2, 300, 300), np.float32)
    result, exact = jd.matmul(a, b, threads=1, **STRASSEN), product(a, b)
    assert np.linalg.norm(result - exact) < 2e-6 * np.linalg.norm(exact)
    assert_same(jd.matmul(a, b, threads=3, **STRASSEN), result)
    assert not np.array_equal(jd.matmul(a, b), result)


@pytest.mark.parametrize(("side", "most"), [(128, 2), (256, 4)])
def test_how_far_a_nan_spreads(side, most):
    a = ones(side, side)
    a[5, 7] = np.nan
    for spoilt in (
        np.isnan(jd.matmul(a, ones(side, side), **STRASSEN)),
        np.isnan(jd.matmul(ones(side, side), a.T, **STRASSEN)).T,
    ):
        assert spoilt[5].all() and 1 < spoilt.any(1).sum() <= most


@on_levels("avx512_bf16")
def test_explain_says_why_it_was_not_used(isa):
    a = ones(128, 128)
    assert "Strassen" not in jd.plan(jd.matmul, a, a, isa=isa).explain()
    for operand, options, reason in [
        (a[1:], {}, "at least 128"),
        (a, {"fpmath": "bf16"}, "rounded again"),
        (a, {"out": ones(128, 256)[:, ::2]}, "are dense"),
    ]:
        assert reason in jd.plan(jd.matmul, operand, a, isa=isa, **options, **STRASSEN).explain()
    assert (jd.matmul(a[1:], a, **STRASSEN) == 128).all()


def test_what_it_cannot_do_is_refused():
    a, sparse = ones(32, 32), jd.CSR([1.0], [0], [0] + [1] * 32, (32, 32))
    for left, right, options, message in [
        (a, sparse, {}, "dense operands"),
        (a, jd.quantize(a), {}, "dense operands"),
        (a.astype(np.int8), a.astype(np.int8), {}, "real floats"),
        (a, 1j * a, {}, "real floats"),
        (a, a, {"dtype": np.float16}, "pass dtype=np.float32"),
    ]:
        with pytest.raises(ValueError, match=message):
            jd.matmul(left, right, **options, **STRASSEN)
    with pytest.raises(ValueError, match="cannot be invariant"):
        jd.Matmul(b=a, invariant=True, **STRASSEN)
    for right in (a, sparse):
        with pytest.raises(ValueError, match="algorithm must be one of"):
            jd.matmul(a, right, algorithm="winograd")


def test_the_command_line(capsys):
    assert main(["check", "matmul", "256x256:256x256", "--algorithm", "strassen"]) == 0
    assert main(["explain", "matmul", "256x256:256x256", "--algorithm", "strassen"]) == 0
    assert "49 products" in capsys.readouterr().out
