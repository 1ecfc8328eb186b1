"""The quantised product for many rows, which waits for arithmetic. It is the ordinary tile on decoded panels.

    for each block of K
      for each tile of columns
        decode that block of B into scratch        floats as weights; bytes as codes, beside their factors
        for each tile of rows
          totals += A @ panel                      bytes a group at a time, and scaled
        after the last block: out = epilogue(totals)

Floats can go a group at a time too, which gives the very bits of the kernel for a few rows.

Scratch has the panel, which stays in L1, its factors, and the totals, as (tiles of columns, rows, NR).
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ...isa import convert
from ...isa.access import Count
from ...isa.dot import Bf16Dot, DotUnit, TileUnit
from ...isa.operands import Gpr, Mem, Number, Vec
from ...isa.types import S32
from ...isa.vector import Vectors
from ..amx_tile import new_tile
from ..epilogue import Matrix
from ..nest import Cursors, Nest, Span, each_part, each_width, fork, step
from ..target import ceil_div
from ..tile import Lookahead, Term, Tile, VectorTile, Weights
from .decoder import Decoder
from .form import PANEL
from .product import QuantizedKernel, QuantizedTask, scale_row

_UNROLL = 8
_LOOKAHEAD_BYTES = 2  # for each value of K: a few tiles of rows fetch the next block, without a burst


@dataclass(frozen=True)
class ByPanels(QuantizedKernel):
    block: int  # records decoded at a time
    by_groups: bool  # the panel holds bare levels, which are scaled afterwards. Bytes always are.

    @property
    def pitch(self) -> int:
        """Of the panel's steps, of the factors and of the totals."""
        return self.vectors * self.unit.level.vector_bytes

    @property
    def factors_at(self) -> int:
        return self.block * self.form.depth // self.unit.group * self.pitch

    @property
    def totals_at(self) -> int:
        return self.factors_at + self.block * self.form.groups * 2 * self.pitch

    def write(self, vec: Vectors, nest: Nest, decoder: Decoder) -> None:
        asm, form, rows = vec.asm, self.form, nest.word(QuantizedTask.ROWS)
        depth, groups = Span(asm, self.records, self.block), self.block * form.groups
        deeper = [groups * form.group * self.unit.a_type.size, 4 * groups, 4 * groups]
        across: list[Number] = [self.width // PANEL * self.panel_bytes]
        across += [self.width * matrix.column_stride for matrix in self.epilogue.matrices]

        def clear() -> None:
            place, zero = asm.gpr(totals), vec.new(0)
            with asm.loop(rows):
                for offset in range(0, self.pitch, vec.bytes):
                    asm.vmovups(place + offset, zero)
                asm.add(place, self.pitch)

        def column_of_tiles(columns: int) -> None:
            with asm.scope():
                block = _Block(self, vec, decoder, nest.scratch, ceil_div(columns, vec.lanes), depth)
                block.decode(b)
                depth.if_first(clear)
                asm.advance(ahead := asm.slot(b), across[0])
                own = tuple(map(asm.slot, (*a, totals)))
                each_part(asm, rows, self.heights, lambda height: block.multiply(own, height, ahead))
                depth.if_last(
                    lambda: self.epilogue.finish_memory(
                        vec, asm.gpr(totals), self.pitch, rows, columns, tuple(results)
                    )
                )
                asm.copy(totals, own[-1])
            step(asm, (b, *results), across)

        with (
            self.unit.configured(asm),
            nest.axes() as at,
            depth.blocks(at[:4], [*deeper, self.block * form.record_bytes]) as (*a, first),
        ):
            b, *results = fork(asm, (first, *at[4:]), across)
            totals = nest.in_scratch(self.totals_at)
            each_width(asm, nest.word(QuantizedTask.COLUMNS), self.width, self.n, column_of_tiles)


class _Block:
    """One block of K, for one tile of columns."""

    def __init__(
        self, spec: ByPanels, vec: Vectors, decoder: Decoder, scratch: Gpr, vectors: int, depth: Span
    ) -> None:
        self.spec, self.vec, self.asm, self.decoder, self.scratch = spec, vec, vec.asm, decoder, scratch
        self.offsets, self.records = tuple(range(0, vectors * vec.bytes, vec.bytes)), depth.length()

    def decode(self, b: Mem) -> None:
        asm, spec, decoder = self.asm, self.spec, self.decoder
        asm.comment("decode a panel")
        with asm.scope():
            panel, factors = asm.gpr(self.scratch), asm.pointer(self.scratch + spec.factors_at)
            with decoder.each_group(b, self.records):
                both = [decoder.factors(offset // 4) for offset in self.offsets]
                for quad in decoder.quads(panel, 4 // spec.unit.group * spec.pitch):
                    for offset, own in zip(self.offsets, both, strict=True):
                        with asm.scope():
                            steps = self._steps(offset // 4, quad, *own)
                            for index, value in enumerate(steps, 4 // spec.unit.group * quad):
                                asm.vmovups(panel + (index * spec.pitch + offset), value)
                for offset, own in zip(self.offsets, both, strict=True):
                    for index, factor in enumerate(own):
                        if factor and spec.by_groups:
                            asm.vmovups(factors + (index * spec.pitch + offset), factor)
                asm.add(factors, 2 * spec.pitch)

    def _steps(self, column: int, quad: int, scales: Vec, offsets: Vec | None) -> Iterator[Vec]:
        """A quad, as the dot unit reads B."""
        vec, unit, ints = self.vec, self.spec.unit, self.vec.of(S32)
        if self.spec.is_int8:
            yield self.decoder.codes(column, quad)
            return
        pair = vec.new()
        for k, value in enumerate(self.decoder.levels(column, quad)):
            if not self.spec.by_groups:
                vec.binary("fmadd213", value, scales, offsets) if offsets else vec.mul(value, value, scales)
            if unit.group == 1:
                yield value
                continue
            self.asm.vpmovzxwd(value if k % 2 else pair, convert.narrow(vec, value, unit.b_type))
            if k % 2:
                ints.shift_left(value, value, 16)
                ints.bitwise("or", pair, pair, value)
                yield pair

    def multiply(self, at: Cursors, rows: int | Count, next_block: Mem) -> None:
        """One tile of rows. `at` has A, its scales, its sums and the totals, and moves past them."""
        assert isinstance(rows, int)
        asm, spec, form, unit = self.asm, self.spec, self.spec.form, self._unit_for(rows)
        sums, a_matrix = (
            self.vec.of(unit.sum_type),
            Matrix(unit.a_type, spec.row_strides[0], unit.a_type.size),
        )
        depth = form.group if spec.by_groups else form.depth
        unroll = max(1, min(_UNROLL * spec.unit.group, depth) // unit.depth)
        panels = [index * spec.panel_bytes for index in range(spec.width // PANEL)]

        def start() -> Tile:
            return new_tile(sums, unit, rows, a_matrix, Weights(spec.pitch, self.offsets))

        def products(tile: Tile) -> None:
            lookahead = Lookahead(ahead, panels, _LOOKAHEAD_BYTES * unroll * unit.depth)
            tile.multiply(a, panel, [Term(0, 0, range(rows))], Span(asm, depth), unroll, [lookahead])

        with asm.scope():
            a, totals, ahead = map(asm.gpr, (at[0], at[3], next_block))
            panel = asm.gpr(self.scratch)
            if spec.by_groups:
                factors = asm.pointer(self.scratch + spec.factors_at)
                a_scales, a_sums = map(asm.gpr, at[1:3])
                with asm.loop(self.records, inner=False), asm.loop(form.groups, inner=False):
                    products(tile := start())
                    for row, parts in enumerate(self._rows(tile)):
                        own = row * spec.row_strides[1]
                        if spec.is_int8:
                            scale_row(self.vec, parts, a_scales + own, a_sums + own, self.decoder.excess)
                        self._add_scaled(totals + row * spec.pitch, parts, factors, a_sums + own)
                    step(asm, (a_scales, a_sums, factors), (4, 4, 2 * spec.pitch))
            else:
                tile = start()
                with asm.loop(self.records):
                    products(tile)
                for row, parts in enumerate(self._rows(tile)):
                    for part, offset in zip(parts, self.offsets, strict=True):
                        self.vec.add(part, part, place := totals + (row * spec.pitch + offset))
                        asm.vmovups(place, part)
            asm.mov(next_block, ahead)
        step(asm, at, [rows * stride for stride in (*spec.row_strides, spec.pitch)])

    def _unit_for(self, rows: int) -> DotUnit:
        """Rows that don't fill a tile register go to the vector unit that reads the same panel."""
        unit = self.spec.unit
        if not isinstance(unit, TileUnit) or rows >= unit.rows:
            return unit
        if self.spec.is_int8:
            return unit.in_vectors()
        return Bf16Dot(unit.level, unit.a_type, unit.b_type, unit.sum_type)

    def _rows(self, tile: Tile) -> Iterator[list[Vec]]:
        """Each row's sums, in vector registers."""
        asm, pitch = self.asm, self.spec.pitch
        if isinstance(tile, VectorTile):
            yield from tile.hand_over()
            return
        spilled = asm.slot(size=tile.rows * pitch)
        with asm.scope():
            tile.store(asm.pointer(spilled), pitch)
        for row in range(tile.rows):
            with asm.scope():
                yield [self.vec.new(spilled + (row * pitch + offset)) for offset in self.offsets]

    def _add_scaled(self, totals: Mem, parts: list[Vec], factors: Gpr, a_sum: Mem) -> None:
        vec, has_offsets = self.vec, self.decoder.has_offsets
        with self.asm.scope():
            total, whole = vec.new(), vec.new(a_sum.to_all_lanes() if has_offsets else None)
            for part, offset in zip(parts, self.offsets, strict=True):
                vec.move(total, totals + offset)
                vec.accumulate(total, part, factors + offset)
                if has_offsets:
                    vec.accumulate(total, whole, factors + (self.spec.pitch + offset))
                self.asm.vmovups(totals + offset, total)
