"""oneDNN's format tags, as in `nChw16c`: each dimension's letter, outermost first, then the inner blocks."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from ...kernels.reorder.boxes import Digits
from ...kernels.target import ceil_div
from ...runtime.entry import Immutable
from ..arrays import Shape

_GRAMMAR = re.compile(r"([a-zA-Z]*)((?:[0-9]+[a-z])*)")
_BLOCK = re.compile(r"([0-9]+)([a-z])")
_GENERIC = "abcdefghijkl"
_ALIASES = ["x", "tnc", *(head + tail for head in ("nc", "oi", "goi") for tail in ("", "w", "hw", "dhw"))]
_MOST_BLOCKS = 12
_LARGEST_BLOCK = 1 << 20
_LONGEST_TAG = 128


@dataclass(frozen=True)
class Format(Immutable):
    """A tag applied to a logical shape. Dimensions are numbered in their logical order."""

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
        worths = [1] * len(self.shape)
        for owner, length, stride in reversed(list(zip(self.owners, self.physical, strides, strict=True))):
            found[owner] = ((worths[owner], stride), *found[owner])
            worths[owner] *= length
        return found

    @lru_cache(1024)  # noqa: B019 (formats are cached anyway)
    def nests_with(self, other: Format) -> bool:
        """Whether one set of digits serves both. Blocks of 3 and of 16 have none."""
        for pair in zip(*(form.digits(form.physical) for form in (self, other)), strict=True):
            worths = sorted(worth for digits in pair for worth, _ in digits)
            if any(coarse % fine for fine, coarse in pairwise(worths)):
                return False
        return True

    def unblocked(self) -> Format:
        """The nearest without blocks: each dimension goes where its finest axis is."""
        order = sorted(self.order, key=lambda index: -self.owners[::-1].index(index))
        return _format(self.shape, tuple(order), ())


_format = lru_cache(1024)(Format)  # the fast entry tells formats apart by identity


def in_order(shape: Shape) -> Format:
    return _format(shape, tuple(range(len(shape))), ())


def parse(tag: object, shape: Shape) -> Format:
    if not isinstance(tag, str):
        raise ValueError(f"a format tag is a string such as 'nChw16c', not {tag!r}")
    return _parse(tag, shape)


@lru_cache(1024)
def _parse(tag: str, shape: Shape) -> Format:
    def bad(reason: str) -> ValueError:
        return ValueError(f"bad format tag {tag[:_LONGEST_TAG]!r}: {reason}")

    if len(tag) > _LONGEST_TAG or not (match := _GRAMMAR.fullmatch(tag)):
        raise bad(
            "write a letter for each dimension, then a size and a letter for each block, as in 'nChw16c'"
        )
    head, letters = match[1], match[1].lower()
    if repeated := [letter for letter in letters if letters.count(letter) > 1]:
        raise bad(f"it names dimension {repeated[0]!r} twice")
    logical = next((name for name in (_GENERIC[: len(head)], *_ALIASES) if set(name) == set(letters)), None)
    if logical is None:
        raise bad("its letters must be the first few of a to l, or those of nc[[d]h]w or [g]oi[[d]h]w")
    if len(head) != len(shape):
        raise bad(f"it has {len(head)} dimensions, but shape {shape} has {len(shape)}")
    blocks = [(letter, int(size)) for size, letter in _BLOCK.findall(match[2])]
    if len(blocks) > _MOST_BLOCKS:
        raise bad(f"it has more than {_MOST_BLOCKS} blocks")
    for letter, size in blocks:
        if letter.upper() not in head:
            raise bad(f"block {size}{letter} needs a capital {letter.upper()!r} among the dimensions")
        if not 1 <= size <= _LARGEST_BLOCK:
            raise bad(f"a block's size must be from 1 to {_LARGEST_BLOCK}, not {size}")
    if idle := [letter for letter in head if letter.isupper() and letter.lower() not in match[2]]:
        raise bad(f"{idle[0]!r} is a capital, but has no block")
    return _format(
        shape, tuple(map(logical.index, letters)), tuple((logical.index(name), size) for name, size in blocks)
    )
