"""The graph as formulas to match. A term is an `Expr` whose reads are keyed by views, and opens on demand."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ....isa.types import BF16, F16, F32, F64
from ....kernels.expr.node import Expr, read, substitute, walk
from ....reference.expr import evaluate
from ...nodes import Graph, Kind, Node
from ...sizes import is_symbolic
from ...views import View, through
from ..constants import values_of

HALVES = F16, BF16

_MOST_STEPS = 48


def term_of(view: View) -> Expr:
    return read(view, view.type)


def view_of(term: Expr) -> View | None:
    """None if it is only a part of a node's expression."""
    view: View | None = term.value if term.op == "read" else None
    return view


def is_widening(term: Expr) -> bool:
    return term.op == "convert" and term.type is F32 and term.operands[0].type in HALVES


def is_narrowing(term: Expr) -> bool:
    return term.op == "convert" and term.type in HALVES and term.operands[0].type is F32


def is_scalar(term: Expr) -> bool:
    return term.op == "constant" or (term.op == "read" and not any(term.value.strides))


def constant_values(view: View) -> Any:
    """None unless they are the same in every call."""
    is_known = view.node.kind is Kind.CONSTANT and not is_symbolic((*view.shape, *view.strides, view.offset))
    return values_of(view) if is_known else None


def number(term: Expr) -> float | None:
    """Its value, if that is one known float."""
    if term.type not in (F32, F64, *HALVES):
        return None
    if term.op == "constant":
        return float(evaluate([term], {}))
    view = view_of(term)
    value = (
        constant_values(view.with_axes(()))
        if view and view.node.kind is Kind.CONSTANT and is_scalar(term)
        else None
    )
    return None if value is None else float(value)


class Terms:
    def __init__(self, graph: Graph) -> None:
        self.overwritten = set[Node]()  # by now, so nothing that is added may read them
        self.readers = defaultdict[Node, list[Node | None]](list)  # None stands for a result
        for node in graph.nodes:
            for view in node.operands:
                self.readers[view.node].append(node)
        for view in graph.results:
            self.readers[view.node].append(None)

    def inputs(self, node: Node) -> tuple[View, ...]:
        """Empty if they are gone."""
        return node.operands if self.overwritten.isdisjoint([each.node for each in node.operands]) else ()

    def expanded(self, term: Expr) -> Expr:
        """The expression of the elementwise node that it reads, if strides can reach that node's operands."""
        view = view_of(term)
        if not view or view.node.kind is not Kind.MAP or self.inputs(view.node) != view.node.operands:
            return term
        if (views := through(view, view.node.operands)) is None:
            return term
        reads = {each: term_of(views[each.value]) for each in walk([view.node.detail]) if each.op == "read"}
        return substitute([view.node.detail], reads)[0]

    def plain(self, term: Expr) -> Expr:
        """The first that has these values: it looks through copies, and floats that are widened."""
        while (view := view_of(term)) and view.node.kind is Kind.MAP:
            root = view.node.detail
            if not (root.op == "read" or is_widening(root)) or (inner := self.expanded(term)) is term:
                break
            term = inner.operands[0] if is_widening(inner) else inner
        return term

    def opened(self, term: Expr) -> Expr:
        return self.expanded(self.plain(term))

    def operands(self, term: Expr, op: str) -> list[Expr]:
        """Empty unless that is its last operation."""
        view = view_of(term := self.plain(term))
        if (view.node.detail.op if view and view.node.kind is Kind.MAP else term.op) != op:
            return []
        return [self.plain(each) for each in self.expanded(term).operands]

    def reduced(self, term: Expr, op: str) -> View | None:
        """What it is the total of, with the term's own axes, if it is repeated along those that it sums."""
        view = view_of(self.plain(term))
        if (
            not view
            or view.node.kind is not Kind.REDUCE
            or view.node.detail != op
            or not self.inputs(view.node)
        ):
            return None
        if not (found := through(view, view.node.operands)):
            return None
        axes, row = found[0].axes[: len(view.shape)], found[0].axes[len(view.shape) :]
        for axis in reversed(range(len(axes))):
            if row and not view.strides[axis] and axes[axis][0] == row[-1][0]:
                axes[axis] = row.pop()
        return None if row else found[0].with_axes(axes)

    def serves_only(self, first: Node, last: Node) -> bool:
        """Whether all that is made from the one goes into the other, by way of a few steps."""
        pending, seen = [first], {last}
        while pending and len(seen) < _MOST_STEPS:
            for reader in self.readers[pending.pop()]:
                if reader is None or reader.kind in (Kind.UPDATE, Kind.CHECK):
                    return False
                if reader not in seen:
                    seen.add(reader)
                    pending.append(reader)
        return not pending
