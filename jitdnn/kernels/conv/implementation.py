"""What an implementation of convolution gives the dispatcher.

It is asked in two stages. `accept` answers with a packing of the weights, or None to read them as
they are, or declines; it sees a contiguous result, so that `out=` changes neither the packing nor the
method. `lower` then has to serve any layout.
"""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, Protocol

from ...isa.dot import DotUnit
from ..spec import KernelSpec, Launch, Shares
from ..target import Target
from .problem import ConvProblem, Filter

Notes = Callable[[], Iterator[str]]  # for `explain`
PackingWork = tuple[KernelSpec, Shares, float]  # as in a `Launch`, from the weights to their packed copy


class Request(NamedTuple):
    problem: ConvProblem
    unit: DotUnit  # the fastest that the types and the options permit
    target: Target
    algorithm: str


class Declined(NamedTuple):
    reason: str


class FilterPacking(Hashable, Protocol):
    """A layout of the weights. It knows nothing of the image, so any size can reuse it."""

    def size(self, w: Filter) -> int:
        """In bytes."""

    def work(self, w: Filter, target: Target, threads: int) -> PackingWork: ...


class Implementation(NamedTuple):
    name: str
    accept: Callable[[Request], FilterPacking | Declined | None]
    lower: Callable[[Request, Any, int], tuple[Launch, Notes]]  # given its packing, and the most threads
    for_any_length: Callable[[Request, Any], Any] | None = None  # gives an `AnyLength`
