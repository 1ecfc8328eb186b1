"""Choosing the largest, suppressing boxes that overlap, and scattering with a reduction."""

import numpy as np

from .cast import Array

_UFUNCS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def top(keys: Array, count: int) -> Array:
    return np.argsort(~keys, -1, "stable")[:, :count].astype(np.int64)


def _areas(boxes: Array) -> Array:
    areas: Array = np.maximum(boxes[..., :2] + boxes[..., 2:], 0).prod(-1)
    return areas


def suppress(boxes: Array, counts: Array, limit: Array, most: int) -> Array:
    result = np.full((len(boxes), most), -1, np.int64)
    for row, count, out in zip(boxes, counts, result, strict=True):
        kept: list[int] = []
        for place, box in enumerate(row[:count]):
            shared = _areas(np.minimum(row[kept], box))
            with np.errstate(all="ignore"):
                overlaps = shared / (_areas(row[kept]) + _areas(box) - shared)
            if len(kept) < most and not (overlaps > limit).any():
                kept.append(place)
        out[: len(kept)] = kept
    return result


def combine(op: str, base: Array, places: Array, values: Array) -> Array:
    with np.errstate(all="ignore"):
        _UFUNCS[op].at(result := base.copy(), places, values)
    return result
