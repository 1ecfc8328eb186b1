"""What the functions in `functions` are made of. AVX-512 has an instruction for each of these operations.

AVX2 builds them from the bits, as here, and gets the same results.

    round, fraction    x as an integer, and the rest. `value` says which way to round
    scalable           x, or a bound that has the same 2^x and that `scale` and `fraction` can take
    scale              x * 2^n, rounded once, for x near 1
    scale_from         of z, x and n: the same, but 0 where z is below `value`, whatever x and n are
    normal_exp2        2^x, where that is normal or x is -inf
    abs_min            min(|x|, bound); a NaN may become the bound
    lookup             the one of 16 float32 in `value` that the low bits of x pick
"""

from collections.abc import Sequence

from ...isa.types import EXPONENT_BIAS, FRACTION_BITS, S32, Type
from .coefficients import EXP2_FROM_FLOOR
from .node import FLOOR, Expr, Term, apply, at_least, at_most, fma, select


def polynomial(x: Expr, coefficients: Sequence[Term]) -> Expr:
    """By Horner's rule. The constant term comes first."""
    total = fma(coefficients[-1], x, coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = fma(total, x, coefficient)
    return total


def across_lanes(op: str, x: Expr, lanes: int) -> Expr:
    """The total of all the lanes, in every lane."""
    for bit in reversed(range(lanes.bit_length() - 1)):
        x = apply(op, x, apply("swap", x, value=x.type.size << bit))
    return x


def rounder(element: Type) -> float:
    """Adding this rounds a small number to an integer, and leaves that in the low bits of the sum."""
    return 1.5 * 2.0 ** FRACTION_BITS[element]


def two_to_the(n: Expr) -> Expr:
    """For an integer that is a normal exponent. One below those gives zero."""
    return n + (rounder(n.type) + EXPONENT_BIAS[n.type]) << FRACTION_BITS[n.type]


def with_avx512(node: Expr) -> Expr:
    x = node.operands[0]
    if node.op == "normal_exp2":  # `scale` takes the floor itself
        return apply("scale", polynomial(apply("fraction", x, value=FLOOR), EXP2_FROM_FLOOR), x)
    return x if node.op == "scalable" else node


def with_avx2(node: Expr) -> Expr:
    (x, *others), bias, places = node.operands, EXPONENT_BIAS[node.type], FRACTION_BITS[node.type]
    match node.op:
        case "fraction":
            return x - apply("round", x, value=node.value)
        case "scalable":
            return at_most(at_least(x, -(bias * 3 // 2)), bias * 3 // 2)
        case "scale":  # in two halves, of which the first is exact
            offset = rounder(node.type) + bias
            first = fma(others[0], 0.5, offset)
            return x * (first << places) * (others[0] - first + 2 * offset << places)
        case "scale_from":
            return apply(
                "scale", select(x < node.value, 0, others[0]), apply("max", others[1], -(bias * 3 // 2))
            )
        case "normal_exp2":
            x = at_least(x, -bias)
            whole = apply("round", x, value=FLOOR)
            return polynomial(x - whole, EXP2_FROM_FLOOR) * two_to_the(whole)
        case "abs_min":
            return apply("min", abs(x), others[0])
        case "lookup" if len(node.value) == 16:  # a register holds half of the table
            lower, upper = (apply("lookup", x, value=half) for half in (node.value[:8], node.value[8:]))
            return select((x << 28).bitcast(S32) < 0, upper, lower)
    return node


OPERATIONS = frozenset(
    {"round", "fraction", "scalable", "scale", "scale_from", "normal_exp2", "abs_min", "lookup"}
)
