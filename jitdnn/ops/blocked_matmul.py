"""A product whose B is in a blocked format: a tile reads it as it lies, or reorders pack it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from ..isa.dot import DotUnit, TileUnit
from ..isa.levels import REFERENCE, Level
from ..isa.types import Type
from ..kernels.matmul import for_tiles
from ..kernels.matmul.problem import MANY_ROWS
from ..kernels.pack import Packing
from ..kernels.reorder.boxes import offset
from ..kernels.target import even_block
from ..reference import layout as reference
from ..reference.cast import Array
from ..runtime.memory import LARGE_SHARED
from .format import Format
from .layout import ReorderOp
from .matmul import MatmulOp, MatrixPacker
from .op import OUT, SHARED, Context, Layout, Lowering, Shape
from .precision import Precision, ProductSize

_FEWEST_ROWS = 3  # in a tile as wide as a panel; with fewer, B would be loaded too often


def as_packing(form: Format, element: Type) -> Packing | None:
    """For tags such as Ba16b, BA16a64b and BA16a64b4a: panels of columns, each of them from top to bottom."""
    down, across = len(form.shape) - 2, len(form.shape) - 1
    owners, sizes = tuple(owner for owner, _ in form.blocks), [size for _, size in form.blocks]
    if form.order[-2:] != (across, down) or owners.count(across) != 1 or not {*owners} <= {down, across}:
        return None
    inner = sizes[owners.index(across) :]
    return (
        Packing(element, inner[1] if len(inner) > 1 else 1, inner[0], form.block(down))
        if len(inner) < 3
        else None
    )


def as_format(packing: Packing, shape: Shape) -> Format:
    """The reverse of `as_packing`."""
    *batch, down, across = range(len(shape))
    blocks = (down, packing.depth // packing.group), (across, packing.panel), (down, packing.group)
    return Format(
        shape, (*batch, across, down), tuple(block for block in blocks if block[1] > 1 or block[0] == across)
    )


def can_read(unit: DotUnit, packing: Packing, k: int, n: int) -> bool:
    if isinstance(unit, TileUnit):
        return packing == for_tiles.constant_packing(k, n, unit)
    vectors, rest = divmod(packing.panel, unit.columns)
    fits = not rest and unit.max_rows(vectors) >= _FEWEST_ROWS and packing.depth.bit_count() == 1
    return fits and packing.group == unit.group and unit.reads(packing.type)


def _narrowest_strip(form: Format, packing: Packing) -> tuple[int, int]:
    """Of whole blocks and whole panels: its columns, and its bytes when packed."""
    *batch, k, _ = form.shape
    columns = math.lcm(form.block(len(form.shape) - 1), packing.panel)
    return columns, math.prod(batch) * columns // packing.panel * packing.panel_bytes(k)


def packing_to_read(precision: Precision, level: Level, a: Type, b: Type, form: Format) -> Packing | None:
    """The format's own, if a tile reads that; or one to pack it into; or None for a plain array."""
    *_, k, n = form.shape
    if (own := as_packing(form, b)) and can_read(
        precision.unit(level, a, b, ProductSize(k=k, n=n)), own, k, n
    ):
        return own
    if level is REFERENCE or form.is_only_padded():
        return None
    packing = MatrixPacker.of(precision, level, a, b, form.shape).packing
    fits = _narrowest_strip(form, packing)[1] <= len(LARGE_SHARED)
    return packing if fits and form.nests_with(as_format(packing, form.shape)) else None


@dataclass(frozen=True)
class BlockedMatmulOp(MatmulOp):
    """Its input `b` is the physical array."""

    contiguous = ("b",)

    format: Format = field(kw_only=True)
    packing: Packing = field(kw_only=True)  # that the tile reads

    def _logical(self, inputs: Sequence[Layout]) -> list[Layout]:
        """Only the batch axes have strides that mean anything."""
        (a, b, *arrays), form = inputs, self.format
        strides = tuple(b.strides[form.order.index(dimension)] for dimension in range(len(form.shape)))
        return [a, Layout(b.type, form.shape, strides), *arrays]

    def infer(self, inputs: Sequence[Layout]) -> tuple[Type, Shape]:
        return super().infer(self._logical(inputs))

    def reference(self, inputs: Sequence[Array]) -> Array:
        (a, b, *arrays), form = inputs, self.format
        return super().reference([a, reference.unblock(b, form.owners, form.padded, form.shape), *arrays])

    def lower(self, inputs: Sequence[Layout], out: Layout, context: Context) -> Lowering:
        if (packing := self.packing) != as_packing(self.format, inputs[1].type):
            return self._in_strips(packing, inputs, out, context)
        lowering = self._lowered(self._logical(inputs), out, context, packing)
        return lowering._replace(
            notes=lambda: [*lowering.notes(), "b: its blocks are that packing, so it is not copied"]
        )

    def _in_strips(
        self, packing: Packing, inputs: Sequence[Layout], out: Layout, context: Context
    ) -> Lowering:
        """Each is packed into the shared buffer, and multiplied. For a few rows, it stays in L2 meanwhile."""
        (a, b, *arrays), form, n = inputs, self.format, out.shape[-1]
        columns, size = _narrowest_strip(form, packing)
        room = context.target.l2 // 2 if math.prod(a.shape[:-1]) < MANY_ROWS else len(LARGE_SHARED)
        width = even_block(n, min(room, len(LARGE_SHARED)) // size * columns, columns)
        results = [each._replace(strides=each.strides_as(out.shape)) for each in (*arrays, out)]

        @cache
        def strip(width: int) -> tuple[Lowering, Lowering]:
            part = replace(form, shape=(*form.shape[:-1], width))
            copy = ReorderOp(packing.type, part, as_format(packing, part.shape))
            physical = Layout.contiguous(packing.type, copy.new.physical)
            packed = Layout(b.type, part.shape, physical.strides[: len(part.shape)])
            *own, result = (each._replace(shape=(*out.shape[:-1], width)) for each in results)
            return (
                copy.lower([b._replace(shape=part.physical)], physical, context._replace(out_is_cold=False)),
                self._lowered([a, packed, *own], result, context, packing),
            )

        names, digits, launches = (*self.names(len(inputs))[2:], OUT), form.digits(b.strides)[-1], []
        for first in range(0, n, width):
            copy, product = strip(min(width, n - first))
            places = {"x": offset(digits, first), OUT: LARGE_SHARED.start}
            launches += [each.shifted(places).renamed({"x": "b", OUT: SHARED}) for each in copy.launches]
            places = {name: first * each.strides[-1] for name, each in zip(names, results, strict=True)}
            places["b"] = LARGE_SHARED.start
            launches += [each.shifted(places).renamed({"b": SHARED}) for each in product.launches]

        def notes() -> Iterator[str]:
            yield f"b: packed straight from its blocks, {min(width, n)} columns at a time, as follows"
            yield from (note for note in strip(min(width, n))[1].notes() if not note.startswith("b: "))
            yield "if b is constant, jitdnn.Matmul(b=b) packs it once"

        return Lowering(launches, notes)
