"""Pooling, softmax and layer normalisation, in float64."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]


def pool(name: str, x: Array, kernel: Sequence[int], stride: Sequence[int], padding: Sequence[int]) -> Array:
    """With channels first."""
    filler, combine = (-np.inf, np.maximum) if name == "max" else (0.0, np.add)
    widths = [(0, 0), (0, 0), *((size, size) for size in padding)]
    padded = np.pad(x.astype(np.float64), widths, constant_values=filler)
    spans = [length - taps + 1 for length, taps in zip(padded.shape[2:], kernel, strict=True)]
    shrink = 2.0 ** -(math.prod(kernel) - 1).bit_length() if name == "avg" else 1
    total: Any = filler
    with np.errstate(all="ignore"):
        for tap in itertools.product(*map(range, kernel)):
            window = (slice(at, at + span, step) for at, span, step in zip(tap, spans, stride, strict=True))
            total = combine(total, padded[(slice(None), slice(None), *window)] * shrink)
        return np.asarray(total if name == "max" else total / (math.prod(kernel) * shrink))


def softmax(x: Array, axes: tuple[int, ...]) -> Array:
    with np.errstate(all="ignore"):
        wide = x.astype(np.float64)
        powers = np.exp(wide - wide.max(axes, keepdims=True, initial=-np.inf))
        return np.asarray(powers / powers.sum(axes, keepdims=True))


def layer_norm(
    x: Array, axes: tuple[int, ...], eps: float, steps: Sequence[str], sides: Sequence[Array]
) -> Array:
    with np.errstate(all="ignore"):
        wide, count = x.astype(np.float64), math.prod(x.shape[axis] for axis in axes)
        scale = np.ldexp(1.0, 1 - np.frexp(np.abs(wide).max(axes, keepdims=True, initial=1))[1])
        deviations = wide * scale
        for _ in range(2):  # the second round takes out the first mean's rounding
            deviations = deviations - deviations.sum(axes, keepdims=True) / count
        floor = np.maximum(eps * scale * scale, min(eps, np.finfo(np.float64).tiny))
        result = deviations / np.sqrt((deviations**2).sum(axes, keepdims=True) / count + floor)
        for step, side in zip(steps, sides, strict=True):
            result = (np.multiply if step == "mul" else np.add)(result, side.astype(np.float64))
        return np.asarray(result)
