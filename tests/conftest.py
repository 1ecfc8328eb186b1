"""Fixtures that run a test on each CPU level: natively where the host has it, and otherwise on Bochs.

    def test_something(isa):                 # every generated level
        jd.matmul(a, b, isa=isa)

    def test_something(width_isa):           # avx2 and avx512, for code that differs only by vector width

    @on_levels("avx2", "avx512_fp16")        # from tests.levels: just these
    def test_something(isa, emulated):       # `emulated` says that large problems will be slow

`-m "not emulated"` leaves Bochs out. `JITDNN_MAX_ISA=avx2` sends every higher level to it.
`--cases N` runs at most N cases of each test.
"""

import os
import random

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import jitdnn as jd
from jitdnn.graph import executor
from jitdnn.isa.levels import LEVELS, level_named
from jitdnn.kernels.target import Target
from jitdnn.ops import run, strassen
from jitdnn.ops.machine import machine
from jitdnn.ops.op import SHARED
from jitdnn.runtime import entry
from jitdnn.runtime.memory import SCRATCH_BYTES, SHARED_BYTES
from tests.emulator.guest import Guest
from tests.levels import NATIVE, level_parameters

os.environ["JITDNN_CACHE_DIR"] = ""  # the user's own is never touched, and generators can be patched

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--cases", type=int, help="run at most so many cases of each test, drawn by its name")


@pytest.hookimpl(trylast=True)  # after -m and -k
def pytest_collection_modifyitems(config, items):
    if most := config.getoption("cases"):
        tests, drawn = {}, set()
        for item in items:
            tests.setdefault(item.nodeid.partition("[")[0], []).append(item)
        for name, cases in tests.items():
            drawn.update(random.Random(name).sample(cases, min(most, len(cases))))
        config.hook.pytest_deselected(items=[item for item in items if item not in drawn])
        items[:] = [item for item in items if item in drawn]


def pytest_generate_tests(metafunc):
    """`isa` and `width_isa` are parametrised here, unless the test does that itself."""
    own = set()
    for mark in metafunc.definition.iter_markers("parametrize"):
        names = mark.args[0]
        own.update(names.replace(",", " ").split() if isinstance(names, str) else names)
    chosen = metafunc.definition.get_closest_marker("levels")
    every = chosen.args if chosen else [level.name for level in LEVELS]
    for fixture, names in (("isa", every), ("width_isa", ["avx2", "avx512"])):
        if fixture in metafunc.fixturenames and fixture not in own:
            metafunc.parametrize(fixture, level_parameters(names), indirect=True)


@pytest.fixture(scope="session")
def guest():
    """The emulator itself, for code that is not a plan: `guest.run(code, buffers, tasks)`."""
    emulator = Guest()
    yield emulator
    emulator.close()


@pytest.fixture
def make_runnable(guest, monkeypatch):
    """A function that makes the named level run for the rest of the test, and returns the name."""
    here, launch = machine(), run.launch

    def launch_anywhere(plan, buffers):
        if plan.isa in NATIVE:
            return launch(plan, buffers)
        named, reachable = dict(zip(plan._names, buffers, strict=False)), buffers[len(plan._names) :]
        named[SHARED] = np.empty(2 * SHARED_BYTES, np.uint8)  # with the start of `LARGE_SHARED`
        for kernel, (_, shares, names, _) in zip(plan._kernels, plan._launches, strict=True):
            tasks = [task for share in shares for task in share]
            guest.run(kernel.code, [*(named[name] for name in names), *reachable], tasks)

    def enable(name):
        level = level_named(name)
        if level in here.obstacles:
            others = {other: reason for other, reason in here.obstacles.items() if other != level}
            monkeypatch.setattr(here, "obstacles", others)
            monkeypatch.setattr(here, "levels", [other for other in LEVELS if other not in others])
            monkeypatch.setattr(run, "launch", launch_anywhere)
            monkeypatch.setattr(strassen, "LARGE_SHARED", range(SHARED_BYTES, 2 * SHARED_BYTES))
            monkeypatch.setattr(executor, "_runs_as_jobs", lambda _: False)
            monkeypatch.setattr(entry.Routes, "add", lambda *_: None)  # a route would run on the host
        return name

    return enable


@pytest.fixture
def isa(request, make_runnable):
    return make_runnable(request.param)


@pytest.fixture
def width_isa(request, make_runnable):
    return make_runnable(request.param)


@pytest.fixture
def emulated(request):
    """Whether this test's level runs on Bochs."""
    return request.node.get_closest_marker("emulated") is not None


@pytest.fixture
def fresh_plans():
    """Plans are not keyed by the machine, so a test that changes it needs this."""
    jd.cache_clear()
    yield
    jd.cache_clear()


@pytest.fixture
def small_caches(monkeypatch, fresh_plans):
    """The least that are planned for, so that a problem small enough for Bochs is cut into blocks."""
    monkeypatch.setattr(machine(), "target", lambda level: Target(level, 16 << 10, 256 << 10, SCRATCH_BYTES))


@pytest.fixture
def rng():
    return np.random.default_rng(0)
