"""A program as a list of nodes, in the order in which its author wrote them.

A node is an array, laid out contiguously. Its operands are views of earlier nodes, so slices, transposes
and broadcasts are no nodes at all. No node ever changes: a write makes a new version, in the same memory.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple

from ..isa.types import Type
from ..kernels.expr.node import read
from ..ops.op import Shape

if TYPE_CHECKING:
    from .views import View


class Kind(Enum):
    """With what its `detail` is, and its operands."""

    INPUT = auto()  # its number. It is just memory, whose views have the caller's strides
    CONSTANT = auto()  # a `Constant`
    EMPTY = auto()
    POSITION = auto()  # 0, 1, 2, ..., with no memory
    MAP = auto()  # an `Expr`, whose read i is operand i. They have the node's shape
    REDUCE = auto()  # an op of `Expr`. The operand has the node's axes, and then those to reduce
    SCAN = auto()  # such an op and an axis. It gives each total so far
    GATHER = auto()  # a source, and how many elements further on in it each one lies
    UPDATE = auto()  # a part of the earlier version, its new values, and perhaps offsets as for a gather
    CALL = auto()  # an `Op`, and its inputs
    CHECK = auto()  # a function that raises, if the operand's one byte is not 0


class Source(NamedTuple):
    """Where the author asked for a node."""

    file: str
    line: int


@dataclass(eq=False, slots=True, repr=False)
class Node:
    kind: Kind
    type: Type
    shape: Shape
    operands: tuple[View, ...] = ()
    detail: Any = None
    source: Source | None = None
    absorbed: tuple[Source | None, ...] = ()  # those of the nodes whose work it has taken over

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_copy(self) -> bool:
        return self.kind is Kind.MAP and self.detail.op == "read" and len(self.operands) == 1

    def become_copy(self, view: View) -> None:
        """For a pass that has put its values elsewhere."""
        self.kind, self.operands, self.detail = Kind.MAP, (view,), read(0, view.type)

    def become(self, other: Node) -> None:
        """For a pass that has found another way to the same values."""
        self.kind, self.operands, self.detail = other.kind, other.operands, other.detail


@dataclass
class Graph:
    nodes: list[Node] = field(default_factory=list)
    results: list[View] = field(default_factory=list)

    def readers(self) -> defaultdict[Node, list[Node | None]]:
        """For each node, one for each view of it. None stands for a result."""
        readers = defaultdict[Node, list[Node | None]](list)
        for node in self.nodes:
            for view in node.operands:
                readers[view.node].append(node)
        for view in self.results:
            readers[view.node].append(None)
        return readers

    def overwritten(self) -> dict[Node, int]:
        """The nodes that have a next version, with its position."""
        return {node.operands[0].node: at for at, node in enumerate(self.nodes) if node.kind is Kind.UPDATE}

    def memories(self) -> dict[Node, Node]:
        """For each node, its first version."""
        first: dict[Node, Node] = {}
        for node in self.nodes:
            first[node] = first[node.operands[0].node] if node.kind is Kind.UPDATE else node
        return first
