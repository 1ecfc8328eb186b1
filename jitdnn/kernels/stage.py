"""Copies a few rows of A into scratch, dense and in the dot unit's type."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..isa.access import Count, most
from ..isa.assembler import Assembler
from ..isa.blocks import rule
from ..isa.dot import DotUnit
from ..isa.operands import Gpr, Mem
from .epilogue import Matrix, Strides
from .nest import Span
from .reorder.square import Square, move
from .target import round_up


def transposes(a: Matrix | Strides) -> bool:
    """Whether A is staged through squares of registers. If not, rows that are not dense are gathered."""
    return a.columns_are_dense and not a.rows_are_dense


def stage_rows(
    asm: Assembler,
    unit: DotUnit,
    target: Mem,
    pitch: int,
    source: Mem,
    a: Matrix,
    rows: int | Mem | Count,
    depth: Span,
) -> None:
    """Copies the current block of K for some rows of A, making each row dense. `source` holds A's address."""
    width = asm.level.vector_bytes // unit.a_type.size
    with asm.scope():
        if not isinstance(rows, Mem) and transposes(a):
            _stage_columns(asm, unit, asm.pointer(target), pitch, asm.gpr(source), a, rows, depth)
            if not unit.rearranges_a:
                return
            a, source = Matrix(unit.a_type, pitch, unit.a_type.size), asm.slot(asm.pointer(target))
        from_row, to_row = asm.gpr(source), asm.pointer(target)
        with asm.loop(rows.value if isinstance(rows, Count) else rows):
            reading, writing = asm.gpr(from_row), asm.gpr(to_row)

            def copy(count: int | Count) -> None:
                with asm.scope():
                    value = asm.vector()
                    unit.stage_a(asm, value, reading + 0, a.type, count, a.column_stride)
                    asm.vmovups(writing + 0, value)
                asm.advance(reading, most(count) * a.column_stride)
                asm.advance(writing, asm.level.vector_bytes)

            depth.walk(width, copy)
            asm.advance(from_row, a.row_stride)
            asm.advance(to_row, pitch)


@contextmanager
def _part(asm: Assembler, rows: int | Count, top: int, length: int) -> Iterator[int | Count]:
    """Runs the block with the number of rows from `top` on, up to `length`, if there are any."""
    if isinstance(rows, int):
        yield length
        return
    with asm.when(rows.value, "g", top):
        asm.advance(left := asm.slot(rows.value), -top)
        yield Count(asm, left, length)


def _stage_columns(
    asm: Assembler,
    unit: DotUnit,
    writing: Gpr,
    pitch: int,
    reading: Gpr,
    a: Matrix,
    rows: int | Count,
    depth: Span,
) -> None:
    transpose = rule(asm.level, "transpose")
    side = min(transpose.max_width // unit.a_type.size, transpose.max_height)
    flips = bool(unit.shift(a.type))

    def copy(present: int | Count) -> None:
        count, size = most(present), a.type.size
        for first in range(0, round_up(count, unit.depth), side):
            columns = tuple(k * a.column_stride if k < count else None for k in range(first, first + side))
            for top in range(0, most(rows), side):
                places = tuple(row * pitch for row in range(top, min(top + side, most(rows))))
                with _part(asm, rows, top, len(places)) as length:
                    square = Square(a.type, unit.a_type, 1, columns, length, size, places, flips)
                    target = writing + first * unit.a_type.size
                    move(asm, square, reading + top * size, target, height=present, first=first)
        asm.advance(reading, count * a.column_stride)
        asm.advance(writing, count * unit.a_type.size)

    depth.walk(max(side, unit.depth), copy)
