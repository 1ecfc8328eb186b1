"""A matrix product as the kernel sees it: sizes, types and strides."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ...isa.dot import DotUnit
from ..epilogue import Epilogue, Matrix
from ..nest import Axis, merge_axes
from ..pack import Packing


@dataclass(frozen=True)
class Problem:
    """The buffers are A, B, the epilogue's arrays and the result, in that order."""

    m: int
    k: int
    n: int
    a: Matrix
    b: Matrix | Packing  # a packing if B is a constant that is packed already
    epilogue: Epilogue
    batch: tuple[Axis, ...] = ()
    zero_point: int = 0

    def corrects(self, unit: DotUnit) -> bool:
        """Whether the unit's product differs from the wanted one by a multiple of B's column sums."""
        return self.zero_point + unit.shift(self.a.type) != 0

    @property
    def row_strides(self) -> tuple[int, ...]:
        return self.a.row_stride, 0, *(matrix.row_stride for matrix in self.epilogue.matrices)

    def simplified(self) -> Problem:
        """Merges batch axes, and turns those that share one B into more rows."""
        *batch, rows = merge_axes([*self.batch, Axis(self.m, self.row_strides)]) or [
            Axis(1, self.row_strides)
        ]
        if rows.strides[1]:  # one row, so this is a batch axis after all
            return replace(self, batch=(*batch, rows))
        a_stride, _, *others = rows.strides
        *arrays, out = (
            replace(matrix, row_stride=stride)
            for matrix, stride in zip(self.epilogue.matrices, others, strict=True)
        )
        epilogue = replace(self.epilogue, arrays=tuple(arrays), out=out)
        return replace(
            self, m=rows.length, a=replace(self.a, row_stride=a_stride), epilogue=epilogue, batch=tuple(batch)
        )

    def transposed(self) -> Problem:
        """The same product as out.T = B.T @ A.T. The first two buffers change places."""
        assert isinstance(self.b, Matrix) and not self.zero_point
        batch = tuple(
            Axis(axis.length, (axis.strides[1], axis.strides[0], *axis.strides[2:])) for axis in self.batch
        )
        return Problem(
            self.n,
            self.k,
            self.m,
            self.b.transposed(),
            self.a.transposed(),
            self.epilogue.transposed(),
            batch,
        )
