"""Attention, from the last product back to the first.

    weights @ v
    weights = p, or where(isnan(p), 0, p)
    p = softmax(s)                             jitdnn's, or written out
    s = q @ k.T, then any scales, and either additive masks or one where(mask, s, number)

Leading axes may be reshaped in between. Scales, copies and repeated heads are taken off q, k and v.
With operands of a half type, roundings to that type in between are left out.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ....isa.types import BOOL, F32, Type
from ....kernels.attention.common import Edges
from ....kernels.expr.node import Expr, apply
from ....ops.attention import AttentionOp
from ....ops.matmul import MatmulOp
from ....ops.network import SoftmaxOp
from ....ops.op import Shape
from ....ops.precision import Precision
from ...builder import Builder
from ...nodes import Kind, Node
from ...views import View, through
from .masks import Mask, combined
from .rows import softmax_of
from .terms import HALVES, Terms, is_narrowing, is_scalar, number, term_of, view_of

_MOST_WIDTH = 256  # of a head. Wider products need blocks of their own
_MOST_SCALE = 1e6  # so that the scales' product is an ordinary float32
_MOST_STEPS = 8  # between the first product and the softmax


class _Product(NamedTuple):
    sums: View
    a: View
    b: View
    precision: Precision


def _transposed(view: View) -> View:
    *batch, rows, columns = view.axes
    return view.with_axes([*batch, columns, rows])


@dataclasses.dataclass
class _Match:
    """What has been passed on the way back."""

    terms: Terms
    factor: float = 1
    scales: list[tuple[View, bool]] = dataclasses.field(default_factory=list)  # and whether each divides
    masks: tuple[Mask, ...] = ()
    hidden_score: float = -math.inf
    narrowed: set[Type] = dataclasses.field(default_factory=set)

    def whole(self, term: Expr) -> Expr:
        """Past any rounding, and in the shape of the node that made it."""
        while view := view_of(term := self.terms.plain(term)):
            own = View.of(view.node)
            if view != own and view.is_whole and view.shape[-2:] == own.shape[-2:]:
                term = term_of(own)
            elif is_narrowing(inner := self.terms.expanded(term)):
                self.narrowed.add(inner.type)
                term = inner.operands[0]
            else:
                break
        return term

    def called(self, term: Expr, kind: type) -> tuple[View, ...]:
        view = view_of(term)
        if not view or type(op := view.node.detail) is not kind or view != View.of(view.node):
            return ()
        is_plain = not getattr(op, "epilogue", None) and all(
            len(each.shape) > 1 for each in view.node.operands
        )
        if not is_plain or not {view.type, *(each.type for each in view.node.operands)} <= {F32, *HALVES}:
            return ()
        return self.terms.inputs(view.node)

    def factors(self, term: Expr) -> _Product | None:
        """Of a product; or of one row by a large matrix, which is traced as a sum."""
        if operands := self.called(term, MatmulOp):
            return _Product(term.value, operands[0], operands[1], term.value.node.detail.precision)
        sums = view_of(term)
        if not sums or (sums.node.kind, sums.type) != (Kind.REDUCE, F32) or sums.node.detail != "add":
            return None
        if (rank := len(sums.shape)) < 2 or sums.strides[-2] or sums.shape[-2] != 1:
            return None
        for summed in through(sums, self.terms.inputs(sums.node)) or []:
            for order in (1, -1) if len(summed.shape) == rank + 1 else ():
                match [view_of(each) for each in self.terms.operands(term_of(summed), "mul")[::order]]:
                    case [View() as row, View() as matrix] if not row.strides[-2]:
                        return _Product(
                            sums, row.at(rank - 1, 0), _transposed(matrix.at(rank - 2, 0)), Precision()
                        )
        return None

    def without_nan_check(self, weights: Expr) -> Expr:
        match self.terms.operands(weights, "select"):
            case [condition, zero, others] if number(zero) == 0:
                if self.terms.operands(condition, "is_nan") == [others]:
                    return self.whole(others)
        return weights

    def scores(self, weights: Expr) -> Expr | None:
        """What they are the softmax of, along the last axis."""
        if operands := self.called(weights, SoftmaxOp):
            self.narrowed |= {weights.type} - {F32}
            is_last = weights.value.node.detail.row == (len(operands[0].shape) - 1,)
            return term_of(operands[0]) if is_last else None
        if not (found := softmax_of(self.terms, weights)):
            return None
        *others, (_, stride) = found[1].axes
        return term_of(found[0]) if not stride and all(own or length == 1 for length, own in others) else None

    def unscaled(self, term: Expr) -> Expr | None:
        """Takes one scale off."""
        for op, order in (("mul", 1), ("mul", -1), ("div", 1)):
            match self.terms.operands(term, op)[::order]:
                case [other, scale] if is_scalar(scale) and term.type is F32 and view_of(other):
                    if (value := number(scale)) and not 1 / _MOST_SCALE < abs(value) < _MOST_SCALE:
                        return None
                    if value:
                        self.factor *= value if op == "mul" else 1 / value
                    elif view := view_of(scale):
                        self.scales.append((view.with_axes(()), op == "div"))
                    else:
                        return None
                    return other
        return None

    def product(self, term: Expr, steps: int = _MOST_STEPS) -> _Product | None:
        """Notes the scales and masks between it and these scores."""
        if found := self.factors(term := self.whole(term)):
            self.narrowed |= {term.type} - {F32}
            return found
        if not steps:
            return None
        if inner := self.unscaled(term):
            return self.product(inner, steps - 1)
        if self.scales or self.factor < 0 or any(each.view.type is BOOL for each in self.masks):
            return None
        match self.terms.operands(term, "select"):
            case [mask, *choices] if not self.masks and (view := view_of(mask)):
                for attends, (kept, hidden) in ((True, choices), (False, choices[::-1])):
                    if (score := number(hidden)) is not None and score < math.inf:
                        self.masks, self.hidden_score = (Mask(view, attends=attends),), score * self.factor
                        return self.product(kept, steps - 1)
        for order in (1, -1):
            match self.terms.operands(term, "add")[::order]:
                case [scores, mask] if view := view_of(mask):
                    masks = *self.masks, Mask(view, self.factor)
                    trial = dataclasses.replace(self, scales=[], masks=masks, narrowed={*self.narrowed})
                    if found := trial.product(scores, steps - 1):
                        vars(self).update(vars(trial))
                        return found
        return None

    def source(self, view: View, may_scale: bool) -> View:
        """Of q, k or v. It keeps a copy that is easier to read than its original."""
        while True:
            earlier = view_of(self.terms.plain(term_of(view))) or view
            if earlier.strides[-1] == 1 or view.strides[-1] != 1:
                view = earlier
            if not (may_scale and (inner := self.unscaled(term_of(view)))):
                return view
            view = inner.value

    def shared_heads(self, view: View) -> View:
        """Each head once, if they are repeated."""
        if len(view.shape) < 3:
            return view
        node, (*batch, (heads, stride), rows, columns) = view.node, view.axes
        if not stride:
            return view.sliced(len(batch), slice(1))
        for original in self.terms.inputs(node) if node.is_copy else ():
            for group in [length for length, own in original.axes if not own and 1 < length <= heads]:
                split = [*batch, (heads // group, group * stride), (group, stride), rows, columns]
                found = None if heads % group else through(view.with_axes(split), [original])
                if found and not found[0].strides[-3]:
                    return found[0].at(len(batch) + 1, 0)
        return view

    def operands(self, first: _Product, last: _Product, batch: Shape, builder: Builder) -> list[View]:
        """q, k and v, with those leading axes."""

        def matrices(view: View, product: _Product) -> View:
            view = self.source(view.broadcast(product.sums.shape[:-2] + view.shape[-2:]), product is first)
            return builder.reshape(view, batch + view.shape[-2:])

        q, k, v = matrices(first.a, first), matrices(_transposed(first.b), first), matrices(last.b, last)
        keys, values = self.shared_heads(k), self.shared_heads(v)
        if keys.shape[:-2] != values.shape[:-2]:
            return [q, k, v]
        return [q, self.source(keys, True), self.source(values, False)]

    def scale(self, builder: Builder) -> View:
        scale = builder.scalar(np.array(self.factor, np.float32))
        for view, divides in self.scales:
            scale = builder.map(
                partial(apply, "div" if divides else "mul"), scale, builder.convert(view, F32)
            )
        return scale


def _last_product(match: _Match, node: Node) -> _Product | None:
    """One that is only ever rounded is matched at the rounding, which attention then does itself."""

    def is_rounded(sums: Node) -> bool:
        reader, *others = match.terms.readers[sums] or [None]
        if not reader or others or reader.kind is not Kind.MAP:
            return False
        return is_narrowing(reader.detail) and reader.operands == (View.of(sums),)

    sums = node.operands[0].node if node.kind is Kind.MAP and node.operands else node
    if sums.kind not in (Kind.CALL, Kind.REDUCE) or is_rounded(sums) == (sums is node):
        return None
    view = View.of(sums)
    if sums.kind is Kind.REDUCE and (axes := [axis for axis in view.axes if axis[1]]):
        view = view.with_axes([*axes[:-1], (1, 0), axes[-1]])
    return match.factors(term_of(view))


def _fit(first: _Product, last: _Product, masks: Sequence[Mask]) -> Shape | None:
    """The shape of the scores, if every step sees the same matrices, and none of them twice."""
    shape, *others = [each.view.shape for each in masks] or [first.sums.shape]
    views = first.sums, last.a
    is_alike = all(view.size == math.prod(shape) and view.shape[-2:] == shape[-2:] for view in views)
    is_once = last.a.shape[:-1] == last.sums.shape[:-1] and all(other == shape for other in others)
    return shape if is_alike and is_once and max(first.a.shape[-1], last.b.shape[-1]) <= _MOST_WIDTH else None


class Attentions:
    def __init__(self) -> None:
        self._masks: dict[tuple[Mask, ...], View | None] = {}  # layers share theirs

    def replace(self, terms: Terms, builder: Builder, node: Node) -> bool:
        if not (last := _last_product(match := _Match(terms), node)):
            return False
        weights = match.without_nan_check(checked := match.whole(term_of(last.a)))
        if not (scores := match.scores(weights)) or not (first := match.product(scores)):
            return False
        shape, replaced = _fit(first, last, match.masks), terms.between(first.sums.node, node)
        if not (shape and replaced):
            return False
        operands = match.operands(first, last, shape[:-2], builder)
        if not match.narrowed <= {each.type for each in (*operands, first.a, first.b, last.b)}:
            return False
        if match.masks not in self._masks:
            self._masks[match.masks] = combined(terms, builder, match.masks)
        mask, absent = self._masks[match.masks], builder.scalar(np.zeros((), np.uint8))
        edges = Edges(weights is checked, weights is not checked, match.hidden_score)
        op = AttentionOp(node.type, False, mask is not None, False, edges, last.precision)
        result = builder.call(op, *operands, mask or absent, absent, match.scale(builder))
        result.node.absorbed = node.absorbed = tuple([each.source for each in replaced])
        if result.shape != node.shape:
            builder.copy(builder.reshape(result, node.shape))
        return True
