"""The operands of convolutions, plain or transposed, and of their gradient for the weights."""

import numpy.typing as npt

from ...isa.types import F32, F64, Type
from ...ops.conv import ConvOp
from ...ops.conv_gradient import WeightGradientOp
from ...ops.conv_transpose import ConvTransposeOp
from ...ops.geometry import Geometry, TransposedGeometry
from ...ops.precision import Precision, sum_type
from ...ops.run import Call, Constant
from ...reference.cast import type_of
from ..arrays import Array, as_operand, is_untyped, result_of
from ..dispatch import bound
from ..options import Options
from ..switches import switch
from .geometry import as_shape, geometry_keywords, parse_geometry
from .product import bind_product

_OPTIONS = 9  # the last arguments, after those of the geometry


def _check_options(options: Options, geometry: Geometry, sums: Type) -> None:
    """What can be checked without an image."""
    outputs = geometry.channels[1]
    for what, side in (("bias", options.bias), ("scale", options.scale)):
        if side is not None and (side.size not in (1, outputs) or side.squeeze().ndim > 1):
            raise ValueError(
                f"{what} must be a scalar or one value for each of {outputs} output channels, "
                f"not shape {side.shape}"
            )
    _check_algorithm(geometry, sums)


def _check_algorithm(geometry: Geometry, sums: Type) -> None:
    taps = geometry.weights[2:]
    is_plain = taps == (3, 3) and geometry.stride == geometry.dilation == (1, 1)
    if geometry.algorithm == "winograd" and not (is_plain and sums is F32):
        raise ValueError(
            "algorithm='winograd' needs a 3x3 filter, stride 1, dilation 1 and float32 sums, not filter "
            f"{taps}, stride {geometry.stride}, dilation {geometry.dilation} and {sums.numpy_name}"
        )


def _bind_parsed(
    options: Options, geometry: Geometry, x: Array, w: Array | Constant, out: object, post_args: object
) -> Call:
    types = type_of(x.dtype), w.layout.type if isinstance(w, Constant) else type_of(w.dtype)
    _check_options(options, geometry, sum_type(*types))
    given = options.scale, options.bias
    scale, bias = views = [
        None if side is None else side.reshape(geometry.by_channel(side.size)) for side in given
    ]
    fields, arrays, result = bind_product(
        options._replace(scale=scale, bias=bias), *types, geometry.result(x.shape), out, post_args
    )
    # The fast entry knows an argument by its identity, so a reshaped bias must not take its place.
    originals = {id(view): side for view, side in zip(views, given, strict=True) if side is not None}
    inputs = [x, w, *(originals.get(id(array), array) for array in arrays)]
    kind = ConvTransposeOp if isinstance(geometry, TransposedGeometry) else ConvOp
    return Call(kind(*fields, geometry, len(originals)), inputs, result, options.level, options.threads)


def bind(
    x: object, w: object, out: object, post_args: object, dtype: npt.DTypeLike | None, *rest: object
) -> Call:
    image = as_operand(x, "x", type_of(as_operand(w, "w", F64).dtype) if is_untyped(x) else F64)
    weights = as_operand(w, "w", type_of(image.dtype))
    geometry = parse_geometry(weights.shape, *rest[:-_OPTIONS])
    options = Options.parse(dtype, *rest[-_OPTIONS:])
    return _bind_parsed(options, geometry, image, weights, out, post_args)


def bind_weight_grad(
    x: object, grad: object, w_shape: object, out: object, dtype: npt.DTypeLike | None, *rest: object
) -> Call:
    image = as_operand(x, "x", type_of(as_operand(grad, "grad", F64).dtype) if is_untyped(x) else F64)
    gradient = as_operand(grad, "grad", type_of(image.dtype))
    first, second = type_of(image.dtype), type_of(gradient.dtype)
    if first.integer or second.integer:
        raise TypeError(
            f"conv_weight_grad takes floats, not {first.numpy_name} and {second.numpy_name}: "
            "cast both, as with .astype(np.float32)"
        )
    geometry, sums = parse_geometry(as_shape(w_shape, "w_shape"), *rest[:-3]), sum_type(first, second)
    _check_algorithm(geometry, sums)
    if gradient.shape != (wanted := geometry.result(image.shape)):
        raise ValueError(
            f"grad must have the shape of the convolution's result, {wanted}, not {gradient.shape}"
        )
    result, stored = result_of(out, dtype, first if first is second else sums)
    op = WeightGradientOp(stored, geometry, Precision(ftz=switch(rest[-3], "ftz")))
    return bound(op, [image, gradient], result, *rest[-2:])


class ConvConstants:
    """A prepared convolution's state. Weights given as Python's numbers take the type of each image."""

    def __init__(self, options: Options, w: object, *geometry: object) -> None:
        weights = as_operand(w, "w", F64)
        self.options, self.takes_any_type = options, is_untyped(w)
        self.geometry, self.type = parse_geometry(weights.shape, *geometry), type_of(weights.dtype)
        if not self.takes_any_type:
            _check_options(options, self.geometry, sum_type(self.type, self.type))
        self._by_type = {self.type: Constant(weights)}

    def _given(self) -> object:
        plain = self._by_type[self.type].plain()
        return plain.tolist() if self.takes_any_type else plain

    def arguments(self) -> dict[str, object]:
        return {"w": self._given()} | geometry_keywords(self.geometry) | self.options.keywords()

    def bind(self, x: object, /, *, out: object = None, post_args: object = None) -> Call:
        image = as_operand(x, "x", self.type)
        wanted = type_of(image.dtype) if self.takes_any_type else self.type
        if wanted not in self._by_type:
            self._by_type[wanted] = Constant(as_operand(self._given(), "w", wanted))
        return _bind_parsed(self.options, self.geometry, image, self._by_type[wanted], out, post_args)
