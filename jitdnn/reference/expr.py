"""Evaluates expressions with numpy. A function of floats is computed in float64, then rounded to its type."""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from ..isa.types import BOOL, F64, Type
from .cast import Array, bits_of, cast, numpy_type

_NUMPYS_OWN = """exp exp2 expm1 log log2 log10 log1p power cbrt hypot fmod
sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh"""
_FAR = 1e4  # every gate is exactly 0 or 1 from here on


class Node(Protocol):
    """What this needs to know of an `Expr`."""

    @property
    def op(self) -> str: ...
    @property
    def type(self) -> Type: ...
    @property
    def operands(self) -> Sequence[Node]: ...
    @property
    def value(self) -> Any: ...


def evaluate(nodes: Sequence[Node], arrays: Mapping[Hashable, Array], row: tuple[int, ...] = ()) -> Array:
    """The last of `nodes`, which come after their operands. A read finds its key in `arrays`.

    Reductions run over the `row` axes of array 0, and keep them with length 1.
    """
    values: dict[Node, Array] = {}
    uses = Counter(operand for node in nodes for operand in node.operands)
    with np.errstate(all="ignore"):
        for node in nodes:
            values[node] = np.asarray(_value(node, [values[each] for each in node.operands], arrays, row))
            uses.subtract(node.operands)
            for operand in node.operands:
                if not uses[operand]:
                    values.pop(operand, None)
    return values[nodes[-1]]


def _value(node: Node, operands: list[Array], arrays: Mapping[Hashable, Array], row: tuple[int, ...]) -> Any:
    op, dtype = node.op, numpy_type(node.type)
    match op:
        case "read" | "convert":
            source = arrays[node.value] if op == "read" else operands[0]
            return source if source.dtype == dtype else cast(source, dtype)
        case "constant":
            return np.array(node.value, f"u{node.type.size}").view(dtype)
        case "length":
            return np.array(math.prod(arrays[0].shape[axis] for axis in row), dtype)
        case "wrap":
            return operands[0].astype(dtype)
        case "bitcast":
            return operands[0].view(dtype)
        case "select":
            return np.where(*operands)
        case "reduce":
            terms = np.broadcast_to(operands[0], arrays[0].shape)
            exact = terms if node.type.integer else terms.astype(np.float64)
            total = _REDUCTIONS[node.value[:3]].reduce(exact, row, dtype=exact.dtype, keepdims=True)
            return cast(np.asarray(total), dtype)
        case "scan":
            terms = np.broadcast_to(operands[0], arrays[0].shape)
            exact = terms if node.type.integer else terms.astype(np.float64)
            return cast(_REDUCTIONS[node.value[:3]].accumulate(exact, row[0], dtype=exact.dtype), dtype)
        case "round":
            return (np.rint, np.floor, np.ceil, np.trunc)[node.value % 4](operands[0])
    if op in _ON_THE_BITS or (op in ("neg", "abs") and not node.type.integer):
        return _on_the_bits(node, operands)
    if node.operands[0].type.integer or node.operands[0].type is BOOL or dtype.kind == "c":
        return _FUNCTIONS[op](*operands)
    wide = [operand.astype(np.float64) for operand in operands]
    if op in ("fma", "fma_to_odd") and (op, node.type) != ("fma", F64):
        return _fma(wide[0] * wide[1], wide[2], dtype, op == "fma_to_odd")
    return cast(np.asarray(_FUNCTIONS[op](*wide)), dtype)


def _on_the_bits(node: Node, operands: list[Array]) -> Array:
    if node.type is not BOOL and not node.type.integer:
        operands = [bits_of(operand) for operand in operands]
    x, scalar = operands[0], operands[0].dtype.type
    if node.op in ("neg", "abs"):
        result = x ^ scalar(node.type.sign_bit) if node.op == "neg" else x & scalar(node.type.sign_bit - 1)
    else:
        result = _ON_THE_BITS[node.op](*operands, *([] if node.value is None else [scalar(node.value)]))
    return np.asarray(result).view(numpy_type(node.type))


def _fma(product: Array, c: Array, dtype: np.dtype[Any], stays_odd: bool) -> Array:
    """The product must be exact. Two-sum finds what the sum lost, so that it can be rounded to odd."""
    total = np.asarray(product + c)
    part = total - product
    total = _to_odd(total, (product - (total - part)) + (c - part))
    rounded = cast(total, dtype)
    return _to_odd(rounded, total - rounded) if stays_odd else rounded


def _to_odd(rounded: Array, lost: Array) -> Array:
    moves = (np.abs(lost) > 0) & (bits_of(rounded) % 2 == 0)
    return np.where(moves, np.nextafter(rounded, np.copysign(np.inf, lost).astype(rounded.dtype)), rounded)


def _is_before(a: Array, b: Array) -> Array:
    return np.asarray((a < b) | ((a == b) & np.signbit(a)))


def _sigmoid(x: Array) -> Array:
    e = np.exp(-np.abs(x))
    return np.asarray(np.where(x > 0, 1, e) / (1 + e))


def _normal_distribution(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erfc, 1, 1)(-x / math.sqrt(2)), np.float64) / 2


def _gated(gate: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """x * gate(x), which goes to zero at -inf."""
    return lambda x: np.maximum(x, -_FAR) * gate(np.clip(x, -_FAR, _FAR))


_REDUCTIONS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
_ON_THE_BITS: dict[str, Callable[..., Any]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shl": operator.lshift,
    "shr": operator.rshift,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "fma": lambda a, b, c: a * b + c,
    "min": lambda a, b: np.where(a < b, a, b),
    "max": lambda a, b: np.where(a > b, a, b),
    "minimum": np.minimum,
    "maximum": np.maximum,
    "least": lambda a, b: np.where(_is_before(a, b), a, b),
    "greatest": lambda a, b: np.where(_is_before(a, b), b, a),
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "is_nan": np.isnan,
    "floor_div": np.floor_divide,
    "scale": lambda x, n: np.ldexp(x, n.astype(np.int32)),
    "shl_by": np.left_shift,
    "shr_by": np.right_shift,
    **{name: getattr(np, name) for name in _NUMPYS_OWN.split()},
    "erf": lambda x: np.asarray(np.frompyfunc(math.erf, 1, 1)(x), np.float64),
    "sigmoid": _sigmoid,
    "silu": _gated(_sigmoid),
    "gelu": _gated(_normal_distribution),
    "gelu_tanh": _gated(lambda x: _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))),
    "hardswish": _gated(lambda x: np.clip(x + 3, 0, 6) / 6),
}
