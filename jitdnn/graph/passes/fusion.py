"""Fusion: which nodes are computed inside which loops, and which get memory.

It goes backwards, so all of a node's readers have their loops already. Then the node is

    computed inside those loops, if that repeats little work and no write comes between; or else
    one more result of the first of them, if that visits each of its elements once; or else
    the root of a loop of its own.

A reduction joins a loop by making some of its axes the row: those along which the total is repeated, or new
ones. The kernel then makes one pass over each row for each round of reductions, while it is in the cache.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from functools import lru_cache

from ...kernels.expr.functions import FUNCTIONS
from ...kernels.expr.node import Expr, walk
from ...kernels.symbolic import typical
from ...ops.op import Shape
from ...ops.pooling import PoolOp
from ...ops.product import ProductOp
from ...ops.resize import ResizeOp
from ..loops import Loop, trimmed
from ..nodes import Graph, Kind, Node
from ..steps import Step
from ..views import View, through
from .reductions import MOST_UNROLLED

_FUSIBLE = (Kind.MAP, Kind.REDUCE, Kind.GATHER)
_MOST_MEMBERS, _MOST_READS = 160, 48  # of a loop, which bound its code and the time to write it
_MOST_COPIES = 9  # of a node: a 3 x 3 stencil's

# In operations on one element
_COSTS = {"div": 12, "sqrt": 12, "floor_div": 20, "read": 0, "constant": 0, **dict.fromkeys(FUNCTIONS, 25)}
_GATHER_COST, _LAUNCH_COST = 8, 600
_NEAR_MEMORY_COST, _FAR_MEMORY_COST = 5, 20  # to store an element and load it again
_NEAR_ELEMENTS = 1 << 16
_LONG_ROW, _COSTLY = 32, 40

Use = tuple[Loop, View]  # the view has the loop's axes


@lru_cache(1024)
def _cost(root: Expr) -> int:
    return sum(_COSTS.get(node.op, 1) for node in walk([root]))


class _Fusion:
    def __init__(self, graph: Graph, fuses: bool) -> None:
        self._fuses = fuses
        self._uses: defaultdict[Node, dict[Use, None]] = defaultdict(dict)
        self._needed_at = {
            view.node: len(graph.nodes) for view in graph.results
        }  # in memory, by that position
        self._overwritten_at = graph.overwritten()
        self._epilogues: set[Node] = set()  # products, and the nodes that a product's epilogue could compute
        self._costs: dict[Node, float] = {}  # with those of the nodes that only it reads
        self._costs_after = Counter[Loop]()  # of each loop's members so far
        self._rows: dict[Node, Shape] = {}  # the lengths of the reduction that it is a function of
        readers = Counter([each for node in graph.nodes for each in {view.node for view in node.operands}])
        for node in graph.nodes:
            self._look_back(node, readers)

    def _look_back(self, node: Node, readers: Counter[Node]) -> None:
        if node.kind is Kind.REDUCE:
            self._rows[node], self._costs[node] = node.operands[0].shape[len(node.shape) :], math.inf
        elif node.kind is Kind.GATHER:
            self._costs[node] = _GATHER_COST
        elif isinstance(node.detail, ProductOp):
            self._epilogues.add(node)
        elif node.kind is Kind.MAP:
            if any(
                view.node in self._epilogues and readers[view.node] == 1 and view.is_whole
                for view in node.operands
            ):
                self._epilogues.add(node)
            feeders = [view.node for view in node.operands if typical(view.node.size) >= typical(node.size)]
            peers = [each for each in feeders if typical(each.size) == typical(node.size)]
            own = (
                self._costs.get(each, 0)
                for each in feeders
                if readers[each] == 1 and each.kind is not Kind.REDUCE
            )
            self._costs[node] = _cost(node.detail) + max(len(node.operands) - 2, 0) + sum(own)
            if row := next(filter(None, map(self._rows.get, peers)), None):
                self._rows[node] = row

    def place(self, node: Node, position: int) -> Loop | Step | None:
        """Returns the step that this node starts, if any."""
        if node.kind in (Kind.CALL, Kind.CHECK):
            for view in node.operands:
                self._need(view.node, position)
            writes = (View.of(node),) if node.kind is Kind.CALL else ()
            sources = dict.fromkeys(filter(None, [node.source, *node.absorbed]))
            return Step(node.detail, node.operands, writes, tuple(sources), position)
        if node.kind is Kind.UPDATE:
            part, values, *offsets = node.operands
            loop = Loop(position, node, values, part._replace(node=node), part, *offsets)
            for view in (part, *offsets):
                self._need(view.node, position)
            self._use(loop, values)
            return loop
        if node.kind is Kind.SCAN:
            loop = Loop(position, node, node.operands[0], View.of(node))
            self._use(loop, node.operands[0])
            return loop
        # An epilogue computes for nothing what several steps read.
        is_free = node in self._epilogues and (
            node in self._needed_at or len({loop for loop, _ in self._uses[node]}) > 1
        )
        # `placement` will make a pool write this copy itself, in the order that it reads in.
        if node.is_copy and isinstance((source := node.operands[0]).node.detail, PoolOp | ResizeOp):
            is_free |= source.is_permuted_whole and source.size == node.size and not source.is_whole
        if node.kind not in _FUSIBLE or (not is_free and (self._inline(node) or self._join(node))):
            return None
        loop = Loop(position, node, own := View.of(node), own)
        self._admit(loop, own, list(node.operands))
        return loop

    def _need(self, node: Node, position: int) -> None:
        self._needed_at[node] = min(position, self._needed_at.get(node, position))

    def _use(self, loop: Loop, view: View) -> None:
        loop.reads.add(key := trimmed(view))
        self._uses[view.node][loop, key] = None

    def _admit(self, loop: Loop, view: View, operands: list[View]) -> None:
        """From now on, the loop computes this view of a node, from those."""
        node = view.node
        if node.kind is Kind.REDUCE:
            operands = [loop.take_row(view, operands[0])]
        loop.members[trimmed(view)], loop.widest = operands, max(loop.widest, node.type.size)
        self._costs_after[loop] += _cost(node.detail) if node.kind is Kind.MAP else 0
        loop.reads.discard(trimmed(view))
        for operand in operands:
            self._need(operand.node, loop.position) if node.kind is Kind.GATHER else self._use(loop, operand)

    # The three ways

    def _inline(self, node: Node) -> bool:
        uses = [(loop, loop.padded(view)) for loop, view in self._uses[node]]
        if (
            node in self._needed_at
            or not uses
            or len(uses) > (1 if node.kind is Kind.REDUCE else _MOST_COPIES)
        ):
            return False
        operands = [self._operands(loop, view) for loop, view in uses]
        if None in operands or not self._is_worth_repeating(node, uses):
            return False
        for (loop, view), own in zip(uses, operands, strict=True):
            self._admit(loop, view, own or [])
        return True

    def _join(self, node: Node) -> bool:
        uses = sorted(self._uses[node], key=lambda use: use[0].position)
        if not uses or (len(uses) > 1 and uses[1][0] is uses[0][0]):
            return False
        loop, view = uses[0][0], uses[0][0].padded(uses[0][1])
        is_in_time = self._needed_at.get(node, math.inf) > loop.position
        if (
            not (is_in_time and loop.is_open and loop.visits_once(view))
            or (own := self._operands(loop, view)) is None
        ):
            return False
        self._admit(loop, view, own)
        loop.results.insert(0, (view, view))
        return True

    # What they depend on

    def _operands(self, loop: Loop, view: View) -> list[View] | None:
        """The views that the loop would read in this one's place, if it can."""
        node = view.node
        is_full = len(loop.members) >= _MOST_MEMBERS or len(loop.reads) + len(node.operands) > _MOST_READS
        if not self._fuses or is_full or (operands := through(view, node.operands)) is None:
            return None
        if node.kind is Kind.MAP and loop.widest > node.type.size > 1 and self._costs[node] >= _COSTLY:
            return None  # beside wider values, it would fill only a part of each register
        if node.kind is Kind.REDUCE:
            # Along a long row, what follows the total gets a whole register for one element.
            is_last = (
                not (loop.row or loop.repeated_axes(view))
                and typical(math.prod(self._rows[node])) >= _LONG_ROW
            )
            is_wasteful = loop.widest > node.type.size or self._costs_after[loop] >= _COSTS["exp"]
            if loop.row_for(view, self._rows[node]) is None or (is_last and is_wasteful):
                return None
        for operand in operands:
            overwritten_at = self._overwritten_at.get(operand.node, math.inf)
            if overwritten_at < loop.position:
                return None
            if overwritten_at == loop.position and (node.kind is not Kind.MAP or not loop.may_read(operand)):
                return None
        return operands

    def _is_worth_repeating(self, node: Node, uses: list[Use]) -> bool:
        """It may claim a loop's row, or have a short axis written out, so as not to be repeated along it."""
        if not self._costs[node]:
            return True
        size = typical(node.size)
        memory = _NEAR_MEMORY_COST if size <= _NEAR_ELEMENTS else _FAR_MEMORY_COST
        affordable = size + (size * memory + _LAUNCH_COST) / max(self._costs[node], 1)
        rows = [loop.row_for(view, self._rows.get(node)) or loop.row for loop, view in uses]
        repeats = [
            [axis for axis in loop.repeated_axes(view) if axis not in row and axis not in loop.unrolled]
            for (loop, view), row in zip(uses, rows, strict=True)
        ]
        once = [math.prod([typical(length) for length, stride in view.axes if stride]) for _, view in uses]
        times = [
            math.prod([typical(view.shape[axis]) for axis in axes])
            for (_, view), axes in zip(uses, repeats, strict=True)
        ]
        if sum([count * each for count, each in zip(once, times, strict=True)]) > affordable:
            loop = uses[0][0]
            if (
                len(uses) > 1
                or times[0] > MOST_UNROLLED
                or loop.unrolled
                or not loop.is_open
                or once[0] > affordable
            ):
                return False
            loop.unrolled = tuple(repeats[0])
        for (loop, _), row in zip(uses, rows, strict=True):
            if row and max(row) < len(loop.shape):
                loop.row = row
        return True


def fuse(graph: Graph, fuses: bool = True) -> list[Step]:
    fusion = _Fusion(graph, fuses)
    started = [fusion.place(node, position) for position, node in reversed(list(enumerate(graph.nodes)))]
    return [each.as_step() if isinstance(each, Loop) else each for each in reversed(started) if each]
