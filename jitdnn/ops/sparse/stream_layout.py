"""Lays a constant matrix out as the stream of buckets that `kernels.sparse.stream` reads."""

from __future__ import annotations

from bisect import bisect_left
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...kernels.sparse.compressed import ROW_WEIGHT
from ...kernels.sparse.problem import SparseBlocking, may_drift
from ...kernels.sparse.stream import ENTRIES_AHEAD, ROWS_AHEAD, BucketHeader, GroupKind
from ...kernels.sparse.sums import INTERLEAVED_ROW
from ...kernels.summation import MOST_PLAIN_TERMS
from ...kernels.target import CACHE_LINE, even_block, round_up
from ...reference.cast import Array, numpy_type
from ...runtime.memory import aligned_zeros
from .analysis import shared_rows
from .compressed import spread, stable_order
from .sorted_matrix import SortedMatrix

_ROW_MULTIPLE = 4  # parts and panels never cut a group of rows that could share their indices
_GROUPED = GroupKind.SHARED, GroupKind.SEPARATE


class StreamContents(NamedTuple):
    """What a plan needs to know of a stream."""

    index_size: int
    kinds: tuple[GroupKind, ...]
    starts: tuple[tuple[int, ...], ...]  # of each part, and the end: an offset in each section
    shared: int  # entries that share their loads with other rows


class _Segments(NamedTuple):
    """An array of each field."""

    row: Array
    block: Array
    length: Array
    continues: Array
    ends: Array
    kind: Array  # of its group, if enough segments are alike to fill one


class _Buckets(NamedTuple):
    kind: Array
    first: Array  # segment
    size: Array  # in segments


def _part_starts(matrix: SortedMatrix, parts: int) -> list[int]:
    """Rows that cut the matrix into parts of equal work."""

    def weight_before(row: int) -> int:
        return int(matrix.indptr[np.searchsorted(matrix.rows, row)]) + ROW_WEIGHT * row

    m, share = matrix.m, weight_before(matrix.m) / parts
    cuts = (bisect_left(range(m + 1), part * share, key=weight_before) for part in range(parts))
    return [*(min((cut + _ROW_MULTIPLE // 2) // _ROW_MULTIPLE * _ROW_MULTIPLE, m) for cut in cuts), m]


def _row_kinds(matrix: SortedMatrix, blocking: SparseBlocking) -> Array:
    lengths = np.diff(matrix.indptr)
    kinds = np.full(len(lengths), GroupKind.SEPARATE, np.int8)
    kinds[shared_rows(matrix, blocking.group_rows)] = GroupKind.SHARED
    if may_drift(blocking.sums, int(lengths.max(initial=0))):
        kinds[lengths > MOST_PLAIN_TERMS] = GroupKind.LONG
    return kinds


def _segments(matrix: SortedMatrix, blocking: SparseBlocking, panels: Array) -> _Segments:
    """In the order of the entries. So that empty rows are written too, each has an empty segment.

    If the matrix omits them, each panel has one instead, which clears it.
    """
    lengths = np.diff(matrix.indptr).astype(np.int64)
    listed, blocks = np.arange(len(lengths)), np.zeros_like(lengths)
    if blocking.splits(matrix.k) and matrix.indices.size:
        owners, of_entries = np.repeat(listed, lengths), matrix.indices // blocking.depth
        starts, empty = _equal_spans(owners, of_entries)[0], np.flatnonzero(lengths == 0)
        before = np.searchsorted(starts, matrix.indptr[empty])
        listed, blocks = np.insert(owners[starts], before, empty), np.insert(of_entries[starts], before, 0)
        lengths = np.insert(np.diff(starts, append=len(owners)), before, 0)
    continues, ends = np.diff(listed, prepend=-1) == 0, np.diff(listed, append=-1) != 0
    kinds = _row_kinds(matrix, blocking)[listed]
    kinds[(kinds == GroupKind.SEPARATE) & (lengths >= INTERLEAVED_ROW)] = GroupKind.SINGLE
    segments = _Segments(matrix.rows[listed], blocks, lengths, continues, ends, kinds)
    if not matrix.omits_empty_rows:
        return segments
    clears = np.broadcast_arrays(panels[:-1], 0, 0, False, True, GroupKind.CLEAR)
    return _Segments(*map(np.append, segments, clears))


def _equal_spans(*keys: Array) -> tuple[Array, Array]:
    """Where each span of equal keys starts, and how long it is."""
    changes = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
    starts = np.flatnonzero(np.append(True, changes))
    return starts, np.diff(starts, append=len(keys[0]))


def _bucket_key(segments: _Segments) -> Array:
    """What a bucket's segments have in common, beside their panel and block. The shortest sort first."""
    flags = (
        segments.continues,
        segments.ends,
        segments.kind == GroupKind.LONG,
        segments.kind == GroupKind.SHARED,
    )
    key = segments.length
    for flag in flags:
        key = 2 * key + flag
    return key


def _buckets(segments: _Segments, panel: Array, group_rows: int) -> _Buckets:
    """Of the sorted segments that are alike, whole groups make one bucket and the rest another."""
    first, size = _equal_spans(panel, segments.block, _bucket_key(segments))
    kind = segments.kind[first]
    rest = np.where(np.isin(kind, _GROUPED), size % group_rows, 0)
    pairs = (kind, np.full_like(kind, GroupKind.SINGLE)), (first, first + size - rest), (size - rest, rest)
    both = _Buckets(*(np.stack(pair, 1).ravel() for pair in pairs))
    return _Buckets(*(field[both.size > 0] for field in both))


def lay_out(matrix: SortedMatrix, blocking: SparseBlocking, parts: int) -> tuple[Array, StreamContents]:
    """`matrix` has at least one row."""
    depth, cuts = blocking.depth or matrix.k, _part_starts(matrix, parts)
    in_parts = (
        np.arange(low, high, even_block(high - low, blocking.panel, 16)) for low, high in pairwise(cuts)
    )
    panels = np.concatenate([*in_parts, [matrix.m]])  # their first rows

    given = _segments(matrix, blocking, panels)
    panel = np.searchsorted(panels, given.row, "right") - 1
    order = stable_order(panel, given.block, _bucket_key(given))  # which keeps rows that share together
    segments, panel = _Segments(*(field[order] for field in given)), panel[order]
    kinds, firsts, sizes = _buckets(segments, panel, blocking.group_rows)
    group_rows = np.where(np.isin(kinds, _GROUPED), blocking.group_rows, 1)

    # The last block overlaps the one before it, so that all are packed by the same code.
    first_k = np.minimum(given.block * depth, matrix.k - depth)
    first_row, panel_rows = panels[panel[firsts]], np.diff(panels)[panel[firsts]]
    header = {
        BucketHeader.KIND: kinds,
        BucketHeader.LENGTH: np.where(kinds == GroupKind.CLEAR, panel_rows, segments.length[firsts]),
        BucketHeader.COUNT: sizes // group_rows,
        BucketHeader.CONTINUES: segments.continues[firsts],
        BucketHeader.ENDS: segments.ends[firsts],
        BucketHeader.FIRST_K: first_k[order[firsts]],
        BucketHeader.FIRST_ROW: first_row,
        BucketHeader.FINISHED: panel_rows * (np.diff(first_row, append=-1) != 0),
    }

    stride, shares = np.repeat(group_rows, sizes), np.repeat(kinds == GroupKind.SHARED, sizes)
    in_group = spread(np.zeros_like(sizes), sizes, 1) % stride
    values_before = np.append(0, np.cumsum(segments.length))
    indices_before = np.append(0, np.cumsum(segments.length * ~(shares & (in_group > 0))))
    index_type = np.dtype(np.uint16 if depth <= 1 << 16 else np.uint32 if depth <= 1 << 32 else np.uint64)
    buffer, offsets, (headers, rows, indices, values) = _sections(
        (len(kinds) * len(header), np.dtype(np.int64)),
        (len(order) + ROWS_AHEAD, np.dtype(np.uint16)),
        (int(indices_before[-1]) + ENTRIES_AHEAD, index_type),
        (int(values_before[-1]), numpy_type(blocking.sums)),
    )
    for offset, words in header.items():
        headers[offset // headers.itemsize :: len(header)] = words
    rows[: len(order)] = segments.row - panels[panel]

    def places(first: Array, step: Array) -> Array:
        """Where each entry goes, given where each sorted segment's first one does."""
        unsorted = np.empty((2, len(order)), np.int64)
        unsorted[0, order], unsorted[1, order] = first, step
        return spread(unsorted[0], given.length, unsorted[1])

    leader = np.arange(len(order)) - in_group
    values[places(values_before[leader] + in_group, stride)] = matrix.data
    in_block = matrix.indices - np.repeat(first_k, given.length) if depth < matrix.k else matrix.indices
    indices[places(indices_before[leader] + in_group * ~shares, np.where(shares, 1, stride))] = in_block

    first_bucket = np.searchsorted(first_row, cuts)
    first_segment = np.append(firsts, len(order))[first_bucket]
    part_starts = np.array(offsets) + np.stack(
        [
            first_bucket * BucketHeader.BYTES,
            first_segment * rows.itemsize,
            indices_before[first_segment] * indices.itemsize,
            values_before[first_segment] * values.itemsize,
        ],
        1,
    )
    return buffer, StreamContents(
        indices.itemsize,
        tuple(map(GroupKind, np.unique(kinds).tolist())),
        tuple(map(tuple, part_starts.tolist())),
        int(segments.length[shares].sum()),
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
