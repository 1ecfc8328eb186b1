"""Copies B into the order and type in which a tile reads it.

    packed B[panel, k // group, column in panel, k % group] = B[k, column]

so a tile reads one panel from start to end. The last vector's columns past N, and the last
group's values past K, are zero.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from ..isa.assembler import Assembler
from ..isa.blocks import rule
from ..isa.convert import load
from ..isa.operands import Mem
from ..isa.program import Program
from ..isa.types import F32, Type
from ..isa.vector import Vectors
from .epilogue import Matrix
from .nest import Axis, Span
from .reorder import code
from .reorder.boxes import Box, Digits, Dimension, copies, plain
from .reorder.schedule import transfer
from .reorder.square import Square, move
from .target import Target, ceil_div, round_up


@dataclass(frozen=True)
class Packing:
    type: Type
    group: int
    panel: int  # columns
    depth: int = 1  # K is padded with zeros to a multiple of this

    @property
    def granule(self) -> int:
        """The bytes of one column that stay together."""
        return self.group * self.type.size

    @property
    def step(self) -> int:
        """Bytes from one group of K values to the next."""
        return self.panel * self.granule

    def panel_bytes(self, depth: int) -> int:
        return ceil_div(round_up(depth, self.depth), self.group) * self.step

    @property
    def k_digits(self) -> Digits:
        return (self.group, self.step), (1, self.type.size)

    def column_dimension(self, columns: int, stride: int, panel_bytes: int) -> Dimension:
        return Dimension(columns, plain(stride), ((self.panel, panel_bytes), (1, self.granule)))

    def boxes(self, b: Matrix, k: int, n: int, batch: Sequence[Axis]) -> list[Box]:
        """The reorder that packs a whole constant B, into memory that is all zeros."""
        rows = Dimension(k, plain(b.row_stride), self.k_digits)
        columns = self.column_dimension(n, b.column_stride, self.panel_bytes(k))
        return copies([*map(Dimension.of, batch), rows, columns], self.type.size)


class Packer(NamedTuple):
    """A kernel whose buffers are constant weights and their packed copy, which it finds all zeros."""

    generate: Callable[[Any], Program]
    schedule: Hashable
    shares: list[list[list[int]]]


def packer(types: tuple[Type, Type], boxes: Sequence[Box], target: Target, threads: int) -> Packer:
    schedule, shares, _ = transfer("pack", types, boxes, [], target, threads)
    return Packer(code.generate, schedule, shares)


def pack_panel(
    asm: Assembler, packing: Packing, target: Mem, source: Mem, b: Matrix, columns: int, depth: Span
) -> None:
    """Packs the current block of K for `columns` columns. `target` and `source` hold the addresses."""
    depth.if_last(lambda: _clear_padding(asm, packing, target, depth.last))
    with asm.scope():
        if packing.group <= 4 and (b.rows_are_dense or (packing.group == 1 and not b.columns_are_dense)):
            depth.walk(packing.group, _Panel(asm, packing, target, source, b, columns).from_rows)
            return
        transpose = rule(asm.level, "transpose")
        strip = min(transpose.max_width // packing.granule, transpose.max_height)
        strip = min(strip, packing.panel & -packing.panel)  # so that whole strips fill the panel
        target, source = asm.slot(target), asm.slot(source)
        whole, rest = divmod(columns, strip)
        for strips, present in ((whole, strip), (int(rest > 0), rest)):
            if strips:
                with asm.loop(strips, inner=False):
                    panel = _Panel(asm, packing, target, source, b, present)
                    depth.walk(strip * packing.group, partial(panel.from_columns, strip))
                    asm.advance(source, strip * b.column_stride)
                    asm.advance(target, strip * packing.granule)


def _clear_padding(asm: Assembler, packing: Packing, target: Mem, depth: int) -> None:
    padding = range(
        ceil_div(depth, packing.group) * packing.step, packing.panel_bytes(depth), asm.level.vector_bytes
    )
    if padding:
        pointer, zeros = asm.gpr(target), Vectors(asm, F32).new(0)
        for offset in padding:
            asm.vmovups(pointer + offset, zeros)


class _Panel:
    def __init__(
        self, asm: Assembler, packing: Packing, target: Mem, source: Mem, b: Matrix, columns: int
    ) -> None:
        self.asm, self.packing, self.b, self.columns = asm, packing, b, columns
        self.target, self.source = asm.gpr(target), asm.gpr(source)

    def _move_on(self, count: int) -> None:
        self.asm.advance(self.source, count * self.b.row_stride)
        self.asm.advance(self.target, ceil_div(count, self.packing.group) * self.packing.step)

    def from_rows(self, count: int) -> None:
        """Reads along the rows of one group, and interleaves them."""
        packing, b = self.packing, self.b
        width = min(self.asm.level.vector_bytes // packing.type.size, packing.panel & -packing.panel)
        rows = tuple(k * b.row_stride if k < count else None for k in range(packing.group))
        columns = tuple(range(0, width * packing.granule, packing.granule))
        for first in range(0, self.columns, width):
            present = min(width, self.columns - first)
            square = Square(b.type, packing.type, 1, rows, present, b.column_stride, columns)
            move(
                self.asm, square, self.source + first * b.column_stride, self.target + first * packing.granule
            )
        self._move_on(count)

    def from_columns(self, strip: int, count: int) -> None:
        """Reads down a strip of columns, and transposes the square."""
        packing, b = self.packing, self.b
        rows = tuple(column * b.column_stride if column < self.columns else None for column in range(strip))
        steps = tuple(group * packing.step for group in range(ceil_div(count, packing.group)))
        square = Square(b.type, packing.type, packing.group, rows, count, b.row_stride, steps)
        move(self.asm, square, self.source + 0, self.target + 0)
        self._move_on(count)


def widen_panel(
    asm: Assembler, packing: Packing, target: Mem, source: Mem, narrow: Packing, depth: Span
) -> None:
    """Copies the current block of K from a panel that differs only in its type."""
    vec, size = Vectors(asm, packing.type), narrow.type.size
    with asm.scope():
        reading, writing = asm.gpr(source), asm.gpr(target)

        def copy(_: int) -> None:
            for first in range(0, packing.panel * packing.group, vec.lanes):
                with asm.scope():
                    load(vec, value := vec.new(), reading + first * size, narrow.type, vec.lanes, size)
                    asm.vmovups(writing + first * packing.type.size, value)
            asm.advance(reading, narrow.step)
            asm.advance(writing, packing.step)

        depth.walk(packing.group, copy)
