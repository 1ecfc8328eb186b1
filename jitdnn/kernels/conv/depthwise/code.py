"""Depthwise convolution and small groups, with one output channel to a lane.

    for each tile of pixels, and each vector of channels
      for each round: an input channel of every group, permuted into the lanes of that group's outputs
        for each chunk of the filter
          for each pixel of the chunk's patch
            load it once, and add its products to all the outputs that read it

A small filter is one chunk. A large one is cut into equal chunks that share one body of code. A weight is
loaded at its first use and stays in its register until its last, so the budget is the tile's sums, the
weights alive at once, one input, and a permutation. Bytes are shifted into each lane as a row goes by, so
that one instruction takes four taps. Lanes never mix, so a NaN stays in its group, and every sum takes its
taps in order, whatever the tile.
"""

import itertools
import math
import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ....isa.assembler import Assembler
from ....isa.lanewise import Permutations
from ....isa.operands import Gpr, Mem, Vec
from ....isa.program import Program
from ....isa.types import S8
from ...nest import fork, repeat, step
from ...summation import MOST_PLAIN_TERMS
from ...target import ceil_div
from ..patches import POINTER, PatchLayout, PatchLoops, TilePosition
from ..problem import Extent
from ..sums import RunningTotals, is_long
from .weights import DepthwisePacking

_MOST_CONSTANT_BYTES = 8 << 10  # of tables. A filter that needs more has products enough to hide writing them

_Tile = list[list[Vec]]  # sums, by row and column


class _Channel(NamedTuple):
    at: Gpr  # is added to a table's entry
    first: Mem  # what that was at the block's first channel


def readers(axis: Extent, outputs: int, taps: int) -> dict[int, list[tuple[int, int]]]:
    """Along one axis, each input of a patch in order, with the (output, tap) pairs that read it."""
    pairs: dict[int, list[tuple[int, int]]] = {}
    for output in range(outputs):
        for tap in range(taps):
            pairs.setdefault(output * axis.stride + tap * axis.dilation, []).append((output, tap))
    return dict(sorted(pairs.items()))


@dataclass(frozen=True)
class DepthwiseKernel:
    layout: PatchLayout
    packing: DepthwisePacking
    chunk: tuple[int, ...]  # taps in depth, height and width
    together: int = 1  # vectors of channels that are taken from each pixel in turn

    def generate(self) -> Program:
        packing, unit, (_, height, width) = self.packing, self.packing.unit, self.layout.tile
        kind = "depthwise" if packing.inputs == 1 else f"groups_of_{packing.inputs}"
        asm = Assembler(unit.level, f"conv_{unit.level.name}_{kind}_{unit.sum_type.name}_{height}x{width}")
        loops = PatchLoops(asm, self.layout)
        loops.epilogue = loops.epilogue._replace(sums_are_flushed=unit.flushes)
        writer = _DepthwiseWriter(loops, self)
        with loops.blocks() as (start, weights), loops.tiles(start) as place:
            writer.multiply(place, weights, *writer.point(place))
        return asm.finish()


class _DepthwiseWriter:
    def __init__(self, loops: PatchLoops, kernel: DepthwiseKernel) -> None:
        self.loops, self.asm, self.vec, self.kernel = loops, loops.asm, loops.vec, kernel
        axes, packing = kernel.layout.axes, kernel.packing
        self.chunks = [axis.taps // taps for axis, taps in zip(axes, kernel.chunk, strict=True)]
        _, self.rows, self.columns = map(readers, axes, kernel.layout.tile, kernel.chunk)
        self.table_bytes = len(self.rows) * len(self.columns) * POINTER
        self.tables = loops.nest.scratch + kernel.layout.scratch
        self.channel_step = packing.groups * packing.inputs * loops.x.type.size
        self.vector_bytes = (
            math.prod(packing.taps([axis.taps for axis in axes])) * self.vec.bytes
        )  # of a round
        self.permutations = None
        if max(packing.rounds, packing.outputs) > 1:
            groups = [min(lane // packing.outputs, packing.groups - 1) for lane in range(self.vec.lanes)]
            sources = [
                [group * packing.rounds + index for group in groups] for index in range(packing.rounds)
            ]
            self.permutations = Permutations(self.vec, sources)

    def point(self, place: TilePosition) -> tuple[Mem, Gpr]:
        """Where the chunks' tables are, and the address that their entries count from.

        Every tile inside the image has the same tables, which are constants. One at a border writes its own.
        """
        asm, border, done = self.asm, self.asm.label("border"), self.asm.label("pointed")
        asm.comment("point at the tile's inputs")
        tables, origin = asm.slot(), asm.gpr(place.patch[0])
        if math.prod(self.chunks) * self.table_bytes <= _MOST_CONSTANT_BYTES:
            self.loops.jump_if_at_border(place, border)
            with asm.scope():
                asm.mov(tables, asm.pointer(asm.constant(self._inner_tables())))
            asm.jump(done)
        asm.place(border)
        self._write_tables(place)
        asm.lea(origin, self.tables)
        asm.mov(tables, origin)
        asm.mov(origin, 0)
        asm.place(done)
        return tables, origin

    def _inner_tables(self) -> bytes:
        axes, strides = self.kernel.layout.axes, self.loops.x.strides
        starts = [
            [first * axis.dilation * stride for first in range(0, axis.taps, taps)]
            for axis, taps, stride in zip(axes, self.kernel.chunk, strides, strict=True)
        ]
        patch = [row * strides[1] for row in self.rows], [column * strides[2] for column in self.columns]
        offsets = list(map(sum, itertools.product(*starts, *patch)))
        return struct.pack(f"<{len(offsets)}q", *offsets)

    def _write_tables(self, place: TilePosition) -> None:
        asm, loops = self.asm, self.loops
        planes, rows, columns = (
            loops.patch_strides(index, taps * axis.dilation * (count > 1))
            for index, (axis, taps, count) in enumerate(
                zip(self.kernel.layout.axes, self.kernel.chunk, self.chunks, strict=True)
            )
        )
        with asm.scope():
            table = asm.pointer(self.tables)
            with (
                repeat(asm, place.patch, self.chunks[0], planes) as plane,
                repeat(asm, plane, self.chunks[1], rows) as row,
                repeat(asm, row, self.chunks[2], columns) as patch,
            ):
                loops.point(table + 0, patch, list(self.rows), list(self.columns))
                asm.add(table, self.table_bytes)

    def multiply(self, place: TilePosition, first_weights: Mem, tables: Mem, origin: Gpr) -> None:
        asm, loops, packing = self.asm, self.loops, self.kernel.packing
        asm.comment("multiply and finish, a vector of channels at a time")
        weights, first = asm.gpr(first_weights), asm.slot(origin)

        width, together = packing.groups * packing.outputs, self.kernel.together

        def vectors(at: TilePosition, count: int) -> None:
            counts = [min(width, count - done) for done in range(0, count, width)]
            inputs = [each // packing.outputs * packing.inputs for each in counts]
            compute = partial(self._sums, tables, _Channel(origin, first), weights, inputs)
            if together == 1:
                loops.finish(lambda: compute()[0], loops.layout.tile[1], count, at)
                return
            with asm.scope():
                across = [width * image.channel_stride for image in loops.results]
                at = at._replace(results=fork(asm, at.results, across))
                for tile, each in zip(compute(), counts, strict=True):
                    loops.finish(partial(self._moved, tile), loops.layout.tile[1], each, at)
                    step(asm, at.results, across)
                asm.advance(weights, (together - 1) * self.vector_bytes)

        loops.each_output_vector(place, together * width, origin, together * self.channel_step, vectors)

    def _moved(self, tile: _Tile) -> _Tile:
        """Into registers of the current scope, one at a time, since few are spare."""

        def moved(total: Vec) -> Vec:
            copy = self.vec.new(total)
            self.asm.release(total)
            return copy

        return [list(map(moved, row)) for row in tile]

    def _sums(self, tables: Mem, channel: _Channel, weights: Gpr, inputs: list[int]) -> list[_Tile]:
        """For vectors with so many inputs. Leaves `weights` at those of the second."""
        asm, vec, (_, height, width) = self.asm, self.vec, self.kernel.layout.tile
        start = self._correction(weights)
        tiles = [[[vec.new(start or 0) for _ in range(width)] for _ in range(height)] for _ in inputs]
        asm.release(*filter(None, [start]))
        sums = tiles[0]  # a sum that is long enough to drift has no other vector beside it
        with asm.scope():
            taps, totals = math.prod(self.kernel.packing.taps(self.kernel.chunk)), None
            if is_long(vec.type, self.kernel.packing.rounds * math.prod(self.chunks) * taps):
                totals, terms = RunningTotals(vec, height * width), asm.slot(0)
            next_order = asm.pointer(self.permutations.table) if self.permutations else None
            with asm.loop(self.kernel.packing.rounds):
                order = vec.new(next_order + 0) if next_order else None
                table = asm.gpr(tables)
                with asm.loop(math.prod(self.chunks)):
                    self._add_chunk(tiles, table, channel, weights, inputs, order)
                    asm.add(table, self.table_bytes)
                    asm.add(weights, taps * vec.bytes)
                    if totals:
                        asm.add(terms, taps)
                        with asm.when(terms, "g", MOST_PLAIN_TERMS - taps):
                            totals.add(sums)
                            asm.mov(terms, 0)
                            for total in itertools.chain(*sums):
                                asm.vxorps(total, total, total)
                if next_order:
                    asm.add(next_order, vec.bytes)
            if totals:
                totals.add(sums)
        return tiles

    def _correction(self, weights: Gpr) -> Vec | None:
        """Joined pixels keep their zero point, so the sums start from minus its product with the weights."""
        asm, vec, packing = self.asm, self.vec, self.kernel.packing
        zero_point = self.kernel.layout.zero_point + 128 * (self.loops.x.type is S8)
        if packing.unit.joined == 1 or not zero_point:
            return None
        total = vec.new(0)
        with asm.scope():
            zeros, at = vec.new(asm.constant(bytes([zero_point]) * vec.bytes)), asm.gpr(weights)
            with asm.loop(self.vector_bytes // vec.bytes):
                asm.vpdpbusd(total, zeros, at + 0)
                asm.add(at, vec.bytes)
            vec.sub(total, vec.new(0), total)
        return total

    def _add_chunk(
        self,
        tiles: list[_Tile],
        table: Gpr,
        channel: _Channel,
        weights: Gpr,
        inputs: list[int],
        order: Vec | None,
    ) -> None:
        asm, vec, loops, kernel = self.asm, self.vec, self.loops, self.kernel
        unit, pixel, run = kernel.packing.unit, asm.gpr(), None
        held: dict[int, Vec] = {}  # by their offsets
        uses: Counter[int] = Counter()
        patch = itertools.product(self.rows.values(), self.columns.items())
        ahead, pass_step = loops.inputs_ahead(channel.at, channel.first), kernel.together * self.channel_step
        for index, (row, (offset, column)) in enumerate(patch):
            asm.mov(pixel, table + index * POINTER)
            for vector, (sums, count) in enumerate(zip(tiles, inputs, strict=True)):
                source = pixel + channel.at + vector * self.channel_step
                if unit.joined > 1:
                    value = unit.shift_in(vec, run, source, loops.x.type, count)
                    run = value if offset < max(self.columns) else None
                else:
                    value = unit.load(vec, source, loops.x.type, count, kernel.layout.zero_point)
                if self.permutations and order:
                    self.permutations.apply(value, order)
                if ahead and self._is_new(row):
                    later = pixel + ahead + vector * self.channel_step
                    loops.prefetch_input(later, max(self.columns) - offset, pass_step)
                for y, x, tap in self._products(row, column):
                    if (at := vector * self.vector_bytes + tap * vec.bytes) not in held:
                        held[at] = vec.new(weights + at)
                    unit.accumulate(vec, sums[y][x], value, held[at])
                    uses[at] += 1
                    if uses[at] == len(sums) * len(sums[0]):
                        asm.release(held.pop(at))
                if not run:
                    asm.release(value)

    def _products(
        self, row: list[tuple[int, int]], column: list[tuple[int, int]]
    ) -> Iterator[tuple[int, int, int]]:
        """The outputs that a pixel adds to, each with the number of its weights' vector."""
        joined, columns = self.kernel.packing.unit.joined, self.kernel.chunk[2]
        for (y, i), (x, j) in itertools.product(row, column):
            across, later = (j, 0) if joined == 1 else divmod(columns - 1 - j, joined)
            if not later:  # or else it is multiplied when the last pixel of its run has come
                yield y, x, i * ceil_div(columns, joined) + across

    def _is_new(self, row: list[tuple[int, int]]) -> bool:
        """Whether a row is read by one of the last taps, and so by no tile above this one."""
        return any(tap + self.kernel.layout.axes[1].stride >= self.kernel.chunk[1] for _, tap in row)
