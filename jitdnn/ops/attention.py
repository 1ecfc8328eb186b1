"""Fused attention, on (..., heads, length, width)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..isa.types import F16, F32, Type
from ..kernels.attention.common import Edges
from ..kernels.attention.planner import AttentionProblem, plan_few, plan_many
from ..kernels.epilogue import Strides
from ..kernels.nest import Axis
from ..reference.attention import attention
from ..reference.cast import Array, cast, numpy_type
from ..runtime.memory import SHARED_BYTES
from .loop import axes_of, broadcast_shape
from .op import OUT, SHARED, Context, Layout, Lowering, Op, Shape
from .precision import Precision

MOST_WIDTH = 2048  # so that a block of queries, keys and results fits in scratch


@dataclass(frozen=True)
class AttentionOp(Op):
    """An absent operand is a scalar, and is never read. The lengths are int64, for each batch entry."""

    operands = ("q", "k", "v", "mask", "key_lengths", "scale")

    type: Type
    is_causal: bool
    has_mask: bool
    has_lengths: bool
    edges: Edges = Edges()  # noqa: RUF009
    precision: Precision = Precision()  # noqa: RUF009

    def infer(self, inputs: Sequence[Layout]) -> tuple[Type, Shape]:
        q, k, v = shapes = [each.shape for each in inputs[:3]]
        if min(map(len, shapes)) < 2 or q[-1] != k[-1] or k[-2] != v[-2]:
            raise ValueError(
                f"q, k and v must be (..., heads, length, width), with one width for q and k and one "
                f"length for k and v, not shapes {q}, {k} and {v}"
            )
        heads, (shared,) = (q[-3:-2] or (1,))[0], broadcast_shape([k[-3:-2] or (1,), v[-3:-2] or (1,)])
        if heads % shared if shared else heads:
            raise ValueError(f"the {heads} heads of q must be a multiple of the {shared} of k and v")
        if max(q[-1], v[-1]) > MOST_WIDTH:
            raise ValueError(f"a head's width of {max(q[-1], v[-1])} is past the limit of {MOST_WIDTH}")
        batch = broadcast_shape([each[:-3] for each in shapes])
        return self.type, (*batch, heads, q[-2], v[-1])[-max(map(len, shapes)) :]

    def reference(self, inputs: Sequence[Array]) -> Array:
        q, k, v, mask, lengths, scale = inputs
        _, shape = self.infer([Layout(self.type, each.shape, ()) for each in inputs])
        result, keys = np.empty((1,) * (3 - len(shape)) + shape), k.shape[-2]
        *batch, heads, queries, _ = result.shape
        q, k, v = (np.broadcast_to(each, (*batch, *(1, *each.shape)[-3:])) for each in (q, k, v))
        masks, counts = np.broadcast_to(mask, (*batch, heads, queries, keys)), np.broadcast_to(lengths, batch)
        for *entry, head in np.ndindex(*batch, heads):
            own_q, own_k, own_v = (each[(*entry, head * each.shape[-3] // heads)] for each in (q, k, v))
            length = min(max(int(counts[tuple(entry)]), 0), keys) if self.has_lengths else keys
            own_mask = masks[(*entry, head)] if self.has_mask else None
            result[(*entry, head)] = attention(
                own_q, own_k, own_v, own_mask, length, float(scale), self.is_causal, *self.edges
            )
        return cast(result.reshape(shape), numpy_type(self.type))

    @property
    def flushes(self) -> bool:
        return self.precision.ftz

    @property
    def takes_sizes(self) -> bool:
        return True

    def _multiplied(self, inputs: Sequence[Layout]) -> tuple[Type, Type]:
        """As the operands of a product. The softmax's weights count as float32, unless the result, or a
        relaxed sum, is rounded as coarsely as they would be."""
        types = {each.type for each in inputs[:3]}
        if types == {self.type} or (types == {F16} and self.precision.accumulation == "relaxed"):
            return inputs[0].type, inputs[0].type
        halves = sorted(types - {F32}, key=str)
        first, second, *_ = *halves, F32, F32
        return first, second

    def _axes(self, layouts: Sequence[Layout]) -> list[Axis]:
        """The batch's, then the keys' heads, and then the query heads that share one."""
        q, k, v, mask, lengths, scale, out = layouts
        outer = (1, *out.shape)[:-2]
        lengths = Layout(lengths.type, (*lengths.shape, 1, 1, 1), (*lengths.strides, 0, 0, 0))
        matrices = [
            Layout(each.type, each.shape[:-2], each.strides[:-2])
            for each in (q, k, v, mask, lengths, scale, out)
        ]
        *batch, (heads, strides) = axes_of(outer, matrices)
        shared = max(k.shape[-3:-2] + v.shape[-3:-2], default=1)
        within = (strides[0], 0, 0, *strides[3:])
        between = tuple(
            stride if at in (1, 2) else stride * (heads // shared) for at, stride in enumerate(strides)
        )
        return [
            *(axis for axis in batch if axis.length > 1),
            Axis(shared, between),
            Axis(heads // shared, within),
        ]

    def lower(self, inputs: Sequence[Layout], out: Layout, context: Context) -> Lowering:
        (queries, width), (keys, value_width) = inputs[0].shape[-2:], inputs[2].shape[-2:]
        layouts, multiplied = [*inputs, out], self._multiplied(inputs)
        problem = AttentionProblem(
            context.target,
            self._axes(layouts),
            [Strides(each.type, *each.strides_as((1, 1, *each.shape))[-2:]) for each in layouts],
            queries,
            keys,
            width,
            value_width,
            self.has_mask,
            self.has_lengths,
            self.is_causal,
            self.edges,
        )
        names = *self.operands, OUT, SHARED
        if problem.has_few_queries:
            launches, own_notes = plan_few(problem, context.threads, names, SHARED_BYTES)
        else:
            unit = self.precision.unit(context.level, *multiplied)
            launches, own_notes = plan_many(problem, context.threads, names, unit)

        def notes() -> Iterator[str]:
            yield f"problem: {problem.heads} heads of {queries} queries and {keys} keys, {width} wide"
            yield from own_notes
            if self.is_causal:
                yield "causal: keys that no query of a block sees are skipped"
            if not problem.has_few_queries:
                yield from self.precision.passed_over(context.level, *multiplied)
                if F32 in multiplied and F32 not in [each.type for each in inputs[:3]]:
                    yield "the softmax's weights count as a float32 operand, unless the result is as narrow"
            elif F32 not in multiplied:
                yield "not the dot units for half types: with so few queries, reading the keys takes longer"

        return Lowering(launches, notes)
