"""out = epilogue(A @ B), for one task's share of the batch, rows and columns.

    for each matrix of the batch
      for each block of NC columns
        for each block of KC
          pack that block of B, unless it is packed already or read in place
          for each MR rows               (then each MR - 1 rows)
            stage those rows of A, if their type or stride does not suit the dot unit
            for each NR columns
              tile

Between blocks of K the sums wait in scratch, in their own type and in the order of the tiles, so
the result is written once. The tile has all the vector registers; outer loops live on the stack.
"""

from collections.abc import Callable

from ...isa.assembler import Assembler
from ...isa.levels import Level
from ...isa.operands import Mem, Vec
from ...isa.program import Program
from ...isa.vector import Vectors
from ..epilogue import Matrix
from ..nest import Cursors, Nest, Span, fork, step
from ..pack import Packing, pack_panel, stage_rows
from ..target import CACHE_LINE
from ..tile import Lookahead, Term, Tile, Weights
from .schedule import Schedule

COLUMNS, ROW_TILES = 0, 1  # the task's own words: its columns, then how many tiles it has of each height


def name(plan: Schedule) -> str:
    unit = plan.unit
    fold = f"_fold{unit.fold}" if unit.fold > 1 else ""
    return f"matmul_{unit.level.name}_{unit.name}_{unit.sum_type.name}_{plan.heights[0]}x{plan.nr}{fold}"


def generate(plan: Schedule) -> Program:
    return _Matmul(plan).write()


def column_strides(plan: Schedule, columns: int) -> list[int]:
    """How far each buffer moves over whole tiles' worth of columns."""
    b = plan.b
    along_b = (
        columns // b.panel * b.panel_bytes(plan.k) if isinstance(b, Packing) else columns * b.column_stride
    )
    return [0, along_b, *(columns * matrix.column_stride for matrix in plan.epilogue.matrices)]


def _each_width(asm: Assembler, columns: Mem, width: int, n: int, emit: Callable[[int], None]) -> None:
    """Covers `columns` with `emit(width)`, and `emit(n % width)` if they reach the matrix's edge."""
    with asm.scope():
        if n <= width:
            emit(n)
            return
        left = asm.slot(columns)
        with asm.while_(left, "ge", width):
            emit(width)
            asm.sub(left, width)
        if n % width:
            with asm.when(left, "g", 0):
                emit(n % width)


def _pack_block(
    asm: Assembler, packing: Packing, b: Matrix, at: Cursors, columns: Mem, n: int, depth: Span
) -> None:
    """`at` has the source and the target."""
    strides = packing.panel * b.column_stride, packing.panel_bytes(depth.block)
    with asm.scope():
        source, target = at = fork(asm, at, strides)

        def panel(width: int) -> None:
            pack_panel(asm, packing, target, source, b, width, depth)
            step(asm, at, strides)

        _each_width(asm, columns, packing.panel, n, panel)


def generate_packer(level: Level, packing: Packing, b: Matrix, k: int, n: int, batch_rank: int) -> Program:
    """Packs a constant B whole. Its buffers are B and the packed B, and its task's own word is its columns."""
    asm = Assembler(
        level, f"pack_{level.name}_{b.type.name}_to_{packing.type.name}_{packing.panel}x{packing.group}"
    )
    nest = Nest(asm, 2, batch_rank)
    with nest.axes() as at:
        _pack_block(asm, packing, b, at, nest.word(COLUMNS), n, Span(asm, k))
    return asm.finish()


class _Matmul:
    def __init__(self, plan: Schedule) -> None:
        self.plan, self.unit = plan, plan.unit
        self.asm = asm = Assembler(plan.unit.level, name(plan))
        self.vec = Vectors(asm, plan.unit.sum_type)
        self.nest = Nest(asm, 2 + len(plan.epilogue.matrices), plan.batch_rank)
        self.depth = Span(asm, plan.k, plan.kc)
        self.block_columns = asm.slot()
        self.partial_sums = asm.slot()  # the next tile's
        self.ahead = asm.slot()  # from a tile's B to the part of the next block that it prefetches

    def write(self) -> Program:
        asm, plan = self.asm, self.plan
        with self.nest.axes() as at, asm.scope():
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

    def _scratch(self, cursor: Mem, offset: int) -> Mem:
        with self.asm.scope():
            self.asm.mov(cursor, self.asm.pointer(self.nest.scratch + offset))
        return cursor

    def _column_block(self, at: Cursors) -> None:
        asm, plan, b = self.asm, self.plan, self.plan.b
        down_b = b.panel_bytes(plan.kc) if isinstance(b, Packing) else plan.kc * b.row_stride
        strides = [plan.kc * plan.a.column_stride, down_b, *[0] * len(plan.epilogue.matrices)]
        with self.depth.blocks(at, strides) as (a_at, b_at, *rest), asm.scope():
            if plan.packing and isinstance(b, Matrix):
                asm.comment(f"pack up to {self.depth.block} x {plan.nc} of B")
                packed = self._scratch(asm.slot(), plan.packed_b_at)
                _pack_block(asm, plan.packing, b, (b_at, packed), self.block_columns, plan.n, self.depth)
                b_at = packed
            if self.depth.is_cut:
                self._scratch(self.partial_sums, plan.partial_sums_at)
            if plan.lookahead:
                asm.copy(self.ahead, down_b)
                to_next_columns = column_strides(plan, plan.nc)[1] - (plan.k - 1) // plan.kc * down_b
                self.depth.if_last(lambda: asm.copy(self.ahead, to_next_columns))
            self._rows((a_at, b_at, *rest), down_b)

    def _rows(self, at: Cursors, block_bytes: int) -> None:
        asm, plan = self.asm, self.plan
        row_strides = [plan.a.row_stride, 0, *(matrix.row_stride for matrix in plan.epilogue.matrices)]
        at = fork(asm, at, row_strides)
        if plan.lookahead:
            slice_bytes = self.depth.block // (plan.unroll * self.unit.depth) * plan.lookahead * CACHE_LINE
            last_slice = asm.slot(self.ahead)
            asm.advance(last_slice, block_bytes - slice_bytes)
        for index, height in enumerate(plan.heights):
            count = self.nest.word(ROW_TILES + index)
            with asm.when(count, "g", 0), asm.loop(count, inner=False):
                self._row_of_tiles(at, height)
                step(asm, at, [height * stride for stride in row_strides])
                if plan.lookahead:
                    with asm.scope(), asm.when(asm.gpr(self.ahead), "l", last_slice):
                        asm.advance(self.ahead, slice_bytes)

    def _row_of_tiles(self, at: Cursors, height: int) -> None:
        asm, plan = self.asm, self.plan
        if plan.stages_a:
            asm.comment(f"stage {height} rows of A as {self.unit.a_type}")
            stage_rows(asm, self.nest.scratch + 0, plan.staged_a, at[0], plan.a, height, self.depth)
        strides = column_strides(plan, plan.nr)
        if plan.packing and plan.packs_b:
            strides[1] = plan.packing.panel_bytes(self.depth.block)
        if plan.n <= plan.nr:
            strides = [0] * len(at)
        inner = fork(asm, at, strides)

        def tile(columns: int) -> None:
            with asm.scope():
                self._tile(inner, height, columns)
            step(asm, inner, strides)

        _each_width(asm, self.block_columns, plan.nr, plan.n, tile)

    def _weights(self, columns: int) -> Weights:
        plan, unit, packing = self.plan, self.unit, self.plan.packing
        starts = range(0, columns, unit.columns)
        if packing:
            panel_bytes = packing.panel_bytes(self.depth.block if plan.packs_b else plan.k)
            places = (divmod(start, packing.panel) for start in starts)
            return Weights(
                packing.step,
                tuple(panel * panel_bytes + column * packing.granule for panel, column in places),
            )
        assert isinstance(plan.b, Matrix)
        offsets = tuple(start * plan.b.column_stride for start in starts)
        counts = tuple(min(unit.columns, columns - start) for start in starts)
        return Weights(unit.group * plan.b.row_stride, offsets, counts)

    def _tile(self, at: Cursors, height: int, columns: int) -> None:
        asm, plan = self.asm, self.plan
        asm.comment(f"tile of {height} x {columns}")
        tile = Tile(
            self.vec, self.unit, height, plan.staged_a if plan.stages_a else plan.a, self._weights(columns)
        )
        with asm.scope():
            a, b = asm.gpr(self.nest.scratch if plan.stages_a else at[0]), asm.gpr(at[1])
            ahead = None
            if plan.lookahead:
                ahead = Lookahead(asm.gpr(self.ahead), plan.lookahead)
                asm.add(ahead.pointer, b)
            tile.multiply(a, b, [Term(0, 0, range(height))], self.depth, plan.unroll, ahead)
        rows = tile.hand_over()
        if self.depth.is_cut:
            self._carry([total for row in rows for total in row])
        asm.comment(
            "finish: " + ", ".join([*map(str, plan.epilogue.chain), f"store as {plan.epilogue.out.type}"])
        )
        self.depth.if_last(lambda: plan.epilogue.finish_registers(self.vec, rows, columns, at[2:]))

    def _carry(self, sums: list[Vec]) -> None:
        """Adds the earlier blocks' sums, and leaves the total for the next block."""
        asm, vec = self.asm, self.vec
        with asm.scope():
            pointer = asm.gpr(self.partial_sums)
            places = [(total, pointer + index * vec.bytes) for index, total in enumerate(sums)]

            def add() -> None:
                for total, place in places:
                    vec.add(total, total, place)

            def keep() -> None:
                for total, place in places:
                    asm.vmovups(place, total)

            self.depth.unless_first(add)
            self.depth.unless_last(keep)
            asm.advance(self.partial_sums, len(sums) * vec.bytes)
