"""The matrix product."""

from typing import Any

import numpy as np

from .cast import Array


def matmul(a: Array, b: Array, sums: np.dtype[Any], zero_point: int = 0) -> Array:
    """Multiplies in float64, which makes it the better oracle, then rounds to the type of the sums."""
    with np.errstate(all="ignore"):
        if sums.kind == "c":
            return np.asarray(np.matmul(a.astype(np.complex128), b.astype(np.complex128))).astype(sums)
        if sums.kind == "i" and max(a.itemsize, b.itemsize) > 1:  # float64 would lose the low bits
            return np.asarray(np.matmul(a.astype(sums), b.astype(sums)))
        product = np.asarray(np.matmul(a.astype(np.float64) - zero_point, b.astype(np.float64)))
        return (product.astype(np.int64) if sums.kind == "i" else product).astype(sums)  # int32 wraps around
