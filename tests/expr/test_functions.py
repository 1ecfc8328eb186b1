"""Each function is within 4 ulp over its whole range, and has numpy's special values.

The true values come from numpy's long double, which has 11 bits more than float64.
"""

import numpy as np
import pytest
import scipy.special

from jitdnn.kernels.expr.node import apply, read
from jitdnn.reference.cast import type_of
from tests.expr.test_language import run

UNARY = """exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan arcsin arccos arctan
sinh cosh tanh arcsinh arccosh arctanh erf sigmoid""".split()  # noqa: SIM905
BINARY = ["power", "hypot", "arctan2", "fmod"]
MOST_ULP = 4

both_floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def erf(x):
    """By its series of positive terms."""
    a = np.minimum(abs(x), 7)
    term = total = a
    for n in range(1, 200):
        total = total + (term := term * 2 * a * a / (2 * n + 1))
    return np.copysign(total * np.exp(-a * a) / np.sqrt(np.arctan(np.longdouble(1))), x)


def truth(name, *operands):
    function = {"erf": erf, "sigmoid": scipy.special.expit}.get(name) or getattr(np, name)
    with np.errstate(all="ignore"):
        return function(*(each.astype(np.longdouble) for each in operands))


def computed(name, isa, *operands):
    element = type_of(operands[0].dtype)
    return run(apply(name, *(read(index, element) for index in range(len(operands)))), operands, isa)


def edges(dtype):
    limits = np.finfo(dtype)
    sizes = [0, 0.5, 1, 2, 3, 2.5, 1e22, limits.smallest_subnormal, limits.tiny, limits.max, np.inf, np.nan]
    return np.array([sign * size for size in sizes for sign in (1, -1)], dtype)


def sample(rng, dtype, count):
    """Every exponent, the usual sizes, and the places where functions cancel, overflow or underflow."""
    limits, small = np.finfo(dtype), rng.uniform(-1, 1, count) * 2.0 ** -rng.integers(0, 50, count)
    parts = [
        rng.integers(0, 256, count * limits.bits // 8, np.uint8).view(dtype),
        *(rng.uniform(-reach, reach, count) for reach in (1, 4, 30, 1.1 * np.log(limits.max), 1e6)),
        small,
        (1 + small) * rng.choice([-1, 1], count),
        rng.integers(1, 2 ** rng.integers(1, 40, count)) * (np.pi / 2),
        np.log(limits.max) + rng.uniform(-1, 1, count),
        [
            6381956970095103 * 2.0**797 if dtype is np.float64 else 16367173 * 2.0**72
        ],  # nearest to a zero of cos
    ]
    with np.errstate(invalid="ignore"):
        return np.concatenate(parts, dtype=dtype, casting="unsafe")


def errors(got, true):
    """In ulp. Infinities, NaN and the sign of a zero must match."""
    with np.errstate(all="ignore"):
        nearest, largest = true.astype(got.dtype), np.finfo(got.dtype).max
        ulp = np.spacing(np.minimum(abs(nearest), largest / 1.5)).astype(np.longdouble)
        error = np.nan_to_num(abs(got - true) / ulp, nan=np.inf)
    error[(got == nearest) & np.isinf(got) | np.isnan(got) & np.isnan(true)] = 0
    error[(true == 0) & ((got != 0) | (np.signbit(got) != np.signbit(true)))] = np.inf
    return error


def check(name, isa, *operands, most=MOST_ULP):
    error = errors(computed(name, isa, *operands), truth(name, *operands))
    worst = error.argmax()
    assert error[worst] <= most, (float(error[worst]), [each[worst] for each in operands])


@both_floats
@pytest.mark.parametrize("name", UNARY)
def test_functions_of_one_number(name, dtype, width_isa, emulated, rng):
    check(name, width_isa, np.concatenate([edges(dtype), sample(rng, dtype, 100 if emulated else 10_000)]))


@both_floats
@pytest.mark.parametrize("name", BINARY)
def test_functions_of_two_numbers(name, dtype, width_isa, emulated, rng):
    x = sample(rng, dtype, 50 if emulated else 10_000)
    check(name, width_isa, x, rng.permutation(x), most=0 if name == "fmod" else MOST_ULP)
    check(name, width_isa, *(grid.ravel() for grid in np.meshgrid(edges(dtype), edges(dtype))))


@both_floats
def test_powers_at_the_ends_of_the_range(dtype, width_isa, emulated, rng):
    x = abs(sample(rng, dtype, 50 if emulated else 10_000))
    with np.errstate(all="ignore"):
        y = (rng.uniform(-1.05, 1, x.size) * np.log(np.finfo(dtype).max) / np.log(x)).astype(dtype)
    check("power", width_isa, x, y)


@both_floats
def test_what_should_be_whole_is(dtype, width_isa):
    n = np.arange(1, 11).astype(dtype)
    for name, operands, wanted in [
        ("log10", [10**n], n),
        ("log2", [2**n], n),
        ("cbrt", [n * n * n], n),
        ("hypot", [3 * n, 4 * n], 5 * n),
        ("cos", [0 * n], n / n),
        *(("power", [n, 0 * n + exponent], n.astype(int) ** exponent) for exponent in range(8)),
    ]:
        assert computed(name, width_isa, *operands).tolist() == wanted.tolist(), name


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_integer_quotients_and_shifts(dtype, width_isa, emulated, rng):
    limits, count = np.iinfo(dtype), 300 if emulated else 50_000
    x, y = (
        rng.integers(limits.min, limits.max, count, dtype, endpoint=True)
        >> rng.integers(0, limits.bits, count, dtype)
        for _ in range(2)
    )
    ends = np.array([limits.min, limits.max, limits.max - 1, 1, 2, -limits.min and -1], dtype)
    x[:36], y[:36] = np.repeat(ends, 6), np.tile(ends, 6)
    for name, function in (("shl_by", np.left_shift), ("shr_by", np.right_shift)):
        assert np.array_equal(computed(name, width_isa, x, y), function(x, y))
    y[y == 0] = 3
    with np.errstate(all="ignore"):
        assert np.array_equal(computed("floor_div", width_isa, x, y), x // y)
