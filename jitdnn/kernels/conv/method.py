"""What an implementation of convolution gives the dispatcher.

It is asked in two stages. `accept` answers with a packing of the weights, or None to read them as
they are, or declines; the layout of the result is not known yet, and must not matter.
`method` then has to serve any layout.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from ...isa.dot import DotUnit
from ...isa.program import Program
from ..pack import Packer
from ..target import Target
from .problem import Filter, Problem

Shares = list[list[list[int]]]  # each thread's task records

PACKING_CYCLES_PER_BYTE = 0.3  # most of it is the first touch of new pages
_RESIDENT_SHARE = 0.5  # of L2
_FAR_BYTES_PER_CYCLE = 8  # from L3 or memory
_OVERLAP_LOSS = 0.25  # of the shorter of multiplying and fetching, which the longer does not hide


def stays_in_l2(weight_bytes: float, target: Target) -> bool:
    """From one block to the next."""
    return weight_bytes <= _RESIDENT_SHARE * target.l2


def overlapped(multiplying: float, weight_bytes: float, passes: int, target: Target) -> float:
    """The cycles of products whose weights are fetched meanwhile, once in each pass."""
    if stays_in_l2(weight_bytes, target):
        return multiplying
    fetching = passes * weight_bytes / _FAR_BYTES_PER_CYCLE
    return max(multiplying, fetching) + _OVERLAP_LOSS * min(multiplying, fetching)


class Request(NamedTuple):
    problem: Problem
    unit: DotUnit  # the fastest that the types and the options permit
    target: Target
    algorithm: str


class Declined(NamedTuple):
    reason: str


class FilterPacking(Hashable, Protocol):
    """A layout of the weights. It is hashable, and knows nothing of the image, so any size can reuse it."""

    def size(self, w: Filter) -> int:
        """In bytes."""

    def packer(self, w: Filter, target: Target, threads: int) -> Packer: ...


@dataclass(frozen=True)
class Method:
    generate: Callable[[Any], Program]
    schedule: Hashable  # the argument of `generate`: all that the code depends on
    shares: Shares
    cycles: float  # an estimate, for one thread
    notes: Callable[[], Sequence[str]]  # for `explain`
    is_mirrored: bool = False  # the kernel takes the weights first


class Implementation(NamedTuple):
    name: str
    accept: Callable[[Request], FilterPacking | Declined | None]
    method: Callable[[Request, Any, int], Method]  # given its own packing, and the most threads to use
