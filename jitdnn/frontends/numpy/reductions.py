"""Sums, extremes, moments, norms and running totals."""

from __future__ import annotations

import math
import operator
from functools import partial
from typing import Any

import numpy as np

from ...graph.views import View
from ...isa.types import BOOL, S32, U8
from ...kernels.symbolic import is_symbolic
from ...ops.op import Shape
from .shapes import moveaxis
from .trace import refusal
from .tracer import HANDLERS, DType, Tracer, implements
from .ufuncs import where as choose
from .values import (
    astype,
    axes_of,
    axis_of,
    builder,
    computable,
    dtype_of,
    in_order,
    lanes_of,
    lift,
    memory_order,
)

_OPS = {"add": "add", "multiply": "mul", "maximum": "maximum", "minimum": "minimum"}
_FLOAT64 = np.dtype(np.float64)


def _axes(x: Tracer, axis: Any) -> Shape:
    return () if not x.ndim and axis in (0, -1) else axes_of(axis, x.ndim)


def _reduced(make: Any, x: Tracer, axes: Shape, dtype: DType, keepdims: bool) -> Tracer:
    """`make(view, axes)` gives the values, without those axes."""
    order, view = memory_order([x._view]), computable(x, dtype)

    def kept_as_ones(terms: View) -> View:
        own = axes if order is None else tuple(map(order.index, axes))
        shape = tuple([1 if axis in own else length for axis, length in enumerate(terms.shape)])
        return builder().reshape(make(terms, own), shape)

    result = in_order(order, kept_as_ones, [view], dtype)
    return (
        result
        if keepdims
        else result[tuple([0 if axis in axes else slice(None) for axis in range(result.ndim)])]
    )


def _sum_type(x: Tracer, dtype: Any) -> DType:
    if dtype is not None:
        return dtype_of(dtype)
    return np.dtype(np.uint64 if x.dtype.kind == "u" else np.int64) if x.dtype.kind in "biu" else x.dtype


def _total(
    name: str,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    x, op = lift(a), _OPS[name]
    axes, is_extreme = _axes(x, axis), name in ("maximum", "minimum")
    wanted = x.dtype if is_extreme and dtype is None else _sum_type(x, dtype)
    if is_extreme and initial is None and (where is not True or 0 in [x.shape[each] for each in axes]):
        raise ValueError(f"a {name} of no elements, or with where=, has no identity: give initial=")
    if where is not True:
        x = choose(where, x, astype(initial, x.dtype) if is_extreme else x.dtype.type(name == "multiply"))
    # Counting in 32 bits fills twice as many lanes.
    counts = x.dtype.kind == "b" and name == "add" and dtype is None and x.size < 2**31
    result = _reduced(
        partial(builder().reduce, op), x, axes, np.dtype(np.int32) if counts else wanted, keepdims
    )
    result = astype(result, wanted) if counts else result
    return result if initial is None else getattr(np, name)(result, astype(initial, wanted))


def _extreme(name: str, a: Any, axis: Any = None, **keywords: Any) -> Any:
    return _total(name, a, axis, **keywords)


def _truth(
    name: str, a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True, dtype: Any = None
) -> Any:
    return _total(name, a, axis, bool, keepdims=keepdims, where=where)


def _place(op: str, a: Any, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    x = lift(a)
    axes = _axes(x, None) if axis is None else _axes(x, operator.index(axis))
    if 0 in [x.shape[each] for each in axes]:
        raise ValueError(f"attempt to get arg{op[:3]} of an empty sequence")
    places = builder().first_extreme(op, computable(x), axes)
    shape = (
        tuple([1 if each in axes else length for each, length in enumerate(x.shape)])
        if keepdims
        else places.shape
    )
    return astype(
        Tracer.new(builder().reshape(places, shape), np.dtype(places.type.numpy_name), True), np.intp
    )


for _name, _handler in {
    "sum": partial(_total, "add"),
    "prod": partial(_total, "multiply"),
    **dict.fromkeys(("max", "amax"), partial(_extreme, "maximum")),
    **dict.fromkeys(("min", "amin"), partial(_extreme, "minimum")),
    "any": partial(_truth, "add"),
    "all": partial(_truth, "multiply"),
    "argmax": partial(_place, "maximum"),
    "argmin": partial(_place, "minimum"),
}.items():
    HANDLERS[_name] = _handler


@implements()
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@implements()
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _total("add", astype(a, bool), axis, keepdims=keepdims)


def _divided(total: Tracer, count: Any) -> Tracer:
    """The count is not rounded to a half type, in which it might overflow."""
    if total.dtype.kind in "biu":
        return astype(total / count, total.dtype)
    views = computable(total), computable(count, np.dtype(lanes_of(total.dtype).numpy_name))
    quotient = Tracer.new(builder().map(lambda x, n: x / n, *views), total.dtype)
    quotient._flavour = total._flavour
    return quotient


def _count(x: Tracer, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is True:
        count = math.prod(x.shape[each] for each in _axes(x, axis))
        return lift(count) if is_symbolic([count]) else float(count)
    return _total("add", np.broadcast_to(lift(where), x.shape), axis, keepdims=keepdims)


@implements()
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Tracer:
    dtype = _FLOAT64 if dtype is None and (a := lift(a)).dtype.kind in "biu" else dtype
    return _divided(
        _total("add", a, axis, dtype, keepdims=keepdims, where=where), _count(lift(a), axis, keepdims, where)
    )


@implements()
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    correction: Any = 0,
) -> Tracer:
    deviation = lift(a) - mean(a, axis, dtype, keepdims=True, where=where)
    squares = _total("add", deviation * deviation, axis, dtype, keepdims=keepdims, where=where)
    return _divided(squares, np.maximum(_count(lift(a), axis, keepdims, where) - (ddof or correction), 0))


@implements()
def std(a: Any, axis: Any = None, dtype: Any = None, **keywords: Any) -> Any:
    return np.sqrt(var(a, axis, dtype, **keywords))


@implements()
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    x, w = lift(a), lift(weights)
    if w.shape != x.shape:
        if axis is None:
            raise TypeError("axis must be given when the shapes of a and weights differ")
        if w.shape != tuple([x.shape[each] for each in axes_of(axis, x.ndim)]):
            raise ValueError(f"weights of shape {w.shape} do not suit axis {axis} of the shape {x.shape}")
        w = moveaxis(w[(..., *[None] * (x.ndim - w.ndim))], range(w.ndim), axis)
    dtype = np.result_type(x.dtype, w.dtype, *["f8"] * (x.dtype.kind in "biu"))
    return np.multiply(x, w, dtype=dtype).sum(axis, keepdims=keepdims) / w.sum(axis, dtype, keepdims=keepdims)


@implements("linalg.vector_norm")
def _vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x = astype(x, _FLOAT64) if lift(x).dtype.kind in "biu" else lift(x)
    if abs(ord) == math.inf:
        return (
            abs(x).max(axis, keepdims=keepdims, initial=0) if ord > 0 else abs(x).min(axis, keepdims=keepdims)
        )
    terms = x * x if ord == 2 else astype(x != 0, x.dtype) if ord == 0 else abs(x) ** ord
    return terms.sum(axis, keepdims=keepdims) ** (1 / ord if ord else 1)


@implements("linalg.norm")
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes = axes_of(axis, lift(x).ndim)
    if ord is None or len(axes) == 1 or (len(axes) == 2 and ord in ("fro", "f")):
        if isinstance(ord, str) and len(axes) == 1:
            raise ValueError(f"Invalid norm order {ord!r} for vectors")
        return _vector_norm(
            x, axis=axes, keepdims=keepdims, ord=2 if ord is None or isinstance(ord, str) else ord
        )
    if len(axes) != 2 or ord not in (1, -1, math.inf, -math.inf):
        raise refusal(
            f"a norm of order {ord!r} over {len(axes)} axes", "Compute it outside the jitted function."
        )
    sums = _vector_norm(x, axis=axes[abs(ord) != 1], keepdims=True, ord=1)
    return (np.max if ord > 0 else np.min)(sums, axes, keepdims=keepdims)


@implements()
def accumulate(name: str, a: Any, axis: Any = 0, dtype: Any = None) -> Tracer:
    x = lift(a).reshape(-1) if axis is None or not lift(a).ndim else lift(a)
    wanted = x.dtype if name in ("maximum", "minimum") and dtype is None else _sum_type(x, dtype)
    terms, lanes = computable(x, wanted), lanes_of(wanted)
    if lanes.size < 4:  # which a scan has no shuffles for
        terms = builder().map(lambda each: (each.convert(U8) if lanes is BOOL else each).wrap(S32), terms)
    totals = builder().scan(_OPS[name], terms, axis_of(axis or 0, x.ndim))
    result = Tracer.new(totals, np.dtype(np.int32) if lanes.size < 4 else wanted)
    return astype(result, wanted) if lanes.size < 4 else result


@implements()
def cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Tracer:
    return accumulate("add", a, axis, dtype)


@implements()
def cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Tracer:
    return accumulate("multiply", a, axis, dtype)


@implements()
def diff(a: Any, n: int = 1, axis: Any = -1) -> Any:
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    x: Any = lift(a)
    before = (slice(None),) * axis_of(axis, x.ndim)
    for _ in range(n):
        x = (np.not_equal if x.dtype.kind == "b" else np.subtract)(
            x[(*before, slice(1, None))], x[(*before, slice(-1))]
        )
    return x
