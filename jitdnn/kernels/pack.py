"""Copies B into the order and type in which a tile reads it.

    packed B[panel, k // group, column in panel, k % group] = B[k, column]

so a tile reads one panel from start to end. The last vector's columns past N, and the last
group's values past K, are zero.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ..isa.access import Count, displaced, most
from ..isa.assembler import Assembler
from ..isa.blocks import rule
from ..isa.convert import load
from ..isa.operands import Mem
from ..isa.types import F32, Type
from ..isa.vector import Vectors
from .epilogue import Matrix
from .nest import Axis, Span, each_part, each_width
from .reorder.boxes import CopyBox, Digits, Dimension, copies, plain
from .reorder.square import Square, move
from .target import ceil_div, round_up


class Packing(NamedTuple):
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

    def boxes(self, strides: tuple[int, int], k: int, n: int, batch: Sequence[Axis]) -> list[CopyBox]:
        """The reorder that packs a whole constant B, into memory that is all zeros."""
        rows = Dimension(k, plain(strides[0]), self.k_digits)
        columns = self.column_dimension(n, strides[1], self.panel_bytes(k))
        return copies([*map(Dimension.of, batch), rows, columns], self.type.size)


def pack_panel(
    asm: Assembler, packing: Packing, target: Mem, source: Mem, b: Matrix, columns: int | Mem, depth: Span
) -> None:
    """Packs the current block of K for `columns` columns. `target` and `source` hold the addresses."""
    depth.if_last(lambda: _clear_padding(asm, packing, target, depth))
    by_rows = packing.group <= 4 and (b.rows_are_dense or (packing.group == 1 and not b.columns_are_dense))
    transpose = rule(asm.level, "transpose")
    strip = min(transpose.max_width // packing.granule, transpose.max_height)
    strip = asm.level.vector_bytes // packing.type.size if by_rows else strip
    strip = min(strip, packing.panel & -packing.panel)  # so that whole strips fill the panel

    def pack(present: int | Count) -> None:
        with asm.scope():
            panel = _Panel(asm, packing, target, source, b, present, strip)
            depth.walk(packing.group, panel.from_rows) if by_rows else depth.walk(
                strip * packing.group, panel.from_columns
            )

    def next_strip(present: int | Count) -> None:
        pack(present)
        asm.advance(source, strip * b.column_stride)
        asm.advance(target, strip * packing.granule)

    with asm.scope():
        if by_rows and isinstance(columns, int):
            pack(columns)
            return
        target, source = asm.slot(target), asm.slot(source)
        if isinstance(columns, int):
            each_width(asm, asm.slot(columns), strip, columns, next_strip)
        else:
            each_part(asm, columns, [strip], next_strip)


def _clear_padding(asm: Assembler, packing: Packing, target: Mem, depth: Span) -> None:
    """Of the last step, which the values are then written over."""
    if packing.depth > packing.group and not (depth.is_known and depth.last % packing.depth == 0):
        pointer, zeros = asm.gpr(depth.length()), Vectors(asm, F32).new(0)
        if depth.is_known:
            asm.mov(pointer, depth.last // packing.depth * packing.depth)
        else:
            asm.dec(pointer)
            asm.and_(pointer, -packing.depth)
        asm.imul(pointer, pointer, packing.step // packing.group)
        asm.add(pointer, target)
        for offset in range(0, packing.panel_bytes(packing.depth), asm.level.vector_bytes):
            asm.vmovups(pointer + offset, zeros)


class _Panel:
    def __init__(
        self,
        asm: Assembler,
        packing: Packing,
        target: Mem,
        source: Mem,
        b: Matrix,
        columns: int | Count,
        strip: int,
    ) -> None:
        self.asm, self.packing, self.b, self.columns, self.strip = asm, packing, b, columns, strip
        self.target, self.source = asm.gpr(target), asm.gpr(source)

    def _move_on(self, count: int) -> None:
        self.asm.advance(self.source, count * self.b.row_stride)
        self.asm.advance(self.target, ceil_div(count, self.packing.group) * self.packing.step)

    def from_rows(self, count: int | Count) -> None:
        """Reads along the rows of one group, and interleaves them."""
        asm, packing, b, strip = self.asm, self.packing, self.b, self.strip
        rows = tuple(k * b.row_stride if k < most(count) else None for k in range(packing.group))
        columns = tuple(range(0, strip * packing.granule, packing.granule))
        for first in range(0, most(self.columns), strip):
            present = self.columns if isinstance(self.columns, Count) else min(strip, self.columns - first)
            square = Square(b.type, packing.type, 1, rows, present, b.column_stride, columns)
            with asm.scope():
                source = displaced(asm, self.source + 0, first * b.column_stride)
                move(asm, square, source, self.target + first * packing.granule, height=count)
        self._move_on(most(count))

    def from_columns(self, count: int | Count) -> None:
        """Reads down a strip of columns, and transposes the square."""
        packing, b = self.packing, self.b
        rows = tuple(
            each * b.column_stride if each < most(self.columns) else None for each in range(self.strip)
        )
        steps = tuple(group * packing.step for group in range(ceil_div(most(count), packing.group)))
        square = Square(b.type, packing.type, packing.group, rows, count, b.row_stride, steps)
        move(self.asm, square, self.source + 0, self.target + 0, height=self.columns)
        self._move_on(most(count))


def widen_panel(
    asm: Assembler, packing: Packing, target: Mem, source: Mem, narrow: Packing, depth: Span
) -> None:
    """Copies the current block of K from a panel that differs only in its type."""
    vec, size = Vectors(asm, packing.type), narrow.type.size
    with asm.scope():
        reading, writing = asm.gpr(source), asm.gpr(target)

        def copy(_: int | Count) -> None:
            for first in range(0, packing.panel * packing.group, vec.lanes):
                with asm.scope():
                    load(vec, value := vec.new(), reading + first * size, narrow.type, vec.lanes, size)
                    asm.vmovups(writing + first * packing.type.size, value)
            asm.advance(reading, narrow.step)
            asm.advance(writing, packing.step)

        depth.walk(packing.group, copy)
