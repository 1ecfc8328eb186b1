"""Chooses the direct kernel's tile and the chunks of its filter, by a model of their cycles.

These fix the order of the sums, so nothing here depends on the number of threads.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ....isa.lanewise import holds
from ...summation import MOST_PLAIN_TERMS
from ...target import CACHE_LINE, PAGE, TILE_CYCLES, Target, ceil_div, even_block, round_up
from ..blocks import AXES, HEIGHT, WIDTH
from ..problem import ConvProblem
from ..staging import pitch
from ..sums import is_long
from ..window import InputWindow, WindowAxis
from .borders import AxisTiling, BorderClass, tiling
from .weights import DirectPacking

_TALLEST = 14
_MOST_IN_A_SET = 7  # of a tile's pixels, so that even an L1 of 8 ways has one left for the weights
_COPY_COST = 8  # of staging a byte, in reads of it from L2
_SPLIT_LOAD_COST = 4  # of one that crosses cache lines, in plain loads
_ROW_CYCLES = 2  # beside its stores: each pixel of the result starts on another line
_TAP_CYCLES = 3
_RAGGED_COST = 1.02  # of a narrower last tile: twice the code, and uneven shares for threads
_CROSSWISE_COST = 1.05  # of a tile whose pixels are far apart
_WEIGHTS_SHARE = 3 / 8  # of L2, for the weights that one tile reads
_TILE_WINDOW_SHARE = 1 / 4  # of scratch


def unit_zero_point(problem: ConvProblem, packing: DirectPacking) -> int:
    """What the unit sees in place of a real zero. Unless that is 0, the sums need correcting."""
    return problem.zero_point + packing.unit.shift(problem.x.type)


def can_pad(problem: ConvProblem, packing: DirectPacking) -> bool:
    is_padded = any(axis.is_padded for axis in problem.axes)
    return not is_padded or holds(packing.unit.a_type, unit_zero_point(problem, packing))


@dataclass(frozen=True)
class DirectShape:
    problem: ConvProblem
    packing: DirectPacking
    row_axis: int  # the axis along which a tile's rows lie
    tiling: AxisTiling
    vectors: int
    chunk: tuple[int, ...] = ()  # taps along each axis, then channels

    @property
    def nr(self) -> int:
        return self.vectors * self.packing.unit.columns

    @property
    def height(self) -> int:
        return 2 * self.packing.unit.rows if self.packing.is_for_tiles else self.tiling.start(1)

    @property
    def is_cut(self) -> bool:
        return self.chunk != self.whole_filter

    def is_long(self, chunk: Sequence[int]) -> bool:
        """Whether a sum over so many taps and channels would drift."""
        return is_long(self.problem.sums, math.prod(chunk) * self.packing.joined // self.packing.unit.fold)

    @property
    def whole_filter(self) -> tuple[int, ...]:
        return 1, *self.packing.taps(self.problem.w), self.problem.w.inputs

    def _may_skip(self, axis: int) -> bool:
        """A correction is for all the taps, and joined taps or a flat tile cannot leave any out."""
        packing = self.packing
        is_joined = axis == WIDTH and packing.joined > 1
        is_fixed = not (is_joined or packing.is_for_tiles or self.problem.has_any_length)
        return is_fixed and not unit_zero_point(self.problem, packing)

    @property
    def skipped_axes(self) -> tuple[int, ...]:
        """The axes other than the rows' whose padding is skipped."""
        padded = (index for index, axis in enumerate(self.problem.all_axes) if axis.is_padded)
        return tuple(axis for axis in padded if axis != self.row_axis and self._may_skip(axis))

    def borders(self) -> tuple[list[tuple[BorderClass, range]], bool]:
        """Each with its tiles, and whether they read padding."""
        axis = self.tiling.axis
        may_skip = axis.is_padded and self._may_skip(self.row_axis) and self.chunk[self.row_axis] == axis.taps
        if may_skip and (found := self.tiling.skipping_classes()):
            return found, False
        if self.row_axis == WIDTH and self.packing.joined > 1:
            return AxisTiling(replace(axis, taps=1), self.tiling.count).plain_classes(), axis.is_padded
        return self.tiling.plain_classes(), axis.is_padded

    def reads_padding(self) -> bool:
        others = (i for i, axis in enumerate(self.problem.all_axes) if axis.is_padded and i != self.row_axis)
        return self.borders()[1] or tuple(others) != self.skipped_axes

    @property
    def is_crowded(self) -> bool:
        apart = self.problem.x.all_strides[self.row_axis] * self.tiling.axis.stride
        return apart != 0 and apart % (PAGE // 2) == 0 and self.height > _MOST_IN_A_SET

    def why_staged(self, reads_padding: bool | None = None) -> str | None:
        x, unit = self.problem.x, self.packing.unit
        reasons = {
            f"{unit.instruction} takes {unit.a_type.numpy_name}": x.type is not unit.a_type,
            "its channels are not side by side": not x.channels_are_dense,
            "a tile register takes evenly spaced rows": self.packing.is_for_tiles,
            "its pixels are not side by side": self.packing.joined > 1
            and x.strides[-1] != self.packing.channels * x.type.size,
            "the tile reads its padding": self.reads_padding() if reads_padding is None else reads_padding,
            "a tile's pixels would compete for the same sets of L1": self.is_crowded,
        }
        return next((reason for reason, applies in reasons.items() if applies), None)

    def window(self, outputs: Sequence[int]) -> InputWindow:
        """For a block with these sides."""
        packing, unit = self.packing, self.packing.unit
        taps = [*self.chunk[:WIDTH], self.chunk[WIDTH] * packing.joined]
        by_tap: list[bool | None] = [None, None, None, False if packing.joined > 1 else None]
        if packing.is_for_tiles and self.problem.axes[1].stride > 1:
            by_tap[HEIGHT] = True  # a flat tile goes on from the end of one row of outputs to the next
        axes = (replace(axis, taps=count) for axis, count in zip(self.problem.all_axes, taps, strict=True))
        size = unit.a_type.size
        pixel = packing.channels * size if packing.joined > 1 else pitch(self.chunk[-1] * size)
        x, sides = self.problem.x, tuple(map(WindowAxis.of, axes, outputs, by_tap))
        return InputWindow(unit.a_type, x, sides, pixel, flips=bool(unit.shift(x.type)))

    def cycles(self, target: Target) -> float:
        """For one pixel and all of a group's output channels."""
        w, unit, packing = self.problem.w, self.packing.unit, self.packing
        taps, steps = w.tap_count // packing.joined, ceil_div(packing.k, unit.depth)
        rows = self.height if packing.is_for_tiles else self.tiling.axis.outputs / self.tiling.count

        def tile(vectors: int) -> float:
            leaves_l1 = vectors * packing.panel_bytes(w) > target.l1 // 2
            from_l2 = leaves_l1 * vectors * packing.panel.panel_bytes(unit.depth)
            step = target.step_cycles(unit, rows, vectors, from_l2)
            if packing.joined > 1 and unit.fold > 1:  # rows start anywhere, so wide loads cross cache lines
                crossing = rows * unit.depth * unit.a_type.size / CACHE_LINE
                step = max(step, target.cycles(loads=crossing * _SPLIT_LOAD_COST))
            stores = rows * (target.cycles(stores=vectors * unit.fold) + _ROW_CYCLES)
            return taps * (steps * step + _TAP_CYCLES) + stores + TILE_CYCLES

        whole, edge = divmod(ceil_div(w.outputs, unit.columns), self.vectors)
        cycles = (whole * tile(self.vectors) + (tile(edge) if edge else 0)) / rows
        x = self.problem.x
        if self.is_crowded and x.channels_are_dense and x.type is unit.a_type:  # or it is staged anyway
            pixels = math.prod(min(axis.stride, axis.taps) for axis in self.problem.axes)
            cycles += _COPY_COST * target.cycles(l2_bytes=pixels * w.inputs * x.type.size)
        return cycles * (_RAGGED_COST if edge else 1) * (_CROSSWISE_COST if self.row_axis != WIDTH else 1)


def _shapes(problem: ConvProblem, packing: DirectPacking) -> Iterator[DirectShape]:
    unit, axes = packing.unit, problem.all_axes
    needed = ceil_div(problem.w.outputs, unit.columns)
    if packing.is_for_tiles:
        yield DirectShape(problem, packing, WIDTH, tiling(axes[WIDTH], 1), min(2, needed))
        return
    for row_axis, axis in enumerate(axes):
        for vectors in range(1, min(needed, 6) + 1) if axis.outputs > 1 or row_axis == WIDTH else ():
            tallest = min(unit.max_rows(vectors), _TALLEST)
            yield (shape := DirectShape(problem, packing, row_axis, tiling(axis, tallest), vectors))
            if shape.is_crowded:
                yield replace(shape, tiling=tiling(axis, _MOST_IN_A_SET))


def choose(problem: ConvProblem, packing: DirectPacking, target: Target) -> DirectShape:
    shape, w, unit = min(_shapes(problem, packing), key=lambda s: s.cycles(target)), problem.w, packing.unit
    multiple = max(CACHE_LINE, max(4, unit.run) * unit.depth)
    most = int(_WEIGHTS_SHARE * target.l2) // (w.tap_count * shape.nr * unit.b_type.size)
    if shape.is_long(shape.whole_filter):
        most = min(most, MOST_PLAIN_TERMS * unit.fold // w.tap_count)
    channels = w.inputs if packing.joined > 1 else min(w.inputs, even_block(w.inputs, most, multiple))
    chunk = [1, *packing.taps(w), channels]
    one_tile = [shape.height if axis == shape.row_axis else 1 for axis in AXES]
    room = _TILE_WINDOW_SHARE * target.scratch
    while shape.is_long(chunk) or replace(shape, chunk=tuple(chunk)).window(one_tile).size > room:
        outermost = next(axis for axis, count in enumerate(chunk) if count > 1)
        chunk[outermost] = round_up(ceil_div(chunk[outermost], 2), multiple if outermost > WIDTH else 1)
    return replace(shape, chunk=tuple(chunk))
