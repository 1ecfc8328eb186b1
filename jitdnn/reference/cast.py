"""Conversions that round once, to nearest even, and saturate."""

from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]


def cast(x: Array, dtype: np.dtype[Any]) -> Array:
    with np.errstate(all="ignore"):
        if x.dtype == dtype:
            return x.copy()
        exact = x.astype(np.float64)
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            return np.asarray(np.clip(np.rint(np.nan_to_num(exact)), limits.min, limits.max)).astype(dtype)
        if dtype.name == "bfloat16":  # ml_dtypes goes through float32, which would round twice
            quantum = np.ldexp(1.0, np.maximum(np.frexp(exact)[1] - 8, -133))
            exact = np.asarray(np.rint(exact / quantum) * quantum)
        return exact.astype(dtype)
