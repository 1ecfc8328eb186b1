"""Tags, `Blocked`, and how the other primitives take one."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitdnn as jd
from tests.layout.formula import laid_out, noise
from tests.levels import on_levels
from tests.tools import linux_only, run_python

X = noise((2, 17, 3, 5), np.float32)


@pytest.mark.parametrize(
    ("alias", "generic"),
    [
        ("nchw", "abcd"),
        ("nhwc", "acdb"),
        ("hwio", "cdba"),
        ("nChw8c", "aBcd8b"),
        ("nCdhw16c", "aBcde16b"),
        ("nwc", "acb"),
        ("cn", "ba"),
        ("Ohwi16o", "Acdb16a"),
        ("OIhw8i16o2i", "ABcd8b16a2b"),
        ("gOIhw16i16o", "aBCde16c16b"),
        ("Goihw16g", "Abcde16a"),
        ("OI16i64o4i", "AB16b64a4b"),
    ],
)
def test_aliases(alias, generic):
    x = noise((3, 18, 2, 5, 4)[: len(set(filter(str.isalpha, generic.lower())))], "u2")
    blocked = jd.reorder(x, alias)
    assert (blocked.tag, blocked.shape, blocked.dtype) == (alias, x.shape, x.dtype)
    assert blocked.data.ndim == sum(map(str.isalpha, alias))
    assert blocked.data.tobytes() == laid_out(x, generic).tobytes()


def test_a_dimension_that_is_blocked_twice():
    x = np.zeros((20, 18, 3, 3), np.int8)
    x[17, 6, 1, 2] = 1
    blocked = jd.reorder(x, "OIhw4i16o4i")
    assert blocked.data.shape == (2, 2, 3, 3, 4, 16, 4)
    assert np.flatnonzero(blocked.data).tolist() == [5958]


@pytest.mark.parametrize(
    ("tag", "message"),
    [
        ("nChw16", "write a letter"),
        ("nchw ", "write a letter"),
        ("nChw16C", "write a letter"),
        ("a" * 10_000, "write a letter"),
        ("nchh", "'h' twice"),
        ("nchi", "letters must be"),
        ("abce", "letters must be"),
        ("ncw", "3 dimensions"),
        ("nchw16c", "needs a capital 'C'"),
        ("nChw16c4d", "needs a capital 'D'"),
        ("nChw", "no block"),
        ("nChw0c", "size must be"),
        ("nChw99999999999c", "size must be"),
        ("nChw" + "2c" * 13, "more than 12"),
        (None, "is a string"),
    ],
)
def test_bad_tags(tag, message):
    with pytest.raises(ValueError, match=message):
        jd.reorder(X, tag)


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([*"abABncNC x\0é", "0", "2", "16", "2a", "4b", "3c"]), max_size=5).map("".join)
)
def test_any_text_is_a_layout_or_a_value_error(tag):
    try:
        blocked = jd.reorder(X[0, :, 0], tag)
    except ValueError as error:
        assert "bad format tag" in str(error)
    else:
        assert np.asarray(blocked).tobytes() == X[0, :, 0].tobytes()


def test_blocked_wraps_its_buffer():
    buffer = laid_out(X, "aBcd16b")
    blocked = jd.Blocked(buffer, X.shape, "nChw16c")
    assert blocked.data.shape == (2, 2, 3, 5, 16)
    assert np.shares_memory(blocked.data, buffer)
    assert np.asarray(blocked).tobytes() == X.tobytes()
    assert np.asarray(jd.reorder(np.eye(2), "Ab4a"), np.int8).tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("data", "shape", "error", "message"),
    [
        (np.zeros(31), (1, 17), ValueError, "takes 32 elements"),
        (np.zeros(64)[::2], (1, 17), ValueError, "C-contiguous"),
        (np.zeros(32), (1, -17), ValueError, "lengths"),
        (np.zeros(32), 17, ValueError, "lengths"),
        (np.zeros(32, complex), (1, 17), TypeError, "1, 2, 4 or 8 bytes"),
        (np.zeros(32, object), (1, 17), TypeError, "1, 2, 4 or 8 bytes"),
        (np.zeros(32, ">f4"), (1, 17), TypeError, "byte-swapped"),
    ],
)
def test_bad_buffers(data, shape, error, message):
    with pytest.raises(error, match=message):
        jd.Blocked(data, shape, "aB16b")


def test_a_bad_out_is_left_alone():
    out = jd.reorder(X, "nChw8c")
    before = out.data.tobytes()
    for x, tag, options in [(X, "nChw16c", {}), (X[:1], "nChw8c", {}), (X, "nChw8c", {"dtype": "f2"})]:
        with pytest.raises(ValueError, match="out"):
            jd.reorder(x, tag, out=out, **options)
    with pytest.raises(TypeError, match="int64"):
        jd.reorder(np.zeros(X.shape, np.int64), "nChw8c", out=out)
    assert out.data.tobytes() == before


def test_read_only_data_is_never_written():
    blocked = jd.Blocked(np.frombuffer(b"\1" * 128, np.float32), (1, 17), "aB16b")
    plain = np.asarray(blocked)
    for write in (jd.zero_pad, lambda b: jd.reorder(plain, b.tag, out=b), lambda b: jd.neg(plain, out=b)):
        with pytest.raises(ValueError, match="read-only"):
            write(blocked)


def test_a_reorder_in_place():
    square = np.arange(400, dtype=np.float32).reshape(20, 20)
    for expected in (square.T.tolist(), square.tolist()):
        assert jd.reorder(square, "ba", out=square).data.tolist() == expected


@on_levels("avx2", "reference")
@pytest.mark.parametrize("dtype", ["?", "u2", "i8", "c8", ">f4"])
@pytest.mark.parametrize("shape", [(2, 3), (0, 3), (2, 0)])
def test_any_numeric_type_and_empty_axes(isa, dtype, shape):
    x = np.ones(shape, dtype)
    native = x.astype(x.dtype.newbyteorder("="))
    blocked = jd.zero_pad(jd.reorder(x, "Ba4b", isa=isa), isa=isa)
    np.testing.assert_array_equal(np.asarray(blocked), native, strict=True)
    np.testing.assert_array_equal(jd.pad(x, (1, 2), isa=isa), np.pad(native, (1, 2)), strict=True)


@pytest.mark.parametrize("widths", [0, 2, (2,), (1, 2), ((1, 2),), [[1], [2]], np.array([[0, 1], [2, 3]])])
def test_pad_takes_numpys_widths(widths):
    for _ in range(2):
        assert jd.pad([[1.5, 2]], widths).tolist() == np.pad([[1.5, 2]], widths).tolist()


@pytest.mark.parametrize("widths", [-1, 1.5, (1, 2, 3), [(1, 1)] * 3, [(1, 1), 1], "1", None, 1 << 70])
def test_bad_widths(widths):
    with pytest.raises(ValueError, match="pad_width"):
        jd.pad(np.ones((2, 2)), widths)


def test_a_result_too_large_for_memory():
    for call in (lambda: jd.pad(X, 1 << 20), lambda: jd.reorder(X, "ABcd1000000a1000000b")):
        with pytest.raises((MemoryError, ValueError)):
            call()


@pytest.mark.parametrize("tag", ["nChw8c", "nChw16c", "nhwc"])
@pytest.mark.parametrize("taps", [1, 3])
def test_a_convolution_leaves_the_padding_zero(width_isa, rng, tag, taps):
    x, w = (rng.integers(-1, 2, shape).astype(np.float32) for shape in ((2, 5, 6, 7), (19, 5, taps, taps)))
    options = {"padding": "same", "bias": np.ones(19), "post_ops": [("linear", 0.1, 0), "exp"]}
    out = jd.reorder(np.zeros((2, 19, 6, 7), np.float32), tag)
    out.data[...] = np.nan
    for _ in range(2):
        assert (
            jd.Conv(jd.reorder(w, "OIhw8i8o"), isa=width_isa, **options)(jd.reorder(x, tag), out=out) is out
        )
    np.testing.assert_allclose(np.asarray(out), jd.conv(x, w, isa="reference", **options), rtol=1e-6)
    assert np.count_nonzero(out.data) == 2 * 19 * 6 * 7


def test_any_primitive_takes_one():
    a = np.arange(15, dtype=np.float32).reshape(5, 3)
    blocked, total = jd.reorder(a, "AB4a2b"), jd.reorder(np.ones((5, 5), np.float32), "Ba4b")
    jd.matmul(blocked, jd.reorder(a.T, "ba"), post_ops=["add"], post_args=[total], out=total)
    assert np.asarray(total).tolist() == (a @ a.T + 1).tolist()
    assert jd.neg(blocked).tolist() == (-a).tolist()
    assert jd.pad(blocked, 1).tolist() == np.pad(a, 1).tolist()


@pytest.mark.parametrize("dtype", [np.int64, np.int16, np.complex64, np.float32])
def test_pad_into_a_byte_swapped_array(dtype):
    out = np.ones(5, np.dtype(dtype).newbyteorder())
    for _ in range(2):
        assert jd.pad(np.array([1, 2, 3], dtype), 1, out=out).tolist() == [0, 1, 2, 3, 0]


@pytest.mark.parametrize("tag", ["ba", "aB8b"])
def test_pad_into_a_blocked(tag):
    x, out = np.ones((2, 3), np.int64), jd.reorder(np.full((4, 5), 7), tag)
    assert jd.pad(x, 1, out=out) is out
    assert (np.asarray(out) == np.pad(x, 1)).all()


@linux_only
def test_the_reorders_within_a_call_keep_to_its_threads():
    run_python("""
        import os, numpy as np, jitdnn as jd

        jd.set_num_threads(4)
        x, w = jd.reorder(np.ones((4, 40, 64, 64), np.float32), "nChw16c", threads=1), np.ones((40, 40, 1, 1))
        jd.neg(x, out=x, threads=1), jd.Conv(w, threads=1)(x, out=x), jd.reorder(x, "nChw3c", threads=1)
        assert len(os.listdir("/proc/self/task")) == 1
        jd.neg(x)
        assert len(os.listdir("/proc/self/task")) > 1
    """)
