"""The product of two dense operands, as a `Call`."""

from collections.abc import Callable
from functools import partial

from ... import reference
from ...isa.levels import REFERENCE
from ..arrays import Array, Layout, as_out, element_type, numpy_type, result_type
from ..call import Call
from ..machine import machine
from ..options import Options, default_type
from ..precision import sum_type
from .planner import Shapes, plan_matmul
from .weights import ConstantWeights


def constant_weights(options: Options, b: Array) -> ConstantWeights:
    """Packs `b` now, for the likeliest type of `a`, if the level runs here."""
    weights, precision = ConstantWeights(b), options.precision
    options.check_columns(b.shape[-1] if b.ndim > 1 else 1)
    if precision.level in machine().levels:
        weights.packed(weights.packing(precision, weights.type), precision.level, options.threads)
    weights.detach()
    return weights


def bind_dense(
    options: Options, a: Array, b: Array | ConstantWeights, out: object, post_args: object
) -> Call:
    a_layout = Layout.of(a)
    b_type = b.type if isinstance(b, ConstantWeights) else element_type(b.dtype, "b")
    sums = sum_type(a_layout.type, b_type)
    shapes = Shapes.of(a.shape, b.shape)
    options.check_columns(shapes.n)
    chain, sides = options.chain(a_layout.type, sums, shapes.result, post_args)
    result = None if out is None else as_out(out, shapes.result)
    stored = result_type(result, options.dtype, default_type(a_layout.type, b_type, chain, sides))

    def compute() -> Array:
        plain = b.plain() if isinstance(b, ConstantWeights) else b
        steps = [(op.name, *op.parameters) for op in chain]
        return reference.matmul(
            a, plain, numpy_type(sums), steps, sides, numpy_type(stored), options.zero_point or 0
        )

    precision, threads = options.precision, options.threads
    if precision.level is REFERENCE:
        return Call(REFERENCE, (), result, shapes.result, stored, plan_matmul, (), compute, 2)
    inputs: list[Array | Callable[[], Array]]
    if isinstance(b, ConstantWeights):
        packing = b.packing(precision, a_layout.type)
        inputs, b_layout = (
            [a, partial(b.packed, packing, precision.level, threads), *sides],
            b.layout(packing),
        )
    else:
        packing, inputs, b_layout = None, [a, b, *sides], Layout.of(b)
    key = (
        precision,
        threads,
        options.zero_point or 0,
        chain,
        shapes,
        packing,
        (a_layout, b_layout, *map(Layout.of, sides)),
    )
    return Call(precision.level, inputs, result, shapes.result, stored, plan_matmul, key, compute, 2)
