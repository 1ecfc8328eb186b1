"""Strides, `out=`, overlap, and the bytes that a product may touch."""

import mmap

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import jitdnn as jd
from tests.levels import on_levels
from tests.matmul.products import LAYOUTS, assert_same, both_floats, check, integers, product
from tests.memory import ENDS, guarded, misaligned, poisoned
from tests.tools import linux_only, run_python


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("which", ["a", "b", "out"])
def test_each_array_in_each_layout_against_an_inaccessible_page(width_isa, rng, which, layout):
    for m, k, n in ((7, 19, 21), (1, 33, 5), (18, 9, 1)):
        arrays = {"a": integers(rng, (m, k)), "b": integers(rng, (k, n)), "out": poisoned((m, n), "f4")}
        expected = product(arrays["a"], arrays["b"])
        arrays[which] = LAYOUTS[layout](arrays[which])
        for end in ENDS:
            a, b, out = (guarded(array, end) for array in arrays.values())
            assert_same(jd.matmul(a, b, out=out, isa=width_isa), expected)


@both_floats
def test_nothing_is_written_between_the_elements_of_out(width_isa, rng, dtype):
    a, b = integers(rng, (9, 5), dtype), integers(rng, (5, 19), dtype)
    for part in (np.s_[1:10, 3:22], np.s_[:18:2, 37::-2]):
        canvas, expected = np.full((2, 20, 40), 99, dtype)
        expected[part] = product(a, b)
        jd.matmul(a, b, out=canvas[part], isa=width_isa)
        assert_same(canvas, expected)


@both_floats
def test_misaligned_arrays(width_isa, rng, dtype):
    a, b = integers(rng, (20, 33), dtype), integers(rng, (33, 40), dtype)
    out = misaligned(poisoned((20, 40), dtype))
    assert_same(jd.matmul(misaligned(a), misaligned(b), out=out, isa=width_isa), product(a, b))


def test_broadcast_and_overlapping_operands(width_isa, rng):
    a, b = integers(rng, (6, 20)), integers(rng, (20, 18))
    for part in (np.s_[:1], np.s_[:, :1], np.s_[:1, :1]):
        check(np.broadcast_to(a[part], a.shape), b, isa=width_isa)
        check(a, np.broadcast_to(b[part], b.shape), isa=width_isa)
    windows = sliding_window_view(integers(rng, 40), 20)
    check(windows, windows.T, isa=width_isa)


@on_levels("avx2", "reference")
def test_byte_swapped_arrays(isa, rng):
    a, b = integers(rng, (4, 5)), integers(rng, (5, 6))
    out = np.empty((4, 6), ">f4")
    for _ in range(2):
        assert jd.matmul(a.astype(">f4"), b.astype(">f4"), bias=b[0].astype(">f4"), out=out, isa=isa) is out
        assert_same(out, product(a, b) + b[0])
    assert_same(jd.Matmul(b=b.astype(">f4"), isa=isa)(a), product(a, b), np.float32)


def test_memory_mapped_files(rng, tmp_path):
    a = integers(rng, (30, 30))
    a.tofile(tmp_path / "a")
    mapped = np.memmap(tmp_path / "a", np.float32, "r", shape=a.shape)  # a write would be a segfault
    out = np.memmap(tmp_path / "out", np.float32, "w+", shape=a.shape)
    assert jd.matmul(mapped, mapped, out=out) is out
    assert_same(np.fromfile(tmp_path / "out", np.float32).reshape(a.shape), product(a, a))


def far_apart(values, axis, sign):
    """A copy whose steps along `axis` add up to more than 4 GiB. Only the pages in use are real."""
    step = (9 << 29) // (values.shape[axis] - 1) // 4 * 4
    no_reserve = 0x4000
    memory = mmap.mmap(-1, step * values.shape[axis] + values.nbytes, flags=mmap.MAP_PRIVATE | no_reserve)
    strides = list(values.strides)
    strides[axis] = step
    copy = np.ndarray(values.shape, values.dtype, memory, strides=strides)
    copy = np.flip(copy, axis) if sign < 0 else copy
    copy[...] = values
    return copy


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("which", ["a", "b", "bias", "out"])
@linux_only
def test_offsets_past_4_gib(width_isa, emulated, rng, which, axis):
    if emulated:
        pytest.skip("the emulator has too little memory")
    for (m, k, n), sign in (((2, 2, 2), 1), ((14, 11, 35), -1)):
        shapes = {"a": (2, m, k), "b": (2, k, n), "bias": (2, m, n), "out": (2, m, n)}
        arrays = {name: integers(rng, shape) for name, shape in shapes.items()}
        expected = product(arrays["a"], arrays["b"]) + arrays["bias"]
        arrays[which] = far_apart(arrays[which], axis, sign)
        assert_same(jd.matmul(**arrays, isa=width_isa), expected)
        dense = jd.Matmul(b=arrays["b"], bias=arrays["bias"], isa=width_isa)
        assert_same(dense(arrays["a"]), expected)


@on_levels("avx2", "avx512", "reference")
@pytest.mark.parametrize(
    "views",
    [
        pytest.param(lambda x, y: (x[:40], y, y, x[:40]), id="a"),
        pytest.param(lambda x, y: (y, x[:40], y, x[:40]), id="b"),
        pytest.param(lambda x, y: (y, y, x[:40], x[:40]), id="bias"),
        pytest.param(lambda x, y: (x[:40], x[:40], x[:40], x[:40]), id="all"),
        pytest.param(lambda x, y: (x[:40], y, y, x[39:79]), id="one row of a"),
        pytest.param(lambda x, y: (y, y, x[:40], x[1:41]), id="bias, shifted"),
        pytest.param(lambda x, y: (y, y, x[:40].T, x[:40]), id="bias, transposed"),
        pytest.param(lambda x, y: (y, y, x[0], x[:40]), id="bias, broadcast"),
        pytest.param(lambda x, y: (x[::2], y, y, x[1::2]), id="interleaved"),
    ],
)
def test_out_may_overlap_an_input(isa, rng, views):
    for _ in range(2):
        a, b, bias, out = views(integers(rng, (80, 40)), integers(rng, (40, 40)))
        expected = product(a, b) + bias
        assert_same(jd.matmul(a, b, bias=bias, out=out, isa=isa), expected)


def test_out_may_interleave_its_own_axes(rng):
    a, b = integers(rng, (3, 5)), integers(rng, (5, 2))
    out = as_strided(np.zeros(8, np.float32), (3, 2), (8, 12))
    assert_same(jd.matmul(a, b, out=out), product(a, b))


@linux_only
def test_scratch_does_not_grow_with_the_matrices():
    run_python("""
        import re
        import numpy as np, jitdnn as jd

        def peak_mib():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024

        large = np.ones((4096, 4096), np.float32)  # 64 MiB
        tall, wide = np.ones((4096, 24), np.float32), np.ones((24, 4096), np.float32)
        jd.matmul(tall[:500], wide[:, :500], threads=2)
        before = peak_mib()
        for a, b in [
            (large, tall), (large.T, tall), (large[::-1, ::2], tall[::2]),
            (wide, large), (wide, large.T), (wide.astype(float), large),
        ]:
            assert (jd.matmul(a, b, threads=2) == len(b)).all()
        jd.matmul(tall, wide, post_ops=["add"], post_args=[large], out=large, threads=2)
        assert large.min() == large.max() == 25
        assert peak_mib() - before < 16, peak_mib() - before
    """)
