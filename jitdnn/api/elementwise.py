"""The elementwise functions.

All broadcast as numpy does, and take `out`, `dtype`, `isa` and `threads` as `matmul` does. `ftz`
flushes subnormal inputs, and results that are subnormal after rounding, to a zero of the same sign.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy.typing as npt

from .arrays import Array
from .dispatch import LazyDispatcher, deferred, planned_by
from .postops import PostOps

_binder = partial(deferred, "elementwise")  # the generators, which `import jitdnn` can do without
_bind_fma, _bind_cast, _bind_eltwise = map(_binder, ("fma", "cast", "eltwise"))
_bind_fmin, _bind_fmax = (_binder("extreme", name) for name in ("fmin", "fmax"))
_bind_abs, _bind_neg, _bind_exp2 = (_binder("unary", name) for name in ("abs", "neg", "exp2"))

_fma = LazyDispatcher(_bind_fma, out_at=6)
_fmin, _fmax = (LazyDispatcher(bind, out_at=5) for bind in (_bind_fmin, _bind_fmax))
_abs, _neg, _exp2, _cast = (
    LazyDispatcher(bind, out_at=2) for bind in (_bind_abs, _bind_neg, _bind_exp2, _bind_cast)
)
_eltwise = LazyDispatcher(_bind_eltwise, out_at=3)


@planned_by(_bind_fma)
def fma(
    a: npt.ArrayLike,
    b: npt.ArrayLike,
    c: npt.ArrayLike,
    *,
    ftz: bool = False,
    sat: bool = False,
    relu: bool = False,
    out: Array | None = None,
    dtype: npt.DTypeLike | None = None,
    isa: str | None = None,
    threads: int | None = None,
) -> Array:
    """`a * b + c`, rounded once, in float16, bfloat16 or float32. A NaN result has every bit but the sign.

    ftz: flush subnormal inputs and results to zero.
    sat: clamp to [0, 1]; NaN and -0 give +0.
    relu: negative results and -0 give +0; NaN stays.
    """
    return _fma.call(a, b, c, ftz, sat, relu, out, dtype, isa, threads)


@planned_by(_bind_fmin)
def fmin(
    a: npt.ArrayLike,
    b: npt.ArrayLike,
    *,
    ftz: bool = False,
    propagate_nan: bool = False,
    xorsign_abs: bool = False,
    out: Array | None = None,
    dtype: npt.DTypeLike | None = None,
    isa: str | None = None,
    threads: int | None = None,
) -> Array:
    """The smaller of `a` and `b`, in float16, bfloat16 or float32, with -0 < +0. One NaN is skipped.

    ftz: flush subnormals to zero.
    propagate_nan: give NaN if either is NaN.
    xorsign_abs: compare magnitudes, and give the result the sign of `a * b`.
    """
    return _fmin.call(a, b, ftz, propagate_nan, xorsign_abs, out, dtype, isa, threads)


@planned_by(_bind_fmax)
def fmax(
    a: npt.ArrayLike,
    b: npt.ArrayLike,
    *,
    ftz: bool = False,
    propagate_nan: bool = False,
    xorsign_abs: bool = False,
    out: Array | None = None,
    dtype: npt.DTypeLike | None = None,
    isa: str | None = None,
    threads: int | None = None,
) -> Array:
    """The larger of `a` and `b`, with the rules and the options of `fmin`."""
    return _fmax.call(a, b, ftz, propagate_nan, xorsign_abs, out, dtype, isa, threads)


@planned_by(_bind_abs)
def abs(
    x: npt.ArrayLike,
    *,
    ftz: bool = False,
    out: Array | None = None,
    dtype: npt.DTypeLike | None = None,
    isa: str | None = None,
    threads: int | None = None,
) -> Array:
    """Clears the sign bit of float16, bfloat16 or float32. `ftz` flushes subnormals to zero."""
    return _abs.call(x, ftz, out, dtype, isa, threads)


@planned_by(_bind_neg)
def neg(
    x: npt.ArrayLike,
    *,
    ftz: bool = False,
    out: Array | None = None,
    dtype: npt.DTypeLike | None = None,
    isa: str | None = None,
    threads: int | None = None,
) -> Array:
    """Flips the sign bit of float16, bfloat16 or float32. `ftz` flushes subnormals to zero."""
    return _neg.call(x, ftz, out, dtype, isa, threads)


@planned_by(_bind_exp2)
def exp2(
    x: npt.ArrayLike,
    *,
    ftz: bool = False,
    out: Array | None = None,
    dtype: npt.DTypeLike | None = None,
    isa: str | None = None,
    threads: int | None = None,
) -> Array:
    """`2 ** x`, within 1 ulp in float16 and bfloat16, and 2 in float32. `ftz` flushes subnormals to zero."""
    return _exp2.call(x, ftz, out, dtype, isa, threads)


@planned_by(_bind_cast)
def cast(
    x: npt.ArrayLike,
    dtype: npt.DTypeLike | None = None,
    *,
    out: Array | None = None,
    isa: str | None = None,
    threads: int | None = None,
) -> Array:
    """`x` in another type, rounded once, to nearest even.

    Subnormals and NaN survive in a float type. An integer type saturates, and takes NaN as 0.
    """
    return _cast.call(x, dtype, out, isa, threads)


@planned_by(_bind_eltwise)
def eltwise(
    x: npt.ArrayLike,
    post_ops: PostOps,
    *,
    post_args: Sequence[npt.ArrayLike] | None = None,
    out: Array | None = None,
    dtype: npt.DTypeLike | None = None,
    isa: str | None = None,
    threads: int | None = None,
) -> Array:
    """Applies a list of post-ops to `x`, such as `["add", "gelu"]`, in one pass over memory.

    They run in float32, or in float64 if `x` or the result has that type. The result has the type
    of `x` by default, or float32 for integers. Each "add" or "mul" takes the next of `post_args`.
    """
    return _eltwise.call(x, post_ops, post_args, out, dtype, isa, threads)
