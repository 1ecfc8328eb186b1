"""Dispatch: which dot unit multiplies two types, and why each faster one does not."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..isa.dot import DotUnit, Fma
from ..isa.levels import Level
from ..isa.types import F32, F64, Type
from .machine import machine

_FPMATH = {name: name for name in ("strict", "bf16", "f16", "any")}
_ACCUMULATION = {"strict": "strict", "relaxed": "relaxed", "f16": "relaxed", "any": "relaxed"}


def _choice(value: object, what: str, meanings: dict[str, str]) -> str:
    if not isinstance(value, str) or value.lower() not in meanings:
        raise ValueError(f"{what} must be one of {', '.join(map(repr, meanings))}, not {value!r}")
    return meanings[value.lower()]


def sum_type(a: Type, b: Type) -> Type:
    if not {a, b} <= {F32, F64}:
        raise TypeError(f"cannot multiply {a.numpy_name} by {b.numpy_name}: cast both to float32 or float64")
    return F64 if F64 in (a, b) else F32


@dataclass(frozen=True)
class Precision:
    level: Level
    fpmath: str
    accumulation: str

    @classmethod
    def parse(cls, isa: object, fpmath: object, accumulation: object) -> "Precision":
        level = machine().level(isa)
        return cls(
            level, _choice(fpmath, "fpmath", _FPMATH), _choice(accumulation, "accumulation", _ACCUMULATION)
        )

    def unit(self, a: Type, b: Type) -> DotUnit:
        sums = sum_type(a, b)
        return Fma(self.level, sums, sums, sums)

    def passed_over(self, a: Type, b: Type) -> Iterator[str]:
        yield from ()
