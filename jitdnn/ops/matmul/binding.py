"""From the operands of `matmul` and `Matmul`, dense or sparse, to a `Call`."""

from __future__ import annotations

import numpy.typing as npt

from ...isa.types import F64
from ..arrays import Array, Layout, as_operand, is_untyped
from ..call import Call, deferred
from ..options import Options
from ..precision import sum_type
from ..sparse.csr import Prepared, is_sparse
from .dense import bind_dense, constant_weights
from .weights import ConstantWeights

# Only programs that have sparse operands pay for loading these.
_bind_sparse = deferred("jitdnn.ops.sparse.product", "bind_sparse")
_constant_sparse = deferred("jitdnn.ops.sparse.constant", "ConstantSparse")


def _operands(a: object, b: object) -> tuple[Array, Array]:
    if is_untyped(a):
        right = as_operand(b, "b", F64)
        return as_operand(a, "a", Layout.of(right).type), right
    left = as_operand(a, "a", F64)
    return left, as_operand(b, "b", Layout.of(left).type)


def _bind_parsed(options: Options, a: object, b: object, out: object, post_args: object) -> Call:
    if is_sparse(a) or is_sparse(b):
        call: Call = _bind_sparse(options, a, b, out, post_args)
        return call
    if isinstance(b, ConstantWeights):
        return bind_dense(options, as_operand(a, "a", b.type), b, out, post_args)
    return bind_dense(options, *_operands(a, b), out, post_args)


def bind(
    a: object, b: object, out: object, post_args: object, dtype: npt.DTypeLike | None, *options: object
) -> Call:
    return _bind_parsed(Options.parse(dtype, *options), a, b, out, post_args)


class Constants:
    """A prepared primitive's state. It does not refer back to the primitive, which is thus freed at once."""

    def __init__(self, options: Options, a: object, b: object) -> None:
        self.options = options
        self._unpacked: Array | None = None  # a dense `b`, as the sparse kernels read it
        self.given = {name: value for name, value in (("a", a), ("b", b)) if value is not None}
        for name, value in self.given.items():
            if is_sparse(value):
                self.given[name] = _constant_sparse(options, value, name == "a")
                continue
            array = as_operand(value, name, F64)
            if not array.ndim:
                raise ValueError(f"{name} must have at least one dimension")
            sum_type(*[Layout.of(array).type] * 2)
            if is_untyped(value):  # its type is that of the other operand, which is not known yet
                self.given[name] = array.tolist()
            else:
                self.given[name] = array.copy() if name == "a" else constant_weights(options, array)

    def arguments(self) -> dict[str, object]:
        operands = {
            name: value.plain() if isinstance(value, ConstantWeights | Prepared) else value
            for name, value in self.given.items()
        }
        return operands | self.options.keywords()

    def bind(self, *operands: object, out: object = None, post_args: object = None) -> Call:
        missing = [name for name in "ab" if name not in self.given]
        if len(operands) != len(missing):
            wanted = " and ".join(missing) or "no operand"
            raise TypeError(f"this Matmul is called with {wanted}, but got {len(operands)} operands")
        both = self.given | dict(zip(missing, operands, strict=True))
        if is_sparse(both["a"]) and isinstance(weights := both["b"], ConstantWeights):
            self._unpacked = both["b"] = weights.plain() if self._unpacked is None else self._unpacked
        return _bind_parsed(self.options, both["a"], both["b"], out, post_args)
