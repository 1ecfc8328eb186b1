"""Reductions, running totals and softmax."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ....api.network import softmax as _softmax
from ...numpy.values import axes_of, axis_of
from ..network import Network, Node, Value
from ..table import Function, Known, Tensor, function_of, operator, rule
from .common import along, cast, in_wide_floats, is_integer, on_axis, scalar_of, wide


def _extreme(is_maximum: bool, x: Tensor, **options: Any) -> Tensor:
    """Of no elements, it is the type's other extreme."""
    if not x.size:
        ends = (-np.inf, np.inf) if not is_integer(x) else (False, True)
        ends = (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max) if x.dtype.kind in "iu" else ends
        options["initial"] = x.dtype.type(ends[not is_maximum])
    return (np.max if is_maximum else np.min)(x, **options)


def _floats(x: Tensor) -> Tensor:
    return cast(x, np.float64) if is_integer(x) else x


def _shifted_sums(x: Tensor, axis: Any) -> tuple[Tensor, Tensor]:
    """The maximum m, and log(sum(exp(x - m))). A 1 stays out of the sum, where it would swamp small terms."""
    most = _extreme(True, x, axis=axis, keepdims=True)
    rest = np.where(x == most, 0, np.exp(x - most)).sum(axis, keepdims=True)
    return most, np.log1p(rest + (cast(x == most, x.dtype).sum(axis, keepdims=True) - 1))


def _log_sum_exp(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    total = np.add(*_shifted_sums(_floats(x), axis))
    return total if keepdims else np.squeeze(total, axis)


def _reduction(reduce: Callable[..., Tensor]) -> Function:
    def function(
        x: Tensor, axes: Known = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        every = () if noop_with_empty_axes else None
        return reduce(
            wide(x), axis=axes_of(every if axes in (None, []) else axes, x.ndim), keepdims=bool(keepdims)
        )

    return function


for _name, _reduce in dict[str, Callable[..., Tensor]](
    Sum=lambda x, **options: x.sum(dtype=x.dtype, **options),
    Prod=lambda x, **options: x.prod(dtype=x.dtype, **options),
    Mean=lambda x, **options: (x.mean if x.size else x.sum)(**options),  # of nothing, ONNX Runtime's is 0
    Max=partial(_extreme, True),
    Min=partial(_extreme, False),
    L1=lambda x, **options: abs(x).sum(**options),
    L2=lambda x, **options: np.sqrt(_floats((x * x).sum(**options))),
    SumSquare=lambda x, **options: (x * x).sum(**options),
    LogSum=lambda x, **options: np.log(_floats(x.sum(**options))),
    LogSumExp=_log_sum_exp,
).items():
    operator(f"Reduce{_name}")(_reduction(_reduce))


@rule("Log")
def logarithm(network: Network, x: Value) -> Value:
    """That of a sum of exponentials is computed as one, which keeps its small terms."""
    total = x.maker if x.maker and x.maker.function is function_of("ReduceSum") else None
    terms = total and total.inputs[0] and total.inputs[0].maker
    if not (total and isinstance(terms, Node) and terms.function is function_of("Exp")):
        return network.apply(_log, x)
    node = Node(
        network.label,
        function_of("ReduceLogSumExp"),
        [*terms.inputs, *total.inputs[1:]],
        total.attributes,
        like=[0],
    )
    return network.add(node, 1)[0]


def _log(x: Tensor) -> Tensor:
    return np.log(x)


def _place_of(find: Callable[..., Tensor]) -> Function:
    def function(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        places = find(np.flip(wide(x), axis) if select_last_index else wide(x), axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - places if select_last_index else places

    return function


operator("ArgMax")(_place_of(np.argmax))
operator("ArgMin")(_place_of(np.argmin))


def _running(accumulate: Callable[..., Tensor], neutral: int) -> Function:
    def function(x: Tensor, axis: Known, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        axis = axis_of(scalar_of(axis), x.ndim)
        terms = np.flip(wide(x), axis) if reverse else wide(x)
        if exclusive and x.size:
            first = np.full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), neutral, terms.dtype)
            terms = np.concatenate([first, terms[along(axis, x.ndim, slice(-1))]], axis)
        totals = accumulate(terms, axis, terms.dtype)
        return np.flip(totals, axis) if reverse else totals

    return function


operator("CumSum")(_running(np.cumsum, 0))
operator("CumProd")(_running(np.cumprod, 1))


@operator("Softmax", since=13)
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return _softmax(wide(x), axis)


@operator("LogSoftmax", since=13)
@in_wide_floats
def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    most, logarithm = _shifted_sums(x, axis)
    return x - most - logarithm


@operator("Hardmax", since=13)
def hardmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return np.argmax(wide(x), axis, keepdims=True) == on_axis(np.arange(x.shape[axis]), axis, x.ndim)


def _over_the_rest(function: Function) -> Function:
    """Before opset 13, all the axes from `axis` on are one."""

    def flattened(x: Tensor, *, axis: int = 1) -> Tensor:
        axis = axis_of(axis, x.ndim)
        return function(x.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))).reshape(x.shape)

    return flattened


for _name, _function in (("Softmax", softmax), ("LogSoftmax", log_softmax), ("Hardmax", hardmax)):
    operator(_name)(_over_the_rest(_function))
