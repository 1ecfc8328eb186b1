"""Views as strides: every way of looking at a node that moves no data. Strides count elements."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from ..isa.types import BOOL, U8, Type
from ..kernels.nest import Axis, merge_axes
from ..kernels.symbolic import typical
from ..ops.op import Layout, Shape
from .nodes import Kind, Node
from .sizes import selected


@lru_cache(4096)
def dense_strides(shape: Shape) -> Shape:
    """Like all strides here, they are 0 along an axis of one element, so that equal views compare equal."""
    return tuple([math.prod(shape[axis + 1 :]) * (length > 1) for axis, length in enumerate(shape)])


class View(NamedTuple):
    node: Node
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def of(cls, node: Node) -> View:
        return cls(node, node.shape, dense_strides(node.shape))

    @property
    def type(self) -> Type:
        return self.node.type

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def layout(self) -> Layout:
        """As an Op sees it. A truth value is a byte."""
        element, strides = U8 if self.node.kind is Kind.POSITION else self.node.type, self.strides
        if (
            1 in self.shape and self.node.kind is not Kind.POSITION
        ):  # kernels choose by strides, and take a dense one for the usual case
            pairs = enumerate(zip(self.shape, strides, strict=True))
            strides = tuple(
                [step if length > 1 else math.prod(self.shape[axis + 1 :]) for axis, (length, step) in pairs]
            )
        return Layout(
            U8 if element is BOOL else element, self.shape, tuple([element.size * each for each in strides])
        )

    @property
    def is_dense(self) -> bool:
        return self.strides == dense_strides(self.shape)

    @property
    def is_whole(self) -> bool:
        """Whether it has all the node's elements, in their order."""
        return not self.offset and self.is_dense and self.size == self.node.size

    @property
    def order(self) -> Shape:
        """Its axes, outermost first. One along which it does not move stays behind the one before it."""
        steps: list[float] = []
        for stride in self.strides:
            steps.append(abs(typical(stride)) or (steps[-1] if steps else math.inf))
        return tuple(sorted(range(len(steps)), key=steps.__getitem__, reverse=True))

    @property
    def is_permuted_whole(self) -> bool:
        """Whether it has each of the node's elements once."""
        return self.transposed(self.order).is_whole

    @property
    def rows_are_dense(self) -> bool:
        """Along the last axis that has more than one element."""
        return next(
            (typical(stride) == 1 == stride for length, stride in self.axes[::-1] if length > 1), True
        )

    def span(self) -> range:
        """From its lowest element to its highest."""
        reaches = [(length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True)]
        below, above = (
            sum([each for each in reaches if each < 0]),
            sum([each for each in reaches if each > 0]),
        )
        return range(self.offset + below, self.offset + above + 1)

    def with_axes(self, axes: Iterable[tuple[int, int]], further: int = 0) -> View:
        """Each is a length and a stride."""
        axes = list(axes)
        strides = tuple([stride if length > 1 else 0 for length, stride in axes])
        return View(self.node, tuple([length for length, _ in axes]), strides, self.offset + further)

    @property
    def axes(self) -> list[tuple[int, int]]:
        return list(zip(self.shape, self.strides, strict=True))

    def transposed(self, order: Iterable[int]) -> View:
        return self.with_axes(map(self.axes.__getitem__, order))

    def sliced(self, axis: int, part: slice) -> View:
        axes, (start, count, step), stride = self.axes, selected(self.shape[axis], part), self.strides[axis]
        axes[axis] = count, step * stride
        return self.with_axes(axes, start * stride if count else 0)

    def at(self, axis: int, index: int) -> View:
        """Without that axis."""
        axes = self.axes
        return self.with_axes(axes, index * axes.pop(axis)[1])

    def broadcast(self, shape: Shape) -> View:
        if shape == self.shape:
            return self
        extra = len(shape) - len(self.shape)
        if extra < 0 or any(own not in (1, new) for own, new in zip(self.shape, shape[extra:], strict=True)):
            raise ValueError(f"could not broadcast an array of shape {self.shape} to shape {shape}")
        return View(self.node, shape, (0,) * extra + self.strides, self.offset)

    def reshaped(self, shape: Shape) -> View | None:
        """None if no strides give the elements in that order."""
        if self.is_dense or not self.size:
            return View(self.node, shape, dense_strides(shape), self.offset)
        runs = merge_axes([Axis(length, (stride,)) for length, stride in self.axes])
        axes, left, stride = [], 1, 0
        for length in reversed(shape):
            if left == 1 and length > 1:
                left, (stride,) = runs.pop()
            if left % length:
                return None
            axes.append((length, stride))
            left, stride = left // length, stride * length
        return self.with_axes(reversed(axes))


def as_its_node_sees(views: Sequence[View], whole: View) -> list[View] | None:
    """Views of one shape with a view of each of a node's elements, rearranged to that node's shape."""
    if not whole.transposed(order := whole.order).is_whole:
        return None
    reshaped = [view.transposed(order).reshaped(whole.node.shape) for view in views]
    return None if None in reshaped else [view for view in reshaped if view]


def through(view: View, operands: Sequence[View]) -> list[View] | None:
    """The elements of a node's operands that a view's elements are made from; None if no strides reach them.

    An offset into the node is a number whose digits are its indices. If each of the view's strides adds to
    some digits and none ever carries, then each index is linear in the view's, and so are the operands'.
    Operands may have more axes than the node. Those stay at their end.
    """
    rank, own = len(view.node.shape), View.of(view.node)
    if view == own:
        return list(operands)
    axes = merge_axes(
        [*map(Axis, own.shape, zip(own.strides, *[each.strides for each in operands], strict=False))]
    )

    def digits(number: int) -> list[int]:
        found, rest = [], abs(number)
        for axis in axes:
            digit, rest = divmod(rest, axis.strides[0])
            found.append(digit if number > 0 else -digit)
        return found

    start, moves = digits(view.offset), [digits(stride) for stride in view.strides]
    for place, axis in enumerate(axes):
        reaches = [move[place] * (length - 1) for move, length in zip(moves, view.shape, strict=True)]
        below, above = (
            sum([each for each in reaches if each < 0]),
            sum([each for each in reaches if each > 0]),
        )
        if start[place] + below < 0 or start[place] + above >= axis.length:
            return None
    views = []
    for number, operand in enumerate(operands, 1):
        offset, *strides = [
            sum([digit * axis.strides[number] for digit, axis in zip(move, axes, strict=True)])
            for move in (start, *moves)
        ]
        shape = view.shape + operand.shape[rank:]
        views.append(View(operand.node, shape, (*strides, *operand.strides[rank:]), operand.offset + offset))
    return views
