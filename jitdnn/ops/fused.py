"""The loop that a program's elementwise steps, reductions, gathers and scatters are fused into."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..isa.types import POSITION, Type
from ..kernels.expr.node import Expr, walk
from ..kernels.fused.formula import SCALAR, Formula, Indirect, Shifted
from ..kernels.fused.planner import plan_loop
from ..reference.cast import Array, numpy_type
from ..reference.expr import evaluate
from ..reference.layout import element_offsets, reached_from
from .loop import axes_of, describe, fixed_axes
from .op import OUT, Context, Layout, Lowering, Op, Shape


@dataclass(frozen=True)
class FusedOp(Op):
    """Its buffers all have one shape. The results go to the last ones, so all but one pass as inputs."""

    results: tuple[Expr, ...]
    row: Shape = ()  # the axes that it reduces or scans
    scalars: tuple[bytes, ...] = ()  # they come with the task, so other values need no other kernel
    indirect: Indirect = ()
    positions: tuple[tuple[int, int], ...] = ()  # buffers whose elements are their own offsets, from that one
    shifted: Shifted = ()

    @property
    def takes_sizes(self) -> bool:
        return True

    def infer(self, inputs: Sequence[Layout]) -> tuple[Type, Shape]:
        return self.results[-1].type, inputs[0].shape

    def lower(self, inputs: Sequence[Layout], out: Layout, context: Context) -> Lowering:
        layouts, firsts = [*inputs, out], dict(self.positions)
        types = tuple([POSITION if at in firsts else each.type for at, each in enumerate(layouts)])
        origin = [firsts.get(at, 0) for at in range(len(layouts))]
        formula = Formula.of("loop", context.level, self.results, types, self.indirect)
        outer = axes_of(out.shape, layouts)
        fixed = fixed_axes(outer, context)
        row = [outer.pop(axis) for axis in reversed(self.row)]
        scatters = len(inputs) in dict(self.indirect)  # of two writes to one place, the later must win
        words = [int.from_bytes(each, "little", signed=True) for each in self.scalars]
        threads = 1 if scatters else context.threads
        loop = plan_loop(
            formula,
            outer,
            row,
            context.target,
            threads,
            origin,
            context.out_is_cold,
            words,
            self.shifted,
            may_prefetch=True,
            fixed=fixed,
        )

        def notes() -> Iterator[str]:
            elements, length = math.prod(out.shape), math.prod(axis.length for axis in row)
            yield (
                f"problem: {elements // length} rows of {length}" if row else f"problem: {elements} elements"
            )
            yield from describe(loop, elements)

        return Lowering([loop.launch((*self.names(len(inputs)), OUT))], notes)

    def reference(self, inputs: Sequence[Array]) -> Array:
        element, shape = self.results[-1].type, inputs[0].shape
        self.reference_into([*inputs, result := np.empty(shape, numpy_type(element))])
        return result

    def reference_into(self, buffers: Sequence[Array]) -> None:
        first, nodes = len(buffers) - len(self.results), walk(self.results)
        arrays: dict[Hashable, Array] = dict(enumerate(buffers))
        arrays.update({buffer: first + element_offsets(buffers[buffer]) for buffer, first in self.positions})
        places = {
            buffer: reached_from(buffers[buffer], buffers[offsets]) for buffer, offsets in self.indirect
        }
        arrays.update({buffer: memory[at] for buffer, (memory, at) in places.items()})
        for node in nodes:
            if node.op == "read" and isinstance(node.value, tuple) and node.value[0] == SCALAR:
                arrays[node.value] = np.frombuffer(self.scalars[node.value[1]], numpy_type(node.type))[0]
        values = [np.array(evaluate(walk([root]), arrays, self.row)) for root in self.results]
        for buffer, value in enumerate(values, first):
            memory, at = places.get(buffer, (buffers[buffer], ...))
            memory[at] = value
