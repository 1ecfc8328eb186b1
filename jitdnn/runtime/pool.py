"""Runs jobs on native threads. The protocol, and all that happens during a job, is in pool_code."""

from __future__ import annotations

import copy
import os
import threading
from array import array
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

import numpy as np
import numpy.typing as npt

from . import pool_code
from .cache import once
from .host import system
from .memory import (
    SHARED_AT,
    Executable,
    aligned_zeros,
    install_forever,
    keep_forever,
    new_scratch,
    own_scratch,
)
from .native import address_of, function_at
from .pool_code import CALLERS_SCRATCH, POOL_BYTES, QUEUE_BYTES, PoolField, Queue, StepField

Task = Sequence[int]  # 64-bit words whose meaning is the kernel's own

SHARED_BUFFER = CALLERS_SCRATCH, SHARED_AT  # for a `Step`: memory that lasts from one to the next
_STEP_HEAD_BYTES = int(StepField.BUFFERS)


class Step(NamedTuple):
    """One kernel's part in a job."""

    kernel: Executable
    shares: Sequence[Sequence[Task]]  # for each thread, its tasks, which are all of one length
    buffers: Sequence[tuple[int, int]]  # each is an index into the call's addresses, and an offset in bytes


class Check(NamedTuple):
    """Stops the job if a byte is not 0."""

    fail: Callable[[], NoReturn]  # is then called
    buffer: tuple[int, int]


class Encoded:
    """A step's words before and after its buffers, in StepField's order. Equal steps share them."""

    __slots__ = ("buffers", "head", "kernel", "shares", "tail", "threads")

    def __init__(self, kernel: Executable, shares: Sequence[Sequence[Task]], buffers: int) -> None:
        shares = [share for share in shares if share]  # a thread with no task of its own steals none
        self.kernel, self.shares, self.buffers, self.threads = kernel, shares, buffers, len(shares)
        tasks = [task for share in shares for task in share]
        task_bytes, shares_at = 8 * len(tasks[0]), _STEP_HEAD_BYTES + 16 * buffers
        end = shares_at + 16 * self.threads
        self.head = array(
            "q", (kernel.address, task_bytes, len(tasks), self.threads, buffers, shares_at, end)
        )
        words: list[int] = []
        for count in map(len, shares):
            words += count, (end := end + count * task_bytes)
        for task in tasks:
            words += task
        self.tail = array("q", words)
        assert shares_at + 8 * len(words) == end, "a step's tasks differ in length"


class Linked(NamedTuple):
    """A `Step` whose tasks are encoded."""

    encoded: Encoded
    buffers: list[int]  # the pairs, one after the other


class Job:
    """Steps, as generated code reads them. They run in order, and each ends before the next starts."""

    __slots__ = ("_called", "_words", "address", "failures", "most_buffers", "threads")

    def __init__(self, steps: Sequence[Step | Linked | Check]) -> None:
        words, used = array("q"), {}
        self.failures: dict[int, Callable[[], NoReturn]] = {}  # by address, as generated code returns them
        self._called: list[object] = []  # kept alive, as the words hold their addresses
        for step in [_linked(step) if type(step) is Step else step for step in steps]:
            if type(step) is Linked:
                words += step.encoded.head
                words.fromlist(step.buffers)
                words += step.encoded.tail
                used[step.encoded] = step.buffers
            elif type(step) is Check:
                self._called.append(fail := _as_a_function(step.fail))
                self.failures[id(fail)] = step.fail
                words.extend((id(fail), 0, 0, 0, 1, 0, _STEP_HEAD_BYTES + 16, *step.buffer))
        words.append(0)
        self._called += [each.kernel for each in used]
        self.threads = max([1, *[each.threads for each in used]])
        self.most_buffers = max([2, *map(len, used.values())]) // 2
        self._words, self.address = words, words.buffer_info()[0]

    @property
    def words(self) -> npt.NDArray[np.int64]:
        return np.frombuffer(self._words, np.int64)

    def filled(
        self, places: npt.ArrayLike, words: npt.ArrayLike, failures: Sequence[Callable[[], NoReturn]]
    ) -> Job:
        """A copy with other words at those places. Only `Pool.run` knows of its failures."""
        other = copy.copy(self)
        other._words, other.failures = self._words[:], dict(zip(self.failures, failures, strict=True))
        other.address = other._words.buffer_info()[0]
        other.words.put(places, words)  # type: ignore[arg-type]
        return other


def _as_a_function(fail: Callable[[], NoReturn]) -> Callable[[], NoReturn]:
    """Before Python 3.11, generated code can call no other kind of callable."""
    return lambda: fail()


def _linked(step: Step) -> Linked | None:
    kernel, shares, buffers = step
    if list(buffers) == [(index, 0) for index in range(len(buffers))]:
        buffers = ()
    words = [word for buffer in buffers for word in buffer]
    return Linked(Encoded(kernel, shares, len(buffers)), words) if any(shares) else None


class Pool:
    """Workers start when a job first needs them, and live as long as the process."""

    def __init__(self) -> None:
        self._state = aligned_zeros(POOL_BYTES).view(np.int64)
        keep_forever(self._state)
        self._address = address_of(self._state)
        self._run_tasks = install_forever(pool_code.run_tasks(self._address))
        self._worker = 0
        self.run_address = install_forever(pool_code.run(self._address, self._run_tasks))
        self._run = function_at(self.run_address, 4)
        self._forget_workers()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_workers)

    def _forget_workers(self) -> None:
        """A forked child has only the thread that forked, and no job under way."""
        self._state[:] = 0
        self._lock = threading.RLock()
        self._threads = 1

    def run(self, job: Job, addresses: Sequence[int]) -> None:
        """The caller keeps whatever owns these addresses alive: the GIL is released meanwhile."""
        if job.threads > self._threads:
            self._grow(job.threads)
        table = array("q", addresses)
        table.frombytes(bytes(8 * job.most_buffers))
        start = table.buffer_info()[0]
        if failure := self._run(job.address, start, start + 8 * len(addresses), own_scratch()):
            job.failures[failure]()

    def _grow(self, threads: int) -> None:
        """If the system refuses a thread, its share is simply stolen by the others."""
        with self._lock:
            self._worker = self._worker or install_forever(pool_code.worker(self._run_tasks))
            with system.starting_threads() as start:
                while (index := self._threads) < threads:
                    self._reserve_scratch(index)
                    self._threads += 1  # first: after a Ctrl-C, a queue may lack a worker but never has two
                    if not start(self._worker, self._address + PoolField.QUEUES + index * QUEUE_BYTES, index):
                        self._threads = index
                        break

    def _reserve_scratch(self, index: int) -> None:
        word = (PoolField.QUEUES + index * QUEUE_BYTES + Queue.SCRATCH) // 8
        self._state[word] = self._state[word] or new_scratch()


@once
def pool() -> Pool:
    return Pool()
