"""The matrix product."""

from typing import Any

import numpy as np

from .cast import Array


def matmul(a: Array, b: Array, sums: np.dtype[Any], zero_point: int = 0) -> Array:
    """Multiplies in float64, which makes it the better oracle, then rounds to the type of the sums."""
    with np.errstate(all="ignore"):
        product = np.asarray(np.matmul(a.astype(np.float64) - zero_point, b.astype(np.float64)))
        return (product.astype(np.int64) if sums.kind == "i" else product).astype(sums)  # int32 wraps around
