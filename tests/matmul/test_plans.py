"""`jd.plan`: code for any level, its listing and its explanation."""

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.isa.levels import LEVELS
from tests.matmul.products import ones
from tests.tools import assemble

PROBLEMS = {
    "tails": (ones(13, 19), ones(19, 35), {}),
    "blocked": (ones(200, 5000), ones(5000, 100), {}),
    "one row": (ones(1, 300), ones(300, 900), {}),
    "narrow": (ones(100, 77), ones(77, 3), {}),
    "transposed": (ones(70, 100).T, ones(90, 70).T, {}),
    "stack": (ones(5, 1, 3, 3, dtype=float), ones(4, 3, 3), {}),
    "fused": (ones(9, 9), ones(9, 9), {"bias": ones(9), "scale": 2, "post_ops": ["relu"], "dtype": "u1"}),
}


@pytest.mark.parametrize("level", ["avx2", "avx512", "amx"])
@pytest.mark.parametrize("problem", PROBLEMS)
def test_gnu_as_turns_the_listing_into_the_code(level, problem):
    a, b, options = PROBLEMS[problem]
    for plan in (
        jd.plan(jd.matmul, a, b, isa=level, **options),
        jd.plan(jd.Matmul(b=b, isa=level, **options), a),
    ):
        assert assemble(plan.asm()) == plan.code


@pytest.mark.parametrize("level", LEVELS, ids=lambda level: level.name)
def test_any_level_is_planned_anywhere_and_nothing_runs(level):
    out = ones(20, 20)
    plan = jd.plan(jd.matmul, ones(20, 20), ones(20, 20), out=out, isa=level.name.upper())
    assert plan.isa == level.name
    assert ("zmm" in plan.asm()) == level.evex
    assert plan.explain().startswith(plan.impl)
    assert (out == 1).all()


def test_onednns_names_work():
    assert jd.plan(jd.matmul, ones(2), ones(2), isa="AVX512_CORE").isa == "avx512"


def test_explain_names_the_argument_that_would_be_faster():
    a, b = ones(512, 512), ones(512, 512)
    assert "Matmul(b=b)" in jd.plan(jd.matmul, a, b, isa="avx2").explain()
    assert "Matmul(b=b)" not in jd.plan(jd.Matmul(b=b, isa="avx2"), a).explain()


def test_the_reference_has_no_code():
    plan = jd.plan(jd.matmul, ones(2), ones(2), isa="reference")
    assert (plan.impl, plan.isa, plan.code) == ("reference", "reference", b"")


def test_an_overlapping_out_is_planned_as_it_runs():
    a = ones(30, 30)
    assert jd.plan(jd.matmul, a, a, out=a[::-1]).code == jd.plan(jd.matmul, a, a).code


def test_only_primitives_are_planned():
    with pytest.raises(TypeError, match="jitdnn function"):
        jd.plan(np.matmul, ones(2), ones(2))


@pytest.mark.parametrize("level", ["avx2", "avx512", "amx"])
@pytest.mark.parametrize("queries", [1, 7])
def test_growing_keys_share_a_few_kernels(level, queries, fresh_plans):
    query, keys = np.ones((4, queries, 64), np.float32), np.ones((4, 400, 64), np.float32)
    for length in range(1, 401):
        scores = np.ones((4, queries, length), np.float32)
        jd.plan(jd.matmul, query, keys[:, :length].swapaxes(1, 2), isa=level)
        jd.plan(jd.softmax, scores, isa=level)
        jd.plan(jd.matmul, scores, keys[:, :length], isa=level)
    assert jd.cache_info().misses <= 30
