"""Moves a block between an image of any strides and its channels-last copy in scratch.

Both ways go through a square of channels x pixels on the stack, one vector to a side, which is
transposed in registers. The image itself is thus read and written along its rows, and the epilogue runs
there too, so that a residual in the result's own layout is read as whole vectors.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from ...isa import convert
from ...isa.assembler import Assembler
from ...isa.operands import Mem
from ...isa.shuffle import interleave
from ...isa.vector import Vectors
from ..epilogue import Epilogue
from ..nest import Cursors, at_most, each_count, fork, repeat, step
from .blocks import Staged
from .problem import Image


def _transpose(vec: Vectors, target: Mem, target_pitch: int, source: Mem, source_pitch: int) -> None:
    with vec.asm.scope():
        rows = [vec.new(source + row * source_pitch) for row in range(vec.lanes)]
        for index, row in enumerate(interleave(vec.asm, rows, vec.type.size)):
            vec.asm.vmovups(target + index * target_pitch, row)


def each_square(
    asm: Assembler,
    side: int,
    at: Cursors,
    images: Sequence[Image],
    sides: Sequence[Mem],
    emit: Callable[[Cursors, Mem, Mem], None],
    joins_rows: bool = False,
) -> None:
    """`sides` are images, depth, height, width and channels. `emit` gets the channels and pixels left."""
    batch, depth, height, width, channels = sides
    with asm.scope(), ExitStack() as loops:
        for length in (depth, height, width):
            loops.enter_context(asm.when(length, "g", 0))
        run = asm.slot(width)
        if joins_rows:
            with asm.scope():
                pixels = asm.gpr(width)
                asm.imul(pixels, height)
                asm.mov(run, pixels)
        at = loops.enter_context(repeat(asm, at, batch, [image.batch_stride for image in images]))
        across = [side * image.channel_stride for image in images]
        at, channels_left = fork(asm, at, across), asm.slot(channels)
        with asm.while_(channels_left, "g", 0):
            planes, rows, along = zip(*(image.strides for image in images), strict=True)
            along = tuple(side * stride for stride in along)
            with (
                repeat(asm, at, depth, planes) as plane,
                repeat(asm, plane, 1 if joins_rows else height, rows) as row,
            ):
                square, pixels_left = fork(asm, row, along), asm.slot(run)
                with asm.while_(pixels_left, "g", 0):
                    with asm.scope():
                        emit(square, channels_left, pixels_left)
                    step(asm, square, along)
                    asm.sub(pixels_left, side)
            step(asm, at, across)
            asm.sub(channels_left, side)


def stage_in(vec: Vectors, target: Mem, staged: Staged, source: Mem, x: Image, sides: Sequence[Mem]) -> None:
    """`target` and `source` hold the addresses. A row's last square spills over the next, not yet written."""
    asm = vec.asm

    def copy(at: Cursors, channels_left: Mem, pixels_left: Mem) -> None:
        reading, writing = asm.gpr(at[0]), asm.pointer(square)

        def load(count: int) -> None:
            with asm.loop(at_most(asm, channels_left, vec.lanes)):
                value = vec.new()
                convert.load(vec, value, reading + 0, x.type, count, x.strides[-1])
                asm.vmovups(writing + 0, value)
                asm.advance(reading, x.channel_stride)
                asm.add(writing, vec.bytes)

        each_count(asm, pixels_left, staged.runs, vec.lanes, load)
        _transpose(vec, asm.gpr(at[1]) + 0, staged.image.strides[-1], square, vec.bytes)

    with asm.scope():
        asm.comment("stage the window with channels last")
        square = asm.slot(size=vec.lanes * vec.bytes)
        each_square(asm, vec.lanes, (source, target), (x, staged.image), sides, copy, staged.joins_rows)


def stage_out(
    vec: Vectors,
    at: Cursors,
    results: Sequence[Image],
    epilogue: Epilogue,
    source: Mem,
    staged: Staged,
    sides: Sequence[Mem],
) -> None:
    """Finishes the staged sums, whose address is in `source`. `epilogue`'s columns are channels."""
    asm = vec.asm

    def finish(places: Cursors, channels_left: Mem, pixels_left: Mem) -> None:
        with asm.scope():
            _transpose(vec, square, vec.bytes, asm.gpr(places[0]) + 0, staged.image.strides[-1])
        channels = at_most(asm, channels_left, vec.lanes)

        def store(count: int) -> None:
            epilogue.transposed().finish_memory(vec, square, vec.bytes, channels, count, places[1:])

        each_count(asm, pixels_left, staged.runs, vec.lanes, store)

    with asm.scope():
        asm.comment("transpose the staged sums, and finish them")
        square = asm.slot(size=vec.lanes * vec.bytes)
        each_square(asm, vec.lanes, (source, *at), (staged.image, *results), sides, finish, staged.joins_rows)
