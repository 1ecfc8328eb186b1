"""A loop while fusion fills it, and its translation into expressions over buffers."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence

from ..isa.types import BOOL, F32, F64, TYPES, U8
from ..kernels.expr.node import Expr, apply, read, rewrite, substitute
from ..kernels.fused.formula import SCALAR, Shifted
from ..kernels.symbolic import is_symbolic, typical
from ..ops.fused import FusedOp
from ..ops.op import Shape
from .nodes import Kind, Node
from .passes.constants import is_known, values_of
from .steps import Step
from .views import View

_MOST_NEIGHBOURS = 32


def trimmed(view: View) -> View:
    """As a key that stays the same when a loop gains axes: no shape, and no strides of 0 at the end."""
    strides = view.strides
    while strides and not strides[-1]:
        strides = strides[:-1]
    return View(view.node, (), strides, view.offset)


class Loop:
    """Every view here has the loop's axes."""

    def __init__(
        self,
        position: int,
        root: Node,
        value: View,
        target: View,
        part: View | None = None,
        offsets: View | None = None,
    ) -> None:
        """An update has the `part` of the earlier version that it overwrites, and perhaps `offsets`."""
        self.position, self.root, self.shape = position, root, target.shape
        self._part, self._offsets = part, offsets
        self.results = [
            (value, target)
        ]  # the root's is last, so that nothing is read after it is overwritten
        self.members: dict[View, list[View]] = {}  # what it computes, last first, and from what
        self.widest = root.type.size
        self.reads: set[View] = set()
        self.row: Shape = (root.detail[1],) if root.kind is Kind.SCAN else ()
        self.unrolled: Shape = ()  # short axes, each of whose places gets its own results
        self.is_open = offsets is None and root.kind is not Kind.SCAN  # to reductions, and to more results

    def padded(self, view: View) -> View:
        return View(
            view.node, self.shape, view.strides + (0,) * (len(self.shape) - len(view.strides)), view.offset
        )

    def repeated_axes(self, view: View) -> Shape:
        return tuple([axis for axis, (length, stride) in enumerate(view.axes) if length > 1 and not stride])

    def visits_once(self, view: View) -> bool:
        """Whether the loop has each element of the node, once or once for each row."""
        moving = view.with_axes(sorted([axis for axis in view.axes if axis[1]], key=lambda axis: -axis[1]))
        return moving.is_whole and self.repeated_axes(view) in ((), self.row)

    def may_read(self, view: View) -> bool:
        """A view of what it overwrites: each element just before it is written, or none that ever is."""
        assert self._part
        own, other = self._part.span(), view.span()
        is_apart = own.stop <= other.start or other.stop <= own.start
        return self._offsets is None and (is_apart or trimmed(view) == trimmed(self._part))

    def row_for(self, view: View, lengths: Shape | None) -> Shape | None:
        """The axes that could be the row, if this view is to be reduced from rows with those lengths."""
        if not (lengths and self.is_open):
            return None
        repeated = tuple([axis for axis in self.repeated_axes(view) if axis not in self.unrolled])
        row = self.row or repeated or tuple(range(len(self.shape), len(self.shape) + len(lengths)))
        fits = not (self.row or repeated) or (
            repeated == row and tuple([self.shape[axis] for axis in row]) == lengths
        )
        return row if fits else None

    def take_row(self, view: View, terms: View) -> View:
        """`terms` has the view's axes and then the reduction's own. Returns it with those along the row."""
        rank = len(view.shape)
        self.row = self.row_for(view, terms.shape[rank:]) or ()
        if self.row[0] == rank:
            self.shape = terms.shape
            return terms
        strides = list(terms.strides[:rank])
        for axis, stride in zip(self.row, terms.strides[rank:], strict=True):
            strides[axis] = stride
        return View(terms.node, self.shape, tuple(strides), terms.offset)

    def as_step(self) -> Step:
        writer = _Writer(self)
        corners = list(itertools.product(*[range(self.shape[axis]) for axis in self.unrolled]))
        values = [writer.values(corner) for corner in corners]
        roots = [own[index] for index in range(len(self.results)) for own in values]
        writes = [writer.pinned(target, corner) for _, target in self.results for corner in corners]
        if self.root.kind is Kind.SCAN:
            roots = [Expr("scan", roots[0].type, (roots[0],), self.root.detail[0])]
        if self._offsets:
            offsets = writer.buffer(self._offsets)
            writer.indirect.append((len(writer.buffers), offsets))
        reads = tuple([view for view, _ in writer.buffers])
        op = FusedOp(
            rewrite([root.convert(U8) if root.type is BOOL else root for root in roots], _widened_as_loaded),
            self.row if any(node.kind in (Kind.REDUCE, Kind.SCAN) for node in self._nodes()) else (),
            tuple(writer.scalars),
            tuple(writer.indirect),
            tuple([(at, view.offset) for at, view in enumerate(reads) if view.node.kind is Kind.POSITION]),
            _shifted(reads, {buffer for pair in writer.indirect for buffer in pair}),
        )
        sources = dict.fromkeys([node.source for node in self._nodes() if node.source])
        return Step(op, reads, tuple(writes), tuple(sources), self.position)

    def _nodes(self) -> list[Node]:
        return [*[view.node for view in reversed(self.members)], self.root]


class _Writer:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self.buffers: dict[tuple[View, int | None], int] = {}  # each with the buffer of its offsets, if any
        self.scalars: list[bytes] = []
        self.indirect: list[tuple[int, int]] = []
        self._scalar_reads: dict[tuple[Node, int], Expr] = {}

    def pinned(self, view: View, corner: Shape) -> View:
        view = self._loop.padded(view)
        for axis, index in zip(self._loop.unrolled, corner, strict=True):
            view = view.sliced(axis, slice(index, index + 1))
        return view

    def buffer(self, view: View, offsets: int | None = None) -> int:
        if offsets is not None and (view, offsets) not in self.buffers:
            self.indirect.append((len(self.buffers), offsets))
        return self.buffers.setdefault((view, offsets), len(self.buffers))

    def _read(self, view: View, offsets: int | None = None) -> Expr:
        node, stored = view.node, U8 if view.type is BOOL else view.type
        if offsets is None and not any(view.strides) and is_known(view.with_axes(())):
            if (node, view.offset) not in self._scalar_reads:
                self._scalar_reads[node, view.offset] = read((SCALAR, len(self.scalars)), stored)
                self.scalars.append(values_of(view.with_axes(())).tobytes())
            value = self._scalar_reads[node, view.offset]
        else:
            value = read(self.buffer(view, offsets), stored)
        return apply("!=", value, 0) if view.type is BOOL else value

    def values(self, corner: Shape) -> list[Expr]:
        """Of the loop's results, at one place along the unrolled axes."""
        computed: dict[View, Expr] = {}

        def value(view: View) -> Expr:
            return computed.get(trimmed(view)) or self._read(self.pinned(view, corner))

        for view, operands in reversed(self._loop.members.items()):
            node = view.node
            if node.kind is Kind.GATHER:
                source, offsets = (self.pinned(each, corner) for each in operands)
                computed[view] = self._read(source, self.buffer(offsets))
            elif node.kind is Kind.REDUCE:
                computed[view] = value(operands[0]).reduce(node.detail)
            else:
                terms = {read(index, each.type): value(each) for index, each in enumerate(operands)}
                (computed[view],) = substitute([node.detail], terms)
        return [value(view) for view, _ in self._loop.results]


def _shifted(reads: Sequence[View], indirect: Collection[int]) -> Shifted:
    """Neighbours within a row, as a filter reads them. Distances between rows change with the shape."""
    leaders: dict[tuple[Node, Shape], list[int]] = {}
    found = []
    for buffer, view in enumerate(reads):
        if buffer not in indirect and view.node.kind is not Kind.POSITION:
            finest, *others = sorted([abs(typical(stride)) for stride in view.strides if stride]) or [1]
            reach, own = (
                min([_MOST_NEIGHBOURS * finest, *others]),
                leaders.setdefault((view.node, view.strides), []),
            )
            distances = [(each, view.offset - reads[each].offset) for each in own]
            near = [pair for pair in distances if not is_symbolic(pair) and abs(pair[1]) < reach]
            found += [(buffer, leader, distance * view.type.size) for leader, distance in near[:1]]
            own += [] if near else [buffer]
    return tuple(found)


def _widened_as_loaded(node: Expr) -> Expr:
    source = node.operands[0] if node.op == "convert" and node.type in (F32, F64) else None
    is_stored = source and source.op == "read" and isinstance(source.value, int) and source.type in TYPES
    return (
        read(source.value, node.type) if source and is_stored and source.type.size < node.type.size else node
    )
