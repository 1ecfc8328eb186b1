"""The product of rows of floats, or of rounded bytes, and a quantised matrix."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..isa.types import F32, S8, Type
from ..kernels.epilogue import Epilogue, Matrix
from ..kernels.partition import partition
from ..kernels.quantized.code import QuantizedKernel
from ..kernels.quantized.form import PANEL, Form
from ..kernels.spec import Launch
from ..kernels.target import ceil_div
from ..reference.cast import Array, numpy_type
from ..reference.quantized import decoded
from .op import OUT, Context, Layout, Lowering, Shape
from .product import ProductOp

_BYTES_PER_CYCLE = 6  # from memory, where a model's weights are
_REFERENCE_COLUMNS = 1024  # decoded at a time


def plane_of(data: Array, form: Form, name: str) -> Array:
    """A view of (panels, records, bytes) as (panels, records, rows, PANEL)."""
    element, rows, start = plane = form.planes[name]
    own = data[..., start : start + rows * plane.pitch]
    return np.ndarray(
        (*data.shape[:2], rows, PANEL),
        numpy_type(element),
        data,
        start * (own.size > 0),
        (*data.strides[:2], plane.pitch, element.size),
    )


@dataclass(frozen=True)
class QuantizedOp(ProductOp):
    """A is contiguous, as (rows, groups, group), and padded as B is. It has a scale and a sum for each group.

    Only bytes need the scales. The sums are of A's values if B has offsets. Otherwise only bytes need them,
    as int32, times minus B's zero point.
    """

    operands = ("a", "a_scales", "a_sums", "b")

    form: Form
    n: int

    def sum_type(self, inputs: Sequence[Type]) -> Type:
        return F32

    def infer(self, inputs: Sequence[Layout]) -> tuple[Type, Shape]:
        return self.type, (inputs[0].shape[0], self.n)

    def reference(self, inputs: Sequence[Array]) -> Array:
        (a, scales, _, b, *arrays), form, parts = inputs, self.form, []
        rows = (a * scales[..., None] if a.dtype == np.int8 else a).reshape(len(a), -1).astype(np.float64)
        for first in range(0, len(b), _REFERENCE_COLUMNS // PANEL):
            own = np.ascontiguousarray(b[first : first + _REFERENCE_COLUMNS // PANEL])
            planes = {
                name: np.concatenate(np.moveaxis(plane_of(own, form, name), 3, 1)) for name in form.planes
            }
            weights = decoded(planes, form.bits, form.group, form.zero_point)
            parts.append(rows @ weights.reshape(len(weights), -1).T)
        return self.finished(np.concatenate(parts, 1)[:, : self.n].astype(np.float32), arrays)

    def lower(self, inputs: Sequence[Layout], out: Layout, context: Context) -> Lowering:
        (a, _, _, b, *arrays), (m, n), level = inputs, out.shape, context.level
        *sides, result = (Matrix(each.type, *each.strides_as(out.shape)) for each in (*arrays, out))
        heights: Shape
        if m == 1:  # several panels at once are several streams, which memory serves faster than one
            heights, vectors = (1,), 4 if level.evex else 2
        else:
            heights, vectors = ((6, 2, 1), 2) if level.evex else ((4, 1), 1)
        epilogue = Epilogue(self.epilogue, tuple(sides), result)
        kernel = QuantizedKernel(level, self.form, b.shape[1], n, a.type is S8, heights, vectors, epilogue)
        k, tile_bytes = b.shape[1] * self.form.depth, kernel.width // PANEL * math.prod(b.shape[1:])
        per_cycle = level.vector_bytes * (0.3 if not kernel.is_int8 else 1.2 if kernel.has_vnni else 0.6)

        def cycles(box: Sequence[int]) -> float:
            rows, tiles = min(box[0] * heights[0], m), box[1]
            return tiles * (tile_bytes / _BYTES_PER_CYCLE + rows * k * kernel.width / per_cycle)

        # A task's rows of A stay in L2.
        most_rows = max(context.target.l2 // 2 // (k * a.type.size) // heights[0], 1) * heights[0]

        def tasks(row_tiles: range, tiles: range) -> Iterator[list[int]]:
            end, column = min(row_tiles.stop * heights[0], m), tiles.start * kernel.width
            for row in range(row_tiles.start * heights[0], end, most_rows):
                starts = [row * stride for stride in kernel.row_strides] + [tiles.start * tile_bytes]
                for each in (*arrays, out):
                    down, across = each.strides_as(out.shape)
                    starts.append(row * down + column * across)
                yield [*starts, min(most_rows, end - row), min(tiles.stop * kernel.width, n) - column]

        counts = ceil_div(m, heights[0]), ceil_div(n, kernel.width)
        shares = [
            [task for box in share for task in tasks(*box)]
            for share in partition(counts, context.threads, cycles)
        ]

        def notes() -> Iterator[str]:
            yield f"problem: {m}x{k}:{k}x{n}, with {self.form.bits}-bit codes in groups of {self.form.group}"
            yield f"b: decoded in registers, once for each tile of {heights[0]} rows"
            if kernel.is_int8:
                instruction = "vpdpbusd" if kernel.has_vnni else "vpmaddubsw"
                yield f"a: rounded to 8 bits for {instruction}, with a scale for each group"
            else:
                yield 'not the integer dot unit: it would round a to 8 bits: fpmath="int8" permits that'
            if self.fused:
                yield f"fused: {self.fused}"

        return Lowering([Launch(kernel, shares, (*self.names(len(inputs)), OUT), cycles(counts))], notes)
