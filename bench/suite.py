"""What a suite is, and how one of its problems is checked and timed."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

import jitdnn as jd
from jitdnn.cli.arrays import SIGNIFICAND_BITS, Array, Shape, Tolerance, mismatch, poisoned_like
from jitdnn.cli.flags import dtype_named
from jitdnn.cli.timing import Loop, python_loop, race

OURS = "jitdnn"
OUR_VERSION = f"jitdnn {jd.__version__}"

_SUM_ERROR = 2e-5  # of the largest result: what float32 sums may lose, in any order
_LOSS, _MOST_RETRIES = 0.95, 3


class WrongResultError(Exception):
    pass


@dataclass(frozen=True)
class Contestant:
    name: str  # its column in the table
    version: str  # of its library, as in "numpy 2.1.0"
    loop: Loop
    out: Array  # where the loop leaves its result
    error: float = _SUM_ERROR


def ours(call: Callable[[], object], out: Array, name: str = OURS) -> Contestant:
    return Contestant(name, OUR_VERSION, python_loop(call), out)


def allocating(
    name: str, version: str, call: Callable[[], Any], as_array: Callable[[Any], Array] = np.asarray
) -> Contestant:
    """For a library that has no `out=`. Only the first loop, which is the check's, copies its result."""
    out, loop, is_checked = as_array(call()).copy(), python_loop(call), False

    def checked_first(count: int) -> None:
        nonlocal is_checked
        if is_checked:
            loop(count)
        else:
            out[...], is_checked = as_array(call()), True

    return Contestant(name, version, checked_first, out)


class Problem(Protocol):
    """A small value that is pickled to the process that times it."""

    @property
    def label(self) -> str: ...

    @property
    def work(self) -> int:
        """Operations or bytes per call: the table shows billions of them per second."""

    def prepare(self) -> tuple[Array, list[Contestant]]:
        """The right result in float64, and the contestants that can run this problem here."""


@dataclass(frozen=True)
class Suite:
    name: str
    title: str
    method: str  # printed under the table
    problems: Sequence[Problem]
    unit: str = "Gflop/s"
    variables: Mapping[str, str] = field(default_factory=dict)  # set before any library loads
    races: int = 1  # of each problem; a long call needs more, to meet a quiet moment
    has_chart: bool = False  # and its whole table in the docs, where the others get one line


@dataclass(frozen=True)
class Row:
    label: str
    rates: dict[str, float]  # by contestant, in the suite's unit
    versions: list[str]

    def speedup(self, rival: str) -> float | None:
        return self.rates[OURS] / self.rates[rival] if rival in self.rates else None


Results = dict[int, list[Row]]  # by thread count


def rivals(results: Results) -> list[str]:
    names = (name for rows in results.values() for row in rows for name in row.rates)
    return [name for name in dict.fromkeys(names) if name != OURS]


def checked(problem: Problem) -> list[Contestant]:
    expected, contestants = problem.prepare()
    for contestant in contestants:
        contestant.out[...] = poisoned_like(expected.astype(contestant.out.dtype))
        contestant.loop(1)
        if wrong := mismatch(contestant.out, expected, _tolerance(contestant, expected)):
            raise WrongResultError(f"{contestant.name} is wrong on {problem.label}: {wrong}")
    return contestants


def measure(problem: Problem, races: int = 1) -> Row:
    """Noise alone can make a loss, so after one, all sides are timed again."""
    contestants = checked(problem)
    seconds = [math.inf] * len(contestants)
    for done in range(1, races + _MOST_RETRIES + 1):
        seconds = list(map(min, seconds, race([contestant.loop for contestant in contestants])))
        if done >= races and min(seconds) > _LOSS * seconds[0]:
            break
    rates = {who.name: problem.work / time / 1e9 for who, time in zip(contestants, seconds, strict=True)}
    return Row(problem.label, rates, [contestant.version for contestant in contestants])


def aligned(values: Array) -> Array:
    """A copy that starts on a cache line. numpy's arrays do by luck, which would add noise."""
    memory = np.empty(values.nbytes + 64, np.uint8)
    copy = np.ndarray(values.shape, values.dtype, memory, offset=-memory.ctypes.data % 64)
    copy[...] = values
    return copy


def random(rng: np.random.Generator, shape: Shape, type_name: str) -> Array:
    # Without VNNI, oneDNN saturates sums of two 8-bit products, so the weights have 7 bits.
    ranges = {"u8": (0, 256), "s8": (-64, 64)}
    values = rng.integers(*ranges[type_name], shape) if type_name in ranges else rng.standard_normal(shape)
    return aligned(values.astype(dtype_named(type_name)))


def empty(shape: Shape, type_name: str) -> Array:
    return aligned(np.empty(shape, dtype_named(type_name)))


def _tolerance(contestant: Contestant, expected: Array) -> Tolerance:
    if (out := contestant.out).dtype.kind in "iu":
        return Tolerance()
    rounding = 2.0 ** -SIGNIFICAND_BITS[out.dtype.name]
    return Tolerance(absolute=contestant.error * float(np.abs(expected).max()), relative=rounding)
