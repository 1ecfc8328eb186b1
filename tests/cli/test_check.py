import numpy as np
import pytest

import jitdnn as jd
from jitdnn.cli.arrays import Tolerance, mismatch, poisoned_like
from tests.tools import linux_only

PROBLEMS = "1x1:1x1 13x67:67x35 2x1x9x20:1x3x20x17 4x0:0x4 0x4:4x4"


@pytest.fixture
def spoil(monkeypatch):
    """Makes generated code seem to compute `wrong(a, b, out)`, and leaves the reference alone."""
    matmul, plan = jd.matmul, jd.plan

    def install(wrong):
        def spoiled(a, b, *, out=None, **options):
            return matmul(a, b, **options) if out is None else wrong(a, b, out)

        monkeypatch.setattr(jd, "matmul", spoiled)
        monkeypatch.setattr(jd, "plan", lambda _, *operands, **options: plan(matmul, *operands, **options))

    return install


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--types f64",
        "--types f32:f64 --dtype f32",
        "--prepared --bias --scale 0.3 --post-ops mul,add,relu",
        "--constant a --scale per-column",
        "--transpose ab --threads 1",
        "--fpmath any --accumulation relaxed",
        "--types f16 --accumulation relaxed --bias --post-ops gelu",
        "--types bf16 --prepared --post-ops add,clip:0:6",
        "--types f16:bf16 --transpose b",
        "--types u8:s8 --zero-point 3 --bias --post-ops add,relu",
        "--types s8:s8:u8 --prepared --scale 0.001 --post-ops linear:0.5:3",
        "--isa reference",
    ],
)
def test_right_results_pass(jitdnn, flags):
    outcome = jitdnn(f"check matmul {flags} {PROBLEMS}")
    assert (outcome.status, outcome.err) == (0, "")
    assert outcome.out.endswith("5 of 5 passed\n")


def test_without_problems_the_default_set_is_checked(jitdnn):
    outcome = jitdnn("check")
    assert outcome.status == 0
    assert "128x768:768x3072 f32 const b" in outcome.out


def test_one_term_lost_from_a_long_sum_is_a_mismatch(jitdnn, spoil):
    spoil(lambda a, b, out: np.matmul(a[:, :-1], b[:-1], out=out))
    outcome = jitdnn("check matmul 4x200000:200000x4 4x0:0x4")
    assert outcome.status == 1
    assert outcome.out.startswith("FAILED  4x200000:200000x4")
    assert outcome.out.endswith("1 of 2 passed\n")


def test_summing_in_another_order_is_not_a_mismatch(jitdnn, spoil):
    spoil(lambda a, b, out: np.copyto(out, np.cumsum(a[:, ::-1, None] * b[::-1], axis=1)[:, -1]))
    assert jitdnn("check matmul 4x200000:200000x4 9x33:33x9").status == 0


def test_float64_summed_in_float32_is_a_mismatch(jitdnn, spoil):
    spoil(lambda a, b, out: np.copyto(out, a.astype(np.float32) @ b.astype(np.float32)))
    assert jitdnn("check matmul 8x64:64x8 --types f64").status == 1


def test_a_skipped_post_op_is_a_mismatch(jitdnn, spoil):
    spoil(lambda a, b, out: np.matmul(a, b, out=out))
    assert jitdnn("check matmul 8x64:64x8 --post-ops relu").status == 1


def test_an_unwritten_result_is_a_mismatch_even_if_it_should_be_zero(jitdnn, spoil):
    spoil(lambda a, b, out: None)
    assert "16 of 16 values differ; [0, 0] is nan, not 0.0" in jitdnn("check matmul 4x0:0x4").out


def test_the_first_mismatch_is_located_in_a_large_array():
    expected = np.zeros((3, 300_000), np.float32)
    result = expected + 0.25
    result[1, 7] = result[2, -1] = 1
    assert mismatch(result, expected, Tolerance(0.5)) == "2 of 900000 values differ; [1, 7] is 1.0, not 0.0"


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32])
def test_poison_is_wrong_for_every_integer(dtype):
    expected = np.arange(256).astype(dtype)
    assert mismatch(poisoned_like(expected), expected, Tolerance(1)).startswith("256 of 256")


@linux_only
def test_a_containers_memory_limit_counts(jitdnn, refusal, monkeypatch, tmp_path):
    membership, limit = tmp_path / "proc/self/cgroup", tmp_path / "sys/fs/cgroup/service/memory.max"
    for path in (membership, limit):
        path.parent.mkdir(parents=True)
    membership.write_text("0::/service/job\n")
    membership.with_name("mountinfo").write_text("30 22 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n")
    monkeypatch.setattr("jitdnn.runtime.cgroups._ROOT", tmp_path)
    limit.write_text("max\n")
    assert jitdnn("check matmul 300x300:300x300").status == 0
    limit.write_text(f"{1 << 20}\n")
    assert "too large" in refusal("check matmul 300x300:300x300")
