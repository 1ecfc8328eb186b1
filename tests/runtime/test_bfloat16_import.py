"""The first import of ml_dtypes cannot be repeated, so it must never be left half done."""

import pytest

from tests.tools import linux_only, run_python

START = """
import signal, sys, threading
import numpy as np, jitdnn as jd
"""
IT_WORKS = """
x = jd.cast(np.ones(3, "f4"), "bfloat16")
assert x.dtype == jd.bfloat16 and (x + x).tolist() == [2, 2, 2]
assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
"""
HANDLER = "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # a background job ignores Ctrl-C


@pytest.mark.parametrize("use", ["jd.bfloat16", "jd.cast(1.0, 'bfloat16')"])
@linux_only
def test_a_retry_works_once_there_is_memory(use):
    attempts = f"""
        import resource

        jd.cast(1.0, "f4")
        limits, failures = resource.getrlimit(resource.RLIMIT_AS), 0
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        for megabytes in range(3, 8):
            resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20), limits[1]))
            try:
                {use}
            except MemoryError:
                failures += 1
            resource.setrlimit(resource.RLIMIT_AS, limits)
        assert failures
    """
    run_python(START, HANDLER, attempts, IT_WORKS)


def test_a_retry_works_after_ctrl_c():
    attempt = """
        def interrupt(frame, event, function):
            if event == "c_call" and function.__name__ == "exec_dynamic":
                if "ml_dtypes" in frame.f_locals["args"][0].__name__:
                    sys.setprofile(None)
                    signal.raise_signal(signal.SIGINT)

        sys.setprofile(interrupt)
        try:
            jd.bfloat16
        except KeyboardInterrupt:
            pass
        else:
            raise AssertionError("the interrupt was lost")
    """
    run_python(START, HANDLER, attempt, IT_WORKS)


def test_any_thread_may_be_the_first():
    attempt = """
        thread = threading.Thread(target=lambda: jd.bfloat16)
        thread.start()
        thread.join()
        assert "ml_dtypes" in sys.modules
    """
    run_python(START, HANDLER, attempt, IT_WORKS)
