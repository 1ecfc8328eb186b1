"""A whole program as the runtime sees it; and the same as plain data, which another process can run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
import numpy.typing as npt

from .._late import load_bfloat16
from .memory import ARENA_AT, ARENA_BYTES, Executable, aligned_empty, own_scratch
from .native import address_of
from .pool import Check, Encoded, Job, Linked, pool

Array = npt.NDArray[Any]
Results = Sequence[tuple[tuple[int, ...], np.dtype[Any]]]

FIRST_CONSTANT = 1 << 20  # in a `Snapshot`, this index and the next ones stand for the constants' addresses
_ERRORS = {each.__name__: each for each in (IndexError, ValueError)}


class Runnable(NamedTuple):
    """The jobs' addresses are 0, the arena's, each input's, and then each result's."""

    jobs: Sequence[Job]
    arena_bytes: int
    results: Results
    owner: object = None  # of the constants

    @property
    def uses_threads_arena(self) -> bool:
        """Between the parts of a long program, a signal's handler might call another."""
        return len(self.jobs) == 1 and self.arena_bytes <= ARENA_BYTES

    def new_results(self) -> list[Array]:
        return [np.empty(*each) for each in self.results]

    def new_arena(self) -> Array:
        return aligned_empty((self.arena_bytes,), np.dtype(np.uint8))

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        results, arena = self.new_results(), None if self.uses_threads_arena else self.new_arena()
        start = own_scratch() + ARENA_AT if arena is None else address_of(arena)
        addresses = [0, start, *map(address_of, inputs), *map(address_of, results)]
        for job in self.jobs:
            pool().run(job, addresses)
        return results


def dtype_named(name: str) -> np.dtype[Any]:
    return np.dtype(load_bfloat16() if name == "bfloat16" else name)


def _raise(error: str, message: str) -> NoReturn:
    raise _ERRORS[error](message)


def _error_of(fail: Callable[[], NoReturn]) -> list[str]:
    try:
        fail()
    except (IndexError, ValueError) as error:
        return [next(name for name, kind in _ERRORS.items() if isinstance(error, kind)), str(error)]


class Snapshot(NamedTuple):
    record: dict[str, Any]  # as JSON holds it
    codes: Sequence[bytes | memoryview]
    constants: Sequence[memoryview]

    @classmethod
    def of(
        cls, like: Runnable, jobs: Sequence[Sequence[Linked | Check]], constants: Sequence[Array]
    ) -> Snapshot:
        """`jobs` are its steps, with no constant's address in them."""
        launches, kernels = dict[Encoded, int](), dict[Executable, int]()

        def plain(step: Linked | Check) -> list[Any]:
            if isinstance(step, Check):
                return [_error_of(step.fail), step.buffer]
            kernels.setdefault(step.encoded.kernel, len(kernels))
            return [launches.setdefault(step.encoded, len(launches)), step.buffers]

        record = {
            "jobs": [list(map(plain, steps)) for steps in jobs],
            "launches": [(kernels[each.kernel], each.shares, each.buffers) for each in launches],
            "kernels": [each.name for each in kernels],
            "arena": like.arena_bytes,
            "results": [(shape, dtype.name) for shape, dtype in like.results],
        }
        contents = [each.reshape(-1).view(np.uint8).data for each in constants]
        return cls(record, [each.code for each in kernels], contents)

    def runnable(self) -> Runnable:
        record, constants = self.record, [np.frombuffer(each, np.uint8) for each in self.constants]
        addresses = list(map(address_of, constants))
        kernels = list(map(Executable, record["kernels"], map(bytes, self.codes)))
        launches = [Encoded(kernels[number], *rest) for number, *rest in record["launches"]]

        def step(what: Any, given: list[int]) -> Linked | Check:
            words = list(given)
            for at in range(0, len(words), 2):
                if words[at] >= FIRST_CONSTANT:
                    words[at : at + 2] = 0, addresses[words[at] - FIRST_CONSTANT] + words[at + 1]
            if isinstance(what, int):
                return Linked(launches[what], words)
            return Check(partial(_raise, *what), (words[0], words[1]))

        jobs = [Job([step(*each) for each in steps]) for steps in record["jobs"]]
        results = [(tuple(shape), dtype_named(name)) for shape, name in record["results"]]
        return Runnable(jobs, record["arena"], results, constants)
