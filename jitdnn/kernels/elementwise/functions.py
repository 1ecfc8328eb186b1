"""What is computed from each element, as code from registers to a register. The meanings are PTX's."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields

from ..._late import late_import
from ...isa.floats import Floats
from ...isa.lanes import Load, Types
from ...isa.levels import Level
from ...isa.operands import Vec
from ...isa.types import Type
from .. import postops
from ..postops import PostOp


@dataclass(frozen=True)
class Function(ABC):
    name: str
    ftz: bool = False  # the loop applies it, as it loads and as it stores

    @property
    def modifiers(self) -> list[str]:
        return [field.name for field in fields(self) if getattr(self, field.name) is True]

    @property
    def operations(self) -> int:
        """Roughly how many vector instructions `compute` takes."""
        return 8

    def lanes(self, level: Level, types: Types) -> Type:
        return types.exact_lanes

    @abstractmethod
    def compute(self, vec: Floats, load: Load, out: Type) -> Vec:
        """The result, in lanes that give the right `out` when they are rounded to it."""


@dataclass(frozen=True)
class Cast(Function):
    @property
    def operations(self) -> int:
        return 0

    def compute(self, vec: Floats, load: Load, out: Type) -> Vec:
        return load(0)


@dataclass(frozen=True)
class Sign(Function):
    """abs and neg."""

    @property
    def operations(self) -> int:
        return 0  # its one instruction hides behind the load

    def compute(self, vec: Floats, load: Load, out: Type) -> Vec:
        x = load(0)
        if self.name == "abs":
            vec.magnitude(x, x)
        else:
            vec.bitwise("xor", x, x, vec.bits(vec.sign_bit))
        return x


@dataclass(frozen=True)
class Extreme(Function):
    """fmin and fmax."""

    propagate_nan: bool = False
    xorsign_abs: bool = False

    def compute(self, vec: Floats, load: Load, out: Type) -> Vec:
        a, b = load(0), load(1)
        if not self.xorsign_abs:
            return self._choose(vec, a, b)
        sign = vec.new()
        vec.bitwise("xor", sign, a, b)
        vec.bitwise("and", sign, sign, vec.bits(vec.sign_bit))
        vec.magnitude(a, a)
        vec.magnitude(b, b)
        chosen = self._choose(vec, a, b)
        vec.bitwise("or", chosen, chosen, sign)
        vec.make_nans_canonical(chosen)
        return chosen

    def _choose(self, vec: Floats, a: Vec, b: Vec) -> Vec:
        chosen = vec.new()
        vec.extreme(self.name.removeprefix("f"), chosen, a, b)
        with vec.asm.scope():
            a_is_nan, b_is_nan = vec.is_nan(a), vec.is_nan(b)
            if self.propagate_nan:
                vec.select(chosen, b_is_nan, vec.nan, chosen)
                vec.select(chosen, a_is_nan, vec.nan, chosen)
            else:
                vec.select(chosen, b_is_nan, a, chosen)
                vec.select(b, b_is_nan, vec.nan, b)
                vec.select(chosen, a_is_nan, b, chosen)
        return chosen


@dataclass(frozen=True)
class Fma(Function):
    sat: bool = False
    relu: bool = False

    def lanes(self, level: Level, types: Types) -> Type:
        return types.fma_lanes(level)

    def compute(self, vec: Floats, load: Load, out: Type) -> Vec:
        """Clamping gives the same before rounding as after, since 0 and 1 are exact in every type."""
        x = load(2)
        with vec.asm.scope():
            (vec.accumulate if out is vec.type else vec.accumulate_to_odd)(x, load(0), load(1))
        with vec.asm.scope():
            is_nan = None if self.sat else vec.is_nan(x)
            if self.sat or self.relu:
                vec.max(x, x, 0)  # NaN and -0 both give +0
            if is_nan is None:
                vec.min(x, x, 1)
            else:
                vec.select(x, is_nan, vec.nan, x)
        return x


@dataclass(frozen=True)
class Exp2(Function):
    def lanes(self, level: Level, types: Types) -> Type:
        return types.arithmetic_lanes(level)

    def compute(self, vec: Floats, load: Load, out: Type) -> Vec:
        with late_import:
            from ..exponentials import exp2

        x = load(0)
        with vec.asm.scope():
            exp2(vec, x, out)
        return x


@dataclass(frozen=True)
class Chain(Function):
    """Post-ops. The inputs after the first belong to "add" and "mul"."""

    ops: tuple[PostOp, ...] = ()

    @property
    def modifiers(self) -> list[str]:
        return list(map(str, self.ops))

    @property
    def operations(self) -> int:
        return sum(2 if op.is_light else 20 for op in self.ops)

    def lanes(self, level: Level, types: Types) -> Type:
        return types.wide_lanes

    def compute(self, vec: Floats, load: Load, out: Type) -> Vec:
        x, arrays = load(0), 0
        for op in self.ops:
            arrays += op.takes_array
            with vec.asm.scope():
                postops.apply(vec, op, x, load(arrays) if op.takes_array else None)
        return x
