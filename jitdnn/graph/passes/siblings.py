"""Merges the products of one input with several constant matrices, such as attention's Q, K and V.

One wide product reads the input once, and makes the threads meet once. Its readers get slices of the result.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np

from ...ops.matmul import MatmulOp
from ...ops.op import Layout
from ...ops.run import Constant
from ..builder import Builder
from ..nodes import Graph, Kind, Node
from ..views import View
from .affine import Affine, affine_of, set_affine
from .constants import derived, values_of


def _could_join_it(reader: Node | None, product: Node) -> bool:
    """A result, or a loop over all of a product, costs nothing only while that product stands alone."""
    if reader is None or reader.kind is Kind.UPDATE:
        return True
    return reader.kind is Kind.MAP and any(
        view.node is product and view.is_permuted_whole for view in reader.operands
    )


def _side_by_side(matrices: Sequence[View], columns: Sequence[slice]) -> Constant:
    layout = Layout.contiguous(matrices[0].type, (matrices[0].shape[0], columns[-1].stop))
    parts = [
        (matrix.node.detail, partial(lambda own, values: values[:, own], own))
        for matrix, own in zip(matrices, columns, strict=True)
    ]
    return Constant.made_by(layout, lambda: np.hstack(list(map(values_of, matrices))), parts)


def _merge(products: Sequence[Node], affines: Sequence[Affine], builder: Builder) -> None:
    first, matrices = products[0], [each.operands[1] for each in products]
    widths = [each.shape[1] for each in matrices]
    columns = [slice(*pair) for pair in itertools.pairwise(itertools.accumulate(widths, initial=0))]
    weights = builder.constant(derived("side by side", matrices, partial(_side_by_side, matrices, columns)))
    shape = (*first.shape[:-1], sum(widths))
    merged = dataclasses.replace(first, shape=shape, operands=(first.operands[0], weights))
    merged.absorbed = tuple([source for each in products for source in (each.source, *each.absorbed)])
    scales, shifts = [each.scale for each in affines], [each.shift for each in affines]
    joined = [np.concatenate(list(map(np.broadcast_to, each, widths))) for each in (scales, shifts)]
    set_affine(merged, Affine(*joined), builder)
    builder.graph.nodes.append(merged)
    for product, own in zip(products, columns, strict=True):
        product.become_copy(View.of(merged).sliced(-1, own))


def merge_siblings(graph: Graph) -> None:
    readers, families = graph.readers(), defaultdict[Hashable, list[Node]](list)
    for node in graph.nodes:
        if type(op := node.detail) is MatmulOp and len(node.operands[1].shape) == 2:
            plain = dataclasses.replace(op, epilogue=None, fused="")
            if not any(_could_join_it(reader, node) for reader in readers[node]):
                families[plain, node.operands[0], node.operands[1].type].append(node)
    by_first = {}
    for family in families.values():
        members = {node: affine for node in family if (affine := affine_of(node))} if len(family) > 1 else {}
        if len(members) > 1:
            by_first[next(iter(members))] = members
    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        if node in by_first:
            _merge(list(by_first[node]), list(by_first[node].values()), Builder(graph))
        graph.nodes.append(node)
