"""The matrix product."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .cast import Array, cast
from .postops import Step, apply_chain


def matmul(
    a: Array,
    b: Array,
    sums: np.dtype[Any],
    chain: Sequence[Step],
    arrays: Sequence[Array],
    result: np.dtype[Any],
    zero_point: int = 0,
) -> Array:
    """Multiplies in float64, which makes it the better oracle, then goes on in the type of the sums."""
    with np.errstate(all="ignore"):
        product = np.asarray(np.matmul(a.astype(np.float64) - zero_point, b.astype(np.float64)))
        if sums.kind == "i":
            product = product.astype(np.int64)  # so that int32 wraps around
        return cast(apply_chain(product.astype(sums), chain, arrays), result)
