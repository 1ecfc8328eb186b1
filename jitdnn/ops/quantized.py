"""The product of rows of floats, or of rounded bytes, and a quantised matrix."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..isa.dot import DotUnit, TileUnit, widening_unit
from ..isa.levels import AMX, Level
from ..isa.types import F32, S8, Type
from ..kernels.epilogue import Epilogue, Matrix
from ..kernels.quantized.form import PANEL, Form
from ..kernels.quantized.many import ByPanels
from ..kernels.quantized.planner import byte_unit, choose, cut, has_panels
from ..kernels.spec import Launch
from ..reference.cast import Array, flushed, numpy_type
from ..reference.ordered import matmul_in_order
from ..reference.quantized import decoded
from . import invariant
from .op import OUT, Context, Layout, Lowering, Shape
from .precision import Precision, ProductSize
from .product import ProductOp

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

    Only bytes need the scales. Floats need the sums only where B has minimums, and the rows are few
    or invariant.
    """

    operands = contiguous = ("a", "a_scales", "a_sums", "b")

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
            planes = {name: flushed(plane) if self.flushes else plane for name, plane in planes.items()}
            weights = decoded(planes, form.bits, form.group, form.zero_point)
            columns = weights.reshape(len(weights), -1).T
            parts.append(
                matmul_in_order(rows, columns, rows.dtype) if self.precision.invariant else rows @ columns
            )
        return self.finished(np.concatenate(parts, 1)[:, : self.n].astype(np.float32), arrays)

    def lower(self, inputs: Sequence[Layout], out: Layout, context: Context) -> Lowering:
        (a, _, _, b, *arrays), (m, n), level = inputs, out.shape, context.level
        *sides, result = (Matrix(each.type, *each.strides_as(out.shape)) for each in (*arrays, out))
        epilogue, k = Epilogue(self.epilogue, tuple(sides), result), b.shape[1] * self.form.depth
        permitted = Precision() if a.type is F32 else self.precision  # A has been rounded if it is to be
        unit = dot_unit(level, permitted, self.form, a.type, ProductSize(m, k, n))
        kernel = choose(unit, self.form, m, b.shape[1], n, epilogue, context.target, self.precision.invariant)
        shares, cycles = cut(kernel, m, context.target, context.threads)

        def notes() -> Iterator[str]:
            yield f"problem: {m}x{k}:{k}x{n}, with {self.form.bits}-bit codes in groups of {self.form.group}"
            yield f"unit: {unit}"
            if isinstance(kernel, ByPanels):
                yield f"b: decoded by panels of {kernel.block * self.form.depth}x{kernel.width}, for the tile"
            else:
                yield f"b: decoded in registers, once for each tile of {kernel.heights[0]} rows"
            if kernel.is_int8:
                yield "a: rounded to 8 bits, with a scale for each group"
            else:
                yield 'not the integer dot unit: it would round a to 8 bits: fpmath="int8" permits that'
                if has_panels(self.form, m) and not self.precision.invariant:
                    yield from self.precision.passed_over(level, a.type, F32)
            if self.fused:
                yield f"fused: {self.fused}"
            if self.precision.invariant:
                yield invariant.NOTE

        return Lowering([Launch(kernel, shares, (*self.names(len(inputs)), OUT), cycles)], notes)


def dot_unit(level: Level, precision: Precision, form: Form, a: Type, size: ProductSize) -> DotUnit:
    """For rows of this type. Floats must then be converted to the unit's `a_type`."""
    if a is S8:
        return byte_unit(level, form, size.m)
    if precision.invariant or not has_panels(form, size.m):
        return widening_unit(level, F32, F32)
    # Without float16 tiles, as no vector unit could take the rows that they leave over.
    unit = precision.unit(AMX if level.includes(AMX) else level, a, F32, size)
    if isinstance(unit, TileUnit):
        unit = replace(unit, a_bytes=math.gcd(2 * form.depth, unit.a_bytes))
    return replace(unit, level=level)
