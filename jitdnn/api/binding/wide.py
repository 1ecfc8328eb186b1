"""The options of a dense product with an int16, int32, int64 or complex operand."""

from __future__ import annotations

from functools import cache

import numpy as np

from ...isa.types import BF16, F16, F32, MATMUL_TYPES, S16, S32, TYPES, Type
from ...kernels.epilogue import SUMS
from ...kernels.expr.node import read, substitute
from ...ops.op import Shape
from ...reference.cast import numpy_type, type_of
from ..arrays import Array, as_numbers, as_out, as_real, check_broadcast, converted, known_type, result_type
from ..options import Options
from ..postops import PostOp, post_arguments
from .chain import chain_of, is_whole
from .product import BoundProduct, bind_product, steps_of


@cache
def _promoted(a: Type, b: Type) -> Type:
    """As numpy has it, which knows no bfloat16."""
    return type_of(np.result_type(*[numpy_type(F16 if each is BF16 else each) for each in (a, b)]))


def working_type(a: Type, b: Type, result: Type | None) -> Type:
    """The operands' common type, or the result's if that is wider, as with numpy's own `dtype=`."""
    common = _promoted(a, b)
    if result is None or (result.integer and result in TYPES and not (common.integer or common.part)):
        return common
    is_too_narrow = result.integer and not (common.integer and result.size >= common.size)
    if is_too_narrow or (common.part and not result.part):
        raise TypeError(
            f"the product of {a.numpy_name} and {b.numpy_name} is {common.numpy_name}, and cannot be stored "
            f"as {result.numpy_name}: leave dtype and out to have that type, and cast the result"
        )
    return _promoted(common, result)


def sums_in(working: Type) -> Type:
    """The instructions that multiply 16-bit words add them up in 32 bits."""
    return S32 if working is S16 else working


def bind_wide(
    options: Options, a: Type, b: Type, shape: Shape, out: object, post_args: object
) -> tuple[BoundProduct, Type]:
    """As `bind_product`, with the type of the sums."""
    if options.zero_point is not None:
        raise ValueError(f"zero_point is for int8 and uint8, not for {a.numpy_name} by {b.numpy_name}")
    result = None if out is None else as_out(out, shape)
    stored = result_type(result, options.dtype, _promoted(a, b), MATMUL_TYPES)
    sums = sums_in(lanes := working_type(a, b, stored))
    if not (lanes.integer or lanes.part):
        return bind_product(
            options._replace(dtype=stored).real(), lanes, lanes, shape, result, post_args
        ), sums
    steps, named = steps_of(options, shape, post_arguments(options.post_ops, post_args, as_numbers))
    for step in steps:
        _check_step(step, lanes)
    arrays = [_side_operand(array, lanes, shape, what) for what, array in named]
    root, _, words = chain_of(SUMS, lanes, steps, (True,) * len(arrays), multiplies_whole=True)
    if sums is not lanes:
        (root,) = substitute([root], {read(SUMS, lanes): read(SUMS, sums).wrap(lanes)})
    fields = stored, root if root.operands else None, words, 0, options.precision
    return BoundProduct(fields, arrays, result), sums


def _check_step(step: PostOp, lanes: Type) -> None:
    if step.name in ("add", "mul") or (lanes.integer and is_whole(step)):
        return
    if lanes.part:
        raise ValueError(f"post-op {step} is not defined for complex numbers, which take 'add' and 'mul'")
    raise ValueError(f"post-op {step} does not keep {lanes.numpy_name} whole: {_as_floats(lanes)}")


def _as_floats(lanes: Type) -> str:
    return f"dtype=np.{_promoted(lanes, F32).numpy_name} multiplies the operands as floats"


def _side_operand(array: Array, lanes: Type, shape: Shape, what: str) -> Array:
    """In a type that a kernel can load into such lanes."""
    check_broadcast(array, shape, what)
    if lanes.integer and as_real(array, what).dtype.kind not in "biu":
        raise TypeError(
            f"{what} has type {array.dtype}, and the product is {lanes.numpy_name}: "
            f"cast it to integers, or else {_as_floats(lanes)}"
        )
    element = known_type(array.dtype, MATMUL_TYPES)
    return array if element and _promoted(element, lanes) is lanes else converted(array, lanes, what)
