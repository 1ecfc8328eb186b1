"""Softmax, layer norm and RMS norm, along any axes.

    e / sum(e)                        where e = exp(x - max(x))
    d / sqrt(mean(d * d) + eps)       or d / (sqrt(mean(d * d)) + eps); d is x, or x - mean(x)

Fusion makes one loop of each, together with its neighbours. All that it lacks of the primitive's loop is to
divide once for a row, and multiply each element. These divisors' reciprocals never overflow or underflow.
"""

from __future__ import annotations

from ....isa.types import F32, F64
from ....kernels.expr.node import Expr
from ...builder import Builder
from ...nodes import Kind, Node
from ...views import View
from .terms import Terms, number, term_of, unbroadcast, view_of

_LEAST_EPS, _MOST_EPS = 1e-30, 1


def _as_quotient(terms: Terms, term: Expr) -> list[Expr]:
    """Its dividend and divisor, also if it multiplies by a reciprocal."""
    for order in (1, -1):
        if factors := terms.operands(term, "mul")[::order]:
            inverse = terms.operands(factors[1], "div")
            if inverse and number(inverse[0]) == 1:
                return [factors[0], inverse[1]]
    return terms.operands(term, "div")


def _is_total(terms: Terms, total: Expr, op: str, of: Expr) -> bool:
    view = terms.reduced(total, op)
    return view is not None and terms.plain(term_of(view)) is of


def softmax_of(terms: Terms, term: Expr) -> tuple[View, View] | None:
    """What it is the softmax of, and the sums, which are repeated along the row."""
    if not (quotient := _as_quotient(terms, term)) or not (exponent := terms.operands(quotient[0], "exp")):
        return None
    if not (difference := terms.operands(exponent[0], "sub")):
        return None
    (powers, sums), (scores, most) = quotient, difference
    if not (_is_total(terms, sums, "add", powers) and _is_total(terms, most, "maximum", scores)):
        return None
    is_one_row = unbroadcast(sums.value).shape == unbroadcast(most.value).shape
    return (scores.value, sums.value) if is_one_row else None


def _without_eps(terms: Terms, term: Expr) -> Expr:
    for order in (1, -1):
        pair = terms.operands(term, "add")[::order]
        if pair and _LEAST_EPS <= (number(pair[1]) or 0) <= _MOST_EPS:
            return pair[0]
    return term


def _is_deviation(terms: Terms, term: Expr) -> bool:
    """The root of some sum, which is far from both ends of the floats unless it is 0 or infinite."""
    pending = terms.operands(_without_eps(terms, term), "sqrt")
    for _ in range(4):  # eps and the count may come between
        if any((view := view_of(each)) and view.node.kind is Kind.REDUCE for each in pending):
            return True
        pending = [terms.plain(each) for outer in pending for each in terms.opened(outer).operands]
    return False


def normalised_rows(terms: Terms, builder: Builder, node: Node) -> bool:
    if node.kind is not Kind.MAP or node.detail.op != "div" or node.type not in (F32, F64):
        return False
    whole = term_of(View.of(node))
    match [view_of(each) for each in terms.expanded(whole).operands]:
        case [View() as dividend, View() as divisor] if (once := unbroadcast(divisor)).shape != node.shape:
            if _is_deviation(terms, term_of(divisor)) or softmax_of(terms, whole):
                builder.map(lambda x, inverse: x * inverse, dividend, builder.map(lambda x: 1 / x, once))
                return True
    return False
