import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jitdnn as jd
from jitdnn.cli.drivers.matmul import MatmulCase
from jitdnn.cli.flags import Parser, dtype_named
from jitdnn.isa.types import TYPES


def matmul_case(text, *words):
    parser = Parser()
    parser.set_defaults(threads=None)
    MatmulCase.add_flags(parser)
    return MatmulCase(text, parser.parse_args(words))


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("", "name a command"),
        ("frobnicate", "frobnicate"),
        ("probe 2x2:2x2", "2x2:2x2"),
        ("dump matmul", "PROBLEM"),
        ("dump matmol 2x2:2x2", "unknown primitive 'matmol'"),
        ("explain matmul 128x768", "MxK:KxN"),
        ("explain matmul 4:4", "MxK:KxN"),
        ("explain matmul 2x-3:3x4", "MxK:KxN"),
        ("explain matmul 2x3:4x5", "3 columns but b has 4 rows"),
        ("explain matmul 2x2x3:3x4", "3 axes and b has 2"),
        ("explain matmul 2x2x3:5x3x4", "2 and 5 do not broadcast"),
        ("explain matmul 2x3:3x4:4x2", "shape is 2x4"),
        ("explain matmul 99999999999x99999999999:99999999999x1", "address space"),
        ("explain matmul 1x9999999:9999999x999999 --prepared", "too large"),
        ("explain matmul 2x2:2x2 --types f24", "unknown type 'f24'"),
        ("explain matmul 2x2:2x2 --types f32:f32:f32:f32", "more than three"),
        ("explain matmul 2x2:2x2 --types s8:f32", "int8"),
        ("explain matmul 2x2:2x2 --types f32:f32:f32 --dtype f64", "different result types"),
        ("explain matmul 2x2:2x2 --isa neon", "unknown isa 'neon'"),
        ("explain matmul 2x2:2x2 --fpmath sloppy", "sloppy"),
        ("explain matmul 2x2:2x2 --accumulation sloppy", "sloppy"),
        ("explain matmul 2x2:2x2 --zero-point 3", "zero_point"),
        ("explain matmul 2x2:2x2 --post-ops clip:0:six", "'six' is not a number"),
        ("explain matmul 2x2:2x2 --scale big", "'big' is not a number"),
        ("bench --threads 0", "positive integer"),
        ("bench matmul 1000000x1000000:1000000x1000000", "too large"),
        ("check matmul 1000000x1:1x1000000", "too large"),
        ("check matmul --batch /", "cannot read"),
    ],
)
def test_bad_input_is_one_line_that_names_the_fault(refusal, words, reason):
    assert reason in refusal(words)


def test_running_a_level_that_the_cpu_lacks_is_bad_input(refusal):
    if not jd.cpu().unavailable:
        pytest.skip("every level runs here")
    level = next(iter(jd.cpu().unavailable))
    assert level in refusal("check matmul 2x2:2x2 --isa", level)
    assert level in refusal("bench matmul 2x2:2x2 --isa", level)


@pytest.mark.parametrize("element", TYPES, ids=str)
def test_every_type_has_two_names(element):
    assert dtype_named(element.name.upper()).name == element.numpy_name
    assert dtype_named(element.numpy_name).itemsize == element.size


def test_operations_count_the_broadcast_batch():
    assert matmul_case("7x1x2x3:1x5x3x4").operations == 2 * 7 * 5 * 2 * 3 * 4


@given(st.text('0123456789x:_n"-X \u0663', max_size=20) | st.text(max_size=20))
def test_any_text_is_a_problem_or_a_value_error(text):
    try:
        case = matmul_case(text)
    except ValueError:
        return
    assert matmul_case(case.descriptor).operations == case.operations


@pytest.mark.parametrize("command", ["", "probe", "dump", "explain", "bench", "check"])
def test_help(jitdnn, capsysbinary, command):
    with pytest.raises(SystemExit, match="0"):
        jitdnn(f"{command} --help")
    assert f"usage: jitdnn {command}".encode() in capsysbinary.readouterr().out


def test_python_m_gives_the_exit_status():
    result = subprocess.run([sys.executable, "-m", "jitdnn", "dump", "2x"], capture_output=True, text=True)
    assert result.returncode == 2
    assert result.stderr.startswith("jitdnn: '2x' is not")


def test_explain_loads_neither_rich_nor_ml_dtypes():
    program = "import sys, jitdnn.cli; jitdnn.cli.main(['explain', '2x2:2x2']); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()[-1].split()
    assert "jitdnn.cli" in modules
    assert not {"rich", "ml_dtypes"} & set(modules)
