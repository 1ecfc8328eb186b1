"""Import, the number of threads, the verbose log and the perf map."""

import os
import re

import pytest

import jitdnn as jd
from jitdnn.runtime import cgroups, threads
from tests.tools import linux_only, run_python

TWO_CALLS = """
import numpy as np, jitdnn as jd
for _ in range(2):
    jd.matmul(np.ones((3, 4)), np.ones((4, 5)))
"""


@linux_only
def test_import_is_silent_and_does_nothing():
    done = run_python(
        """
        import os, pathlib, sys, warnings
        import numpy

        def state():
            mappings = map(str.split, pathlib.Path("/proc/self/maps").read_text().splitlines())
            return os.listdir("/proc/self/task"), [m for m in mappings if "x" in m[1] and len(m) == 5]

        before, written = state(), []
        sys.addaudithook(lambda event, args: event == "open" and args[2] & 3 and written.append(args[0]))
        warnings.simplefilter("error")
        import jitdnn

        assert state() == before and not written
        assert {name for name in sys.modules if name.startswith("jitdnn.")} == {"jitdnn._late"}
        assert not {"ml_dtypes", "scipy", "rich", "torch", "pycparser"} & set(sys.modules)
        jitdnn.matmul(numpy.ones(2, "f4"), numpy.ones(2, "f4"))
        assert not {"ml_dtypes", "scipy", "rich", "torch", "pycparser"} & set(sys.modules)
        """,
        PYTHONDONTWRITEBYTECODE="1",
    )
    assert done.stdout == done.stderr == ""


def test_every_public_name_exists():
    assert all(getattr(jd, name) for name in jd.__all__)
    assert not hasattr(jd, "nonsense")


def test_any_public_name_may_be_the_first_and_is_listed_before_it_is_used():
    run_python("""
        import pickle, sys
        import jitdnn

        assert set(jitdnn.__all__) - set(dir(jitdnn)) == {"bfloat16"}  # which is slow to load
        assert set(jitdnn.__all__) == {*jitdnn._HOMES, "bfloat16"}
        for name in {module: name for name, module in jitdnn._HOMES.items()}.values():
            for module in [each for each in sys.modules if each.startswith("jitdnn")]:
                del sys.modules[module]
            assert pickle.loads(f"cjitdnn\\n{name}\\n.".encode()).__name__ == name
    """)


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.delenv("JITDNN_NUM_THREADS", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    monkeypatch.setattr(cgroups, "cpu_quotas", list)


@pytest.mark.parametrize(
    ("variables", "quotas", "expected"),
    [
        ({}, [], 8),
        ({}, [20, 3], 3),
        ({}, [20], 8),
        ({"OMP_NUM_THREADS": "5,2"}, [3], 5),
        ({"OMP_NUM_THREADS": "5", "JITDNN_NUM_THREADS": " 6 "}, [3], 6),
        ({"JITDNN_NUM_THREADS": "100000"}, [], threads.MAX_THREADS),
    ],
)
@linux_only
def test_which_thread_count_wins(eight_cores, monkeypatch, variables, quotas, expected):
    monkeypatch.setattr(cgroups, "cpu_quotas", lambda: quotas)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert threads.default_threads() == expected


@pytest.mark.parametrize("value", ["0", "-2", "many"])
def test_a_bad_thread_count_is_ignored_aloud(monkeypatch, value):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(threads.system, "cpu_count", lambda: 8)
    monkeypatch.setenv("JITDNN_NUM_THREADS", value)
    with pytest.warns(RuntimeWarning, match="JITDNN_NUM_THREADS"):
        assert threads.default_threads() == 8


def test_the_thread_count_reaches_plans():
    run_python(
        """
        import numpy as np, jitdnn as jd

        a = np.ones((512, 512), "f4")
        dense = jd.Matmul(b=a)
        assert jd.get_num_threads() == jd.cpu().threads == jd.plan(dense, a).threads == 3
        jd.set_num_threads(1)
        assert jd.get_num_threads() == jd.cpu().threads == jd.plan(dense, a).threads == 1
        """,
        JITDNN_NUM_THREADS="3",
    )
    with pytest.raises(ValueError, match="positive"):
        jd.set_num_threads(0)


@pytest.mark.parametrize(
    ("topics", "expected"),
    [("dispatch,create,exec", ["create", "dispatch", "exec", "exec"]), ("CREATE", ["create"]), ("0", [])],
)
def test_the_log_goes_to_stderr_when_nothing_handles_it(topics, expected):
    done = run_python(TWO_CALLS, JITDNN_VERBOSE=topics)
    assert re.findall(r"^jitdnn (\w+): matmul", done.stderr, re.MULTILINE) == expected
    assert done.stdout == ""


def test_the_log_goes_through_logging_when_that_is_set_up():
    set_up = "import logging, sys; logging.basicConfig(stream=sys.stdout, format='%(name)s|%(message)s')"
    done = run_python(set_up + TWO_CALLS, JITDNN_VERBOSE="exec,verbose")
    assert len(re.findall(r"^jitdnn\|exec: .*\(3x4, 4x5, 3x5\).* ms$", done.stdout, re.MULTILINE)) == 2
    assert "verbose ignored" in done.stderr and "exec:" not in done.stderr


@linux_only
def test_the_perf_map_points_at_the_kernel():
    run_python(
        TWO_CALLS
        + """
import ctypes, os
with open(path := f"/tmp/perf-{os.getpid()}.map") as file:
    os.remove(path)
    places = {name: (int(start, 16), int(size, 16)) for start, size, name in map(str.split, file)}
plan = jd.plan(jd.matmul, np.ones((3, 4)), np.ones((4, 5)))
assert ctypes.string_at(*places[f"jitdnn:{plan.impl}"]) == plan.code
""",
        JITDNN_PERF_MAP="1",
    )
