"""Adds the copies that let every write happen in place, and every result be computed where it belongs."""

from ..builder import Builder
from ..nodes import Graph, Kind, Node
from ..views import View


def settle_ownership(graph: Graph) -> None:
    nodes, graph.nodes = graph.nodes, []
    last_reader = {view.node: node for node in nodes for view in node.operands}
    results = {view.node for view in graph.results}
    for node in nodes:
        if node.kind is Kind.UPDATE:
            part, *others = node.operands
            if part.node.kind is Kind.CONSTANT or part.node in results or last_reader[part.node] is not node:
                copy = Builder(graph, lambda: node.source).copy(View.of(part.node))  # noqa: B023
                node.operands = part._replace(node=copy.node), *others
        graph.nodes.append(node)

    memories, taken = graph.memories(), set[Node]()
    for index, view in enumerate(graph.results):
        is_computed = memories[view.node].kind not in (Kind.INPUT, Kind.CONSTANT)
        if not (view.is_whole and is_computed) or view.node in taken:
            graph.results[index] = view = Builder(graph, lambda: view.node.source).copy(view)  # noqa: B023
        taken.add(view.node)
