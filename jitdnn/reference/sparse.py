"""The product of a sparse matrix and a dense one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .cast import Array, cast
from .postops import Step, apply_chain

_PRODUCTS_AT_ONCE = 1 << 20


def sparse_product(data: Array, outputs: Array, inputs: Array, m: int, dense: Array, on_left: bool) -> Array:
    """In float64. Each entry adds its value times one row of `dense` to one of the product's `m` rows.

    If the sparse matrix is on the right, read columns for rows. Only stored entries are multiplied.
    """
    axis = -2 if on_left and dense.ndim > 1 else -1
    rows = np.moveaxis(dense, axis, 0)
    product = np.zeros((m, *rows.shape[1:]))
    values = data.astype(np.float64).reshape(-1, *[1] * (dense.ndim - 1))
    step = max(1, _PRODUCTS_AT_ONCE // max(1, product[:1].size))
    with np.errstate(all="ignore"):
        for first in range(0, len(data), step):
            some = slice(first, first + step)
            np.add.at(product, outputs[some], values[some] * rows[inputs[some]].astype(np.float64))
    return np.ascontiguousarray(np.moveaxis(product, 0, axis))


def finish_sums(
    product: Array, sums: np.dtype[Any], chain: Sequence[Step], arrays: Sequence[Array], result: np.dtype[Any]
) -> Array:
    with np.errstate(all="ignore"):
        return cast(apply_chain(product.astype(sums), chain, arrays), result)
