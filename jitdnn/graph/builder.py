"""What a front end makes a graph with. It knows nothing of any one library's rules for types."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from ..isa.types import BOOL, S32, S64, U8, U64, Type
from ..kernels.expr.node import Expr, apply, bits, constant, equal, is_nan, read, select
from ..kernels.symbolic import is_symbolic
from ..ops.loop import broadcast_shape
from ..ops.op import Op, Shape
from ..ops.run import Constant
from ..reference.cast import Array, type_of
from .nodes import Graph, Kind, Node, Source
from .views import View, dense_strides

_NEUTRAL = {"add": 0, "mul": 1, "maximum": -math.inf, "minimum": math.inf}
_PART_OF_THE_CODE = (0, 1, -1, math.inf, -math.inf)  # other numbers may come from a shape, and change with it


class Builder:
    def __init__(self, graph: Graph, source: Callable[[], Source | None] = lambda: None) -> None:
        self.graph, self.source = graph, source
        self._scalars: dict[tuple[Any, bytes], View] = {}
        self._immediates: dict[Node, Expr] = {}

    def add(self, kind: Kind, element: Type, shape: Shape, *operands: View, detail: Any = None) -> View:
        if 0 in shape:
            kind, operands, detail = Kind.EMPTY, (), None
        self.graph.nodes.append(node := Node(kind, element, shape, operands, detail, self.source()))
        return View.of(node)

    # Leaves

    def input(self, number: int, element: Type) -> Node:
        self.graph.nodes.append(node := Node(Kind.INPUT, element, (), detail=number))
        return node

    def empty(self, element: Type, shape: Shape) -> View:
        return self.add(Kind.EMPTY, element, shape)

    def constant(self, values: Constant) -> View:
        return self.add(Kind.CONSTANT, *values.layout[:2], detail=values)

    def scalar(self, value: Array) -> View:
        if (key := (value.dtype, value.tobytes())) not in self._scalars:
            view = self._scalars[key] = self.constant(Constant(value))
            if value.item() in _PART_OF_THE_CODE:
                pattern = int.from_bytes(key[1], "little")
                self._immediates[view.node] = bits(pattern, type_of(value.dtype))
        return self._scalars[key]

    def counting(self, start: int, shape: Shape = (), step: int = 0) -> View:
        """Integers from `start`, which may be a `Size`, along one axis at most."""
        view = self.add(Kind.POSITION, S64, shape)
        return self.copy(view.with_axes([(length, step) for length in shape], start))

    def number(self, value: int) -> View:
        return self.counting(value) if is_symbolic([value]) else self.scalar(np.array(value, np.int64))

    def fill(self, value: Expr, shape: Shape) -> View:
        return self.add(Kind.MAP, value.type, shape, detail=value)

    # Elementwise

    def map(self, function: Callable[..., Expr], *operands: View) -> View:
        """`function` gets an expression for each operand. They are broadcast against each other."""
        shape = broadcast_shape([each.shape for each in operands])
        kept: dict[View, Expr] = {}
        terms = [
            self._immediates.get(each.node)
            or kept.setdefault(each.broadcast(shape), read(len(kept), each.type))
            for each in operands
        ]
        root = function(*terms)
        return self.add(Kind.MAP, root.type, shape, *kept, detail=root)

    def copy(self, view: View) -> View:
        return self.map(lambda x: x, view)

    def convert(self, view: View, element: Type) -> View:
        return view if view.type is element else self.map(lambda x: x.convert(element), view)

    def reshape(self, view: View, shape: Shape) -> View:
        return view.reshaped(shape) or View(self.copy(view).node, shape, dense_strides(shape))

    # Reductions

    def reduce(self, op: str, view: View, axes: Sequence[int]) -> View:
        """The result lacks those axes. `op` is "add", "mul", "maximum" or "minimum"."""
        if view.type is BOOL:
            as_bytes = self.reduce(
                "maximum" if op in ("add", "maximum") else "minimum", self.convert(view, U8), axes
            )
            return self.convert(as_bytes, BOOL)
        kept = [axis for axis in range(len(view.shape)) if axis not in axes]
        terms = view.transposed([*kept, *(axis for axis in sorted(axes) if view.shape[axis] != 1)])
        shape = terms.shape[: len(kept)]
        if not terms.size:
            return self.fill(constant(_NEUTRAL[op], view.type), shape)
        return (
            self.copy(terms)
            if terms.shape == shape
            else self.add(Kind.REDUCE, view.type, shape, terms, detail=op)
        )

    def spread(self, reduced: View, shape: Shape, axes: Sequence[int]) -> View:
        """A reduction's result, repeated along the axes that it lost."""
        own = iter(reduced.axes)
        return reduced.with_axes(
            [(length, 0) if axis in axes else next(own) for axis, length in enumerate(shape)]
        )

    def first_extreme(self, op: str, view: View, axes: Sequence[int]) -> View:
        """The place, counting through those axes, of the first extreme value, or else the first NaN."""
        lengths = tuple(length if axis in axes else 1 for axis, length in enumerate(view.shape))
        element = S32 if view.type.size < 8 and math.prod(lengths) < 2**31 else S64
        places, best = self.add(Kind.POSITION, element, lengths), self.reduce(op, view, axes)

        def place_if_best(x: Expr, extreme: Expr, place: Expr) -> Expr:
            is_best = equal(x, extreme) if x.type.integer or x.type is BOOL else equal(x, extreme) | is_nan(x)
            return select(is_best, place, math.inf)

        return self.reduce(
            "minimum", self.map(place_if_best, view, self.spread(best, view.shape, axes), places), axes
        )

    def scan(self, op: str, view: View, axis: int) -> View:
        """For elements of four or eight bytes."""
        if view.shape[axis] == 1:
            return self.copy(view)
        return self.add(Kind.SCAN, view.type, view.shape, view, detail=(op, axis))

    # Indices and writes

    def offsets(self, indices: View, length: int, stride: int, fail: Callable[[], NoReturn]) -> View:
        """Of places along an axis, which count from its end if negative. One outside it calls `fail`."""
        count, step = self.number(length), self.number(stride)

        def from_start(index: Expr, end: Expr) -> Expr:
            wide = index.convert(S64)
            return select(wide < 0, wide + end, wide) if index.type.signed else wide

        def inside(index: Expr, end: Expr) -> Expr:
            """Whatever another thread has written there since the check."""
            return apply("min", from_start(index, end).bitcast(U64), (end - 1).bitcast(U64)).bitcast(S64)

        self.check(
            self.map(lambda at, end: from_start(at, end).bitcast(U64) >= end.bitcast(U64), indices, count),
            fail,
        )
        return self.map(lambda index, end, unit: inside(index, end) * unit, indices, count, step)

    def check(self, is_wrong: View, fail: Callable[[], NoReturn]) -> None:
        if is_wrong.size:
            flag = self.reduce("maximum", self.convert(is_wrong, S32), range(len(is_wrong.shape)))
            self.add(Kind.CHECK, U8, (), self.map(lambda x: x.wrap(U8), flag), detail=fail)

    def gather(self, source: View, offsets: View) -> View:
        """They have one shape."""
        return self.add(Kind.GATHER, source.type, source.shape, source, offsets)

    def update(self, part: View, values: View, *offsets: View) -> Node:
        """A node's next version. Offsets vary along one axis at most; of two equal ones, the later wins."""
        base, values = part.node, values.broadcast(part.shape)
        if not part.size:
            return base
        # The copy gets memory of its own only if the values overlap the part.
        return self.add(Kind.UPDATE, base.type, base.shape, part, self.copy(values), *offsets).node

    def concatenate(self, parts: Sequence[View], axis: int) -> View:
        first, start = parts[0], 0
        shape = (*first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :])
        whole = self.empty(first.type, shape)
        for part in parts:
            whole = View.of(
                self.update(whole.sliced(axis, slice(start, start := start + part.shape[axis])), part)
            )
        return whole

    def call(self, op: Op, *operands: View) -> View:
        element, shape = op.infer([each.layout for each in operands])
        return self.add(Kind.CALL, element, shape, *operands, detail=op)
