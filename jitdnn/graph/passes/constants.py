"""Constant folding. It also gives a view of weights a constant of its own, which a product can pack."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from weakref import WeakValueDictionary

import numpy as np

from ...kernels.expr.node import Expr, walk
from ...kernels.symbolic import is_symbolic
from ...ops.op import Layout, Shape
from ...ops.product import ProductOp
from ...ops.run import Constant
from ...reference.cast import Array
from ...reference.expr import evaluate
from ..builder import Builder
from ..nodes import Graph, Kind, Node
from ..views import View

_FEW_ELEMENTS, _MANY_ELEMENTS = 16, 1 << 16

# Programs for other shapes find the same constant here, with its packed copies, while any of them lives.
_derived: WeakValueDictionary[Hashable, Constant] = WeakValueDictionary()


def is_known(view: View) -> bool:
    """Whether it has the same values for every shape that the trace serves."""
    return view.node.kind is Kind.CONSTANT and not is_symbolic((*view.shape, *view.strides, view.offset))


def values_of(view: View) -> Array:
    plain, (_, shape, strides) = view.node.detail.plain(), view.layout
    return np.ndarray(shape, plain.dtype, plain, view.offset * plain.itemsize, strides)


def derived(how: Hashable, views: Sequence[View], make: Callable[[], Constant]) -> Constant:
    """Each trace makes its own numbers, so those are known by their values."""

    def identity(node: Node) -> Hashable:
        return (node.type, node.detail.plain().tobytes()) if node.size <= _FEW_ELEMENTS else node.detail

    key = how, *[(identity(view.node), *view[1:]) for view in views]
    return _derived.get(key) or _derived.setdefault(key, make())


def _evaluated(root: Expr, operands: Sequence[View], shape: Shape) -> Array:
    return np.broadcast_to(evaluate(walk([root]), dict(enumerate(map(values_of, operands)))), shape)


def _rearranged(view: View) -> Constant:
    """If it has all of its source, only one of the two need be held."""
    order = view.order
    parts = [(view.node.detail, lambda values: values.transpose(order))] if view.is_permuted_whole else []
    return Constant.made_by(Layout.contiguous(view.type, view.shape), partial(values_of, view), parts)


def _packable(view: View, builder: Builder) -> View:
    if not is_known(view) or view == View.of(view.node) or not 0 < view.size <= view.node.size:
        return view
    return builder.constant(derived("view", (view,), partial(_rearranged, view)))


def fold_constants(graph: Graph) -> None:
    nodes, graph.nodes = graph.nodes, []
    builder, large = Builder(graph), dict[Node, Callable[[], Array]]()
    for node in nodes:
        operands = node.operands
        if node.kind is Kind.MAP and all(map(is_known, operands)):
            if not node.shape or node.size <= max(
                [view.node.size for view in operands], default=0
            ):  # a broadcast stays small
                compute = partial(_evaluated, node.detail, operands, node.shape)
                if node.is_copy and node.size > _MANY_ELEMENTS:
                    values = derived("view", operands, partial(_rearranged, *operands))
                else:
                    values = derived(node.detail, operands, lambda: Constant(compute()))  # noqa: B023
                    large |= {node: compute} if node.size > _MANY_ELEMENTS else {}
                node.become(Node(Kind.CONSTANT, node.type, node.shape, detail=values))
                # Of the steps that decode a model's weights, only the last is kept.
                for step in large.keys() & {view.node for view in operands}:
                    step.detail.release(large.pop(step))
        elif node.kind is Kind.CALL and isinstance(node.detail, ProductOp) and len(node.detail.operands) == 2:
            data, weights, *others = operands
            node.operands = data, _packable(weights, builder), *others
        graph.nodes.append(node)
