"""The Ops of `kernels/serial.py`, which has their meanings. Their operands are dense, and already checked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from ..isa.types import F64, S64, Type
from ..kernels.nest import Axis, task_record
from ..kernels.serial import CombineKernel, SuppressKernel, TopKernel
from ..kernels.spec import KernelSpec, Launch
from ..reference import serial as reference
from ..reference.cast import Array
from .op import OUT, Context, Layout, Lowering, Op, Shape
from .plan import LONG_CALL_CYCLES

_CYCLES_PER_STEP = 8


def _by_rows(op: Op, kernel: KernelSpec, rows: Axis, sizes: Shape, steps: int, threads: int) -> Lowering:
    """`sizes` are a `RowTask`, and `steps` about as many as a row takes."""
    cycles = rows.length * steps * _CYCLES_PER_STEP
    parts = min(threads, rows.length, 1 + cycles // LONG_CALL_CYCLES)
    edges = [rows.length * part // parts for part in range(parts + 1)]
    shares = [
        [task_record([0] * len(rows.strides), [rows], [range(*pair)], *sizes)] for pair in pairwise(edges)
    ]
    note = f"problem: {rows.length} rows, from {sizes[0]} to {sizes[1]} elements"
    return Lowering([Launch(kernel, shares, (*op.operands, OUT), cycles)], lambda: [note])


@dataclass(frozen=True)
class TopOp(Op):
    operands = ("keys",)
    contiguous = (*operands, OUT)

    count: int

    def infer(self, inputs: Sequence[Layout]) -> tuple[Type, Shape]:
        rows, length = inputs[0].shape
        if not 0 <= self.count <= length:
            raise ValueError(f"cannot take the top {self.count} of {length} elements")
        return S64, (rows, self.count)

    def reference(self, inputs: Sequence[Array]) -> Array:
        return reference.top(inputs[0], self.count)

    def lower(self, inputs: Sequence[Layout], out: Layout, context: Context) -> Lowering:
        (rows, length), count = inputs[0].shape, self.count
        axis, steps = (
            Axis(rows, (inputs[0].strides[0], out.strides[0])),
            length + 4 * count * count.bit_length(),
        )
        return _by_rows(self, TopKernel(context.level), axis, (length, count), steps, context.threads)


@dataclass(frozen=True)
class SuppressOp(Op):
    operands = ("boxes", "counts", "limit")
    contiguous = (*operands, OUT)

    most: int

    def infer(self, inputs: Sequence[Layout]) -> tuple[Type, Shape]:
        return S64, (inputs[0].shape[0], self.most)

    def reference(self, inputs: Sequence[Array]) -> Array:
        boxes, counts, limit = inputs
        return reference.suppress(boxes, counts, limit, self.most)

    def lower(self, inputs: Sequence[Layout], out: Layout, context: Context) -> Lowering:
        boxes, counts, _ = inputs
        rows, sizes = (
            Axis(out.shape[0], (boxes.strides[0], counts.strides[0], 0, out.strides[0])),
            (boxes.shape[1], self.most),
        )
        return _by_rows(
            self, SuppressKernel(context.level), rows, sizes, sizes[0] * sizes[1], context.threads
        )


@dataclass(frozen=True)
class CombineOp(Op):
    operands = ("base", "places", "values")
    contiguous = (*operands, OUT)

    op: str

    def infer(self, inputs: Sequence[Layout]) -> tuple[Type, Shape]:
        return inputs[0].type, inputs[0].shape

    def reference(self, inputs: Sequence[Array]) -> Array:
        return reference.combine(self.op, *inputs)

    def lower(self, inputs: Sequence[Layout], out: Layout, context: Context) -> Lowering:
        kernel, sizes = CombineKernel(context.level, self.op, out.type is F64), inputs[1].shape + out.shape
        return _by_rows(self, kernel, Axis(1, (0,) * 4), sizes, sum(sizes), 1)
