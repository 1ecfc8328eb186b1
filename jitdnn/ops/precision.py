"""Dispatch: which dot unit multiplies two types, and why each faster one does not."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ..isa.dot import Amx, Bf16Dot, DotUnit, HalfFma, Vnni, widening_unit
from ..isa.levels import AMX, AMX_FP16, AVX2_VNNI, AVX512, AVX512_BF16, AVX512_FP16, AVX512_VNNI, Level
from ..isa.types import BF16, F16, F32, F64, S8, S32, U8, Type
from .machine import machine

_FPMATH = {name: name for name in ("strict", "bf16", "f16", "any")}
_ACCUMULATION = {"strict": "strict", "relaxed": "relaxed", "f16": "relaxed", "any": "relaxed"}

_LEAST_TILE_SIDE = 4  # of N, and of K in groups: below it, most of a tile register would multiply zeros
_LEAST_TILE_WORK = 256  # vector instructions: as long as setting up the tile registers takes
_ROWS_WORTH_PACKING = 4


class Size(NamedTuple):
    """What the choice needs to know of a product, besides its types."""

    m: int = 1 << 20
    k: int = 1 << 20
    n: int = 1 << 20
    can_read_b_in_place: bool = False  # by widening its rows, where other units must pack it first


class Verdict(NamedTuple):
    unit: DotUnit
    objections: list[str]  # each with its remedy, where there is one


def _choice(value: object, what: str, meanings: dict[str, str]) -> str:
    if not isinstance(value, str) or value.lower() not in meanings:
        raise ValueError(f"{what} must be one of {', '.join(map(repr, meanings))}, not {value!r}")
    return meanings[value.lower()]


def sum_type(a: Type, b: Type) -> Type:
    if {a, b} <= {S8, U8}:
        return S32
    if a.integer or b.integer:
        raise TypeError(
            f"cannot multiply {a.numpy_name} by {b.numpy_name}: cast both to floats, "
            "as with .astype(np.float32), or both to int8 or uint8"
        )
    return F64 if F64 in (a, b) else F32


@dataclass(frozen=True)
class Precision:
    level: Level
    fpmath: str
    accumulation: str

    @classmethod
    def parse(cls, isa: object, fpmath: object, accumulation: object) -> "Precision":
        fpmath = _choice(fpmath, "fpmath", _FPMATH)
        return cls(machine().level(isa), fpmath, _choice(accumulation, "accumulation", _ACCUMULATION))

    def unit(self, a: Type, b: Type, size: Size = Size()) -> DotUnit:  # noqa: B008
        return next(unit for unit, objections in self._verdicts(a, b, size) if not objections)

    def passed_over(self, a: Type, b: Type, size: Size = Size()) -> Iterator[str]:  # noqa: B008
        for unit, objections in self._verdicts(a, b, size):
            if not objections:
                break
            yield f"not {_title(unit)}: {'; '.join(objections)}"
        if not self.level.evex:
            yield f"not 512-bit registers: {self._level_objections(AVX512)[0]}"

    def _verdicts(self, a: Type, b: Type, size: Size) -> Iterator[Verdict]:
        """The units that could multiply these types, fastest first. The last always accepts."""
        level, sums = self.level, sum_type(a, b)
        if sums is S32:
            yield self._tiles(Amx(level, a, b, sums), size, [])
            needed = AVX512_VNNI if level.evex else AVX2_VNNI
            yield Verdict(Vnni(level, Vnni.partner(b), b, sums), self._level_objections(needed))
            yield Verdict(widening_unit(level, b, sums), [])
            return
        is_bf16, is_f16 = {a, b} <= {F32, BF16}, {a, b} <= {F32, F16}
        if is_bf16:
            yield self._tiles(Amx(level, BF16, BF16, sums), size, self._operand_objections(a, b, BF16, size))
        if is_f16 and AMX_FP16.features <= level.features:
            yield self._tiles(Amx(level, F16, F16, sums), size, self._operand_objections(a, b, F16, size))
        if is_f16:
            objections = self._level_objections(AVX512_FP16) + self._operand_objections(a, b, F16, size)
            if is_bf16 and self.fpmath == "any" and level == AMX:  # so that one packing serves any M
                objections.append('fpmath="any" means bfloat16 with AMX: fpmath="f16" would use it')
            if self.accumulation == "strict":
                objections.append(
                    'it sums in float16, and these sums are in float32: accumulation="relaxed" would use it'
                )
            yield Verdict(HalfFma(level, F16, F16, sums), objections)
        if is_bf16:
            objections = self._level_objections(AVX512_BF16) + self._operand_objections(a, b, BF16, size)
            yield Verdict(Bf16Dot(level, BF16, BF16, sums), objections)
        yield Verdict(widening_unit(level, b, sums), [])

    def _level_objections(self, needed: Level) -> list[str]:
        if needed.features <= self.level.features:
            return []
        if obstacle := machine().obstacles.get(needed):
            return [f'it needs isa="{needed.name}", and {obstacle}']
        return [f'it needs isa="{needed.name}", which runs here']

    def _operand_objections(self, a: Type, b: Type, narrow: Type, size: Size) -> list[str]:
        if F32 in (a, b) and self.fpmath not in (narrow.name, "any"):
            return [
                f'it would round float32 operands to {narrow.numpy_name}: fpmath="{narrow.name}" permits that'
            ]
        if size.can_read_b_in_place and size.m < _ROWS_WORTH_PACKING:
            return ["packing b would cost more than the product: jitdnn.Matmul(b=b) packs it once"]
        return []

    def _tiles(self, unit: Amx, size: Size, others: list[str]) -> Verdict:
        objections = self._level_objections(AMX) + others
        groups = -(-size.k // unit.group)
        if min(size.n, groups) < _LEAST_TILE_SIDE:
            objections.append(f"K = {size.k} by N = {size.n} would leave its tile registers mostly empty")
        elif size.m * groups * -(-size.n // unit.columns) < _LEAST_TILE_WORK:
            objections.append("the product is over before its tile registers could be set up")
        return Verdict(unit, objections)


def _title(unit: DotUnit) -> str:
    family = {Amx: "AMX", HalfFma: "the AVX512_FP16 FMA", Bf16Dot: "AVX512_BF16", Vnni: "VNNI"}[type(unit)]
    return f"{family} ({unit.instruction})"
