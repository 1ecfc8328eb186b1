"""Drops the nodes that lead to no result, no check and no write to an input."""

from ..nodes import Graph, Kind


def drop_dead_code(graph: Graph) -> None:
    live, memories = {view.node for view in graph.results}, graph.memories()
    for node in reversed(graph.nodes):
        if node in live or node.kind is Kind.CHECK or memories[node].kind is Kind.INPUT:
            live.add(node)
            live.update([view.node for view in node.operands])
    graph.nodes = [node for node in graph.nodes if node in live]
