"""The elementwise functions. float64 holds every operand exactly, and the product of any two."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .cast import Array, bits_of, cast, fraction_bits, is_integer
from .postops import Step, apply_chain

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def evaluate(inputs: Sequence[Array], dtype: np.dtype[Any], name: str, ftz: bool, **modifiers: bool) -> Array:
    """The function of this name, with the modifiers that it has."""
    if len({array.dtype for array in inputs}) > 1:
        inputs = [cast(array, _FLOAT32) for array in inputs]
    if ftz:
        inputs = [_flush(array) for array in inputs]
    with np.errstate(all="ignore"):
        result = cast(np.asarray(_FUNCTIONS[name](dtype, *np.broadcast_arrays(*inputs), **modifiers)), dtype)
    return _flush(result) if ftz and not is_integer(dtype) else result


def eltwise(x: Array, chain: Sequence[Step], arrays: Sequence[Array], dtype: np.dtype[Any]) -> Array:
    lanes = _FLOAT64 if _FLOAT64 in (x.dtype, dtype) else _FLOAT32
    return cast(apply_chain(cast(x, lanes), chain, arrays), dtype)


def _sign_bit(x: Array) -> Any:
    return bits_of(x).dtype.type(1 << 8 * x.itemsize - 1)


def _flush(x: Array) -> Array:
    bits, sign = bits_of(x), _sign_bit(x)
    return np.where(bits & ~sign < 1 << fraction_bits(x.dtype), bits & sign, bits).view(x.dtype)


def _canonical(x: Array) -> Array:
    return np.where(np.isnan(x), np.int64(2**63 - 1).view(np.float64), x)


def _fma(dtype: np.dtype[Any], *operands: Array, sat: bool, relu: bool) -> Array:
    a, b, c = (operand.astype(np.float64) for operand in operands)
    product = a * b
    total = np.asarray(product + c)
    if dtype != _FLOAT64:  # round to odd, which can be rounded again: two-sum finds what the sum lost
        part = total - product
        lost = (product - (total - part)) + (c - part)
        moves = (np.abs(lost) > 0) & (total.view(np.int64) % 2 == 0)
        total = np.where(moves, np.nextafter(total, np.copysign(np.inf, lost)), total)
    if sat:
        return np.where(total > 0, np.minimum(total, 1), 0.0)
    return _canonical(np.where(total <= 0, 0.0, total) if relu else total)


def _extreme(operands: Sequence[Array], is_max: bool, propagate_nan: bool, xorsign_abs: bool) -> Array:
    a, b = (operand.astype(np.float64) for operand in operands)
    is_negative = np.signbit(a) ^ np.signbit(b)
    if xorsign_abs:
        a, b = np.abs(a), np.abs(b)
    is_less = (a < b) | ((a == b) & np.signbit(a))
    chosen = np.where(np.isnan(a), b, np.where(np.isnan(b) | (is_less != is_max), a, b))
    if propagate_nan:
        chosen = np.where(np.isnan(a) | np.isnan(b), np.nan, chosen)
    return _canonical(np.where(is_negative & xorsign_abs, -chosen, chosen))


_FUNCTIONS: dict[str, Any] = {
    "fma": _fma,
    "fmin": lambda _, *operands, **modifiers: _extreme(operands, False, **modifiers),
    "fmax": lambda _, *operands, **modifiers: _extreme(operands, True, **modifiers),
    "abs": lambda _, x: np.asarray(bits_of(x) & ~_sign_bit(x)).view(x.dtype),
    "neg": lambda _, x: np.asarray(bits_of(x) ^ _sign_bit(x)).view(x.dtype),
    "exp2": lambda _, x: np.exp2(x.astype(np.float64)),
    "cast": lambda _, x: x,
}
