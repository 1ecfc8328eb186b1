"""Dispatch: which dot unit multiplies two types, and why each faster one does not."""

from collections.abc import Iterator
from typing import NamedTuple

from ..isa.dot import (
    Amx,
    Bf16Dot,
    ComplexFma,
    DotUnit,
    Fma,
    HalfFma,
    HalvesDot,
    IntegerDot,
    LongDot,
    Vnni,
    WordDot,
    WordVnni,
    widening_unit,
)
from ..isa.levels import AMX, AMX_FP16, AVX2_VNNI, AVX512, AVX512_BF16, AVX512_FP16, AVX512_VNNI, Level
from ..isa.types import BF16, F16, F32, F64, S8, S16, S32, S64, U8, Type
from ..kernels.target import ceil_div
from .machine import machine

_LEAST_TILE_SIDE = 4  # of N, and of K in groups: below it, most of a tile register would multiply zeros
_LEAST_TILE_WORK = 256  # vector instructions: as long as setting up the tile registers takes
_ROWS_WORTH_PACKING = 4
_ROWS_WORTH_SPLITTING, _SIDE_WORTH_SPLITTING = 8, 15  # M; and K and N
_FAMILIES = {
    Amx: "AMX",
    HalfFma: "the AVX512_FP16 FMA",
    Bf16Dot: "AVX512_BF16",
    Vnni: "VNNI",
    WordVnni: "VNNI",
    WordDot: "pairs of words",
    HalvesDot: "VNNI on 16-bit halves",
}


class ProductSize(NamedTuple):
    """What the choice needs to know of a product, besides its operands' types."""

    m: int = 1 << 20
    k: int = 1 << 20
    n: int = 1 << 20
    can_read_b_in_place: bool = False  # by widening its rows, where other units must pack it first
    sums: Type | None = None  # only if an operand has one of the `WIDE_TYPES`


class Verdict(NamedTuple):
    unit: DotUnit
    objections: list[str]  # each with its remedy, where there is one


def sum_type(a: Type, b: Type) -> Type:
    if {a, b} <= {S8, U8}:
        return S32
    if a.integer or b.integer:
        raise TypeError(
            f"cannot multiply {a.numpy_name} by {b.numpy_name}: cast both to floats, "
            "as with .astype(np.float32), or both to int8 or uint8"
        )
    return F64 if F64 in (a, b) else F32


class Precision(NamedTuple):
    fpmath: str = "strict"  # or "bf16", "f16" or "any": what float32 operands may be rounded to
    accumulation: str = "strict"  # or "relaxed"
    ftz: bool = False  # subnormals count as zeros
    invariant: bool = False  # the order of a row's sums does not depend on the other rows

    def within(self, outer: "Precision") -> "Precision":
        """What holds inside a function that was jitted with the `outer` one."""
        if self.invariant:
            return self
        modes = outer if self._replace(ftz=False) == Precision() else self
        return modes._replace(ftz=self.ftz or outer.ftz)

    def unit(self, level: Level, a: Type, b: Type, size: ProductSize = ProductSize()) -> DotUnit:  # noqa: B008
        return next(unit for unit, objections in self._verdicts(level, a, b, size) if not objections)

    def passed_over(self, level: Level, a: Type, b: Type, size: ProductSize = ProductSize()) -> Iterator[str]:  # noqa: B008
        for unit, objections in self._verdicts(level, a, b, size):
            if not objections:
                break
            yield f"not {_title(unit)}: {'; '.join(objections)}"
        if not level.evex:
            yield f"not 512-bit registers: {_level_objections(level, AVX512)[0]}"

    def _verdicts(self, level: Level, a: Type, b: Type, size: ProductSize) -> Iterator[Verdict]:
        """The units that could multiply these types, fastest first. The last always accepts."""
        if size.sums:
            yield from _wide_verdicts(level, a, b, size.sums, size)
            return
        sums = sum_type(a, b)
        if sums is S32:
            yield _tiles(Amx(level, a, b, sums), size, [])
            yield Verdict(Vnni(level, Vnni.partner(b), b, sums), _vnni_objections(level))
            yield Verdict(widening_unit(level, b, sums), [])
            return
        is_bf16, is_f16 = {a, b} <= {F32, BF16}, {a, b} <= {F32, F16}
        if is_bf16:
            yield _tiles(Amx(level, BF16, BF16, sums), size, self._operand_objections(a, b, BF16, size))
        if is_f16 and level.includes(AMX_FP16):
            yield _tiles(Amx(level, F16, F16, sums), size, self._operand_objections(a, b, F16, size))
        if is_f16:
            objections = _level_objections(level, AVX512_FP16) + self._operand_objections(a, b, F16, size)
            if is_bf16 and self.fpmath == "any" and level.includes(AMX):  # so that one packing serves any M
                objections.append('fpmath="any" means bfloat16 with AMX: fpmath="f16" would use it')
            if self.accumulation == "strict":
                objections.append(
                    'it sums in float16, and these sums are in float32: accumulation="relaxed" would use it'
                )
            yield Verdict(HalfFma(level, F16, F16, sums), objections)
        if is_bf16:
            objections = _level_objections(level, AVX512_BF16) + self._operand_objections(a, b, BF16, size)
            yield Verdict(Bf16Dot(level, BF16, BF16, sums), objections + _slow_dot_objections(level))
        yield Verdict(widening_unit(level, b, sums), [])

    def _operand_objections(self, a: Type, b: Type, narrow: Type, size: ProductSize) -> list[str]:
        if F32 in (a, b) and self.fpmath not in (narrow.name, "any"):
            return [
                f'it would round float32 operands to {narrow.numpy_name}: fpmath="{narrow.name}" permits that'
            ]
        return _packing_objections(size)


def _wide_verdicts(level: Level, a: Type, b: Type, sums: Type, size: ProductSize) -> Iterator[Verdict]:
    if sums is S32 and max(a.size, b.size) == S16.size:
        yield Verdict(WordVnni(level, S16, b, sums), _vnni_objections(level) + _packing_objections(size))
        yield Verdict(WordDot(level, S16, b, sums), _packing_objections(size))
    elif sums is S32:
        yield Verdict(HalvesDot(level, sums, sums, sums), _vnni_objections(level) + _halves_objections(size))
    integers = LongDot if sums is S64 and not level.evex else IntegerDot
    unit = ComplexFma if sums.part else integers if sums.integer else Fma
    yield Verdict(unit(level, sums, sums, sums), [])


def _halves_objections(size: ProductSize) -> list[str]:
    if machine().core.int32_cost < 2:
        return ["vpmulld is a single operation on this CPU"]
    if size.m < _ROWS_WORTH_SPLITTING or min(size.k, size.n) < _SIDE_WORTH_SPLITTING:
        return ["the product is too small to pay for splitting its operands"]
    return []


def _slow_dot_objections(level: Level) -> list[str]:
    """Whoever names its level, on a CPU that has a higher one, wants the instruction."""
    here = machine()
    if here.core.bf16_cost <= 2 or not here.generates(AVX512_BF16):
        return []
    reason = "it is slower than the float32 FMA on this CPU"
    if here.best is AVX512_BF16:
        return [reason]
    return [] if level is AVX512_BF16 else [f'{reason}: isa="avx512_bf16" would use it']


def _packing_objections(size: ProductSize) -> list[str]:
    if size.can_read_b_in_place and size.m < _ROWS_WORTH_PACKING:
        return ["packing b would cost more than the product: jitdnn.Matmul(b=b) packs it once"]
    return []


def _vnni_objections(level: Level) -> list[str]:
    return _level_objections(level, AVX512_VNNI if level.evex else AVX2_VNNI)


def _level_objections(level: Level, needed: Level) -> list[str]:
    if level.includes(needed):
        return []
    if obstacle := machine().obstacles.get(needed):
        return [f'it needs isa="{needed.name}", and {obstacle}']
    return [f'it needs isa="{needed.name}", which runs here']


def _tiles(unit: Amx, size: ProductSize, others: list[str]) -> Verdict:
    objections = _level_objections(unit.level, AMX) + others
    groups = ceil_div(size.k, unit.group)
    if min(size.n, groups) < _LEAST_TILE_SIDE:
        objections.append("so small a K or N would leave its tile registers mostly empty")
    elif size.m * groups * ceil_div(size.n, unit.columns) < _LEAST_TILE_WORK:
        objections.append("the product is over before its tile registers could be set up")
    return Verdict(unit, objections)


def _title(unit: DotUnit) -> str:
    return f"{_FAMILIES[type(unit)]} ({unit.instruction})"
