"""out = epilogue(A @ B), for one task's share of the batch, rows and columns.

    for each matrix of the batch
      for each block of NC columns
        for each block of KC
          pack that block of B, unless it is packed already or read in place
          sum its columns, if A has a zero point
          for each MR rows               (then those of each shorter tile, or the rows left over)
            stage those rows of A, if their type or stride does not suit the dot unit
            for each NR columns          (then narrower tiles, for the last columns)
              tile

Between blocks of K the sums wait in scratch, in their own type and in the order of the tiles, so
the result is written once. The tile has all the vector registers; outer loops live on the stack.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from enum import IntEnum
from typing import NamedTuple

from ...isa.access import Count, most
from ...isa.assembler import Assembler
from ...isa.operands import Mem, Number
from ...isa.program import Program
from ...isa.types import S32
from ...isa.vector import Vectors
from ..amx_tile import Backlog, new_tile
from ..epilogue import Epilogue, Matrix
from ..nest import Cursors, Nest, Span, at_most, each_part, each_width, fork, product, step
from ..offset import corrected, write_corrections
from ..pack import Packing, pack_panel, widen_panel
from ..reorder.clear import clear
from ..stage import stage_rows, transposes
from ..target import CACHE_LINE, ceil_div
from ..tile import Lookahead, PartialSums, Term, Tile, Weights
from . import prefetch
from .schedule import Microkernel

_DEPTH_FOR_A_ROW = 64  # values of K that are multiplied while a row of the updated arrays arrives


class MatmulTask(IntEnum):
    """The kernel's own words."""

    COLUMNS = 0
    ZERO_POINT_FACTOR = 1
    ROWS_LEFT = 2
    HEIGHTS = 3  # how many tiles have each; then the sizes and strides that are not compiled in


class MatmulKernel(NamedTuple):
    """M and the batch's sizes always come with the task. So may any `Number`, and N if it is None."""

    micro: Microkernel
    k: Number
    n: int | None
    a: Matrix
    b: Matrix | Packing
    epilogue: Epilogue
    batch_rank: int
    kc: Number
    nc: Number | None  # None if one block has all the columns
    cuts_k: bool
    staged_pitch: int  # of A's rows, at the start of scratch. A packed block of B follows them.
    corrections_at: Number
    partial_sums_at: Number

    @property
    def packs_b(self) -> bool:
        return self.micro.packing is not None and self.micro.packing != self.b

    def generate(self) -> Program:
        return _Matmul(self).write()


Across = Callable[[int], Sequence[Number]]  # how far some cursors move over so many columns


class _Matmul:
    def __init__(self, spec: MatmulKernel) -> None:
        self.spec, self.micro, self.unit = spec, (micro := spec.micro), (unit := spec.micro.unit)
        types = "".join(dict.fromkeys([unit.a_type.name, unit.b_type.name]))
        shape = f"{micro.mr}x{micro.nr}" + f"_fold{unit.fold}" * (unit.fold > 1)
        self.asm = asm = Assembler(unit.level, f"matmul_{unit.level.name}_{unit.name}_{types}_{shape}")
        self.vec, self.nest = (
            Vectors(asm, unit.sum_type),
            Nest(asm, 2 + len(spec.epilogue.matrices), spec.batch_rank),
        )
        self.epilogue = epilogue = spec.epilogue
        if micro.corrects:
            self.epilogue = Epilogue(
                corrected(epilogue.expr), (Matrix(S32, 0, S32.size), *epilogue.arrays), epilogue.out
            )
        self.depth = Span(asm, spec.k, spec.kc if spec.cuts_k else None)
        self.block_columns, self.partial_sums = asm.slot(), asm.slot()
        self.b_ahead = asm.slot()  # the part of B's next block that this row of tiles fetches
        self.b_block: Mem  # holds the address at which the current block starts
        self.backlog = None
        if micro.overlaps:
            steps = ceil_div(self.depth.last, unit.depth) if self.depth.is_known else None
            self.backlog = Backlog(self.vec, self.epilogue, micro.mr, micro.nr, steps)

    # How far things are apart

    def _given_b(self, columns: int) -> Number:
        """In the caller's B."""
        b = self.spec.b
        return (
            columns // b.panel * b.panel_bytes(self.depth.total)
            if isinstance(b, Packing)
            else columns * b.column_stride
        )

    def _read_b(self, columns: int) -> Number:
        """In the B that tiles read."""
        packing = self.micro.packing
        if not (packing and self.spec.packs_b):
            return self._given_b(columns)
        if columns < packing.panel:
            return columns * packing.granule
        if self.depth.is_known:
            return packing.panel_bytes(self.depth.block)
        return self.spec.kc * (packing.step // packing.group)

    def _results(self, columns: int) -> list[Number]:
        return [columns * matrix.column_stride for matrix in self.spec.epilogue.matrices]

    # Blocks

    def write(self) -> Program:
        asm, nc, columns = self.asm, self.spec.nc, self.nest.word(MatmulTask.COLUMNS)
        with self.unit.configured(asm), self.nest.axes() as at, asm.scope():
            if nc is None:
                self.block_columns = columns
                self._column_block(at)
            else:
                across_b = self._given_b(nc) if isinstance(nc, int) else product(asm, nc, self._given_b(1))
                strides = [0, across_b, *(product(asm, nc, stride) for stride in self._results(1))]
                at, left = fork(asm, at, strides), asm.slot(columns)
                with asm.while_(left, "g", 0):
                    self.block_columns = at_most(asm, left, nc)
                    self._column_block(at)
                    step(asm, at, strides)
                    asm.advance(left, nc * -1)
        return asm.finish()

    def _across(self, at: Cursors, strides: Across, emit: Callable[[Cursors, int | Count], None]) -> None:
        """Goes across the block, with `emit(cursors, columns)` at each tile."""
        asm, nr, n, narrowest = self.asm, self.micro.nr, self.spec.n, self.unit.columns
        has_several = n is None or n > nr

        def tile(columns: int | Count) -> None:
            with asm.scope():
                emit(inner, columns)
            if has_several and (n is None or columns == nr):
                step(asm, inner, strides(most(columns)))

        with asm.scope():
            inner = fork(asm, at, strides(nr)) if has_several else at
            if n is None:  # each narrower tile is half as wide, down to one vector with a count of columns
                halves = [ceil_div(self.micro.vectors, 1 << times) for times in range(4)]
                widths = dict.fromkeys(vectors * narrowest for vectors in halves if vectors > 1)
                each_part(asm, self.block_columns, [*(widths or [nr]), narrowest], tile)
            else:
                each_width(asm, self.block_columns, nr, n, tile)

    def _column_block(self, at: Cursors) -> None:
        asm, spec, b = self.asm, self.spec, self.spec.b
        with self._depth_blocks(at) as (a_at, b_at, *rest), asm.scope():
            if self.micro.b_ahead:
                assert isinstance(b, Packing)
                self._aim_at_next_block(b, b_at)
            self.b_block = b_at
            if self.micro.packing and spec.packs_b:
                b_at = self._pack(self.micro.packing, b_at)
            if self.micro.corrects:
                rest.insert(0, self._corrections(b_at))
            if spec.cuts_k:
                self.partial_sums = self.nest.in_scratch(spec.partial_sums_at)
            self._rows((a_at, b_at, *rest))
            if self.backlog:
                self.backlog.clear()

    def _depth_blocks(self, at: Cursors) -> AbstractContextManager[Cursors]:
        asm, spec, b = self.asm, self.spec, self.spec.b
        if not spec.cuts_k:
            return self.depth.blocks(at, [])
        down_b = (
            b.panel_bytes(self.depth.block) if isinstance(b, Packing) else product(asm, spec.kc, b.row_stride)
        )
        return self.depth.blocks(
            at, [product(asm, spec.kc, spec.a.column_stride), down_b, *[0] * len(at[2:])]
        )

    def _aim_at_next_block(self, b: Packing, b_at: Mem) -> None:
        asm, depth, nc = self.asm, self.depth, self.spec.nc or self.spec.n
        assert isinstance(nc, int)
        across = self._given_b(nc)
        assert isinstance(across, int)
        down = b.panel_bytes(depth.block)
        asm.copy(self.b_ahead, down)
        depth.if_last(lambda: asm.copy(self.b_ahead, across - (depth.total - 1) // depth.block * down))
        asm.advance(self.b_ahead, b_at)

    def _pack(self, packing: Packing, b_at: Mem) -> Mem:
        """A B that is packed already only changes its type."""
        asm, b, n = self.asm, self.spec.b, self.spec.n
        asm.comment(f"pack a block of B as {packing.type}")
        packed = self.nest.in_scratch(self.micro.mr * self.spec.staged_pitch)
        strides = self._given_b(packing.panel), self._read_b(packing.panel)

        def panel(width: int | Count) -> None:
            if isinstance(b, Packing):
                widen_panel(asm, packing, target, source, b, self.depth)
            else:
                pack_panel(
                    asm,
                    packing,
                    target,
                    source,
                    b,
                    width if isinstance(width, int) else width.value,
                    self.depth,
                )
            step(asm, at, strides)

        with asm.scope():
            source, target = at = fork(asm, (b_at, packed), strides)
            if n is None:
                each_part(asm, self.block_columns, [packing.panel] * 2, panel)
            else:
                each_width(asm, self.block_columns, packing.panel, n, panel)
        return packed

    def _corrections(self, b_at: Mem) -> Mem:
        factor = self.nest.word(MatmulTask.ZERO_POINT_FACTOR)
        self.asm.comment("sum B's columns, for the zero point")
        corrections = self.nest.in_scratch(self.spec.corrections_at)

        def tile(at: Cursors, columns: int | Count) -> None:
            write_corrections(self.vec, self.unit, at[0], at[1], self._weights(columns), self.depth, factor)

        self._across(
            (corrections, b_at), lambda width: [self.micro.sums_pitch(width), self._read_b(width)], tile
        )
        return corrections

    # Tiles

    def _rows(self, at: Cursors) -> None:
        asm, micro, b = self.asm, self.micro, self.spec.b
        row_strides = [self.spec.a.row_stride, 0, *(matrix.row_stride for matrix in self.epilogue.matrices)]
        at = fork(asm, at, row_strides)
        if micro.b_ahead:
            assert isinstance(b, Packing)
            slice_bytes = self.depth.block // (micro.unroll * self.unit.depth) * micro.b_ahead * CACHE_LINE
            last_slice = asm.slot(self.b_ahead)
            asm.advance(last_slice, b.panel_bytes(self.depth.block) - slice_bytes)
        for index, height in enumerate(micro.heights):
            count = self.nest.word(MatmulTask.HEIGHTS + index)
            with asm.when(count, "g", 0), asm.loop(count, inner=False):
                self._row_of_tiles(at, height, height)
                step(asm, at, [height * stride for stride in row_strides])
                if micro.b_ahead:
                    with asm.when(self.b_ahead, "l", last_slice):
                        asm.advance(self.b_ahead, slice_bytes)
        rows = self.nest.word(MatmulTask.ROWS_LEFT)
        for shorter, height in zip((0, *micro.leftovers), micro.leftovers, strict=False):
            with asm.when(rows, "g", shorter), asm.when(rows, "le", height):
                self._row_of_tiles(at, height, rows)

    def _row_of_tiles(self, at: Cursors, height: int, rows: int | Mem) -> None:
        """If fewer `rows` than the `height` exist, the tile's others multiply whatever the scratch holds."""
        asm, spec, micro, unit = self.asm, self.spec, self.micro, self.unit
        a, source = spec.a, at[0]
        if micro.stages_a or isinstance(rows, Mem):
            asm.comment(f"stage {height} rows of A as {unit.a_type}")
            count = Count(asm, rows, height) if isinstance(rows, Mem) and transposes(a) else rows
            stage_rows(asm, unit, self.nest.scratch + 0, spec.staged_pitch, source, a, count, self.depth)
            a, source = Matrix(unit.a_type, spec.staged_pitch, unit.a_type.size), self.nest.in_scratch(0)
        a_ahead = at[0]
        if micro.a_ahead:
            asm.advance(a_ahead := asm.slot(a_ahead), height * spec.a.row_stride)

        def strides(width: int) -> list[Number]:
            ahead = micro.a_ahead * spec.a.row_stride, self._given_b(width) if micro.b_ahead else 0
            return [
                *ahead,
                self._read_b(width),
                *[micro.sums_pitch(width)] * micro.corrects,
                *self._results(width),
            ]

        def emit(cursors: Cursors, columns: int | Count) -> None:
            asm.comment(f"tile of {height} x {most(columns)}")
            backlog = self.backlog if (rows, columns) == (micro.mr, micro.nr) else None
            tile = new_tile(self.vec, unit, height, a, self._weights(columns), backlog)
            pitch = micro.sums_pitch(most(columns))
            carries = height * pitch if micro.compensates else None
            with (
                tile.adding_to(PartialSums(self.partial_sums, pitch, self.depth.unless_first, carries)),
                asm.scope(),
            ):
                self._multiply(tile, source, cursors, most(columns))
            if carries:
                self.depth.if_first(
                    lambda: clear(asm, asm.gpr(self.partial_sums) + carries, carries, self.vec.new(0))
                )
            self.depth.unless_last(lambda: tile.store(asm.gpr(self.partial_sums), pitch))
            self.depth.if_last(lambda: tile.finish(self.epilogue, rows, columns, cursors[3:]))
            if spec.cuts_k:
                asm.advance(self.partial_sums, height * pitch + (carries or 0))

        self._across((a_ahead, self.b_ahead, *at[1:]), strides, emit)

    def _multiply(self, tile: Tile, source: Mem, cursors: Cursors, columns: int) -> None:
        asm, micro, a, b, out = self.asm, self.micro, self.spec.a, self.spec.b, self.spec.epilogue.out
        (a_next, b_next, weights, *_, result), per_pass = cursors, micro.unroll * self.unit.depth
        a_at, b_at, depth = asm.gpr(source), asm.gpr(weights), self.depth
        batch, ahead = [Term(0, 0, range(tile.rows))], []
        if micro.a_ahead:
            distance, rows = per_pass * a.type.size, [row * a.row_stride for row in range(micro.a_ahead)]
            ahead.append(Lookahead(asm.gpr(a_next), range(0, distance, CACHE_LINE), distance, rows))
        if micro.b_ahead:
            distance = micro.b_ahead * CACHE_LINE
            ahead.append(Lookahead(asm.gpr(b_next), range(0, distance, CACHE_LINE), distance))
        if micro.k_ahead:
            assert isinstance(b, Matrix)
            ahead += prefetch.further_along_k(asm, micro, a, b, (a_at, b_at), tile.rows, columns)
        if micro.rows_ahead:
            assert isinstance(b, Matrix)
            ahead.append(prefetch.next_rows(asm, micro, b, b_at, self.b_block, columns))
        if micro.b_streams > 1:
            depth = tile.multiply_in_streams(a_at, b_at, depth, micro.b_streams)
        elif self.epilogue.updates:
            length = min(_DEPTH_FOR_A_ROW, depth.last // tile.rows) // per_pass * per_pass
            with asm.scope():
                updated = [asm.slot(cursor) for cursor in cursors[3:-1]]
                with asm.loop(tile.rows, inner=False):
                    depth.if_last(lambda: prefetch.updated_row(asm, self.epilogue.arrays, updated, columns))
                    tile.multiply(a_at, b_at, batch, Span(asm, length), micro.unroll, ahead)
            depth = depth.less(tile.rows * length)
        elif micro.out_ahead:
            with asm.scope():
                asm.advance(pointer := asm.gpr(result), tile.rows * out.row_stride)
                below = Lookahead(pointer, range(0, columns * out.type.size, CACHE_LINE), out.row_stride)
                tile.multiply(
                    a_at, b_at, batch, Span(asm, tile.rows * per_pass), micro.unroll, [*ahead, below]
                )
            depth = depth.less(tile.rows * per_pass)
        tile.multiply(a_at, b_at, batch, depth, micro.unroll, ahead)

    def _weights(self, columns: int | Count) -> Weights:
        b, unit, packing = self.spec.b, self.unit, self.micro.packing
        starts = range(0, most(columns), unit.columns)
        if packing:
            panel_bytes = self._read_b(packing.panel) if most(columns) > packing.panel else 0
            assert isinstance(panel_bytes, int)
            places = (divmod(start, packing.panel) for start in starts)
            return Weights(
                packing.step, tuple(panel * panel_bytes + at * packing.granule for panel, at in places)
            )
        assert not isinstance(b, Packing)
        counts = (
            [columns]
            if isinstance(columns, Count)
            else [min(unit.columns, columns - start) for start in starts]
        )
        return Weights(
            unit.group * b.row_stride, tuple(start * b.column_stride for start in starts), tuple(counts)
        )
