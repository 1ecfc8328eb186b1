"""Every public primitive, and each of its parameters, can be reached from the command line."""

import argparse
import inspect

import pytest

import jitdnn as jd
from jitdnn.cli.batch import runnable_cases
from jitdnn.cli.case import DRIVERS

# Whatever takes `isa=` generates code.
PRIMITIVES = [
    name
    for name in jd.__all__
    if name not in ("jit", "load")
    and inspect.isfunction(function := getattr(jd, name))
    and "isa" in inspect.signature(function).parameters
]
NEEDED_FLAGS = {"cast": "--dtype f16", "eltwise": "--post-ops relu"}
SET_BY_THE_PROBLEM_OR_THE_COMMAND = {"dilation", "out", "post_args", "threads"}


def default_cases(name):
    parser = argparse.ArgumentParser()
    parser.set_defaults(driver=DRIVERS[name], threads=None, problems=[], batch=[])
    DRIVERS[name].add_flags(parser)
    return runnable_cases(parser.parse_args(NEEDED_FLAGS.get(name, "").split()))


def test_every_primitive_has_a_driver():
    assert {"matmul", "softmax"} <= set(PRIMITIVES) <= set(DRIVERS)


@pytest.mark.parametrize("name", PRIMITIVES)
def test_every_parameter_is_an_operand_a_flag_or_part_of_the_problem(name):
    case = default_cases(name)[0]
    keywords = list(inspect.signature(getattr(jd, name)).parameters)[len(case.operands) :]
    reached = {flag.key for flag in case.flags} | set(case.keywords) | SET_BY_THE_PROBLEM_OR_THE_COMMAND
    assert set(keywords) - reached == set()


@pytest.mark.parametrize("name", [name for name in PRIMITIVES if hasattr(jd, name.title().replace("_", ""))])
def test_every_prepared_twin_is_reached(name):
    calls = (case.call(*case.samples()) for case in default_cases(name) if case.constant)
    assert isinstance(next(calls).func, getattr(jd, name.title().replace("_", "")))


@pytest.mark.parametrize("name", DRIVERS)
def test_every_driver_checks_explains_and_dumps(jitdnn, capsysbinary, name):
    case = min(default_cases(name), key=lambda case: case.operations)
    words = f"{name} {case.descriptor} {NEEDED_FLAGS.get(name, '')}"
    assert jitdnn(f"check {words}").out.endswith("1 of 1 passed\n")
    assert "avx2" in jitdnn(f"explain {words} --isa avx2").out
    assert "ret" in jitdnn(f"dump {words} --isa avx2").out
    with pytest.raises(SystemExit, match="0"):
        jitdnn(f"bench {name} --help")
    assert b"A problem is" in capsysbinary.readouterr().out
