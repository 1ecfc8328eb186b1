"""What transcendental functions are made of: powers of two, and polynomials looked up in a table.

AVX-512 has an instruction for each step. AVX2 builds it from the bits, and gets the same result.
"""

import struct
from collections.abc import Sequence

from .operands import Vec
from .vector import EXPONENT_BIAS, FRACTION_BITS, Vectors

_NEAREST, _FLOOR = 0b1000, 0b1001  # rounding immediates
_PIECES = 16


def rounder(vec: Vectors) -> float:
    """Adding this rounds a small number to an integer, and leaves that in the low bits of the sum."""
    return 1.5 * 2.0 ** FRACTION_BITS[vec.type]


def two_to_the(vec: Vectors, n: Vec) -> None:
    """n = 2^n, for an integer that is a normal exponent. One below those gives zero."""
    vec.add(n, n, rounder(vec) + EXPONENT_BIAS[vec.type])
    vec.shift_left(n, n, FRACTION_BITS[vec.type])


def scale(vec: Vectors, target: Vec, value: Vec, n: Vec) -> None:
    """value * 2^n, rounded once, for a value near 1 and an integer up to twice any normal exponent."""
    if vec.evex:
        vec.binary("scalef", target, value, n)
        return
    with vec.asm.scope():  # in two halves, of which the first is exact
        offset, first, second = rounder(vec) + EXPONENT_BIAS[vec.type], vec.new(), vec.new()
        vec.polynomial(first, n, (offset, 0.5))
        vec.sub(second, n, first)
        vec.add(second, second, 2 * offset)
        for half, source in ((first, value), (second, target)):
            vec.shift_left(half, half, FRACTION_BITS[vec.type])
            vec.mul(target, source, half)


def split(vec: Vectors, n: Vec, x: Vec) -> None:
    """Puts the nearest integer in n, fit for `scale`, and leaves the rest in x. Of an infinity, that is 0."""
    if vec.evex:
        vec.emit("rndscale", n, x, _NEAREST)
        vec.emit("reduce", x, x, _NEAREST)
        return
    reach = EXPONENT_BIAS[vec.type] * 3 // 2
    vec.at_least(x, -reach)
    vec.at_most(x, reach)
    vec.emit("round", n, x, _NEAREST)
    vec.sub(x, x, n)


def normal_exp2(vec: Vectors, target: Vec, x: Vec, from_floor: Sequence[float]) -> None:
    """2^x, where that is normal or x is -inf. `from_floor` is its polynomial from 0 to 1. x is lost."""
    with vec.asm.scope():
        fraction = vec.new()
        if vec.evex:
            vec.emit("reduce", fraction, x, _FLOOR)
            vec.polynomial(target, fraction, from_floor)
            vec.binary("scalef", target, target, x)  # which takes the floor itself
            return
        vec.max(fraction, x, -EXPONENT_BIAS[vec.type])
        vec.emit("round", x, fraction, _FLOOR)
        vec.sub(fraction, fraction, x)
        vec.polynomial(target, fraction, from_floor)
        two_to_the(vec, x)
        vec.mul(target, target, x)


def piecewise(vec: Vectors, target: Vec, x: Vec, key: Vec, polynomials: Sequence[Sequence[float]]) -> None:
    """One of 16 polynomials of float32 x: one for each quarter of an octave as `key` runs from 1 to 16.

    Those quarters are four adjacent bits of the key, which is lost.
    """
    asm, shift = vec.asm, FRACTION_BITS[vec.type] - 2
    first = (EXPONENT_BIAS[vec.type] << 2) % _PIECES
    by_bits = [polynomials[(bits - first) % _PIECES] for bits in range(_PIECES)]
    with asm.scope():
        coefficient = vec.new()
        vec.shift_right(key, key, shift)
        if not vec.evex:  # a register holds half of a table
            is_upper, upper = vec.new(), vec.new()
            vec.shift_left(is_upper, key, 28)
        for step, column in enumerate(reversed(list(zip(*by_bits, strict=True)))):
            found, table = coefficient if step else target, asm.constant(struct.pack("<16f", *column))
            asm.vpermps(found, key, table)
            if not vec.evex:
                asm.vpermps(upper, key, table + vec.bytes)
                vec.select(found, is_upper, upper, found)
            if step:
                vec.multiply_add(target, x, coefficient)
