"""Which sums of a convolution are long enough to drift, and the totals that keep them from it."""

from collections.abc import Sequence

from ...isa.operands import Vec
from ...isa.types import F64, Type
from ...isa.vector import Vectors
from ..summation import MOST_PLAIN_TERMS, add_compensated
from .staging import fill


def is_long(sums: Type, terms: int) -> bool:
    """For the terms that one lane adds. Integers are exact, and float64 has digits to spare."""
    return terms > MOST_PLAIN_TERMS and not sums.integer and sums.size < F64.size


class RunningTotals:
    """A compensated total on the stack, for each of some registers."""

    def __init__(self, vec: Vectors, count: int) -> None:
        self._vec, self._start = vec, vec.asm.slot(size=2 * count * vec.bytes)
        fill(vec.asm, self._start, 2 * count * vec.bytes, vec.type)

    def add(self, rows: Sequence[Sequence[Vec]]) -> None:
        """Leaves the totals in the registers."""
        for index, value in enumerate(value for row in rows for value in row):
            total = self._start + 2 * index * self._vec.bytes
            add_compensated(self._vec, value, total, total + self._vec.bytes)
