"""The elementwise functions' arguments. Each function here takes its public twin's, in order."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy.typing as npt

from ...isa.types import BF16, F16, F32, F64, Type
from ...ops.elementwise import CastOp, Exp2Op, ExpressionOp, ExtremeOp, FmaOp, SignOp, promoted
from ...ops.op import Op
from ...ops.run import Call
from ..arrays import as_operand, check_broadcast, element_type, is_untyped, result_of
from ..dispatch import bound
from ..postops import loadable, parse_post_ops, post_arguments
from ..switches import switch
from .chain import chain_of

DType = npt.DTypeLike | None

_FLOATS = (F16, BF16, F32)


def fma(a: object, b: object, c: object, ftz: object, sat: object, relu: object, *rest: Any) -> Call:
    flags = _flags(ftz=ftz, sat=sat, relu=relu)
    if sat and relu:
        raise ValueError("sat and relu cannot be combined: sat already clamps at 0")
    return _on_floats("fma", partial(FmaOp, **flags), {"a": a, "b": b, "c": c}, *rest)


def extreme(
    name: str, a: object, b: object, ftz: object, propagate_nan: object, xorsign_abs: object, *rest: Any
) -> Call:
    flags = _flags(ftz=ftz, propagate_nan=propagate_nan, xorsign_abs=xorsign_abs)
    return _on_floats(name, partial(ExtremeOp, **flags), {"a": a, "b": b}, *rest)


def unary(name: str, x: object, ftz: object, *rest: Any) -> Call:
    return _on_floats(name, partial(Exp2Op if name == "exp2" else SignOp, **_flags(ftz=ftz)), {"x": x}, *rest)


def cast(x: object, dtype: DType, out: object, *options: object) -> Call:
    if dtype is None and out is None:
        raise TypeError("cast needs a dtype, or an out whose type stands for it")
    array, (result, stored) = as_operand(x, "x", F64), result_of(out, dtype, F64)
    return bound(CastOp("cast", stored), [array], result, *options)


def eltwise(
    x: object, post_ops: object, post_args: object, out: object, dtype: DType, *options: object
) -> Call:
    steps, array = parse_post_ops(post_ops), as_operand(x, "x", F64)
    own = element_type(array.dtype, "x")
    result, stored = result_of(out, dtype, F32 if own.integer else own)
    inputs, lanes = [array], F64 if F64 in (own, stored) else F32
    for index, side in enumerate(post_arguments(steps, post_args)):
        check_broadcast(side, array.shape, f"post_args[{index}]")
        inputs.append(loadable(side, lanes, f"post_args[{index}]"))
    root, _, words = chain_of(0, lanes, steps, (False,) * (len(inputs) - 1))
    return bound(ExpressionOp("eltwise", stored, root, words), inputs, result, *options)


def _flags(**flags: object) -> dict[str, Any]:
    return {name: switch(value, name) for name, value in flags.items()}


def _on_floats(
    function: str,
    make: Callable[[str, Type], Op],
    operands: dict[str, object],
    out: object,
    dtype: DType,
    *options: object,
) -> Call:
    typed = {name: as_operand(value, name, F64) for name, value in operands.items() if not is_untyped(value)}
    types = {name: element_type(array.dtype, name) for name, array in typed.items()}
    for name, element in (types or dict.fromkeys(operands, F64)).items():
        if element not in _FLOATS:
            raise TypeError(
                f"{function} takes float16, bfloat16 and float32, but {name} is {element.numpy_name}: "
                "cast it, as with jitdnn.cast(x, np.float32)"
            )
    common = promoted(tuple(types.values()))
    inputs = [
        typed[name] if name in typed else as_operand(value, name, common) for name, value in operands.items()
    ]
    result, stored = result_of(out, dtype, common)
    return bound(make(function, stored), inputs, result, *options)
