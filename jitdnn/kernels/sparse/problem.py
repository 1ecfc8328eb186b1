"""A sparse product as the kernels see it, and the ways in which it can be cut up."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from ...isa.levels import Level
from ...isa.types import F32, Type
from ..epilogue import DenseBuffers, Strides
from ..expr.node import Expr
from ..nest import Axis, merge_axes
from ..summation import MOST_PLAIN_TERMS
from ..target import ceil_div, round_up

_SMALLEST_REGISTER = 16  # bytes; packing transposes nothing smaller


def may_drift(sums: Type, terms: int) -> bool:
    """Whether a sum of so many terms needs compensation. In float64, none that fits in memory does."""
    return sums is F32 and terms > MOST_PLAIN_TERMS


@dataclass(frozen=True)
class SparseProblem(DenseBuffers):
    """A is m by k."""

    B_INDEX = 0

    m: int
    k: int
    n: int
    sums: Type
    matrices: tuple[Strides, ...]  # the dense buffers: B, the epilogue's arrays and the result
    expr: Expr | None  # of the epilogue
    batch: tuple[Axis, ...]  # with a stride for each dense buffer

    @property
    def batch_size(self) -> int:
        return math.prod(axis.length for axis in self.batch)

    def simplified(self) -> SparseProblem:
        """Merges batch axes, and turns the last into more columns if its strides allow that."""
        own = Axis(self.n, tuple(matrix.column_stride for matrix in self.matrices))
        *batch, columns = merge_axes([*self.batch, own]) or [own]
        matrices = tuple(
            matrix._replace(column_stride=stride)
            for matrix, stride in zip(self.matrices, columns.strides, strict=True)
        )
        return replace(self, n=columns.length, matrices=matrices, batch=tuple(batch))


@dataclass(frozen=True)
class SparseBlocking:
    level: Level
    sums: Type
    width: int  # columns in a strip of B
    depth: int  # rows of the strip that are packed at a time; 0 if B is read in place
    panel: int  # rows of A whose sums are finished together; 0 if all are
    passes: int = 1  # of packing: pass p copies rows p, p + passes, and so on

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
    def group_rows(self) -> int:
        """Rows of sums that are in registers at once, to hide the latency of the FMA."""
        return 4 if self.vectors <= 2 else 2

    def splits(self, k: int) -> bool:
        """Whether K is cut into blocks, so that a row's partial sums wait in scratch between them."""
        return 0 < self.depth < k
