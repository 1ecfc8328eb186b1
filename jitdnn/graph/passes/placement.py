"""Drops a copy by making the step that computes its source write straight into its target.

So attention writes its heads side by side, and a pool or a skip connection goes into its concatenation.
"""

from __future__ import annotations

from collections import Counter, defaultdict

from ...ops.fused import FusedOp
from ..nodes import Graph, Kind, Node
from ..steps import Step
from ..views import View, as_its_node_sees, through


def _is_copy(step: Step) -> bool:
    op = step.op
    if (
        not isinstance(op, FusedOp)
        or op.indirect
        or op.positions
        or not len(step.reads) == len(step.writes) == 1
    ):
        return False
    return (
        op.results[0].op == "read" and op.results[0].value == 0 and step.reads[0].type is step.writes[0].type
    )


def _redirected(step: Step, source: Node, target: View) -> Step | None:
    if isinstance(step.op, FusedOp) and (step.op.indirect or step.op.shifted):  # they hold distances
        return None
    found = [through(view, [target]) if view.node is source else [view] for view in step.reads + step.writes]
    views = tuple([each[0] for each in found if each])
    count = len(step.reads)
    return step._replace(reads=views[:count], writes=views[count:]) if all(found) else None


def write_in_place(graph: Graph, given: list[Step]) -> list[Step]:
    memories, steps = graph.memories(), dict(enumerate(given))
    users, written = defaultdict[Node, dict[int, None]](dict), Counter[Node]()
    for number, step in steps.items():
        for view in step.reads + step.writes:
            users[view.node][number] = None
        for view in step.writes:
            written[memories[view.node]] += view.size
    fixed = {*graph.overwritten(), *[view.node for view in graph.results]}
    for number in range(len(given)):
        if not _is_copy(copy := steps[number]):
            continue
        source, memory = copy.reads[0].node, memories[copy.writes[0].node]
        # If each element is written just once, that may as well happen sooner.
        is_free = memory.kind is not Kind.INPUT and written[memory] == memory.size
        is_movable = source.kind in (Kind.CALL, Kind.MAP) and source not in fixed
        if not (is_free and is_movable and (seen := as_its_node_sees(copy.writes, copy.reads[0]))):
            continue
        others = [each for each in users[source] if each != number and each in steps]
        moved = {each: new for each in others if (new := _redirected(steps[each], source, seen[0]))}
        if len(moved) == len(others) and (len(others) == 1 or seen[0].rows_are_dense):
            steps.update(moved)
            users[seen[0].node].update(dict.fromkeys(others))
            del steps[number]
    return list(steps.values())
