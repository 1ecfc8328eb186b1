"""Constant folding. It also gives a view of weights a constant of its own, which a product can pack."""

from collections.abc import Callable, Hashable
from weakref import WeakValueDictionary

import numpy as np

from ...kernels.expr.node import walk
from ...ops.product import ProductOp
from ...ops.run import Constant
from ...reference.cast import Array
from ...reference.expr import evaluate
from ..builder import Builder
from ..nodes import Graph, Kind, Node
from ..views import View

# Programs for other shapes find the same constant here, with its packed copies, while any of them lives.
_derived: WeakValueDictionary[Hashable, Constant] = WeakValueDictionary()


def values_of(view: View) -> Array:
    plain, (_, shape, strides) = view.node.detail.plain(), view.layout
    return np.ndarray(shape, plain.dtype, plain, view.offset * plain.itemsize, strides)


def _derive(how: Hashable, views: tuple[View, ...], compute: Callable[[], Array]) -> Constant:
    key = how, *[(view.node.detail, *view[1:]) for view in views]
    return _derived.get(key) or _derived.setdefault(key, Constant(compute()))


def _fold(node: Node) -> None:
    def compute() -> Array:
        values = evaluate(walk([node.detail]), dict(enumerate(map(values_of, node.operands))))
        return np.broadcast_to(values, node.shape)

    node.become(
        Node(Kind.CONSTANT, node.type, node.shape, detail=_derive(node.detail, node.operands, compute))
    )


def _packable(view: View, builder: Builder) -> View:
    is_a_part = view.node.kind is Kind.CONSTANT and view != View.of(view.node)
    if not is_a_part or not 0 < view.size <= view.node.size:
        return view
    return builder.constant(_derive("view", (view,), lambda: values_of(view)))


def fold_constants(graph: Graph) -> None:
    nodes, graph.nodes = graph.nodes, []
    builder = Builder(graph)
    for node in nodes:
        sources = [view.node for view in node.operands]
        if node.kind is Kind.MAP and all(each.kind is Kind.CONSTANT for each in sources):
            if node.size <= max([each.size for each in sources], default=0):  # a broadcast stays small
                _fold(node)
        elif node.kind is Kind.CALL and isinstance(node.detail, ProductOp) and len(node.detail.operands) == 2:
            data, weights, *others = node.operands
            node.operands = data, _packable(weights, builder), *others
        graph.nodes.append(node)
