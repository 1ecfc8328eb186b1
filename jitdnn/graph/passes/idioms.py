"""Finds attention and GELU where they are written out, and puts the fused forms in their places.

    softmax(q @ k.T * scale + mask) @ v        with jitdnn's softmax, or exp(s - max(s)) / sum(...)
    0.5 * x * (1 + erf(x / sqrt(2)))           with its factors in any order

Softmax and the norms need no pattern: fusion makes the same loop of them as the primitives have.
"""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

import numpy as np

from ...isa.types import F32, F64
from ...kernels.expr.node import Expr, apply, constant
from ...ops.attention import AttentionOp
from ...ops.matmul import MatmulOp
from ...ops.network import SoftmaxOp
from ..builder import Builder
from ..nodes import Graph, Kind, Node
from ..views import View
from .constants import values_of

_MOST_WIDTH = 256  # of a head. Wider products need blocks of their own

Term = View | Expr  # an operand, or a number that is a part of the code


def _terms(term: Term, op: str) -> list[Term] | None:
    """The operands, if this is the whole of a node that does just that."""
    if not isinstance(term, View) or term.node.kind is not Kind.MAP or term != View.of(term.node):
        return None
    root, operands = term.node.detail, term.node.operands
    if root.op != op or any(each.operands for each in root.operands):
        return None
    return [operands[each.value] if each.op == "read" else each for each in root.operands]


def _is_about(term: Term, number: float) -> bool:
    if isinstance(term, Expr):
        return term is constant(number, term.type)
    is_known = term.node.kind is Kind.CONSTANT and not any(term.strides) and term.type in (F32, F64)
    return is_known and math.isclose(
        float(values_of(term.with_axes(()))), number, rel_tol=2 * np.finfo(term.type.numpy_name).eps
    )


def _called(view: Term, kind: type) -> tuple[View, ...] | None:
    if not isinstance(view, View) or view != View.of(view.node) or type(view.node.detail) is not kind:
        return None
    op: Any = view.node.detail
    is_plain = op.type is F32 and not getattr(op, "epilogue", None) and not op.flushes
    return view.node.operands if is_plain and all(each.type is F32 for each in view.node.operands) else None


def _is_total(term: Term, op: str, terms: Term) -> bool:
    """Along the last axis, and repeated along it."""
    if not isinstance(term, View) or (term.node.kind, term.node.operands) != (Kind.REDUCE, (terms,)):
        return False
    return bool(term.node.detail == op and term[2:] == ((*View.of(term.node).strides, 0), 0))


def _scores(weights: View) -> tuple[Term, list[Term]] | None:
    """What it is the softmax of, and the arrays in between, once for each of their readers."""
    if (operands := _called(weights, SoftmaxOp)) and weights.node.detail.row == (len(weights.shape) - 1,):
        return operands[0], [weights, operands[0]]
    match _terms(weights, "div"):
        case [powers, sums] if _is_total(sums, "add", powers) and (exponents := _terms(powers, "exp")):
            match _terms(exponents[0], "sub"):
                case [scores, most] if _is_total(most, "maximum", scores):
                    return scores, [weights, powers, powers, sums, *exponents, most, scores, scores]
    return None


def _is_scalar(term: Term) -> bool:
    return isinstance(term, View) and not any(term.strides)


def _attention(builder: Builder, node: Node, readers: Counter[Node]) -> list[Node] | None:
    """Returns the nodes that it replaces, if it has added their replacement."""
    if not (operands := _called(View.of(node), MatmulOp)) or not (found := _scores(operands[0])):
        return None
    (scores, between), absent = found, builder.scalar(np.zeros((), np.uint8))
    mask, scale, divides = absent, builder.scalar(np.ones((), np.float32)), False
    match _terms(scores, "select"), _terms(scores, "add"):
        case [[View() as mask, chosen, hidden], _] if _is_about(hidden, -math.inf):
            between.append(scores := chosen)
        case [_, [View() as first, View() as second]]:
            is_first = first.node.size == first.size and (
                _called(first, MatmulOp) or _terms(first, "mul") or _terms(first, "div")
            )
            scores, mask = (first, second) if is_first else (second, first)
            between.append(scores)
        case _:
            mask = absent
    for op, order in (("mul", 1), ("mul", -1), ("div", 1)):
        if (
            (pair := _terms(scores, op))
            and isinstance(factor := pair[::order][1], View)
            and _is_scalar(factor)
        ):
            scale, divides = factor.with_axes(()), op == "div"
            between.append(scores := pair[::order][0])
            break
    if not (pair_of_products := _called(scores, MatmulOp)):
        return None
    (q, keys), v, replaced = (
        pair_of_products,
        operands[1],
        Counter(each.node for each in between if isinstance(each, View)),
    )
    is_shared = any(readers[each] != count for each, count in replaced.items())
    if (
        is_shared
        or min(len(each.shape) for each in (q, keys, v)) < 2
        or max(q.shape[-1], v.shape[-1]) > _MOST_WIDTH
    ):
        return None
    k = keys.with_axes([*keys.axes[:-2], *keys.axes[:-3:-1]])
    matrices = [each.broadcast(node.shape[:-2] + each.shape[-2:]) for each in (q, k, v)]
    scale = builder.map(lambda x: 1 / x, scale) if divides else scale
    builder.call(
        AttentionOp(
            F32, False, mask is not absent, False, blind_gives_nan=True, fpmath=node.detail.precision.fpmath
        ),
        *matrices,
        mask,
        absent,
        scale,
    )
    return list(replaced)


def _factors(term: Term, depth: int = 2) -> list[Term]:
    pair = _terms(term, "mul") if depth else None
    return [each for half in pair for each in _factors(half, depth - 1)] if pair else [term]


def _gelu(builder: Builder, node: Node) -> list[Node] | None:
    factors = _factors(View.of(node))
    for gate in factors if len(factors) == 3 and node.type in (F32, F64) else ():
        terms = [each for each in _terms(gate, "add") or [] if not _is_about(each, 1)]
        if len(terms) != 1 or not (inside := _terms(terms[0], "erf")):
            continue
        others = [each for each in factors if each is not gate and not _is_about(each, 0.5)]
        for op, order, number in (("div", 1, 2**0.5), ("mul", 1, 0.5**0.5), ("mul", -1, 0.5**0.5)):
            pair = (_terms(inside[0], op) or [])[::order]
            if pair and others == pair[:1] and isinstance(pair[0], View) and _is_about(pair[1], number):
                builder.map(lambda x: apply("gelu", x), pair[0])
                return [
                    view.node
                    for view in (*terms, *inside, *node.operands)
                    if isinstance(view, View) and view != pair[0] and view.node.kind is Kind.MAP
                ]
    return None


def replace_idioms(graph: Graph) -> None:
    readers = Counter(
        [view.node for node in graph.nodes for view in node.operands] + [each.node for each in graph.results]
    )
    nodes, graph.nodes, since_a_write = graph.nodes, [], set[Node]()
    for node in nodes:
        if node.kind is Kind.UPDATE:  # which might change what an earlier node has read
            since_a_write.clear()
        elif node.kind is Kind.CALL or (node.kind is Kind.MAP and node.detail.op == "mul"):
            builder = Builder(Graph(), lambda: node.source)  # noqa: B023
            replaced = _attention(builder, node, readers) if node.kind is Kind.CALL else _gelu(builder, node)
            if replaced and since_a_write.issuperset(replaced):
                node.become(builder.graph.nodes.pop())
                graph.nodes += builder.graph.nodes
        since_a_write.add(node)
        graph.nodes.append(node)
