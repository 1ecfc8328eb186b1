"""The parts of bench/ that need neither oneDNN nor matplotlib."""

from types import SimpleNamespace

import numpy as np
import pytest
from cffi import FFI

import jitdnn as jd
from bench import inner_loops, many_cores, report
from bench.native import native_loop
from bench.suite import Contestant, Row, Suite, WrongResultError, measure
from bench.suites.matmul import OneCall

SUITE = Suite("demo", "A demo", "Nothing is packed.", [])


def test_only_the_suites_own_part_of_the_page_is_rewritten(tmp_path):
    page = tmp_path / "performance.md"
    template = (
        "intro\n<!-- bench demo -->\n{}<!-- end demo -->\n<!-- bench demo-2 -->\nkept\n<!-- end demo-2 -->\n"
    )
    page.write_text(template.format("old\n"))
    report.rewrite(page, SUITE, "new \\1\n")
    assert page.read_text() == template.format("new \\1\n")


def test_a_new_suite_gains_one_section(tmp_path):
    page = tmp_path / "performance.md"
    for text in ("first\n", "second\n"):
        report.rewrite(page, SUITE, text)
    assert (
        page.read_text() == "# Performance\n\n## A demo\n\n<!-- bench demo -->\nsecond\n<!-- end demo -->\n"
    )


def test_a_lost_marker_costs_no_prose(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text("<!-- bench demo -->\nprose\n")
    with pytest.raises(ValueError, match="end demo"):
        report.rewrite(page, SUITE, "new\n")
    assert page.read_text() == "<!-- bench demo -->\nprose\n"


def test_the_table_shows_losses_gaps_and_means():
    rows = [
        Row("small", {"jitdnn": 8.0, "rival": 1.0}, ["rival 2.0"]),
        Row("large", {"jitdnn": 100.0, "rival": 200.0}, []),
        Row("odd", {"jitdnn": 5.0}, []),
    ]
    text = report.section(SUITE, {1: rows})
    assert "| large | 100 | 200 (0.50x) |\n| odd | 5.0 | - |\n| **geometric mean** |  | **2.00x** |" in text
    assert "rival 2.0" in " ".join(text.split())


def test_a_suite_keeps_one_line_in_the_summary(tmp_path):
    page, other = tmp_path / "performance.md", Suite("other", "Another", "", [])
    rows = [Row("a", {"jitdnn": 8.0, "x": 1.0, "y": 2.0}, []), Row("b", {"jitdnn": 1.0, "x": 1.0}, [])]
    for suite, results in ((SUITE, {1: rows[:1]}), (other, {2: rows}), (SUITE, {1: rows})):
        report.rewrite_line(page, suite, results)
    lines = [line.rsplit("|", 2)[0] for line in page.read_text().splitlines() if "`" in line]
    assert lines == [
        "| `demo` | A demo | x, y | 2.00x (1.00x) | - ",
        "| `other` | Another | x, y | - | 2.00x (1.00x) ",
    ]


def test_the_estimates_find_the_shares_and_the_inner_loop():
    ones = np.ones((96, 96), np.float32)
    assert (
        inner_loops.busiest_loop(jd.plan(jd.matmul, ones, ones, isa="avx2").asm()).count("vfmadd231ps") >= 24
    )
    if jd.cpu().isas:
        plan = jd.plan(jd.jit(lambda x: x @ ones, threads=4), ones)
        assert [len(shares) for shares in many_cores._launches(plan)] == [plan.threads] != [1]


def test_a_contestant_that_writes_nothing_is_caught():
    expected = np.ones(4)
    idle = Contestant("idle", "", lambda count: None, np.ones(4, np.float32))
    with pytest.raises(WrongResultError, match="idle is wrong on tiny"):
        measure(SimpleNamespace(label="tiny", work=1, prepare=lambda: (expected, [idle])))


def test_right_contestants_get_a_rate():
    assert list(measure(OneCall((2, 3, 4), (2, 4, 5), transposed="ab")).rates) == ["jitdnn", "numpy"]


@pytest.mark.skipif(not jd.cpu().isas, reason="generated code does not run here")
def test_the_native_loop_makes_every_call_with_its_arguments():
    ffi, calls = FFI(), []
    function = ffi.callback("void(long, long, long, long)", lambda *words: calls.append(words))
    native_loop(int(ffi.cast("uintptr_t", function)), [1, 2, 3, 1 << 40])(3)
    assert calls == [(1, 2, 3, 1 << 40)] * 3
