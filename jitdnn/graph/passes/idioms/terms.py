"""The graph as formulas to match. A term is an `Expr` whose reads are keyed by views, and opens on demand."""

from __future__ import annotations

from ....isa.types import BF16, F16, F32, F64
from ....kernels.expr.node import Expr, read, substitute, walk
from ....reference.expr import evaluate
from ...nodes import Graph, Kind, Node
from ...views import View, through
from ..constants import is_known, values_of

HALVES = F16, BF16

_MOST_STEPS = 48


def term_of(view: View) -> Expr:
    return read(view, view.type)


def view_of(term: Expr) -> View | None:
    """None if it is only a part of a node's expression."""
    view: View | None = term.value if term.op == "read" else None
    return view


def unbroadcast(view: View) -> View:
    """With one element along each axis that only repeats it."""
    return view.with_axes([(length if stride else 1, stride) for length, stride in view.axes])


def is_widening(term: Expr) -> bool:
    return term.op == "convert" and term.type is F32 and term.operands[0].type in HALVES


def is_narrowing(term: Expr) -> bool:
    return term.op == "convert" and term.type in HALVES and term.operands[0].type is F32


def is_scalar(term: Expr) -> bool:
    return term.op == "constant" or (term.op == "read" and not any(term.value.strides))


def number(term: Expr) -> float | None:
    """Its value, if that is one known float."""
    if term.type not in (F32, F64, *HALVES):
        return None
    if term.op == "constant":
        return float(evaluate([term], {}))
    if not is_scalar(term) or not is_known(element := term.value.with_axes(())):
        return None
    return float(values_of(element))


class Terms:
    def __init__(self, graph: Graph) -> None:
        self.overwritten = set[Node]()  # by now, so nothing that is added may read them
        self.readers = graph.readers()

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

    def between(self, first: Node, last: Node) -> list[Node]:
        """The first and all that is made from it, if that goes into the last alone, and in a few steps."""
        found = [first]
        for node in found:
            for reader in self.readers[node]:
                if reader is None or reader.kind in (Kind.UPDATE, Kind.CHECK) or len(found) > _MOST_STEPS:
                    return []
                found += [] if reader is last or reader in found else [reader]
        return found
