"""What dense products, sparse ones and convolutions share: the shapes of np.matmul, and the epilogue."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..isa.types import Type
from ..kernels.epilogue import SUMS, Strides
from ..kernels.expr.node import Expr, walk
from ..reference.cast import Array, cast, flushed, numpy_type
from ..reference.expr import evaluate
from .op import Layout, Op, Shape
from .precision import Precision, sum_type


@dataclass(frozen=True)
class ProductOp(Op):
    """out = epilogue(sums). Inputs after the operands are the epilogue's, and broadcast to `out`."""

    type: Type  # of the result
    epilogue: Expr | None
    fused: str  # the epilogue, in the user's words
    zero_point: int
    precision: Precision

    @property
    def flushes(self) -> bool:
        return self.precision.ftz

    def sum_type(self, inputs: Sequence[Type]) -> Type:
        return sum_type(inputs[0], inputs[len(self.operands) - 1])

    def finished(self, sums: Array, arrays: Sequence[Array]) -> Array:
        """The reference's last step."""
        if self.epilogue:
            sums = flushed(sums) if self.flushes else sums
            sums = evaluate(walk([self.epilogue]), {SUMS: sums, **dict(enumerate(arrays))})
        return cast(sums, numpy_type(self.type))


class Shapes(NamedTuple):
    """np.matmul's rules. A 1-D operand is a matrix of one row or column, which the result then lacks."""

    batch: Shape
    m: int
    k: int
    n: int
    has_rows: bool
    has_columns: bool

    @classmethod
    def of(cls, a: Shape, b: Shape) -> Shapes:
        if not a or not b:
            raise ValueError(f"matmul needs operands of at least one dimension, not shapes {a} and {b}")
        (m, k), (depth, n) = a[-2:] if len(a) > 1 else (1, *a), b[-2:] if len(b) > 1 else (*b, 1)
        if k != depth:
            raise ValueError(f"shapes {a} and {b} do not match: a has {k} columns and b has {depth} rows")
        if (batch := a[:-2]) != b[:-2] and len(b) > 2:
            extra = len(batch) - len(b[:-2])
            pairs = list(zip((1,) * -extra + batch, (1,) * extra + b[:-2], strict=True))
            if any(left != right and 1 not in (left, right) for left, right in pairs):
                raise ValueError(f"shapes {a} and {b} do not match: their batch axes do not broadcast")
            batch = tuple(right if left == 1 else left for left, right in pairs)
        return cls(batch, m, k, n, len(a) > 1, len(b) > 1)

    @property
    def result(self) -> Shape:
        return self.batch + (self.m,) * self.has_rows + (self.n,) * self.has_columns

    def split(self, layout: Layout, rows: int | None, columns: int | None) -> tuple[Shape, Strides]:
        """The batch strides and the matrix of a layout with such rows and columns; None if it lacks one."""
        batch, size = len(self.batch), layout.type.size
        strides = layout.strides_as(self.batch + (0,) * ((rows is not None) + (columns is not None)))
        # An axis of one element has no stride of its own. Calling it dense opens the most paths.
        down, across = (
            size if rows in (None, 1) else strides[batch],
            size if columns in (None, 1) else strides[-1],
        )
        return strides[:batch], Strides(layout.type, down, across)
