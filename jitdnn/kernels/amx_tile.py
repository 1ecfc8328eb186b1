"""The tile in AMX's registers. A "row" of its products is a block of up to 16, and sums leave through memory.

The tile unit and the vector unit can work at once, but only on instructions that lie close together.
So with a `Backlog`, a tile just stores its sums, and each step of the next one finishes a few of their rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from ..isa.access import Count, most
from ..isa.blocks import TILE_STORE
from ..isa.dot import DotUnit, Sums, TileUnit
from ..isa.operands import Gpr, Mem, Number, Variable
from ..isa.vector import Vectors
from .epilogue import Epilogue, Matrix
from .nest import Cursors, step
from .summation import add_compensated
from .target import ceil_div
from .tile import Addresses, PartialSums, Tile, VectorTile, Weights

_USUAL_STEPS = 16


def new_tile(
    vec: Vectors, unit: DotUnit, rows: int, a: Matrix, b: Weights, backlog: Backlog | None = None
) -> Tile:
    """The kind that the unit needs."""
    if isinstance(unit, TileUnit):
        return AmxTile(vec, unit, rows, a, b, backlog)
    return VectorTile(vec, unit, rows, a, b)


def stores_directly(unit: TileUnit, epilogue: Epilogue, columns: int) -> bool:
    """Whether tile registers can be stored straight into the result."""
    out, size = epilogue.out, unit.sum_type.size
    is_refused = not out.rows_are_dense or TILE_STORE.refusal(columns, size, size, unit.width * size)
    return not epilogue.expr and out.type is unit.sum_type and not is_refused


class AmxTile(Tile):
    unit: TileUnit

    def __init__(
        self, vec: Vectors, unit: TileUnit, rows: int, a: Matrix, b: Weights, backlog: Backlog | None
    ) -> None:
        super().__init__(vec, unit, rows, a, b)
        self._backlog, self._pitch = backlog, len(b.offsets) * vec.bytes

    def _rows_down(self, block: Mem, rows: int, pitch: Number) -> Mem:
        """A block's address has its pitch as the index, so a run-time one needs another base."""
        if isinstance(distance := rows * pitch, int):
            return block + distance
        assert isinstance(distance, Variable) and isinstance(block.base, Gpr)
        base = self._vec.asm.gpr(block.base)
        self._vec.asm.advance(base, distance)
        return Mem(base, block.displacement, block.index)

    def _step(self, addresses: Addresses, a: Mem, b: Mem, live: range, count: int | Count) -> None:
        """Each load goes just before its first use, when its register is long free."""
        vec, unit = self._vec, self.unit

        @cache
        def load_a(row: int) -> Sums:
            return unit.load_a(
                vec, self._rows_down(a, row, self._a.row_stride), count, False, row // unit.rows
            )

        @cache
        def load_b(vector: int) -> Sums:
            return unit.load_b(
                vec, addresses.at(b, self._b.offsets[vector]), unit.columns * unit.group, vector
            )

        with vec.asm.scope():
            for row in live[:: unit.rows]:
                for vector, total in enumerate(self._sums[row]):
                    unit.accumulate(vec, total, load_a(row), load_b(vector))
        if self._backlog:
            self._backlog.work()

    def _places(self, pointer: Gpr, pitch: Number) -> Iterator[tuple[Sums, Mem]]:
        with self._vec.asm.scope():
            first = self.unit.block_at(self._vec.asm, pointer, pitch)
            for row, sums in self._sums.items():
                block = self._rows_down(first, row, pitch)
                for index, total in enumerate(sums):
                    yield total, block + index * self._vec.bytes

    def store(self, target: Gpr, pitch: Number) -> None:
        for total, place in self._places(target, pitch):
            self.unit.store(self._vec, place, total)

    def _spilled(self) -> Mem:
        asm = self._vec.asm
        sums = asm.slot(size=self.rows * self._pitch)
        with asm.scope():
            self.store(asm.pointer(sums), self._pitch)
        return sums

    @contextmanager
    def adding_to(self, earlier: PartialSums) -> Iterator[None]:
        """It goes on from the earlier sums, unless they are long enough to drift."""
        vec, asm = self._vec, self._vec.asm

        def load() -> None:
            for total, place in self._places(asm.gpr(earlier.at), earlier.pitch):
                self.unit.load(vec, total, place)

        def add() -> None:
            assert earlier.carries is not None
            with asm.scope():
                own, others = asm.pointer(self._spilled()), asm.gpr(earlier.at)
                with asm.loop(self.rows):
                    for offset in range(0, self._pitch, vec.bytes):
                        add_compensated(
                            vec, vec.new(own + offset), others + offset, others + (offset + earlier.carries)
                        )
                    step(asm, (own, others), (self._pitch, earlier.pitch))
            load()

        if earlier.carries is None:
            earlier.if_any(load)
        yield
        if earlier.carries is not None:
            earlier.if_any(add)

    def finish(self, epilogue: Epilogue, rows: int | Mem, columns: int | Count, at: Cursors) -> None:
        with self._vec.asm.scope():
            if self._backlog:
                self._backlog.post(self, at)
            elif (
                rows == self.rows
                and columns == most(columns)
                and stores_directly(self.unit, epilogue, most(columns))
            ):
                self.store(self._vec.asm.gpr(at[-1]), epilogue.out.row_stride)
            else:
                sums = self._vec.asm.pointer(self._spilled())
                epilogue.finish_memory(self._vec, sums, self._pitch, rows, columns, at)


class Backlog:
    def __init__(self, vec: Vectors, epilogue: Epilogue, rows: int, columns: int, steps: int | None) -> None:
        """For tiles of just this size. Each makes at least `steps`, if known, before it is posted."""
        asm = vec.asm
        self._vec, self._epilogue, self._rows, self._columns = vec, epilogue, rows, columns
        self._pitch = ceil_div(columns, vec.lanes) * vec.bytes
        least, self._may_lag = ceil_div(rows, steps or _USUAL_STEPS), steps is None
        self._portion = next(count for count in range(least, rows + 1) if rows % count == 0)
        self._sums = asm.slot(size=rows * self._pitch)
        self._left, self._source = asm.slot(0), asm.slot()
        self._at = tuple(asm.slot() for _ in epilogue.matrices)

    def post(self, tile: Tile, at: Cursors) -> None:
        asm = self._vec.asm
        if self._may_lag:
            self.clear()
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
            source = asm.gpr(self._source)
            self._epilogue.finish_memory(self._vec, source, self._pitch, rows, self._columns, self._at)
            step(asm, self._at, [rows * matrix.row_stride for matrix in self._epilogue.matrices])
            asm.advance(self._source, rows * self._pitch)
            asm.advance(self._left, -rows)

    def clear(self) -> None:
        with self._vec.asm.while_(self._left, "g", 0):
            self.work()
