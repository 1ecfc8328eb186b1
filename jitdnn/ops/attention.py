"""Fused attention, on (..., heads, length, width)."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..isa.dot import Amx, Bf16Dot, DotUnit
from ..isa.levels import AMX, AVX512_BF16, Level
from ..isa.operands import Number
from ..isa.types import BF16, F16, F32, Type
from ..kernels.attention.common import AttentionSpec, AttentionTask
from ..kernels.attention.few import FewQueriesKernel
from ..kernels.attention.many import ManyQueriesKernel
from ..kernels.attention.paired import PairedKernel
from ..kernels.epilogue import Matrix
from ..kernels.nest import Axis, own_word, task_record
from ..kernels.partition import Box, partition
from ..kernels.spec import KernelSpec, Launch
from ..kernels.target import ceil_div
from ..reference.attention import attention
from ..reference.cast import Array, cast, numpy_type
from .loop import axes_of, broadcast_shape
from .op import OUT, Context, Layout, Lowering, Op, Shape

MOST_WIDTH = 2048  # so that a block of queries, keys and results fits in scratch

_BLOCK = 96  # keys: whole tiles and whole vectors, whose scores stay in L1
_BYTES_PER_CYCLE = 8


@dataclass(frozen=True)
class AttentionOp(Op):
    """An absent operand is a scalar, and is never read. The lengths are int64, for each batch entry."""

    operands = ("q", "k", "v", "mask", "key_lengths", "scale")

    type: Type
    is_causal: bool
    has_mask: bool
    has_lengths: bool
    blind_gives_nan: bool = False  # a query that sees no key, as when softmax is written out; or else zeros
    fpmath: str = "strict"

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
                own_q, own_k, own_v, own_mask, length, float(scale), self.is_causal, self.blind_gives_nan
            )
        return cast(result.reshape(shape), numpy_type(self.type))

    def _paired_unit(self, level: Level, types: Sequence[Type]) -> DotUnit | None:
        """It rounds the softmax's weights to bfloat16: the result must be no finer, or `fpmath` agree."""
        is_permitted = {*types, self.type} == {BF16} or (self.fpmath in ("bf16", "any") and F16 not in types)
        if not (is_permitted and level.includes(AVX512_BF16)):
            return None
        return (Amx if level.includes(AMX) else Bf16Dot)(level, BF16, BF16, F32)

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
        q, k, v, mask, *_ = inputs
        level, axes, lanes = context.level, self._axes([*inputs, out]), context.level.vector_bytes // 4
        (queries, width), (keys, value_width) = q.shape[-2:], v.shape[-2:]
        strides = [list(each.strides_as((1, 1, *each.shape))[-2:]) for each in (q, k, v, mask, out)]
        most_rows = 6 if level.evex else 2
        if queries == 1:  # the heads of a group are the rows
            group, within = axes.pop()
            for_a_thread = max(group * math.prod(axis.length for axis in axes) // context.threads, 1)
            rows = max(count for count in range(1, min(most_rows, for_a_thread) + 1) if group % count == 0)
            axes.append(Axis(group // rows, tuple(rows * stride for stride in within)))
            strides[0][0], strides[3][0], strides[4][0] = within[0], within[3], within[-1]
        else:
            rows = (
                queries if queries <= most_rows else lanes * _vectors(queries, lanes, 4 if level.evex else 2)
            )
        words, variables = itertools.count(AttentionTask.STRIDES), list[int]()

        def number(stride: int, element: Type) -> Number:
            if stride in (0, element.size):
                return stride
            variables.append(stride)
            return own_word(len(inputs) + 1, len(axes), next(words))

        queried, keyed, valued, masked, result = [
            Matrix(each.type, *(number(stride, each.type) for stride in own))
            for each, own in zip((q, k, v, mask, out), strides, strict=True)
        ]
        spec = AttentionSpec(
            level,
            len(axes),
            queried,
            keyed,
            valued,
            masked if self.has_mask else None,
            result,
            width,
            value_width,
            self.has_lengths,
            self.is_causal,
            self.blind_gives_nan,
            _BLOCK,
        )
        is_few = queries <= most_rows
        kernel: KernelSpec = (
            FewQueriesKernel(spec, rows, queries > 1) if is_few else ManyQueriesKernel(spec, rows // lanes)
        )
        if unit := None if is_few else self._paired_unit(level, (q.type, k.type, v.type)):
            kernel = PairedKernel(spec, rows // lanes, unit)
        block_cycles = (
            max(keys, 1)
            * (width + value_width + 16)
            * (rows / lanes / 1.5 + k.type.size / _BYTES_PER_CYCLE * is_few)
        )

        def tasks(box: Box) -> Iterator[list[int]]:
            first, last = box[-1].start * rows, min(box[-1].stop * rows, queries)
            origin = [first * strides[0][0], 0, 0, first * strides[3][0], 0, 0, first * strides[4][0]]
            yield task_record(origin, axes, box[:-1], last - first, keys, queries - 1 - first, *variables)

        sides = [*(axis.length for axis in axes), ceil_div(queries, rows)]
        boxes = partition(sides, context.threads, lambda box: math.prod(box) * block_cycles)
        shares = [[task for box in share for task in tasks(box)] for share in boxes]

        def notes() -> Iterator[str]:
            heads = math.prod(out.shape[:-2])
            yield f"problem: {heads} heads of {queries} queries and {keys} keys, {width} wide"
            if is_few:
                yield f"lanes: along the width; each key and value is read once for {rows} rows"
            else:
                yield f"lanes: a query to each; blocks of {rows} queries and {_BLOCK} keys, sums in float32"
            if unit:
                yield f"unit: {unit}; the softmax's weights are rounded to bfloat16"
            elif not is_few:
                yield 'not the bfloat16 units: they need avx512_bf16 or amx, and bfloat16 or fpmath="bf16"'
            if self.is_causal:
                yield "causal: keys that no query of a block sees are skipped"

        launch = Launch(kernel, shares, (*self.operands, OUT), math.prod(sides) * block_cycles)
        return Lowering([launch], notes)


def _vectors(queries: int, lanes: int, most: int) -> int:
    """For a block of queries: the count that wastes least, where a narrow tile leaves the units idle."""
    return min(range(most, 0, -1), key=lambda count: ceil_div(queries, count * lanes) * max(count + 0.3, 1.6))
