"""The product of a sparse operand and a dense one, with the shapes of np.matmul.

The kernels have the sparse operand on the left. If it is on the right, they compute the transposed product.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...isa.types import Type
from ...kernels.epilogue import Strides
from ...kernels.nest import Axis
from ...kernels.sparse import schedule
from ...kernels.sparse.compressed import ROW_WEIGHT, CompressedKernel, CompressedTypes
from ...kernels.sparse.problem import SparseProblem, may_drift
from ...kernels.sparse.schedule import PatternProfile, SparseSchedule
from ...kernels.sparse.stream import MANY_BLOCKS, StreamKernel
from ...kernels.sparse.strip import StripLoop
from ...kernels.sparse.totals import table_slots
from ...kernels.sparse.unrolled import Pattern, UnrolledKernel
from ...kernels.spec import Launch
from ...kernels.target import ceil_div
from ...reference import sparse as reference
from ...reference.cast import Array, numpy_type, type_of
from ..op import OUT, Context, Layout, Lowering, Shape
from ..precision import sum_type
from ..product import ProductOp, Shapes
from .stream_layout import StreamContents


@dataclass(frozen=True)
class _KernelChoice:
    """What differs between the kernels."""

    kernel: CompressedKernel | StreamKernel | UnrolledKernel
    schedule: SparseSchedule
    parts: int  # that the sparse operand's rows are cut into
    words: Callable[[range], Sequence[int]]  # the task's own, for some of those parts
    notes: Sequence[str]


@dataclass(frozen=True)
class SparseOp(ProductOp):
    """The first operand is the sparse one's values, and the last is the dense one."""

    shape: Shape  # of the sparse operand
    on_left: bool

    def infer(self, inputs: Sequence[Layout]) -> tuple[Type, Shape]:
        return self.type, self._shapes(inputs[len(self.operands) - 1].shape).result

    def problem(self, values: Type, layouts: Sequence[Layout]) -> SparseProblem:
        """`layouts` are those of the dense operand, the epilogue's arrays and the result."""
        dense, *others = layouts
        shapes = batch, m, k, n, has_rows, has_columns = self._shapes(dense.shape)
        rows, columns = m if has_rows else None, n if has_columns else None
        strides, matrices = zip(
            shapes.split(dense, *((k, columns) if self.on_left else (rows, k))),
            *(shapes.split(layout, rows, columns) for layout in others),
            strict=True,
        )
        if not self.on_left:
            m, n, matrices = n, m, tuple(Strides(element, across, down) for element, down, across in matrices)
        axes = tuple(map(Axis, batch, zip(*strides, strict=True)))
        return SparseProblem(
            m, k, n, sum_type(values, dense.type), matrices, self.epilogue, axes
        ).simplified()

    def lower(self, inputs: Sequence[Layout], out: Layout, context: Context) -> Lowering:
        dense_at = len(self.operands) - 1
        problem = self.problem(inputs[0].type, [*inputs[dense_at:], out])
        choice = self._choose(problem, inputs, context)
        kernel, own = choice.kernel, choice.kernel.buffers
        shares = [
            [kernel.loop.task(problem, len(own), box[:-1], *choice.words(box[-1])) for box in share]
            for share in schedule.share_out(problem, choice.schedule, context.threads, choice.parts)[1]
        ]
        buffers = *own, *self.names(len(inputs))[dense_at:], OUT
        launch = Launch(kernel, shares, buffers, choice.schedule.cycles(problem))
        return Lowering([launch], lambda: self._describe(problem, inputs[0].shape[0], choice))

    @abstractmethod
    def _choose(
        self, problem: SparseProblem, inputs: Sequence[Layout], context: Context
    ) -> _KernelChoice: ...

    @property
    def _name(self) -> str:
        """Of the sparse operand."""
        return "a" if self.on_left else "b"

    def _shapes(self, dense: Shape) -> Shapes:
        return Shapes.of(self.shape, dense) if self.on_left else Shapes.of(dense, self.shape)

    def _describe(self, problem: SparseProblem, entries: int, choice: _KernelChoice) -> Iterator[str]:
        m, k, n, blocking = problem.m, problem.k, problem.n, choice.schedule.blocking
        times = f"{problem.batch_size} times " if problem.batch else ""
        mirror = "" if self.on_left else ", computed as (b.T @ a.T).T"
        packing = f"packed {blocking.depth} rows of a strip at a time" if blocking.depth else "read in place"
        yield f"problem: {times}{m}x{k}:{k}x{n} with {entries} entries{mirror}"
        yield f"strips: {blocking.width} of the {n} columns at a time, sums in {problem.sums.numpy_name}"
        yield f"{'b' if self.on_left else 'a'}: {packing}"
        yield from choice.notes
        if self.fused:
            yield f"fused: {self.fused}"

    def _of_entries(self, inputs: Sequence[Array], rows: Array, columns: Array) -> Array:
        """The reference, given where each entry is in the kernels' A."""
        data, (dense, *arrays) = inputs[0], inputs[len(self.operands) - 1 :]
        shapes, sums = self._shapes(dense.shape), sum_type(type_of(data.dtype), type_of(dense.dtype))
        m = shapes.m if self.on_left else shapes.n
        exact = reference.sparse_product(data, rows, columns, m, dense, self.on_left)
        with np.errstate(all="ignore"):
            return self.finished(exact.reshape(shapes.result).astype(numpy_type(sums)), arrays)


@dataclass(frozen=True)
class CompressedOp(SparseOp):
    """Reads three contiguous arrays in place. Their indices have been checked."""

    operands = ("data", "indices", "indptr", "dense")

    by_rows: bool  # of the kernels' A. If not, `schedule.fits_by_columns` must hold.

    def reference(self, inputs: Sequence[Array]) -> Array:
        _, indices, indptr, *_ = inputs
        lines = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
        return self._of_entries(inputs, *((lines, indices) if self.by_rows else (indices, lines)))

    def _choose(self, problem: SparseProblem, inputs: Sequence[Layout], context: Context) -> _KernelChoice:
        (values, (entries,), _), indices, indptr, *_ = inputs
        name, m = self._name, problem.m
        if self.by_rows:
            chosen = schedule.by_rows(problem, PatternProfile(entries), context.target)
            parts = schedule.row_parts(problem, chosen, context.threads)
            notes = [f"{name}: checked on every call and read in place; each result is summed in registers"]
        else:
            chosen, parts = schedule.by_columns(problem, entries, context.target, context.threads), 1
            notes = [
                f"{name}: checked on every call and read in place; each entry is added to sums in memory",
                f"passed over: summing in registers, which needs {name} as "
                + ("CSR" if self.on_left else "CSC"),
            ]
        notes.append(
            f"passed over: the prepared kernels; if {name} is constant, use jitdnn.Matmul({name}={name})"
        )
        weight, slots = entries + ROW_WEIGHT * m, table_slots(problem.sums, m, entries)

        def words(own: range) -> list[int]:
            return [m, problem.k, entries, weight * own.start // parts, weight * own.stop // parts, slots]

        types = CompressedTypes(values, indices.type.size, indptr.type.size)
        loop = StripLoop.of(problem, chosen.blocking)
        kernel = CompressedKernel(loop, types, self.by_rows, may_drift(problem.sums, entries))
        return _KernelChoice(kernel, chosen, parts, words, notes)


@dataclass(frozen=True)
class PreparedOp(SparseOp):
    """The reference reads the arrays of a `SortedMatrix`, and the kernels the same entries, laid out.

    `PreparedMatrix.prepare` lays them out for one level and dense operand, and fills in `form`.
    """

    operands = ("data", "indices", "indptr", "rows", "laid_out", "dense")

    form: tuple[SparseSchedule, StreamContents | Pattern] | None = None

    def reference(self, inputs: Sequence[Array]) -> Array:
        _, indices, indptr, rows, *_ = inputs
        return self._of_entries(inputs, np.repeat(rows, np.diff(indptr)), indices)

    def _choose(self, problem: SparseProblem, inputs: Sequence[Layout], context: Context) -> _KernelChoice:
        assert self.form
        chosen, contents = self.form
        loop = StripLoop.of(problem, blocking := chosen.blocking)
        if not isinstance(contents, StreamContents):
            note = f"{self._name}: its pattern is written into the code, and rows share their loads"
            return _KernelChoice(UnrolledKernel(loop, contents), chosen, 1, lambda _: (), [note])
        index_size, kinds, starts, shared = contents
        blocks = min(ceil_div(problem.k, blocking.depth), MANY_BLOCKS) if blocking.depth else 1
        kernel = StreamKernel(loop, index_size, kinds, blocks, chosen.prefetches_b, chosen.prefetches_out)
        sharing = f"; {shared} entries share their loads" if shared else ""
        note = (
            f"{self._name}: laid out once; panels of up to {blocking.panel} rows are sorted by length, "
            f"and go {blocking.group_rows} rows at a time{sharing}"
        )

        def words(own: range) -> list[int]:
            return [*starts[own.start], starts[own.stop][0], problem.k]

        return _KernelChoice(kernel, chosen, len(starts) - 1, words, [note])
