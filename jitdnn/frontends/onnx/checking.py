"""Finds where a model's generated code first differs from the reference's numpy."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .network import Node
from .operators.common import is_integer
from .stages import Between, Flow, Values

# Of the result's norm, by the bytes of a float. Winograd's method sets that of float32.
_TOLERANCES = {2: 2e-2, 4: 1e-4, 8: 1e-10}
_FLIPPED_CODES = 0.01  # of a quantised tensor's, that rounding may move by one
_WHOLE_MODEL = 10  # times a node's tolerance


class Verdict(NamedTuple):
    nodes: int  # that agreed
    fault: str | None
    difference: float | None = None  # of the whole model's results, if each node agreed


def relative_error(ours: Any, theirs: Any) -> float:
    """The worst of their arrays'. It is infinite if they differ in shape, or in where they are finite."""
    if isinstance(ours, dict):
        return relative_error(np.array([*ours.values()]), np.array([*theirs.values()]))
    if isinstance(ours, list):
        return max(map(relative_error, ours, theirs), default=0) if len(ours) == len(theirs) else np.inf
    if ours is None or ours.dtype.kind in "OU" or ours.shape != theirs.shape:
        return 0 if np.array_equal(ours, theirs) else np.inf
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    is_finite = np.isfinite(theirs)
    if not np.array_equal(ours[~is_finite], theirs[~is_finite], equal_nan=True):
        return np.inf
    error, size = np.linalg.norm(ours[is_finite] - theirs[is_finite]), np.linalg.norm(theirs[is_finite])
    return float(np.nan_to_num(error / (size or 1), nan=np.inf, posinf=np.inf))


def _fault(ours: Any, theirs: Any, is_narrowed: bool, slack: float = 1) -> str | None:
    error, tolerance = relative_error(ours, theirs), _TOLERANCES[2 if is_narrowed else 4]
    if isinstance(ours, np.ndarray) and error < np.inf and not ours.dtype.hasobject:
        if is_integer(ours):
            steps = abs(ours.astype(np.float64) - theirs)
            is_rounding = ours.itemsize <= 2 and ours.dtype != bool and steps.max(initial=0) <= 1
            wrong = np.count_nonzero(ours != theirs)
            allowed = 1 + _FLIPPED_CODES * ours.size if is_rounding else 0
            return f"{wrong} of {ours.size} elements differ" if wrong > allowed else None
        tolerance = tolerance if is_narrowed else _TOLERANCES[ours.itemsize]
    return (
        f"a relative error of {error:.2g}, above {tolerance * slack:.2g}"
        if error > tolerance * slack
        else None
    )


def checked(
    ours: Flow,
    reference: Flow,
    arguments: Sequence[Any],
    is_narrowed: bool,
    nodes: Iterable[Node] | None = None,
) -> Verdict:
    """Each node runs alone at both levels, on the same operands, so that no error is carried on.

    Then the whole model runs, fused. It must agree too, unless it rounds floats to integers on the way.
    `nodes` may hand out those of `ours`, to follow the progress.
    """
    values, count, rounds = ours.start(arguments), 0, False
    for node, twin in zip(nodes or ours.nodes, reference.nodes, strict=True):
        if not node.outputs[0].is_data and not node.on_host:
            continue
        for each in ours.nodes if node.on_host else ():  # which reads shapes as arrays
            if not each.outputs[0].is_data and not set(each.outputs).isdisjoint(node.inputs):
                ours.alone(each).run(values)
        ours.alone(node).run(values)
        if not node.inputs:  # it draws a random key
            continue
        theirs = _as_the_reference_names(values, ours, reference)
        reference.alone(twin).run(theirs)
        for own, other in zip(node.outputs, twin.outputs, strict=True):
            if fault := _fault(values[own], theirs[other], is_narrowed):
                return Verdict(count, f"{node.label}: {fault}")
            rounds |= _is_rounded([values.get(each) for each in node.inputs], values[own])
        count += 1
    whole = ours.start(arguments)
    for step in ours.steps:
        if isinstance(step, Between) and not step.node.inputs:
            whole.update({each: values[each] for each in step.node.outputs})
        else:
            step.run(whole)
    pairs = [(whole[each], values[each]) for each in ours.outputs if each in values]
    faults = [fault for pair in pairs if not rounds and (fault := _fault(*pair, is_narrowed, _WHOLE_MODEL))]
    fault = f"the whole model, though each node agrees alone: {faults[0]}" if faults else None
    return Verdict(count, fault, max([relative_error(*pair) for pair in pairs], default=0))


def _is_rounded(operands: Sequence[Any], result: Any) -> bool:
    is_from_floats = any(isinstance(each, np.ndarray) and not is_integer(each) for each in operands)
    return is_from_floats and isinstance(result, np.ndarray) and result.dtype in (np.int8, np.uint8)


def _as_the_reference_names(values: Values, ours: Flow, reference: Flow) -> Values:
    own, other = (
        [*flow.inputs, *(each for node in flow.nodes for each in node.outputs)] for flow in (ours, reference)
    )
    return {None: None} | {
        twin: values[each] for each, twin in zip(own, other, strict=True) if each in values
    }
