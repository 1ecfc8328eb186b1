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
from typing import NamedTuple

import numpy as np

from ....isa.types import BOOL, F32, Type
from ....kernels.attention.common import Edges
from ....kernels.expr.node import Expr
from ....ops.attention import AttentionOp
from ....ops.matmul import MatmulOp
from ....ops.network import SoftmaxOp
from ....ops.precision import Precision
from ...builder import Builder
from ...nodes import Kind, Node
from ...views import View, through
from ..constants import fold_constants
from .rows import softmax_of
from .terms import HALVES, Terms, constant_values, is_narrowing, is_scalar, number, term_of, view_of

_MOST_WIDTH = 256  # of a head. Wider products need blocks of their own
_MOST_STEPS = 8  # between the first product and the softmax, or that make a mask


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
    added: list[tuple[View, float]] = dataclasses.field(default_factory=list)  # with the factor after it
    chooser: tuple[View, bool, float] | None = None  # a mask, the value that attends, and the others' score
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
                    if value := number(scale):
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
        if self.scales or self.chooser or self.factor < 0:
            return None
        match self.terms.operands(term, "select"):
            case [mask, *choices] if not self.added and (view := view_of(mask)):
                for attends, (kept, hidden) in ((True, choices), (False, choices[::-1])):
                    if (score := number(hidden)) is not None and score < math.inf:
                        self.chooser = view, attends, score * self.factor
                        return self.product(kept, steps - 1)
        for order in (1, -1):
            match self.terms.operands(term, "add")[::order]:
                case [scores, mask] if view := view_of(mask):
                    added = [*self.added, (view, self.factor)]
                    trial = dataclasses.replace(self, scales=[], added=added, narrowed={*self.narrowed})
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
        if len(view.shape) < 3 or not view.strides[-3]:
            return view if len(view.shape) < 3 else view.sliced(len(view.shape) - 3, slice(1))
        node, (*batch, (heads, stride), rows, columns) = view.node, view.axes
        is_copy = node.kind is Kind.MAP and node.detail.op == "read" and self.terms.inputs(node)
        for group in (
            [length for length, own in node.operands[0].axes if length > 1 and not own] if is_copy else []
        ):
            split = view.with_axes([*batch, (heads // group, group * stride), (group, stride), rows, columns])
            if not heads % group and (found := through(split, node.operands)) and not found[0].strides[-3]:
                return found[0].at(len(batch) + 1, 0)
        return view


def _unrepeated(terms: Terms, builder: Builder, view: View, steps: int = _MOST_STEPS) -> View:
    """Without the axes along which it is known not to change. Exporters expand a mask before they make it."""
    if view.node.kind is Kind.MAP and steps and (inputs := terms.inputs(view.node)):
        count = len(builder.graph.nodes)
        smaller = [_unrepeated(terms, builder, each, steps - 1) for each in through(view, inputs) or []]
        shape = tuple(
            [
                length if any(each.strides[axis] for each in smaller) else 1
                for axis, length in enumerate(view.shape)
            ]
        )
        if smaller and any(
            stride and length == 1 for stride, length in zip(view.strides, shape, strict=True)
        ):
            operands = [each.broadcast(shape) for each in smaller]
            return builder.add(Kind.MAP, view.type, shape, *operands, detail=view.node.detail)
        del builder.graph.nodes[count:]
    return view.with_axes([(length if stride else 1, stride) for length, stride in view.axes])


def _scaled(builder: Builder, view: View, factor: float) -> View:
    return view if factor == 1 else builder.map(lambda x: x.convert(F32) * factor, view)


def _mask(match: _Match, builder: Builder) -> View | None:
    """None if it does nothing."""
    if match.chooser:
        view, attends, _ = match.chooser
        mask = _unrepeated(match.terms, builder, view)
        mask = mask if attends else builder.map(lambda x: ~x, mask)
    else:
        mask, *others = [
            _scaled(builder, _unrepeated(match.terms, builder, view), factor) for view, factor in match.added
        ]
        for other in others:
            mask = builder.map(lambda x, y: x.convert(F32) + y.convert(F32), mask, other)
    fold_constants(builder.graph)
    values = constant_values(mask)
    return None if values is not None and (values == (mask.type is BOOL)).all() else mask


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


def attention(terms: Terms, builder: Builder, node: Node) -> bool:
    if not (last := _last_product(match := _Match(terms), node)):
        return False
    weights = match.without_nan_check(checked := match.whole(term_of(last.a)))
    if not (scores := match.scores(weights)) or not (first := match.product(scores)):
        return False
    masks = [match.chooser[0]] if match.chooser else [view for view, _ in match.added]
    shape = (masks or [first.sums])[0].shape  # that of the scores, whose leading axes all will take
    if (
        not all(each.shape == shape for each in masks)
        or not first.sums.size == math.prod(shape) == last.a.size
    ):
        return False
    if (
        not shape[-2:] == first.sums.shape[-2:] == last.a.shape[-2:]
        or last.a.shape[:-1] != last.sums.shape[:-1]
    ):
        return False
    if max(first.a.shape[-1], last.b.shape[-1]) > _MOST_WIDTH or not terms.serves_only(first.sums.node, node):
        return False

    def matrices(view: View, product: _Product) -> View:
        view = match.source(view.broadcast(product.sums.shape[:-2] + view.shape[-2:]), product is first)
        return builder.reshape(view, shape[:-2] + view.shape[-2:])

    q, k, v = matrices(first.a, first), matrices(_transposed(first.b), first), matrices(last.b, last)
    shared = [match.shared_heads(each) for each in (k, v)]
    if shared[0].shape[:-2] == shared[1].shape[:-2]:
        k, v = match.source(shared[0], True), match.source(shared[1], False)
    if not match.narrowed <= {each.type for each in (q, k, v, first.a, first.b, last.b)}:
        return False

    scale = builder.scalar(np.array(match.factor, np.float32))
    for view, divides in match.scales:
        scale = builder.map(lambda x, y: x / y.convert(F32) if divides else x * y.convert(F32), scale, view)  # noqa: B023
    mask, absent = _mask(match, builder) if masks else None, builder.scalar(np.zeros((), np.uint8))
    edges = Edges(weights is checked, weights is not checked, *match.chooser[2:] if match.chooser else ())
    op = AttentionOp(node.type, False, mask is not None, False, edges, last.precision)
    result = builder.call(op, q, k, v, mask or absent, absent, scale)
    if result.shape != node.shape:
        builder.copy(builder.reshape(result, node.shape))
    return True
