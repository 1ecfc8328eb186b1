"""softmax, layer_norm, pooling and resize."""

import json

import numpy as np
import pytest

import jitdnn as jd

X = np.zeros((2, 5, 12, 12), np.float32)
PROBLEMS = {
    "softmax": "7 3x1000 2x1x33 0x4",
    "layer_norm": "1 999x2 999x3 3x1000 2x5x7:5x7 0x4",
    "max_pool": "ic19ih7kh3ph1 ic3iw9kw4sw2pw2 mb1ic5id4kd2sd2 ic2ih12oh6kh3sh2ph1 "
    "ic2ih10oh2kh2 mb0ic2iw4kw1",
}
PROBLEMS["avg_pool"] = PROBLEMS["max_pool"]


@pytest.mark.parametrize("types", ["f32", "f64", "f16", "bf16", "f16:f32", "f64:f32", "f32:f64", "f32:f16"])
@pytest.mark.parametrize(
    "words",
    [
        "softmax",
        "softmax --axis 0",
        "layer_norm",
        "layer_norm --weight --bias --eps 0.001",
        "max_pool",
        "avg_pool --channels-last --mb 3",
    ],
)
def test_right_results_pass(jitdnn, words, types):
    outcome = jitdnn(f"check {words} --types {types} {PROBLEMS[words.split()[0]]}")
    assert (outcome.status, outcome.err) == (0, ""), outcome.out


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("softmax 2x5x12x12", {}),
        ("softmax 2x5x12x12 --axis 1 --dtype f16", {"axis": 1, "dtype": np.float16}),
        ("layer_norm 2x5x12x12 --weight --eps 0.5", {"weight": X[0, 0, 0], "eps": 0.5}),
        ("layer_norm 2x5x12x12:12x12 --bias", {"weight": X[0, 0], "bias": X[0, 0]}),
        ("max_pool ic5ih12kh3", {"kernel": 3, "stride": 1}),
        ("max_pool ic5ih12oh6kh3sh2ph1", {"kernel": 3, "stride": 2, "padding": 1}),
        (
            "max_pool ic5ih12kh3sh2dh1 --ceil-mode",
            {"kernel": 3, "stride": 2, "dilation": 2, "ceil_mode": True},
        ),
        ("max_pool ic5ih12oh6kh3sh2ph0", {"kernel": 3, "stride": 2, "padding": "same"}),
        ("avg_pool ic12ih5iw12kh1kw2sw2 --channels-last", {"kernel": (1, 2), "channels_last": True}),
    ],
)
def test_problems_and_flags_are_the_librarys_arguments(jitdnn, words, options):
    plan = jd.plan(getattr(jd, words.split()[0]), X, isa="avx2", **options)
    assert jitdnn(f"dump {words} --isa avx2 --format bin").raw == plan.code
    assert jitdnn(f"explain {words} --isa avx2").out.strip() == plan.explain().strip()


@pytest.mark.parametrize("types", ["f32", "u8", "s8:f32"])
@pytest.mark.parametrize("words", ["max_pool ic3ih9kh3dh1", "avg_pool --exclude-pad"])
def test_poolings_options(jitdnn, words, types):
    outcome = jitdnn(f"check {words} --ceil-mode --types {types} ic3ih10kh3sh2ph1 ic2ih8oh4kh3sh2ph0")
    assert (outcome.status, outcome.err) == (0, ""), outcome.out


@pytest.mark.parametrize("types", ["f32", "f64", "bf16", "u8", "u8:f32"])
@pytest.mark.parametrize("flags", ["", "--mode linear", "--mode linear --align-corners --channels-last"])
def test_resize(jitdnn, flags, types):
    outcome = jitdnn(f"check resize {flags} --types {types} 2x3x9x20:14x33 1x5x40:7")
    assert (outcome.status, outcome.err) == (0, ""), outcome.out


@pytest.mark.parametrize(("types", "error"), [("f32", 1e-3), ("f64", 1e-9)])
@pytest.mark.parametrize("name", PROBLEMS)
def test_a_small_error_is_a_mismatch(jitdnn, monkeypatch, name, types, error):
    function, plan = getattr(jd, name), jd.plan

    def spoiled(x, out=None, **options):
        result = function(x, **options)
        return result if out is None else np.multiply(result, 1 + error, out=out)

    monkeypatch.setattr(jd, name, spoiled)
    monkeypatch.setattr(jd, "plan", lambda _, *operands, **options: plan(function, *operands, **options))
    assert jitdnn(f"check {name} --types {types} {PROBLEMS[name].split()[1]}").status == 1


@pytest.mark.parametrize(
    ("words", "rival", "operations"),
    [
        ("softmax 4x50 --axis 0", "numpy", 200),
        ("layer_norm 4x50 --types bf16", "numpy f32", 200),
        ("max_pool ic3ih8kh2sh2 --channels-last", "numpy", 2 * 3 * 8 * 8),
    ],
)
def test_bench(jitdnn, words, rival, operations):
    (result,) = json.loads(jitdnn(f"bench {words} --json --threads 1").out)["results"]
    assert (result["rival"], result["mismatch"]) == (rival, None)
    assert result["gflops"] * result["seconds"] * 1e9 == pytest.approx(operations)


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ("softmax 4x5 --axis 2", "axis"),
        ("softmax 4x5 --axis last", "not an integer"),
        ("softmax 4x5 --types f32:f32:f32", "3 types"),
        ("layer_norm 4x5:4", "weight"),
        ("layer_norm 4x5 --eps -1", "eps"),
        ("max_pool ih8kh2", "needs ic"),
        ("max_pool ic3oc4ih8kh2", "oc"),
        ("avg_pool ic3ih8kh2ph5", "padding"),
        ("avg_pool ic3ih8kh2dh1", "avg_pool has no dilation"),
        ("avg_pool mb9999ic9999id9999kd1", "too large"),
        ("resize 1x1x4", "no new size"),
        ("resize 1x1x4:8 --mode cubic", "mode"),
        ("resize 1x1x4x4:999999", "too large"),
        ("softmax 999999x999999", "too large"),
    ],
)
def test_bad_problems(refusal, words, phrase):
    assert phrase in refusal(f"check {words}")
