"""The loop: lengths, strides, broadcasting, `out`, threads, and the memory around the operands."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import jitdnn as jd
from jitdnn.kernels.fused import planner
from tests.elementwise.exact import BF16, F16, F32, F64, LEVELS, assert_same_bits
from tests.levels import on_levels
from tests.memory import ENDS, guarded, misaligned, poisoned

# A function of x, with the formats of x and of the result. Between them they have every width of step.
CASES = {
    "fma f16": (lambda x, **options: jd.fma(x, x, x, **options), F16, np.float16),
    "fma bf16": (lambda x, **options: jd.fma(x, x, x, **options), BF16, jd.bfloat16),
    "fmax bf16": (lambda x, **options: jd.fmax(x, 0.5, **options), BF16, jd.bfloat16),
    "exp2 f16": (jd.exp2, F16, np.float16),
    "gelu f32": (lambda x, **options: jd.eltwise(x, ["gelu"], **options), F32, np.float32),
    "f32 to bf16": (jd.cast, F32, jd.bfloat16),
    "f32 to u8": (jd.cast, F32, np.uint8),
    "f64 to s8": (jd.cast, F64, np.int8),
    "f16 to f64": (jd.cast, F16, np.float64),
}
each_case = pytest.mark.parametrize(("function", "form", "result"), CASES.values(), ids=CASES)


def normal(rng, shape, form):
    return np.asarray(rng.standard_normal(shape) * 3).astype(form.scalar)


@each_case
@on_levels(*LEVELS[:-1])
def test_a_result_depends_on_neither_length_nor_place(isa, emulated, function, form, result, rng):
    x = normal(rng, 1200, form)
    x[::3] = form.random(rng, 400)
    whole = function(x, dtype=result, isa=isa)
    for length in [1, 31, 33, 1100] if emulated else [*range(70), 127, 128, 129, *range(1090, 1100)]:
        start = length % 37
        for end in ENDS:
            out = guarded(poisoned(length, result), end)
            function(guarded(x[start : start + length], end), out=out, isa=isa)
            assert_same_bits(out, whole[start : start + length])


@each_case
@on_levels("avx2", "avx512_fp16")
def test_only_the_elements_of_out_are_written(isa, function, form, result, rng):
    x = normal(rng, (5, 600), form)
    expected = function(x, dtype=result, isa=isa)
    for place in (np.s_[1:6, 3:603], np.s_[5:0:-1, 1:1201:2], np.s_[:5, 700:100:-1]):
        canvas, painted = poisoned((7, 1203), result), poisoned((7, 1203), result)
        painted[place] = expected
        function(misaligned(x), out=canvas[place], isa=isa)
        assert_same_bits(canvas, painted)


@st.composite
def laid_out(draw, array):
    """The same values, with the axes in any order, stepped or reversed, in an awkward place."""
    order = draw(st.permutations(range(array.ndim)))
    steps = [draw(st.sampled_from([1, 1, 1, -1, 2, -3])) for _ in order]
    stored = array.transpose(order)
    room = np.zeros([n * abs(step) for n, step in zip(stored.shape, steps, strict=True)], array.dtype)
    view = room[(*(slice(None, None, step) for step in steps), ...)]
    view[...] = stored
    place = draw(st.sampled_from([guarded, lambda array: guarded(array, "start"), misaligned]))
    return place(view.transpose(np.argsort(order))) if array.size else array


@settings(max_examples=150)
@given(data=st.data())
def test_any_strides_and_broadcasting(width_isa, data):
    rng = np.random.default_rng(0)
    shapes, result = data.draw(
        mutually_broadcastable_shapes(num_shapes=3, max_dims=3, min_side=0, max_side=6)
    )
    stretch = data.draw(st.sampled_from([3, 32, 128, 301]))
    *shapes, result = (tuple(stretch if n == 3 else n for n in shape) for shape in (*shapes, result))
    if np.prod(result) > 50_000:
        return
    form = data.draw(st.sampled_from([F16, BF16, F32]))
    operands = [normal(rng, shape, form) for shape in shapes]
    out = data.draw(laid_out(poisoned(result, form.scalar)))
    jd.fma(*(data.draw(laid_out(array)) for array in operands), out=out, isa=width_isa)
    assert_same_bits(out, jd.fma(*operands, isa="reference"))


@pytest.mark.parametrize(
    "view",
    [np.s_[...], np.s_[:, :3], np.s_[::-1, ::2], np.s_[:, 1:], np.s_[:1]],
    ids=["whole", "thin", "strided", "cut", "one row"],
)
@pytest.mark.parametrize("transposed", [False, True])
def test_threads_do_not_change_the_result(view, transposed, rng):
    x = normal(rng, (701, 523), F16)[view]
    x = x.T if transposed else x
    row, expected = x[0].copy(), jd.fmax(x, x[0], isa="reference")
    for threads in (1, 2, 7):
        assert_same_bits(jd.fmax(x, row, out=poisoned(x.shape, x.dtype), threads=threads), expected)


def test_large_arrays_use_threads_and_small_ones_do_not():
    threads = [
        jd.plan(jd.neg, np.ones(size, np.float16), isa="avx2", threads=2).threads for size in (1000, 1 << 16)
    ]
    assert threads == [1, 2]


@each_case
def test_stores_past_the_caches(width_isa, function, form, result, rng, monkeypatch):
    x = normal(rng, (3, 4200), form)[:, 1:]
    expected = function(x, dtype=result, isa=width_isa)
    monkeypatch.setattr(planner, "_MOST_CACHED_BYTES", 0)
    jd.cache_clear()
    for place in (guarded, misaligned):
        assert_same_bits(function(x, out=place(poisoned(x.shape, result)), isa=width_isa), expected)
    assert (
        "past the caches" in jd.plan(jd.cast, x, out=poisoned(x.shape, np.float64), isa=width_isa).explain()
    )
    jd.cache_clear()


def test_a_new_length_needs_no_new_code():
    plans = [jd.plan(jd.exp2, np.empty(size, np.float16), isa="avx512") for size in (1, 5, 1000, 10**7)]
    assert len({plan.code for plan in plans}) == 1


def test_out_may_overlap_an_input(width_isa, rng):
    for _ in range(2):  # the second time through the fast entry
        for source, target in [
            (np.s_[:], np.s_[:]),
            (np.s_[1:], np.s_[:-1]),
            (np.s_[:-1], np.s_[1:]),
            (np.s_[::-1], np.s_[:]),
            (np.s_[::2], np.s_[::2]),
            (np.s_[:1], np.s_[:]),
        ]:
            x = normal(rng, 1003, F16)
            expected, out = jd.fma(x[source], x[target], 1, isa="reference"), x[target]
            assert jd.fma(x[source], out, 1, out=out, isa=width_isa) is out
            assert_same_bits(out, expected)


def test_more_arrays_than_registers(width_isa, rng):
    x = rng.integers(-9, 9, (3, 200)).astype(np.float32)
    sides = [x[0], x[:, :1], x[::-1, ::-1], x.astype(np.int8), x.astype(np.float64), 2, x.astype(int), x] * 4
    got = jd.eltwise(x, ["add"] * 32, post_args=sides, isa=width_isa)
    np.testing.assert_array_equal(got, sum(sides, x))


def test_many_axes(rng):
    x = normal(rng, (2,) * 12, F32).T
    assert_same_bits(jd.neg(x), -x)


def test_offsets_beyond_32_bits():
    x = np.zeros(5 << 29, np.float16)[:: 1 << 31]  # untouched pages take no memory
    x[:] = 1, 2
    assert jd.neg(x, out=x).tolist() == [-1, -2]
