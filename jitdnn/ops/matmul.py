"""`matmul` and `Matmul`: the arguments, checked."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from types import ModuleType

import numpy.typing as npt

from ..isa.types import F64
from .arrays import Array, Layout, as_operand, is_untyped
from .call import Call, LazyDispatcher, Primitive, planned_by
from .dense import bind_dense, constant_weights
from .options import Options
from .postops import PostOps
from .precision import sum_type
from .sparse.csr import Prepared, Sparse, is_sparse
from .weights import ConstantWeights


def _operands(a: object, b: object) -> tuple[Array, Array]:
    if is_untyped(a):
        right = as_operand(b, "b", F64)
        return as_operand(a, "a", Layout.of(right).type), right
    left = as_operand(a, "a", F64)
    return left, as_operand(b, "b", Layout.of(left).type)


@cache
def _sparse() -> ModuleType:
    """Only programs that have sparse operands pay for loading it."""
    return import_module(".sparse.product", __package__)


def _bind_parsed(options: Options, a: object, b: object, out: object, post_args: object) -> Call:
    if is_sparse(a) or is_sparse(b):
        call: Call = _sparse().bind_sparse(options, a, b, out, post_args)
        return call
    if isinstance(b, ConstantWeights):
        return bind_dense(options, as_operand(a, "a", b.type), b, out, post_args)
    return bind_dense(options, *_operands(a, b), out, post_args)


def _bind(
    a: object, b: object, out: object, post_args: object, dtype: npt.DTypeLike | None, *options: object
) -> Call:
    return _bind_parsed(Options.parse(dtype, *options), a, b, out, post_args)


def _if_sparse(a: object, b: object, *rest: object) -> Array | None:
    return _sparse().multiply_once(a, b, *rest) if is_sparse(a) or is_sparse(b) else None


_dispatcher = LazyDispatcher(_bind, out_at=2, detour=_if_sparse)


@planned_by(_bind)
def matmul(
    a: npt.ArrayLike | Sparse,
    b: npt.ArrayLike | Sparse,
    *,
    out: Array | None = None,
    post_args: Sequence[npt.ArrayLike] | None = None,
    dtype: npt.DTypeLike | None = None,
    bias: npt.ArrayLike | None = None,
    scale: npt.ArrayLike | None = None,
    zero_point: int | None = None,
    post_ops: PostOps | None = None,
    fpmath: str = "strict",
    accumulation: str = "strict",
    isa: str | None = None,
    threads: int | None = None,
) -> Array:
    """`post_ops(scale * ((a - zero_point) @ b) + bias)`, with the shapes of `np.matmul`.

    Either operand may be a scipy.sparse array or matrix, or a `CSR`. The result is dense.

    out: receives the result, and is returned. It may overlap an input.
    post_args: one array for each "add" or "mul" in `post_ops`, broadcast against the result.
    dtype: the result's type.
    bias: broadcast against the result.
    scale: a scalar, or one value for each column.
    zero_point: a scalar, for an integer `a`.
    post_ops: applied in order to the sums, such as `["add", "relu"]`.
    fpmath: "bf16", "f16" or "any" permits rounding float32 operands to that type.
    accumulation: "relaxed" permits short runs of float16 products to be summed in float16.
    isa: the CPU level to generate for; by default the best that this CPU has.
    threads: the most threads to use. The result does not depend on it.
    """
    return _dispatcher.call(
        a, b, out, post_args, dtype, bias, scale, zero_point, post_ops, fpmath, accumulation, isa, threads
    )


class Matmul(Primitive):
    """A prepared `matmul`. What is given here is constant, and is copied.

    A dense `b` is also packed, and a sparse operand is analysed, once.

    Call it with the remaining operands, and optionally `out=` and `post_args=`:

        dense = Matmul(b=weights, bias=bias, post_ops=["relu"])
        y = dense(x)
    """

    __module__ = "jitdnn"
    __slots__ = ()

    def __init__(
        self,
        *,
        a: npt.ArrayLike | Sparse | None = None,
        b: npt.ArrayLike | Sparse | None = None,
        dtype: npt.DTypeLike | None = None,
        bias: npt.ArrayLike | None = None,
        scale: npt.ArrayLike | None = None,
        zero_point: int | None = None,
        post_ops: PostOps | None = None,
        fpmath: str = "strict",
        accumulation: str = "strict",
        isa: str | None = None,
        threads: int | None = None,
    ) -> None:
        options = Options.parse(dtype, bias, scale, zero_point, post_ops, fpmath, accumulation, isa, threads)
        constants = _Constants(options.detached(), a, b)
        self._prepare(constants.bind, constants.arguments, options.most_threads)


class _Constants:
    """A prepared primitive's state. It does not refer back to the primitive, which is thus freed at once."""

    def __init__(self, options: Options, a: object, b: object) -> None:
        self.options = options
        self._unpacked: Array | None = None  # a dense `b`, as the sparse kernels read it
        self.given = {name: value for name, value in (("a", a), ("b", b)) if value is not None}
        for name, value in self.given.items():
            if is_sparse(value):
                self.given[name] = _sparse().ConstantSparse(options, value, on_left=name == "a")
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
