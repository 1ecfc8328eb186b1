"""Runs jobs on native threads. The protocol, and all that happens during a job, is in pool_code."""

import os
import signal
import threading
from collections.abc import Sequence

import numpy as np

from . import pool_code
from .cache import once
from .memory import Executable, aligned_zeros, install_forever, keep_forever, new_scratch, own_scratch
from .native import address_of, call_c, function_at
from .pool_code import POOL_BYTES, SEAT_BYTES, PoolField, Seat

Task = Sequence[int]  # 64-bit words whose meaning is the kernel's own


class Job:
    """A kernel and its tasks, one share for each thread, as generated code reads them."""

    def __init__(self, kernel: Executable, shares: Sequence[Sequence[Task]]) -> None:
        self._kernel = kernel
        shares = [share for share in shares if len(share)]  # a thread with no task of its own steals none
        self.threads = max(1, len(shares))
        self._tasks = np.array([task for share in shares for task in share], np.int64)
        task_bytes, end = self._tasks[:1].nbytes, address_of(self._tasks)
        words = [kernel.address, task_bytes, len(self._tasks), self.threads, end]  # in JobField's order
        for share in shares:
            end += len(share) * task_bytes
            words += [len(share), end]
        self._words = np.array(words, np.int64)
        self.address = address_of(self._words)


class Pool:
    """Workers start when a job first needs them, and live as long as the process."""

    def __init__(self) -> None:
        self._state = aligned_zeros(POOL_BYTES).view(np.int64)
        keep_forever(self._state)
        self._address = address_of(self._state)
        self._take_part = install_forever(pool_code.take_part(self._address))
        self._worker = 0
        self.run_address = install_forever(pool_code.run(self._address, self._take_part))
        self._run = function_at(self.run_address, 3)
        self._forget_workers()
        os.register_at_fork(after_in_child=self._forget_workers)

    def _forget_workers(self) -> None:
        """A forked child has only the thread that forked, and no job under way."""
        self._state[:] = 0
        self._lock = threading.RLock()
        self._threads = 1

    def run(self, job: Job, buffers: Sequence[int]) -> None:
        if job.threads > self._threads:
            self._grow(job.threads)
        pointers = np.array(buffers, np.int64)
        self._run(job.address, address_of(pointers), own_scratch())

    def _grow(self, threads: int) -> None:
        """If the system refuses a thread, its share is simply stolen by the others."""
        with self._lock:
            self._worker = self._worker or install_forever(pool_code.worker(self._take_part))
            # Workers inherit this mask, so signals go to threads that can run Python's handlers.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
            try:
                signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
                while (seat := self._threads) < threads:
                    self._reserve_scratch(seat)
                    self._threads += 1  # first: after a Ctrl-C, a seat may be empty but is never shared
                    if not self._start_worker(seat):
                        self._threads = seat
                        break
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _reserve_scratch(self, index: int) -> None:
        word = (PoolField.SEATS + index * SEAT_BYTES + Seat.SCRATCH) // 8
        self._state[word] = self._state[word] or new_scratch()

    def _start_worker(self, index: int) -> bool:
        seat, handle = PoolField.SEATS + index * SEAT_BYTES, np.zeros(1, np.int64)
        return call_c("pthread_create", address_of(handle), 0, self._worker, self._address + seat) == 0


@once
def pool() -> Pool:
    return Pool()
