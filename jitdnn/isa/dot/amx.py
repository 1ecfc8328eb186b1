"""AMX as a dot unit: a step is up to 16 rows by 16 columns by 64 bytes of K.

    tmm0 to tmm3   sums, two blocks of rows by two of columns
    tmm4, tmm5     A, a block of rows each
    tmm6, tmm7     B, a block of columns each

Tile registers are not renamed, so each operand has its own: one loads while the other multiplies.
Their shapes are set once for each call, since another library may change them between calls.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager

from ..access import Count
from ..assembler import Assembler
from ..blocks import TILE_LOAD
from ..operands import TILES, Gpr, Mem, Number, Tmm
from ..types import F16
from ..vector import Vectors
from .integers import Vnni
from .unit import DotUnit, TileUnit

_SUMS, _A, _B = TILES[:4], TILES[4:6], TILES[6:]
_CYCLES_PER_ROW = 1.15  # one in theory; the clock also drops a little


class Amx(TileUnit):
    name = "tiles"

    @property
    def instruction(self) -> str:
        if not self.a_type.integer:
            return "tdpfp16ps" if self.a_type is F16 else "tdpbf16ps"
        return f"tdpb{self.a_type.name[0]}{self.b_type.name[0]}d"

    @property
    def group(self) -> int:
        return 4 // self.b_type.size

    def in_vectors(self) -> DotUnit:
        return Vnni(self.level, Vnni.partner(self.b_type), self.b_type, self.sum_type)

    def max_rows(self, vectors: int) -> int:
        return len(_A) * self.rows if vectors <= len(_B) else 0

    def cycles(self, rows: float, vectors: int) -> float:
        return -(-rows // self.rows) * vectors * TILE_LOAD.max_height * _CYCLES_PER_ROW

    @contextmanager
    def configured(self, asm: Assembler) -> Iterator[None]:
        shapes = [
            *[(4 * self.width, self.rows)] * len(_SUMS),
            *[(self.a_bytes, self.rows)] * len(_A),
            *[(4 * self.width, self.a_bytes // 4)] * len(_B),
        ]
        widths, heights = zip(*shapes, strict=True)
        palette = 1
        asm.ldtilecfg(asm.constant(struct.pack("<B15x8H16x8B8x", palette, *widths, *heights)))
        yield
        asm.tilerelease()  # or every context switch would save 8 KiB, and the core could not sleep deeply

    def block_at(self, asm: Assembler, pointer: Gpr, pitch: Number) -> Mem:
        return pointer + asm.gpr(pitch)

    def zero(self, vec: Vectors, index: int = 0) -> Tmm:
        vec.asm.tilezero(_SUMS[index])
        return _SUMS[index]

    def load_a(self, vec: Vectors, source: Mem, count: int | Count, once: bool, index: int = 0) -> Tmm:
        """Always a whole step: a tile load has no mask, so a shorter A must be staged with zeros."""
        vec.asm.tileloadd(_A[index], source)
        return _A[index]

    def load_b(self, vec: Vectors, source: Mem, count: int | Count, index: int = 0) -> Tmm:
        vec.asm.emit("tileloaddt1" if self.streams_b else "tileloadd", _B[index], source)
        return _B[index]

    def accumulate(self, vec: Vectors, total: Tmm, a: Tmm, b: Tmm) -> None:
        vec.asm.emit(self.instruction, total, a, b)

    def load(self, vec: Vectors, total: Tmm, source: Mem) -> None:
        vec.asm.tileloaddt1(total, source)

    def store(self, vec: Vectors, target: Mem, total: Tmm) -> None:
        vec.asm.tilestored(target, total)
