"""Products that memory limits: a long K, a few rows times a large B, and operands in other layouts."""

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.kernels.matmul import pieces
from tests.levels import on_levels
from tests.matmul.products import LAYOUTS, assert_same, integers, product
from tests.memory import guarded, poisoned


@pytest.fixture
def short_pieces(monkeypatch, fresh_plans):
    """So that a problem small enough for Bochs has several."""
    for name in ("_LEAST_BYTES", "_LEAST_STREAM"):
        monkeypatch.setattr(pieces, name, 0)


def in_pieces(function, *operands, **options):
    return "add_pieces" in jd.plan(function, *operands, **options).impl


def non_negative(rng, shape, dtype):
    """Bochs reads AMX's signed bytes as unsigned."""
    return rng.integers(0, 4, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [jd.bfloat16, np.int8])
def test_pieces_of_k_on_every_level(isa, short_pieces, rng, dtype):
    a, b, bias = non_negative(rng, (5, 1301), dtype), non_negative(rng, (1301, 19), dtype), np.arange(19)
    out = guarded(poisoned((5, 19), np.int32))
    options = {"bias": bias - 2900, "post_ops": ["relu"], "isa": isa}
    expected = np.maximum(product(a, b) + bias - 2900, 0)
    assert in_pieces(jd.matmul, a, b, **options)
    assert_same(jd.matmul(guarded(a), guarded(b), out=out, **options), expected)
    assert_same(jd.Matmul(b=b, dtype=np.int32, **options)(guarded(a)), expected)


@pytest.mark.parametrize("dtype", ["f4", "i2", "c16"])
def test_pieces_with_any_strides_and_batches(width_isa, short_pieces, rng, dtype):
    a, b, c = (integers(rng, shape, dtype) for shape in [(2, 3, 2100), (2, 2100, 5), (2, 3, 5)])
    for name in ("transposed", "reversed"):
        left, right, out = (guarded(LAYOUTS[name](x)) for x in (a, b, c))
        assert in_pieces(jd.matmul, left, right, isa=width_isa)
        jd.matmul(left, right, out=out, post_ops=["add"], post_args=[out], isa=width_isa)
        assert_same(out, a @ b + c)


def test_a_zero_point_is_taken_from_each_piece(short_pieces, rng):
    a, b = non_negative(rng, (2, 1000), np.uint8), integers(rng, (1000, 3), np.int8)
    assert in_pieces(jd.matmul, a, b)
    assert_same(jd.matmul(a, b, zero_point=7), product(a - 7.0, b))


@pytest.mark.parametrize(
    ("left", "right"),
    [((8, 40_001), (40_001, 8)), ((300_000,), (300_000,)), ((1100,), (1100, 1500))],
    ids=str,
)
def test_threads_share_k_and_change_no_bit(rng, left, right):
    a, b = (rng.standard_normal(shape, np.float32) for shape in (left, right))
    assert in_pieces(jd.matmul, a, b, threads=1)
    assert jd.plan(jd.matmul, a, b, threads=2).threads == 2
    first = jd.matmul(a, b, threads=1)
    np.testing.assert_allclose(first, product(a, b), atol=1e-5 * left[-1] ** 0.5)
    for threads in (2, 3, 3, 3, 40):  # a repeated call takes the fast entry
        assert_same(jd.matmul(a, b, threads=threads), first)


def test_a_program_has_pieces_too(rng):
    x = integers(rng, (30_000, 6))
    gram = jd.jit(lambda x: np.maximum(x.T @ x, 0) + 1)
    assert in_pieces(gram, x)
    assert_same(gram(x), np.maximum(product(x.T, x), 0) + 1)


def test_tall_arrays_are_not_copied(rng):
    a, b = (guarded(integers(rng, (9001, n))) for n in (20, 7))
    assert jd.plan(jd.matmul, a.T, b).explain().count("read in place") == 2
    assert_same(jd.matmul(a.T, b), product(a.T, b))


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
@pytest.mark.parametrize(("m", "k", "n"), [(1, 203, 1100), (6, 501, 300)])
def test_a_large_b_is_walked_along_its_rows(width_isa, small_caches, rng, dtype, m, k, n):
    a, b = guarded(integers(rng, (m, k), dtype)), guarded(integers(rng, (k, n), dtype))
    blocks = jd.plan(jd.matmul, a, b, isa=width_isa).explain().partition("blocks: ")[2]
    assert int(blocks.split()[0]) <= 32
    assert_same(jd.matmul(a, b, isa=width_isa), product(a, b))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_transposed_bytes(isa, rng, dtype):
    b = non_negative(rng, (70, 33), dtype)
    a = non_negative(rng, (70, 53), dtype) if isa == "amx" else integers(rng, (70, 53), dtype)
    assert_same(jd.matmul(guarded(a).T, b, isa=isa), product(a.T, b))
    if "512" in isa or isa == "amx":  # AVX2 inserts the ends of rows in any case
        assert "vpinsrb" not in jd.plan(jd.Matmul(b=b, isa=isa), a.T).asm()


BLOCKED = {
    "avx2": (np.float16, "aCb8c"),
    "avx512": (np.float32, "aCB16b64c"),
    "avx512_vnni": (np.int8, "aCB16b64c4b"),
    "avx512_bf16": (jd.bfloat16, "aCB16c2b"),
    "amx": (np.uint8, "aCB16b32c4b"),
}


@on_levels(*BLOCKED)
def test_a_blocked_b_in_panels_is_read_in_place(isa, rng):
    dtype, tag = BLOCKED[isa]
    a, b = non_negative(rng, (2, 9, 71), dtype), non_negative(rng, (2, 71, 75), dtype)
    blocked = jd.Blocked(guarded(jd.reorder(b, tag).data), b.shape, tag)
    assert "not copied" in jd.plan(jd.matmul, a, blocked, isa=isa).explain()
    assert_same(jd.matmul(a, blocked, bias=1, dtype=np.float32, isa=isa), product(a, b) + 1)


@on_levels(*BLOCKED)
@pytest.mark.parametrize("tag", ["aBC8c8b", "ABc2a4b"])
def test_other_blocks_are_packed_with_one_copy(isa, rng, tag):
    a, b = (non_negative(rng, shape, BLOCKED[isa][0]) for shape in ((3, 9, 71), (3, 71, 120)))
    blocked = jd.Blocked(guarded(jd.reorder(b, tag).data), b.shape, tag)
    assert "straight from its blocks" in jd.plan(jd.matmul, a, blocked, isa=isa).explain()
    assert_same(jd.matmul(a, blocked, bias=1, dtype=np.float32, isa=isa), product(a, b) + 1)


@pytest.mark.parametrize(("shape", "n"), [((700,), 250), ((5, 9000), 7), ((2, 3, 700), 99), ((100, 70), 130)])
def test_strips_of_a_blocked_b(small_caches, rng, shape, n):
    a, b = integers(rng, shape, np.float64), integers(rng, (shape[-1], n))
    blocked, bias, extra = jd.reorder(b, "AB4b8a"), integers(rng, n), integers(rng, (*shape[:-1], 1))
    assert "straight from its blocks" in jd.plan(jd.matmul, a, blocked).explain()
    for factor in (1, 2):  # a repeat must see the new values
        result = jd.matmul(a, blocked, bias=bias, post_ops=["add"], post_args=[extra])
        assert_same(result, factor * product(a, b) + bias + extra)
        blocked.data[...] *= 2


@pytest.mark.parametrize("tag", ["Ba16b", "AB16a16b", "BA3a16b", "BA16b2a", "Ba4b"])
def test_any_blocked_b_gives_the_product(rng, tag):
    a, b = integers(rng, (4, 21)), integers(rng, (21, 37))
    blocked = jd.reorder(b, tag)
    for isa in (None, "reference"):
        assert_same(jd.matmul(a, blocked, isa=isa), product(a, b))
    assert_same(jd.jit(lambda a: jd.matmul(a, blocked))(a), product(a, b))
