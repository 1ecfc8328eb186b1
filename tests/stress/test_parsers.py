"""Any text is understood or refused in one line. The texts are valid ones, damaged."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitdnn as jd
from jitdnn.cli import main

FRAGMENTS = st.one_of(
    st.sampled_from([*'0123456789x:_n\\"#=-, \n\r\0ABCabc٣²', "--", "mb", "g", "ph", "ow", "sd", "9" * 5000]),
    st.integers(0, 2**70).map(str),
    st.text(st.characters(codec="utf-8"), max_size=2),
)
PROBLEMS = {
    "matmul": ['2x3x4:1x4x5:2x3x5_n"name"', "7x9:9x1"],
    "conv": ["g2mb1ic4ih5oc6kh3ph1sh2dh1", "ic1id4oc2kd2", 'ic3iw9oc2ow9kw3n"name"'],
    "sparse": ["20x30:30x4"],
    "fma": ["64x3"],
    "reorder": ["1x17x3x3"],
    "pad": ["1x17x3x3"],
    "softmax": ["3x40"],
    "layer_norm": ["3x4x5:4x5"],
    "max_pool": ["mb1ic4ih9oh5kh3sh2ph1"],
}
BATCH = """# a comment
2x3:3x4_n"first layer" --prepared --types=u8:s8 --zero-point=3 --scale=0.5
--post-ops=add,clip:0:6 --isa=avx2 5x2x3:\\
  1x3x4 --reset --transpose=ab 1x2:2x1
--matmul --dt="f16", \\
  f64 --attr-post-ops=,add+relu 3x1:1x3
"""
MARKET = "%%MatrixMarket matrix coordinate real symmetric\n% a comment\n3 3 2\n1 1 +5.0\n3 2 -1e3\n"


@st.composite
def damaged(draw, texts):
    text = draw(st.sampled_from(texts))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(FRAGMENTS) * draw(st.booleans()) + text[start + draw(st.integers(0, 3)) :]
    return text


def assert_runs_or_refuses(capsys, *words):
    status, (_, errors) = main(words), capsys.readouterr()
    assert (status, len(errors.splitlines())) in ((0, 0), (2, 1)), errors[:500]


@pytest.mark.parametrize("primitive", PROBLEMS)
@settings(max_examples=200)
@given(data=st.data())
def test_descriptors(capsys, primitive, data):
    assert_runs_or_refuses(capsys, "explain", primitive, "--", data.draw(damaged(PROBLEMS[primitive])))


@settings(max_examples=300)
@given(content=damaged([BATCH]).map(str.encode) | st.binary(max_size=20))
def test_batch_files(capsys, monkeypatch, tmp_path, content):
    monkeypatch.setattr("jitdnn.cli.memory.memory_limit", lambda: 1 << 26)  # what is accepted is also run
    (tmp_path / "list").write_bytes(content)
    assert_runs_or_refuses(capsys, "check", "matmul", "--batch", str(tmp_path / "list"))


@settings(max_examples=300)
@given(content=damaged([MARKET]).map(str.encode) | st.binary(max_size=20))
def test_matrix_market_files(capsys, monkeypatch, tmp_path, content):
    monkeypatch.setattr("jitdnn.cli.memory.memory_limit", lambda: 1 << 26)
    (tmp_path / "m.mtx").write_bytes(content)
    assert_runs_or_refuses(capsys, "check", "sparse", str(tmp_path / "m.mtx"))


@settings(max_examples=1000)
@given(damaged(["nChw16c", "OIhw4i16o4i", "acdb", "BAcd2a3b"]))
def test_format_tags(tag):
    x = np.arange(36, dtype=np.uint8).reshape(2, 3, 2, 3)
    try:
        blocked = jd.reorder(x, tag)
    except ValueError as error:
        assert "bad format tag" in str(error) and len(str(error)) < 1000
    else:
        assert math.prod(blocked.data.shape) >= x.size and (np.asarray(blocked) == x).all()
