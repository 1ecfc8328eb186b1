"""A sparse operand that is a primitive's constant."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from itertools import pairwise
from typing import Any

from ...isa.types import F64, Type
from ...kernels.sparse import schedule
from ...kernels.sparse.unrolled import Pattern
from ...runtime.cache import Cache
from ..arrays import Array, Layout, converted, is_untyped, numpy_type
from ..machine import machine
from ..options import Options
from ..plan import Plan
from .analysis import profile
from .checker import verify
from .csr import CSR, Prepared, Transposed
from .formats import Compressed, checked, parts_of
from .planner import Product, plan_stream, plan_unrolled
from .stream_layout import Contents, lay_out

# Each layout holds all the entries, and suits some widths of the dense operand. A dozen suit every width.
_LAYOUT_BYTES_KEPT = 256 << 20
_FEWEST_LAYOUTS_KEPT = 4


class ConstantSparse(Prepared):
    """A checked and sorted copy. How it is laid out depends on the dense operand, so waits for a call."""

    def __init__(self, options: Options, value: object, on_left: bool) -> None:
        parts = parts_of(value, on_left)
        given = checked(parts, F64)
        if not on_left:
            options.check_columns(given.shape[1] if len(given.shape) > 1 else 1)
        copy = Compressed(given.data.copy(), given.indices.copy(), given.indptr.copy(), *given[3:])
        verify(copy)
        self.matrix = matrix = copy.sorted() if copy.lines_are_outputs(on_left) else copy.flipped()
        self._is_untyped = is_untyped(parts[0])
        self._profile = profile(matrix)
        size = matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes
        self._layouts: Cache[tuple[Array, Contents]] = Cache(
            max(_FEWEST_LAYOUTS_KEPT, _LAYOUT_BYTES_KEPT // size)
        )
        self._pattern: Pattern | None = None
        if len(matrix.data) + len(matrix.indptr) <= schedule.MOST_UNROLLED_INSTRUCTIONS:
            rows = pairwise(matrix.indptr)
            self._pattern = tuple(tuple(matrix.indices[start:end].tolist()) for start, end in rows)

    def plain(self) -> CSR | Transposed:
        data, indices, indptr, shape, by_rows = self.matrix
        sides: Any = shape if by_rows else shape[::-1]
        matrix = CSR(data.tolist() if self._is_untyped else data, indices, indptr, sides)
        return matrix if by_rows else matrix.T

    def beside(self, other: Type) -> Compressed:
        """The matrix, whose values take the dense operand's type if they were given as a list."""
        matrix = self.matrix
        return matrix._replace(data=converted(matrix.data, other, "data")) if self._is_untyped else matrix

    def prepared(
        self, matrix: Compressed, product: Product, out: Layout
    ) -> tuple[Array, Callable[..., Plan], tuple[Hashable, ...]]:
        """For what `beside` gave: the kernel's buffer, its planner, and arguments that suit any `out`."""
        problem, target = product.problem(out), machine().target(product.level)
        chosen = schedule.by_rows(problem, self._profile, target)
        if self._pattern:
            unrolled = schedule.unrolled(problem, self._profile, target, self._pattern)
            if unrolled and unrolled.cycles(problem) < chosen.cycles(problem):
                values = matrix.data.astype(numpy_type(product.sums))
                return values, plan_unrolled, (product, unrolled, self._pattern)
        blocking, parts = chosen.blocking, schedule.row_parts(problem, chosen, product.threads)
        form = matrix.type, blocking.sums, blocking.height, blocking.depth or problem.k, blocking.panel, parts
        buffer, contents = self._layouts.get(form, lambda: lay_out(matrix, blocking, parts))
        return buffer, plan_stream, (product, chosen, len(matrix.data), contents)
