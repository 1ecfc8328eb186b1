"""A sparse product as the kernels see it, and the ways in which it can be cut up."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ...isa.levels import Level
from ...isa.types import Type
from ..epilogue import Epilogue, Matrix
from ..nest import Axis, merge_axes
from ..target import ceil_div, round_up

_SMALLEST_REGISTER = 16  # bytes; packing transposes nothing smaller


@dataclass(frozen=True)
class Problem:
    """A is m by k. The dense buffers are B, the epilogue's arrays and the result, in that order."""

    m: int
    k: int
    n: int
    sums: Type
    b: Matrix
    epilogue: Epilogue
    batch: tuple[Axis, ...] = ()  # with a stride for each dense buffer

    def simplified(self) -> Problem:
        """Merges batch axes, and turns the last into more columns if its strides allow that."""
        matrices = self.b, *self.epilogue.matrices
        own = Axis(self.n, tuple(matrix.column_stride for matrix in matrices))
        *batch, columns = merge_axes([*self.batch, own]) or [own]
        b, *arrays, out = (
            replace(matrix, column_stride=stride)
            for matrix, stride in zip(matrices, columns.strides, strict=True)
        )
        epilogue = replace(self.epilogue, arrays=tuple(arrays), out=out)
        return replace(self, n=columns.length, b=b, epilogue=epilogue, batch=tuple(batch))


@dataclass(frozen=True)
class Blocking:
    level: Level
    sums: Type
    width: int  # columns in a strip of B
    depth: int  # rows of the strip that are packed at a time; 0 if B is read in place
    panel: int  # rows of A whose sums are finished together
    passes: int = 1  # of packing, each of which takes every so many rows

    @property
    def vectors(self) -> int:
        return ceil_div(self.width * self.sums.size, self.level.vector_bytes)

    @property
    def pitch(self) -> int:
        """Bytes from one packed row, or row of sums, to the next. No vector straddles a cache line."""
        size, vector = self.width * self.sums.size, self.level.vector_bytes
        if size >= vector:
            return round_up(size, vector)
        return size if self.width == 1 else max(_SMALLEST_REGISTER, 1 << (size - 1).bit_length())

    @property
    def height(self) -> int:
        """Sets of sums that are worked on at once, to hide the latency of the FMA."""
        return 4 if self.vectors <= 2 else 2

    def splits(self, k: int) -> bool:
        """Whether a row of A is met in several pieces, one for each block of the strip."""
        return 0 < self.depth < k
