"""The matrix product with its terms added one by one. BLAS picks its order by the shapes."""

from typing import Any

import numpy as np

from .cast import Array


def matmul_in_order(a: Array, b: Array, sums: np.dtype[Any]) -> Array:
    """In float64, and then rounded to the type of the sums."""
    if sums.kind == "c":  # by parts, since numpy fuses a complex product in some of its loops
        (p, q), (r, s) = ((each.real, each.imag) for each in (a.astype(complex), b.astype(complex)))
        with np.errstate(all="ignore"):
            result = np.asarray(_real(p, r) - _real(q, s)).astype(sums)
            result.imag = _real(p, s) + _real(q, r)
        return result
    with np.errstate(all="ignore"):
        return _real(a.astype(np.float64), b.astype(np.float64)).astype(sums)


def _real(a: Array, b: Array) -> Array:
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    total = np.matmul(left[..., :0], right[..., :0, :])
    for k in range(a.shape[-1]):
        total += left[..., :, k, None] * right[..., None, k, :]
    return np.asarray(total.squeeze((-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1)))
