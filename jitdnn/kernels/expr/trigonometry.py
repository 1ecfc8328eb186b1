"""Circular functions and their inverses.

    x = n * pi / 2 + r, with |r| <= pi / 4.    n's last two bits choose sin r or cos r, and the sign.

Three pieces of pi / 2 find r while x is moderate (Cody and Waite). For a huge x, a routine multiplies it by
as many pieces of 2 / pi as the type's range needs, and drops each product's whole turns (Payne and Hanek).
"""

import math
from collections.abc import Callable
from functools import cache

from ...isa.types import EXPONENT_BIAS, F32, F64, FRACTION_BITS, Type
from .coefficients import ASIN, ATAN, COS, HALF_PI, SIN, TWO_OVER_PI
from .node import (
    NEAREST,
    Expr,
    Routine,
    apply,
    constant,
    equal,
    fma,
    is_nan,
    is_negative,
    rarely,
    read,
    rounded,
    select,
    sign_bit,
)
from .powers import polynomial, rounder

Finish = Callable[[Expr, Expr], Expr]  # from r, and a float whose low bits are n

_MODERATE = {F32: 2.0**17, F64: 2.0**28}


def _odd(x: Expr, square: Expr, coefficients: tuple[float, ...]) -> Expr:
    """x P(x^2), where P starts with 1."""
    return fma(x * square, polynomial(square, coefficients[1:]), x)


def _both(r: Expr) -> tuple[Expr, Expr]:
    return _odd(r, r * r, SIN[r.type]), polynomial(r * r, COS[r.type])


def _bit(n: Expr, place: int) -> Expr:
    """Moved to the sign."""
    return n << 8 * n.type.size - 1 - place


def _sine(r: Expr, n: Expr) -> Expr:
    sine, cosine = _both(r)
    return select(is_negative(_bit(n, 0)), cosine, sine) ^ sign_bit(_bit(n, 1))


def _cosine(r: Expr, n: Expr) -> Expr:
    return _sine(r, n + 1)


def _tangent(r: Expr, n: Expr) -> Expr:
    (sine, cosine), is_odd = _both(r), is_negative(_bit(n, 0))
    return select(is_odd, cosine, sine) / select(is_odd, sine, cosine) ^ _bit(n, 0)


@cache
def _of_huge(finish: Finish, element: Type) -> Routine:
    """Quarter turns are summed in three parts, of which the first two are on grids, and so exact."""
    (scale, pieces), grid = TWO_OVER_PI[element], 2.0 ** (5 - FRACTION_BITS[element])
    x, piece = read(0, element) * 2.0**-scale, read("entry", element)
    coarse, fine, rest = state = [read(("state", index), element) for index in range(3)]
    for term in (x * piece, fma(x, piece, -(x * piece))):
        term = fma(rounded(term * 0.25, NEAREST), -4, term)
        first = term + rounder(element) * grid - rounder(element) * grid
        second = term - first + rounder(element) * grid**2 - rounder(element) * grid**2
        coarse, fine, rest = coarse + first, fine + second, rest + (term - first - second)
    n, (half_pi, half_pi_low, _) = rounded(state[0], NEAREST), HALF_PI[element]
    high = state[0] - n + state[1]
    low = state[0] - n - high + state[1] + state[2]
    r = fma(high, half_pi, fma(high, half_pi_low, low * half_pi))
    start = (constant(0, element),) * 3
    return Routine("a huge angle", finish(r, n + rounder(element)), start, (coarse, fine, rest), pieces)


def _periodic(finish: Finish, a: Expr) -> Expr:
    """`a` is not negative."""
    n, r = fma(a, 2 / math.pi, rounder(a.type)), a
    for piece in HALF_PI[a.type]:
        r = fma(n - rounder(a.type), -piece, r)
    return rarely(a > _MODERATE[a.type], _of_huge(finish, a.type), [a], finish(r, n))


def sin(x: Expr) -> Expr:
    return _periodic(_sine, abs(x)) ^ sign_bit(x)


def cos(x: Expr) -> Expr:
    return _periodic(_cosine, abs(x))


def tan(x: Expr) -> Expr:
    return _periodic(_tangent, abs(x)) ^ sign_bit(x)


def _quarter_turns_less(turns: int, angle: Expr) -> Expr:
    high, low, _ = HALF_PI[angle.type]
    return turns * high - (angle - turns * low)


def _small_arcsin(x: Expr) -> tuple[Expr, Expr]:
    """Whether |x| is above a half; and then asin(sqrt((1 - |x|) / 2)), or else asin |x|."""
    is_large = abs(x) > 0.5
    square = select(is_large, fma(abs(x), -0.5, 0.5), x * x)
    return is_large, _odd(select(is_large, apply("sqrt", square), abs(x)), square, ASIN[x.type])


def arcsin(x: Expr) -> Expr:
    (is_large, angle), (high, low, _) = _small_arcsin(x), HALF_PI[x.type]
    return select(is_large, fma(angle, -2, high) + low, angle) | sign_bit(x)


def arccos(x: Expr) -> Expr:
    is_large, angle = _small_arcsin(x)
    if_large = select(x < 0, _quarter_turns_less(2, angle + angle), angle + angle)
    return select(is_large, if_large, _quarter_turns_less(1, angle | sign_bit(x)))


def _first_quadrant(is_steep: Expr, ratio: Expr) -> Expr:
    angle = _odd(ratio, ratio * ratio, ATAN[ratio.type])
    return select(is_steep, _quarter_turns_less(1, angle), angle)


def arctan(x: Expr) -> Expr:
    return _first_quadrant(abs(x) > 1, select(abs(x) > 1, 1 / abs(x), abs(x))) | sign_bit(x)


def arctan2(y: Expr, x: Expr) -> Expr:
    is_steep = abs(y) > abs(x)
    small, large = select(is_steep, abs(x), abs(y)), select(is_steep, abs(y), abs(x))
    if_equal = select(equal(small, 0), small, 1)  # two zeros, or two infinities, have no ratio
    angle = _first_quadrant(is_steep, select(equal(small, large), if_equal, small / large))
    return select(is_negative(x), _quarter_turns_less(2, angle), angle) | sign_bit(y)


def hypot(x: Expr, y: Expr) -> Expr:
    """Both are scaled by a power of two, where a square would overflow or underflow."""
    bias, largest = EXPONENT_BIAS[x.type], apply("max", abs(x), abs(y))
    edge, shift = 2.0 ** (bias * 2 // 5), 2.0 ** (bias * 3 // 4)

    def factor(if_large: float) -> Expr:
        return select(largest > edge, if_large, select(largest < 1 / edge, constant(1 / if_large, x.type), 1))

    a, b = x * factor(1 / shift), y * factor(1 / shift)
    length = apply("sqrt", fma(a, a, b * b)) * factor(shift)
    return select(is_nan(length) & (equal(abs(x), math.inf) | equal(abs(y), math.inf)), math.inf, length)
