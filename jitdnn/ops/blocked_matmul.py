"""A product whose B is in a blocked format that a tile reads as it lies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..isa.dot import DotUnit, TileUnit
from ..isa.types import Type
from ..kernels.matmul import for_tiles
from ..kernels.pack import Packing
from ..reference import layout as reference
from ..reference.cast import Array
from .format import Format
from .matmul import MatmulOp
from .op import Context, Layout, Lowering, Shape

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


def can_read(unit: DotUnit, packing: Packing, k: int, n: int) -> bool:
    if isinstance(unit, TileUnit):
        return packing == for_tiles.constant_packing(k, n, unit)
    vectors, rest = divmod(packing.panel, unit.columns)
    fits = not rest and unit.max_rows(vectors) >= _FEWEST_ROWS and packing.depth.bit_count() == 1
    return fits and packing.group == unit.group and unit.reads(packing.type)


@dataclass(frozen=True)
class BlockedMatmulOp(MatmulOp):
    """Its input `b` is the physical array."""

    contiguous = ("b",)

    format: Format = field(kw_only=True)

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
        packing = as_packing(self.format, inputs[1].type)
        lowering = self._lowered(self._logical(inputs), out, context, packing)
        return lowering._replace(
            notes=lambda: [*lowering.notes(), "b: its blocks are that packing, so it is not copied"]
        )
