"""Chooses the direct kernel's tile and the pieces of its filter, by a model of their cycles.

These fix the order of the sums, so nothing here depends on the number of threads.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ....isa.lanewise import holds
from ...target import CACHE_LINE, PAGE, Target, ceil_div, even_block, round_up
from ..blocks import pitch
from ..problem import Extent, Problem
from .borders import Body, Tiling, tiling
from .weights import DirectPacking
from .window import Side, Window

WIDTH = 3  # among images, depth, height and width

_TALLEST = 14
_L1_WAYS = 7  # that a tile's pixels may take
_L2_BYTES_PER_CYCLE = 28
_COPIED_BYTES_PER_CYCLE = 6
_ROW_CYCLES = 2  # beside its stores: each pixel of the result starts on another line
_LOAD_CYCLES = 0.04  # among tiles that keep the multipliers busy, fewer loads win
_TILE_OVERHEAD, _TAP_OVERHEAD = 12, 3  # cycles
_RAGGED_COST = 1.02  # of a narrower last tile: twice the code, and uneven shares for threads
_CROSSWISE_COST = 1.05  # of a tile whose pixels are far apart
_WEIGHTS_SHARE = 3 / 8  # of L2, for the weights that one tile reads
_TILE_WINDOW_SHARE = 1 / 4  # of scratch


def all_axes(problem: Problem) -> tuple[Extent, ...]:
    return Extent(problem.batch, problem.batch), *problem.axes


def corrects(problem: Problem, packing: DirectPacking) -> int:
    """What the unit sees in place of a real zero. Unless that is 0, the sums need correcting."""
    return problem.zero_point + packing.unit.shift(problem.x.type)


def can_pad(problem: Problem, packing: DirectPacking) -> bool:
    is_padded = any(axis.is_padded for axis in problem.axes)
    return not is_padded or holds(packing.unit.a_type, corrects(problem, packing))


@dataclass(frozen=True)
class Shape:
    problem: Problem
    packing: DirectPacking
    lead: int
    tiling: Tiling
    vectors: int
    piece: tuple[int, ...] = ()  # taps along each axis, then channels

    @property
    def nr(self) -> int:
        return self.vectors * self.packing.unit.columns

    @property
    def height(self) -> int:
        unit = self.packing.unit
        return 2 * unit.rows if unit.in_tiles else self.tiling.start(1)

    @property
    def is_cut(self) -> bool:
        return self.piece != (1, *self.packing.taps(self.problem.w), self.problem.w.inputs)

    def _may_skip(self, axis: int) -> bool:
        """A correction is for all the taps, and a joined run or a flat tile cannot leave any out."""
        packing = self.packing
        is_joined = axis == WIDTH and packing.joined > 1
        return not (is_joined or packing.unit.in_tiles or corrects(self.problem, packing))

    @property
    def checks(self) -> tuple[int, ...]:
        """The axes other than the lead whose padding is skipped."""
        padded = (index for index, axis in enumerate(all_axes(self.problem)) if axis.is_padded)
        return tuple(axis for axis in padded if axis != self.lead and self._may_skip(axis))

    def bodies(self) -> tuple[list[tuple[Body, range]], bool]:
        """Each with its tiles, and whether they read padding."""
        axis = self.tiling.axis
        may_skip = axis.is_padded and self._may_skip(self.lead) and self.piece[self.lead] == axis.taps
        if may_skip and (found := self.tiling.skipping_bodies()):
            return found, False
        if self.lead == WIDTH and self.packing.joined > 1:
            return Tiling(replace(axis, taps=1), self.tiling.count).plain_bodies(), axis.is_padded
        return self.tiling.plain_bodies(), axis.is_padded

    def reads_padding(self) -> bool:
        others = (i for i, axis in enumerate(all_axes(self.problem)) if axis.is_padded and i != self.lead)
        return self.bodies()[1] or tuple(others) != self.checks

    @property
    def is_crowded(self) -> bool:
        apart = self.problem.x.all_strides[self.lead] * self.tiling.axis.stride
        return apart % (PAGE // 2) == 0 and self.height > _L1_WAYS

    def why_staged(self) -> str | None:
        x, unit = self.problem.x, self.packing.unit
        reasons = {
            f"{unit.instruction} takes {unit.a_type.numpy_name}": x.type is not unit.a_type,
            "its channels are not side by side": not x.channels_are_dense,
            "a tile register takes evenly spaced rows": unit.in_tiles,
            "its pixels are not side by side": self.packing.joined > 1
            and x.strides[-1] != self.packing.channels * x.type.size,
            "the tile reads its padding": self.reads_padding(),
            "a tile's pixels would compete for the same sets of L1": self.is_crowded,
        }
        return next((reason for reason, applies in reasons.items() if applies), None)

    def window(self, outputs: list[int]) -> Window:
        """For a block with these sides."""
        packing, unit = self.packing, self.packing.unit
        taps = [*self.piece[:WIDTH], self.piece[WIDTH] * packing.joined]
        by_tap: list[bool | None] = [None, None, None, False if packing.joined > 1 else None]
        if unit.in_tiles and self.problem.axes[1].stride > 1:
            by_tap[2] = True  # a flat tile goes on from the end of one row of outputs to the next
        axes = (replace(axis, taps=count) for axis, count in zip(all_axes(self.problem), taps, strict=True))
        size = unit.a_type.size
        pixel = packing.channels * size if packing.joined > 1 else pitch(self.piece[-1] * size)
        return Window(unit, self.problem.x, tuple(map(Side.of, axes, outputs, by_tap)), pixel, None)

    def cycles(self, target: Target) -> float:
        """For one pixel and all of a group's output channels."""
        w, unit, packing = self.problem.w, self.packing.unit, self.packing
        taps, steps = w.tap_count // packing.joined, ceil_div(packing.run, unit.depth)
        rows = self.height if unit.in_tiles else self.tiling.axis.outputs / self.tiling.count

        def tile(vectors: int) -> float:
            step = unit.cycles(rows, vectors)
            if vectors * packing.panel_bytes(w) > target.l1 // 2:
                step = max(step, vectors * packing.panel.panel_bytes(unit.depth) / _L2_BYTES_PER_CYCLE)
            step += _LOAD_CYCLES * (rows + 1.3 * vectors)
            stores = rows * (vectors * unit.fold + _ROW_CYCLES)
            return taps * (steps * step + _TAP_OVERHEAD) + stores + _TILE_OVERHEAD

        whole, edge = divmod(ceil_div(w.outputs, unit.columns), self.vectors)
        cycles = (whole * tile(self.vectors) + (tile(edge) if edge else 0)) / rows
        x = self.problem.x
        if self.is_crowded and x.channels_are_dense and x.type is unit.a_type:  # or it is staged anyway
            pixels = math.prod(min(axis.stride, axis.taps) for axis in self.problem.axes)
            cycles += pixels * w.inputs * x.type.size / _COPIED_BYTES_PER_CYCLE
        return cycles * (_RAGGED_COST if edge else 1) * (_CROSSWISE_COST if self.lead != WIDTH else 1)


def _shapes(problem: Problem, packing: DirectPacking) -> Iterator[Shape]:
    unit, axes = packing.unit, all_axes(problem)
    needed = ceil_div(problem.w.outputs, unit.columns)
    if unit.in_tiles:
        yield Shape(problem, packing, WIDTH, tiling(axes[WIDTH], 1), min(2, needed))
        return
    for lead, axis in enumerate(axes):
        for vectors in range(1, min(needed, 6) + 1) if axis.outputs > 1 or lead == WIDTH else ():
            tallest = min(unit.max_rows(vectors), _TALLEST)
            yield (shape := Shape(problem, packing, lead, tiling(axis, tallest), vectors))
            if shape.is_crowded:
                yield replace(shape, tiling=tiling(axis, _L1_WAYS))


def choose(problem: Problem, packing: DirectPacking, target: Target) -> Shape:
    shape, w, unit = min(_shapes(problem, packing), key=lambda s: s.cycles(target)), problem.w, packing.unit
    multiple = max(CACHE_LINE, max(4, unit.run) * unit.depth)
    most = int(_WEIGHTS_SHARE * target.l2) // (w.tap_count * shape.nr * unit.b_type.size)
    channels = w.inputs if packing.joined > 1 else min(w.inputs, even_block(w.inputs, most, multiple))
    piece = [1, *packing.taps(w), channels]
    one_tile = [shape.height if axis == shape.lead else 1 for axis in range(4)]
    while replace(shape, piece=tuple(piece)).window(one_tile).size > _TILE_WINDOW_SHARE * target.scratch:
        outermost = next(axis for axis, count in enumerate(piece) if count > 1)
        piece[outermost] = round_up(ceil_div(piece[outermost], 2), multiple if outermost > WIDTH else 1)
    return replace(shape, piece=tuple(piece))
