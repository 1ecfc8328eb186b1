"""Chooses a quantised product's dot unit, kernel and blocks, and cuts it into tasks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from ...isa.blocks import TILE_LOAD
from ...isa.dot import Amx, DotUnit, TileUnit, Vnni
from ...isa.dot.codes import CodeDot, SignedCodeDot
from ...isa.levels import AMX, AVX2_VNNI, AVX512_VNNI, Level
from ...isa.types import S8, S32, U8
from ..epilogue import Epilogue
from ..partition import partition, scaled
from ..spec import Shares
from ..target import Target, ceil_div, even_block
from .few import MANY_STREAMS, InRegisters
from .form import PANEL, Form
from .many import ByPanels
from .product import QuantizedKernel

_MOST_FEW_ROWS = 12  # for which decoding again for each tile costs less than a panel
_DEEPEST_RECORD = 4096  # that is decoded as one block
_MOST_ROWS = 256  # that share a decoded panel; more gain nothing
_DECODING_ROWS = 4  # decoding costs about as much as this many rows' products


def has_panels(form: Form, rows: int) -> bool:
    return rows > _MOST_FEW_ROWS and form.depth <= _DEEPEST_RECORD


def byte_unit(level: Level, form: Form, rows: int) -> DotUnit:
    if level.includes(AMX) and has_panels(form, rows) and rows >= TILE_LOAD.max_height:
        return Amx(level, S8, U8, S32, a_bytes=math.gcd(form.group, TILE_LOAD.max_width))
    if level.includes(AVX512_VNNI if level.evex else AVX2_VNNI):
        return Vnni(level, S8, U8, S32)
    if form.bits == 8:
        return SignedCodeDot(level, S8, S8, S32)
    return CodeDot(level, S8, U8, S32, in_words=form.group // 2 * 127 * (2**form.bits - 1) < 2**15)


def choose(
    unit: DotUnit,
    form: Form,
    m: int,
    records: int,
    n: int,
    epilogue: Epilogue,
    target: Target,
    invariant: bool,
) -> QuantizedKernel:
    vectors = 4 if unit.level.evex and not isinstance(unit, TileUnit) else 2
    streams = target.core.streams
    if m <= 2 and streams < MANY_STREAMS:
        return InRegisters(
            unit, form, records, n, (2, 1)[-m:], ceil_div(PANEL, unit.lanes), epilogue, streams
        )
    if m == 1:  # several panels at once are several streams, which most cores fetch faster than one
        return InRegisters(unit, form, records, n, (1,), vectors, epilogue, streams)
    if not has_panels(form, m):
        return InRegisters(unit, form, records, n, (4, 2, 1), vectors // 2, epilogue, streams)
    tallest = unit.max_rows(vectors)
    heights = (tallest, unit.rows, 4, 1) if isinstance(unit, TileUnit) else (tallest, 2, 1)
    record_bytes = form.depth // unit.group * vectors * unit.level.vector_bytes
    block = even_block(records, target.l1 * 2 // 3 // record_bytes, 1)
    return ByPanels(unit, form, records, n, heights, vectors, epilogue, block, invariant or unit.a_type is S8)


def cut(kernel: QuantizedKernel, m: int, target: Target, threads: int) -> tuple[Shares, float]:
    """The tasks, and the cycles that one thread would take."""
    unit, height, width, n = kernel.unit, kernel.heights[0], kernel.width, kernel.n
    k, tile_bytes = kernel.records * kernel.form.depth, width // PANEL * kernel.panel_bytes
    row_cycles = k / unit.depth * target.step_cycles(unit, height, width // unit.lanes) / height
    is_paneled = isinstance(kernel, ByPanels)
    most_rows = _MOST_ROWS if is_paneled else target.l2 // 2 // kernel.row_strides[0]  # A stays in L2

    def cycles(box: Sequence[int]) -> float:
        rows = min(box[0] * height, m)
        return box[1] * (tile_bytes / target.core.memory_bytes + (rows + _DECODING_ROWS) * row_cycles)

    def tasks(row_tiles: range, tiles: range) -> Iterator[list[int]]:
        rows = scaled(row_tiles, height, m)
        down = even_block(len(rows), most_rows, height)
        across = even_block(len(tiles), target.l2 // 4 // (4 * down * width), 1) if is_paneled else len(tiles)
        for row in rows[::down]:
            for tile in tiles[::across]:
                starts = [row * stride for stride in kernel.row_strides] + [tile * tile_bytes]
                for _, row_stride, column_stride in kernel.epilogue.matrices:
                    assert isinstance(row_stride, int) and isinstance(column_stride, int)
                    starts.append(row * row_stride + tile * width * column_stride)
                end = min(min(tile + across, tiles.stop) * width, n)
                yield [*starts, min(down, rows.stop - row), end - tile * width]

    counts = ceil_div(m, height), ceil_div(n, width)
    shares = [[task for box in share for task in tasks(*box)] for share in partition(counts, threads, cycles)]
    return shares, cycles(counts)
