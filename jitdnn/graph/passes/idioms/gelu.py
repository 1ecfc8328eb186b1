"""GELU, with its factors in any order or multiplied out.

    x / 2 * (1 + erf(x / sqrt(2)))
    x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))

Both the gate's argument and the whole are taken as polynomials, whose coefficients are compared.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import product

import numpy as np

from ....isa.types import F32, F64, Type
from ....kernels.expr.node import Expr, apply, equal, select
from ....reference.cast import cast, numpy_type
from ...builder import Builder
from ...nodes import Kind, Node
from ...views import View
from .terms import HALVES, Terms, is_narrowing, number, term_of, view_of

Polynomial = dict[tuple[int, int], float]  # the coefficient of each power of x and of the gate

_FUNCTIONS = {"erf": "gelu", "tanh": "gelu_tanh"}
_WHOLE = {(1, 0): 0.5, (1, 1): 0.5}
_AFTER_THE_GATE, _DEPTH = 3, 7  # operations, at most
_TOLERANCE = {F32: 1e-6, F64: 1e-15}


def _arguments(gate: str, written_in: Type) -> list[Polynomial]:
    """With the constants rounded as a program in that type has them."""
    root, inverse, slope, cubic = cast(
        np.array([2**0.5, 0.5**0.5, (2 / math.pi) ** 0.5, 0.044715]), numpy_type(written_in)
    ).astype(float)
    if gate == "erf":
        return [{(1, 0): 1 / root}, {(1, 0): inverse}]
    return [{(1, 0): slope, (3, 0): slope * cubic}]


def _is_about(found: Polynomial | None, wanted: Polynomial, element: Type) -> bool:
    if found is None or found.keys() != wanted.keys():
        return False
    return all(math.isclose(found[key], wanted[key], rel_tol=_TOLERANCE[element]) for key in wanted)


def _is_exact_conversion(term: Expr) -> bool:
    return term.op == "convert" and term.type in (F32, F64) and term.operands[0].type in (F32, *HALVES)


class _Algebra:
    def __init__(self, terms: Terms, x: Expr, gate: Expr) -> None:
        self._terms, self._variables = terms, {x: (1, 0), gate: (0, 1)}
        self.narrowed = set[Type]()  # the types that it has seen something rounded to

    def polynomial(self, term: Expr, depth: int = _DEPTH) -> Polynomial | None:
        if powers := self._variables.get(term := self._terms.plain(term)):
            return {powers: 1}
        if (value := number(term)) is not None:
            return {(0, 0): value}
        if is_narrowing(term := self._terms.expanded(term)):
            self.narrowed.add(term.type)
        elif term.op not in ("add", "mul", "div") and not _is_exact_conversion(term):
            return None
        if not depth or not (first := self.polynomial(term.operands[0], depth - 1)) or term.op == "convert":
            return first if depth else None
        if not (second := self.polynomial(term.operands[1], depth - 1)):
            return None
        if term.op == "div":
            if second.keys() != {(0, 0)} or not second[0, 0]:
                return None
            second = {(0, 0): 1 / second[0, 0]}
        result = defaultdict[tuple[int, int], float](float)
        if term.op == "add":
            for powers, coefficient in (*first.items(), *second.items()):
                result[powers] += coefficient
        else:
            for (left, one), (right, other) in product(first.items(), second.items()):
                result[left[0] + right[0], left[1] + right[1]] += one * other
        return result


def _arrays_under(terms: Terms, term: Expr) -> Iterator[Expr]:
    """The nearest first."""
    layer = [term]
    for _ in range(_DEPTH):
        layer = [each for each in dict.fromkeys(map(terms.plain, layer)) if number(each) is None]
        yield from filter(view_of, layer)
        layer = [each for outer in layer for each in terms.expanded(outer).operands]


class Gelus:
    def __init__(self) -> None:
        self._gates: dict[Node, tuple[Node, int]] = {}  # for what soon follows one: which, and how soon

    def replace(self, terms: Terms, builder: Builder, node: Node) -> bool:
        if node.kind is not Kind.MAP or node.type not in _TOLERANCE:
            return False
        if node.detail.op in _FUNCTIONS:
            self._gates[node] = node, 0
            return False
        for view in node.operands:
            gate, distance = self._gates.get(view.node, (node, _AFTER_THE_GATE))
            if distance < _AFTER_THE_GATE and node.detail.op in ("add", "mul", "div"):
                self._gates[node] = gate, distance + 1
                if distance and (x := self._argument(terms, node, gate)):
                    builder.map(lambda x: _as_written(_FUNCTIONS[gate.detail.op], x.convert(node.type)), x)  # noqa: B023
                    del self._gates[node]
                    return True
        return False

    def _argument(self, terms: Terms, node: Node, gate: Node) -> View | None:
        whole, gated = term_of(View.of(node)), term_of(View.of(gate))
        if gate.shape != node.shape or not (inside := terms.operands(gated, gate.detail.op)):
            return None
        for x in _arrays_under(terms, inside[0]):
            algebra = _Algebra(terms, x, gated)
            if _is_about(algebra.polynomial(whole), _WHOLE, node.type):
                found = algebra.polynomial(inside[0])
                types = [F64] if x.type is F64 else [F64, F32, *HALVES]
                wanted = (  # one at a time, since bfloat16 is slow to import
                    each
                    for own in types
                    if algebra.narrowed <= {own}
                    for each in _arguments(gate.detail.op, own)
                )
                if any(_is_about(found, each, node.type) for each in wanted):
                    return view_of(x)
        return None


def _as_written(function: str, x: Expr) -> Expr:
    """The formula gives -inf * 0, where the function has its limit."""
    return apply(function, select(equal(x, -math.inf), math.nan, x))
