"""The product of a sparse matrix and a dense one."""

import numpy as np

from .cast import Array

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


def is_malformed(indices: Array, indptr: Array, limit: int) -> Array:
    is_cut_well = indptr[0] == 0 and indptr[-1] == len(indices) and np.all(indptr[1:] >= indptr[:-1])
    is_in_range = not indices.size or 0 <= int(indices.min()) <= int(indices.max()) < limit
    return np.array([not (is_cut_well and is_in_range)], np.int32)
