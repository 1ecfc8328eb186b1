"""Exact quotients and remainders. x86 divides only floats in vectors, so integers go through those."""

import math
from functools import cache

from ...isa.types import EXPONENT_BIAS, F32, F64, FRACTION_BITS, S32, S64, SIGNED, U64, Type
from .logarithms import in_parts
from .node import FLOOR, Expr, Routine, apply, constant, fma, rarely, read, rounded, select, sign_bit
from .powers import rounder

_EXACT_BITS = 51  # of the integers that `rounder` can move between the two kinds of lane


def _remainder(a: Expr, b: Expr) -> Expr:
    """For a quotient that the type holds exactly. The division may round up to a whole number."""
    rest = fma(-rounded(a / b, FLOOR), b, a)
    return select(a < b, a, select(rest < 0, rest + b, rest))


@cache
def _long_division(element: Type) -> Routine:
    """Each step divides by b times a power of two, which leaves the remainder as it is."""
    a, b, places = read(("state", 0), element), read(1, element), FRACTION_BITS[element] - 2
    (_, a_exponent), (b_fraction, b_exponent) = in_parts(a), in_parts(b)
    is_far = a_exponent - places > b_exponent
    step = _remainder(a, select(is_far, apply("scale", b_fraction, a_exponent - places), b))
    steps = (2 * EXPONENT_BIAS[element] + places) // (places - 1) + 2
    return Routine("a huge quotient", a, (read(0, element),), (step,), (0,) * steps)


def fmod(x: Expr, y: Expr) -> Expr:
    a, b = abs(x), abs(y)
    is_huge = (a > b * 2.0 ** FRACTION_BITS[x.type]) & (a < math.inf) & (b > 0)
    return abs(rarely(is_huge, _long_division(x.type), [a, b], _remainder(a, b))) | sign_bit(x)


def _through_floats(a: Expr, b: Expr) -> Expr:
    """The whole part is in the low bits of the sum that rounds it."""
    total = rounded(a / b, FLOOR) + rounder(a.type)
    return total.bitcast(SIGNED[a.type.size]) - constant(rounder(a.type), a.type).bitcast(SIGNED[a.type.size])


@cache
def _wide_division(element: Type) -> Routine:
    """Two estimates from below, the second on what the first left, fall short by 1 at most."""
    x, y = read(0, element), read(1, element)
    rest, b, quotient = abs(x).bitcast(U64), abs(y).bitcast(U64), constant(0, U64)
    inverse = (1 - 2.0**-50) / b.convert(F64)
    for _ in range(2):
        part = rounded(rest.convert(F64) * inverse, FLOOR).convert(U64)
        quotient, rest = quotient + part, rest - part * b
    quotient, rest = select(rest >= b, quotient + 1, quotient), select(rest >= b, rest - b, rest)
    if element.signed:
        quotient = select((x ^ y) < 0, select(rest > 0, ~quotient, -quotient), quotient)
    return Routine("a 64-bit quotient", quotient.bitcast(element))


def floor_div(x: Expr, y: Expr) -> Expr:
    element = x.type
    if element.size < 8:
        wide = (each.wrap(S32).convert(F32) if element.size < 4 else each.convert(F64) for each in (x, y))
        return _through_floats(*wide).wrap(element)
    magic = constant(rounder(F64), F64)
    a, b = ((each.bitcast(S64) + magic.bitcast(S64)).bitcast(F64) - magic for each in (x, y))
    is_wide = (abs(x) | abs(y)).bitcast(U64) >= 1 << _EXACT_BITS
    return rarely(is_wide, _wide_division(element), [x, y], _through_floats(a, b).bitcast(element))
