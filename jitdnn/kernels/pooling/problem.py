"""Pooling as a kernel sees it. Every axis has a window; those of the batch and the channels are one tap."""

from __future__ import annotations

import math
from typing import NamedTuple

from ...isa.types import F64, S32, Type, float_lanes
from ..conv.problem import Extent
from ..expr.node import Expr

_MOST_EXACT_TAPS = 1 << 15  # of bytes, whose mean in float32 rounds to the right integer


class PoolProblem(NamedTuple):
    name: str  # "max_pool" or "avg_pool"
    x: Type
    out: Type
    axes: tuple[Extent, ...]
    counted: tuple[range, ...]  # along each axis, the inputs and padding that count towards a mean
    x_strides: tuple[int, ...]
    out_strides: tuple[int, ...]

    @property
    def is_mean(self) -> bool:
        return self.name == "avg_pool"

    @property
    def op(self) -> str:
        return "add" if self.is_mean else "maximum"

    @property
    def taps(self) -> int:
        return math.prod(axis.taps for axis in self.axes)

    @property
    def lanes(self) -> Type:
        if not self.x.integer:
            return float_lanes(self.x)
        if not self.is_mean:
            return self.x
        return (
            F64 if self.x is S32 or self.out is F64 or self.taps > _MOST_EXACT_TAPS else float_lanes(self.x)
        )

    @property
    def shrink(self) -> float:
        """Scales the terms of a mean and its divisor. It is exact, and keeps a sum of large values finite."""
        return 2.0 ** -(self.taps - 1).bit_length()

    def term(self, x: Expr) -> Expr:
        return x * self.shrink if self.is_mean else x

    def divisor(self, axis: int, output: int) -> int:
        """That axis's factor of the divisor."""
        first, counted = self.axes[axis].source(output), self.counted[axis]
        return min(first + self.axes[axis].taps, counted.stop) - max(first, counted.start)
