"""What a fused loop computes, and the words that its code and its tasks agree on."""

from __future__ import annotations

from enum import Enum, IntEnum
from functools import lru_cache
from typing import NamedTuple

from ...isa.levels import Level
from ...isa.types import BF16, Type
from ..expr.legalise import legalised, operations
from ..expr.node import Expr, walk
from ..expr.pairs import in_pairs

SCALAR = "scalar"  # with a number, the key of an operand that comes with the task

# Pairs of buffers: each element of the first lies further on by the second's number of elements, an int64.
Indirect = tuple[tuple[int, int], ...]


# Triples: a buffer that is always so many bytes past another, and so needs no pointer of its own.
Shifted = tuple[tuple[int, int, int], ...]


class Access(Enum):
    """How a buffer lies along the lanes."""

    DENSE = "contiguous"
    REPEATED = "repeated"
    EVERY_SECOND = "every second"
    EVERY_THIRD = "every third"
    EVERY_FOURTH = "every fourth"
    STRIDED = "strided"
    # Where the lanes hold whole groups, such as the three colours of each pixel
    GROUPS = "contiguous groups"
    ONE_FOR_EACH_GROUP = "one for each group"
    ONE_GROUP = "one group, repeated"


BY_SPACING = (Access.REPEATED, Access.DENSE, Access.EVERY_SECOND, Access.EVERY_THIRD, Access.EVERY_FOURTH)
SPACED = BY_SPACING[2:]


class FusedTask(IntEnum):
    """The kernel's own words."""

    LENGTH = 0  # along the lanes
    STREAMS = 1  # whether to store past the caches
    ROW_LENGTH = 2
    STRIDES = 3  # each buffer's, along the lanes; then each of the row's other axes: its length and strides;
    # then the scalars


class Formula(NamedTuple):
    """Expressions as one level runs them. Read number i is buffer i, and the results go to the last."""

    name: str
    level: Level
    results: tuple[Expr, ...]
    types: tuple[Type, ...]  # of the buffers
    step: int  # elements at a time: as many as a register holds of the widest value
    operations: int  # in a step
    reductions: int
    indirect: Indirect

    @classmethod
    @lru_cache(1024)
    def of(
        cls,
        name: str,
        level: Level,
        results: tuple[Expr, ...],
        types: tuple[Type, ...],
        indirect: Indirect = (),
    ) -> Formula:
        nodes = walk(legalised(results, level))
        offsets = {buffer for _, buffer in indirect}
        stored = (element for buffer, element in enumerate(types) if buffer not in offsets)
        widest = max(element.size for element in (*stored, *(node.type for node in nodes)))
        if set(types) == {BF16} and len(results) == 1 and (paired := in_pairs(results[0])):
            results, widest = (paired,), BF16.size
        reductions = sum(node.op in ("reduce", "scan") for node in nodes)
        return cls(
            name,
            level,
            results,
            types,
            level.vector_bytes // widest,
            operations(results, level),
            reductions,
            indirect,
        )
