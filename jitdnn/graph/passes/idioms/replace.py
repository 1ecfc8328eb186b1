"""The pass: it offers each node to the patterns, in order."""

from ...builder import Builder
from ...nodes import Graph, Kind
from .attention import Attentions
from .gelu import Gelus
from .rows import normalised_rows
from .terms import Terms


def replace_idioms(graph: Graph) -> None:
    """A pattern that fits adds nodes, of which the last has the node's values."""
    terms, nodes, graph.nodes = Terms(graph), graph.nodes, []
    patterns = Attentions().replace, normalised_rows, Gelus().replace
    for node in nodes:
        if node.kind is Kind.UPDATE:
            terms.overwritten.add(node.operands[0].node)
        elif node.kind in (Kind.CALL, Kind.MAP, Kind.REDUCE):
            builder = Builder(Graph(), lambda: node.source)  # noqa: B023
            if any(pattern(terms, builder, node) for pattern in patterns):
                node.become(builder.graph.nodes.pop())
                graph.nodes += builder.graph.nodes
        graph.nodes.append(node)
