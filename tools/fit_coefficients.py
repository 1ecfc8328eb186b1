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


def fit(function, points, degrees, bits, given=()):
    """P's and Q's coefficients, constant first, and the greatest error. P's first ones may be `given`."""
    top, bottom = degrees
    values = [function(x) for x in points]
    rows = [
        [x**k / f for k in range(top + 1)] + [-(x**k) for k in range(bottom + 1)]
        for x, f in zip(points, values, strict=True)
    ]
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


def polynomial(function, low, high, degree, bits, given=()):
    coefficients, _, worst = fit(function, chebyshev(mpf(low), mpf(high)), (degree, 0), bits, given)
    return written(coefficients, worst)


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
TAIL_DENOMINATOR = ({listed(below)})''')


if __name__ == "__main__":
    main()
