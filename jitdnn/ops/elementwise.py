"""The elementwise functions, as expressions. The meanings of the half-precision ones are PTX's."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, fields

from .._late import forward_public_names
from ..isa.levels import REFERENCE, Level
from ..isa.types import BF16, EXPONENT_BIAS, F32, F64, FRACTION_BITS, S32, SIGNED, Type
from ..kernels.expr.legalise import has_arithmetic
from ..kernels.expr.node import Expr, apply, bits, is_nan, read, select, sign_bit
from .loop import LoopOp

forward_public_names(__name__)


def promoted(inputs: tuple[Type, ...]) -> Type:
    """The type that the inputs are taken as, before anything is done with them."""
    return inputs[0] if len(set(inputs)) == 1 else F32


def _canonical_nan(element: Type) -> Expr:
    """Every bit but the sign. It narrows to the canonical NaN of any other type."""
    return bits(element.sign_bit - 1, element)


def _flushed(x: Expr, stored: Type) -> Expr:
    """What is subnormal as a `stored` becomes a zero of the same sign."""
    least_normal = EXPONENT_BIAS[x.type] - EXPONENT_BIAS[stored] + 1 << FRACTION_BITS[x.type]
    return select(abs(x).bitcast(SIGNED[x.type.size]) > least_normal - 1, x, sign_bit(x))


@dataclass(frozen=True)
class ExpressionOp(LoopOp):
    """Any expression, such as a chain of post-ops."""

    root: Expr
    words: str  # what it does, as the user wrote it

    @property
    def title(self) -> str:
        return f"{self.name} with {self.words}" if self.words else self.name

    def expression(self, level: Level, inputs: tuple[Type, ...]) -> Expr:
        return self.root


@dataclass(frozen=True)
class ExactOp(LoopOp):
    """A function whose result is as if computed exactly, and then rounded once."""

    ftz: bool = False

    @property
    def title(self) -> str:
        modifiers = [field.name for field in fields(self) if getattr(self, field.name) is True]
        return f"{self.name} with {', '.join(modifiers)}" if modifiers else self.name

    @abstractmethod
    def compute(self, *operands: Expr) -> Expr: ...

    def lanes(self, level: Level, inputs: tuple[Type, ...]) -> Type:
        """For a function that only moves bits: the narrowest through which the result is rounded once."""
        types = {*inputs, self.type}
        if len(types) == 1:
            return self.type
        if all(element.integer for element in types):
            return S32
        return F64 if F64 in types or (S32 in inputs and self.type is BF16) else F32

    def arithmetic_lanes(self, level: Level, inputs: tuple[Type, ...]) -> Type:
        if level is REFERENCE or self.type is F64:
            return F64
        return self.type if {*inputs} == {self.type} and has_arithmetic(level, self.type) else F32

    def expression(self, level: Level, inputs: tuple[Type, ...]) -> Expr:
        lanes = self.lanes(level, inputs)
        operands = [read(index, lanes) for index in range(len(inputs))]
        if not self.ftz:
            return self.compute(*operands)
        result = self.compute(*(_flushed(each, promoted(inputs)) for each in operands)).convert(self.type)
        return result if self.type.integer else _flushed(result, self.type)


class CastOp(ExactOp):
    def compute(self, *operands: Expr) -> Expr:
        return operands[0]


class SignOp(ExactOp):
    """abs and neg."""

    def compute(self, *operands: Expr) -> Expr:
        return apply(self.name, *operands)


class Exp2Op(ExactOp):
    lanes = ExactOp.arithmetic_lanes

    def compute(self, *operands: Expr) -> Expr:
        return apply("exp2", *operands, value=self.type is operands[0].type or self.type.integer)


@dataclass(frozen=True)
class ExtremeOp(ExactOp):
    """fmin and fmax."""

    propagate_nan: bool = False
    xorsign_abs: bool = False

    def compute(self, *operands: Expr) -> Expr:
        a, b = operands
        if not self.xorsign_abs:
            return self._choose(a, b)
        signed = self._choose(abs(a), abs(b)) | sign_bit(a ^ b)
        return select(is_nan(signed), _canonical_nan(a.type), signed)

    def _choose(self, a: Expr, b: Expr) -> Expr:
        chosen, nan = apply("least" if self.name == "fmin" else "greatest", a, b), _canonical_nan(a.type)
        if self.propagate_nan:
            return select(is_nan(a) | is_nan(b), nan, chosen)
        return select(is_nan(a), select(is_nan(b), nan, b), select(is_nan(b), a, chosen))


@dataclass(frozen=True)
class FmaOp(ExactOp):
    sat: bool = False
    relu: bool = False

    def lanes(self, level: Level, inputs: tuple[Type, ...]) -> Type:
        """They are the result's own, or have the bits to spare that rounding to odd needs."""
        fits = self.type is F32 or {*inputs} == {self.type} or (level.evex and not self.type.integer)
        return self.arithmetic_lanes(level, inputs) if fits else F64

    def compute(self, *operands: Expr) -> Expr:
        """Clamping gives the same before rounding as after, since 0 and 1 are exact in every type."""
        x = apply("fma" if operands[0].type is self.type else "fma_to_odd", *operands)
        clamped = apply("max", x, 0) if self.sat or self.relu else x  # NaN and -0 both give +0
        return apply("min", clamped, 1) if self.sat else select(is_nan(x), _canonical_nan(x.type), clamped)
