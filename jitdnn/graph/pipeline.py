"""The passes, in order: from a graph to its steps."""

from collections.abc import Collection

from .nodes import Graph
from .passes.affine import fold_affine_steps
from .passes.constants import fold_constants
from .passes.contraction import contract_products
from .passes.dead_code import drop_dead_code
from .passes.epilogues import fuse_epilogues
from .passes.fusion import fuse
from .passes.idioms import replace_idioms
from .passes.layouts import choose_layouts
from .passes.ownership import settle_ownership
from .passes.padding import fold_padding
from .passes.placement import write_in_place
from .passes.reductions import reshape_reductions
from .passes.siblings import merge_siblings
from .passes.subexpressions import share_subexpressions
from .steps import Step

_ON_THE_GRAPH = (
    ("dead_code", drop_dead_code),
    ("constants", fold_constants),
    ("subexpressions", share_subexpressions),
    ("idioms", replace_idioms),
    ("constants", fold_constants),
    ("dead_code", drop_dead_code),
    ("padding", fold_padding),
    ("affine", fold_affine_steps),
    ("siblings", merge_siblings),
    ("layouts", choose_layouts),
    ("dead_code", drop_dead_code),
    ("contraction", contract_products),
    ("reductions", reshape_reductions),
    ("dead_code", drop_dead_code),
)
OPTIONAL = (*dict(_ON_THE_GRAPH), "fusion", "epilogues", "placement", "arena")  # the tests turn each off


def steps_of(graph: Graph, skipped: Collection[str] = ()) -> list[Step]:
    for name, rewrite in _ON_THE_GRAPH:
        if name not in skipped:
            rewrite(graph)
    settle_ownership(graph)
    steps = fuse(graph, "fusion" not in skipped)
    for name, merge in (("epilogues", fuse_epilogues), ("placement", write_in_place)):
        steps = steps if name in skipped else merge(graph, steps)
    return steps
