"""out[pixel, o] = epilogue(sum over taps of x[pixel + tap, :] @ w[tap, :, o]), for one block of outputs.

    for each group
      sum the weights' columns, if x has a zero point
      for each piece of the filter                  (one, unless its weights or its window are too large)
        stage the window, unless x is read in place
        for each NR output channels
          for each tile of MR pixels along the lead axis
            for each tap that falls inside the image
              add one run's products
      finish the staged sums, if there are any

A tile finishes its sums itself if it has them all in vector registers and the result has channels last.
Otherwise they wait in scratch. The tile has all the vector registers; outer loops live on the stack.
"""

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
from ...epilogue import Epilogue, Matrix
from ...nest import Cursors, Nest, Span, each_width, fork, repeat, step
from ...offset import write_corrections
from ...postops import PostOp
from ...target import CACHE_LINE, ceil_div
from ...tile import Lookahead, Term, Tile, Weights
from ..blocks import Staged
from ..problem import Extent, Filter, Image
from ..staging import stage_out
from .borders import Body
from .weights import DirectPacking
from .window import Window

AXES = range(4)  # images, depth, height and width


class Word(IntEnum):
    """The task's record. The first three are one word for each axis."""

    OUTPUTS = 0
    FIRST = 4  # the coordinate of the first output's first tap
    LIMIT = 8  # of the coordinates that are inside the image
    COLUMNS = 12
    ZERO_POINT_FACTOR = 13
    TILES = 14  # then one count for each body


@dataclass(frozen=True)
class Schedule:
    packing: DirectPacking
    w: Filter
    x: Image
    axes: tuple[Extent, ...]  # only their taps, strides and dilations count
    chain: tuple[PostOp, ...]
    results: tuple[Image, ...]
    piece: tuple[int, ...]  # taps along each axis, then channels
    lead: int  # the axis of a tile's rows
    loops: tuple[int, ...]  # the other axes along which a block has several outputs
    checks: tuple[int, ...]  # those of the other axes whose padding is skipped
    bodies: tuple[Body, ...]
    vectors: int
    unroll: int
    prefetches: bool
    corrections_at: int | None  # in scratch, which starts with the window
    window: Window | None
    sums: Staged | None

    @property
    def nr(self) -> int:
        return self.vectors * self.packing.unit.columns


def generate(plan: Schedule) -> Program:
    return _Direct(plan).write()


class _Source(NamedTuple):
    """What a tile reads. Each is a slot on the stack."""

    a: Mem
    b: Mem
    coordinates: Cursors  # of the input at `a`

    @classmethod
    def of(cls, at: Cursors) -> "_Source":
        return cls(at[0], at[1], at[2 : 2 + len(AXES)])

    @property
    def cursors(self) -> Cursors:
        return self.a, self.b, *self.coordinates


def _strides(a: int, b: int, axis: int = 0, inputs: int = 0) -> list[int]:
    """For a `_Source` that moves so many inputs along an axis."""
    return [a, b, *(inputs * (other == axis) for other in AXES)]


class _Direct:
    def __init__(self, plan: Schedule) -> None:
        self.plan, packing, w = plan, plan.packing, plan.w
        self.unit = unit = packing.unit
        types = "".join(dict.fromkeys([unit.a_type.name, unit.b_type.name]))
        shape = f"{max(body.height for body in plan.bodies)}x{plan.nr}"
        self.asm = asm = Assembler(unit.level, f"conv_{unit.level.name}_direct_{unit.name}_{types}_{shape}")
        self.vec, self.nest = Vectors(asm, unit.sum_type), Nest(asm, 2 + len(plan.results), 2)
        self.taps = [Span(asm, *pair) for pair in zip((1, *packing.taps(w)), plan.piece, strict=False)]
        self.channels = Span(asm, w.inputs, plan.piece[-1])
        self.run = Span(asm, packing.run) if packing.joined > 1 else self.channels
        self.is_cut = any(span.is_cut for span in (*self.taps, self.channels))
        self.b_strides, self.b_tile_stride = (
            [0, *packing.tap_strides(w)],
            plan.vectors * packing.panel_bytes(w),
        )
        self.b_ahead = asm.slot()  # from the weights in use to those being fetched
        if plan.window:
            self.output_strides, self.tap_strides = plan.window.output_strides, plan.window.tap_strides
        else:
            pairs = list(zip(plan.axes, plan.x.all_strides, strict=True))
            self.output_strides = [axis.stride * stride for axis, stride in pairs]
            self.tap_strides = [axis.dilation * stride for axis, stride in pairs]
        self.chain, self.results = plan.chain, plan.results
        if plan.corrections_at is not None:
            self.chain = PostOp("add"), *plan.chain
            self.results = Image(S32, 0, S32.size, (0, 0, 0)), *plan.results
        self.targets = (plan.sums.image,) if plan.sums else self.results  # where tiles write

    def write(self) -> Program:
        asm, plan = self.asm, self.plan
        with self.unit.configured(asm), self.nest.axes() as (x, b, *places), asm.scope():
            if plan.corrections_at is not None:
                places.insert(0, self._corrections(plan.corrections_at, b))
            results = targets = tuple(places)
            if plan.sums:
                targets = (self.nest.in_scratch(plan.sums.at),)
                if self.is_cut:
                    self._clear(targets[0], plan.sums.size)
            with self._pieces(_Source(x, b, self._words(Word.FIRST))) as source, asm.scope():
                if plan.window:
                    at = source.a, self.nest.in_scratch(0)
                    plan.window.stage(asm, at, source.coordinates, self._words(Word.LIMIT), self.channels)
                    source = source._replace(a=at[1])
                self._multiply(source, targets)
            if plan.sums:
                self._finish_staged(plan.sums, targets[0], results)
        return asm.finish()

    def _words(self, first: Word) -> Cursors:
        return tuple(self.nest.word(first + axis) for axis in AXES)

    def _epilogue(self, axis: int) -> Epilogue:
        """With rows along that axis."""
        *arrays, out = (Matrix(i.type, i.all_strides[axis], i.channel_stride) for i in self.results)
        return Epilogue(self.chain, tuple(arrays), out)

    def _weights(self, columns: int) -> Weights:
        packing = self.plan.packing
        panels = range(ceil_div(columns, self.unit.columns))
        return Weights(
            packing.panel.step, tuple(panel * packing.panel_bytes(self.plan.w) for panel in panels)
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

            each_width(self.asm, self.nest.word(Word.COLUMNS), self.plan.nr, self.plan.w.outputs, tile)

    def _corrections(self, offset: int, b: Mem) -> Mem:
        asm, packing, factor = self.asm, self.plan.packing, self.nest.word(Word.ZERO_POINT_FACTOR)
        asm.comment("sum the weights' columns, for the zero point")
        corrections = self.nest.in_scratch(offset)
        depth = Span(asm, packing.panel_bytes(self.plan.w) // packing.panel.step * self.unit.group)

        def tile(at: Cursors, columns: int) -> None:
            write_corrections(self.vec, self.unit, at[0], at[1], self._weights(columns), depth, factor)

        self._each_column_tile((corrections, b), [self.plan.nr * S32.size, self.b_tile_stride], tile)
        return corrections

    def _clear(self, start: Mem, size: int) -> None:
        asm, vec = self.asm, self.vec
        with asm.scope():
            pointer, zeros = asm.gpr(start), vec.new(0)
            with asm.loop(size // vec.bytes):
                asm.vmovups(pointer + 0, zeros)
                asm.add(pointer, vec.bytes)

    @contextmanager
    def _pieces(self, source: _Source) -> Iterator[_Source]:
        plan, at = self.plan, source.cursors
        with ExitStack() as loops:
            for axis, taps in enumerate(self.taps):
                inputs = taps.block * plan.axes[axis].dilation
                strides = _strides(
                    inputs * plan.x.all_strides[axis], taps.block * self.b_strides[axis], axis, inputs
                )
                at = loops.enter_context(taps.blocks(at, strides))
            block = self.channels.block
            strides = _strides(block * plan.x.channel_stride, plan.packing.panel.panel_bytes(block))
            yield _Source.of(loops.enter_context(self.channels.blocks(at, strides)))

    def _output_steps(self, axis: int, outputs: int) -> list[int]:
        """For a `_Source` followed by the targets."""
        inputs = outputs * self.plan.axes[axis].stride * (axis in self.plan.checks)
        own = _strides(outputs * self.output_strides[axis], 0, axis, inputs)
        return [*own, *(outputs * image.all_strides[axis] for image in self.targets)]

    def _multiply(self, source: _Source, targets: Cursors) -> None:
        asm, plan, word = self.asm, self.plan, self.nest.word

        def all_pixels(at: Cursors, columns: int) -> None:
            if plan.prefetches:
                asm.copy(self.b_ahead, self.b_tile_stride)
            with ExitStack() as loops:
                for axis in plan.loops:
                    at = loops.enter_context(
                        repeat(asm, at, word(Word.OUTPUTS + axis), self._output_steps(axis, 1))
                    )
                at = fork(asm, at, self._output_steps(plan.lead, 1))
                for index, body in enumerate(plan.bodies):
                    count = word(Word.TILES + index)
                    with asm.when(count, "g", 0), asm.loop(count, inner=False):
                        self._tile(_Source.of(at), at[-len(targets) :], body, columns)
                        step(asm, at, self._output_steps(plan.lead, body.height))

        strides = [
            *_strides(0, self.b_tile_stride),
            *(plan.nr * image.channel_stride for image in self.targets),
        ]
        self._each_column_tile((*source.cursors, *targets), strides, all_pixels)

    def _tile(self, source: _Source, targets: Cursors, body: Body, columns: int) -> None:
        asm, plan, unit, lead = self.asm, self.plan, self.unit, self.plan.lead
        asm.comment(f"tile of {body.height} x {columns}")
        pitch = self.targets[-1].all_strides[lead]
        with asm.scope():
            a = Matrix(unit.a_type, self.output_strides[lead], unit.a_type.size)
            tile = Tile(self.vec, unit, body.height, a, self._weights(columns))
            if unit.in_tiles and self.is_cut:
                with asm.scope():
                    tile.load(asm.gpr(targets[0]), pitch)
            with self._other_taps(source) as at:
                for taps, rows in body.spells:
                    self._add_taps(tile, at, taps, rows)
            if unit.in_tiles:
                tile.store(asm.gpr(targets[0]), pitch)
            elif plan.sums:
                self._stage_sums(tile, asm.gpr(targets[0]) + 0, pitch)
            else:
                self._epilogue(lead).finish_registers(self.vec, tile.hand_over(), columns, targets)
        if plan.prefetches:  # tiles take turns among the next weights' panels
            asm.advance(self.b_ahead, self.b_tile_stride // plan.vectors)
            with asm.scope(), asm.when(asm.gpr(self.b_ahead), "ge", 2 * self.b_tile_stride):
                asm.copy(self.b_ahead, self.b_tile_stride)

    @contextmanager
    def _other_taps(self, source: _Source) -> Iterator[_Source]:
        """Runs the block at each tap of the axes other than the lead, unless it falls in the padding."""
        asm, plan, at = self.asm, self.plan, source.cursors
        with asm.scope(), ExitStack() as loops:
            for axis, taps in enumerate(self.taps):
                if axis != plan.lead and taps.total > 1:
                    inputs = plan.axes[axis].dilation * (axis in plan.checks)
                    strides = _strides(self.tap_strides[axis], self.b_strides[axis], axis, inputs)
                    at = loops.enter_context(repeat(asm, at, taps.length(), strides))
                if axis in plan.checks:  # compared without sign, a coordinate below 0 is beyond the limit too
                    coordinate = asm.gpr(_Source.of(at).coordinates[axis])
                    loops.enter_context(asm.when(coordinate, "b", self.nest.word(Word.LIMIT + axis)))
            yield _Source.of(at)

    def _add_taps(self, tile: Tile, source: _Source, taps: range, rows: range) -> None:
        """Neighbouring taps of the lead axis that are inside the image for the same rows."""
        asm, plan, span = self.asm, self.plan, self.taps[self.plan.lead]
        strides = self.tap_strides[plan.lead], self.b_strides[plan.lead]
        with asm.scope():
            a_tap, b_tap = asm.gpr(source.a), asm.gpr(source.b)
            asm.advance(a_tap, taps.start * strides[0])
            asm.advance(b_tap, taps.start * strides[1])
            with asm.loop(span.length() if span.is_cut else len(taps), inner=False):
                a, b, ahead = asm.gpr(a_tap), asm.gpr(b_tap), []
                if plan.prefetches:
                    distance = plan.packing.panel.panel_bytes(plan.unroll * self.unit.depth)
                    ahead = [Lookahead(asm.gpr(b), range(0, distance, CACHE_LINE), distance)]
                    asm.add(ahead[0].pointer, self.b_ahead)
                tile.multiply(a, b, [Term(0, 0, rows)], self.run, plan.unroll, ahead)
                asm.advance(a_tap, strides[0])
                asm.advance(b_tap, strides[1])

    def _stage_sums(self, tile: Tile, target: Mem, pitch: int) -> None:
        for row, totals in enumerate(tile.hand_over()):
            for index, total in enumerate(totals):
                place = target + (row * pitch + index * self.vec.bytes)
                if self.is_cut:
                    self.vec.add(total, total, place)
                self.asm.vmovups(place, total)

    def _finish_staged(self, sums: Staged, source: Mem, results: Cursors) -> None:
        asm, outputs, epilogue = self.asm, self._words(Word.OUTPUTS), self._epilogue(AXES[-1])
        if not self.results[-1].channels_are_dense:
            stage_out(
                self.vec,
                results,
                self.results,
                epilogue,
                source,
                sums,
                [*outputs, self.nest.word(Word.COLUMNS)],
            )
            return
        asm.comment("finish the staged sums")
        images, at = (sums.image, *self.results), (source, *results)

        def finish(row: Cursors, columns: int) -> None:
            pitch = sums.image.strides[-1]
            epilogue.finish_memory(self.vec, asm.gpr(row[0]) + 0, pitch, outputs[-1], columns, row[1:])

        with ExitStack() as loops:
            for axis in AXES[:-1]:
                at = loops.enter_context(
                    repeat(asm, at, outputs[axis], [i.all_strides[axis] for i in images])
                )
            self._each_column_tile(at, [self.plan.nr * image.channel_stride for image in images], finish)
