"""Dot units: one multiply-accumulate step, described so that a tile is written once for all of them."""

from ..levels import Level
from ..types import S16, Type
from .amx import Amx
from .floats import Bf16Dot, FittedFma, Fma, HalfFma
from .halves import HalvesDot
from .integers import IntegerDot, Vnni, WordDot, WordVnni
from .paired import ComplexFma, LongDot
from .unit import DotUnit, Sums, TileUnit

__all__ = [
    "Amx",
    "Bf16Dot",
    "ComplexFma",
    "DotUnit",
    "FittedFma",
    "Fma",
    "HalfFma",
    "HalvesDot",
    "IntegerDot",
    "LongDot",
    "Sums",
    "TileUnit",
    "Vnni",
    "WordDot",
    "WordVnni",
    "widening_unit",
]


def widening_unit(level: Level, b: Type, sums: Type) -> DotUnit:
    """The one that every level has. It widens the operands first."""
    return WordDot(level, S16, b, sums) if sums.integer else Fma(level, sums, sums, sums)
