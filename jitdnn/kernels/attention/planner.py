"""Chooses an attention kernel and its block of queries, and deals the heads, queries and keys to threads."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ...isa.dot import DotUnit
from ...isa.levels import Level
from ...isa.operands import Number
from ...isa.types import F32, Type
from ..epilogue import Matrix, Strides
from ..nest import Axis, own_word, task_record, unless_empty, with_contiguous_buffer
from ..partition import Box, partition, scaled
from ..spec import KernelSpec, Launch, Shares
from ..symbolic import count_of
from ..target import Target, ceil_div
from .common import MASK, OUT, PIECES, Attention, AttentionSpec, AttentionTask, Edges, K, Q, V
from .few import FewQueriesKernel
from .many import MOST_COPIED_BYTES, ManyQueriesKernel
from .paired import PairedKernel
from .pieces import MERGE, PiecesKernel, least_piece, piece_count, row_bytes

_BLOCK = 96  # keys: whole tiles and whole vectors, whose scores stay in L1
_BUSY = 0.75  # of the time, in which a block multiplies
_WIDEST_COPIED = 2048  # bytes of a row. Wider ones fill whole pages where they lie
_MANY_HEADS = 32  # enough for the threads of most machines. Fewer are cut into twice as many pieces in all
_BY_QUERY = Q, MASK, OUT  # the buffers that have a row for each query

Planned = tuple[list[Launch], list[str]]  # with notes for `explain`


class AttentionProblem(NamedTuple):
    target: Target
    axes: Sequence[Axis]  # the last is of the query heads that share their keys
    matrices: Sequence[Strides]  # for each buffer
    queries: int
    keys: int
    width: int
    value_width: int
    has_mask: bool
    has_lengths: bool
    is_causal: bool
    edges: Edges

    @property
    def level(self) -> Level:
        return self.target.level

    @property
    def heads(self) -> int:
        return math.prod(axis.length for axis in self.axes)

    @property
    def lanes(self) -> int:
        return self.level.vector_bytes // 4

    @property
    def most_rows(self) -> int:
        return 6 if self.level.evex else 2

    @property
    def has_few_queries(self) -> bool:
        return self.queries <= self.most_rows

    def cycles(self, rows: int, streamed_bytes: int = 0) -> float:
        """For so many rows of one head, with the bytes of each element that memory must deliver."""
        elements = max(self.keys, 1) * (self.width + self.value_width + 16)
        return self.target.cycles(elements * rows / self.lanes / _BUSY) + self.target.cycles(
            far_bytes=elements * streamed_bytes
        )


class _Tasks:
    """The kernel's key, and the records that give it all that the key leaves out."""

    def __init__(self, problem: AttentionProblem, rows: int, block: int = _BLOCK) -> None:
        self._problem, self._rows, self._variables = problem, rows, list[int]()
        self._buffers = len(problem.axes[0].strides)
        q, k, v, mask, out = (self._matrix(problem.matrices[each]) for each in (Q, K, V, MASK, OUT))
        self.spec = AttentionSpec(
            problem.level,
            len(problem.axes),
            q,
            k,
            v,
            mask if problem.has_mask else None,
            out,
            problem.width,
            problem.value_width,
            problem.has_lengths,
            problem.is_causal,
            problem.edges,
            block,
        )
        self.sides = [*(axis.length for axis in problem.axes), ceil_div(problem.queries, rows)]

    def _matrix(self, known: Strides) -> Matrix:
        return Matrix(known.type, *(self._number(stride, known.type) for stride in known[1:]))

    def _number(self, stride: int, element: Type) -> Number:
        if stride in (0, element.size):
            return stride
        self._variables.append(stride)
        word = AttentionTask.STRIDES + len(self._variables) - 1
        return own_word(self._buffers, len(self._problem.axes), word)

    def record(self, box: Box, pieces: int = 1, first_piece: int = 0, piece_step: int = 1) -> list[int]:
        problem, origin = self._problem, [0] * self._buffers
        first = (queries := scaled(box[-1], self._rows, problem.queries)).start
        for buffer in _BY_QUERY:
            origin[buffer] = first * problem.matrices[buffer].row_stride
        own = count_of(queries), problem.keys, problem.queries - 1 - first, pieces, first_piece, piece_step
        return task_record(origin, problem.axes, box[:-1], *own, *self._variables)

    def shares(self, threads: int, cycles: float, pieces: int = 1) -> Shares:
        """With each head's keys on one thread. `cycles` are those of one block of queries."""
        boxes = partition(self.sides, threads, lambda box: math.prod(box) * cycles)
        return [
            [task for box in own for task in unless_empty(self.record(box, pieces), *box)] for own in boxes
        ]

    def shares_of_pieces(self, threads: int, pieces: int) -> Shares:
        """Deals every head's first piece round the threads, then every head's second, and so on.

        So they share the work evenly, however few of the pieces turn out to exist.
        """
        heads = list(itertools.product(*([range(at, at + 1) for at in range(side)] for side in self.sides)))
        period, shares = threads // math.gcd(threads, len(heads)), [list[list[int]]() for _ in range(threads)]
        for turn, (first, head) in enumerate(itertools.product(range(min(period, pieces)), heads)):
            shares[turn % threads].append(self.record(head, pieces, first, period))
        return shares


def plan_many(problem: AttentionProblem, threads: int, buffers: Sequence[str], unit: DotUnit) -> Planned:
    vectors, is_paired = 4 if problem.level.evex else 2, unit.b_type is not F32
    if is_paired:  # whose blocks all have one width
        vectors = _vectors(problem.queries, problem.lanes, vectors)
    rows, block = vectors * problem.lanes, 2 * unit.run * unit.depth or _BLOCK  # narrow sums want whole runs
    tasks, cycles = _Tasks(problem, rows, block), problem.cycles(rows)
    kernel: KernelSpec = ManyQueriesKernel(tasks.spec, vectors, copies := _copies(problem))
    notes = [f"lanes: a query to each; blocks of {rows} queries and {block} keys", f"unit: {unit}"]
    if copies and not is_paired:
        notes.append("keys and values: copied side by side as float32, a head at a time")
    if is_paired:
        kernel = PairedKernel(tasks.spec, vectors, unit)
        notes[-1] += f"; the softmax's weights are rounded to {unit.b_type.numpy_name}"
    return [
        Launch(kernel, tasks.shares(threads, cycles), buffers[:PIECES], math.prod(tasks.sides) * cycles)
    ], notes


def _copies(problem: AttentionProblem) -> bool:
    pairs = (problem.matrices[K], problem.width), (problem.matrices[V], problem.value_width)
    widest = Attention.pitch(max(problem.width, problem.value_width))
    is_plain = all(
        each.type is F32
        and min(abs(each.row_stride), abs(each.column_stride)) == 4
        and abs(each.row_stride) <= 4 * width
        for each, width in pairs
    )
    return not is_plain and widest <= _WIDEST_COPIED and problem.keys * widest <= MOST_COPIED_BYTES


def _vectors(queries: int, lanes: int, most: int) -> int:
    """For a block of queries: the count that wastes least, where a narrow tile leaves the units idle."""

    def cost(count: int) -> int:
        """In tenths, as a float would leave no guard on a size."""
        return ceil_div(queries, count * lanes) * max(10 * count + 3, 16)

    return min(range(most, 0, -1), key=cost)


def plan_few(problem: AttentionProblem, threads: int, buffers: Sequence[str], shared_bytes: int) -> Planned:
    """The last of the buffers is the shared one."""
    most = _most_pieces(problem, shared_bytes)
    pieces, rows = piece_count(problem.width + problem.value_width, problem.keys, most), problem.queries
    if problem.queries == 1:
        problem, rows = _with_heads_as_rows(problem, max(problem.heads * pieces // threads, 1))
    if most > 1:
        records = most * rows * row_bytes(problem.value_width)  # of each head, in the shared buffer
        problem = problem._replace(axes=with_contiguous_buffer(problem.axes, records))
    tasks, cycles = _Tasks(problem, rows), problem.cycles(rows, problem.matrices[K].type.size)
    few, heads = FewQueriesKernel(tasks.spec, rows, problem.queries > 1), math.prod(tasks.sides)
    notes = [f"lanes: along the width; each key and value is read once for {rows} rows"]
    if most == 1:
        return [Launch(few, tasks.shares(threads, cycles), buffers[:PIECES], heads * cycles)], notes
    kernel = PiecesKernel(few)
    if pieces == 1:  # still this kernel, so that more keys need no new one
        return [Launch(kernel, tasks.shares(threads, cycles), buffers, heads * cycles)], notes
    notes.append(
        f"keys: in {'up to ' * problem.has_lengths}{pieces} pieces of at least "
        f"{least_piece(problem.width + problem.value_width)}, which threads share, and a second launch merges"
    )
    shares = tasks.shares_of_pieces(min(threads, heads * pieces), pieces)
    merge = tasks.record(tuple(map(range, tasks.sides)), pieces, piece_step=MERGE)
    return [Launch(kernel, shares, buffers, heads * cycles), Launch(kernel, [[merge]], buffers)], notes


def _most_pieces(problem: AttentionProblem, shared_bytes: int) -> int:
    """A power of two, which depends on neither the threads nor the keys."""
    if problem.heads >= _MANY_HEADS:
        return 1
    room = shared_bytes // (problem.heads * problem.queries * row_bytes(problem.value_width))
    return 1 << max(min(2 * ceil_div(2 * _MANY_HEADS, problem.heads) - 1, room), 1).bit_length() - 1


def _with_heads_as_rows(problem: AttentionProblem, most: int) -> tuple[AttentionProblem, int]:
    """With one query, some heads of a group take the place of the queries. Returns how many, too."""
    *axes, (group, within) = problem.axes
    rows = max(count for count in range(1, min(problem.most_rows, most) + 1) if group % count == 0)
    axes.append(Axis(group // rows, tuple(rows * stride for stride in within)))
    matrices = [
        each._replace(row_stride=within[buffer]) if buffer in _BY_QUERY else each
        for buffer, each in enumerate(problem.matrices)
    ]
    return problem._replace(axes=axes, matrices=matrices), rows
