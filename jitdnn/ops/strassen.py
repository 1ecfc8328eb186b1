"""A large product by Strassen's method, which takes the part that divides into blocks.

Ordinary products do the rest: the last few values of K first, which also clears the result, and then the
last rows and columns. The sums gather in the result itself, so the user's epilogue is a loop at the end.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..isa.dot import DotUnit, Fma
from ..kernels.epilogue import SUMS, Strides
from ..kernels.expr.node import read, substitute
from ..kernels.matmul import strassen
from ..kernels.matmul.problem import MatmulProblem
from ..kernels.spec import Launch
from ..runtime.memory import LARGE_SHARED
from .fused import FusedOp
from .matmul import MatmulOp
from .op import OUT, SHARED, Context, Layout, Lowering
from .precision import ProductSize

_MOST_LEVELS = 2
_MOST_WORK = 1 << 48  # multiplications; the list of launches grows with them


class StrassenOp(MatmulOp):
    """Its result has the type of its sums."""

    writes_once = False

    def lower(self, inputs: Sequence[Layout], out: Layout, context: Context) -> Lowering:
        problem, names = self._problem([*inputs[:2], out], None).simplified(), ["a", "b", OUT, SHARED]
        if not problem.out.rows_are_dense:
            problem, names[:2] = problem.transposed(), ["b", "a"]
        m, k, n = problem[:3]
        unit = self.precision.unit(context.level, problem.a.type, problem.b.type, ProductSize(m, k, n))
        least = strassen.least_side(context.target)
        levels = min((min(m, k, n) // least).bit_length() - 1, _MOST_LEVELS)
        if objection := _objection(problem, unit, levels, least):
            ordinary = super().lower(inputs, out, context)
            return ordinary._replace(notes=lambda: [*ordinary.notes(), f"not Strassen's method: {objection}"])

        side, panel = 1 << levels, strassen.packing_for(unit, context.target).panel
        block = problem._replace(m=m // side, k=k // side, n=n // (side * panel) * panel)
        core = strassen.Strassen(block, unit, context.target, context.threads, names, LARGE_SHARED)
        each = [
            *self._edges(problem, side * block.m, side * block.k, side * block.n, names, context),
            *core.launches(levels),
        ]
        launches = [launch.shifted(offsets) for offsets in _matrices(problem, names) for launch in each]

        def notes() -> Iterator[str]:
            yield f"problem: {f'{problem.products} times ' * bool(problem.batch)}{m}x{k}:{k}x{n}"
            yield (
                f"Strassen's method: {7**levels} products of {block.m}x{block.k}:{block.k}x{block.n} "
                f"in place of {8**levels}, with their additions in the packing and the epilogue"
            )
            yield f"unit: {unit}"
            if self.fused:
                yield f"in a loop at the end: {self.fused}"

        return Lowering([*launches, *self._finish(inputs[2:], out, context)], notes)

    def _edges(
        self, problem: MatmulProblem, m: int, k: int, n: int, names: Sequence[str], context: Context
    ) -> Iterator[Launch]:
        """All but the first m x k x n of one product. Together they write the whole result."""
        plain, (a, b, out) = replace(self, epilogue=None, fused=""), problem.matrices
        for rows, depth, columns in [
            (range(m), range(k, problem.k), range(n)),
            (range(m, problem.m), range(problem.k), range(n)),
            (range(problem.m), range(problem.k), range(n, problem.n)),
        ]:
            if rows and columns:
                parts = [_part(a, rows, depth), _part(b, depth, columns), _part(out, rows, columns)]
                (left, right, result), starts = zip(*parts, strict=True)
                renamed = dict(zip(("a", "b", OUT, SHARED), names, strict=True))
                for launch in plain._lowered([left, right], result, context, None).launches:
                    yield launch.renamed(renamed).shifted(dict(zip(names, starts, strict=False)))

    def _finish(self, arrays: Sequence[Layout], out: Layout, context: Context) -> list[Launch]:
        if not self.epilogue:
            return []
        results = substitute([self.epilogue], {read(SUMS, out.type): read(len(arrays), out.type)})
        [loop] = FusedOp(results).lower([*arrays, out], out, context._replace(out_is_cold=False)).launches
        return [loop._replace(buffers=(*self.names(len(arrays) + 2)[2:], OUT, OUT))]


def _objection(problem: MatmulProblem, unit: DotUnit, levels: int, least: int) -> str | None:
    if levels < 1:
        return f"on this CPU it pays only if M, K and N are all at least {2 * least}"
    if type(unit) is not Fma:
        return f"its sums would have to be rounded again for {unit.instruction}"
    if not problem.out.rows_are_dense:
        return "neither the rows nor the columns of the result are dense"
    if math.prod(problem[:3]) * problem.products > _MOST_WORK:
        return "it is planned for at most 2^48 multiplications"
    return None


def _part(matrix: Strides, rows: range, columns: range) -> tuple[Layout, int]:
    """With its offset."""
    start = rows.start * matrix.row_stride + columns.start * matrix.column_stride
    return Layout(matrix.type, (len(rows), len(columns)), matrix[1:]), start


def _matrices(problem: MatmulProblem, names: Sequence[str]) -> Iterator[dict[str, int]]:
    """The buffers' offsets, for each product of the batch."""
    for index in np.ndindex(*[axis.length for axis in problem.batch]):
        yield {
            name: sum(at * axis.strides[buffer] for at, axis in zip(index, problem.batch, strict=True))
            for buffer, name in enumerate(names[:3])
        }
