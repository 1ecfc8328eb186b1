"""A program's jobs, with blanks for the words that depend on its sizes. A new shape only fills those in.

The planners are given the `Size`s themselves, so their tasks come out as formulas, and their choices leave
guards. They add in the order that they would for each shape alone, so the results have the same bits.
But prefetches and the threads' shares are those of typical sizes, and some tasks may be empty.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from .._late import collector_paused
from ..kernels.symbolic import Size, Symbols
from ..ops.op import Shape
from ..ops.plan import Plan, new_plan
from ..runtime import log
from .executor import Executor, Sized
from .program import PART_CYCLES, Problem
from .sizer import Sizer
from .sizes import as_now, replaced

_LEAST_TYPICAL = 32
_MOST_GROWTH = 8  # of a size, over its typical value
_MOST_CYCLES = 10 * PART_CYCLES  # beside which planning takes no time


class _Blanks(NamedTuple):
    words: tuple[int, ...]  # each distinct one
    arena_bytes: int
    shapes: tuple[Shape, ...]
    failures: tuple[tuple[Callable[[], NoReturn], ...], ...]  # of each job's checks


def _has_a_size_compiled_in(plan: Plan) -> bool:
    return any(not each.is_made and as_now(each.spec) is not each.spec for each in plan._kernels)


def _linked(
    example: Executor, sized: Sized, plans: Sequence[Plan | None], number: Callable[[Size], int]
) -> Executor | None:
    """With that number in the place of each size."""
    plain = [plan and plan._with_shares(lambda shares: replaced(shares, number)) for plan in plans]
    return example.resized(sized._replace(places=replaced(sized.places, number)), plain)


class Draft:
    @staticmethod
    @collector_paused()
    def made(example: Executor, sizer: Sizer[Sized], numbers: Sequence[int]) -> Draft | None:
        """For the shapes that are planned as this one is."""
        symbols = Symbols(numbers, _LEAST_TYPICAL)
        if log.wants("dispatch") or not (sized := sizer.in_terms_of(symbols)):
            return None
        _ = [size <= _MOST_GROWTH * size.typical for size in symbols.given]
        symbols.start_planning()
        pairs = enumerate(zip(sized.work, example.sized.work, strict=True))
        varying = {at: new for at, (new, old) in pairs if type(new) is Problem and new is not old}
        if not all(each.op.takes_sizes for each in varying.values()):
            return None
        plans = [
            varying[at].plan(new_plan) if at in varying else plan for at, plan in enumerate(example.plans)
        ]
        cycles = sum([plan._cycles for plan in plans if plan])
        if cycles > _MOST_CYCLES or any(plan and _has_a_size_compiled_in(plan) for plan in plans):
            return None
        # Linking twice shows where the blanks are: they hold 0 the first time, and then their numbers.
        sizes: dict[Size, int] = {}
        zeroed = _linked(example, sized, plans, lambda _: 0)
        numbered = _linked(example, sized, plans, lambda size: sizes.setdefault(size, len(sizes) + 1))
        if not (zeroed and numbered):
            return None
        failures = tuple([tuple(job.failures.values()) for job in numbered.runnable.jobs])
        blanks = _Blanks((0, *sizes), sized.arena_bytes, sized.shapes, failures)  # type: ignore[arg-type]
        return Draft(zeroed, numbered, Sizer(blanks, symbols))

    def __init__(self, zeroed: Executor, numbered: Executor, sizer: Sizer[_Blanks]) -> None:
        self._jobs, self._sizer = [], sizer
        for without, job in zip(zeroed.runnable.jobs, numbered.runnable.jobs, strict=True):
            places = np.flatnonzero((without.words == 0) & (job.words != 0))
            self._jobs.append((job, places, job.words[places]))
        self._example = numbered.as_a_draft([], 0, [])

    def instance(self, numbers: Sequence[int]) -> Executor | None:
        if not (blanks := self._sizer.filled(numbers)):
            return None
        words = np.array(blanks.words, np.int64)
        jobs = [
            job.filled(places, words[which], failures)
            for (job, places, which), failures in zip(self._jobs, blanks.failures, strict=True)
        ]
        return self._example.as_a_draft(jobs, blanks.arena_bytes, blanks.shapes)
