"""Checks the elementwise functions' arguments into a `Call`. Each takes its public twin's, in order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from itertools import zip_longest
from typing import Any

import numpy as np
import numpy.typing as npt

from ...isa.lanes import Types
from ...isa.types import BF16, F16, F32, F64, Type
from ...kernels.elementwise.functions import Cast, Chain, Exp2, Extreme, Fma, Function, Sign
from ...reference import elementwise as reference
from ..arrays import (
    Array,
    Layout,
    Shape,
    as_operand,
    as_out,
    check_broadcast,
    element_type,
    is_untyped,
    named_type,
    numpy_type,
    result_type,
)
from ..call import Call
from ..machine import machine
from ..postops import loadable, parse_post_ops, post_arguments
from .planner import plan_elementwise

DType = npt.DTypeLike | None

_FLOATS = (F16, BF16, F32)


def fma(a: object, b: object, c: object, ftz: object, sat: object, relu: object, *rest: Any) -> Call:
    function = Fma("fma", **_flags(ftz=ftz, sat=sat, relu=relu))
    if function.sat and function.relu:
        raise ValueError("sat and relu cannot be combined: sat already clamps at 0")
    return _bind_floats(function, {"a": a, "b": b, "c": c}, *rest)


def extreme(
    name: str, a: object, b: object, ftz: object, propagate_nan: object, xorsign_abs: object, *rest: Any
) -> Call:
    function = Extreme(name, **_flags(ftz=ftz, propagate_nan=propagate_nan, xorsign_abs=xorsign_abs))
    return _bind_floats(function, {"a": a, "b": b}, *rest)


def unary(name: str, x: object, ftz: object, *rest: Any) -> Call:
    return _bind_floats((Exp2 if name == "exp2" else Sign)(name, **_flags(ftz=ftz)), {"x": x}, *rest)


def cast(x: object, dtype: DType, out: object, isa: object, threads: object) -> Call:
    if dtype is None and out is None:
        raise TypeError("cast needs a dtype, or an out whose type stands for it")
    array = as_operand(x, "x", F64)
    return _bind(Cast("cast"), [array], array.shape, _result_type(out, dtype, F64), out, isa, threads)


def eltwise(x: object, post_ops: object, post_args: object, out: object, dtype: DType, *rest: object) -> Call:
    chain, array = parse_post_ops(post_ops), as_operand(x, "x", F64)
    own = element_type(array.dtype, "x")
    stored = _result_type(out, dtype, F32 if own.integer else own)
    inputs = [array]
    for index, side in enumerate(post_arguments(chain, post_args)):
        check_broadcast(side, array.shape, f"post_args[{index}]")
        inputs.append(loadable(side, Types((own,), stored).wide_lanes, f"post_args[{index}]"))
    return _bind(Chain("eltwise", ops=chain), inputs, array.shape, stored, out, *rest)


def _flags(**flags: object) -> dict[str, bool]:
    for name, value in flags.items():
        if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
            raise ValueError(f"{name} must be True or False, not {value!r}")
    return {name: bool(value) for name, value in flags.items()}


def _result_type(out: object, dtype: DType, default: Type) -> Type:
    array = None if out is None else as_out(out)
    return result_type(array, None if dtype is None else named_type(dtype), default)


def _bind_floats(
    function: Function, operands: dict[str, object], out: object, dtype: DType, *rest: object
) -> Call:
    typed = {name: as_operand(value, name, F64) for name, value in operands.items() if not is_untyped(value)}
    types = {name: element_type(array.dtype, name) for name, array in typed.items()}
    for name, element in (types or dict.fromkeys(operands, F64)).items():
        if element not in _FLOATS:
            raise TypeError(
                f"{function.name} takes float16, bfloat16 and float32, but {name} is {element.numpy_name}: "
                "cast it, as with jitdnn.cast(x, np.float32)"
            )
    common = Types(tuple(types.values()), F32).promoted
    inputs = [
        typed[name] if name in typed else as_operand(value, name, common) for name, value in operands.items()
    ]
    shape = _broadcast_shape([array.shape for array in inputs])
    return _bind(function, inputs, shape, _result_type(out, dtype, common), out, *rest)


def _broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    """np.broadcast_shapes takes fewer axes than an array may have."""
    axes = [set(lengths) - {1} for lengths in zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(len(lengths) > 1 for lengths in axes):
        raise ValueError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
    return tuple(max(lengths, default=1) for lengths in reversed(axes))


def _bind(
    function: Function,
    inputs: list[Array],
    shape: Shape,
    stored: Type,
    out: object,
    isa: object,
    threads: object,
) -> Call:
    level, most = machine().settings(isa, threads)
    result = None if out is None else as_out(out, shape)

    def compute() -> Array:
        if isinstance(function, Chain):
            steps = [(op.name, *op.parameters) for op in function.ops]
            return reference.eltwise(inputs[0], steps, inputs[1:], numpy_type(stored))
        return reference.evaluate(inputs, numpy_type(stored), **asdict(function))

    # A new array's pages are cleared through the cache, and an input's are read through it.
    may_stream = result is not None and not any(np.may_share_memory(array, result) for array in inputs)
    key = level, most, function, may_stream, tuple(map(Layout.of, inputs))
    return Call(level, inputs, result, shape, stored, plan_elementwise, key, compute, 0)
