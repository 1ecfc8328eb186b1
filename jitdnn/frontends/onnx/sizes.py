"""Shape arithmetic while tracing. It stays in numpy, so a program holds none of it.

A trace that serves many shapes has `Size`s in them. An int64 array that holds any is an array of objects.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...kernels.symbolic import is_symbolic
from ..numpy.tracer import Tracer
from ..numpy.values import lift
from .network import Node
from .table import KEEP_SIZES, signature_of


def sizes(numbers: Any) -> Any:
    array = np.array(numbers, object)
    return array if is_symbolic(array.flat) else array.astype(np.int64)


def _has_sizes(operand: Any) -> bool:
    return isinstance(operand, np.ndarray) and operand.dtype == object


def with_sizes(node: Node, operands: list[Any], must_be_known: bool) -> Sequence[Any]:
    """Runs the node. If it cannot keep sizes as they are, it is traced; or else they are pinned."""
    if not any(map(_has_sizes, operands)):
        return node(operands)
    annotation = signature_of(node.function).annotation
    tensors = [at for at, each in enumerate(operands) if each is not None and annotation(at) == "Tensor"]
    is_arithmetic = not any(_has_sizes(operands[at]) for at in node.known) and all(
        not isinstance(operands[at], Tracer | list) and operands[at].dtype.kind in "biO" for at in tensors
    )
    if is_arithmetic and node.function in KEEP_SIZES:
        results = map(np.asarray, node(operands))
        return [each if each.dtype == bool else sizes(each) for each in results]
    if must_be_known:
        return node([each.astype(np.int64) if _has_sizes(each) else each for each in operands])
    for at in tensors:
        operands[at] = operands[at] if isinstance(operands[at], list) else lift(operands[at])
    return node(operands)
