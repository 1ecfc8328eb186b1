"""Generated copies against the index formula. Every buffer touches an inaccessible page."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitdnn as jd
from jitdnn.kernels.reorder import schedule
from tests.layout.formula import RAW_TYPES, any_view, laid_out, noise, shapes, tags
from tests.levels import on_levels
from tests.memory import ENDS, guarded, misaligned, poisoned

ANY_END = st.sampled_from(ENDS)
TYPES = ["float64", "float32", "float16", "bfloat16", "int32", "int8", "uint8"]

every_width = on_levels("avx2", "avx512", "reference")


def assert_reorders(source, tag, expected, end="end", **options):
    wanted = laid_out(expected, tag)
    out = jd.Blocked(guarded(poisoned(wanted.shape, wanted.dtype), end), expected.shape, tag)
    assert jd.reorder(source, tag, out=out, **options) is out
    assert out.data.tobytes() == wanted.tobytes()


@every_width
@settings(max_examples=150)
@given(st.data(), shapes(), RAW_TYPES, ANY_END)
def test_from_an_array(isa, data, shape, dtype, end):
    x = noise(shape, dtype)
    assert_reorders(guarded(any_view(data, x), end), data.draw(tags(len(shape))), x, end, isa=isa)


@every_width
@settings(max_examples=150)
@given(st.data(), shapes(), RAW_TYPES, ANY_END)
def test_from_one_tag_to_another(isa, data, shape, dtype, end):
    x, old, new = noise(shape, dtype), data.draw(tags(len(shape))), data.draw(tags(len(shape)))
    source = jd.Blocked(guarded(laid_out(x, old, fill=0xFF), end), shape, old)
    assert_reorders(source, new, x, end, isa=isa)


@every_width
@settings(max_examples=150)
@given(st.data(), shapes(), RAW_TYPES, ANY_END)
def test_zero_pad(isa, data, shape, dtype, end):
    x, tag = noise(shape, dtype), data.draw(tags(len(shape), most=4096))
    blocked = jd.Blocked(guarded(laid_out(x, tag, fill=0xFF), end), shape, tag)
    assert jd.zero_pad(blocked, isa=isa) is blocked
    assert blocked.data.tobytes() == laid_out(x, tag).tobytes()


@every_width
@settings(max_examples=100)
@given(st.data(), shapes(most=2000), RAW_TYPES, ANY_END)
def test_pad(isa, data, shape, dtype, end):
    width = st.sampled_from([0, 0, 1, 2, 3, 19] if len(shape) < 4 else [0, 1, 2])
    x, widths = noise(shape, dtype), [data.draw(st.tuples(width, width)) for _ in shape]
    expected = np.pad(x, widths)
    out = guarded(any_view(data, poisoned(expected.shape, dtype)), end)
    assert jd.pad(guarded(any_view(data, x), end), widths, out=out, isa=isa) is out
    np.testing.assert_array_equal(out, expected)


@settings(max_examples=8)
@given(st.data(), shapes(most=2000), RAW_TYPES)
def test_every_level(isa, data, shape, dtype):
    x, tag = noise(shape, dtype), data.draw(tags(len(shape), most=64))
    assert_reorders(x, tag, x, isa=isa)
    dirty = jd.Blocked(guarded(laid_out(x, tag, fill=0xFF)), shape, tag)
    assert jd.zero_pad(dirty, isa=isa).data.tobytes() == laid_out(x, tag).tobytes()


@on_levels("avx2", "avx512", "avx512_bf16", "reference")
@pytest.mark.parametrize(("old", "new"), list(itertools.permutations(TYPES, 2)))
def test_a_change_of_type_rounds_as_cast_does(isa, old, new):
    x = noise((19, 37), np.dtype(jd.bfloat16 if old == "bfloat16" else old))
    if x.dtype.kind not in "iu":
        x[np.isnan(x.astype(np.float32, casting="unsafe")) if old != "float64" else np.isnan(x)] = 1
        x[::2] = np.linspace(-300, 300, 370).reshape(10, 37)
    for tag in ("aB64b", "Ab8a", "BA16b2a", "AB3a4b"):
        assert_reorders(guarded(x), tag, jd.cast(x, new, isa="reference"), isa=isa)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("shape", "tag"),
    [((300_001,), "A16a"), ((700, 1100), "ba"), ((3, 70, 50, 51), "aBcd16b"), ((90, 2), "AB2000a300b")],
)
def test_large_arrays(width_isa, small_caches, shape, tag, threads):
    x, options = noise(shape, np.float32), {"isa": width_isa, "threads": threads}
    assert_reorders(misaligned(x), tag, x, **options)
    dirty = jd.Blocked(guarded(laid_out(x, tag, fill=0xFF)), shape, tag)
    assert jd.zero_pad(dirty, **options).data.tobytes() == laid_out(x, tag).tobytes()
    np.testing.assert_array_equal(jd.pad(x, (1, 2), **options).view("u4"), np.pad(x.view("u4"), (1, 2)))


@settings(max_examples=100)
@given(st.data(), st.lists(st.sampled_from([1, 2, 3, 16, 64, 70, 128]), min_size=2, max_size=2), RAW_TYPES)
def test_stores_past_the_caches(width_isa, monkeypatch, fresh_plans, data, shape, dtype):
    monkeypatch.setattr(schedule, "_FAR_OFF", 0)
    x, old, new = noise(shape, dtype), data.draw(tags(2)), data.draw(tags(2))
    assert_reorders(jd.Blocked(guarded(laid_out(x, old)), shape, old), new, x, "start", isa=width_isa)


def test_dirty_lanes_of_a_half_type(isa):
    x = np.arange(2 * 17 * 9, dtype=np.float16).reshape(2, 17, 3, 3)
    blocked = jd.zero_pad(jd.Blocked(laid_out(x, "aBcd16b", fill=0xFF), x.shape, "nChw16c"), isa=isa)
    assert not blocked.data[:, 1, :, :, 1:].view(np.uint16).any()
    np.testing.assert_array_equal(np.asarray(blocked), x)


@pytest.mark.parametrize(
    ("level", "shape", "tag", "mode"),
    [
        ("avx512", (16, 3), "AB16b16a", "solid"),
        ("avx512", (3, 16), "AB16b16a", "mask"),
        ("avx512", (15, 16), "AB16b16a", "offsets"),
        ("avx2", (15, 16), "AB16b16a", "offsets"),
    ],
)
def test_explain_names_the_mode(level, shape, tag, mode):
    blocked = jd.Blocked(np.zeros(256, np.float32), shape, tag)
    assert f"mode {mode}:" in jd.plan(jd.zero_pad, blocked, isa=level).explain()


@pytest.mark.skipif(not jd.cpu().isas, reason="the reference copies the array")
def test_zero_pad_touches_only_the_blocks_with_padding():
    """The other blocks lie in an inaccessible page."""
    last_block = guarded(np.full((64, 16), 1, np.float32), "start")
    whole = np.lib.stride_tricks.as_strided(last_block[::-1], (128, 16), (-64, 4))[::-1]
    jd.zero_pad(jd.Blocked(whole, (1, 19, 8, 8), "nChw16c"))
    assert last_block.tolist() == [[1] * 3 + [0] * 13] * 64
