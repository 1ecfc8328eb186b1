"""The options of a product, dense, sparse or a convolution, as the fields of its Op."""

from __future__ import annotations

from typing import NamedTuple

from ...isa.types import Type
from ...kernels.epilogue import SUMS
from ...kernels.expr.node import Expr
from ...ops.op import Shape
from ...ops.precision import Precision, sum_type
from ..arrays import Array, as_out, check_broadcast, result_type
from ..options import Options
from ..postops import PostOp, loadable, post_arguments
from .chain import chain_of


class BoundProduct(NamedTuple):
    fields: tuple[Type, Expr | None, str, int, Precision]  # the first of any `ProductOp`
    arrays: list[Array]  # of the epilogue
    out: Array | None


def steps_of(
    options: Options, shape: Shape, post_args: list[Array]
) -> tuple[tuple[PostOp, ...], list[tuple[str, Array]]]:
    """Scale and bias as the first post-ops, and the arrays of all of them, with their names."""
    steps, named = options.post_ops, [(f"post_args[{index}]", array) for index, array in enumerate(post_args)]
    if options.bias is not None:
        steps, named = (PostOp("add"), *steps), [("bias", options.bias), *named]
    if (scale := options.scale) is not None:
        scale = scale.reshape(()) if scale.size == 1 and scale.ndim > len(shape) else scale
        steps, named = (PostOp("mul"), *steps), [("scale", scale), *named]
    return steps, named


def bind_product(
    options: Options, a: Type, b: Type, shape: Shape, out: object, post_args: object
) -> BoundProduct:
    """Scale, bias and post-ops become one expression. `shape` is the result's."""
    sums = sum_type(a, b)
    if options.zero_point is not None and not a.integer:
        raise ValueError(f"zero_point is for an integer a, not {a.numpy_name}")
    steps, named = steps_of(options, shape, post_arguments(options.post_ops, post_args))
    root, lanes, words = chain_of(SUMS, sums, steps, tuple([array.dtype.kind in "biu" for _, array in named]))
    arrays = []
    for (what, array), lane in zip(named, lanes, strict=True):
        check_broadcast(array, shape, what)
        arrays.append(loadable(array, lane, what))
    result = None if out is None else as_out(out, shape)
    stored = result_type(result, options.dtype, a if a is b and not a.integer else root.type)
    return BoundProduct(
        (stored, root if steps else None, words, options.zero_point or 0, options.precision), arrays, result
    )
