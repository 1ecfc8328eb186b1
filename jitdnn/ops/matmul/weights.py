"""A constant B, packed once for each way in which it is used."""

import math

import numpy as np

from ...isa.dot import DotUnit
from ...isa.levels import Level
from ...isa.types import Type
from ...kernels.matmul.choose import constant_packing
from ...kernels.nest import Axis
from ...kernels.pack import Packing, packer
from ...kernels.target import ceil_div
from ...runtime.memory import aligned_zeros
from .. import call
from ..arrays import Array, Layout, numpy_type
from ..machine import machine
from ..plan import Plan, kernel, plans
from ..precision import Precision, Size
from .planner import Shapes


def _plan_packer(
    shapes: Shapes, plain: Layout, packed: Layout, packing: Packing, level: Level, threads: int
) -> Plan:
    strides, b = shapes.split(plain, shapes.k, shapes.n if shapes.has_columns else None)
    batch = list(map(Axis, shapes.batch, zip(strides, packed.strides, strict=False)))
    boxes, types = packing.boxes(b, shapes.k, shapes.n, batch), (plain.type, packing.type)
    generate, schedule, shares = packer(types, boxes, machine().target(level), threads)
    return Plan(level, kernel(generate, schedule), shares, lambda: ["packs constant weights"])


class ConstantWeights:
    """Keeps the plain values only until they have been packed without loss."""

    def __init__(self, b: Array) -> None:
        self.type, self.shape, _ = Layout.of(b)
        self._plain: Array | None = b
        self._shapes = Shapes.of(b.shape[-2:][:1], b.shape)  # as if multiplied by one row
        self._packings: dict[DotUnit, Packing] = {}
        self._packed: dict[Packing, Array] = {}

    def detach(self) -> None:
        """Lets go of the caller's array."""
        if self._plain is not None:
            self._plain = self._plain.copy()

    def packing(self, precision: Precision, a: Type) -> Packing:
        """The unit for many rows decides. The one for few reads the same packing."""
        k, n = self._shapes.k, self._shapes.n or 1
        unit = precision.unit(a, self.type, Size(k=k, n=n))
        if unit not in self._packings:
            target = machine().target(unit.level)
            self._packings[unit] = constant_packing(self.type, k, n, unit, target)
        return self._packings[unit]

    def layout(self, packing: Packing) -> Layout:
        """Only the batch strides mean anything."""
        batch = self._shapes.batch
        strides = Layout.contiguous(
            packing.type, (*batch, self._matrix_bytes(packing) // packing.type.size)
        ).strides
        return Layout(self.type, self.shape, strides[:-1] + (0,) * min(len(self.shape), 2))

    def _matrix_bytes(self, packing: Packing) -> int:
        return ceil_div(self._shapes.n, packing.panel) * packing.panel_bytes(self._shapes.k)

    def packed(self, packing: Packing, level: Level, threads: int) -> Array:
        if packing not in self._packed:
            self._packed[packing] = self._pack(self.plain(), packing, level, threads)
            if packing.type is self.type:
                self._plain = None
        return self._packed[packing]

    def _pack(self, plain: Array, packing: Packing, level: Level, threads: int) -> Array:
        packed = aligned_zeros(math.prod(self._shapes.batch) * self._matrix_bytes(packing))
        if plain.size:
            key = self._shapes, Layout.of(plain), self.layout(packing), packing, level, threads
            call.launch(plans.get(key, lambda: _plan_packer(*key)), [plain, packed])
        return packed

    def plain(self) -> Array:
        if (plain := self._plain) is not None:
            return plain
        packing, packed = next(item for item in self._packed.copy().items() if item[0].type is self.type)
        batch, k, n = math.prod(self._shapes.batch), self._shapes.k, self._shapes.n
        panels, groups = ceil_div(n, packing.panel), packing.panel_bytes(k) // packing.step
        blocked = packed.view(numpy_type(self.type)).reshape(
            batch, panels, groups, packing.panel, packing.group
        )
        padded = blocked.transpose(0, 2, 4, 1, 3).reshape(
            batch, groups * packing.group, panels * packing.panel
        )
        return np.reshape(padded[:, :k, :n], self.shape)
