"""probe, dump and explain."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.isa.levels import LEVELS
from tests.tools import linux_only, run_python

A, B = np.zeros((24, 40), np.float32), np.zeros((40, 56), np.float32)


def test_dump_has_three_formats_of_the_same_code(jitdnn):
    plan = jd.plan(jd.matmul, A, B, isa="avx2")
    command = "dump matmul 24x40:40x56 --isa AVX2"
    assert jitdnn(command).out.strip() == plan.asm().strip()
    assert bytes.fromhex(jitdnn(command, "--format", "hex").out) == plan.code
    assert jitdnn(command, "--format", "bin").raw == plan.code


@pytest.mark.parametrize(
    ("flags", "operands", "options"),
    [
        ("--types float64", (A.astype(float), B.astype(float)), {}),
        ("--types f32:f64", (A, B.astype(float)), {}),
        ("--dtype f64", (A, B), {"dtype": np.float64}),
        ("--types f32:f32:f64", (A, B), {"dtype": np.float64}),
        ("--transpose a", (np.asfortranarray(A), B), {}),
        ("--transpose b", (A, np.asfortranarray(B)), {}),
        ("--bias", (A, B), {"bias": B[0]}),
        ("--scale -0.5", (A, B), {"scale": -0.5}),
        ("--scale per-column", (A, B), {"scale": B[0]}),
        ("--post-ops add,RELU", (A, B), {"post_ops": ["add", "relu"], "post_args": [A @ B]}),
    ],
)
def test_flags_are_the_librarys_keywords(jitdnn, flags, operands, options):
    code = jitdnn(f"dump matmul 24x40:40x56 --isa avx512 --format bin {flags}").raw
    assert code == jd.plan(jd.matmul, *operands, isa="avx512", **options).code
    assert code != jd.plan(jd.matmul, A, B, isa="avx512").code


def test_either_operand_can_be_constant(jitdnn):
    command = "explain matmul 24x40:40x56 --isa avx2"
    assert (
        jitdnn(command, "--prepared").out.strip() == jd.plan(jd.Matmul(b=B, isa="avx2"), A).explain().strip()
    )
    assert (
        jitdnn(command, "--constant=a").out.strip()
        == jd.plan(jd.Matmul(a=A, isa="avx2"), B).explain().strip()
    )


@pytest.mark.parametrize("level", LEVELS, ids=lambda level: level.name)
def test_any_level_can_be_explained_anywhere(jitdnn, level):
    expected = jd.plan(jd.matmul, A, B, isa=level.name).explain()
    assert jitdnn("explain matmul 24x40:40x56 --isa", level.name).out.strip() == expected.strip()


@linux_only
def test_planning_terabytes_takes_no_memory():
    problem = "500000x500000:500000x500000"
    command = [sys.executable, "-m", "jitdnn", "dump", problem, "--isa=avx2", "--post-ops=add"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert b"vfmadd231ps" in process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    assert usage.ru_maxrss < 1 << 20  # KiB


def test_the_output_file_is_written_only_on_success(jitdnn, refusal, tmp_path):
    path = tmp_path / "kernel.bin"
    path.write_bytes(b"precious")
    refusal("dump matmul 2x3:4x5 -o", path)
    refusal("dump matmul 2x2:2x2 --isa neon -o", path)
    assert "no code" in refusal("dump matmul 2x2:2x2 --isa reference -o", path)
    assert path.read_bytes() == b"precious"
    assert jitdnn("dump matmul 24x40:40x56 --isa avx2 --format bin -o", path).raw == b""
    assert path.read_bytes() == jd.plan(jd.matmul, A, B, isa="avx2").code


def test_an_unwritable_output_file_is_bad_input(refusal, tmp_path):
    assert "missing" in refusal("dump matmul 2x2:2x2 --isa avx2 -o", tmp_path / "missing" / "kernel.s")


def test_a_closed_pipe_is_not_an_error_to_report():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "jitdnn", "explain", "2x2:2x2", "--isa=avx2"]
    with os.fdopen(writer) as pipe:
        result = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (141, b"")


def test_probe_reports_what_the_library_detected(jitdnn):
    report, cpu = json.loads(jitdnn("probe --json").out), jd.cpu()
    assert (report["name"], report["isa"], report["isas"]) == (cpu.name, cpu.isa, list(cpu.isas))
    assert report["features"] == sorted(cpu.features)
    assert report["caches"] == {"l1": cpu.caches.l1, "l2": cpu.caches.l2, "l3": cpu.caches.l3}
    assert report["unavailable"] == cpu.unavailable
    square = np.zeros((1024, 1024))
    assert report["kernels"]["f64"] == jd.plan(jd.matmul, square, square).impl


def test_probes_text_holds_what_its_json_does(jitdnn):
    report, text = json.loads(jitdnn("probe --json").out), jitdnn("probe").out
    for fact in (
        report["name"],
        *report["isas"],
        *report["unavailable"].values(),
        *report["kernels"].values(),
        *(rule["access"] for rule in report["blocks"]),
    ):
        assert fact in text


def test_probe_gives_the_block_rules_and_kernels_of_the_default_level(jitdnn):
    report, half = json.loads(jitdnn("probe --json").out), np.zeros((1024, 1024), np.float16)
    widths = {rule["access"]: rule["max_width"] for rule in report["blocks"]}
    assert widths["vector load"] == (32 if report["isa"].startswith("avx2") else 64)
    assert ("tile load" in widths) == (report["isa"] == "amx")
    relaxed = jd.plan(jd.matmul, half, half, accumulation="relaxed")
    assert report["kernels"]["f16 accumulation=relaxed"] == relaxed.impl


def test_probe_says_why_only_the_reference_runs():
    text = run_python("from jitdnn.cli import main; exit(main(['probe']))", JITDNN_MAX_ISA="reference").stdout
    assert "no: JITDNN_MAX_ISA is reference" in text
    assert "vector load" not in text
