"""Time rival libraries fairly in one process."""

import math
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from itertools import repeat

Loop = Callable[[int], object]  # makes that many calls

ROUNDS = 3

_TURN_SECONDS = 0.08
_BATCH_SECONDS = 0.002  # long enough to hide the clock, short enough to fall between interruptions
_NAP_SECONDS = 0.02
_MOST_NAPS = 25  # workers can be configured to spin for ever
_THREAD_VARIABLES = ("JITDNN_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@contextmanager
def fresh_process(threads: int, variables: Mapping[str, str] | None = None) -> Iterator[Executor]:
    """A process in which every library has `threads` threads: a BLAS reads that number only as it loads."""
    saved = os.environ.copy()
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(threads)), **(variables or {}))
    try:
        with ProcessPoolExecutor(
            max_workers=1,
            mp_context=multiprocessing.get_context("spawn"),
            initializer=signal.signal,  # let Ctrl-C end it at once, with no traceback
            initargs=(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            yield process
    finally:
        os.environ.clear()
        os.environ.update(saved)


def python_loop(call: Callable[[], object]) -> Loop:
    def loop(count: int) -> None:
        for _ in repeat(None, count):
            call()

    return loop


def race(loops: Sequence[Loop], turn_seconds: float = _TURN_SECONDS) -> list[float]:
    """Each contestant's best seconds per call. They take turns, so that a slow spell falls on all alike."""
    rounds = [[_turn(loop, turn_seconds) for loop in loops] for _ in range(ROUNDS)]
    return [min(turns) for turns in zip(*rounds, strict=True)]


def wait_for_idle_threads() -> None:
    """Thread pools spin for up to 0.2 s after a call, and would take cores from the next contestant."""
    for _ in range(_MOST_NAPS):
        used = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - used < _NAP_SECONDS / 10:
            return


def _turn(loop: Loop, seconds: float) -> float:
    wait_for_idle_threads()
    loop(1)  # wakes the workers and warms the caches
    best, count = math.inf, 1
    deadline = time.perf_counter() + seconds
    while best == math.inf or time.perf_counter() < deadline:
        start = time.perf_counter()
        loop(count)
        elapsed = time.perf_counter() - start
        best = min(best, elapsed / count)
        if elapsed < _BATCH_SECONDS:
            count *= 2
    return best
