"""A sparse matrix that never changes, with each layout of its entries that a product has needed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from ...isa.levels import REFERENCE
from ...kernels.sparse import schedule
from ...kernels.sparse.unrolled import Pattern
from ...reference.cast import Array, numpy_type, type_of
from ...runtime.cache import Cache
from ..op import Context, Layout
from ..run import layout_of
from .analysis import profile
from .product import PreparedOp
from .sorted_matrix import SortedMatrix
from .stream_layout import StreamContents, lay_out

# Each layout holds all the entries, and suits some widths of the dense operand. A dozen suit every width.
_LAYOUT_BYTES_KEPT = 256 << 20
_FEWEST_LAYOUTS_KEPT = 4


class PreparedMatrix:
    def __init__(self, matrix: SortedMatrix) -> None:
        self.matrix, self._profile = matrix, profile(matrix)
        size = matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes
        self._layouts: Cache[tuple[Array, StreamContents]] = Cache(
            max(_FEWEST_LAYOUTS_KEPT, _LAYOUT_BYTES_KEPT // size)
        )
        self._pattern: Pattern | None = None
        if len(matrix.data) + matrix.m < schedule.MOST_UNROLLED_INSTRUCTIONS:
            rows = pairwise(matrix.indptr)
            self._pattern = tuple(tuple(matrix.indices[start:end].tolist()) for start, end in rows)

    def prepare(
        self, op: PreparedOp, data: Array, dense: Sequence[Array], context: Context
    ) -> tuple[PreparedOp, list[Array]]:
        """`op` with its form, which suits a result of any strides, and its inputs.

        `data` is the matrix's values, in the type to use. `dense` is that operand and the epilogue's arrays.
        """
        matrix = self.matrix._replace(data=data)
        inputs = [data, matrix.indices, matrix.indptr, matrix.rows, data, *dense]
        layouts, place = list(map(layout_of, inputs)), op.operands.index("laid_out")
        out = Layout.contiguous(*op.infer(layouts))
        if context.level is REFERENCE or 0 in out.shape:
            return op, inputs
        problem = op.problem(type_of(data.dtype), [*layouts[place + 1 :], out])
        chosen = schedule.by_rows(problem, self._profile, context.target)
        if self._pattern:
            unrolled = schedule.unrolled(problem, self._profile, context.target, self._pattern)
            if unrolled and unrolled.cycles(problem) < chosen.cycles(problem):
                inputs[place] = data.astype(numpy_type(problem.sums))
                return replace(op, form=(unrolled, self._pattern)), inputs
        blocking, parts = chosen.blocking, schedule.row_parts(problem, chosen, context.threads)
        key = (
            data.dtype,
            blocking.sums,
            blocking.group_rows,
            blocking.depth or problem.k,
            blocking.panel,
            parts,
        )
        inputs[place], contents = self._layouts.get(key, lambda: lay_out(matrix, blocking, parts))
        return replace(op, form=(chosen, contents)), inputs
