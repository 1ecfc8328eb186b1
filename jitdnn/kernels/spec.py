"""What planners hand over: which kernel to run, on which tasks and buffers."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple, Protocol

from ..isa.program import Program

Shares = list[list[list[int]]]  # for each thread, the records of its tasks


class KernelSpec(Hashable, Protocol):
    """All that a kernel's code depends on, as frozen, plain data. It is the key of the kernel cache."""

    def generate(self) -> Program: ...


class Launch(NamedTuple):
    kernel: KernelSpec
    shares: Shares
    buffers: Sequence[str]  # their names, in the order in which the kernel takes them
    cycles: float = 0  # an estimate, for one thread
