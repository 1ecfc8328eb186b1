"""Between numpy's values and the graph's: lifting, casting, the order of new memory, and writes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...api.arrays import as_array, as_dtype
from ...graph.builder import Builder
from ...graph.nodes import Kind
from ...graph.sizes import as_size
from ...graph.views import View
from ...isa.types import BF16, BOOL, F16, F32, S32, S64, U32, U64, Type
from ...kernels.expr.node import TOWARDS_ZERO, Expr, rounded, select
from ...kernels.symbolic import Size, is_symbolic, now
from ...ops.loop import broadcast_shape
from ...ops.op import Shape
from ...ops.run import Constant
from ...reference.cast import cast, numpy_type, type_of
from .trace import PlainArrayError, check_type, current, refusal, refuse_matrix
from .tracer import DType, Flavour, Memory, Tracer, implements

AxisError: Any = getattr(np, "exceptions", np).AxisError


def builder() -> Builder:
    return current().builder


def is_python_number(value: object) -> bool:
    return type(value) in (bool, int, float)


def lift(value: Any) -> Tracer:
    """Anything that is not traced yet becomes a constant."""
    if isinstance(value, Tracer):
        return value
    if isinstance(value, Constant):
        view = current().view_of(value)
        return Tracer(Memory(view.node, current()), view, numpy_type(view.type), writeable=False)
    if isinstance(value, Size):
        return Tracer.new(builder().number(as_size(value)), np.dtype(np.int64), may_be_scalar=True)
    if isinstance(value, np.ndarray) and value.dtype == object and is_symbolic(value.flat):
        return lift(
            lift([lift(each) for each in value.flat]).reshape(value.shape) if value.ndim else value[()]
        )
    if isinstance(value, list | tuple) and holds_a_tracer(value):
        return lift(np.stack(list(map(lift, value))))
    if isinstance(array := as_array(value), Tracer):
        return array
    refuse_matrix(value)
    check_type(array.dtype, "a value")
    trace, is_scalar = current(), np.isscalar(value)
    view = trace.builder.scalar(array) if is_scalar else trace.constant(array)
    flavour = Flavour.SCALAR if is_scalar else Flavour.ARRAY
    return Tracer(Memory(view.node, trace), view, array.dtype, flavour, writeable=False)


def holds_a_tracer(value: Any) -> bool:
    return isinstance(value, Tracer) or (isinstance(value, list | tuple) and any(map(holds_a_tracer, value)))


def dtype_of(given: Any) -> DType:
    check_type(dtype := as_dtype(given).newbyteorder("="), "a result")
    return dtype


def axis_of(axis: Any, rank: int) -> int:
    if not -rank <= (number := operator.index(axis)) < rank:
        raise AxisError(number, rank)
    return number % rank


def axes_of(axes: Any, rank: int) -> Shape:
    """None is all of them."""
    given = range(rank) if axes is None else axes if isinstance(axes, Sequence | np.ndarray) else [axes]
    if len(set(found := tuple([axis_of(axis, rank) for axis in given]))) < len(found):
        raise ValueError(f"repeated axis in {axes}")
    return found


def shape_of(shape: Any) -> Shape:
    return tuple(map(as_size, shape if isinstance(shape, Sequence) or np.ndim(shape) else [shape]))


def promoted(*values: Any) -> DType:
    """numpy 2's rule: Python's numbers take the others' type, if that is of their kind or a higher one."""
    weak = [0.0 if isinstance(each, Tracer) else each for each in values if is_weak(each)]
    strong = [lift(each).dtype for each in values if not is_weak(each)]
    if not strong or not weak:
        return np.result_type(*strong or map(type, weak))
    kinds = [type(each) for each in weak if type(each) is not bool]
    common = np.result_type(*strong)
    return (
        np.maximum.resolve_dtypes((common, float if float in kinds else int, None))[-1] if kinds else common
    )


def is_weak(value: object) -> bool:
    return is_python_number(value) or (isinstance(value, Tracer) and value._is_weak)


# Types


def lanes_of(dtype: DType) -> Type:
    """The type that it is computed in."""
    return F32 if (element := type_of(dtype)) in (F16, BF16) else element


def _cast(to: Type, x: Expr) -> Expr:
    """As C converts: integers wrap around, and floats lose their fractions."""
    if not to.integer or x.type is BOOL:
        return x.convert(to)
    if x.type.integer:
        return x.wrap(to)
    whole = rounded(x.convert(F32) if x.type.size == 2 else x, TOWARDS_ZERO)
    if to is U64:
        return select(whole < 0, whole.convert(S64).bitcast(U64), whole.convert(U64))
    return whole.convert(S64 if to in (U32, S64) else S32).wrap(to)


def stored(value: Any, dtype: DType | None = None) -> View:
    """In exactly that type, or its own."""
    if dtype is not None and is_python_number(value):
        check_type(dtype, "a value")
        with np.errstate(all="ignore"):
            exact = np.array(value, np.float64 if type_of(dtype) is BF16 else dtype)
        return builder().scalar(cast(exact, dtype))
    tracer = lift(value)
    view, element = tracer._view, type_of(tracer.dtype if dtype is None else dtype)
    return view if view.type is element else builder().map(partial(_cast, element), view)


def computable(value: Any, dtype: DType | None = None) -> View:
    """As a value of that type, or its own, in the lanes that suit it."""
    if dtype is not None and is_python_number(value) and lanes_of(dtype) is not type_of(dtype):
        with np.errstate(all="ignore"):
            return stored(float(cast(np.array(value, np.float64), dtype)), numpy_type(F32))
    if not is_python_number(value) and (dtype is None or lift(value).dtype == dtype):
        return builder().convert((tracer := lift(value))._view, lanes_of(tracer.dtype))
    view = stored(value, dtype)
    return builder().convert(view, lanes_of(numpy_type(view.type)))


# New arrays. numpy lays them out in its operands' order, which decides whether a later reshape is a view.


def memory_order(views: Sequence[View]) -> Shape | None:
    """The axes of a result, outermost first; None for their own order. The views have one shape."""
    moving = ([abs(stride) for stride in view.strides if stride] for view in views)
    if all(strides == sorted(strides, reverse=True) for strides in moving):
        return None
    small = tuple([2 if length > 1 else int(length) for length in views[0].shape])
    dummies = [
        as_strided(np.zeros((), np.uint8), small, tuple(map(now, view.strides))) for view in views[:31]
    ]
    strides = (
        np.nditer([*dummies, None], ["zerosize_ok"], order="K").operands[-1].strides
    )  # which reads nothing
    return tuple(sorted(range(len(small)), key=lambda axis: -strides[axis]))


def in_order(order: Shape | None, make: Callable[..., View], views: Sequence[View], dtype: DType) -> Tracer:
    if order is None:
        return Tracer.new(make(*views), dtype, may_be_scalar=True)
    result = Tracer.new(make(*[view.transposed(order) for view in views]), dtype)
    return result._seen_as(result._view.transposed(map(order.index, range(len(order)))))


def elementwise(
    function: Callable[..., Expr], views: Sequence[View], dtype: DType, given: Sequence[Any] = ()
) -> Tracer:
    """The order is that of the operands as they were `given`, if the views are conversions of those."""
    shape = broadcast_shape([view.shape for view in views])
    views = [view.broadcast(shape) for view in views]
    originals = [each._view.broadcast(shape) for each in given if isinstance(each, Tracer)]
    return in_order(memory_order(originals or views), partial(builder().map, function), views, dtype)


def chosen_order(view: View, order: str | None) -> Shape | None:
    """For numpy's `order=`."""
    axes = range(len(view.shape))
    is_fortran = view.transposed(reversed(axes)).is_dense and not view.is_dense
    if (letter := (order or "K").upper()) == "F" or (letter == "A" and is_fortran):
        return tuple(reversed(axes))
    if letter not in ("A", "C", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A' or 'K', not {order!r}")
    return memory_order([view]) if letter == "K" else None


@implements()
def astype(
    given: Any, /, dtype: Any, *, order: str = "K", casting: Any = "unsafe", copy: bool = True
) -> Tracer:
    x, wanted = lift(given), dtype_of(dtype)
    if not np.can_cast(x.dtype, wanted, casting):
        raise TypeError(f"cannot cast from {x.dtype} to {wanted} according to the rule {casting!r}")
    axes = chosen_order(x._view, order)
    is_as_asked = x._view.type is type_of(wanted) and x.dtype == wanted and not x._is_weak
    if is_as_asked and not copy and (order == "K" or x._view.transposed(axes or range(x.ndim)).is_dense):
        return x
    result = in_order(axes, lambda view: stored(Tracer(x._memory, view, x.dtype), wanted), [x._view], wanted)
    result._flavour = Flavour.ARRAY if x._flavour is Flavour.ARRAY else Flavour.SCALAR
    return result


# Writes


def writable(target: Any) -> Tracer:
    is_constant = (
        isinstance(target, Tracer) and not target._is_writeable and target._view.node.kind is Kind.CONSTANT
    )
    if isinstance(target, np.ndarray) or is_constant:
        raise refusal(
            "a write to an array that is a constant",
            "Pass it as an argument, or make it inside the function with np.zeros(shape, like=x).",
            PlainArrayError,
        )
    if not isinstance(target, Tracer) or target._flavour is not Flavour.ARRAY:
        raise TypeError(f"out must be an array, not {target!r}")
    if not target._is_writeable:
        raise ValueError("assignment destination is read-only")
    return target


def assigned(target: Tracer, values: Any, shape: Shape) -> View:
    """The values that an assignment to such a part of the target would store."""
    if not (isinstance(values, Tracer | np.ndarray) or holds_a_tracer(values)) and not is_python_number(
        values
    ):
        values = np.asarray(values, target.dtype)
    view = (
        stored(values, target.dtype)
        if target._view.type is target._type
        else computable(values, target.dtype)
    )
    while len(view.shape) > len(shape) and view.shape[0] == 1:
        view = view.at(0, 0)
    return view.broadcast(shape)


def assign(target: Tracer, values: Any) -> Tracer:
    memory = writable(target)._memory
    view, part = assigned(target, values, target.shape), target._view
    order = sorted(range(target.ndim), key=lambda axis: -part.strides[axis])
    if not memory.is_argument and part.transposed(order).is_whole:
        memory.node = Tracer.new(view.transposed(order), target.dtype)._view.node
    else:
        memory.node = builder().update(part, view)
    return target


@implements()
def into(out: Any, result: Tracer) -> Tracer:
    """For a function's `out=`."""
    out = writable(out[0] if isinstance(out, tuple) else out)
    if out.shape != result.shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {result.shape}")
    return assign(out, result)
