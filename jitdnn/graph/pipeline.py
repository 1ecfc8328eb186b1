"""The passes, in order: from a graph to its steps."""

from collections.abc import Collection

from .nodes import Graph
from .passes.constants import fold_constants
from .passes.contraction import contract_products
from .passes.dead_code import drop_dead_code
from .passes.epilogues import fuse_epilogues
from .passes.fusion import fuse
from .passes.idioms import replace_idioms
from .passes.ownership import settle_ownership
from .passes.reductions import reshape_reductions
from .passes.subexpressions import share_subexpressions
from .steps import Step

_ON_THE_GRAPH = (
    ("dead_code", drop_dead_code),
    ("constants", fold_constants),
    ("subexpressions", share_subexpressions),
    ("idioms", replace_idioms),
    ("dead_code", drop_dead_code),
    ("contraction", contract_products),
    ("reductions", reshape_reductions),
    ("dead_code", drop_dead_code),
)
OPTIONAL = (*dict(_ON_THE_GRAPH), "fusion", "epilogues", "arena")  # the tests turn each off


def steps_of(graph: Graph, skipped: Collection[str] = ()) -> list[Step]:
    for name, rewrite in _ON_THE_GRAPH:
        if name not in skipped:
            rewrite(graph)
    settle_ownership(graph)
    steps = fuse(graph, "fusion" not in skipped)
    return steps if "epilogues" in skipped else fuse_epilogues(graph, steps)
