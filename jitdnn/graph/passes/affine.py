"""Folds biases, scales and batch norms into the product or the convolution before them.

Any chain of sums and products with one constant for each channel is `sums * scale + shift`. A convolution
takes the scale into its weights. A matrix product keeps it in its epilogue, which costs as little, and
lets its packed weights stay the only copy.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from ...isa.types import F32, F64
from ...kernels.epilogue import SUMS
from ...kernels.expr.node import Expr, fma, read, walk
from ...ops.conv import ConvOp
from ...ops.matmul import MatmulOp
from ...ops.run import Constant
from ...reference.cast import Array, numpy_type
from ...reference.expr import evaluate
from ..builder import Builder
from ..nodes import Graph, Kind, Node
from ..views import View, as_its_node_sees
from .constants import derived, is_known, values_of

_WIDEST_SCALE = 2.0**40  # beyond which scaled weights might overflow, or be subnormal
_WIDEST_SHIFT = 2.0**16  # a larger one may be there to round, as in (x + 1.5 * 2**23) - 1.5 * 2**23


@dataclasses.dataclass
class Affine:
    """Each is a number, or one for each channel. A constant has no scale."""

    scale: Any
    shift: Any

    def plus(self, other: Affine) -> Affine:
        scales = [each.scale for each in (self, other) if each.scale is not None]
        return Affine(sum(scales) if scales else None, self.shift + other.shift)

    def times(self, factor: Any) -> Affine:
        return Affine(None if self.scale is None else self.scale * factor, self.shift * factor)


def _interpreted(root: Expr, reads: Mapping[Hashable, Affine | None], may_divide: bool) -> Affine | None:
    """A quotient that would have been a whole number may no longer be one, so division is a choice."""
    values: dict[Expr, Affine | None] = {}
    for node in walk([root]):
        terms = [term for each in node.operands if (term := values[each])]
        if node.type is not root.type or len(terms) < len(node.operands):
            return None
        factors = sorted(terms[:2], key=lambda term: term.scale is None)
        if node.op in ("read", "constant"):
            value = reads[node.value] if node.op == "read" else Affine(None, np.float64(evaluate([node], {})))
        elif node.op in ("add", "sub"):
            value = terms[0].plus(terms[1].times(1 if node.op == "add" else -1))
        elif node.op in ("mul", "fma") and factors[1].scale is None:
            value = reduce(Affine.plus, terms[2:], factors[0].times(factors[1].shift))
        elif node.op == "div" and may_divide and terms[1].scale is None:
            value = terms[0].times(1 / terms[1].shift)
        else:
            return None
        values[node] = value
    found = values[root]
    if not found or found.scale is None:
        return None
    return found if np.all((abs(found.scale) < _WIDEST_SCALE) & (abs(found.shift) < _WIDEST_SHIFT)) else None


def _channel_axis(product: Node) -> int:
    is_first = isinstance(product.detail, ConvOp) and not product.detail.geometry.channels_last
    return 1 if is_first else len(product.shape) - 1


def _by_channel(view: View, axis: int) -> Affine | None:
    """The view has the product's shape."""
    if any(view.strides[:axis] + view.strides[axis + 1 :]):
        return None
    vector = view.with_axes([view.axes[axis]] if view.strides[axis] else [])
    return Affine(None, values_of(vector).astype(np.float64)) if is_known(vector) else None


def affine_of(node: Node) -> Affine | None:
    """What a product's own epilogue comes to, if it has floats and constant weights."""
    op, operands = node.detail, node.operands
    if type(op) not in (MatmulOp, ConvOp) or node.type not in (F32, F64) or not node.shape:
        return None
    weights, reads = operands[1], dict[Hashable, Affine | None]({SUMS: Affine(1.0, -0.0)})
    is_matrix = is_known(weights) and weights == View.of(weights.node) and len(weights.shape) > 1
    if not is_matrix or op.sum_type([view.type for view in operands]) is not node.type:
        return None
    for number, view in enumerate(operands[2:]):
        if number < getattr(op, "per_channel", 0):  # in any shape
            view = view.with_axes([axis for axis in view.axes if axis[0] > 1] or [(1, 0)])
            reads[number] = _by_channel(view, 0)
        else:
            reads[number] = _by_channel(view.broadcast(node.shape), _channel_axis(node))
    return _interpreted(op.epilogue, reads, False) if op.epilogue else reads[SUMS]


def set_affine(product: Node, affine: Affine, builder: Builder) -> None:
    """In place of its epilogue. The constants go to the builder."""
    op, element, axis = product.detail, product.type, _channel_axis(product)
    shape = (product.shape[axis], *[1] * (len(product.shape) - 1 - axis))
    is_scaled, is_shifted = bool(np.any(affine.scale != 1)), bool(np.any(affine.shift))
    arrays = [
        builder.constant(
            Constant(np.broadcast_to(each, shape[:1]).astype(numpy_type(element)).reshape(shape))
        )
        for each in [affine.scale] * is_scaled + [affine.shift] * is_shifted
    ]
    sums, first, second = (read(key, element) for key in (SUMS, 0, 1))
    root = [None, sums + first, sums * first, fma(sums, first, second)][2 * is_scaled + is_shifted]
    changes = {"per_channel": 0} if isinstance(op, ConvOp) else {}
    product.detail = dataclasses.replace(op, epilogue=root, fused=root.op if root else "", **changes)
    product.operands = (*product.operands[:2], *arrays)


def _scaled(weights: View, scale: Array) -> Constant:
    def values() -> Any:
        plain = values_of(weights)
        return plain * scale.astype(plain.dtype).reshape(-1, *[1] * (plain.ndim - 1))

    key = "scaled", scale.tobytes()
    return derived(key, [weights], lambda: Constant.made_by(weights.node.detail.layout, values))


def _after(step: Node, product: Node, last: Node, affine: Affine) -> Affine | None:
    """`last` has the product's elements in their order, and so must the step that reads it."""
    (own,) = [view for view in step.operands if view.node is last]
    if step.kind is not Kind.MAP or step.type is not product.type or not own.is_whole:
        return None
    if any(view is not own and view.node.kind is not Kind.CONSTANT for view in step.operands):
        return None
    if not (views := as_its_node_sees(step.operands, own._replace(node=product))):
        return None
    axis = _channel_axis(product)
    reads = [affine if view.node is last else _by_channel(view, axis) for view in views]
    return _interpreted(step.detail, dict(enumerate(reads)), isinstance(product.detail, ConvOp))


def fold_affine_steps(graph: Graph) -> None:
    readers, overwritten = graph.readers(), graph.overwritten()
    nodes, graph.nodes = graph.nodes, []
    builder, taken_over = Builder(graph), dict[Node, Node]()

    def current(view: View) -> View:
        return view._replace(node=taken_over[view.node]) if view.node in taken_over else view

    for node in nodes:
        if node in taken_over:
            continue
        node.operands = tuple(map(current, node.operands))
        with np.errstate(all="ignore"):
            affine, last = affine_of(node) if node.kind is Kind.CALL else None, node
            while (
                affine and len(readers[last]) == 1 and (step := readers[last][0]) and step not in overwritten
            ):
                if not (longer := _after(step, node, last, affine)):
                    break
                affine, last, taken_over[step] = longer, step, node
                node.absorbed += (step.source,)
        if affine and last is not node:
            x, weights, *_ = node.operands
            scale = np.asarray(affine.scale)
            is_safe = weights.type is node.type and np.all((abs(scale) > 1 / _WIDEST_SCALE) | (scale == 0))
            if isinstance(node.detail, ConvOp) and is_safe and np.any(scale != 1):
                node.operands, affine = (
                    (x, builder.constant(_scaled(weights, scale))),
                    Affine(1.0, affine.shift),
                )
            set_affine(node, affine, builder)
        graph.nodes.append(node)
    graph.results = list(map(current, graph.results))
