"""out[pixel, o] = epilogue(sum over taps of x[pixel + tap, :] @ w[tap, :, o]), for one block of outputs.

    for each group
      sum the weights' columns, if x has a zero point
      for each chunk of the filter                  (one, unless its weights, window or sums are too large)
        stage the window, unless x is read in place
        for each NR output channels
          for each tile of MR pixels along one axis
            for each tap that falls inside the image
              add its products
            add the sums of the earlier chunks, with compensation if the filter is long enough to drift
      finish the staged sums, if there are any

A tile finishes its sums itself if it has them all in vector registers and the result has channels last.
Otherwise they wait in scratch. The tile has all the vector registers; outer loops live on the stack.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from ....isa.assembler import Assembler
from ....isa.operands import Mem
from ....isa.program import Program
from ....isa.types import S32
from ....isa.vector import Vectors
from ...amx_tile import new_tile
from ...epilogue import Matrix
from ...expr.node import Expr
from ...nest import Cursors, Nest, Span, each_width, fork, repeat, step
from ...offset import corrected, write_corrections
from ...target import CACHE_LINE, ceil_div
from ...tile import Lookahead, PartialSums, Term, Tile, Weights
from ..blocks import AXES, ConvTask
from ..problem import Extent, Filter, Image, epilogue_of
from ..staging import StagedSums, fill
from ..window import InputWindow
from .borders import BorderClass
from .weights import DirectPacking

_MOST_STREAMS = 3  # of results, each of which takes a register


class DirectTask(IntEnum):
    ZERO_POINT_FACTOR = ConvTask.OWN
    IS_STAGED = ConvTask.OWN + 1  # if the kernel leaves that to the task
    TILES = ConvTask.OWN + 2  # one count for each border class


@dataclass(frozen=True)
class DirectKernel:
    packing: DirectPacking
    w: Filter
    x: Image
    axes: tuple[Extent, ...]  # only their taps, strides and dilations count
    expr: Expr | None  # of the epilogue
    results: tuple[Image, ...]
    chunk: tuple[int, ...]  # taps along each axis, then channels
    row_axis: int  # the axis of a tile's rows
    loops: tuple[int, ...]  # the other axes along which a block has several outputs
    skipped_axes: tuple[int, ...]  # those of the other axes whose padding is skipped
    borders: tuple[BorderClass, ...]
    vectors: int
    unroll: int
    prefetches: bool  # the next weights
    results_ahead: bool  # it prefetches the next tiles' results, and their arrays
    corrections_at: int | None  # in scratch, which starts with the window
    window: InputWindow | None
    sums: StagedSums | None
    is_compensated: bool  # then the sums are followed by as many carries
    task_decides: bool = False  # whether to stage the window, which then has the strides of x

    @property
    def nr(self) -> int:
        return self.vectors * self.packing.unit.columns

    def generate(self) -> Program:
        return _DirectWriter(self).write()


class _TileOperands(NamedTuple):
    """What a tile reads. Each is a slot on the stack."""

    a: Mem
    b: Mem
    coordinates: Cursors  # of the input at `a`

    @classmethod
    def of(cls, at: Cursors) -> "_TileOperands":
        return cls(at[0], at[1], at[2 : 2 + len(AXES)])

    @property
    def cursors(self) -> Cursors:
        return self.a, self.b, *self.coordinates


def _strides(a: int, b: int, axis: int = 0, inputs: int = 0) -> list[int]:
    """For a `_TileOperands` that moves so many inputs along an axis."""
    return [a, b, *(inputs * (other == axis) for other in AXES)]


class _DirectWriter:
    def __init__(self, kernel: DirectKernel) -> None:
        self.kernel, packing, w = kernel, kernel.packing, kernel.w
        self.unit = unit = packing.unit
        types = "".join(dict.fromkeys([unit.a_type.name, unit.b_type.name]))
        shape = f"{max(border.height for border in kernel.borders)}x{kernel.nr}"
        self.asm = asm = Assembler(unit.level, f"conv_{unit.level.name}_direct_{unit.name}_{types}_{shape}")
        self.vec, self.nest = Vectors(asm, unit.sum_type), Nest(asm, 2 + len(kernel.results), 2)
        self.taps = [Span(asm, *pair) for pair in zip((1, *packing.taps(w)), kernel.chunk, strict=False)]
        self.channels = Span(asm, w.inputs, kernel.chunk[-1])
        self.k = Span(asm, packing.k) if packing.joined > 1 else self.channels
        self.is_cut = any(span.is_cut for span in (*self.taps, self.channels))
        self.b_strides = [0, *packing.tap_strides(w)]
        self.b_tile_stride = kernel.vectors * packing.panel_bytes(w)
        self.b_ahead = asm.slot()  # from the weights in use to those being fetched
        if kernel.window:
            self.output_strides, self.tap_strides = kernel.window.output_strides, kernel.window.tap_strides
        else:
            pairs = list(zip(kernel.axes, kernel.x.all_strides, strict=True))
            self.output_strides = [axis.stride * stride for axis, stride in pairs]
            self.tap_strides = [axis.dilation * stride for axis, stride in pairs]
        self.expr, self.results = kernel.expr, kernel.results
        if kernel.corrections_at is not None:
            self.expr = corrected(kernel.expr)
            self.results = Image(S32, 0, S32.size, (0, 0, 0)), *kernel.results
        self.targets = (kernel.sums.image,) if kernel.sums else self.results  # where tiles write

    def write(self) -> Program:
        asm, kernel = self.asm, self.kernel
        with self.unit.configured(asm), self.nest.axes() as (x, b, *places), asm.scope():
            if kernel.corrections_at is not None:
                places.insert(0, self._corrections(kernel.corrections_at, b))
            results = targets = tuple(places)
            if kernel.sums:
                targets = (self.nest.in_scratch(kernel.sums.at),)
                if self.is_cut:
                    size = kernel.sums.size * (1 + kernel.is_compensated)
                    fill(asm, self.nest.scratch + kernel.sums.at, size, self.vec.type)
            with self._chunks(_TileOperands(x, b, ConvTask.FIRST.words(self.nest))) as source, asm.scope():
                if kernel.window:
                    source = source._replace(a=self._staged(kernel.window, source))
                self._multiply(source, targets)
            if kernel.sums:
                self._finish_staged(kernel.sums, targets[0], results)
        return asm.finish()

    def _staged(self, window: InputWindow, source: _TileOperands) -> Mem:
        asm, nest, a = self.asm, self.nest, self.asm.slot(source.a)
        with asm.when(nest.word(DirectTask.IS_STAGED), "ne", 0) if self.kernel.task_decides else asm.scope():
            asm.mov(a, nest.scratch)
            limits, channels = ConvTask.INPUTS.words(nest), asm.slot(self.channels.length())
            window.stage(asm, (source.a, a), source.coordinates, limits, channels)
        return a

    def _weights(self, columns: int) -> Weights:
        packing = self.kernel.packing
        panels = range(ceil_div(columns, self.unit.columns))
        return Weights(
            packing.panel.step, tuple(panel * packing.panel_bytes(self.kernel.w) for panel in panels)
        )

    def _each_column_tile(
        self, at: Cursors, strides: Sequence[int], emit: Callable[[Cursors, int], None]
    ) -> None:
        with self.asm.scope():
            inner = fork(self.asm, at, strides)

            def tile(columns: int) -> None:
                with self.asm.scope():
                    emit(inner, columns)
                step(self.asm, inner, strides)

            columns = self.nest.word(ConvTask.OUTPUT_CHANNELS)
            each_width(self.asm, columns, self.kernel.nr, self.kernel.w.outputs, tile)

    def _corrections(self, offset: int, b: Mem) -> Mem:
        asm, packing, factor = self.asm, self.kernel.packing, self.nest.word(DirectTask.ZERO_POINT_FACTOR)
        asm.comment("sum the weights' columns, for the zero point")
        corrections = self.nest.in_scratch(offset)
        depth = Span(asm, packing.panel_bytes(self.kernel.w) // packing.panel.step * self.unit.group)

        def tile(at: Cursors, columns: int) -> None:
            write_corrections(self.vec, self.unit, at[0], at[1], self._weights(columns), depth, factor)

        self._each_column_tile((corrections, b), [self.kernel.nr * S32.size, self.b_tile_stride], tile)
        return corrections

    @contextmanager
    def _chunks(self, source: _TileOperands) -> Iterator[_TileOperands]:
        kernel, at = self.kernel, source.cursors
        with ExitStack() as loops:
            for axis, taps in enumerate(self.taps):
                inputs = taps.block * kernel.axes[axis].dilation
                strides = _strides(
                    inputs * kernel.x.all_strides[axis], taps.block * self.b_strides[axis], axis, inputs
                )
                at = loops.enter_context(taps.blocks(at, strides))
            block = self.channels.block
            strides = _strides(block * kernel.x.channel_stride, kernel.packing.panel.panel_bytes(block))
            yield _TileOperands.of(loops.enter_context(self.channels.blocks(at, strides)))

    def _output_steps(self, axis: int, outputs: int) -> list[int]:
        """For a `_TileOperands` followed by the targets."""
        inputs = outputs * self.kernel.axes[axis].stride * (axis in self.kernel.skipped_axes)
        own = _strides(outputs * self.output_strides[axis], 0, axis, inputs)
        return [*own, *(outputs * image.all_strides[axis] for image in self.targets)]

    def _multiply(self, source: _TileOperands, targets: Cursors) -> None:
        asm, kernel, word = self.asm, self.kernel, self.nest.word

        def all_pixels(at: Cursors, columns: int) -> None:
            if kernel.prefetches:
                asm.copy(self.b_ahead, self.b_tile_stride)
            with ExitStack() as loops:
                for axis in kernel.loops:
                    steps = self._output_steps(axis, 1)
                    at = loops.enter_context(repeat(asm, at, word(ConvTask.OUTPUTS + axis), steps))
                at = fork(asm, at, self._output_steps(kernel.row_axis, 1))
                for index, border in enumerate(kernel.borders):
                    count = word(DirectTask.TILES + index)
                    with asm.when(count, "g", 0), asm.loop(count, inner=False):
                        self._tile(_TileOperands.of(at), at[-len(targets) :], border, columns)
                        step(asm, at, self._output_steps(kernel.row_axis, border.height))

        strides = [
            *_strides(0, self.b_tile_stride),
            *(kernel.nr * image.channel_stride for image in self.targets),
        ]
        self._each_column_tile((*source.cursors, *targets), strides, all_pixels)

    def _tile(self, source: _TileOperands, targets: Cursors, border: BorderClass, columns: int) -> None:
        asm, kernel, unit, row_axis = self.asm, self.kernel, self.unit, self.kernel.row_axis
        asm.comment(f"tile of {border.height} x {columns}")
        pitch = self.targets[-1].all_strides[row_axis]
        carries = kernel.sums.size if kernel.sums and kernel.is_compensated else None
        earlier = PartialSums(targets[0], pitch, self._if_cut, carries)
        with asm.scope():
            a = Matrix(unit.a_type, self.output_strides[row_axis], unit.a_type.size)
            tile = new_tile(self.vec, unit, border.height, a, self._weights(columns))
            with tile.adding_to(earlier), asm.scope():
                ahead = self._next_results(targets, border.height, columns) if kernel.results_ahead else []
                with self._other_taps(source) as at:
                    for taps, rows in border.tap_loops:
                        self._add_taps(tile, at, taps, rows, ahead)
            if kernel.sums:
                tile.store(asm.gpr(targets[0]), pitch)
            else:
                tile.finish(epilogue_of(self.expr, self.results, row_axis), border.height, columns, targets)
        if kernel.prefetches:  # tiles take turns among the next weights' panels
            asm.advance(self.b_ahead, self.b_tile_stride // kernel.vectors)
            with asm.scope(), asm.when(asm.gpr(self.b_ahead), "ge", 2 * self.b_tile_stride):
                asm.copy(self.b_ahead, self.b_tile_stride)

    def _next_results(self, targets: Cursors, rows: int, columns: int) -> list[Lookahead]:
        """Some rows of each for every pass of the inner loop. A short sum would otherwise wait for them."""
        kernel, ahead = self.kernel, []
        passes = ceil_div(kernel.packing.k, kernel.unroll * self.unit.depth)
        each = ceil_div(rows, passes * math.prod(kernel.packing.taps(kernel.w)))
        for cursor, image in zip(targets, self.targets, strict=True):
            if (stride := image.all_strides[self.kernel.row_axis]) and image.channels_are_dense:
                ahead.append((cursor, range(0, columns * image.type.size, CACHE_LINE), stride))
        streams = []
        for at, lines, stride in ahead[-_MOST_STREAMS:]:
            self.asm.advance(pointer := self.asm.gpr(at), rows * stride)
            streams.append(Lookahead(pointer, lines, each * stride, [row * stride for row in range(each)]))
        return streams

    def _if_cut(self, emit: Callable[[], None]) -> None:
        """The staged sums start at zero, so the first chunk is like the others."""
        if self.is_cut:
            with self.asm.scope():
                emit()

    @contextmanager
    def _other_taps(self, source: _TileOperands) -> Iterator[_TileOperands]:
        """Runs the block at each tap of the axes other than the rows', unless it falls in the padding."""
        asm, kernel, at = self.asm, self.kernel, source.cursors
        with asm.scope(), ExitStack() as loops:
            for axis, taps in enumerate(self.taps):
                if axis != kernel.row_axis and taps.total > 1:
                    inputs = kernel.axes[axis].dilation * (axis in kernel.skipped_axes)
                    strides = _strides(self.tap_strides[axis], self.b_strides[axis], axis, inputs)
                    at = loops.enter_context(repeat(asm, at, taps.length(), strides))
                if axis in kernel.skipped_axes:  # without sign, a coordinate below 0 is beyond the limit too
                    coordinate = asm.gpr(_TileOperands.of(at).coordinates[axis])
                    loops.enter_context(asm.when(coordinate, "b", self.nest.word(ConvTask.INPUTS + axis)))
            yield _TileOperands.of(at)

    def _add_taps(
        self, tile: Tile, source: _TileOperands, taps: range, rows: range, results: list[Lookahead]
    ) -> None:
        """Neighbouring taps along the rows' axis that are inside the image for the same rows."""
        asm, kernel, span = self.asm, self.kernel, self.taps[self.kernel.row_axis]
        strides = self.tap_strides[kernel.row_axis], self.b_strides[kernel.row_axis]
        with asm.scope():
            a_tap, b_tap = asm.gpr(source.a), asm.gpr(source.b)
            asm.advance(a_tap, taps.start * strides[0])
            asm.advance(b_tap, taps.start * strides[1])
            with asm.loop(span.length() if span.is_cut else len(taps), inner=False):
                a, b, ahead = asm.gpr(a_tap), asm.gpr(b_tap), []
                if kernel.prefetches:
                    distance = kernel.packing.panel.panel_bytes(kernel.unroll * self.unit.depth)
                    ahead = [Lookahead(asm.gpr(b), range(0, distance, CACHE_LINE), distance)]
                    asm.add(ahead[0].pointer, self.b_ahead)
                tile.multiply(a, b, [Term(0, 0, rows)], self.k, kernel.unroll, ahead + results)
                asm.advance(a_tap, strides[0])
                asm.advance(b_tap, strides[1])

    def _finish_staged(self, sums: StagedSums, source: Mem, results: Cursors) -> None:
        asm, outputs, epilogue = (
            self.asm,
            ConvTask.OUTPUTS.words(self.nest),
            epilogue_of(self.expr, self.results),
        )
        if not self.results[-1].channels_are_dense:
            sums.finish_transposed(
                self.vec, ConvTask.result_sides(self.nest), (source, *results), self.results, self.expr
            )
            return
        asm.comment("finish the staged sums")
        images, at = (sums.image, *self.results), (source, *results)

        def finish(row: Cursors, columns: int) -> None:
            pitch = sums.image.strides[-1]
            epilogue.finish_memory(self.vec, asm.gpr(row[0]), pitch, outputs[-1], columns, row[1:])

        with ExitStack() as loops:
            for axis in AXES[:-1]:
                at = loops.enter_context(
                    repeat(asm, at, outputs[axis], [i.all_strides[axis] for i in images])
                )
            self._each_column_tile(at, [self.kernel.nr * image.channel_stride for image in images], finish)
