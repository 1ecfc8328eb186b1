"""Attention in float64, a head at a time."""

import numpy as np

from .cast import Array


def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    length: int,
    scale: float,
    is_causal: bool,
    blind_gives_nan: bool = False,
    drops_nan: bool = False,
    hidden_score: float = -np.inf,
) -> Array:
    """For one head: matrices, and a mask that has been broadcast. Only `length` keys are read."""
    with np.errstate(all="ignore"):
        scores = scale * (q.astype(np.float64) @ k[:length].astype(np.float64).T)
        if mask is not None:
            own = mask[:, :length]
            scores = np.where(own, scores, hidden_score) if mask.itemsize == 1 else scores + own.astype(float)
        if is_causal:
            scores = np.where(np.tri(len(q), length, length - len(q), bool), scores, -np.inf)
        most = scores.max(1, keepdims=True, initial=-np.inf)
        weights = np.exp(scores - np.where(most == -np.inf, 0, most))
        if drops_nan:
            weights[np.isnan(weights).any(1)] = 0
        sums = weights.sum(1, keepdims=True)
        return np.asarray(
            weights @ v[:length].astype(np.float64) / np.where(sums == 0, 1 - blind_gives_nan, sums)
        )
