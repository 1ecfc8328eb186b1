"""Turns a * b + c into one fused multiply-add.

It is settled here, and not in each kernel, so that a node has the same bits wherever it is computed.
`x == x.max()` rests on that.
"""

from collections import Counter

from ...isa.types import F32, F64
from ...kernels.expr.node import fma, read, substitute
from ..nodes import Graph, Kind, Node
from ..views import View


def _is(node: Node, *ops: str) -> bool:
    return node.kind is Kind.MAP and node.detail.op in ops and node.type in (F32, F64)


def _contract(node: Node, side: int, product: Node) -> None:
    number = node.detail.operands[side].value
    kept = [view for index, view in enumerate(node.operands) if index != number]
    operands = list(dict.fromkeys([*product.operands, *kept]))
    (a, b), (c,) = (
        substitute(
            roots,
            {
                read(index, view.type): read(operands.index(view), view.type)
                for index, view in enumerate(owner.operands)
                if view in operands
            },
        )
        for roots, owner in ((product.detail.operands, product), ([node.detail.operands[1 - side]], node))
    )
    if node.detail.op == "sub":
        a, c = (-a, c) if side else (a, -c)
    node.operands, node.detail = tuple(operands), fma(a, b, c)


def contract_products(graph: Graph) -> None:
    uses = Counter([view.node for node in graph.nodes for view in node.operands])
    uses.update([view.node for view in graph.results])
    products: set[Node] = set()  # since the last write, which might change their operands
    for node in graph.nodes:
        if node.kind is Kind.UPDATE:
            products.clear()
        elif _is(node, "mul") and uses[node] == 1:
            products.add(node)
        elif _is(node, "add", "sub") and all(not term.operands for term in node.detail.operands):
            for side, term in enumerate(node.detail.operands):
                view = node.operands[term.value] if term.op == "read" else None
                is_alone = node.detail.operands[0] is not node.detail.operands[1]
                if view and is_alone and view.node in products and view == View.of(view.node):
                    _contract(node, side, view.node)
                    break
