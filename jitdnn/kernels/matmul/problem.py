"""A matrix product as the kernel sees it: sizes, types and strides."""

from __future__ import annotations

import math
from typing import NamedTuple

from ...isa.dot import DotUnit
from ..epilogue import DenseBuffers, Strides
from ..expr.node import Expr
from ..nest import Axis, merge_axes
from ..pack import Packing

MANY_ROWS = 96  # from here on, M splits evenly into tiles of MR and MR - 1 rows


class _Fields(NamedTuple):
    m: int
    k: int
    n: int
    matrices: tuple[Strides, ...]  # the buffers: A, B, the epilogue's arrays and the result
    expr: Expr | None = None  # of the epilogue
    packing: Packing | None = None  # if B is packed already. Its strides then mean nothing.
    batch: tuple[Axis, ...] = ()
    zero_point: int = 0
    has_any_strides: bool = False  # those given only stand for the ones that come with the task


class MatmulProblem(_Fields, DenseBuffers):
    __slots__ = ()

    B_INDEX = 1

    @property
    def a(self) -> Strides:
        return self.matrices[0]

    @property
    def products(self) -> int:
        """How many the batch has."""
        return math.prod(axis.length for axis in self.batch)

    @property
    def row_strides(self) -> tuple[int, ...]:
        return self.matrices[0].row_stride, 0, *[matrix.row_stride for matrix in self.matrices[2:]]

    def corrects(self, unit: DotUnit) -> bool:
        """Whether the unit's product differs from the wanted one by a multiple of B's column sums."""
        return self.zero_point + unit.shift(self.a.type) != 0

    def simplified(self) -> MatmulProblem:
        """Merges batch axes, and turns those that share one B into more rows."""
        batch = merge_axes(self.batch)
        if not batch or batch[-1].strides[1]:
            return self._replace(batch=tuple(batch))
        *batch, rows = merge_axes([*batch, Axis(self.m, self.row_strides)])
        a, _, *others = (
            matrix._replace(row_stride=stride)
            for matrix, stride in zip(self.matrices, rows.strides, strict=True)
        )
        return self._replace(m=rows.length, matrices=(a, self.b, *others), batch=tuple(batch))

    def transposed(self) -> MatmulProblem:
        """The same product as out.T = B.T @ A.T. The first two buffers change places."""
        assert not self.packing and not self.zero_point
        a, b, *others = [Strides(element, across, down) for element, down, across in self.matrices]
        batch = [Axis(length, (strides[1], strides[0], *strides[2:])) for length, strides in self.batch]
        return MatmulProblem(self.n, self.k, self.m, (b, a, *others), self.expr, None, tuple(batch))
