"""A blocked layout of a logical shape: what one of oneDNN's format tags means."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

from ..isa.types import U8
from ..kernels.target import ceil_div
from ..runtime.entry import Immutable
from .op import Layout, Shape

if TYPE_CHECKING:  # `import jitdnn` loads this module, and no generator
    from ..kernels.reorder.boxes import Digits


@dataclass(frozen=True)
class Format(Immutable):
    """Dimensions are numbered in their logical order."""

    shape: Shape
    order: Shape  # outermost first
    blocks: tuple[tuple[int, int], ...] = ()  # the dimension and size of each, outermost first

    def block(self, dimension: int) -> int:
        return math.prod(size for own, size in self.blocks if own == dimension)

    @property
    def padded(self) -> Shape:
        return tuple(length + -length % self.block(index) for index, length in enumerate(self.shape))

    @property
    def owners(self) -> Shape:
        """The dimension of each physical axis."""
        return *self.order, *(dimension for dimension, _ in self.blocks)

    @property
    @lru_cache(1024)  # noqa: B019
    def physical(self) -> Shape:
        outer = (ceil_div(self.shape[index], self.block(index)) for index in self.order)
        return *outer, *(size for _, size in self.blocks)

    def digits(self, strides: Shape) -> list[Digits]:
        """Each dimension's, given the physical array's strides."""
        found: list[Digits] = [() for _ in self.shape]
        place_values = [1] * len(self.shape)
        for owner, length, stride in reversed(list(zip(self.owners, self.physical, strides, strict=True))):
            found[owner] = ((place_values[owner], stride), *found[owner])
            place_values[owner] *= length
        return found

    def fewest_digits(self, strides: Shape) -> list[Digits]:
        """Without those that are always 0, or that only go on where the next finer one ends."""
        found: list[Digits] = []
        for length, digits in zip(self.shape, self.digits(strides), strict=True):
            kept = [digits[-1]]
            for place_value, stride in reversed(digits[:-1]):
                if place_value == kept[0][0]:  # the finer one is a block of one
                    kept[0] = place_value, stride
                elif place_value < length and stride * kept[0][0] != place_value * kept[0][1]:
                    kept.insert(0, (place_value, stride))
            found.append(tuple(kept))
        return found

    def is_only_padded(self) -> bool:
        """By its blocks, so that plain strides reach its elements."""
        strides = Layout.contiguous(U8, self.physical).strides
        return all(len(own) == 1 for own in self.fewest_digits(strides))

    @lru_cache(1024)  # noqa: B019 (formats are cached anyway)
    def nests_with(self, other: Format) -> bool:
        """Whether one set of digits serves both. Blocks of 3 and of 16 have none."""
        for pair in zip(*(form.digits(form.physical) for form in (self, other)), strict=True):
            place_values = sorted(value for digits in pair for value, _ in digits)
            if any(coarse % fine for fine, coarse in pairwise(place_values)):
                return False
        return True

    def unblocked(self) -> Format:
        """The nearest without blocks: each dimension goes where its finest axis is."""
        order = sorted(self.order, key=lambda index: -self.owners[::-1].index(index))
        return shared_format(self.shape, tuple(order), ())


shared_format = lru_cache(1024)(Format)  # the fast entry tells formats apart by identity


def in_order(shape: Shape) -> Format:
    return shared_format(shape, tuple(range(len(shape))), ())
