"""Makes attention's one mask, as small as it can be, from those that were written."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ....isa.types import BOOL, F32
from ...builder import Builder
from ...nodes import Kind
from ...views import View, through
from ..constants import fold_constants, is_known, values_of
from .terms import Terms, unbroadcast

_MOST_STEPS = 6


class Mask(NamedTuple):
    view: View
    factor: float = 1  # if it is additive: the scales that come after it
    attends: bool = True  # if it is boolean: the value that keeps a score


def _unrepeated(terms: Terms, builder: Builder, view: View, steps: int = _MOST_STEPS) -> View:
    """Without the axes along which it cannot change. Exporters expand a mask before they compute it."""
    node, count, view = view.node, len(builder.graph.nodes), unbroadcast(view)
    inputs = terms.inputs(node) if node.kind is Kind.MAP and steps else ()
    smaller = [_unrepeated(terms, builder, each, steps - 1) for each in through(view, inputs) or []]
    moves = [any(each.strides[axis] for each in smaller) for axis in range(len(view.shape))]
    if not smaller or moves == [bool(stride) for stride in view.strides]:
        del builder.graph.nodes[count:]
        return view
    shape = tuple([length if is_moving else 1 for length, is_moving in zip(view.shape, moves, strict=True)])
    return builder.add(
        Kind.MAP, view.type, shape, *[each.broadcast(shape) for each in smaller], detail=node.detail
    )


def _as_it_acts(terms: Terms, builder: Builder, mask: Mask) -> View:
    view = _unrepeated(terms, builder, mask.view)
    if mask.factor != 1:
        return builder.map(lambda x: x.convert(F32) * mask.factor, view)
    return view if mask.attends else builder.map(lambda x: ~x, view)


def combined(terms: Terms, builder: Builder, masks: Sequence[Mask]) -> View | None:
    """They are all additive, or just one. None if they do nothing."""
    if not masks:
        return None
    total, *others = [_as_it_acts(terms, builder, mask) for mask in masks]
    for other in others:
        total = builder.map(lambda x, y: x.convert(F32) + y.convert(F32), total, other)
    fold_constants(builder.graph)
    return None if is_known(total) and (values_of(total) == (total.type is BOOL)).all() else total
