"""Fits the approximations that the kernels use. Needs mpmath, and takes about a minute.

    python tools/fit_coefficients.py | ruff format - > jitdnn/kernels/expr/coefficients.py

Each is a ratio P / Q with Q monic (a polynomial has Q = 1) that makes the greatest relative error small.
P - f Q is linear in the coefficients, so least squares solves it; dividing by the previous Q makes that
the true error, and Lawson's reweighting moves the least squares towards the least maximum. Then the
coefficients are rounded one at a time, and those still free make up for each rounding.
"""

from itertools import pairwise

from mpmath import mp, mpf

mp.dps = 80
POINTS = 100


def chebyshev(low, high):
    return [low + (high - low) * (1 - mp.cospi(mpf(2 * i + 1) / (2 * POINTS))) / 2 for i in range(POINTS)]


def least_squares(rows, targets, weights):
    columns = list(zip(*rows, strict=True))
    weighted = [[w * value for w, value in zip(weights, column, strict=True)] for column in columns]
    normal = mp.matrix([[mp.fdot(left, right) for right in columns] for left in weighted])
    return mp.lu_solve(normal, mp.matrix([mp.fdot(left, targets) for left in weighted]))


def fit(function, points, degrees, bits, given=(), weight=None):
    """P's and Q's coefficients, constant first, and the greatest error. P's first ones may be `given`.

    `weight` says how much the relative error counts at each point.
    """
    top, bottom = degrees
    values = [function(x) for x in points]
    rows = [
        [x**k / f for k in range(top + 1)] + [-(x**k) for k in range(bottom + 1)]
        for x, f in zip(points, values, strict=True)
    ]
    if weight:
        rows = [[weight(x) * value for value in row] for x, row in zip(points, rows, strict=True)]
    known = dict(enumerate(given)) | {top + bottom + 1: 1}
    lawson, below = [1] * POINTS, [(1 + abs(x)) ** bottom for x in points]
    rounds = 25
    while free := [k for k in range(top + bottom + 2) if k not in known]:
        for _ in range(rounds):
            solution = least_squares(
                [[row[k] for k in free] for row in rows],
                [-sum(row[k] * value for k, value in known.items()) for row in rows],
                [weight / q**2 for weight, q in zip(lawson, below, strict=True)],
            )
            found = known | dict(zip(free, solution, strict=True))
            flat = [found[k] for k in sorted(found)]
            below = [mp.polyval(flat[:top:-1], x) for x in points]
            errors = [abs(mp.fdot(row, flat) / q) for row, q in zip(rows, below, strict=True)]
            worst = max(errors)
            lawson = [weight * (error / worst + 0.05) for weight, error in zip(lawson, errors, strict=True)]
        chosen = min(free, key=lambda k: k if k <= top else k - top - 0.5)  # low powers first
        with mp.workprec(bits):
            known[chosen] = +found[chosen]
        rounds = 2
    flat = [known[k] for k in sorted(known)]
    worst = max(
        abs(mp.fdot(row, flat) / mp.polyval(flat[:top:-1], x)) for row, x in zip(rows, points, strict=True)
    )
    return flat[: top + 1], flat[top + 1 :], worst


def mills(a):
    return mp.ncdf(-a) * mp.exp(a * a / 2)


def crowded_near_zero(high):
    return [3 * t / (1 - t) for t in chebyshev(0, mpf(high) / (high + 3))]


def polynomial(function, low, high, degree, bits, given=(), weight=None):
    coefficients, _, worst = fit(function, chebyshev(mpf(low), mpf(high)), (degree, 0), bits, given, weight)
    return written(coefficients, worst)


def in_squares(function, high, degrees, given=(1,)):
    """An even function, as a polynomial in x^2, for each type."""
    single, double = (
        polynomial(lambda z: function(mp.sqrt(z)), 0, mpf(high) ** 2, degree, bits, given)
        for degree, bits in zip(degrees, (24, 53), strict=True)
    )
    return f"{{\nF32: {single},\nF64: {double},\n}}"


def erf_tail(reach, degree, bits):
    """An error counts only as far as it shows in erf, but the last values must still round to 1."""

    def logarithm(t):
        return mp.log(mp.erfc(t + 1))

    def weight(t):
        return -logarithm(t) * (mp.erfc(t + 1) + mpf(2) ** (4 - bits))

    return f"({reach}, {polynomial(logarithm, 0, reach - 1, degree, bits, weight=weight)})"


def in_pieces(value, bits, count):
    """Numbers of so many bits, whose sum is nearer and nearer to the value."""
    pieces = []
    for _ in range(count):
        with mp.workprec(bits):
            pieces.append(+value)
        value -= pieces[-1]
    return f"({listed(pieces)},)"


def in_both_types(value, count):
    return f"{{F32: {in_pieces(value, 24, count)}, F64: {in_pieces(value, 53, count)}}}"


def two_over_pi(scale, bits, count):
    with mp.workprec(2000):
        return f"({scale}, {in_pieces(2 / mp.pi * 2**scale, bits, count)})"


def written(coefficients, worst):
    return f"(  # within {float(worst):.1e}\n{listed(coefficients)},\n)"


def listed(coefficients):
    return ", ".join(repr(float(coefficient)) for coefficient in coefficients)


def gelu_table(distribution, stretch):
    """Cubics for log2 F(-a), on pieces where 1 + stretch * a runs through a quarter of an octave."""
    edges = [(mpf(2) ** (piece // 4) * (1 + mpf(piece % 4) / 4) - 1) / stretch for piece in range(16)]
    assert distribution(-edges[-1]) > 2**-126
    rows = []
    for low, high in pairwise(edges):
        given = () if low else (-1,)
        cubic, _, _ = fit(lambda a: mp.log(distribution(-a), 2), chebyshev(low, high), (3, 0), 24, given)
        rows.append(f"({listed(cubic)}),")
    return f"({stretch}, ({''.join(rows)} (-math.inf, 0.0, 0.0, 0.0)))"


def tanh_distribution(x):
    return 1 / (1 + mp.exp(-mp.sqrt(8 / mp.pi) * (x + mpf("0.044715") * x**3)))


def exp2(r):
    return 2**r


def atanh_rest(s):
    return (mp.atanh(s) - s) / s**3


def main():
    above, below, worst = fit(mills, crowded_near_zero(39), (9, 10), 53)
    print(f'''"""Polynomials, constant first, with relative errors. Written by tools/fit_coefficients.py."""

import math

from ...isa.types import F16, F32, F64

# e^r, for |r| <= ln(2) / 2
EXP = {{
    F32: {polynomial(mp.exp, -0.347, 0.347, 6, 24, (1, 1))},
    F64: {polynomial(mp.exp, -0.347, 0.347, 11, 53, (1, 1))},
}}

# 2^r, for |r| <= 1 / 2. The key is the lanes' type, and whether the result needs all of its precision.
EXP2 = {{
    (F16, True): {polynomial(exp2, -0.5, 0.5, 3, 11, (1,))},
    (F32, False): {polynomial(exp2, -0.5, 0.5, 3, 24, (1,))},
    (F32, True): {polynomial(exp2, -0.5, 0.5, 6, 24, (1,))},
    (F64, True): {polynomial(exp2, -0.5, 0.5, 11, 53, (1,))},
}}

# 2^r, for 0 <= r < 1, in float32
EXP2_FROM_FLOOR = {polynomial(exp2, 0, 1, 5, 24, (1,))}

# A factor s, and log2 F(-a) on each piece where 1 + s a runs through a quarter of an octave.
GELU = {{F32: {gelu_table(mp.ncdf, 1.0078125)}}}
GELU_TANH = {{F32: {gelu_table(tanh_distribution, 1.3125)}}}

# Phi(-a) * e^(a^2 / 2) in float64, for a from 0 to where Phi(-a) underflows, is the first over the second.
TAIL_NUMERATOR = {written(above, worst)}
TAIL_DENOMINATOR = ({listed(below)})

# erf(x) / x in x^2, for |x| <= 1; then how far erf(x) is below 1, and log(erfc(x)) in x - 1, up to there
ERF = {in_squares(lambda x: mp.erf(x) / x, 1, (6, 12), ())}
ERF_TAIL = {{
    F32: {erf_tail(4, 6, 24)},
    F64: {erf_tail(6, 16, 53)},
}}

# (atanh(s) - s) / s^3 in s^2, for |s| <= 3 - 2 sqrt(2); then the same less a third, over s^2
ATANH = {in_squares(atanh_rest, 0.1716, (2, 6), ())}
ATANH_PAST_THIRD = {in_squares(lambda s: (atanh_rest(s) - mpf(1) / 3) / s**2, 0.1716, (3, 7), ())}

# sin(r) / r and cos(r) in r^2, for |r| a little past pi / 4
SIN = {in_squares(mp.sinc, 0.8, (3, 6))}
COS = {in_squares(mp.cos, 0.8, (4, 7), (1, -0.5))}

# asin(x) / x for |x| <= 1 / 2, and atan(x) / x for |x| <= 1, in x^2
ASIN = {in_squares(lambda x: mp.asin(x) / x, 0.5, (5, 12))}
ATAN = {in_squares(lambda x: mp.atan(x) / x, 1, (9, 20))}

# Constants as sums of several numbers of each type
HALF_PI = {in_both_types(mp.pi / 2, 3)}
THIRD = {in_both_types(mpf(1) / 3, 2)}
LOG2_E = {in_both_types(1 / mp.ln2, 2)}
LOG10_E = {in_both_types(1 / mp.ln10, 2)}
LOG10_2 = {in_both_types(mp.log10(2), 2)}

# A power of two that keeps the last pieces normal, and 2 / pi times that
TWO_OVER_PI = {{
    F32: {two_over_pi(90, 24, 8)},
    F64: {two_over_pi(200, 53, 22)},
}}''')


if __name__ == "__main__":
    main()
