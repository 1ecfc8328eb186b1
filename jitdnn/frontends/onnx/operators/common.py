"""What the families share. Each of these takes plain arrays and tracers alike."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, wraps
from typing import Any

import numpy as np

from ....kernels.expr.node import apply, read, walk
from ....kernels.symbolic import is_symbolic
from ....ops.op import Op
from ....reference.cast import cast as rounded_once
from ....reference.cast import numpy_type, type_of
from ....reference.expr import evaluate
from ...numpy.tracer import HANDLERS, Tracer
from ...numpy.values import axis_of, builder, computable, elementwise, lift, stored
from ..table import Function, Tensor

ALL = slice(None)


def is_integer(x: Tensor) -> bool:
    return x.dtype.kind in "biuO"


def cast(x: Tensor, dtype: Any) -> Tensor:
    return x if x.dtype == dtype else x.astype(dtype)


def wide(x: Tensor) -> Tensor:
    """Float32 in place of a half type."""
    return cast(x, np.float32) if x.dtype.itemsize == 2 and not is_integer(x) else x


def in_wide_floats(function: Function) -> Function:
    """For a formula of several steps. The table rounds its result to the input's type."""

    @wraps(function)
    def widened(*inputs: Tensor, **attributes: Any) -> Any:
        return function(*[wide(each) if hasattr(each, "dtype") else each for each in inputs], **attributes)

    return widened


def number(x: Tensor) -> Tensor:
    """A constant of one element as a scalar, which becomes a part of the loop that reads it."""
    return x[()] if isinstance(x, np.ndarray) and not x.ndim and x.dtype != object else x


def lanewise(name: str, x: Tensor) -> Tensor:
    """A function of `Expr`'s that numpy lacks."""
    if isinstance(x, Tracer):
        return elementwise(partial(apply, name), [computable(x)], x.dtype)
    values = np.asarray(wide(x))
    return cast(evaluate(walk([apply(name, read(0, type_of(values.dtype)))]), {0: values}), x.dtype)


def traced_like(x: Tensor, *others: Tensor) -> Tensor:
    """numpy has no hook for indexing or filling a plain array with tracers."""
    return lift(x) if any(isinstance(each, Tracer) for each in others) else x


def called(op: Op, *operands: Tensor) -> Tensor:
    """The Op's result. It gets dense operands."""
    if not any(isinstance(each, Tracer) for each in operands):
        return op.reference(operands)
    views = [view if view.is_dense else builder().copy(view) for view in map(stored, operands)]
    return Tracer.new(result := builder().call(op, *views), numpy_type(result.type))


def reinterpreted(x: Tensor, dtype: Any) -> Tensor:
    """The same bits, as a type of the same size."""
    if not isinstance(x, Tracer):
        return np.asarray(x).view(dtype)
    return elementwise(lambda bits: bits.bitcast(type_of(np.dtype(dtype))), [stored(x)], np.dtype(dtype))


def saturated(x: Tensor, dtype: Any) -> Tensor:
    """Rounded to the nearest value of that type."""
    if not isinstance(x, Tracer):
        return rounded_once(np.asarray(x), np.dtype(dtype))
    return elementwise(
        lambda value: value.convert(type_of(np.dtype(dtype))), [computable(x)], np.dtype(dtype)
    )


def positions(count: int) -> Tensor:
    """0, 1, 2, ... in int64."""
    return HANDLERS["arange"](0, count, 1) if is_symbolic([count]) else np.arange(count, dtype=np.int64)


def filled(value: Tensor, shape: Sequence[int]) -> Tensor:
    """It takes no memory."""
    return np.broadcast_to(lift(value) if is_symbolic(shape) else value, shape)


def along(axis: int, rank: int, key: Any) -> tuple[Any, ...]:
    """An index for that axis alone."""
    return (*[ALL] * axis_of(axis, rank), key, ...)


def on_axis(x: Tensor, axis: int, rank: int) -> Tensor:
    """A vector, shaped to broadcast along that axis."""
    return x.reshape(x.size, *[1] * (rank - 1 - axis_of(axis, rank)))


def scalar_of(known: Any) -> Any:
    """Exporters often give a list of one number."""
    while isinstance(known, list):
        (known,) = known
    return known


def chosen(options: dict[str, Any], name: str, what: str) -> Any:
    if name not in options:
        raise ValueError(f"{what} must be one of {', '.join(options)}, not {name!r}")
    return options[name]


def transpose_matrices(x: Tensor) -> Tensor:
    return np.swapaxes(x, -1, -2) if x.ndim > 1 else x
