"""Lays a constant matrix out as the stream of runs that `kernels.sparse.stream` reads."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...kernels.sparse.compressed import ROW_WEIGHT
from ...kernels.sparse.problem import Blocking
from ...kernels.sparse.stream import ENTRIES_AHEAD, ROWS_AHEAD, Kind, Run
from ...kernels.sparse.sums import LONG_ROW
from ...kernels.target import CACHE_LINE, even_block, round_up
from ...runtime.memory import aligned_zeros
from ..arrays import Array, numpy_type
from .analysis import shared_rows, spread
from .formats import Compressed, stable_order

ROW_MULTIPLE = 4  # parts and panels never cut a group of rows that could share their indices


class Contents(NamedTuple):
    """What a plan needs to know of a stream."""

    index_size: int
    kinds: tuple[Kind, ...]
    starts: tuple[
        tuple[int, ...], ...
    ]  # for each part and for the end: the offset in each of the four sections
    shared: int  # entries that share their loads with other rows


class _Pieces(NamedTuple):
    row: Array
    block: Array
    length: Array
    continues: Array
    ends: Array


def _part_starts(matrix: Compressed, parts: int) -> list[int]:
    """Rows that cut the matrix into parts of equal work."""
    m = len(matrix.indptr) - 1
    weights = matrix.indptr + ROW_WEIGHT * np.arange(m + 1)
    cuts = np.searchsorted(weights, np.arange(parts) * (weights[-1] / parts))
    return [*np.minimum((cuts + ROW_MULTIPLE // 2) // ROW_MULTIPLE * ROW_MULTIPLE, m).tolist(), m]


def _pieces(matrix: Compressed, depth: int) -> _Pieces:
    """In the matrix's own order. An empty row has one piece, so that it too is stored."""
    indptr, m = matrix.indptr, len(matrix.indptr) - 1
    rows, blocks, lengths = np.arange(m), np.zeros(m, np.int64), np.diff(indptr).astype(np.int64)
    if depth < matrix.limit and matrix.indices.size:
        lines, of_entries = matrix.lines(), matrix.indices // depth
        is_first = np.append(True, (lines[1:] != lines[:-1]) | (of_entries[1:] != of_entries[:-1]))
        starts, empty = np.flatnonzero(is_first), np.flatnonzero(lengths == 0)
        before = np.searchsorted(starts, indptr[empty])
        rows, blocks = np.insert(lines[starts], before, empty), np.insert(of_entries[starts], before, 0)
        lengths = np.insert(np.diff(starts, append=len(lines)), before, 0)
    same_row = rows[1:] == rows[:-1]
    return _Pieces(rows, blocks, lengths, np.append(False, same_row), np.append(~same_row, True))


def _classes(*keys: Array) -> tuple[Array, Array]:
    """Where each stretch of equal keys starts, and how long it is."""
    changes = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
    starts = np.flatnonzero(np.append(True, changes))
    return starts, np.diff(starts, append=len(keys[0]))


def lay_out(matrix: Compressed, blocking: Blocking, parts: int) -> tuple[Array, Contents]:
    """`matrix` has rows as its lines, sorted indices, and at least one row."""
    k, height = matrix.limit, blocking.height
    depth = blocking.depth or k
    cuts = _part_starts(matrix, parts)
    panels = np.array(
        [
            *(
                row
                for low, high in pairwise(cuts)
                for row in range(low, high, even_block(high - low, blocking.panel, 16))
            ),
            cuts[-1],
        ]
    )

    given = _pieces(matrix, depth)
    panel = np.repeat(np.arange(len(panels) - 1), np.diff(panels))[given.row]
    # The rest of a run's header, as one number. Sharing is decided first, as it keeps rows together.
    traits = given.length * 8 + given.continues * 4 + given.ends * 2 + shared_rows(matrix, height)[given.row]
    order = stable_order(panel, given.block, traits)
    pieces, panel, traits = _Pieces(*(column[order] for column in given)), panel[order], traits[order]

    # Of the pieces that are alike, whole groups go side by side and the rest singly.
    starts, sizes = _classes(panel, pieces.block, traits)
    is_shared = traits[starts] % 2 == 1
    grouped = np.where(is_shared | (pieces.length[starts] < LONG_ROW), sizes - sizes % height, 0)
    kinds = np.stack(
        [np.where(is_shared, Kind.SHARED, Kind.SEPARATE), np.full(len(starts), Kind.SINGLE)], 1
    ).ravel()
    starts, sizes = (
        np.stack([starts, starts + grouped], 1).ravel(),
        np.stack([grouped, sizes - grouped], 1).ravel(),
    )
    kinds, starts, sizes = kinds[sizes > 0], starts[sizes > 0], sizes[sizes > 0]
    heights = np.where(kinds == Kind.SINGLE, 1, height)

    # The last block overlaps the one before it, so that all are packed by the same code.
    first_k = np.minimum(given.block * depth, k - depth)
    of_runs = panel[starts]
    runs = np.stack(
        [
            *(kinds, pieces.length[starts], sizes // heights, pieces.continues[starts], pieces.ends[starts]),
            *(
                first_k[order[starts]],
                panels[of_runs],
                np.diff(panels)[of_runs] * (np.diff(of_runs, append=-1) != 0),
            ),
        ],
        1,
    )

    stride, shares = np.repeat(heights, sizes), np.repeat(kinds == Kind.SHARED, sizes)
    lane = spread(np.zeros_like(sizes), sizes, 1) % stride
    values_before = np.append(0, np.cumsum(pieces.length))
    indices_before = np.append(0, np.cumsum(pieces.length * ~(shares & (lane > 0))))
    index_type = np.dtype(np.uint16 if depth <= 1 << 16 else np.uint32 if depth <= 1 << 32 else np.uint64)
    buffer, offsets, (run_words, rows, indices, values) = _sections(
        (runs.size, np.dtype(np.int64)),
        (len(order) + ROWS_AHEAD, np.dtype(np.uint16)),
        (int(indices_before[-1]) + ENTRIES_AHEAD, index_type),
        (int(values_before[-1]), numpy_type(blocking.sums)),
    )
    run_words[:], rows[: len(order)] = runs.ravel(), pieces.row - panels[panel]

    def places(first: Array, step: Array) -> Array:
        """Where each entry goes, given where each sorted piece's first one does."""
        unsorted = np.empty((2, len(order)), np.int64)
        unsorted[0, order], unsorted[1, order] = first, step
        return spread(unsorted[0], given.length, unsorted[1])

    leader = np.arange(len(order)) - lane
    values[places(values_before[leader] + lane, stride)] = matrix.data
    in_block = matrix.indices - np.repeat(first_k, given.length) if depth < k else matrix.indices
    indices[places(indices_before[leader] + lane * ~shares, np.where(shares, 1, stride))] = in_block

    first_run = np.searchsorted(panels[of_runs], cuts)
    first_piece = np.append(starts, len(order))[first_run]
    part_starts = np.array(offsets) + np.stack(
        [
            first_run * Run.BYTES,
            first_piece * rows.itemsize,
            indices_before[first_piece] * indices.itemsize,
            values_before[first_piece] * values.itemsize,
        ],
        1,
    )
    return buffer, Contents(
        indices.itemsize,
        tuple(map(Kind, np.unique(kinds).tolist())),
        tuple(map(tuple, part_starts.tolist())),
        int(pieces.length[shares].sum()),
    )


def _sections(*wanted: tuple[int, np.dtype[np.generic]]) -> tuple[Array, list[int], list[Array]]:
    """One buffer, and in it the offset and a view of an array of each (length, type)."""
    offsets = [0]
    for length, dtype in wanted:
        offsets.append(round_up(offsets[-1] + length * dtype.itemsize, CACHE_LINE))
    buffer = aligned_zeros(offsets.pop())
    views = [
        buffer[at : at + length * dtype.itemsize].view(dtype)
        for at, (length, dtype) in zip(offsets, wanted, strict=True)
    ]
    return buffer, offsets, views
