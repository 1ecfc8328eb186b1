"""Depthwise convolution and small groups, with one output channel to a lane.

    for each tile of pixels, and each vector of channels
      for each round: an input channel of every group, permuted into the lanes of that group's outputs
        for each piece of the filter
          for each pixel of the piece's patch
            load it once, and add its products to all the outputs that read it

A small filter is one piece. A large one is cut into equal pieces that share one body of code. A weight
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
from ....isa.operands import Gpr, Vec
from ....isa.program import Program
from ...nest import fork, repeat, step
from ..blocks import Blocking, Word
from ..frame import POINTER, Frame, Place
from ..problem import Extent
from .weights import DepthwisePacking


def readers(axis: Extent, outputs: int, taps: int) -> dict[int, list[tuple[int, int]]]:
    """Along one axis, each input of a patch in order, with the (output, tap) pairs that read it."""
    pairs: dict[int, list[tuple[int, int]]] = {}
    for output in range(outputs):
        for tap in range(taps):
            pairs.setdefault(output * axis.stride + tap * axis.dilation, []).append((output, tap))
    return dict(sorted(pairs.items()))


@dataclass(frozen=True)
class Schedule:
    blocking: Blocking
    packing: DepthwisePacking
    piece: tuple[int, ...]  # taps in depth, height and width


def generate(plan: Schedule) -> Program:
    packing, (_, height, width) = plan.packing, plan.blocking.tile
    kind = "depthwise" if packing.inputs == 1 else f"groups_of_{packing.inputs}"
    level = packing.unit.level
    asm = Assembler(level, f"conv_{level.name}_{kind}_{packing.unit.sum_type.name}_{height}x{width}")
    frame = Frame(asm, plan.blocking)
    kernel = _Depthwise(frame, plan)
    with frame.blocks(), frame.tiles() as place:
        kernel.point(place)
        kernel.multiply(place)
    return asm.finish()


class _Depthwise:
    def __init__(self, frame: Frame, plan: Schedule) -> None:
        self.frame, self.asm, self.vec, self.plan = frame, frame.asm, frame.vec, plan
        axes, packing = plan.blocking.axes, plan.packing
        self.pieces = [axis.taps // taps for axis, taps in zip(axes, plan.piece, strict=True)]
        _, self.rows, self.columns = map(readers, axes, plan.blocking.tile, plan.piece)
        self.table_bytes = len(self.rows) * len(self.columns) * POINTER
        self.tables = frame.nest.scratch + plan.blocking.scratch
        self.channel_step = packing.groups * packing.inputs * frame.x.type.size
        self.permutations = None
        if max(packing.rounds, packing.outputs) > 1:
            groups = [min(lane // packing.outputs, packing.groups - 1) for lane in range(self.vec.lanes)]
            sources = [
                [group * packing.rounds + index for group in groups] for index in range(packing.rounds)
            ]
            self.permutations = Permutations(self.vec, sources)

    def point(self, place: Place) -> None:
        """Writes one table for each piece."""
        asm, frame = self.asm, self.frame
        asm.comment("point at the tile's inputs")
        planes, rows, columns = (
            frame.patch_strides(index, taps * axis.dilation * (count > 1))
            for index, (axis, taps, count) in enumerate(
                zip(self.plan.blocking.axes, self.plan.piece, self.pieces, strict=True)
            )
        )
        with asm.scope():
            table = asm.pointer(self.tables)
            with (
                repeat(asm, place.patch, self.pieces[0], planes) as plane,
                repeat(asm, plane, self.pieces[1], rows) as row,
                repeat(asm, row, self.pieces[2], columns) as patch,
            ):
                frame.point(table + 0, patch, list(self.rows), list(self.columns))
                asm.add(table, self.table_bytes)

    def multiply(self, place: Place) -> None:
        asm, frame, packing = self.asm, self.frame, self.plan.packing
        asm.comment("multiply and finish, a vector of channels at a time")
        outputs = packing.groups * packing.outputs
        across = [outputs * image.channel_stride for image in frame.results]
        at, channel, weights = fork(asm, place.results, across), asm.gpr(0), asm.gpr(frame.weights)

        def vector(count: int) -> None:
            inputs = count // packing.outputs * packing.inputs
            frame.finish(
                lambda: self._sums(channel, weights, inputs), self.plan.blocking.tile[1], count, at, place
            )

        def advance() -> None:
            asm.add(channel, self.channel_step)
            step(asm, at, across)

        frame.each_vector(Word.OUTPUT_CHANNELS, outputs, vector, advance)

    def _sums(self, channel: Gpr, weights: Gpr, inputs: int) -> list[list[Vec]]:
        """Leaves `weights` at those of the next vector."""
        asm, vec, (_, height, width) = self.asm, self.vec, self.plan.blocking.tile
        sums = [[vec.new(0) for _ in range(width)] for _ in range(height)]
        with asm.scope():
            next_order = asm.pointer(self.permutations.table) if self.permutations else None
            with asm.loop(self.plan.packing.rounds):
                order = vec.new(next_order + 0) if next_order else None
                table = asm.pointer(self.tables)
                with asm.loop(math.prod(self.pieces)):
                    self._piece(sums, table, channel, weights, inputs, order)
                    asm.add(table, self.table_bytes)
                    asm.add(weights, math.prod(self.plan.piece) * vec.bytes)
                if next_order:
                    asm.add(next_order, vec.bytes)
        return sums

    def _piece(
        self, sums: list[list[Vec]], table: Gpr, channel: Gpr, weights: Gpr, inputs: int, order: Vec | None
    ) -> None:
        asm, vec, frame, plan = self.asm, self.vec, self.frame, self.plan
        unit, pixel = plan.packing.unit, asm.gpr()
        held: dict[int, Vec] = {}
        uses: Counter[int] = Counter()
        patch = itertools.product(self.rows.values(), self.columns.items())
        for index, (row, (offset, column)) in enumerate(patch):
            asm.mov(pixel, table + index * POINTER)
            value = unit.load(vec, pixel + channel, frame.x.type, inputs, plan.blocking.zero_point)
            if self.permutations and order:
                self.permutations.apply(value, order)
            if self._is_new(row):
                frame.prefetch_input(pixel, channel, max(self.columns) - offset, self.channel_step)
            for y, i in row:
                for x, j in column:
                    tap = i * plan.piece[2] + j
                    if tap not in held:
                        held[tap] = vec.new(weights + tap * vec.bytes)
                    unit.accumulate(vec, sums[y][x], value, held[tap])
                    uses[tap] += 1
                    if uses[tap] == len(sums) * len(sums[0]):
                        asm.release(held.pop(tap))
            asm.release(value)

    def _is_new(self, row: list[tuple[int, int]]) -> bool:
        """Whether a row is read by one of the last taps, and so by no tile above this one."""
        return any(tap + self.plan.blocking.axes[1].stride >= self.plan.piece[1] for _, tap in row)
