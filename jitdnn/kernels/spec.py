"""What planners hand over: which kernel to run, on which tasks and buffers."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from operator import add
from typing import NamedTuple, Protocol

from ..isa.program import Program
from .partition import HAND_OVER_CYCLES

Shares = list[list[list[int]]]  # for each thread, the records of its tasks


class KernelSpec(Hashable, Protocol):
    """All that a kernel's code depends on, as frozen, plain data. It is the key of the kernel cache."""

    def generate(self) -> Program: ...


class Launch(NamedTuple):
    kernel: KernelSpec
    shares: Shares
    buffers: Sequence[str]  # their names, in the order in which the kernel takes them
    cycles: float = 0  # an estimate, for one thread

    def shifted(self, offsets: Mapping[str, int]) -> "Launch":
        """On buffers that start so many bytes further on."""
        return self.moved([offsets.get(name, 0) for name in self.buffers])

    def renamed(self, names: Mapping[str, str]) -> "Launch":
        return self._replace(buffers=tuple(names.get(name, name) for name in self.buffers))

    def moved(self, moves: Sequence[int]) -> "Launch":
        """The same, with an offset for each buffer in turn. A task begins with those offsets."""
        shares = [[[*map(add, task, moves), *task[len(moves) :]] for task in share] for share in self.shares]
        return self._replace(shares=shares)


def merged(launches: Iterable[Launch], threads: int) -> list[Launch]:
    """Independent launches, as one for each kernel."""
    alike: dict[Hashable, list[Launch]] = {}
    for launch in launches:
        alike.setdefault((launch.kernel, *launch.buffers), []).append(launch)
    result = []
    for group in alike.values():
        cycles, given = sum(each.cycles for each in group), [s for each in group for s in each.shares]
        worth = min(threads, len(given), int(cycles / HAND_OVER_CYCLES / 4))
        count = max(worth, *(len(each.shares) for each in group))
        shares = [[task for share in given[first::count] for task in share] for first in range(count)]
        result.append(group[0]._replace(shares=shares, cycles=cycles))
    return result
