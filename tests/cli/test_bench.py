import contextlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.cli import timing
from jitdnn.cli.case import Trial
from jitdnn.cli.commands import bench
from jitdnn.cli.display import duration
from tests.tools import linux_only


def test_json_has_figures_that_agree_with_each_other(jitdnn):
    outcome = jitdnn("bench matmul 32x48:48x64_nfirst --json --threads 1")
    assert (outcome.status, outcome.err) == (0, "")
    report = json.loads(outcome.out)
    (result,) = report["results"]
    plan = jd.plan(jd.matmul, np.zeros((32, 48), np.float32), np.zeros((48, 64), np.float32), threads=1)
    assert (report["threads"], result["threads"], result["kernel"]) == (1, 1, plan.impl)
    assert (result["problem"], result["name"], result["mismatch"]) == ("32x48:48x64", "first", None)
    assert result["gflops"] == pytest.approx(2 * 32 * 48 * 64 / result["seconds"] / 1e9)
    assert result["speedup"] == pytest.approx(result["rival_seconds"] / result["seconds"])
    assert (result["peak_share"] is None) == (plan.isa == "reference")


def test_names_stay_plain_text_in_the_table(jitdnn):
    name = "[/bold] [red]layer :cat: " + "long" * 30
    outcome = jitdnn("bench --isa reference", f'2x2:2x2n"{name}"')
    assert outcome.status == 0
    assert f"2x2:2x2 {name} isa=reference" in outcome.out
    assert "\x1b" not in outcome.out


def test_a_wrong_result_fails_and_is_not_timed(jitdnn, monkeypatch):
    monkeypatch.setattr(bench, "fresh_process", lambda threads: ThreadPoolExecutor(1))
    monkeypatch.setattr(Trial, "mismatch", lambda trial: "3 of 4 values differ")
    outcome = jitdnn("bench 2x2:2x2")
    assert outcome.status == 1
    assert "FAILED  2x2:2x2 f32: 3 of 4 values differ" in outcome.out
    assert "All results match" not in outcome.out
    assert json.loads(jitdnn("bench 2x2:2x2 --json").out)["results"][0]["seconds"] is None


@linux_only
def test_a_terminal_gets_a_progress_bar_that_stays_out_of_the_json():
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "jitdnn", "bench", "2x2:2x2", "--json"]
    output = subprocess.check_output(command, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as reader, contextlib.suppress(OSError):  # EIO marks the end
        while chunk := reader.read(4096):
            shown += chunk
    assert b"Timing" in shown
    assert len(json.loads(output)["results"]) == 1


def test_numpy_gets_the_same_threads_whatever_the_environment_says(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "7")
    with timing.fresh_process(1) as process:
        assert process.submit(os.getenv, "OPENBLAS_NUM_THREADS").result() == "1"
        assert process.submit(jd.get_num_threads).result() == 1
    assert os.environ["OPENBLAS_NUM_THREADS"] == "7"


def test_a_contestant_starts_only_when_the_last_ones_threads_have_stopped(monkeypatch):
    clock = SimpleNamespace(now=0.0, used=0.0, spinner=None, spinning_until=0.0)
    turns = []

    def sleep(seconds):
        clock.used += min(seconds, max(clock.spinning_until - clock.now, 0))
        clock.now += seconds

    def contestant(seconds):
        def loop(count):
            if clock.spinner is not loop:
                assert clock.now >= clock.spinning_until
                turns.append(seconds)
            clock.now += count * seconds
            clock.spinner, clock.spinning_until = loop, clock.now + 0.2

        return loop

    fake = SimpleNamespace(sleep=sleep, perf_counter=lambda: clock.now, process_time=lambda: clock.used)
    monkeypatch.setattr(timing, "time", fake)
    assert timing.race([contestant(1e-6), contestant(3.0)]) == pytest.approx([1e-6, 3.0])
    assert turns == [1e-6, 3.0] * timing.ROUNDS


@pytest.mark.parametrize(
    ("seconds", "text"), [(4.2e-8, "42 ns"), (999.7e-9, "1 us"), (0.01234, "12.3 ms"), (1234.5, "1234.50 s")]
)
def test_durations_take_a_fitting_unit(seconds, text):
    assert duration(seconds) == text
