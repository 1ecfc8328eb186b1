"""The operands of `matmul` and `Matmul`, dense or sparse."""

from __future__ import annotations

import numpy.typing as npt

from ...isa.types import F64, MATMUL_TYPES, WIDE_TYPES, Type
from ...ops.blocked_matmul import BlockedMatmulOp, packing_to_read
from ...ops.invariant import InvariantMatmulOp
from ...ops.machine import machine
from ...ops.matmul import MatmulOp, MatrixPacker
from ...ops.plan import remembered
from ...ops.precision import sum_type
from ...ops.product import Shapes
from ...ops.run import Call, Constant
from ...ops.strassen import StrassenOp
from ...reference.cast import type_of
from ..arrays import Array, Encoded, Traced, as_numbers, as_operand, is_untyped, known_type
from ..blocked import Blocked
from ..csr import Prepared, is_sparse
from ..dispatch import deferred
from ..options import Options
from .product import bind_product
from .wide import bind_wide, sums_in, working_type

# Only programs that have sparse operands pay for loading these.
_bind_sparse = deferred("sparse.product", "bind_sparse")
_constant_sparse = deferred("sparse.product", "ConstantSparse")


def _dense(value: object, what: str, other: Type = F64) -> Array:
    return as_operand(value, what, other, MATMUL_TYPES)


def _bind_blocked(options: Options, a: object, b: Blocked, out: object, post_args: object) -> Call | None:
    """If the tile can read `b` as it lies, or it can be packed with no plain array on the way."""
    element, form = known_type(b.dtype), b._format
    if not element or element in WIDE_TYPES or 0 in form.shape or len(form.shape) < 2 or not form.blocks:
        return None
    if (a_type := type_of((left := _dense(a, "a", element)).dtype)) in WIDE_TYPES:
        return None
    shapes = Shapes.of(left.shape, form.shape)
    if not (packing := remembered(packing_to_read, options.precision, options.level, a_type, element, form)):
        return None
    options.check_columns(shapes.n)
    fields, arrays, result = bind_product(options.real(), a_type, element, shapes.result, out, post_args)
    inputs = [left, b.data, *arrays]
    if any(isinstance(each, Traced) for each in (*inputs, result)):  # a program's passes know only plain ones
        return None
    return Call(
        BlockedMatmulOp(*fields, format=form, packing=packing), inputs, result, options.level, options.threads
    )


def _check_kinds(options: Options, a: object, b: object) -> None:
    if options.is_strassen and (
        options.precision.invariant or isinstance(b, Encoded) or is_sparse(a) or is_sparse(b)
    ):
        raise ValueError("algorithm='strassen' needs two dense operands, and cannot be invariant")
    if options.precision.invariant and (b is None or is_sparse(a) or is_sparse(b)):
        raise ValueError("invariant=True needs a dense a, and a dense or Quantized b given to Matmul(b=...)")


def _check_strassen(a: Type, b: Type, result: Type) -> None:
    if any(each.integer or each.part for each in (a, b)):
        raise ValueError(f"algorithm='strassen' needs real floats, not {a.numpy_name} and {b.numpy_name}")
    if result is not (sums := sum_type(a, b)):
        raise ValueError(
            f"algorithm='strassen' gathers its sums in the result, so that must be {sums.numpy_name}, "
            f"not {result.numpy_name}: pass dtype=np.{sums.numpy_name}"
        )


def _bind_parsed(options: Options, a: object, b: object, out: object, post_args: object) -> Call:
    if isinstance(a, Encoded):
        raise TypeError("a Quantized can only be b: np.asarray(a) decodes it")
    if isinstance(b, Encoded) or is_sparse(a) or is_sparse(b):
        _check_kinds(options.real(), a, b)
        bind = b._bind if isinstance(b, Encoded) else None
        call: Call = bind(options, a, out, post_args) if bind else _bind_sparse(options, a, b, out, post_args)
        return call
    if (
        isinstance(b, Blocked)
        and not options.is_strassen
        and (in_place := _bind_blocked(options, a, b, out, post_args))
    ):
        return in_place
    right: Array | Constant
    if isinstance(b, Constant):
        left, right, (b_type, b_shape, _) = _dense(a, "a", b.layout.type), b, b.layout
    else:
        left = _dense(a, "a", type_of(_dense(b, "b").dtype) if is_untyped(a) else F64)
        right = _dense(b, "b", type_of(left.dtype))
        b_type, b_shape = type_of(right.dtype), right.shape
    a_type, sums = type_of(left.dtype), None
    if not (is_wide := a_type in WIDE_TYPES or b_type in WIDE_TYPES):
        sum_type(a_type, b_type)
    shapes = Shapes.of(left.shape, b_shape)
    options.check_columns(shapes.n)
    if is_wide:
        (fields, arrays, result), sums = bind_wide(options, a_type, b_type, shapes.result, out, post_args)
        if sums.part and any(isinstance(each, Traced) for each in (left, right, *arrays, result)):
            raise TypeError("jit has no complex numbers: call this matmul outside the jitted function")
    else:
        fields, arrays, result = bind_product(options.real(), a_type, b_type, shapes.result, out, post_args)
    kind = InvariantMatmulOp if options.precision.invariant else MatmulOp
    if options.is_strassen:
        _check_strassen(a_type, b_type, fields[0])
        kind = StrassenOp
    return Call(kind(*fields, sums), [left, right, *arrays], result, options.level, options.threads)


def bind(
    a: object,
    b: object,
    out: object,
    post_args: object,
    algorithm: object,
    dtype: npt.DTypeLike | None,
    *options: object,
) -> Call:
    return _bind_parsed(
        Options.parse(dtype, *options, algorithm=algorithm, may_be_wide=True), a, b, out, post_args
    )


def _constant_weights(options: Options, b: Array) -> Constant:
    """Packs `b` now, for the likeliest type of `a`, if the level runs here."""
    options.check_columns(b.shape[-1] if b.ndim > 1 else 1)
    element = type_of(b.dtype)
    sums = sums_in(working_type(element, element, options.dtype)) if element in WIDE_TYPES else None
    if not machine().generates(level := options.level) or options.is_strassen:
        return Constant(b)
    packer = MatrixPacker.of(options.precision, level, element, element, b.shape, sums)
    return Constant(b, (packer, level, options.threads))


class MatmulConstants:
    """A prepared primitive's state. It does not refer back to the primitive, which is thus freed at once."""

    def __init__(self, options: Options, a: object, b: object) -> None:
        _check_kinds(options, a, b)
        self.options = options
        self._unpacked: Array | None = None  # a dense `b`, as the sparse kernels read it
        self.given = {name: value for name, value in (("a", a), ("b", b)) if value is not None}
        for name, value in self.given.items():
            if isinstance(value, Encoded) and name == "b":
                options.real().check_columns(value.shape[1])
                continue
            if is_sparse(value):
                self.given[name] = _constant_sparse(options.real(), value, name == "a")
                continue
            array = as_numbers(value, name) if is_untyped(value) else _dense(value, name)
            if not array.ndim:
                raise ValueError(f"{name} must have at least one dimension")
            if is_untyped(value):  # its type is that of the other operand, which is not known yet
                self.given[name] = array.tolist()
            else:
                self.given[name] = array.copy() if name == "a" else _constant_weights(options, array)

    def arguments(self) -> dict[str, object]:
        operands = {
            name: value.plain() if isinstance(value, Constant | Prepared) else value
            for name, value in self.given.items()
        }
        return operands | self.options.keywords()

    def bind(self, *operands: object, out: object = None, post_args: object = None) -> Call:
        missing = [name for name in "ab" if name not in self.given]
        if len(operands) != len(missing):
            wanted = " and ".join(missing) or "no operand"
            raise TypeError(f"this Matmul is called with {wanted}, but got {len(operands)} operands")
        both = self.given | dict(zip(missing, operands, strict=True))
        if is_sparse(both["a"]) and isinstance(weights := both["b"], Constant):
            self._unpacked = both["b"] = weights.plain() if self._unpacked is None else self._unpacked
        return _bind_parsed(self.options, both["a"], both["b"], out, post_args)
