"""A product in which each row gets the same bits, whatever rows come with it.

Rows never meet, so only the order of a sum could depend on M. That follows from the dot unit, the packing
of B and the blocks of K, which are here chosen from K and N alone. The tile and the threads stay free.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..reference.cast import Array, numpy_type, type_of
from ..reference.ordered import matmul_in_order
from .matmul import MatmulOp
from .op import Context, Layout, Lowering

NOTE = "invariant: the sums are added in the same order for any number of rows"


class InvariantMatmulOp(MatmulOp):
    """Its `precision` is invariant. As a class of its own, it escapes the passes that merge products."""

    def reference(self, inputs: Sequence[Array]) -> Array:
        a, b, *arrays = inputs
        sums = self.sum_type([type_of(a.dtype), type_of(b.dtype)])
        if sums.integer:
            return super().reference(inputs)
        return self.finished(matmul_in_order(a, b, numpy_type(sums)), arrays)

    def lower(self, inputs: Sequence[Layout], out: Layout, context: Context) -> Lowering:
        lowering = self._on_packed(inputs, out, context)
        return lowering._replace(notes=lambda: [*lowering.notes(), NOTE])
