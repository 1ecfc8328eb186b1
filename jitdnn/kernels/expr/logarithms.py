"""The functions that are built on log x:

    x = 2^n * m, with m between sqrt(1/2) and sqrt(2);   log m = 2 atanh(s), where s = (m - 1) / (m + 1)

`power` multiplies the logarithm's error by up to 745, so it carries each value as a sum of two floats.
"""

import math

from ...isa.types import EXPONENT_BIAS, FRACTION_BITS, UNSIGNED, bits_of
from .coefficients import ATANH, ATANH_PAST_THIRD, EXP, LOG2_E, LOG10_2, LOG10_E, THIRD
from .exponentials import EXP_REACH, ln_2, nearest_integer, reduced
from .node import (
    NEAREST,
    Expr,
    Term,
    apply,
    at_least,
    at_most,
    constant,
    equal,
    fma,
    rounded,
    select,
    sign_bit,
)
from .powers import polynomial, two_to_the


def in_parts(x: Expr) -> tuple[Expr, Expr]:
    """m and n, for a positive, finite x."""
    element, places, bias = x.type, FRACTION_BITS[x.type], EXPONENT_BIAS[x.type]
    is_subnormal, least = x < 2.0 ** (1 - bias), bits_of(math.sqrt(0.5), element)
    moved = select(is_subnormal, x * 2.0**places, x).bitcast(UNSIGNED[element.size]) + (
        bits_of(1, element) - least
    )
    m = ((moved & (1 << places) - 1) + least).bitcast(element)
    biased = (moved >> places).bitcast(element) | 2.0**places  # a whole number in the low bits of a fraction
    return m, biased - select(
        is_subnormal, constant(2.0**places + bias + places, element), 2.0**places + bias
    )


def _or_special(x: Expr, logarithm: Expr) -> Expr:
    special = select(equal(x, 0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), logarithm, special)


def _near_one(m: Expr) -> tuple[Expr, Expr]:
    """log m = f - c, where f is exact and c is small."""
    f = m - 1
    s = f / (m + 1)
    square = s * s
    return f, s * fma(-square, polynomial(square, [2 * each for each in ATANH[m.type]]), f)


def _product(a: Expr, b: Term) -> tuple[Expr, Expr]:
    """Rounded, and what that lost."""
    return a * b, fma(a, b, -(a * b))


def _sum(larger: Expr, smaller: Expr) -> tuple[Expr, Expr]:
    """Rounded, and what that lost. `larger` may also be 0."""
    total = larger + smaller
    return total, larger - total + smaller


def log(x: Expr, correction: Expr | None = None) -> Expr:
    (m, n), (high, low) = in_parts(x), ln_2(x)
    f, c = _near_one(m)
    return _or_special(x, fma(n, high, f + fma(n, low, -c if correction is None else correction - c)))


def _in_base(x: Expr, of_e: tuple[float, ...], of_two: tuple[float, ...]) -> Expr:
    """It rounds only at the end, so that the base's own powers give whole numbers."""
    m, n = in_parts(x)
    f, c = _near_one(m)
    (whole, whole_lost), (part, part_lost) = _product(n, of_two[0]), _product(f, of_e[0])
    total, lost = _sum(whole, part)
    small = fma(n, of_two[1], fma(f, of_e[1], whole_lost + part_lost + lost))
    return _or_special(x, total + fma(c, -of_e[0], small))


def log2(x: Expr) -> Expr:
    return _in_base(x, LOG2_E[x.type], (1, 0))


def log10(x: Expr) -> Expr:
    return _in_base(x, LOG10_E[x.type], LOG10_2[x.type])


def log1p(x: Expr) -> Expr:
    u = x + 1
    return select(equal(x, 0), x, log(u, (x - (u - 1)) / u))


def _inverse_hyperbolic(a: Expr, less_one: Expr) -> Expr:
    """log(1 + less_one), which far from zero is log(2 a), where `less_one` would overflow."""
    is_far = a > 2.0 ** (FRACTION_BITS[a.type] + 2)
    return log1p(select(is_far, a, less_one)) + select(is_far, constant(math.log(2), a.type), 0)


def arcsinh(x: Expr) -> Expr:
    a = abs(x)
    return _inverse_hyperbolic(a, fma(a, a / (1 + apply("sqrt", fma(a, a, 1))), a)) | sign_bit(x)


def arccosh(x: Expr) -> Expr:
    t = x - 1
    return select(t < 0, math.nan, _inverse_hyperbolic(x, t + apply("sqrt", fma(t, t, t + t))))


def arctanh(x: Expr) -> Expr:
    a = abs(x)
    return select(a > 1, math.nan, log1p((a + a) / (1 - a)) * 0.5 | sign_bit(x))


def _precise_log(x: Expr) -> tuple[Expr, Expr]:
    """n ln 2 + 2 s + 2 s^3 (1/3 + s^2 P(s^2)), with a dozen bits to spare."""
    (m, n), (high, low), (third, third_low) = in_parts(x), ln_2(x), THIRD[x.type]
    f, (below, below_low) = m - 1, _sum(constant(1, x.type), m)
    inverse = 1 / below
    s = f * inverse
    s_low = fma(-s, below_low, fma(-s, below, f)) * inverse
    square, square_low = _product(s, s)
    cube, cube_low = _product(square, s)
    factor, factor_low = _sum(constant(third, x.type), square * polynomial(square, ATANH_PAST_THIRD[x.type]))
    rest, rest_low = _product(cube, factor)
    rest_low = fma(cube, factor_low + third_low, fma(fma(square_low, s, cube_low), factor, rest_low))
    half, half_low = _sum(s, rest)
    half_low += fma(s_low, fma(square, square, square), rest_low) + s_low  # atanh's slope is 1 + s^2 + s^4...
    total, total_low = _sum(n * high, half + half)
    return _sum(total, fma(n, low, fma(half_low, 2, total_low)))


def power(x: Expr, y: Expr) -> Expr:
    """e^(y log |x|), with the signs and special cases of C's pow."""
    a, reach = abs(x), EXP_REACH[x.type]
    logarithm, logarithm_low = _precise_log(a)
    z, z_low = _product(y, _or_special(a, logarithm))
    z_low = select(abs(z) < reach, fma(y, logarithm_low, z_low), 0)
    z = at_most(at_least(z, -reach), reach)
    (n, _), (high, low) = reduced(z), ln_2(x)
    r, r_low = _sum(fma(n, -high, z), fma(n, -low, z_low))
    e = r + fma(polynomial(r, EXP[x.type][2:]) * r, r, fma(r_low, r, r_low)) + 1
    magnitude = select(equal(a, 1) | equal(y, 0), 1, apply("scale", e, n))
    is_whole, half = equal(rounded(y, NEAREST), y), y * 0.5
    signed = select(is_whole & ~equal(rounded(half, NEAREST), half), magnitude | sign_bit(x), magnitude)
    return select(~is_whole & (x < 0) & (a < math.inf), math.nan, signed)


def cbrt(x: Expr) -> Expr:
    """With n = 3 q + r: a rough root of m * 2^r, then a step of Newton's method."""
    a = abs(x)
    m, n = in_parts(a)
    q = nearest_integer(n, 1 / 3)
    r, (f, c) = fma(q, -3, n), _near_one(m)
    y = polynomial(fma(r, math.log(2), f - c) * (1 / 3), EXP[x.type])
    y -= fma(y * y, y, -(m * two_to_the(r))) / (y * y * 3)
    return select((a > 0) & (a < math.inf), y * two_to_the(q) | sign_bit(x), x)
