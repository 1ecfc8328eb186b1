"""Crowds of threads, thousands of shapes and too little memory, each in a process of its own."""

import numpy as np
import pytest

import jitdnn as jd
from tests.tools import linux_only, run_python

PRELUDE = """
import faulthandler, os, signal, threading, time
import numpy as np, jitdnn as jd
from jitdnn.ops import plan

faulthandler.dump_traceback_later(500, exit=True)

def ones(*shape):
    return np.ones(shape, np.float32)

def status(field):
    return int(open("/proc/self/status").read().split(field + ":")[1].split()[0]) << 10
"""


def test_eight_threads_share_primitives_while_a_tiny_cache_evicts():
    snippet = """
        import sys
        from concurrent.futures import ThreadPoolExecutor

        sys.setswitchinterval(1e-4)
        plan.kernels.capacity = plan.plans.capacity = 2
        jd.set_num_threads(3)
        diagonal = jd.CSR(ones(500), np.arange(500), np.arange(501), (500, 500))
        dense, conv, sparse = jd.Matmul(b=ones(200, 90)), jd.Conv(ones(20, 9, 3, 2)), jd.Matmul(a=diagonal)

        def work(seed):
            for size in np.random.default_rng(seed).integers(3, 50, 40).tolist():
                for _ in range(2):
                    assert (dense(seed * ones(4 * size, 200)) == 200 * seed).all()
                    assert (conv(seed * ones(1, 9, size, 20)) == 54 * seed).all()
                    assert (sparse(seed * ones(500, size)) == seed).all()

        list(ThreadPoolExecutor(8).map(work, range(1, 9)))
        assert jd.cache_info().currsize <= 2 and jd.cache_info().misses > 100
    """
    run_python(PRELUDE, snippet)


@linux_only
def test_far_more_workers_than_cores():
    snippet = """
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        x = np.random.default_rng(0).standard_normal((900, 900), np.float32)
        alone = jd.matmul(x, x, threads=1)
        for _ in range(20):
            assert (jd.matmul(x, x, threads=256) == alone).all()
        assert len(os.listdir("/proc/self/task")) > 200
    """
    run_python(PRELUDE, snippet)


@pytest.mark.parametrize("is_known", [False, True], ids=["first call", "fast entry"])
def test_ctrl_c_during_a_long_call(is_known):
    snippet = f"""
        x, out = ones(2000, 2000), ones(2000, 2000)
        if {is_known}:
            jd.matmul(x, x, out=out, threads=2)
        out[...] = 0

        def interrupt():
            while not out[0, 0]:
                time.sleep(0.0005)
            signal.raise_signal(signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=interrupt).start()
        try:
            while True:
                jd.matmul(x, x, out=out, threads=2)
        except KeyboardInterrupt:
            assert (out == 2000).all()
        assert (jd.matmul(x[:300], x, threads=2) == 2000).all()
    """
    run_python(PRELUDE, snippet)


def test_ctrl_c_as_a_worker_starts_leaves_no_queue_shared():
    snippet = """
        from contextlib import contextmanager
        from jitdnn.runtime.host import system

        starting, queues, x = system.starting_threads, [], ones(300, 300)

        @contextmanager
        def interrupting():
            def interrupted(function, queue, number):
                queues.append(number)
                if start(function, queue, number) and len(queues) == 1:
                    raise KeyboardInterrupt
                return True

            with starting() as start:
                yield interrupted

        system.starting_threads = interrupting
        try:
            jd.matmul(x, x, threads=3)
        except KeyboardInterrupt:
            assert (jd.matmul(x, x, threads=3) == 300).all()
        assert queues == [1, 2]
    """
    run_python(PRELUDE, snippet)


@linux_only
def test_memory_and_mappings_level_off_over_ten_thousand_shapes():
    snippet = """
        def use(sizes):
            for size in sizes:
                assert jd.matmul(ones(1, size), ones(size, 1)) == size
                assert jd.Matmul(b=ones(size, 1))(ones(1, size)) == size  # a kernel of its own
                if size % 50 == 0:
                    assert (jd.Conv(ones(2, 1, 3))(ones(1, 1, size)) == 3).all()
                    assert (jd.Matmul(b=ones(size, 40))(ones(size)) == size).all()
                    assert np.asarray(jd.reorder(jd.softmax(ones(size, 1)), "Ab8a")).all()
            return status("VmRSS"), len(open("/proc/self/maps").readlines())

        sizes = np.random.default_rng(0).permutation(10_000) + 1
        (memory, mappings), (more_memory, more_mappings) = map(use, np.split(sizes, [4000]))
        assert jd.cache_info().misses >= 10_000 and jd.cache_info().currsize == jd.cache_info().maxsize
        assert more_memory - memory < 8 << 20, (memory, more_memory)  # one page for each would be 24 MiB
        assert more_mappings - mappings < 300, (mappings, more_mappings)
    """
    run_python(PRELUDE, snippet)


@linux_only
def test_a_failed_allocation_is_a_memory_error_and_leaves_all_in_order():
    snippet = """
        import resource

        x, tall, w, small = ones(2048, 2048), ones(2048, 1), ones(512, 512, 3, 3), ones(300, 300)
        graph = jd.CSR(ones(10**6), np.arange(10**6) % 1000, np.arange(1001) * 1000, (1000, 1000))
        image, layer, vectors = ones(1, 512, 4, 4), jd.Conv(w), ones(1000, 8)
        calls = {
            "result": lambda: jd.matmul(tall, tall.T)[0, 0] == 1,
            "repeated result": lambda: jd.neg(x)[0, 0] == -1,
            "packed weights": lambda: jd.Matmul(b=x)(tall.T)[0, 0] == 2048,
            "packed filters": lambda: abs(layer(image)[0, 0, 0, 0] - 4608) < 1,
            "sparse layout": lambda: jd.Matmul(a=graph)(vectors)[0, 0] == 1000,
            "workers": lambda: (jd.matmul(small, small, threads=16) == 300).all(),
        }
        assert jd.neg(x).all() and jd.conv([[[1]]], [[[1]]]) and jd.matmul(graph, vectors).all()
        _, hard = resource.getrlimit(resource.RLIMIT_AS)
        for name, call in calls.items():
            resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") + (3 << 20), hard))
            try:
                call()
            except MemoryError:
                resource.setrlimit(resource.RLIMIT_AS, (hard, hard))
                assert call(), name
            else:
                raise AssertionError(f"{name} needed no memory")
    """
    run_python(PRELUDE, snippet, MALLOC_MMAP_THRESHOLD_="65536")  # so that the heap keeps no spare room


def huge(*shape):
    return np.broadcast_to(np.float32(1), shape)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jd.plan(jd.matmul, huge(2**30, 2**30), huge(2**30, 2**30)), "limit of 1 TiB"),
        (lambda: jd.plan(jd.conv, huge(1, 16, 2**18, 2**18), huge(16, 16, 5, 5)), "limit of 1 TiB"),
        (lambda: jd.jit(lambda x: (x @ x).sum())(huge(2**30, 2**30)), "cannot allocate"),
        (lambda: jd.matmul(huge(2**30, 1), huge(1, 2**30)), "allocate"),
        (lambda: jd.Matmul(b=huge(2**30, 2**30)), "cannot map|allocate"),
        (lambda: jd.conv(huge(1, 1, 4), huge(1, 1, 3), padding=2**31), "2147483647"),
        (lambda: jd.eltwise(huge(3), ["relu"] * 10**6), "limit is 32"),
        (lambda: jd.reorder(huge(3), "A1048577a"), "1048576"),
        (lambda: jd.reorder(huge(3), "A" + "2a" * 10**6), "bad format tag"),
        (lambda: jd.pad(huge(3), 2**60), "too big"),
        (lambda: jd.matmul(jd.CSR([1.0], [0], [0, 1], (1, 2**70)), huge(1)), "shape"),
    ],
)
def test_sizes_past_a_limit_are_refused_before_any_work(call, message):
    with pytest.raises((ValueError, MemoryError), match=message):
        call()


@linux_only
def test_a_servers_day():
    snippet = """
        from jitdnn.frontends.numpy import jitted
        from tests.stress.server import day

        jitted.MOST_TRACES, plan.plans.capacity = 8, 64  # so that they are full at once
        *_, early, _, _, late = day(rounds=7, calls=15, longest=24)
        assert late - early < 6 << 20, (early, late)
    """
    run_python(PRELUDE, snippet)


def test_a_trace_that_never_ends_is_refused(monkeypatch):
    def function(x):
        while True:
            x = x + 1

    monkeypatch.setattr("jitdnn.frontends.numpy.trace.MOST_NODES", 1000)
    with pytest.raises(jd.TraceError, match="more than 1,000 operations"):
        jd.jit(function)(huge(3))
