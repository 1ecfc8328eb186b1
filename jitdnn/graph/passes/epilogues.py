"""Moves a loop into the product that feeds it, where the sums are still in registers.

The loop may see the product's result through any transpose or reshape, so a copy into a slice, or into
another order, disappears too: the product just writes there.
"""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from ...isa.levels import AVX512
from ...isa.types import BOOL, F32, F64, TYPES, Type
from ...kernels.epilogue import SUMS
from ...kernels.expr.legalise import legalised
from ...kernels.expr.node import Expr, apply, read, rewrite, substitute, walk
from ...ops.fused import FusedOp
from ...ops.product import ProductOp
from ...ops.run import Constant
from ...reference.cast import numpy_type
from ..nodes import Graph, Kind, Node
from ..steps import Step
from ..views import View, as_its_node_sees

_MOST_ARRAYS = 16


def _scalar(content: bytes, element: Type) -> View:
    value = Constant(np.frombuffer(content, numpy_type(element)).reshape(()))
    return View.of(Node(Kind.CONSTANT, element, (), detail=value))


def _is_a_number(node: Expr, scalars: Sequence[bytes]) -> bool:
    is_float = isinstance(node.value, tuple) and node.type in (F32, F64)
    return is_float and not np.isnan(np.frombuffer(scalars[node.value[1]], numpy_type(node.type))[0])


def _clamped(numbers: Collection[Expr], node: Expr) -> Expr:
    """With a bound that is known not to be NaN, a clamp is one instruction."""
    if node.op in ("minimum", "maximum") and node.operands[1] in numbers:
        return apply(node.op[:3], *node.operands[::-1])
    return node


def _widest(node: Expr) -> int:
    """The bytes of a lane that it needs. Some conversions, and integers' quotients, pass through float64."""
    steps = [node]
    if node.op in ("convert", "floor_div"):
        alone = node.rebuilt([read(index, each.type) for index, each in enumerate(node.operands)])
        steps = list(walk(legalised((alone,), AVX512)))
    return max([0 if each.type is BOOL else each.type.size for each in steps])


def _merged(product: Step, loop: Step, buffer: int) -> Step | None:
    op, fused = product.op, loop.op
    assert isinstance(op, ProductOp) and isinstance(fused, FusedOp)
    sums = op.sum_type([view.type for view in product.reads])
    if not (views := as_its_node_sees([*loop.reads, *loop.writes], loop.reads[buffer])):
        return None
    arrays, target = list(product.reads[len(op.operands) :]), views[-1]
    terms: dict[Expr, Expr] = {}
    for node in walk(fused.results):
        if node.op == "read" and node.value == buffer:
            terms[node] = (op.epilogue or read(SUMS, sums)).convert(op.type).convert(node.type)
        elif node.op == "read":
            is_scalar = isinstance(node.value, tuple)
            terms[node] = read(len(arrays), node.type)
            arrays.append(
                _scalar(fused.scalars[node.value[1]], node.type) if is_scalar else views[node.value]
            )
    numbers = {term for node, term in terms.items() if _is_a_number(node, fused.scalars)}
    (root,) = rewrite(substitute(fused.results, terms), partial(_clamped, numbers))
    if root.op == "convert" and root.operands[0].type.size == sums.size:  # the store does that
        root = root.operands[0]
    fits = all(_widest(node) <= sums.size for node in walk([root]))
    is_storable = root.type.size == sums.size and root.type in TYPES and target.type in TYPES
    if not (fits and is_storable and len(arrays) <= _MOST_ARRAYS):
        return None
    steps = dict.fromkeys([node.op for node in walk([root]) if node.operands])
    op = dataclasses.replace(op, type=target.type, epilogue=root if steps else None, fused=", ".join(steps))
    sources = tuple(dict.fromkeys(product.sources + loop.sources))
    return Step(op, (*product.reads[: len(op.operands)], *arrays), (target,), sources, loop.position)


def fuse_epilogues(graph: Graph, steps: list[Step]) -> list[Step]:
    readers = Counter([view.node for step in steps for view in step.reads])
    readers.update([view.node for view in graph.results])
    overwritten_at = graph.overwritten()
    products: dict[Node, Step] = {}
    kept = {step.position: step for step in steps}
    for step in steps:
        op = step.op
        is_plain = (
            isinstance(op, FusedOp) and not (op.row or op.indirect or op.positions) and len(op.results) == 1
        )
        for buffer, view in enumerate(step.reads if is_plain else ()):
            if (
                not (product := products.get(view.node))
                or readers[view.node] > 1
                or view.node in overwritten_at
            ):
                continue
            can_wait = all(overwritten_at.get(each.node, math.inf) > step.position for each in product.reads)
            if can_wait and (merged := _merged(product, step, buffer)):
                del kept[product.position]
                kept[step.position] = merged
                break
        if isinstance(op, ProductOp) and op.writes_once:
            products[step.writes[0].node] = step
    return list(kept.values())
