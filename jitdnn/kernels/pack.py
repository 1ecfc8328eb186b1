"""Copies operands into the order and type in which a tile reads them.

    packed B[panel, k // group, column in panel, k % group] = B[k, column]

so a tile reads one panel from start to end. Columns past N and K values past K are zero.
"""

from dataclasses import dataclass

from ..isa.access import store_bytes
from ..isa.assembler import Assembler
from ..isa.convert import load_packed
from ..isa.operands import Gpr, Mem, Vec
from ..isa.shuffle import interleave
from ..isa.types import Type
from .epilogue import Matrix
from .nest import Span
from .target import ceil_div, round_up


@dataclass(frozen=True)
class Packing:
    type: Type
    group: int
    panel: int  # columns

    @property
    def step(self) -> int:
        """Bytes from one group of K values to the next."""
        return self.panel * self.group * self.type.size

    def panel_bytes(self, depth: int) -> int:
        return ceil_div(depth, self.group) * self.step


def pack_panel(
    asm: Assembler, packing: Packing, target: Gpr, source: Gpr, b: Matrix, columns: int, depth: Span
) -> None:
    """Packs the current block of K for `columns` columns. Both pointers move on."""
    packer = _PanelPacker(asm, packing, target, source, b, columns)
    if packing.group <= 4 and (b.rows_are_dense or (packing.group == 1 and not b.columns_are_dense)):
        depth.walk(packing.group, packer.from_rows)
    else:
        depth.walk(packer.strip * packing.group, packer.from_columns)


class _PanelPacker:
    def __init__(
        self, asm: Assembler, packing: Packing, target: Gpr, source: Gpr, b: Matrix, columns: int
    ) -> None:
        self.asm, self.packing, self.b, self.columns = asm, packing, b, columns
        self.target, self.source = target, source
        self.granule = packing.group * packing.type.size  # the bytes of one column that stay together
        self.strip = min(asm.level.vector_bytes // self.granule, asm.level.vector_registers // 2)

    def _load(self, size: int, k: int, column: int, count: int, stride: int) -> Vec:
        """A register of `size` bytes with `count` values from (k, column) on, which may be none."""
        asm, b = self.asm, self.b
        register = asm.vector().sized(size)
        if count > 0:
            start = self.source + (k * b.row_stride + column * b.column_stride)
            load_packed(asm, register, self.packing.type, start, b.type, count, stride)
        else:
            asm.vxorps(*[register.sized(16)] * 3)
        return register

    def _move_on(self, count: int) -> None:
        self.asm.advance(self.source, count * self.b.row_stride)
        self.asm.advance(self.target, self.packing.panel_bytes(count))

    def from_rows(self, count: int) -> None:
        """Reads along the rows of one group, and interleaves them."""
        asm, packing, size = self.asm, self.packing, self.packing.type.size
        width = min(asm.level.vector_bytes // size, packing.panel & -packing.panel)
        for first in range(0, packing.panel, width):
            with asm.scope():
                present = min(width, self.columns - first)
                rows = [
                    self._load(width * size, k, first, present if k < count else 0, self.b.column_stride)
                    for k in range(packing.group)
                ]
                wanted = width * self.granule
                for start, register in zip(
                    range(0, wanted, rows[0].size), interleave(asm, rows, size), strict=False
                ):
                    store_bytes(
                        asm,
                        self.target + (first * self.granule + start),
                        register,
                        min(wanted, register.size),
                    )
        self._move_on(count)

    def from_columns(self, count: int) -> None:
        """Reads down a strip of columns, and transposes the square."""
        asm, packing, size = self.asm, self.packing, self.strip * self.granule
        for first in range(0, packing.panel, self.strip):
            with asm.scope():
                columns = [
                    self._load(size, 0, column, count if column < self.columns else 0, self.b.row_stride)
                    for column in range(first, first + self.strip)
                ]
                groups = interleave(asm, columns, self.granule)[: ceil_div(count, packing.group)]
                for index, register in enumerate(groups):
                    asm.vmovups(self.target + (index * packing.step + first * self.granule), register)
        self._move_on(count)


def stage_rows(
    asm: Assembler, target: Mem, staged: Matrix, source: Mem, a: Matrix, rows: int, depth: Span
) -> None:
    """Copies the current block of K for some rows of A, making each row dense. `source` holds A's address."""
    width = asm.level.vector_bytes // max(staged.type.size, a.type.size // 2)
    with asm.scope():
        from_row, to_row = asm.gpr(source), asm.pointer(target)
        with asm.loop(rows):
            reading, writing = asm.gpr(from_row), asm.gpr(to_row)

            def copy(count: int) -> None:
                with asm.scope():
                    value = asm.vector()
                    load_packed(asm, value, staged.type, reading + 0, a.type, count, a.column_stride)
                    asm.vmovups(writing + 0, value)
                asm.advance(reading, count * a.column_stride)
                asm.advance(writing, round_up(count, width) * staged.type.size)

            depth.walk(width, copy)
            asm.advance(from_row, a.row_stride)
            asm.advance(to_row, staged.row_stride)
