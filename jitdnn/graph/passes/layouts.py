"""Keeps images channels-last, and lets readers look through copies, so that transposes cancel.

A convolution's result is laid out channels-last, whatever its author asked for. Elementwise steps, pools,
resizes and concatenations then take the order of their operands. A node whose values have moved stays behind
as a copy of them, for any reader whose view no strides can translate. If there is none, it is dead code.
"""

from __future__ import annotations

import dataclasses

from ...ops.conv import ConvolutionOp
from ...ops.loop import LoopOp
from ...ops.op import Shape
from ...ops.pooling import PoolOp
from ...ops.resize import ResizeOp
from ..builder import Builder
from ..nodes import Graph, Kind, Node
from ..views import View, through


def _is_permuted(order: Shape) -> bool:
    return order != tuple(range(len(order)))


def _transposed_back(view: View, order: Shape) -> View:
    return view.transposed(map(order.index, range(len(order))))


class _Layouts:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._overwritten = graph, {*graph.overwritten()}
        self._last_conv = next(
            (node for node in reversed(graph.nodes) if isinstance(node.detail, ConvolutionOp)), None
        )
        self._read_across = {
            view.node for node in graph.nodes for view in node.operands if not view.rows_are_dense
        }
        self._moved: dict[Node, View] = {}  # where each one's values are now, in its shape

    def translated(self, view: View) -> View:
        while view.node in self._moved and (found := through(view, [self._moved[view.node]])):
            (view,) = found
        return view

    def visit(self, node: Node) -> None:
        given = node.operands
        # Offsets count through the memory that they were made for.
        kept = node.kind is Kind.GATHER or (node.kind is Kind.UPDATE and len(given) > 2)
        node.operands = (*given[:kept], *map(self.translated, given[kept:]))
        orders = [
            new.order for old, new in zip(given, node.operands, strict=True) if new.node is not old.node
        ]
        if node.kind is Kind.UPDATE:
            self._update(node, given[0])
        elif isinstance(node.detail, ConvolutionOp):
            self._convolution(node)
        elif node.kind is Kind.MAP and (order := next(filter(_is_permuted, orders), None)):
            shape, operands = (
                tuple([node.shape[axis] for axis in order]),
                [view.transposed(order) for view in node.operands],
            )
            self._move(node, dataclasses.replace(node, shape=shape, operands=tuple(operands)), order)
        else:
            self._keep(node)
            if node.kind is Kind.CALL and node.operands[0].node is not given[0].node:
                self._follow(node, orders[0])
            elif self._last_conv and isinstance(node.detail, PoolOp | ResizeOp):  # of tokens, say
                self._follow(node, given[0].order)

    def _keep(self, node: Node) -> None:
        self._graph.nodes.append(node)
        # Positions have no memory, so only a loop may read them.
        source = (
            node.operands[0] if node.is_copy and node.operands[0].node.kind is not Kind.POSITION else None
        )
        if source and source.rows_are_dense and self._overwritten.isdisjoint((node, source.node)):
            self._moved[node] = source

    def _move(self, node: Node, permuted: Node, order: Shape) -> None:
        self._overwritten |= {permuted} if node in self._overwritten else set()
        self._keep(permuted)
        self._leave(node, _transposed_back(View.of(permuted), order))

    def _leave(self, node: Node, values: View) -> None:
        node.become_copy(values)
        self._moved[node] = values
        self._graph.nodes.append(node)

    def _convolution(self, node: Node) -> None:
        """One that is alone, on channels-first data, has nothing to gain, unless its pixels become tokens."""
        op, (x, weights, *arrays), order = node.detail, node.operands, (0, *range(2, len(node.shape)), 1)
        is_alone = node is self._last_conv and node not in self._read_across
        if op.geometry.channels_last or (is_alone and not x.transposed(order).rows_are_dense):
            return self._keep(node)
        arrays[op.per_channel :] = [
            view.broadcast(node.shape).transposed(order) for view in arrays[op.per_channel :]
        ]
        x = x.transposed(order)
        if (
            not x.rows_are_dense and x.node.kind is not Kind.INPUT
        ):  # the step that computes it can transpose it
            x = Builder(self._graph, lambda: node.source).copy(x)
        permuted = dataclasses.replace(
            node,
            shape=tuple([node.shape[axis] for axis in order]),
            operands=(x, weights, *arrays),
            detail=dataclasses.replace(op, geometry=dataclasses.replace(op.geometry, channels_last=True)),
        )
        return self._move(node, permuted, order)

    def _follow(self, node: Node, order: Shape) -> None:
        """A pool or the like gets a copy in its input's order, which `placement` makes it write itself."""
        keeps_axes = isinstance(node.detail, LoopOp) or node.detail.operands == ("x",)
        if (
            keeps_axes
            and len(order) == len(node.shape)
            and _is_permuted(order)
            and node not in self._overwritten
        ):
            copy = Builder(self._graph, lambda: node.source).copy(View.of(node).transposed(order))
            self._moved[node] = _transposed_back(copy, order)

    def _update(self, node: Node, part: View) -> None:
        """A concatenation starts in the order of its first part."""
        base, (own, values, *offsets) = part.node, node.operands
        is_new = base.kind is Kind.EMPTY and not offsets and len(values.shape) == len(base.shape)
        if is_new and _is_permuted(order := values.order) and self._last_conv:
            empty = Builder(self._graph).empty(base.type, tuple([base.shape[axis] for axis in order]))
            self._moved[base] = _transposed_back(empty, order)
            own = self.translated(part)
        if own.node is base:
            return self._keep(node)
        version = dataclasses.replace(node, shape=own.node.shape, operands=(own, values))
        self._overwritten |= {version} if node in self._overwritten else set()
        self._keep(version)
        return self._leave(node, self._moved[base]._replace(node=version))


def choose_layouts(graph: Graph) -> None:
    layouts, nodes, graph.nodes = _Layouts(graph), graph.nodes, []
    for node in nodes:
        layouts.visit(node)
    graph.results = [new if (new := layouts.translated(view)).is_whole else view for view in graph.results]
