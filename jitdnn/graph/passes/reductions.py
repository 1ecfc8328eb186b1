"""Reshapes the reductions that would leave lanes, caches or threads idle.

    a few terms            written out, so that the lanes can lie along another axis
    down long columns      in bands of rows that fit in L1, and then over the bands
    along a few long rows  in pieces, which threads can share, and then over the pieces

The cuts depend on shapes alone, so the order of a sum does not depend on the threads.
"""

import itertools
import math
from functools import partial, reduce

from ...isa.types import F32, F64
from ...kernels.expr.node import apply
from ...kernels.symbolic import is_symbolic, typical
from ..builder import Builder
from ..nodes import Graph, Kind, Node
from ..views import View

MOST_UNROLLED = 4

_BAND_BYTES, _LEAST_BAND = 24 << 10, 16  # rows: more than a prefetcher follows would not help
_LEAST_BANDED_BYTES = 256 << 10
_PIECE, _FEW_ROWS = 1 << 14, 32
_LANES = 16


def _written_out(builder: Builder, node: Node) -> View:
    (terms,), rank = node.operands, len(node.shape)
    corners = itertools.product(*map(range, terms.shape[rank:]))
    parts = [reduce(lambda view, index: view.at(rank, index), corner, terms) for corner in corners]
    return builder.map(lambda *values: reduce(partial(apply, node.detail), values), *parts)


def _cut(terms: View, rank: int, axis: int) -> tuple[int, int] | None:
    """How long a piece of that axis is, and how many pieces lie side by side to fill the lanes."""
    rows, length, size = math.prod(terms.shape[:rank]), math.prod(terms.shape[rank:]), terms.type.size
    finest = min(abs(stride) or math.inf for stride in terms.strides[rank:])
    if not any(0 < abs(stride) < finest for stride in terms.strides[:rank]):
        return (
            (max(1, _PIECE * terms.shape[axis] // length), 1)
            if rows < _FEW_ROWS and length > 4 * _PIECE
            else None
        )
    side_by_side = _LANES if rows < _LANES else 1
    band = max(_BAND_BYTES // (max(abs(terms.strides[axis]), 1) * size * side_by_side), _LEAST_BAND)
    is_large = terms.size * size >= _LEAST_BANDED_BYTES or side_by_side > 1
    return (band, side_by_side) if is_large and terms.shape[axis] >= 2 * band * side_by_side else None


def _in_stages(builder: Builder, op: str, terms: View, rank: int) -> View | None:
    usual = terms.with_axes([(typical(length), typical(stride)) for length, stride in terms.axes])
    axis = max(range(rank, len(terms.shape)), key=lambda each: abs(usual.strides[each]))
    if not (cut := _cut(usual, rank, axis)):
        return None
    (piece, side_by_side), axes = cut, terms.axes
    length, stride = axes.pop(axis)
    outer, others, group = axes[:rank], axes[rank:], piece * side_by_side
    groups, rest = divmod(length, group)

    def totals(pieces: list[tuple[int, int]], row: tuple[int, int], start: int) -> View:
        part = terms.with_axes([*pieces, *outer, row, *others], start * stride)
        summed = builder.reduce(op, part, range(len(pieces) + rank, len(part.shape)))
        return builder.reshape(summed, (math.prod(count for count, _ in pieces), *terms.shape[:rank]))

    parts = [totals([(groups, group * stride), (side_by_side, stride)], (piece, side_by_side * stride), 0)]
    parts += [totals([], (rest, stride), groups * group)] if rest else []
    pieces = builder.concatenate(parts, 0) if rest else parts[0]
    if op == "add" and terms.type is F32:  # they are few, so the precision costs nothing
        pieces = builder.convert(pieces, F64)
    return builder.convert(builder.reduce(op, pieces, [0]), terms.type)


def reshape_reductions(graph: Graph) -> None:
    pending, graph.nodes = graph.nodes[::-1], []
    while pending:
        node, other = pending.pop(), None
        builder = Builder(Graph(), lambda: node.source)  # noqa: B023
        row = node.operands[0].shape[len(node.shape) :] if node.kind is Kind.REDUCE else ()
        if row and not is_symbolic(row) and math.prod(row) <= MOST_UNROLLED:
            other = _written_out(builder, node)
        elif node.kind is Kind.REDUCE:
            other = _in_stages(builder, node.detail, node.operands[0], len(node.shape))
        if other:
            node.become(builder.graph.nodes.pop())
            pending += node, *reversed(builder.graph.nodes)
        else:
            graph.nodes.append(node)
