"""Whether a compressed matrix's indices can be followed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ...isa.types import S32, Type
from ...kernels.sparse.check import IndexCheckKernel
from ...kernels.spec import Launch
from ...reference import sparse as reference
from ...reference.cast import Array
from ..op import OUT, Context, Layout, Lowering, Op, Shape

_CYCLES_PER_INDEX = 0.25


@dataclass(frozen=True)
class IndexCheckOp(Op):
    """The inputs are contiguous. The result's one element is 1 if they are malformed, and otherwise 0."""

    operands = ("indices", "indptr")

    limit: int  # which every index must be below

    def infer(self, inputs: Sequence[Layout]) -> tuple[Type, Shape]:
        if not inputs[1].shape[0]:
            raise ValueError("indptr has length 0, but must at least hold a 0")
        return S32, (1,)

    def lower(self, inputs: Sequence[Layout], out: Layout, context: Context) -> Lowering:
        indices, indptr = inputs
        entries, lines = indices.shape[0], indptr.shape[0] - 1
        greatest = min(self.limit, indices.type.sign_bit) - 1  # a signed index can be no greater
        task = [0, 0, 0, entries, lines, greatest]  # each buffer's offset, then an `IndexCheckTask`
        kernel = IndexCheckKernel(context.level, indices.type.size, indptr.type.size)
        launch = Launch(kernel, [[task]], (*self.operands, OUT), (entries + lines) * _CYCLES_PER_INDEX)
        return Lowering([launch], lambda: ["checks a sparse operand's indices"])

    def reference(self, inputs: Sequence[Array]) -> Array:
        return reference.is_malformed(inputs[0], inputs[1], self.limit)
