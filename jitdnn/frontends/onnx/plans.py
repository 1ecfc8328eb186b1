"""What `jitdnn.plan` gives for a model: the plans of its native calls, one after another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...graph.inspection import ProgramPlan
from ...isa.levels import REFERENCE
from ...ops.op import Lowering
from ...ops.plan import Plan
from .stages import Flow, Stage


class ModelPlan(Plan):
    """A model that takes several native calls, with what Python does between them."""

    __module__ = "jitdnn"

    def __init__(self, parts: Sequence[ProgramPlan | str]) -> None:
        self._parts, self._plans = parts, [each for each in parts if isinstance(each, Plan)]
        launches = [launch for plan in self._plans for launch in plan._launches]
        super().__init__(self._plans[0]._level if self._plans else REFERENCE, Lowering(launches, list), ())

    @property
    def threads(self) -> int:
        return max([plan.threads for plan in self._plans], default=1)

    def _each(self, describe: Callable[[ProgramPlan], str]) -> str:
        return "\n\n".join(
            f"in Python: {each}" if isinstance(each, str) else describe(each) for each in self._parts
        )

    def explain(self) -> str:
        return self._each(ProgramPlan.explain)

    def profile(self) -> str:
        """Each native call's steps, with their times and limits."""
        return self._each(ProgramPlan.profile)


def plan_of(flow: Flow, arguments: Sequence[Any]) -> Plan:
    """All but the last step must run, since what follows depends on their results."""
    values, parts = flow.start(arguments), list[ProgramPlan | str]()
    for step in flow.steps:
        parts.append(step.call._plan(*step.arguments(values)) if isinstance(step, Stage) else step.node.label)
        if step is not flow.steps[-1]:
            step.run(values)
    return parts[0] if len(parts) == 1 and isinstance(parts[0], Plan) else ModelPlan(parts)
