"""Depthwise convolution and small groups, with one output channel to a lane.

    for each tile of pixels, and each vector of channels
      for each round: an input channel of every group, permuted into the lanes of that group's outputs
        for each chunk of the filter
          for each pixel of the chunk's patch
            load it once, and add its products to all the outputs that read it

A small filter is one chunk. A large one is cut into equal chunks that share one body of code. A weight
is loaded at its first use and stays in its register until its last, so the budget is the tile's sums,
the weights alive at once, one input, and a permutation. Lanes never mix, so a NaN stays in its group,
and every sum takes its taps in order, whatever the tile.
"""

import itertools
import math
from collections import Counter
from dataclasses import dataclass

from ....isa.assembler import Assembler
from ....isa.lanewise import Permutations
from ....isa.operands import Gpr, Mem, Vec
from ....isa.program import Program
from ...nest import repeat
from ...summation import MOST_PLAIN_TERMS
from ..patches import POINTER, PatchLayout, PatchLoops, TilePosition
from ..problem import Extent
from ..sums import RunningTotals, is_long
from .weights import DepthwisePacking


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

    def generate(self) -> Program:
        packing, unit, (_, height, width) = self.packing, self.packing.unit, self.layout.tile
        kind = "depthwise" if packing.inputs == 1 else f"groups_of_{packing.inputs}"
        asm = Assembler(unit.level, f"conv_{unit.level.name}_{kind}_{unit.sum_type.name}_{height}x{width}")
        loops = PatchLoops(asm, self.layout)
        writer = _DepthwiseWriter(loops, self)
        with loops.blocks() as (start, weights), loops.tiles(start) as place:
            writer.point(place)
            writer.multiply(place, weights)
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
        self.permutations = None
        if max(packing.rounds, packing.outputs) > 1:
            groups = [min(lane // packing.outputs, packing.groups - 1) for lane in range(self.vec.lanes)]
            sources = [
                [group * packing.rounds + index for group in groups] for index in range(packing.rounds)
            ]
            self.permutations = Permutations(self.vec, sources)

    def point(self, place: TilePosition) -> None:
        """Writes one table for each chunk."""
        asm, loops = self.asm, self.loops
        asm.comment("point at the tile's inputs")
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

    def multiply(self, place: TilePosition, first_weights: Mem) -> None:
        asm, loops, packing = self.asm, self.loops, self.kernel.packing
        asm.comment("multiply and finish, a vector of channels at a time")
        channel, weights = asm.gpr(0), asm.gpr(first_weights)

        def vector(at: TilePosition, count: int) -> None:
            inputs = count // packing.outputs * packing.inputs
            loops.finish(lambda: self._sums(channel, weights, inputs), loops.layout.tile[1], count, at)

        loops.each_output_vector(place, packing.groups * packing.outputs, channel, self.channel_step, vector)

    def _sums(self, channel: Gpr, weights: Gpr, inputs: int) -> list[list[Vec]]:
        """Leaves `weights` at those of the next vector."""
        asm, vec, (_, height, width) = self.asm, self.vec, self.kernel.layout.tile
        sums = [[vec.new(0) for _ in range(width)] for _ in range(height)]
        with asm.scope():
            taps, totals = math.prod(self.kernel.chunk), None
            if is_long(vec.type, self.kernel.packing.rounds * math.prod(self.chunks) * taps):
                totals, terms = RunningTotals(vec, height * width), asm.slot(0)
            next_order = asm.pointer(self.permutations.table) if self.permutations else None
            with asm.loop(self.kernel.packing.rounds):
                order = vec.new(next_order + 0) if next_order else None
                table = asm.pointer(self.tables)
                with asm.loop(math.prod(self.chunks)):
                    self._add_chunk(sums, table, channel, weights, inputs, order)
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
        return sums

    def _add_chunk(
        self, sums: list[list[Vec]], table: Gpr, channel: Gpr, weights: Gpr, inputs: int, order: Vec | None
    ) -> None:
        asm, vec, loops, kernel = self.asm, self.vec, self.loops, self.kernel
        unit, pixel = kernel.packing.unit, asm.gpr()
        held: dict[int, Vec] = {}
        uses: Counter[int] = Counter()
        patch = itertools.product(self.rows.values(), self.columns.items())
        for index, (row, (offset, column)) in enumerate(patch):
            asm.mov(pixel, table + index * POINTER)
            value = unit.load(vec, pixel + channel, loops.x.type, inputs, kernel.layout.zero_point)
            if self.permutations and order:
                self.permutations.apply(value, order)
            if self._is_new(row):
                loops.prefetch_input(pixel, channel, max(self.columns) - offset, self.channel_step)
            for y, i in row:
                for x, j in column:
                    tap = i * kernel.chunk[2] + j
                    if tap not in held:
                        held[tap] = vec.new(weights + tap * vec.bytes)
                    unit.accumulate(vec, sums[y][x], value, held[tap])
                    uses[tap] += 1
                    if uses[tap] == len(sums) * len(sums[0]):
                        asm.release(held.pop(tap))
            asm.release(value)

    def _is_new(self, row: list[tuple[int, int]]) -> bool:
        """Whether a row is read by one of the last taps, and so by no tile above this one."""
        return any(tap + self.kernel.layout.axes[1].stride >= self.kernel.chunk[1] for _, tap in row)
