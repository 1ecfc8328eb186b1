"""The code around a kernel that works on small tiles of pixels, a vector of channels at a time.

    for each set of images
      stage the window, if need be
      for each tile
        point at the patch of input that it reads
        for each vector of channels
          the kernel's own work, and the epilogue
      unstage the result, if need be

A patch is a table with one pointer for each of its pixels. Those in the padding point at a pixel of
zeros, so one body of code serves the inside of the image and every kind of border.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from ...isa.assembler import Assembler
from ...isa.operands import Gpr, Mem, Vec
from ...isa.vector import Vectors
from ..epilogue import Epilogue
from ..nest import Cursors, Nest, at_most, each_count, fork, repeat, step
from ..target import ceil_div
from .blocks import Blocking, Staged, Word
from .staging import stage_in, stage_out

POINTER = 8
_LONGEST_INLINE_CHAIN = 4


class Place(NamedTuple):
    """Where a tile is. Each is a slot on the stack."""

    patch: Cursors  # the address of its first input, which may lie outside the window, then its z, y and x
    results: Cursors
    rows_left: Mem  # outputs from here to the block's edge
    columns_left: Mem


class Frame:
    def __init__(self, asm: Assembler, blocking: Blocking) -> None:
        self.asm, self.blocking, self.vec = asm, blocking, Vectors(asm, blocking.sums)
        self.nest = Nest(asm, 2 + len(blocking.results), 1)
        staged_x, staged_out = blocking.staged_x, blocking.staged_out
        # The images as the tiles see them
        self.x = staged_x.image if staged_x else blocking.x
        self.results = (staged_out.image,) if staged_out else blocking.results
        self.epilogue = Epilogue((), (), staged_out.image.row) if staged_out else blocking.epilogue
        self.weights, self._x, self._results = self.nest.scratch + 0, self.nest.scratch + 0, Cursors()

    def _sides(self, pixels: Word, channels: Word) -> list[Mem]:
        return [self.nest.word(word) for word in (Word.IMAGES, pixels, pixels + 1, pixels + 2, channels)]

    @contextmanager
    def blocks(self) -> Iterator[None]:
        """Runs the kernel on each block of the task. `weights` is then a slot with their address."""
        blocking, vec = self.blocking, self.vec
        self._fill_padding()
        with self.nest.axes() as (x, self.weights, *results), self.asm.scope():
            self._x, self._results = x, tuple(results)
            if staged := blocking.staged_x:
                self._x = self.nest.in_scratch(staged.at)
                stage_in(vec, self._x, staged, x, blocking.x, self._sides(Word.INPUTS, Word.INPUT_CHANNELS))
            if staged := blocking.staged_out:
                self._results = (self.nest.in_scratch(staged.at),)
            yield
            if staged:
                self._unstage(staged, tuple(results))

    def _unstage(self, staged: Staged, at: Cursors) -> None:
        blocking, sides = self.blocking, self._sides(Word.OUTPUTS, Word.OUTPUT_CHANNELS)
        stage_out(self.vec, at, blocking.results, blocking.epilogue, self._results[0], staged, sides)

    def _fill_padding(self) -> None:
        asm, vec, size = self.asm, self.vec, self.x.type.size
        element = self.blocking.zero_point.to_bytes(8, "little", signed=True)[:size]
        with asm.scope():
            value = vec.new(asm.constant(element * (vec.bytes // size)))
            pointer = asm.gpr(self.nest.scratch)
            with asm.loop(ceil_div(max(self.blocking.channels)[0] * size, vec.bytes)):
                asm.vmovups(pointer + 0, value)
                asm.add(pointer, vec.bytes)

    def patch_strides(self, axis: int, pixels: int) -> list[int]:
        """How `Place.patch` changes over so many input pixels."""
        return [pixels * self.x.strides[axis], *(pixels * (axis == other) for other in range(3))]

    @contextmanager
    def tiles(self) -> Iterator[Place]:
        """Runs the block of code at each tile of the block."""
        asm, word, blocking = self.asm, self.nest.word, self.blocking
        with asm.scope(), ExitStack() as loops:
            first, corner = [word(Word.FIRST + axis) for axis in range(3)], asm.slot(self._x)
            for coordinate, stride in zip(first, self.x.strides, strict=True):
                with asm.scope():
                    distance = asm.gpr(coordinate)
                    if stride:
                        asm.imul(distance, asm.gpr(stride))
                        asm.add(corner, distance)
            strides = [self.x.batch_stride, 0, 0, 0, *(image.batch_stride for image in self.results)]
            at = loops.enter_context(
                repeat(asm, (corner, *first, *self._results), word(Word.IMAGES), strides)
            )
            lefts = []
            for axis, size in enumerate(blocking.tile):
                strides = self.patch_strides(axis, size * blocking.axes[axis].stride)
                strides += [size * image.strides[axis] for image in self.results]
                at, left = loops.enter_context(self._walk(at, word(Word.OUTPUTS + axis), size, strides))
                lefts.append(left)
            with asm.scope():
                yield Place(at[:4], at[4:], *lefts[1:])

    @contextmanager
    def _walk(
        self, at: Cursors, total: Mem, size: int, strides: Sequence[int]
    ) -> Iterator[tuple[Cursors, Mem]]:
        asm = self.asm
        with asm.scope():
            at, left = fork(asm, at, strides), asm.slot(total)
            top = asm.place(asm.label("tiles"))
            yield at, left
            step(asm, at, strides)
            asm.sub(left, size)
            asm.jump(top, "g")

    def point(self, table: Mem, patch: Cursors, rows: Sequence[int], columns: Sequence[int]) -> None:
        """Writes the table of a patch, row by row. `rows` and `columns` count from its first input."""
        asm, (_, down, across) = self.asm, self.x.strides
        entries = [
            [table + (i * len(columns) + j) * POINTER for j in range(len(columns))] for i in range(len(rows))
        ]
        with asm.scope():
            corner, pointer = asm.gpr(patch[0]), asm.gpr()
            for row, places in zip(rows, entries, strict=True):
                for column, place in zip(columns, places, strict=True):
                    asm.lea(pointer, corner + (row * down + column * across))
                    asm.mov(place, pointer)
        depth, height, width = (self.nest.word(Word.INPUTS + axis) for axis in range(3))
        with asm.scope():
            limit = asm.gpr(height)
            with asm.scope(), asm.when(asm.gpr(patch[1]), "ae", depth):  # a plane of padding has no rows
                asm.mov(limit, 0)
            self._point_at_padding(patch[2], limit, rows, entries)
            asm.mov(limit, width)
            self._point_at_padding(patch[3], limit, columns, list(zip(*entries, strict=True)))

    def _point_at_padding(
        self, first: Mem, limit: Gpr, offsets: Sequence[int], lines: Sequence[Sequence[Mem]]
    ) -> None:
        """Compared without sign, a coordinate below 0 is beyond the limit too."""
        asm = self.asm
        with asm.scope():
            start, coordinate = asm.gpr(first), asm.gpr()
            border, done = asm.label("border"), asm.label("inside")
            asm.jump_if(start, "ae", limit, border)
            asm.lea(coordinate, start + offsets[-1])
            asm.jump_if(coordinate, "b", limit, done)
            asm.place(border)
            for offset, entries in zip(offsets, lines, strict=True):
                asm.lea(coordinate, start + offset)
                with asm.when(coordinate, "ae", limit):
                    for entry in entries:
                        asm.mov(entry, self.nest.scratch)
            asm.place(done)

    def each_vector(
        self, word: Word, width: int, emit: Callable[[int], None], advance: Callable[[], None]
    ) -> None:
        """Covers the block's input or output channels with `emit(count)`, `width` at a time."""
        asm = self.asm
        totals = [pair[word - Word.INPUT_CHANNELS] for pair in self.blocking.channels]
        with asm.scope():
            left = asm.slot(self.nest.word(word))
            top = asm.place(asm.label("channels"))
            each_count(asm, left, totals, width, emit)
            advance()
            asm.sub(left, width)
            asm.jump(top, "g")

    def prefetch_input(self, pixel: Gpr, channel: Gpr, to_the_right: int, channel_step: int) -> None:
        """Asks for a piece of the next tile's row. The patch has so many pixels `to_the_right` of this one.

        Tiles read a vector of every pixel in turn, which a hardware prefetcher cannot follow. So these
        requests go through the same bytes in the order of memory.
        """
        blocking, across = self.blocking, self.blocking.axes[2]
        fresh = blocking.tile[2] * across.stride  # pixels
        reads_them_all = across.dilation == 1 and across.stride <= across.taps
        if blocking.prefetches and not blocking.staged_x and reads_them_all and to_the_right < fresh:
            with self.asm.scope():
                self.asm.imul(done := self.asm.gpr(), channel, fresh)
                beyond = (to_the_right + 1) * self.x.strides[2] + (fresh - 1 - to_the_right) * channel_step
                self.asm.prefetcht1(pixel + done + beyond)

    def finish(
        self,
        compute: Callable[[], Sequence[Sequence[Vec]]],
        height: int,
        count: int,
        at: Cursors,
        place: Place,
    ) -> None:
        """Finishes the rows of pixels that `compute` gives, of `count` channels, as far as they exist."""
        asm, vec, epilogue, width = self.asm, self.vec, self.epilogue, self.blocking.tile[2]
        down = [image.strides[1] for image in self.results]
        is_inline = len(epilogue.chain) <= _LONGEST_INLINE_CHAIN and all(op.is_light for op in epilogue.chain)
        edges = [
            (left, size)
            for left, size, axis in zip(place[2:], (height, width), self.blocking.axes[1:], strict=True)
            if axis.outputs % size
        ]
        ragged, done = asm.label("ragged"), asm.label("finished")
        with asm.scope():
            spilled, at = asm.slot(size=height * width * vec.bytes), fork(asm, at, down) if height > 1 else at
            with asm.scope():
                rows = compute()
                if is_inline:
                    for left, size in edges:
                        asm.jump_if(left, "l", size, ragged)
                    for row in rows:
                        self._prefetch_result(at[-1])
                        epilogue.finish_registers(vec, [[value] for value in row], count, at)
                        if row is not rows[-1]:
                            step(asm, at, down)
                    if not edges:
                        return
                    asm.jump(done)
                asm.place(ragged)
                for index, value in enumerate(value for row in rows for value in row):
                    asm.vmovups(spilled + index * vec.bytes, value)
            row_start, columns = asm.pointer(spilled), at_most(asm, place.columns_left, width)
            with asm.loop(at_most(asm, place.rows_left, height) if height > 1 else 1, inner=False):
                epilogue.finish_memory(vec, row_start + 0, vec.bytes, columns, count, at)
                if height > 1:
                    asm.add(row_start, width * vec.bytes)
                    step(asm, at, down)
            asm.place(done)

    def _prefetch_result(self, cursor: Mem) -> None:
        asm, width, stride = self.asm, self.blocking.tile[2], self.results[-1].strides[2]
        if self.blocking.prefetches and not self.blocking.staged_out:
            with asm.scope():
                pointer = asm.gpr(cursor)
                for column in range(width, 2 * width):
                    asm.prefetcht1(pointer + column * stride)
