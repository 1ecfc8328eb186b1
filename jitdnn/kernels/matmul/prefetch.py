"""What a product's tile fetches for later ones, where the hardware's prefetcher would fall behind."""

from collections.abc import Iterator, Sequence

from ...isa.assembler import Assembler
from ...isa.operands import Gpr, Mem
from ..epilogue import Matrix
from ..target import CACHE_LINE, ceil_div
from ..tile import Lookahead
from .schedule import Microkernel


def updated_row(asm: Assembler, arrays: Sequence[Matrix], rows: Sequence[Mem], columns: int) -> None:
    """Of each array that the tile will add to. All its rows at once would fill the queue of misses."""
    for cursor, array in zip(rows, arrays, strict=True):
        with asm.scope():
            pointer, size = asm.gpr(cursor), columns * array.type.size
            for offset in (*range(0, size, CACHE_LINE), size - 1):
                asm.prefetcht1(pointer + offset)
        asm.advance(cursor, array.row_stride)


def next_rows(asm: Assembler, micro: Microkernel, b: Matrix, at: Gpr, block: Mem, columns: int) -> Lookahead:
    """The tiles of a block of B take equal parts of the next one, in the order of memory."""
    asm.sub(pointer := asm.gpr(at), block)
    asm.imul(pointer, pointer, micro.rows_ahead)
    asm.add(pointer, block)
    asm.advance(pointer, micro.rows_ahead * b.row_stride)
    distance = micro.unroll * columns * b.type.size
    return Lookahead(pointer, range(0, distance, CACHE_LINE), distance)


def further_along_k(
    asm: Assembler, micro: Microkernel, a: Matrix, b: Matrix, at: tuple[Gpr, Gpr], rows: int, columns: int
) -> Iterator[Lookahead]:
    """For B if it is read in place, and likewise for a transposed A."""
    a_at, b_at = at
    streams = [(b_at, b.row_stride, columns * b.type.size)]
    if not (a.rows_are_dense or micro.stages_a):
        streams.append((a_at, a.column_stride, rows * a.type.size))
    for start, stride, width in streams:
        asm.advance(pointer := asm.gpr(start), micro.k_ahead * stride)
        steps = [index * stride for index in range(0, micro.unroll, ceil_div(CACHE_LINE, width))]
        yield Lookahead(pointer, range(0, width, CACHE_LINE), micro.unroll * stride, steps)
