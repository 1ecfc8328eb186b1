"""out = epilogue(A @ B), for one task's share of the batch, rows and columns.

    for each matrix of the batch
      for each block of NC columns
        for each block of KC
          pack that block of B, unless it is packed already or read in place
          sum its columns, if A has a zero point
          for each MR rows               (then each MR - 1 rows, or the rows left over)
            stage those rows of A, if their type or stride does not suit the dot unit
            for each NR columns
              tile

Between blocks of K the sums wait in scratch, in their own type and in the order of the tiles, so
the result is written once. The tile has all the vector registers; outer loops live on the stack.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from ...isa.assembler import Assembler
from ...isa.operands import Mem, Vec
from ...isa.program import Program
from ...isa.vector import Vectors
from ..backlog import Backlog, finish_tiles
from ..nest import Cursors, Nest, Span, each_width, fork, step
from ..offset import corrected, write_corrections
from ..pack import Packing
from ..stage import stage_rows
from ..target import CACHE_LINE, ceil_div
from ..tile import Lookahead, Term, Tile, Weights
from .packer import column_stride, pack_block
from .schedule import Schedule

COLUMNS, TALL_TILES, SHORT_TILES, ROWS_LEFT, ZERO_POINT_FACTOR = range(5)  # the task's own words


def name(plan: Schedule) -> str:
    unit = plan.unit
    types = dict.fromkeys([unit.a_type.name, unit.b_type.name])
    fold = f"_fold{unit.fold}" if unit.fold > 1 else ""
    return f"matmul_{unit.level.name}_{unit.name}_{''.join(types)}_{plan.mr}x{plan.nr}{fold}"


def generate(plan: Schedule) -> Program:
    return _Matmul(plan).write()


def column_strides(plan: Schedule, columns: int) -> list[int]:
    """How far each buffer moves over whole tiles' worth of columns."""
    others = (columns * matrix.column_stride for matrix in plan.epilogue.matrices)
    return [0, column_stride(plan.b, plan.k, columns), *others]


class _Matmul:
    def __init__(self, plan: Schedule) -> None:
        self.plan, self.unit = plan, plan.unit
        self.asm = asm = Assembler(plan.unit.level, name(plan))
        self.vec = Vectors(asm, plan.unit.sum_type)
        self.nest = Nest(asm, 2 + len(plan.epilogue.matrices), plan.batch_rank)
        self.epilogue = corrected(plan.epilogue) if plan.corrects else plan.epilogue
        self.depth = Span(asm, plan.k, plan.kc)
        self.block_columns = asm.slot()
        self.partial_sums: Mem  # the next tile's, if K is cut
        self.b_ahead = asm.slot()  # the part of B's next block that this row of tiles fetches
        self.backlog = None
        if plan.overlaps:
            self.backlog = Backlog(
                self.vec, self.epilogue, plan.mr, plan.nr, ceil_div(self.depth.last, plan.unit.depth)
            )
        self.b_tile_stride = column_stride(plan.b, plan.k, plan.nr)
        if plan.packing and plan.packs_b:
            self.b_tile_stride = plan.packing.panel_bytes(self.depth.block)

    def write(self) -> Program:
        asm, plan = self.asm, self.plan
        with self.unit.configured(asm), self.nest.axes() as at, asm.scope():
            strides = column_strides(plan, plan.nc)
            left = asm.slot(self.nest.word(COLUMNS))
            if plan.nc >= plan.n:
                self.block_columns = left
                self._column_block(at)
            else:
                at = fork(asm, at, strides)
                with asm.while_(left, "g", 0):
                    asm.copy(self.block_columns, left)
                    with asm.when(left, "g", plan.nc):
                        asm.copy(self.block_columns, plan.nc)
                    self._column_block(at)
                    step(asm, at, strides)
                    asm.advance(left, -plan.nc)
        return asm.finish()

    def _each_tile(self, at: Cursors, strides: Sequence[int], emit: Callable[[Cursors, int], None]) -> None:
        """Goes across the block, with `emit(cursors, columns)`."""
        asm, plan = self.asm, self.plan
        strides = strides if plan.n > plan.nr else [0] * len(at)
        with asm.scope():
            inner = fork(asm, at, strides)

            def tile(columns: int) -> None:
                with asm.scope():
                    emit(inner, columns)
                step(asm, inner, strides)

            each_width(asm, self.block_columns, plan.nr, plan.n, tile)

    def _column_block(self, at: Cursors) -> None:
        asm, plan, b = self.asm, self.plan, self.plan.b
        down_b = b.panel_bytes(plan.kc) if isinstance(b, Packing) else plan.kc * b.row_stride
        strides = [plan.kc * plan.a.column_stride, down_b, *[0] * len(plan.epilogue.matrices)]
        with self.depth.blocks(at, strides) as (a_at, b_at, *rest), asm.scope():
            if plan.b_ahead:
                asm.copy(self.b_ahead, down_b)
                to_next_columns = column_stride(b, plan.k, plan.nc) - (plan.k - 1) // plan.kc * down_b
                self.depth.if_last(lambda: asm.copy(self.b_ahead, to_next_columns))
                asm.advance(self.b_ahead, b_at)
            if plan.packing and plan.packs_b:
                asm.comment(f"pack up to {self.depth.block} x {plan.nc} of B as {plan.packing.type}")
                packed = self.nest.in_scratch(plan.packed_b_at)
                pack_block(asm, plan.packing, b, (b_at, packed), self.block_columns, plan.n, self.depth)
                b_at = packed
            if plan.corrects:
                rest.insert(0, self._corrections(b_at))
            if self.depth.is_cut:
                self.partial_sums = self.nest.in_scratch(plan.partial_sums_at)
            self._rows((a_at, b_at, *rest))
            if self.backlog:
                self.backlog.clear()

    def _corrections(self, b_at: Mem) -> Mem:
        asm, plan, factor = self.asm, self.plan, self.nest.word(ZERO_POINT_FACTOR)
        asm.comment("sum B's columns, for the zero point")
        corrections = self.nest.in_scratch(plan.corrections_at)

        def tile(at: Cursors, columns: int) -> None:
            write_corrections(self.vec, self.unit, at[0], at[1], self._weights(columns), self.depth, factor)

        self._each_tile((corrections, b_at), [plan.row_of_sums, self.b_tile_stride], tile)
        return corrections

    def _rows(self, at: Cursors) -> None:
        asm, plan = self.asm, self.plan
        row_strides = [plan.a.row_stride, 0, *(matrix.row_stride for matrix in self.epilogue.matrices)]
        at = fork(asm, at, row_strides)
        if plan.b_ahead:
            assert isinstance(plan.b, Packing)
            slice_bytes = self.depth.block // (plan.unroll * self.unit.depth) * plan.b_ahead * CACHE_LINE
            last_slice = asm.slot(self.b_ahead)
            asm.advance(last_slice, plan.b.panel_bytes(plan.kc) - slice_bytes)
        for word, height in [(TALL_TILES, plan.mr), *[(SHORT_TILES, plan.mr - 1)] * plan.shortens]:
            count = self.nest.word(word)
            with asm.when(count, "g", 0), asm.loop(count, inner=False):
                self._row_of_tiles(at, height, height)
                step(asm, at, [height * stride for stride in row_strides])
                if plan.b_ahead:
                    with asm.scope(), asm.when(asm.gpr(self.b_ahead), "l", last_slice):
                        asm.advance(self.b_ahead, slice_bytes)
        rows = self.nest.word(ROWS_LEFT)
        for shorter, height in zip((0, *plan.leftovers), plan.leftovers, strict=False):
            with asm.when(rows, "g", shorter), asm.when(rows, "le", height):
                self._row_of_tiles(at, height, rows)

    def _row_of_tiles(self, at: Cursors, height: int, rows: int | Mem) -> None:
        """If fewer `rows` than the `height` exist, the tile's others multiply whatever the scratch holds."""
        asm, plan = self.asm, self.plan
        is_staged = bool(plan.stages_a) or isinstance(rows, Mem)
        if is_staged:
            asm.comment(f"stage {height} rows of A as {self.unit.a_type}")
            stage_rows(asm, self.unit, self.nest.scratch + 0, plan.staged_a, at[0], plan.a, rows, self.depth)
        a_ahead = at[0]
        if plan.a_ahead:
            a_ahead = asm.slot(a_ahead)
            asm.advance(a_ahead, height * plan.a.row_stride)
        strides = [
            plan.a_ahead * plan.a.row_stride,
            column_stride(plan.b, plan.k, plan.nr) if plan.b_ahead else 0,
            self.b_tile_stride,
            *[plan.row_of_sums] * plan.corrects,
            *column_strides(plan, plan.nr)[2:],
        ]

        source = self.nest.scratch if is_staged else at[0]
        a = plan.staged_a if is_staged else plan.a

        def emit(inner: Cursors, columns: int) -> None:
            asm.comment(f"tile of {height} x {columns}")
            a_next, b_next, b, *rest = inner
            tile = Tile(self.vec, self.unit, height, a, self._weights(columns))
            backlog = self.backlog if (rows, columns) == (plan.mr, plan.nr) else None
            if self.unit.in_tiles:
                self.depth.unless_first(lambda: tile.load(asm.gpr(self.partial_sums), plan.row_of_sums))
            with asm.scope():
                a_at, b_at, depth = asm.gpr(source), asm.gpr(b), self.depth
                batch, ahead = [Term(0, 0, range(height))], self._lookaheads(a_next, b_next)
                if plan.stretches > 1:
                    depth = tile.multiply_in_stretches(a_at, b_at, plan.k, plan.stretches)
                elif plan.out_ahead:
                    start = Span(asm, height * plan.unroll * self.unit.depth)
                    with asm.scope():
                        below = self._rows_below(rest[-1], height, columns)
                        tile.multiply(a_at, b_at, batch, start, plan.unroll, [*ahead, below])
                    depth = Span(asm, plan.k - start.total)
                tile.multiply(a_at, b_at, batch, depth, plan.unroll, ahead, backlog.work if backlog else None)
            if self.unit.in_tiles:
                self.depth.unless_last(lambda: tile.store(asm.gpr(self.partial_sums), plan.row_of_sums))
                self.depth.if_last(
                    lambda: finish_tiles(self.vec, self.epilogue, tile, rows, columns, tuple(rest), backlog)
                )
            else:
                self._finish_vectors(tile.hand_over(), columns, tuple(rest))
            if self.depth.is_cut:
                asm.advance(self.partial_sums, height * plan.row_of_sums)

        self._each_tile((a_ahead, self.b_ahead, *at[1:]), strides, emit)

    def _lookaheads(self, a: Mem, b: Mem) -> list[Lookahead]:
        asm, plan, found = self.asm, self.plan, []
        if plan.a_ahead:
            distance = plan.unroll * self.unit.depth * plan.a.column_stride
            lines = range(0, distance, CACHE_LINE)
            offsets = [row * plan.a.row_stride + line for row in range(plan.a_ahead) for line in lines]
            found.append(Lookahead(asm.gpr(a), offsets, distance))
        if plan.b_ahead:
            distance = plan.b_ahead * CACHE_LINE
            found.append(Lookahead(asm.gpr(b), range(0, distance, CACHE_LINE), distance))
        return found

    def _rows_below(self, at: Mem, height: int, columns: int) -> Lookahead:
        out, pointer = self.plan.epilogue.out, self.asm.gpr(at)
        self.asm.advance(pointer, height * out.row_stride)
        return Lookahead(pointer, range(0, columns * out.type.size, CACHE_LINE), out.row_stride)

    def _weights(self, columns: int) -> Weights:
        plan, unit, packing = self.plan, self.unit, self.plan.packing
        starts = range(0, columns, unit.columns)
        if packing:
            panel_bytes = packing.panel_bytes(self.depth.block if plan.packs_b else plan.k)
            places = (divmod(start, packing.panel) for start in starts)
            offsets = tuple(panel * panel_bytes + column * packing.granule for panel, column in places)
            return Weights(packing.step, offsets)
        assert not isinstance(plan.b, Packing)
        offsets = tuple(start * plan.b.column_stride for start in starts)
        counts = tuple(min(unit.columns, columns - start) for start in starts)
        return Weights(unit.group * plan.b.row_stride, offsets, counts)

    def _finish_vectors(self, rows: list[list[Vec]], columns: int, at: Cursors) -> None:
        """If K is cut, adds the earlier blocks' sums, and leaves the total for the next block."""
        asm, vec = self.asm, self.vec

        def places() -> Iterator[tuple[Vec, Mem]]:
            pointer = asm.gpr(self.partial_sums)
            return ((total, pointer + i * vec.bytes) for i, total in enumerate(chain.from_iterable(rows)))

        def add() -> None:
            for total, place in places():
                vec.add(total, total, place)

        def keep() -> None:
            for total, place in places():
                asm.vmovups(place, total)

        self.depth.unless_first(add)
        self.depth.unless_last(keep)
        self.depth.if_last(lambda: self.epilogue.finish_registers(vec, rows, columns, at))
