"""Finishes one tile's sums while the next tile multiplies.

The tile unit and the vector unit can work at once, but only on instructions that lie close
together. So a tile just stores its sums, and each step of the next one finishes a few of their rows.
"""

from ..isa.operands import Mem
from ..isa.vector import Vectors
from .epilogue import Epilogue
from .nest import Cursors, step
from .target import ceil_div
from .tile import Tile


class Backlog:
    def __init__(self, vec: Vectors, epilogue: Epilogue, rows: int, columns: int, steps: int) -> None:
        """For tiles of just this size. Each makes at least so many `steps` before it is posted."""
        asm = vec.asm
        self._vec, self._epilogue, self._rows, self._columns = vec, epilogue, rows, columns
        self._pitch = ceil_div(columns, vec.lanes) * vec.bytes
        self._portion = next(count for count in range(ceil_div(rows, steps), rows + 1) if rows % count == 0)
        self._sums = asm.slot(size=rows * self._pitch)
        self._left, self._source = asm.slot(0), asm.slot()
        self._at = tuple(asm.slot() for _ in epilogue.matrices)

    def post(self, tile: Tile, at: Cursors) -> None:
        asm = self._vec.asm
        with asm.scope():
            asm.mov(self._source, pointer := asm.pointer(self._sums))
            tile.store(pointer, self._pitch)
        for own, cursor in zip(self._at, at, strict=True):
            asm.copy(own, cursor)
        asm.copy(self._left, self._rows)

    def work(self) -> None:
        """One step's portion."""
        asm, rows = self._vec.asm, self._portion
        with asm.when(self._left, "g", 0):
            asm.comment(f"finish {rows} rows of the tile before")
            source = asm.gpr(self._source) + 0
            self._epilogue.finish_memory(self._vec, source, self._pitch, rows, self._columns, self._at)
            step(asm, self._at, [rows * matrix.row_stride for matrix in self._epilogue.matrices])
            asm.advance(self._source, rows * self._pitch)
            asm.advance(self._left, -rows)

    def clear(self) -> None:
        with self._vec.asm.while_(self._left, "g", 0):
            self.work()


def finish_tiles(
    vec: Vectors,
    epilogue: Epilogue,
    tile: Tile,
    rows: int | Mem,
    columns: int,
    at: Cursors,
    backlog: Backlog | None = None,
) -> None:
    """The end of a tile whose sums are in tile registers. Only its first `rows` are real."""
    asm = vec.asm
    with asm.scope():
        if backlog:
            backlog.post(tile, at)
        elif rows == tile.rows and epilogue.is_plain(tile.unit, columns):
            tile.store(asm.gpr(at[-1]), epilogue.out.row_stride)
        else:
            pitch = ceil_div(columns, vec.lanes) * vec.bytes
            sums = asm.slot(size=tile.rows * pitch)
            with asm.scope():
                tile.store(asm.pointer(sums), pitch)
            epilogue.finish_memory(vec, sums, pitch, rows, columns, at)
