"""Turns the zeros written around a convolution's input into its own padding, which costs no copy."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection

from ...kernels.expr.node import walk
from ...kernels.symbolic import is_symbolic
from ...ops.conv import ConvOp
from ...reference.expr import evaluate
from ..nodes import Graph, Kind, Node
from ..views import View, through
from .constants import is_known, values_of


def _original(view: View, overwritten: Collection[Node]) -> View:
    """What it is a copy of, if that never changes."""
    while view.node.is_copy and view.node.operands[0].node not in overwritten:
        if not (found := through(view, view.node.operands)):
            break
        (view,) = found
    return view


def _is_zero(view: View) -> bool:
    if view.node.kind is Kind.MAP:
        return not (view.node.operands or evaluate(walk([view.node.detail]), {}))
    return not any(view.strides) and is_known(number := view.with_axes(())) and not values_of(number)


def _inside(padded: Node, overwritten: Collection[Node]) -> tuple[View, View] | None:
    """The one part that is not zeros, and its values."""
    node, written, others = padded, 0, []
    while node.kind is Kind.UPDATE and len(node.operands) == 2:
        part, values = node.operands[0], _original(node.operands[1], overwritten)
        others += [] if _is_zero(values) else [(part, values)]
        node, written = part.node, written + part.size
    # What starts empty is always filled, so parts that add up to its size do not overlap.
    return others[0] if node.kind is Kind.EMPTY and len(others) == 1 and written == padded.size else None


def _fold(conv: Node, overwritten: Collection[Node]) -> None:
    (x, *others), geometry = conv.operands, conv.detail.geometry
    whole = x.transposed(order := x.order)
    if whole != View.of(x.node) or not (inside := _inside(x.node, overwritten)):
        return
    part, values = inside
    if (
        len(part.shape) != len(x.shape)
        or part.axes != whole.with_axes(zip(part.shape, whole.strides, strict=True)).axes
    ):
        return
    margins, offset = [], part.offset
    for (length, stride), inner in zip(whole.axes, part.shape, strict=True):
        before, offset = divmod(offset, stride) if stride else (0, offset)
        margins.append((before, length - inner - before))
    back = tuple(map(order.index, range(len(order))))
    batch, channels, *spatial = [margins[axis] for axis in geometry.channels_first(back)]
    if batch == channels == (0, 0) and not any(map(is_symbolic, spatial)) and geometry.padding is not None:
        pairs = zip(geometry.padding, spatial, strict=True)
        padding = tuple([(own[0] + more[0], own[1] + more[1]) for own, more in pairs])
        conv.detail = dataclasses.replace(
            conv.detail, geometry=dataclasses.replace(geometry, padding=padding)
        )
        conv.operands = values.transposed(back), *others
        conv.absorbed += (x.node.source,)


def fold_padding(graph: Graph) -> None:
    overwritten = graph.overwritten()
    for node in graph.nodes:
        if (
            type(node.detail) is ConvOp
            and node.operands[0].node.kind is Kind.UPDATE
            and not node.detail.zero_point
        ):
            _fold(node, overwritten)
