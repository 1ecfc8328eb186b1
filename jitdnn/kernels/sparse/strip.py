"""What every sparse kernel does around its products: walk B's strips, pack them, and finish the sums.

    for each matrix of the batch, and each strip of `width` columns:
        body(strip)

The buffers are A's own, then the dense ones. Scratch holds a packed block of the strip, and then a
panel of sums. Both have rows of `pitch` bytes, in the type of the sums.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from ...isa.assembler import Assembler
from ...isa.operands import Gpr, Mem
from ...isa.program import Program
from ...isa.shuffle import interleave
from ...isa.vector import Vectors
from ..epilogue import DenseBuffers, Matrix, Strides
from ..expr.node import Expr
from ..nest import Axis, Cursors, Nest, Span, fork, repeat, step, task_record
from ..pack import Packing, pack_panel
from ..target import PAGE, ceil_div, round_up
from .problem import SparseBlocking, SparseProblem

_WHOLE_STRIPS, _HAS_TAIL, _OWN_WORDS = range(3)


@dataclass(frozen=True)
class StripLoop(DenseBuffers):
    """The loop over strips. The numbers of rows, entries and strips are only in the tasks."""

    B_INDEX = 0

    blocking: SparseBlocking
    tail: int  # columns in the last strip, if they are fewer
    matrices: tuple[Strides, ...]  # as in the problem
    expr: Expr | None
    rank: int

    @classmethod
    def of(cls, problem: SparseProblem, blocking: SparseBlocking) -> StripLoop:
        return cls(blocking, problem.n % blocking.width, problem.matrices, problem.expr, len(problem.batch))

    @property
    def strides(self) -> tuple[int, ...]:
        """From one strip to the next, in each dense buffer."""
        return tuple(self.blocking.width * matrix.column_stride for matrix in self.matrices)

    @property
    def is_plain(self) -> bool:
        """Whether the sums are the result as they are."""
        return not self.expr and self.out.type is self.blocking.sums and self.out.rows_are_dense

    def task(self, problem: SparseProblem, buffers: int, box: Sequence[range], *own: int) -> list[int]:
        """`box` is a range of each batch axis and then of strips. A has so many `buffers`."""
        *batch, strips = box
        whole, fixed = problem.n // self.blocking.width, (0,) * buffers
        origin = [*fixed, *(strips.start * stride for stride in self.strides)]
        axes = [Axis(axis.length, fixed + axis.strides) for axis in problem.batch]
        return task_record(
            origin, axes, batch, min(strips.stop, whole) - strips.start, strips.stop > whole, *own
        )

    def generate(self, name: str, buffers: int, body: Callable[[Strip], None]) -> Program:
        """A whole kernel, in which `body` writes the products of one strip. A has so many `buffers`."""
        level, width = self.blocking.level, self.blocking.width
        asm = Assembler(level, f"sparse_{name}_{self.blocking.sums.name}_{level.name}_n{width}")
        strides = (0,) * buffers + self.strides
        nest = Nest(asm, len(strides), self.rank)
        whole_strips = nest.word(_WHOLE_STRIPS)

        def strip(columns: int) -> None:
            asm.comment(f"a strip of {columns} column{'s' * (columns > 1)}")
            with asm.scope():
                body(Strip(asm, nest, self, columns, at[:buffers], at[buffers:]))

        with nest.axes() as start:
            at = fork(asm, start, strides)
            with asm.when(whole_strips, "g", 0), asm.loop(whole_strips, inner=False):
                strip(width)
                step(asm, at, strides)
            if self.tail:
                with asm.when(nest.word(_HAS_TAIL), "ne", 0):
                    strip(self.tail)
        return asm.finish()


def multiply(asm: Assembler, register: Gpr, factor: int) -> None:
    if factor > 1 and factor.bit_count() == 1:
        asm.shl(register, factor.bit_length() - 1)
    elif isinstance(source := asm.immediate(factor), Gpr):
        asm.imul(register, source)
    elif factor != 1:
        asm.imul(register, register, factor)


def element_address(asm: Assembler, base: Mem, index: Gpr | Mem | int, stride: int) -> Gpr:
    """`base + index * stride`, in a new register."""
    pointer = asm.gpr(index)
    multiply(asm, pointer, stride)
    asm.add(pointer, base)
    return pointer


def row_address(asm: Assembler, base: Gpr, row: Gpr, stride: int, uses: int) -> Mem:
    """`base + row * stride`, which destroys `row`. An indexed operand costs Intel's cores a micro-op more."""
    if stride in (1, 2, 4, 8):
        return base + row * stride
    multiply(asm, row, stride)
    if uses <= 2:
        return base + row
    asm.add(row, base)
    return row + 0


class Strip:
    """Writes the code for one strip of `columns` columns: addresses, packing and the epilogue."""

    def __init__(
        self, asm: Assembler, nest: Nest, loop: StripLoop, columns: int, a: Cursors, dense: Cursors
    ) -> None:
        self.asm, self.loop, self.blocking, self.columns, self.a = asm, loop, loop.blocking, columns, a
        self.vec = vec = Vectors(asm, self.blocking.sums)
        self.counts = [min(vec.lanes, columns - first) for first in range(0, columns, vec.lanes)]
        self._nest, self.b, self._results = nest, dense[0], dense[1:]
        self._sums = round_up(self.blocking.depth * self.blocking.pitch, PAGE)
        packed = Strides(vec.type, self.blocking.pitch, vec.type.size)
        self.source = packed if self.blocking.depth else loop.b  # the layout in which the products read B
        self.rows = asm.gpr(self.b)  # and its address

    def word(self, index: int) -> Mem:
        """One of the body's own words in the task."""
        return self._nest.word(_OWN_WORDS + index)

    @property
    def sums(self) -> Mem:
        return self._nest.scratch + self._sums

    def sums_of(self, row: Gpr) -> Mem:
        """The sums of a row of the panel. `row` is destroyed."""
        return (
            row_address(self.asm, self._nest.scratch, row, self.blocking.pitch, len(self.counts)) + self._sums
        )

    def out_row(self, row: Gpr | Mem | int) -> Gpr:
        return self.row_of(self._results[-1], row, self.loop.out)

    def row_of(self, cursor: Mem, row: Gpr | Mem | int, matrix: Strides) -> Gpr:
        return element_address(self.asm, cursor, row, matrix.row_stride)

    def pack(self, first: Gpr | Mem | int) -> None:
        """Points `rows` at a packed block of the strip, from its row `first` on."""
        asm, b, blocking = self.asm, self.loop.b, self.blocking
        if not blocking.depth:
            return
        done = asm.label("packed")
        with asm.scope():
            start = self.row_of(self.b, first, b)
            if b == self.source and self.columns * b.type.size == blocking.pitch:
                asm.comment("B is as good as packed, unless it is misaligned")
                asm.mov(self.rows, start)
                asm.test(start, min(blocking.pitch, blocking.level.vector_bytes) - 1)
                asm.jump(done, "z")
            asm.comment("pack a block of B")
            source, target = asm.slot(start), asm.slot(self._nest.scratch)
            asm.release(start)
            rows, rest = divmod(blocking.depth, blocking.passes)
            if blocking.passes > 1:
                with repeat(asm, (target, source), blocking.passes, (blocking.pitch, b.row_stride)) as at:
                    self._copy(at, rows, blocking.passes)
                step(
                    asm,
                    (target, source),
                    [rows * blocking.passes * x for x in (blocking.pitch, b.row_stride)],
                )
            if blocking.passes == 1 or rest:
                self._copy((target, source), rest or rows, 1)
            asm.mov(self.rows, self._nest.scratch)
        asm.place(done)

    def _copy(self, at: Cursors, rows: int, every: int) -> None:
        b, (target, source) = self.loop.b, at
        packing = Packing(self.vec.type, 1, every * self.blocking.pitch // self.vec.type.size)
        picked = Matrix(b.type, every * b.row_stride, b.column_stride)
        pack_panel(self.asm, packing, target, source, picked, self.columns, Span(self.asm, rows))

    def finish(self, first: Gpr | Mem | int, count: Gpr | Mem | int) -> None:
        """Takes `count` rows of sums through the epilogue, to the result's rows from `first` on."""
        asm, vec, epilogue, pitch = self.asm, self.vec, self.loop.epilogue, self.blocking.pitch
        asm.comment("finish a panel")
        with asm.scope():
            at, left = tuple(asm.slot() for _ in self._results), asm.slot(count)
            sums, rows = self.rows, asm.slot(self.rows)  # borrowed, as the epilogue needs all the others
            asm.lea(sums, self.sums)
            for cursor, start, matrix in zip(at, self._results, self.loop.matrices[1:], strict=True):
                with asm.scope():
                    asm.mov(cursor, self.row_of(start, first, matrix))

            def walk(rows: int, emit: Callable[[], None]) -> None:
                with asm.while_(left, "ge", rows):
                    emit()
                    step(asm, at, [rows * matrix.row_stride for matrix in epilogue.matrices])
                    asm.add(sums, rows * pitch)
                    asm.sub(left, rows)

            def one_row() -> None:
                row = [vec.new(sums + vector * vec.bytes) for vector in range(len(self.counts))]
                epilogue.finish_registers(vec, [row], self.columns, at)

            def one_vector() -> None:  # of a strip that has a single column
                epilogue.transposed().finish_registers(vec, [[vec.new(sums + 0)]], vec.lanes, at)

            if pitch == vec.type.size:
                walk(vec.lanes, one_vector)
            elif epilogue.out.columns_are_dense and not epilogue.out.rows_are_dense:
                walk(vec.lanes, partial(self._finish_transposed, sums, at))
            by_vectors = partial(self._across, sums, at, self._finish_vector)
            walk(1, one_row if epilogue.out.rows_are_dense and epilogue.is_light(vec) else by_vectors)
            asm.mov(self.rows, rows)

    def _across(self, sums: Gpr, at: Cursors, emit: Callable[[Gpr, Cursors, int], None]) -> None:
        """Loops over the strip's vectors."""
        asm, vec = self.asm, self.vec
        strides = [vec.lanes * matrix.column_stride for matrix in self.loop.epilogue.matrices]
        whole, rest = divmod(self.columns, vec.lanes)
        with asm.scope():
            at = fork(asm, at, strides)
            for vectors, columns in ((whole, vec.lanes), (int(rest > 0), rest)):
                if vectors:
                    with asm.loop(vectors, inner=False):
                        emit(sums, at, columns)
                        step(asm, at, strides)
                        asm.add(sums, vec.bytes)
            asm.sub(sums, ceil_div(self.columns, vec.lanes) * vec.bytes)

    def _finish_vector(self, sums: Gpr, at: Cursors, columns: int) -> None:
        self.loop.epilogue.finish_registers(self.vec, [[self.vec.new(sums + 0)]], columns, at)

    def _finish_transposed(self, sums: Gpr, at: Cursors) -> None:
        """A vector's worth of rows, for a result whose columns are dense."""
        vec, epilogue = self.vec, self.loop.epilogue.transposed()

        def square(sums: Gpr, at: Cursors, columns: int) -> None:
            rows = [vec.new(sums + row * self.blocking.pitch) for row in range(vec.lanes)]
            turned = interleave(self.asm, rows, vec.type.size)
            epilogue.finish_registers(vec, [[column] for column in turned[:columns]], vec.lanes, at)

        self._across(sums, at, square)
