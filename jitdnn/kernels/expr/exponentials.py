"""The functions that are built on e^x:

    e^z = 2^n * e^r,  where n = round(z / ln 2) and r = z - n ln 2, so that |r| <= ln(2) / 2

e^r is a polynomial. 2^n is applied last, so that tails pass through the subnormals correctly. No step
is an approximate instruction: every CPU gives the same bits.
"""

import math
from collections.abc import Sequence

from ...isa.types import EXPONENT_BIAS, F32, F64, FRACTION_BITS
from .coefficients import ERF, ERF_TAIL, EXP, EXP2, GELU, GELU_TANH, TAIL_DENOMINATOR, TAIL_NUMERATOR
from .node import NEAREST, Expr, apply, at_least, at_most, bits, constant, fma, select, sign_bit
from .powers import polynomial, rounder, two_to_the

Table = tuple[float, Sequence[Sequence[float]]]

_LN_2 = math.log(2)
_LN_2_REST = 2.3190468138462996e-17  # what float64 loses of it

# Arguments are clamped to where the function has reached its limit, so infinities need no case of their own.
EXP_REACH = {F32: 110.0, F64: 760.0}
_TANH_REACH = {F32: 10.0, F64: 20.0}
_GELU_REACH = 39.0
_GELU_TANH_REACH = 22.0


def _sign_bit(x: Expr) -> Expr:
    return bits(x.type.sign_bit, x.type)


def ln_2(x: Expr) -> tuple[float, float]:
    """In two parts. The first is short enough that its product with any n is exact."""
    unit = 2.0 ** -(FRACTION_BITS[x.type] * 3 // 4 - 1)
    high = round(_LN_2 / unit) * unit
    return high, _LN_2 - high + _LN_2_REST


def nearest_integer(x: Expr, factor: float) -> Expr:
    return fma(x, factor, rounder(x.type)) - rounder(x.type)


def reduced(z: Expr) -> tuple[Expr, Expr]:
    """n and r."""
    n, (high, low) = nearest_integer(z, 1 / _LN_2), ln_2(z)
    return n, fma(n, -low, fma(n, -high, z))


def _exp_in_parts(z: Expr) -> tuple[Expr, Expr]:
    """e^r and n."""
    n, r = reduced(z)
    return polynomial(r, EXP[z.type]), n


def _exp_unclamped(z: Expr) -> Expr:
    """Far below zero, as for a masked score, it is 0 without underflowing, which is very slow on Intel."""
    return apply("scale_from", z, *_exp_in_parts(z), value=-EXP_REACH[z.type])


def exp(x: Expr) -> Expr:
    return _exp_unclamped(at_most(x, EXP_REACH[x.type]))


def exp2(x: Expr, is_precise: bool = True) -> Expr:
    """A result that is to be rounded to a narrower type needs only a short polynomial."""
    x = apply("scalable", x)
    power = polynomial(apply("fraction", x, value=NEAREST), EXP2[x.type, is_precise])
    return apply("scale", power, apply("round", x, value=NEAREST))


def _exp_less_one(z: Expr) -> tuple[Expr, Expr]:
    """e^r - 1, which does not cancel near 0, and n."""
    n, r = reduced(z)
    return fma(polynomial(r, EXP[z.type][2:]) * r, r, r), n


def expm1(x: Expr) -> Expr:
    """2^n (e^r - 1) + (2^n - 1), in halves, since 2^n alone may overflow where the result does not."""
    largest = (EXPONENT_BIAS[x.type] + 1.25) * _LN_2
    p, n = _exp_less_one(at_most(at_least(x, -2 * _TANH_REACH[x.type]), largest))
    half = two_to_the(n - 1)
    return select(abs(x) < 2.0**-60, x, fma(p, half, half - 0.5) * 2)


def sinh(x: Expr) -> Expr:
    """(m + m / (m + 1)) / 2, where m = e^|x| - 1; or just e^|x| / 2."""
    a = at_most(abs(x), EXP_REACH[x.type])
    p, n = _exp_less_one(a)
    power = two_to_the(n)
    m = fma(p, power, power - 1)
    return select(a > _TANH_REACH[x.type], apply("scale", p + 1, n - 1), (m + m / (m + 1)) * 0.5) | sign_bit(
        x
    )


def cosh(x: Expr) -> Expr:
    e, n = _exp_in_parts(at_most(abs(x), EXP_REACH[x.type]))
    half = apply("scale", e, n - 1)
    return half + 0.25 / half


def erf(x: Expr) -> Expr:
    reach, logarithm = ERF_TAIL[x.type]
    a = at_most(abs(x), reach)
    e, n = _exp_in_parts(polynomial(at_least(a - 1, 0), logarithm))
    return select(a < 1, a * polynomial(a * a, ERF[x.type]), fma(-e, two_to_the(n), 1)) | sign_bit(x)


def tanh(x: Expr) -> Expr:
    """m / (m + 2), where m = e^(2|x|) - 1 = 2^n (e^r - 1) + (2^n - 1) does not cancel near 0."""
    a = at_most(abs(x), _TANH_REACH[x.type])
    p, n = _exp_less_one(a + a)
    power = two_to_the(n)
    m = fma(p, power, power - 1)
    return m / (m + 2) | sign_bit(x)


def _minus_magnitude(x: Expr, reach: float) -> Expr:
    return at_least(x | _sign_bit(x), -reach)


def sigmoid(x: Expr) -> Expr:
    """With e = e^-|x|, which cannot overflow: e / (1 + e) below zero, and 1 / (1 + e) above."""
    e = _exp_unclamped(x | _sign_bit(x))
    return select(x > 0, 1, e) / (e + 1)


def _times_sigmoid(x: Expr, clamped: Expr, z: Expr) -> Expr:
    """x / (1 + e^z) above zero, and x e^z / (1 + e^z) below, where `clamped` stands for x. z <= 0."""
    e, n = _exp_in_parts(z)
    below = apply("scale", e * clamped, n)  # the product is normal for a while after e^z is not
    return select(x < 0, below, x) / (apply("scale", e, n) + 1)


def silu(x: Expr) -> Expr:
    clamped = _minus_magnitude(x, EXP_REACH[x.type])
    return _times_sigmoid(x, clamped, clamped)


def _piecewise(x: Expr, key: Expr, polynomials: Sequence[Sequence[float]]) -> Expr:
    """One of 16 polynomials: one for each quarter of an octave as `key` runs from 1 to 16."""
    index, first = key >> FRACTION_BITS[key.type] - 2, EXPONENT_BIAS[key.type] << 2
    by_index = [polynomials[(piece - first) % 16] for piece in range(16)]
    return polynomial(x, [apply("lookup", index, value=column) for column in zip(*by_index, strict=True)])


def _gelu_from_table(x: Expr, table: Table) -> Expr:
    """x F(x) = max(x, 0) - a F(-a), where a = |x| and F is a symmetric distribution function.

    log2 F(-a) is nearly a parabola, so a cubic on each of a few pieces follows it far into the tail.
    The last piece gives zero, and starts just before F(-a) is subnormal, which would be very slow.
    """
    factor, cubics = table
    a = apply("abs_min", x, 14 / factor)  # a NaN lives on in x
    tail = apply("normal_exp2", _piecewise(a, fma(a, factor, 1), cubics))
    return fma(-a, tail, at_least(x, _sign_bit(x)))


def gelu_tanh(x: Expr) -> Expr:
    """x (1 + tanh(z / 2)) / 2 = x * sigmoid(z), where z = sqrt(8 / pi) (x + 0.044715 x^3)."""
    if x.type in GELU_TANH:
        return _gelu_from_table(x, GELU_TANH[x.type])
    clamped = _minus_magnitude(x, _GELU_TANH_REACH)
    slope = polynomial(clamped * clamped, [math.sqrt(8 / math.pi) * factor for factor in (1, 0.044715)])
    return _times_sigmoid(x, clamped, slope * clamped)


def gelu(x: Expr) -> Expr:
    """x Phi(x) = max(x, 0) - a Phi(-a), where a = |x| and Phi(-a) = e^(-a^2 / 2) P(a) / Q(a)."""
    if x.type in GELU:
        return _gelu_from_table(x, GELU[x.type])
    a, (high, low) = apply("abs_min", x, _GELU_REACH), ln_2(x)  # a NaN lives on in x
    # Here r is -2 times the usual one. The fused a * a cancels against n ln 2 before it is rounded.
    n = nearest_integer(a * a, -0.5 / _LN_2)
    r = fma(n, 2 * low, fma(a, a, n * (2 * high)))
    e = polynomial(r, [coefficient * (-0.5) ** k for k, coefficient in enumerate(EXP[x.type])])
    ratio = polynomial(a, TAIL_NUMERATOR) * a / polynomial(a, TAIL_DENOMINATOR)
    return fma(-ratio, apply("scale", e, n), at_least(x, _sign_bit(x)))


def hardswish(x: Expr) -> Expr:
    """x * clip(x + 3, 0, 6) / 6. Raising x itself to -3 also keeps -inf * 0 away."""
    x = at_least(x, -3)
    return x * apply("min", (x + 3) * (1 / 6), constant(1, x.type))
