"""Threads, interrupts, memory and long traces."""

import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.graph import executor, program
from tests.jit.checking import check, normal, whole
from tests.stress.test_endurance import PRELUDE
from tests.tools import linux_only, run_python

pytestmark = pytest.mark.skipif(not jd.cpu().isas, reason="generated code does not run here")


def test_many_threads_share_one_function_while_it_is_cleared():
    w = whole(60, 60)

    def function(x):
        return (np.maximum(x @ w, 0) @ w).sum(0)

    compiled = jd.jit(function)

    def work(rows):
        x = whole(rows, 60, low=-1, high=2)
        for turn in range(150):
            assert np.array_equal(compiled(x), function(x))
            if turn == rows % 150:
                compiled.clear()

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(work, [1, 9, 200, 200, 200, 310]))


def test_a_repeated_call_runs_no_python_and_leaks_nothing():
    compiled, x, frames = jd.jit(lambda x, y: np.tanh(x) @ x.T + y), normal(4, 4), []
    several = jd.jit(lambda x, places: [x[places], x.sum()])
    compiled(x, 1.5), several(x, places := np.array([1]))
    sys.setprofile(lambda frame, event, _: frames.append(frame) if event == "call" else None)
    compiled(x, 2.5)
    sys.setprofile(None)
    assert not frames
    references = sys.getrefcount(x), sys.getrefcount(x.dtype)
    tracemalloc.start()
    for _ in range(2000):
        compiled(x, 2.5), several(x, places)
        with pytest.raises(IndexError):
            several(x, places + 9)
    assert tracemalloc.get_traced_memory()[0] < 100_000
    tracemalloc.stop()
    assert (sys.getrefcount(x), sys.getrefcount(x.dtype)) == pytest.approx(references, abs=10)


def test_a_long_program_is_cut_into_parts_with_the_same_result(monkeypatch):
    def function(x):
        return np.sin(x @ x).sum(1)

    wanted = jd.jit(function)(x := normal(300, 300))
    for module in (program, executor):
        monkeypatch.setattr(module, "PART_CYCLES", 100_000)
    compiled = jd.jit(function)
    assert np.array_equal(compiled(x), wanted) and np.array_equal(compiled(x), wanted)
    (traced,) = compiled._traces._known.values()
    assert len(traced.executor.runnable.jobs) > 3


@pytest.mark.parametrize("work", ["x @ x @ x @ x", "np.sin(x[:, None] * x).sum()"])
def test_ctrl_c_stops_a_call_that_would_take_minutes(work):
    snippet = f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
        compiled, x = jd.jit(lambda x: (np.copyto(x[-1, -1:], 2), {work}, x.fill(0))[1]), ones(6000, 6000)
        jd.plan(compiled, x)

        def interrupt():
            while x[-1, -1] != 2:  # which also shows that the call has let go of the GIL
                pass
            signal.raise_signal(signal.SIGINT)

        threading.Thread(target=interrupt).start()
        try:
            compiled(x)
        except KeyboardInterrupt:
            assert x.all()
        else:
            raise AssertionError("it ran to its end")
    """
    run_python("import threading", PRELUDE, snippet)


@linux_only
def test_a_large_arena_is_given_back():
    snippet = """
        compiled, before = jd.jit(lambda x: jd.softmax(x[:, None] * x).sum()), status("VmRSS")
        for length in (8000, 8000, 2000):
            assert abs(compiled(ones(length)) - length) < 1
        assert status("VmRSS") - before < 64 << 20
        held = status("VmRSS")
        compiled.clear()
        assert held - status("VmRSS") > 12 << 20
    """
    run_python(PRELUDE, snippet)


@pytest.mark.parametrize("shape", ["chain", "stack", "writes"])
def test_the_work_of_compiling_grows_in_step_with_the_trace(shape):
    def function(x, count):
        if shape == "stack":
            return np.stack([x * number for number in range(count)]).sum(0)
        for number in range(count):
            if shape == "chain":
                x = np.abs(x - 1)
            else:
                x[number % 8] = x[(number + 1) % 8] + 1
        return x

    def calls(count):
        events = iter(range(10**9))
        sys.setprofile(lambda *_: next(events))
        jd.plan(jd.jit(function), whole(8), count)
        sys.setprofile(None)
        return next(events)

    check(function, whole(8), 3000 if shape == "chain" else 300, exact=True)
    assert calls(1200) < 4.4 * calls(300)
