"""Hands a product to the cost model that suits its dot unit."""

from dataclasses import replace

from ...isa.dot import DotUnit, TileUnit
from ...isa.types import Type
from ..pack import Packing
from ..target import Target
from . import for_tiles, for_vectors
from .problem import Problem
from .schedule import Schedule


def schedule(problem: Problem, unit: DotUnit, target: Target) -> tuple[Schedule, float]:
    """The best schedule, and its estimated cycles for each element of the result."""
    if isinstance(unit, TileUnit):
        return for_tiles.schedule(problem, unit, target)
    return for_vectors.schedule(problem, unit, target)


def constant_packing(stored: Type, k: int, n: int, unit: DotUnit, target: Target) -> Packing:
    """For weights of the `stored` type, which stay that narrow if the unit can read them so."""
    if isinstance(unit, TileUnit):
        return for_tiles.constant_packing(k, n, unit)
    packing = for_vectors.constant_packing(k, n, unit, target)
    return replace(packing, type=stored) if unit.reads(stored) else packing
