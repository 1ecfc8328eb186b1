"""Computes equal nodes once."""

from collections.abc import Hashable

from ..nodes import Graph, Kind, Node
from ..views import View

_UNIQUE = (Kind.INPUT, Kind.EMPTY, Kind.UPDATE, Kind.CHECK)


def share_subexpressions(graph: Graph) -> None:
    first: dict[Hashable, Node] = {}
    twins: dict[Node, Node] = {}

    def shared(view: View) -> View:
        return view._replace(node=twins[view.node]) if view.node in twins else view

    for node in graph.nodes:
        node.operands = tuple(map(shared, node.operands))
        if node.kind not in _UNIQUE:
            key = node.kind, node.type, node.shape, node.operands, node.detail
            if first.setdefault(key, node) is not node:
                twins[node] = first[key]
    graph.nodes = [node for node in graph.nodes if node not in twins]
    graph.results = list(map(shared, graph.results))
