"""x = f(x) in a register of float32 or float64, for the functions that are built on e^x.

    e^z = 2^n * e^r,  where n = round(z / ln 2) and r = z - n ln 2, so that |r| <= ln(2) / 2

e^r is a polynomial. 2^n is applied last, so that tails pass through the subnormals correctly. No step
is an approximate instruction: every CPU gives the same bits. Each function takes at most seven more
registers.
"""

import math
from collections.abc import Sequence

from ..isa import powers
from ..isa.operands import Vec
from ..isa.types import F32, F64, Type
from ..isa.vector import FRACTION_BITS, Vectors
from .coefficients import EXP, EXP2, EXP2_FROM_FLOOR, GELU, GELU_TANH, TAIL_DENOMINATOR, TAIL_NUMERATOR

Table = tuple[float, Sequence[Sequence[float]]]

_LN_2 = math.log(2)
_LN_2_REST = 2.3190468138462996e-17  # what float64 loses of it

# Arguments are clamped to where the function has reached its limit, so infinities need no case of their own.
_EXP_REACH = {F32: 110.0, F64: 760.0}
_TANH_REACH = {F32: 10.0, F64: 20.0}
_GELU_REACH = 39.0
_GELU_TANH_REACH = 22.0


def _ln_2(vec: Vectors) -> tuple[float, float]:
    """In two parts. The first is short enough that its product with any n is exact."""
    unit = 2.0 ** -(FRACTION_BITS[vec.type] * 3 // 4 - 1)
    high = round(_LN_2 / unit) * unit
    return high, _LN_2 - high + _LN_2_REST


def _nearest_integer(vec: Vectors, x: Vec, factor: float) -> Vec:
    n = vec.new(factor)
    vec.multiply_add(n, x, powers.rounder(vec))
    vec.sub(n, n, powers.rounder(vec))
    return n


def _reduce(vec: Vectors, z: Vec) -> Vec:
    """Turns z into r, and returns n."""
    n = _nearest_integer(vec, z, 1 / _LN_2)
    for part in _ln_2(vec):
        vec.deduct(z, n, part)
    return n


def exp(vec: Vectors, x: Vec) -> None:
    vec.at_least(x, -_EXP_REACH[vec.type])
    vec.at_most(x, _EXP_REACH[vec.type])
    n, power = _reduce(vec, x), vec.new()
    vec.polynomial(power, x, EXP[vec.type])
    powers.scale(vec, x, power, n)


def exp2(vec: Vectors, x: Vec, precision: Type) -> None:
    """The polynomial is only as long as a result of type `precision` needs."""
    n, power = vec.new(), vec.new()
    powers.split(vec, n, x)
    vec.polynomial(power, x, EXP2[vec.type, precision is vec.type or precision.integer])
    powers.scale(vec, x, power, n)


def tanh(vec: Vectors, x: Vec) -> None:
    """m / (m + 2), where m = e^(2|x|) - 1 = 2^n (e^r - 1) + (2^n - 1) does not cancel near 0."""
    r, m = vec.new(), vec.new()
    vec.magnitude(r, x)
    vec.bitwise("xor", x, x, r)
    vec.at_most(r, _TANH_REACH[vec.type])
    vec.add(r, r, r)
    n = _reduce(vec, r)
    vec.polynomial(m, r, EXP[vec.type][2:])
    vec.mul(m, m, r)
    vec.multiply_add(m, r, r)
    powers.two_to_the(vec, n)
    vec.sub(r, n, 1)
    vec.multiply_add(m, n, r)
    vec.add(r, m, 2)
    vec.div(m, m, r)
    vec.bitwise("or", x, x, m)


def _minus_magnitude(vec: Vectors, x: Vec, reach: float) -> Vec:
    z = vec.new()
    vec.bitwise("or", z, x, vec.bits(vec.sign_bit))
    vec.at_least(z, -reach)
    return z


def sigmoid(vec: Vectors, x: Vec) -> None:
    """With e = e^-|x|, which cannot overflow: e / (1 + e) below zero, and 1 / (1 + e) above."""
    r = _minus_magnitude(vec, x, _EXP_REACH[vec.type])
    n, e = _reduce(vec, r), vec.new()
    vec.polynomial(e, r, EXP[vec.type])
    powers.scale(vec, e, e, n)
    vec.select(x, vec.compare(x, ">", 0), 1, e)
    vec.add(e, e, 1)
    vec.div(x, x, e)


def _times_sigmoid(vec: Vectors, x: Vec, clamped: Vec, z: Vec) -> None:
    """x / (1 + e^z) above zero, and x e^z / (1 + e^z) below, where `clamped` stands for x. z <= 0."""
    n, e = _reduce(vec, z), vec.new()
    vec.polynomial(e, z, EXP[vec.type])
    vec.mul(z, e, clamped)  # before scaling, as the product is normal for a while after e is not
    powers.scale(vec, z, z, n)
    powers.scale(vec, e, e, n)
    vec.select(x, vec.compare(x, "<", 0), z, x)
    vec.add(e, e, 1)
    vec.div(x, x, e)


def silu(vec: Vectors, x: Vec) -> None:
    clamped = _minus_magnitude(vec, x, _EXP_REACH[vec.type])
    _times_sigmoid(vec, x, clamped, vec.new(clamped))


def _gelu_from_table(vec: Vectors, x: Vec, table: Table) -> None:
    """x F(x) = max(x, 0) - a F(-a), where a = |x| and F is a symmetric distribution function.

    log2 F(-a) is nearly a parabola, so a cubic on each of a few pieces follows it far into the tail.
    The last piece gives zero, and starts just before F(-a) is subnormal, which would be very slow.
    """
    stretch, cubics = table
    a, logarithm, tail = vec.new(), vec.new(), vec.new()
    vec.magnitude_up_to(a, x, 14 / stretch)  # a NaN lives on in x
    vec.polynomial(tail, a, (1, stretch))
    powers.piecewise(vec, logarithm, a, tail, cubics)
    powers.normal_exp2(vec, tail, logarithm, EXP2_FROM_FLOOR)
    vec.at_least(x, vec.bits(vec.sign_bit))
    vec.deduct(x, a, tail)


def gelu_tanh(vec: Vectors, x: Vec) -> None:
    """x (1 + tanh(z / 2)) / 2 = x * sigmoid(z), where z = sqrt(8 / pi) (x + 0.044715 x^3)."""
    if vec.type in GELU_TANH:
        _gelu_from_table(vec, x, GELU_TANH[vec.type])
        return
    clamped, z = _minus_magnitude(vec, x, _GELU_TANH_REACH), vec.new()
    with vec.asm.scope():
        square = vec.new()
        vec.mul(square, clamped, clamped)
        vec.polynomial(z, square, [math.sqrt(8 / math.pi) * factor for factor in (1, 0.044715)])
    vec.mul(z, z, clamped)
    _times_sigmoid(vec, x, clamped, z)


def gelu(vec: Vectors, x: Vec) -> None:
    """x Phi(x) = max(x, 0) - a Phi(-a), where a = |x| and Phi(-a) = e^(-a^2 / 2) P(a) / Q(a)."""
    if vec.type in GELU:
        _gelu_from_table(vec, x, GELU[vec.type])
        return
    a, r = vec.new(), vec.new()
    vec.magnitude_up_to(a, x, _GELU_REACH)  # a NaN lives on in x
    vec.at_least(x, vec.bits(vec.sign_bit))

    # Here r is -2 times the usual one. The fused a * a cancels against n ln 2 before it is rounded.
    vec.mul(r, a, a)
    n = _nearest_integer(vec, r, -0.5 / _LN_2)
    high, low = _ln_2(vec)
    vec.mul(r, n, 2 * high)
    vec.accumulate(r, a, a)
    vec.accumulate(r, n, 2 * low)
    e = vec.new()
    vec.polynomial(e, r, [coefficient * (-0.5) ** k for k, coefficient in enumerate(EXP[vec.type])])
    powers.scale(vec, e, e, n)

    above, below = r, n
    vec.polynomial(above, a, TAIL_NUMERATOR)
    vec.polynomial(below, a, TAIL_DENOMINATOR)
    vec.mul(above, above, a)
    vec.div(above, above, below)
    vec.deduct(x, above, e)
