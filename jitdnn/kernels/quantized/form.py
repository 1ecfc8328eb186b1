"""The one layout that every quantised format is repacked into. It is the same on every level.

    weight = scale * multiplier * (code - zero point) + minimum * its multiplier

A panel of 16 columns is a list of records. A record covers some groups of K, and holds these planes, each a
whole number of rows of 16 elements, one for each column. A form leaves out those that it has no use for.

    plane                               rows                   an element
    scales, minimums                    1                      a float
    multipliers, minimum_multipliers    one for each group     an int8
    zero_points                         1                      a byte or a float
    high                                bits - 4 for 32 of K   the top bits of several quads, the first lowest
    low                                 1 for 8 of K           two quads' nibbles, or with 8 bits one quad

A quad is four neighbouring codes of a column, one to a byte, as the integer dot units take them.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from ...isa.types import S8, U32, Type

PANEL = 16


class Plane(NamedTuple):
    type: Type
    rows: int
    start: int  # in the record, in bytes

    @property
    def pitch(self) -> int:
        return PANEL * self.type.size


@dataclass(frozen=True)
class Form:
    bits: int
    group: int  # values of K: a multiple of 8. With 5 bits it is 32, and with 6 it is 16
    groups: int  # in a record
    scale_type: Type
    zero_point: int | Type = 0  # of every code; or the type of the plane of them
    has_multipliers: bool = False
    has_minimums: bool = False

    @property
    def depth(self) -> int:
        """Of a record."""
        return self.group * self.groups

    @property
    def has_offsets(self) -> bool:
        """Whether a column adds a multiple of the sum of A's group that is its own."""
        return self.has_minimums or isinstance(self.zero_point, Type)

    @property
    @cache  # noqa: B019
    def planes(self) -> dict[str, Plane]:
        zero_type = self.zero_point if isinstance(self.zero_point, Type) else None
        wanted = {
            "scales": (self.scale_type, 1),
            "minimums": (self.scale_type, self.has_minimums),
            "multipliers": (S8, self.groups * self.has_multipliers),
            "minimum_multipliers": (S8, self.groups * self.has_multipliers * self.has_minimums),
            "zero_points": (zero_type or S8, zero_type is not None),
            "high": (U32, self.depth * (self.bits % 4) // 32),
            "low": (U32, self.depth // (4 if self.bits == 8 else 8)),
        }
        planes, start = {}, 0
        for name, (element, rows) in wanted.items():
            if rows:
                planes[name] = Plane(element, int(rows), start)
                start += rows * PANEL * element.size
        return planes

    @property
    def record_bytes(self) -> int:
        low = self.planes["low"]
        return low.start + low.rows * low.pitch
