"""`matmul` and `Matmul`: the public faces. The generators are loaded when one is first used."""

from __future__ import annotations

from collections.abc import Sequence

import numpy.typing as npt

from .._late import late_import
from .arrays import Array, Encoded
from .csr import Sparse, is_sparse
from .dispatch import LazyDispatcher, Primitive, deferred, planned_by
from .options import Options
from .postops import PostOps

_bind = deferred("matmul", "bind")
_multiply_once = deferred("sparse.product", "multiply_once")


def _if_sparse(
    a: object, b: object, out: object, post_args: object, algorithm: object, *rest: object
) -> Array | None:
    is_plain = (is_sparse(a) or is_sparse(b)) and isinstance(algorithm, str) and algorithm == "auto"
    return _multiply_once(a, b, out, post_args, *rest) if is_plain else None


_dispatcher = LazyDispatcher(_bind, out_at=2, detour=_if_sparse)


@planned_by(_bind)
def matmul(
    a: npt.ArrayLike | Sparse,
    b: npt.ArrayLike | Sparse | Encoded,
    *,
    out: Array | None = None,
    post_args: Sequence[npt.ArrayLike] | None = None,
    algorithm: str = "auto",
    dtype: npt.DTypeLike | None = None,
    bias: npt.ArrayLike | None = None,
    scale: npt.ArrayLike | None = None,
    zero_point: int | None = None,
    post_ops: PostOps | None = None,
    fpmath: str = "strict",
    accumulation: str = "strict",
    ftz: bool = False,
    isa: str | None = None,
    threads: int | None = None,
) -> Array:
    """`post_ops(scale * ((a - zero_point) @ b) + bias)`, with the shapes of `np.matmul`.

    Either operand may be a scipy.sparse array or matrix, or a `CSR`. The result is dense.
    `b` may be a `Quantized`. With an int16, int32, int64 or complex operand, the result has numpy's type,
    and integers wrap around.

    out: receives the result, and is returned. It may overlap an input.
    post_args: one array for each "add" or "mul" in `post_ops`, broadcast against the result.
    algorithm: "strassen" permits Strassen's method for large floats. It is faster, but its error is
        larger, and a NaN or an infinity may spoil other rows and columns.
    dtype: the result's type.
    bias: broadcast against the result.
    scale: a scalar, or one value for each column.
    zero_point: a scalar, for an integer `a`.
    post_ops: applied in order to the sums, such as `["add", "relu"]`.
    fpmath: "bf16", "f16" or "any" permits rounding float32 operands to that type; "int8" or "any"
        permits rounding `a` to 8 bits if `b` is a `Quantized`.
    accumulation: "relaxed" permits short runs of float16 products to be summed in float16.
    ftz: takes subnormals for zeros, which avoids Intel's slow path for them.
    isa: the CPU level to generate for; by default the best that this CPU has.
    threads: the most threads to use. The result does not depend on it.
    """
    return _dispatcher.call(
        a, b, out, post_args, algorithm, dtype, bias, scale, zero_point, post_ops,
        fpmath, accumulation, ftz, isa, threads,
    )  # fmt: skip


class Matmul(Primitive):
    """A prepared `matmul`. What is given here is constant, and is copied.

    A dense `b` is also packed, and a sparse operand is analysed, once.

    Call it with the remaining operands, and optionally `out=` and `post_args=`:

        dense = Matmul(b=weights, bias=bias, post_ops=["relu"])
        y = dense(x)

    invariant: each row of the result gets the same bits whatever rows come with it, on one machine and
        level. It needs a dense or `Quantized` `b`, given here.
    """

    __module__ = "jitdnn"
    __slots__ = ()

    def __init__(
        self,
        *,
        a: npt.ArrayLike | Sparse | None = None,
        b: npt.ArrayLike | Sparse | Encoded | None = None,
        algorithm: str = "auto",
        dtype: npt.DTypeLike | None = None,
        bias: npt.ArrayLike | None = None,
        scale: npt.ArrayLike | None = None,
        zero_point: int | None = None,
        post_ops: PostOps | None = None,
        fpmath: str = "strict",
        accumulation: str = "strict",
        ftz: bool = False,
        invariant: bool = False,
        isa: str | None = None,
        threads: int | None = None,
    ) -> None:
        with late_import:
            from .binding.matmul import MatmulConstants

        shared = bias, scale, zero_point, post_ops, fpmath, accumulation, ftz, isa, threads
        options = Options.parse(dtype, *shared, invariant=invariant, algorithm=algorithm, may_be_wide=True)
        constants = MatmulConstants(options.detached(), a, b)
        self._prepare(constants.bind, constants.arguments, options.most_threads)
