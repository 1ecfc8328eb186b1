"""Packs a block of B, panel by panel, inside a product."""

from ...isa.assembler import Assembler
from ...isa.operands import Mem
from ..epilogue import Matrix
from ..nest import Cursors, Span, each_width, fork, step
from ..pack import Packing, pack_panel, widen_panel


def column_stride(b: Matrix | Packing, k: int, columns: int) -> int:
    """How far B moves over whole panels' worth of columns."""
    return columns // b.panel * b.panel_bytes(k) if isinstance(b, Packing) else columns * b.column_stride


def pack_block(
    asm: Assembler, packing: Packing, b: Matrix | Packing, at: Cursors, columns: Mem, n: int, depth: Span
) -> None:
    """`at` has the source and the target. A B that is packed already only changes its type."""
    strides = column_stride(b, depth.total, packing.panel), packing.panel_bytes(depth.block)
    with asm.scope():
        source, target = at = fork(asm, at, strides)

        def panel(width: int) -> None:
            if isinstance(b, Packing):
                widen_panel(asm, packing, target, source, b, depth)
            else:
                pack_panel(asm, packing, target, source, b, width, depth)
            step(asm, at, strides)

        each_width(asm, columns, packing.panel, n, panel)
