"""What each of numpy's ufuncs means for one element. The operands already have the loop's types."""

import math
from collections.abc import Callable
from functools import partial

from ...isa.types import BOOL, EXPONENT_BIAS, S32, U64
from ...kernels.expr.functions import FUNCTIONS
from ...kernels.expr.logarithms import in_parts
from ...kernels.expr.node import (
    CEILING,
    FLOOR,
    NEAREST,
    TOWARDS_ZERO,
    Expr,
    apply,
    at_least,
    at_most,
    constant,
    equal,
    fma,
    is_nan,
    is_negative,
    rounded,
    select,
    sign_bit,
)


def _whole(direction: int, x: Expr) -> Expr:
    return x if x.type.integer else rounded(x, direction)


def _compare(op: str, x: Expr, y: Expr) -> Expr:
    """numpy also compares int64 with uint64, exactly."""
    if x.type is y.type:
        return apply(op, x, y)
    if_negative = op == "!=" or op[0] == ("<" if x.type.signed else ">")
    is_below, usual = (x if x.type.signed else y) < 0, apply(op, x.bitcast(U64), y.bitcast(U64))
    return is_below | usual if if_negative else ~is_below & usual


def _sign(x: Expr) -> Expr:
    return select(x > 0, 1, select(x < 0, -1, abs(x)))


def _floor_divide(x: Expr, y: Expr) -> Expr:
    if x.type.integer:
        return select(equal(y, 0), 0, apply("floor_div", x, y))
    rest = apply("fmod", x, y)
    quotient = rounded((x - rest) / y, NEAREST)
    quotient = select(_has_the_wrong_sign(rest, y), quotient - 1, quotient)
    return select(equal(y, 0), x / y, abs(quotient) | sign_bit(x ^ y))


def _has_the_wrong_sign(rest: Expr, y: Expr) -> Expr:
    return (rest < 0) & (y > 0) | (rest > 0) & (y < 0)


def _remainder(x: Expr, y: Expr) -> Expr:
    if x.type.integer:
        return select(equal(y, 0), 0, x - apply("floor_div", x, y) * y)
    rest = apply("fmod", x, y)
    return select(_has_the_wrong_sign(rest, y), rest + y, abs(rest) | sign_bit(y))


def _fmod(x: Expr, y: Expr) -> Expr:
    if not x.type.integer:
        return apply("fmod", x, y)
    rest = _remainder(x, y)
    return select(_has_the_wrong_sign(rest, x), rest - y, rest)


def _power(x: Expr, y: Expr) -> Expr:
    if not x.type.integer:
        return apply("power", x, y)
    result = constant(1, x.type)
    for bit in range(8 * x.type.size - x.type.signed):
        result, x = select(equal(y & 1 << bit, 0), result, result * x), x * x
    return result


def whole_power(exponent: int, x: Expr) -> Expr:
    if exponent < 2:
        return x if exponent == 1 else constant(1, x.type) if not exponent else whole_power(-exponent, 1 / x)
    half = whole_power(exponent // 2, x)
    return half * half * x if exponent % 2 else half * half


def power_of_three_halves(exponent: float, x: Expr) -> Expr:
    """The scale keeps the divisor normal wherever the quotient is finite and not zero."""
    x = select(equal(x, -math.inf), math.inf, x)
    if exponent > 0:
        return x * apply("sqrt", x)
    scale = select(x > 1, constant(2.0**-64, x.type), 2.0**8)
    return scale / (x * scale * apply("sqrt", x))


def _skipping_nan(op: str, x: Expr, y: Expr) -> Expr:
    return apply(op, x, y) if x.type.integer else select(is_nan(y), x, apply(op, x, y))


def _log_of_sum(base: str, factor: float, x: Expr, y: Expr) -> Expr:
    gap = select(equal(x, y), 0, abs(x - y))
    return fma(apply("log1p", apply(base, -gap)), factor, apply("maximum", x, y))


def _of_floats(function: Callable[[Expr], Expr], otherwise: bool) -> Callable[[Expr], Expr]:
    return lambda x: constant(otherwise, BOOL) if x.type.integer else function(x)


def _is_ordinary(x: Expr) -> Expr:
    return (abs(x) > 0) & (abs(x) < math.inf)


def _split(x: Expr) -> tuple[Expr, Expr]:
    """Into a fraction from a half up to 1, and an exponent."""
    m, n = in_parts(abs(x))
    fraction, exponent = select(m < 1, m, m * 0.5) | sign_bit(x), select(m < 1, n, n + 1)
    return select(_is_ordinary(x), fraction, x), select(_is_ordinary(x), exponent, 0)


def _ldexp(x: Expr, n: Expr) -> Expr:
    (fraction, exponent), reach = _split(x), EXPONENT_BIAS[x.type] * 3 // 2
    return select(
        _is_ordinary(x),
        apply("scale", fraction, at_most(at_least(exponent + n.convert(x.type), -reach), reach)),
        x,
    )


_OPERATIONS = """add:add subtract:sub multiply:mul divide:div true_divide:div
negative:neg absolute:abs fabs:abs sqrt:sqrt minimum:minimum maximum:maximum
left_shift:shl_by right_shift:shr_by expit:sigmoid"""
_COMPARISONS = "less:< less_equal:<= greater:> greater_equal:>= equal:== not_equal:!="
_LOGIC = "bitwise_and:and bitwise_or:or bitwise_xor:xor invert:not"
_LOGIC += " logical_and:and logical_or:or logical_xor:xor logical_not:not"


def _named(pairs: str, function: Callable[..., Expr]) -> dict[str, Callable[..., Expr]]:
    return {name: partial(function, op) for name, op in (pair.split(":") for pair in pairs.split())}


LOGIC = _named(_LOGIC, apply)  # these take truth values as they are; the others take them as bytes
COMPARISONS = _named(_COMPARISONS, _compare)
ONE_RESULT: dict[str, Callable[..., Expr]] = {
    **{name: partial(apply, name) for name in FUNCTIONS},
    **_named(_OPERATIONS, apply),
    **LOGIC,
    **COMPARISONS,
    **dict.fromkeys(("positive", "conjugate"), lambda x: x),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
    **dict.fromkeys(("power", "float_power"), _power),
    "rint": partial(_whole, NEAREST),
    "floor": partial(_whole, FLOOR),
    "ceil": partial(_whole, CEILING),
    "trunc": partial(_whole, TOWARDS_ZERO),
    "square": lambda x: x * x,
    "reciprocal": lambda x: select(equal(abs(x), 1), x, 0) if x.type.integer else 1 / x,
    "sign": _sign,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": _fmod,
    "fmin": partial(_skipping_nan, "min"),
    "fmax": partial(_skipping_nan, "max"),
    "copysign": lambda x, y: abs(x) | sign_bit(y),
    "heaviside": lambda x, y: select(equal(x, 0), y, select(x < 0, 0, _sign(x))),
    "logaddexp": partial(_log_of_sum, "exp", 1),
    "logaddexp2": partial(_log_of_sum, "exp2", 1 / math.log(2)),
    "ldexp": _ldexp,
    "signbit": is_negative,
    "isnan": _of_floats(is_nan, False),
    "isinf": _of_floats(lambda x: equal(abs(x), math.inf), False),
    "isfinite": _of_floats(lambda x: abs(x) < math.inf, True),
}
TWO_RESULTS: dict[str, tuple[Callable[..., Expr], ...]] = {
    "divmod": (_floor_divide, _remainder),
    "frexp": (lambda x: _split(x)[0], lambda x: _split(x)[1].convert(S32)),
    "modf": (
        lambda x: select(equal(abs(x), math.inf), 0, abs(x - rounded(x, TOWARDS_ZERO))) | sign_bit(x),
        partial(_whole, TOWARDS_ZERO),
    ),
}
