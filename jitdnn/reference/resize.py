"""Resizing, an axis at a time."""

import numpy as np

from .cast import Array


def resampled(x: Array, axis: int, indices: Array, weights: Array | None) -> Array:
    """Both tables are (outputs, taps). With weights, the result is float64."""
    if weights is None:
        return np.asarray(x.take(indices[:, 0], axis))
    lines = np.moveaxis(x, axis, -1)
    with np.errstate(all="ignore"):
        terms = (
            lines[..., own].astype(np.float64) * factors
            for own, factors in zip(indices.T, weights.T, strict=True)
        )
        return np.moveaxis(sum(terms, np.array(-0.0)), -1, axis)
