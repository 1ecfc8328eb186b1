import gzip
import json

import numpy as np
import pytest
import scipy.sparse

from jitdnn.cli.drivers.sparse_pattern import random_pattern, read_pattern

MARKET = "%%MatrixMarket matrix coordinate real symmetric\n% a comment\n3 3 2\n1 1 5.0\n3 2 -1.0\n"
PLACES = [[1, 0, 0], [0, 0, 1], [0, 1, 0]]


def places(path):
    pattern = read_pattern(path)
    return scipy.sparse.csr_array(pattern[:3], pattern.shape).toarray().tolist()


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--prepared --types bf16",
        "--sparse b --bias --post-ops add,relu",
        "--sparse b --prepared --scale per-column",
        "--transpose ab --types f64",
        "--density 0",
        "--density 1",
    ],
)
def test_check(jitdnn, flags):
    outcome = jitdnn(f"check sparse 37x50:50x19 40x40:40x1 {flags}")
    assert (outcome.status, outcome.out.splitlines()[-1]) == (0, "2 of 2 passed")


def test_a_random_pattern_has_distinct_places(rng):
    pattern = random_pattern(rng, 7, 9, 60)
    assert len(set(zip(pattern.lines(), pattern.indices, strict=True))) == 60


@pytest.mark.parametrize(
    "content",
    [
        MARKET,
        "\ufeff" + MARKET,
        MARKET.replace("\n", "\r\n"),
        MARKET.upper(),
        f"\n{MARKET}\n\n",
        MARKET.strip(),
    ],
)
def test_matrix_market_as_people_save_it(tmp_path, content):
    (tmp_path / "m.mtx").write_bytes(content.encode())
    (tmp_path / "M.MTX.GZ").write_bytes(gzip.compress(content.encode()))
    assert places(tmp_path / "m.mtx") == places(tmp_path / "M.MTX.GZ") == PLACES


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_an_archive(jitdnn, tmp_path, form):
    scipy.sparse.save_npz(path := tmp_path / "my matrix.npz", scipy.sparse.coo_array(PLACES).asformat(form))
    assert places(path) == PLACES
    assert "3x3:3x5 with 3 entries" in jitdnn("explain sparse --width 5 --isa avx2", path).out


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("empty.mtx", b""),
        ("binary.mtx", b"\0\1\2"),
        ("short.mtx", MARKET.replace("3 3 2", "3 3 4").encode()),
        ("outside.mtx", MARKET.replace("3 2 -", "9 2 -").encode()),
        ("huge.mtx", MARKET.replace("3 3 2", "3 3 999999999999").encode()),
        ("dense.mtx", b"%%MatrixMarket matrix array real general\n1 1\n1.0\n"),
        ("text.npz", MARKET.encode()),
        ("text.mtx.gz", MARKET.encode()),
    ],
)
def test_a_bad_file_is_named(refusal, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert name in refusal("check sparse", tmp_path / name)


def test_an_archive_with_a_wild_index(refusal, tmp_path):
    np.savez(tmp_path / "m.npz", format="csc", shape=[2, 2], data=[1.0], indices=[1 << 30], indptr=[0, 1, 1])
    assert "out of range" in refusal("check sparse", tmp_path / "m.npz")


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ("4x5:6x7", "5 columns"),
        ("absent.mtx", "neither a file"),
        ("4x5:5x7 --density 2", "0 to 1"),
        ("4x5:5x7 --density nan", "0 to 1"),
        ("4x5:5x7 --types u8", "float"),
        ("99999999x99999999:99999999x1", "memory"),
    ],
)
def test_bad_problems(refusal, words, phrase):
    assert phrase in refusal(f"check sparse {words}")


def test_bench_counts_the_stored_entries(jitdnn):
    (result,) = json.loads(jitdnn("bench sparse 50x40:40x16 --density 0.1 --json").out)["results"]
    assert (result["rival"], result["mismatch"]) == ("scipy", None)
    assert result["gflops"] * result["seconds"] * 1e9 == pytest.approx(2 * 200 * 16, rel=0.01)


@pytest.mark.parametrize(
    "content",
    [
        MARKET.replace("5.0", "+1.5"),
        MARKET.replace("1 1 5.0", "+1 +1 .5E+01"),
        MARKET.replace("5.0", "5.0D+00"),
        MARKET.replace("5.0", "5,0").replace("-1.0", "\u22121.0"),
        MARKET.replace("5.0", "NaN").replace("-1.0", "0"),
        MARKET.replace(" ", "\u00a0"),
        MARKET.replace(" ", " \t").replace("\n", " \r  "),
        MARKET.replace("5.0\n", "5.0\n% between entries\n\n") + "% the end",
        MARKET.replace("5.0", "5.0 % beside one"),
        MARKET.replace("%%", "%"),
        MARKET.replace("real symmetric", "complex hermitian").replace(".0", " 0"),
        MARKET.replace("real", "pattern").replace(" 5.0", "").replace(" -1.0", ""),
        MARKET.replace("real", "pattern"),
        MARKET.replace("symmetric", "general").replace("3 3 2", "3 3 3") + "2 3 1\n",
    ],
)
def test_matrix_market_as_people_write_it(tmp_path, content):
    (tmp_path / "m.mtx").write_bytes(content.encode())
    assert places(tmp_path / "m.mtx") == PLACES


@pytest.mark.parametrize(
    ("right", "wrong", "line", "cause"),
    [
        ("%%MatrixMarket", "", 1, "banner"),
        ("real", "quaternion", 1, "banner"),
        ("3 3 2", "3 3", 3, "ROWS COLUMNS ENTRIES"),
        ("3 3 2", "3 -3 2", 3, "ROWS COLUMNS ENTRIES"),
        ("3 3 2", "3 4 2", 3, "must be square"),
        ("3 3 2", "3 3 4", 3, "promises 4 entries, but the file ends after 2"),
        ("3 3 2", "3 3 1", 5, "after the 1 entries"),
        ("1 1 5.0", "0 0 5.0", 4, "a row from 1 to 3"),
        ("3 2 -1.0", "% note\n\n3 4 -1.0", 7, "a column from 1 to 3"),
        ("3 2 -1.0", "3 2.5 -1.0", 5, "whole numbers"),
        ("3 2 -1.0", "3,2,-1.0", 5, "whole numbers"),
        ("3 2 -1.0", "3 2", 5, "ROW COLUMN VALUE, but found '3 2'"),
        ("3 2 -1.0", "3 2 1 4.0", 5, "ROW COLUMN VALUE"),
        ("-1.0", "one", 5, "'3 2 one'"),
    ],
)
def test_a_fault_in_matrix_market_is_named_with_its_line(refusal, tmp_path, right, wrong, line, cause):
    (tmp_path / "m.mtx").write_text(MARKET.replace(right, wrong))
    message = refusal("check sparse", tmp_path / "m.mtx")
    assert f"m.mtx: line {line}" in message
    assert cause in message


@pytest.mark.parametrize("flags", ["--transpose a", "--sparse b --transpose b --prepared"])
def test_a_file_on_either_side_and_by_columns(jitdnn, tmp_path, flags):
    (path := tmp_path / "m.mtx").write_text(MARKET.replace("symmetric", "general").replace("3 3 2", "5 3 2"))
    (result,) = json.loads(jitdnn(f"bench sparse --width 4 --json {flags}", path).out)["results"]
    assert result["problem"] == ("4x5:5x3" if "--sparse b" in flags else "5x3:3x4")
    assert result["mismatch"] is None
