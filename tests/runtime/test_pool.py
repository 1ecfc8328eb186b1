"""The native threads. Whatever could hang or kill the process runs in a new one."""

import ctypes.util
import importlib.util
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.runtime.native import address_of
from jitdnn.runtime.pool import Job, Step, pool
from tests.matmul.products import integers, product
from tests.runtime.kernels import adder, counter, successor
from tests.tools import CHECKOUT, linux_only, require, run_python

PRELUDE = """
import faulthandler, os, signal, threading, time
import numpy as np, jitdnn as jd

faulthandler.dump_traceback_later(300, exit=True)
ones = np.ones((256, 256), np.float32)

def multiply(threads=2):
    assert (jd.matmul(ones, ones, threads=threads) == 256).all()

def thread_ids():
    return set(os.listdir("/proc/self/task"))

def fork(child):
    if (pid := os.fork()) == 0:
        signal.alarm(120)
        try:
            child()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0
"""


def run(snippet):
    return run_python(PRELUDE, snippet)


@pytest.mark.parametrize("sizes", [[3], [1, 1], [40, 1, 1], [0, 2, 0, 5], [2] * 64], ids=len)
def test_every_task_runs_exactly_once(sizes):
    counts, numbers = np.zeros(sum(sizes), np.int64), iter(range(sum(sizes)))
    shares = [[[next(numbers)] for _ in range(size)] for size in sizes]
    job = Job([Step(counter(), shares, [(0, 0)])])
    for repeat in range(1, 100):
        pool().run(job, [address_of(counts)])
        assert (counts == repeat).all()


@pytest.mark.parametrize("steps", [0, 1, 3000])
def test_each_step_sees_all_that_the_one_before_wrote(steps):
    kernel, rows, job = successor(), np.zeros((steps + 1, 6), np.int64), []
    for step in range(steps):
        tasks, threads = [[5 - column, column] for column in range(6)], 1 + step % 3
        buffers = [(1, 48 * step), (0, 48 * (step + 1 - steps))]
        job += [Step(kernel, [tasks[first::threads] for first in range(threads)], buffers)]
        job += [Step(kernel, [[]] * (step % 3), [])]
    job = Job(job)
    for start in range(5):
        rows[0] = start
        pool().run(job, [address_of(rows[-1]), address_of(rows)])
        assert (start + np.arange(steps + 1) == rows.T).all()


def test_a_step_with_more_buffers_than_the_call():
    values, total = np.arange(100_000), np.zeros(1, np.int64)
    buffers = [*((1, 8 * index) for index in range(len(values))), (0, 0)]
    pool().run(Job([Step(adder(), [[[len(values)]]], buffers)]), [address_of(total), address_of(values)])
    assert total == values.sum()


def test_concurrent_jobs_of_many_steps():
    kernel = counter()

    def work(threads):
        counts = np.zeros((50, threads), np.int64)
        shares = [[[thread]] for thread in range(threads)]
        job = Job([Step(kernel, shares, [(0, 8 * threads * step)]) for step in range(50)])
        for _ in range(100):
            pool().run(job, [address_of(counts)])
        return (counts == 100).all()

    with ThreadPoolExecutor(3) as executor:
        assert all(executor.map(work, [2, 3, 4]))


AFFINITY = """
EVERY = os.sched_getaffinity(0)
FIRST, LAST = {min(EVERY)}, {max(EVERY)}

def workers_cpus():
    before = thread_ids()
    multiply()
    (worker,) = thread_ids() - before
    return os.sched_getaffinity(int(worker))

def expect(cpus):
    from jitdnn.runtime import cgroups

    assert jd.get_num_threads() == min([len(cpus), *cgroups.cpu_quotas()])
    assert workers_cpus() == cpus
"""

needs_two_cpus = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs Linux and two CPUs"
)


@needs_two_cpus
def test_workers_do_not_inherit_the_cpu_of_a_pinned_caller():
    snippet = """
        from concurrent.futures import ThreadPoolExecutor

        pinned = ThreadPoolExecutor(1, initializer=os.sched_setaffinity, initargs=(0, LAST))
        pinned.submit(expect, EVERY).result()
        assert pinned.submit(os.sched_getaffinity, 0).result() == LAST
    """
    run_python(PRELUDE, AFFINITY, snippet)


@needs_two_cpus
def test_a_process_that_confines_itself_is_obeyed_whatever_threads_it_had():
    snippet = """
        def child():
            os.sched_setaffinity(0, FIRST)
            assert workers_cpus() == FIRST

        threading.Thread(target=time.sleep, args=[600], daemon=True).start()
        os.sched_setaffinity(0, LAST)
        expect(LAST)
        fork(child)
    """
    run_python(PRELUDE, AFFINITY, snippet)


@needs_two_cpus
@pytest.mark.parametrize("library", ["gomp", "torch"])
@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [("EVERY", "FIRST", "EVERY"), ("LAST", "LAST", "LAST"), ("EVERY", "LAST", "LAST")],
    ids=["free", "confined before", "confined after"],
)
def test_openmp_binds_the_main_thread(library, before, after, expected):
    if library == "gomp":
        require(path := ctypes.util.find_library("gomp"), "libgomp")
    elif not importlib.util.find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    snippet = f"""
        import ctypes

        os.sched_setaffinity(0, {before})
        {f"ctypes.CDLL({path!r})" if library == "gomp" else "import torch"}
        assert os.sched_getaffinity(0) == {{min({before})}}
        os.sched_setaffinity(0, {after})
        expect({expected})
    """
    run_python(PRELUDE, AFFINITY, snippet, OMP_PROC_BIND="true")


@linux_only
def test_workers_block_every_signal_but_faults():
    run("""
        faults = {signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP, signal.SIGSYS}
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGBUS])
        before = thread_ids()
        multiply()
        (worker,) = thread_ids() - before
        while "(sleeping)" not in (status := open(f"/proc/self/task/{worker}/status").read()):
            time.sleep(0.01)
        mask = int(status.split("SigBlk:")[1].split()[0], 16)
        heard = {number for number in signal.valid_signals() if not mask >> number - 1 & 1}
        assert heard == faults | {signal.SIGKILL, signal.SIGSTOP}
        assert signal.pthread_sigmask(signal.SIG_BLOCK, []) == {signal.SIGBUS}
    """)


@linux_only
def test_faulthandler_reports_a_fault_in_a_worker():
    source = """if True:
        import resource, numpy as np
        from jitdnn.runtime.pool import Job, Step, pool
        from tests.runtime.kernels import waiter

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        flags = np.zeros(2, np.int64)  # the caller waits for ever, so only the worker can read address 8
        pool().run(Job([Step(waiter(), [[[0]], [[8]]], [(0, 0)])]), [flags.ctypes.data])
    """
    command = [sys.executable, "-X", "faulthandler", "-c", source]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, timeout=600, check=False)
    assert "Fatal Python error: Segmentation fault" in done.stderr


@linux_only
def test_workers_start_when_needed_do_work_and_then_sleep():
    run("""
        def ticks(thread):  # nanoseconds on a CPU
            return time.clock_gettime_ns(~int(thread) << 3 | 6)

        before = thread_ids()
        multiply(threads=1)
        jd.matmul(ones[:8, :8], ones[:8, :8], threads=2)
        assert thread_ids() == before
        multiply(), multiply()
        (worker,) = thread_ids() - before
        for _ in range(2):
            while open(f"/proc/self/task/{worker}/stat").read().rpartition(")")[2].split()[0] != "S":
                time.sleep(0.01)
            asleep = ticks(worker)
            time.sleep(0.1)
            assert ticks(worker) - asleep < 1e6
            while ticks(worker) - asleep < 1e6:
                multiply()
    """)


def test_a_thread_that_the_system_refuses_is_not_missed():
    run("""
        from contextlib import nullcontext
        from jitdnn.runtime.host import system

        system.starting_threads = lambda: nullcontext(lambda *_: False)
        multiply(threads=5), multiply(threads=5)
    """)


@linux_only
def test_both_sides_of_a_fork_have_working_threads():
    run("""
        def child():
            multiply(), multiply()
            assert len(thread_ids()) == 2

        multiply(), multiply()
        fork(child)
        fork(lambda: fork(child))
        multiply()
    """)


@linux_only
def test_a_fork_while_other_threads_generate_load_and_run_code():
    run("""
        from jitdnn.runtime import log

        def generate():
            while True:
                jd.cache_clear()
                multiply()

        threading.Thread(target=generate, daemon=True).start()
        threading.Thread(target=lambda: [multiply() for _ in iter(int, 1)], daemon=True).start()
        for _ in range(8):
            time.sleep(0.003)
            fork(multiply)

        stopped = threading.Event()  # and at the worst moment: with a kernel half loaded
        log.name_for_perf = lambda *_: stopped.is_set() or stopped.set() or time.sleep(600)
        stopped.wait()
        fork(lambda: jd.matmul(ones[:3], ones))
    """)


@linux_only
def test_a_fork_while_another_thread_imports_the_generators():
    run("""
        import sys

        importing = threading.Event()

        def dawdle(event, arguments):
            if event == "import" and arguments[0] == "jitdnn.kernels.tile":
                importing.set()
                time.sleep(0.2)

        sys.addaudithook(dawdle)
        threading.Thread(target=multiply).start()
        importing.wait()
        fork(multiply)
    """)


def test_threads_racing_to_make_the_first_call():
    run("""
        from concurrent.futures import ThreadPoolExecutor
        from jitdnn.ops.run import Call

        barrier = threading.Barrier(6)
        list(ThreadPoolExecutor(6).map(lambda _: (barrier.wait(), multiply()), range(6)))
        multiply()
        Call.run = None  # the fast entry must have come through intact
        multiply()
    """)


def test_concurrent_callers_while_the_cache_is_cleared(rng):
    b = integers(rng, (120, 130))
    dense = jd.Matmul(b=b, threads=3)
    operands = [integers(rng, (rows, 120)) for rows in (1, 7, 150, 200)]

    def work(a):
        expected = product(a, b)
        for turn in range(60):
            assert np.array_equal(dense(a), expected)
            assert np.array_equal(jd.matmul(a, b, threads=2), expected)
            if turn % 25 == len(a) % 25:
                jd.cache_clear()

    with ThreadPoolExecutor(len(operands)) as executor:
        list(executor.map(work, operands))


def test_a_long_call_releases_the_gil():
    a, out = np.ones((1500, 1500), np.float32), np.zeros((1500, 1500), np.float32)
    stop = threading.Event()

    def work():
        while not stop.is_set():
            jd.matmul(a, a, post_ops=["add"], post_args=[out], out=out, threads=1)

    worker = threading.Thread(target=work)
    worker.start()
    try:
        calls = 0
        while calls < 30:
            last, first = out[-1, -1], out[0, 0]
            if (calls := last // 1500) >= 1 and first != last == out[-1, -1]:
                break  # Python ran in the middle of a call that came through the fast entry
        assert calls < 30
    finally:
        stop.set()
        worker.join()


@linux_only
def test_a_finished_thread_gives_back_its_scratch():
    run("""
        def mapped_mib():
            return int(open("/proc/self/statm").read().split()[0]) >> 8

        def use_threads(count):
            for _ in range(count):
                thread = threading.Thread(target=multiply)
                thread.start(), thread.join()
            return mapped_mib()

        before = use_threads(10)
        assert use_threads(150) - before < 300  # a leak would take 600
    """)


@linux_only
def test_signals_reach_python_while_workers_run():
    run("""
        multiply()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            while True:
                multiply()
        except KeyboardInterrupt:
            multiply()
    """)


def test_the_interpreter_exits_cleanly_under_a_running_call():
    done = run("""
        multiply()
        for _ in range(2):
            threading.Thread(target=lambda: [multiply() for _ in iter(int, 1)], daemon=True).start()
        time.sleep(0.05)
    """)
    assert done.stderr == ""
