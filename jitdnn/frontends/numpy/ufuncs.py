"""Ufuncs, and the other elementwise functions. numpy itself says which types each loop has."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NoReturn

import numpy as np

from ...api.arrays import Encoded
from ...api.csr import is_sparse
from ...api.matmul import matmul
from ...isa.types import BOOL, U8
from ...kernels.expr.node import Expr, select
from . import lanewise
from .trace import check_type, refusal
from .tracer import HANDLERS, DType, Flavour, Tracer, implements
from .values import (
    assign,
    astype,
    builder,
    computable,
    dtype_of,
    elementwise,
    is_python_number,
    is_weak,
    lift,
    promoted,
    writable,
)

_BOOL = np.dtype(bool)
_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_REDUCTIONS |= {"logical_and": "all", "logical_or": "any"}


@lru_cache(1024)
def loop_types(
    ufunc: np.ufunc, types: tuple[Any, ...], dtype: DType | None, casting: Any
) -> tuple[DType, ...]:
    """Of the operands and the results."""
    signature = {} if dtype is None else {"signature": (None,) * ufunc.nin + (dtype,) * ufunc.nout}
    found: tuple[DType, ...] = ufunc.resolve_dtypes(types, casting=casting, **signature)  # type: ignore[arg-type]
    for each in found:
        check_type(each, f"np.{ufunc.__name__} in a loop")
    return found


def _kind(value: Any) -> Any:
    """Python's own types stand for its numbers, which take the type of the array beside them."""
    if is_python_number(value):
        return _BOOL if type(value) is bool else type(value)
    return float if value._is_weak else value.dtype


@implements("ufunc")
def _ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], keywords: dict[str, Any]) -> Any:
    name = ufunc.__name__
    if name == "matmul" and any(is_sparse(each) or isinstance(each, Encoded) for each in inputs):
        return matmul(*inputs, out=keywords.get("out", [None])[0])
    if method == "outer":
        first, second = map(lift, inputs)
        inputs, method = (first[(..., *[None] * second.ndim)], second), "__call__"
    if method == "reduce" and name in _REDUCTIONS:
        return getattr(lift(*inputs), _REDUCTIONS[name])(**{"axis": 0} | keywords)
    if method == "accumulate" and name in tuple(_REDUCTIONS)[:4]:
        out, result = keywords.pop("out", None), HANDLERS["accumulate"](name, *inputs, **keywords)
        return HANDLERS["into"](out, result) if out else result
    is_known = name in lanewise.ONE_RESULT or name in lanewise.TWO_RESULTS or name in ("matmul", "vecdot")
    if method != "__call__" or not is_known:
        called = name if method == "__call__" else f"{name}.{method}"
        raise refusal(
            f"the ufunc {called}",
            "Call it outside the jitted function, or write it with those that jit lists.",
        )
    if unknown := keywords.keys() - {"out", "where", "dtype", "casting", "subok"}:
        raise refusal(f"np.{name} with {', '.join(unknown)}=", "Leave that argument out.")
    outs = [out if out is None else writable(out) for out in keywords.get("out") or [None] * ufunc.nout]
    dtype = None if keywords.get("dtype") is None else dtype_of(keywords["dtype"])
    operands = [each if is_python_number(each) else lift(each) for each in inputs]
    kinds = (*map(_kind, operands), *(None if out is None else out.dtype for out in outs))
    types = loop_types(ufunc, kinds, dtype, keywords.get("casting", "same_kind"))
    results = (
        HANDLERS[f"ufunc.{name}"](*operands, types)
        if ufunc.signature
        else _call(name, inputs, operands, types)
    )
    for index, out in enumerate(outs):
        if out is not None:
            if results[index].ndim > out.ndim or (ufunc.signature and results[index].shape != out.shape):
                raise ValueError(
                    f"out has shape {out.shape}, but the result has shape {results[index].shape}"
                )
            if (mask := keywords.get("where", True)) is not True:
                results[index] = where(mask, astype(results[index], out.dtype), out)
    finished = [
        result if out is None else assign(out, result) for out, result in zip(outs, results, strict=True)
    ]
    return finished[0] if len(finished) == 1 else tuple(finished)


def _call(name: str, inputs: Sequence[Any], operands: list[Any], types: Sequence[DType]) -> list[Tracer]:
    functions = lanewise.TWO_RESULTS.get(name) or [lanewise.ONE_RESULT[name]]
    given, results = list(types[: len(operands)]), types[len(operands) :]
    known = inputs[-1] if np.isscalar(inputs[-1]) else None
    if name.startswith("logical"):
        given = [_BOOL] * len(operands)
    elif name in lanewise.COMPARISONS:
        operands, given = _comparable(operands, given)
    elif name in ("power", "float_power") and (shortcut := _quick_power(operands[1], known, given[0])):
        functions, operands, given = [shortcut], operands[:1], given[:1]
    elif name in ("divide", "true_divide") and known == 2:
        functions, operands = [lanewise.ONE_RESULT["multiply"]], [operands[0], 0.5]
    views = list(map(computable, operands, given))
    takes_bytes = name not in lanewise.LOGIC and _BOOL in given
    return [
        elementwise(partial(_on_bytes, function, dtype) if takes_bytes else function, views, dtype, operands)
        for function, dtype in zip(functions, results, strict=True)
    ]


def _on_bytes(function: Callable[..., Expr], dtype: DType, *values: Expr) -> Expr:
    result = function(*[each.convert(U8) if each.type is BOOL else each for each in values])
    return result.convert(BOOL) if dtype == _BOOL else result


def _comparable(operands: list[Any], types: list[DType]) -> tuple[list[Any], list[DType]]:
    """A Python integer that the array's type cannot hold compares as an infinity would."""
    for index, each in enumerate(operands):
        if (
            type(each) is int
            and types[index].kind in "iu"
            and not np.iinfo(types[index]).min <= each <= np.iinfo(types[index]).max
        ):
            operands[index] = math.copysign(math.inf, each)
            return operands, [np.dtype(np.float64)] * 2
    return operands, types


def _negative_power() -> NoReturn:
    raise ValueError("Integers to negative integer powers are not allowed.")


def _quick_power(exponent: Any, known: Any, dtype: DType) -> Callable[[Expr], Expr] | None:
    """For the exponents that products and a root reach within the error bound. It also checks integers'."""
    if dtype.kind in "iu":
        if known is not None:
            return partial(lanewise.whole_power, int(known)) if known >= 0 else _negative_power()
        builder().check(builder().map(lambda x: x < 0, computable(exponent, dtype)), _negative_power)
    elif known in (-2, -1, 0, 1, 2, 3, 4):
        return partial(lanewise.whole_power, int(known))
    elif known in (1.5, -1.5):
        return partial(lanewise.power_of_three_halves, float(known))
    elif known == 0.5:
        return lanewise.ONE_RESULT["sqrt"]
    elif known == -0.5:
        return lambda x: 1 / lanewise.ONE_RESULT["sqrt"](select(x > -math.inf, x, abs(x)) + 0)
    return None


@implements()
def where(condition: Any, *choices: Any) -> Tracer:
    if len(choices) != 2:
        raise refusal(
            "np.where with one argument, whose result's shape depends on values", "Give it all three."
        )
    dtype = promoted(*choices)
    operands = [lift(condition)]
    for each in choices:
        wraps = type(each) is int and dtype.kind in "iu" and each < 0
        operands.append(each if is_python_number(each) and not wraps else lift(each))
    result = elementwise(select, list(map(computable, operands, (_BOOL, dtype, dtype))), dtype, operands)
    result._flavour = Flavour.ARRAY
    return result


@implements()
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    x, low, high = lift(a), min if a_min is None else a_min, max if a_max is None else a_max
    if x.dtype.kind in "iu":  # a bound past the type's range holds anyway
        low = None if type(low) is int and low <= np.iinfo(x.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(x.dtype).max else high
    x = astype(x, promoted(x, *(bound for bound in (low, high) if bound is not None)))
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


@implements("round", "around", "round_")
def _round(a: Any, decimals: int = 0) -> Any:
    if (x := lift(a)).dtype.kind in "iu" and decimals >= 0:
        return x.copy("K")
    scale = 10.0 ** abs(decimals)
    result = (
        np.rint(x)
        if not decimals
        else np.rint(x * scale) / scale
        if decimals > 0
        else np.rint(x / scale) * scale
    )
    return astype(result, x.dtype) if x.dtype.kind in "iu" else result


@implements()
def fix(x: Any) -> Any:
    return np.trunc(x)


@implements()
def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if not copy and lift(x)._flavour is Flavour.ARRAY:
        return assign(x, nan_to_num(x, True, nan, posinf, neginf))
    if (x := lift(x)).dtype.kind != "f":
        return x.copy("K")
    largest = np.finfo(x.dtype).max
    result = where(np.isnan(x), nan, x)
    for infinity, given in ((math.inf, posinf), (-math.inf, neginf)):
        result = where(x == infinity, np.copysign(largest, infinity) if given is None else given, result)
    return astype(result, x.dtype, copy=False)


@implements()
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    b = b if is_weak(b) else astype(b, promoted(b, 1.0))
    is_close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return is_close | np.isnan(a) & np.isnan(b) if equal_nan else is_close


@implements()
def result_type(*values: Any) -> DType:
    return promoted(
        *[
            each if isinstance(each, Tracer) or np.isscalar(each) or np.ndim(each) else np.zeros((), each)
            for each in values
        ]
    )
