"""The command line, on a model."""

import json

import numpy as np
import onnx
import pytest

from jitdnn.reference import expr as reference
from tests.jit.checking import normal
from tests.onnx.building import Graph

NAME = 'a "name"\n.byte 0xcc # [bold red]\x1b[2J'
QUOTED = repr(NAME)


@pytest.fixture
def path(tmp_path):
    g = Graph()
    product = g.MatMul(g.input(normal(1, 16), ["rows", 16], "x"), normal(16, 24), name=NAME)
    onnx.save(g.model(g.Softmax(g.Tanh(g.Relu(product), name="squash"))), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_explain_lists_the_nodes_of_each_step_as_text(jitdnn, path):
    outcome = jitdnn("explain --shape x=5x16 --isa avx2", path)
    assert outcome.out.startswith("model: 2 steps for avx2") and "5x16:16x24" in outcome.out
    assert f"| MatMul {QUOTED}\n" in outcome.out and "| Tanh 'squash'\n" in outcome.out


def test_dump_holds_no_name_as_code(jitdnn, path):
    listing = jitdnn("dump --isa avx512", path).out
    assert "vfmadd231ps zmm" in listing
    assert "\x1b" not in listing and "\n.byte 0xcc" not in listing


def test_bench_races_onnx_runtime(jitdnn, path):
    report = json.loads(jitdnn("bench --shape x=5x16 --profile --json --threads 1", path).out)
    (result,) = report["results"]
    assert (result["shapes"], result["rival"]) == ({"x": [5, 16]}, "ONNX Runtime")
    assert result["speedup"] == result["rival_seconds"] / result["seconds"]
    assert result["difference"] < 1e-5
    assert f"MatMul {QUOTED}" in [step["node"] for step in result["profile"]]
    assert (seconds := [step["seconds"] for step in result["profile"]]) == sorted(seconds, reverse=True)


def test_a_profile_shows_names_as_text(jitdnn, path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    table = jitdnn("bench --profile", path).out
    assert "of limit" in table and QUOTED in table and "\x1b" not in table


def test_check_names_the_first_node_that_differs(jitdnn, path, monkeypatch):
    outcome = jitdnn("check", path)
    assert outcome.status == 0 and "all 4 nodes agree" in outcome.out
    monkeypatch.setitem(reference._FUNCTIONS, "tanh", np.arctan)
    outcome = jitdnn("check", path)
    assert outcome.status == 1 and "after 2 that agree, Tanh 'squash': a relative error" in outcome.out


def test_inputs_come_from_a_file(jitdnn, path):
    np.savez(inputs := path.with_suffix(".npz"), x=normal(7, 16))
    assert "'x' 7x16" in jitdnn("check", path, "--inputs", inputs).out


def test_a_wrong_file_of_inputs_says_how_to_write_one(refusal, path):
    np.save(plain := path.with_suffix(".npy"), normal(7, 16))
    assert "np.savez" in refusal("check", path, "--inputs", plain)
    np.savez(inputs := path.with_suffix(".npz"), x=normal(7, 16))
    whole = inputs.read_bytes()
    for content in (b"", b"text", whole[:100], whole[:300] + bytes(8) + whole[308:]):
        inputs.write_bytes(content)
        assert "np.savez" in refusal("check", path, "--inputs", inputs)


def test_bad_input_gets_one_line(refusal, path):
    assert "name a command" in refusal("", path)
    assert "no input 'y'" in refusal("explain --shape y=1x16", path)
    assert "['rows', 16]" in refusal("bench --shape x=2x15", path)
    path.write_bytes(path.read_bytes()[:100])
    assert "damaged" in refusal("check", path)
    assert "none.onnx" in refusal("dump", path.with_name("none.onnx"))
