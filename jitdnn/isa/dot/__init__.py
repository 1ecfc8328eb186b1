"""Dot units: one multiply-accumulate step, described so that a tile is written once for all of them."""

from .amx import Amx
from .floats import Bf16Dot, Fma, HalfFma
from .integers import Vnni, WordDot
from .unit import DotUnit, Sums

__all__ = ["Amx", "Bf16Dot", "DotUnit", "Fma", "HalfFma", "Sums", "Vnni", "WordDot"]
