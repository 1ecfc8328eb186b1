"""Rewrites an expression until each of its nodes is one that the emitter has instructions for.

Every value fills a register from the bottom, whatever its type, so narrow and wide ones can be mixed.
A condition is a mask register with AVX-512. With AVX2 it becomes an integer with all its bits set or clear.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

from ...isa.levels import Level
from ...isa.types import (
    BF16,
    BOOL,
    F16,
    F32,
    F64,
    FRACTION_BITS,
    S8,
    S32,
    S64,
    SIGNED,
    U8,
    U16,
    U32,
    U64,
    UNSIGNED,
    Type,
    bits_of,
)
from . import division, powers
from .functions import FUNCTIONS
from .node import (
    COMPARISONS,
    FLOOR,
    NEAREST,
    Expr,
    apply,
    at_least,
    at_most,
    bits,
    constant,
    rewrite,
    select,
    walk,
)

_MIRRORED = {"<": ">", "<=": ">="}
_ON_THE_BITS = frozenset(
    {
        "read",
        "constant",
        "and",
        "or",
        "xor",
        "shl",
        "shr",
        "select",
        "bitcast",
        "swap",
        "permute",
        "join_pairs",
    }
)


def has_arithmetic(level: Level, element: Type) -> bool:
    return element not in (F16, BF16) or (element is F16 and "avx512_fp16" in level.features)


@lru_cache(512)
def legalised(roots: tuple[Expr, ...], level: Level) -> tuple[Expr, ...]:
    legal: dict[Expr, Expr] = {}

    def settle(pending: Sequence[Expr]) -> tuple[Expr, ...]:
        for node in walk(pending, legal.__contains__):
            if node not in legal:
                own = node.rebuilt(map(legal.__getitem__, node.operands))
                simpler = _simpler(own, level)
                legal[node] = final = own if simpler is own else settle([simpler])[0]
                legal[final] = final
        return tuple(legal[node] for node in pending)

    return settle(roots) if level.evex else rewrite(settle(roots), _without_masks)


def operations(roots: Sequence[Expr], level: Level) -> int:
    """Roughly how many instructions they take, loads aside."""
    return sum(bool(node.operands) and node.op != "bitcast" for node in walk(legalised(tuple(roots), level)))


def _simpler(node: Expr, level: Level) -> Expr:
    """One step nearer to instructions, or the node itself."""
    if not node.operands or node.op in ("reduce", "scan", "call"):
        return node
    own = node.operands[-1].type
    if node.op == "convert":
        is_native = level.evex and (own, node.type) == (S64, F64)
        return node if is_native else _conversion(node.operands[0], node.type)
    if own is BOOL:
        return _logic(node)
    if node.op == "not":
        return node.operands[0] ^ bits(-1, own)
    return _on_integers(node, level) if own.integer else _on_floats(node, level)


def _logic(node: Expr) -> Expr:
    if node.op == "select":
        condition, chosen, otherwise = node.operands
        return condition & chosen | ~condition & otherwise
    if node.op in ("==", "!="):
        differ = apply("xor", *node.operands)
        return differ if node.op == "!=" else ~differ
    return node


def _on_floats(node: Expr, level: Level) -> Expr:
    op, operands, element = node.op, node.operands, node.operands[-1].type
    x, y, sign = operands[0], operands[-1], bits(element.sign_bit, element)
    if op in ("neg", "abs"):
        return x ^ sign if op == "neg" else x & bits(element.sign_bit - 1, element)
    if op in _ON_THE_BITS:
        return node
    if not has_arithmetic(level, element):
        return _on_halves(node)
    if op in FUNCTIONS:
        if element is F16 and op != "exp2":
            return _on_halves(node)
        return FUNCTIONS[op](*operands, *([] if node.value is None else [node.value]))
    if op in powers.OPERATIONS:
        return powers.with_avx512(node) if level.evex else powers.with_avx2(node)
    match op:
        case "is_nan":
            return apply("!=", x, x)
        case "minimum" | "maximum" if _is_a_number(x) or _is_a_number(y):
            return apply(op[:3], *((x, y) if _is_a_number(x) else (y, x)))
        case "minimum" | "maximum":
            return select(apply("is_nan", y), y, apply(op[:3], y, x))
        case "least":  # of two zeros, each order of the operands gives a different one
            return apply("min", x, y) | apply("min", y, x)
        case "greatest":
            return apply("max", x, y) & apply("max", y, x)
        case "fma" if x.op == "xor" and x.operands[1] is sign:
            return apply("fnmadd", x.operands[0], *operands[1:])
        case "fma" if y.op == "xor" and y.operands[1] is sign:
            return apply("fmsub", *operands[:2], y.operands[0])
    return node


def _is_a_number(x: Expr) -> bool:
    return x.op == "constant" and x.value % x.type.sign_bit <= bits_of(math.inf, x.type)


def _on_halves(node: Expr) -> Expr:
    """Their bits are a sign and a magnitude, so integer instructions can classify and order them."""
    element, words = node.operands[0].type, [operand.bitcast(SIGNED[2]) for operand in node.operands]
    if node.op == "is_nan":
        return words[0] & 0x7FFF > element.sign_bit - (1 << FRACTION_BITS[element])
    if node.op in ("least", "greatest"):  # the order is the integers', but reversed if both are negative
        low, high = apply("min", *words), apply("max", *words)
        return select(high > -1, *((low, high) if node.op == "least" else (high, low))).bitcast(element)
    op = "fma_to_odd" if node.op == "fma" else node.op
    wide = apply(op, *(operand.convert(F32) for operand in node.operands), value=node.value)
    return wide if wide.type is BOOL else wide.convert(element)


def _on_integers(node: Expr, level: Level) -> Expr:
    op, x, y, element = node.op, node.operands[0], node.operands[-1], node.operands[-1].type
    lacks_64_bits = element.size == 8 and not level.evex
    match op:
        case "neg":
            return 0 - x
        case "abs":
            return apply("max", x, -x) if element.signed else x
        case "minimum" | "maximum":
            return apply(op[:3], x, y)
        case "min" | "max" if lacks_64_bits:
            return select(x > y, *((y, x) if op == "min" else (x, y)))
        case "floor_div":
            return division.floor_div(x, y)
        case "shl_by" | "shr_by" if element.size < 4:
            wide = S32 if element.signed else U32
            return apply(op, x.wrap(wide), y.bitcast(UNSIGNED[element.size]).wrap(wide)).wrap(element)
        case "shr_by" if element.signed and lacks_64_bits:
            signs = select(x < 0, constant(-1, element), 0)
            return apply(op, (x ^ signs).bitcast(U64), y.bitcast(U64)).bitcast(element) ^ signs
        case "mul" if element.size == 1:
            return (x.wrap(U16) * y.wrap(U16)).wrap(element)
        case "mul" if lacks_64_bits:
            x, y = x.bitcast(U64), y.bitcast(U64)
            crossed = apply("mul_low_halves", x >> 32, y) + apply("mul_low_halves", x, y >> 32)
            return (apply("mul_low_halves", x, y) + (crossed << 32)).bitcast(element)
        case "shr" if element.signed and (element.size == 1 or lacks_64_bits):
            places: int = node.value
            sign = bits(element.sign_bit >> places, element)
            return ((x.bitcast(UNSIGNED[element.size]) >> places).bitcast(element) ^ sign) - sign
        case "shl" | "shr" if element.size == 1:  # as words, less the bits that crossed between bytes
            kept = bits(0xFF << node.value if op == "shl" else 0xFF >> node.value, element)
            return apply(op, x.bitcast(U16), value=node.value).bitcast(element) & kept
    return _integer_comparison(op, x, y) if op in COMPARISONS and not level.evex else node


def _integer_comparison(op: str, x: Expr, y: Expr) -> Expr:
    """In terms of AVX2's two: "==", and a signed ">"."""
    if op in _MIRRORED:
        return apply(_MIRRORED[op], y, x)
    if op in ("!=", ">="):
        return ~(apply("==", x, y) if op == "!=" else y > x)
    if op == ">" and not x.type.signed:
        x, y = ((each ^ x.type.sign_bit).bitcast(SIGNED[x.type.size]) for each in (x, y))
    return apply(op, x, y)


def _conversion(x: Expr, to: Type) -> Expr:
    """The instructions widen to float64, float32 and int32, and narrow from those three."""
    own = x.type
    if BOOL in (own, to):
        return apply("!=", x, 0) if to is BOOL else select(x, constant(1, to), 0)
    if own.limits and to.limits and not (own is S32 and to.size == 1):
        low, high = to.limits
        x = at_least(x, low) if low > own.limits[0] else x
        return (at_most(x, high) if high < own.limits[1] else x).wrap(to)
    if own.integer and own.size < 4:
        return x.wrap(S32).convert(to)
    if own in (U32, S64, U64):
        return _from_wide_integer(x.wrap(U64 if own is U64 else S64), to)
    if to.integer and to not in (S32, S8, U8):
        return _to_wide_integer(x.convert(F64), to) if to.size > 2 else x.convert(S32).convert(to)
    if own.size == 2 and to.size < 8 and to is not F32:
        return x.convert(F32).convert(to)
    if (own, to) == (S32, BF16):  # through float32 it would round twice
        return x.convert(F64).convert(to)
    return x.convert(to)


def _from_wide_integer(x: Expr, to: Type) -> Expr:
    """Each half is exact in float64, where the low one is the fraction of 2^52."""
    high = (x >> 32).wrap(S32).convert(F64) if x.type.signed else _low_half(x >> 32)
    return apply("fma" if to is F64 else "fma_to_odd", high, 2.0**32, _low_half(x)).convert(to)


def _low_half(x: Expr) -> Expr:
    return ((x & 0xFFFF_FFFF).bitcast(F64) | 2.0**52) - 2.0**52


def _to_wide_integer(x: Expr, to: Type) -> Expr:
    """Each half is read from the low bits of a sum that rounds it."""
    assert to.limits
    least, greatest = to.limits
    whole = apply("round", apply("max", select(apply("is_nan", x), 0, x), least), value=NEAREST)
    high = apply("round", whole * 2.0**-32, value=FLOOR)
    halves = [(half + powers.rounder(F64)).bitcast(U64) for half in (high, whole - high * 2.0**32)]
    joined = (halves[0] << 32 | halves[1] & 0xFFFF_FFFF).wrap(to)
    return select(whole >= greatest + 1, greatest, joined)


def _without_masks(node: Expr) -> Expr:
    """Its conditions are integers already, as wide as the values that were compared."""
    operands = node.operands
    if node.op == "select":
        return node.rebuilt([operands[0].wrap(SIGNED[node.type.size]), *operands[1:]])
    if node.type is not BOOL:
        return node
    if node.op == "constant":
        return bits(-node.value, S8)
    widest = SIGNED[max(operand.type.size for operand in operands)]
    if node.op in COMPARISONS:
        return Expr(node.op, widest, operands)
    if node.op == "not":
        return operands[0] ^ bits(-1, widest)
    return apply(node.op, *(operand.wrap(widest) for operand in operands))
