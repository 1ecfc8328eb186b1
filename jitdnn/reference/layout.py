"""Blocked layouts by reshaping. `owners` has the logical dimension of each axis of the physical array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
from numpy.lib.stride_tricks import as_strided

Array = npt.NDArray[Any]


def _digits_together(physical: Array, owners: Sequence[int]) -> Array:
    return physical.transpose(np.argsort(owners, kind="stable").tolist())


def unblock(physical: Array, owners: Sequence[int], padded: Sequence[int], shape: Sequence[int]) -> Array:
    whole = _digits_together(physical, owners).reshape(padded)
    return np.asarray(whole[tuple(map(slice, shape))])


def block(x: Array, owners: Sequence[int], padded: Sequence[int], physical: Sequence[int]) -> Array:
    result = np.empty(physical, x.dtype)
    digits = _digits_together(result, owners)
    digits[...] = embed(x, [0] * x.ndim, padded).reshape(digits.shape)
    return result


def embed(x: Array, corner: Sequence[int], shape: Sequence[int]) -> Array:
    result = np.zeros(shape, x.dtype)
    result[tuple(slice(start, start + length) for start, length in zip(corner, x.shape, strict=True))] = x
    return result


def element_offsets(array: Array) -> Array:
    """How many elements further on in memory each is than the first."""
    indices: Sequence[Array] = np.indices(array.shape, sparse=True)
    steps = zip(indices, array.strides, strict=True)
    return sum(
        (index * (stride // array.itemsize) for index, stride in steps), np.zeros(array.shape, np.int64)
    )


def reached_from(array: Array, offsets: Array) -> tuple[Array, Array]:
    """The memory that lies so many elements past each of the array's, as a flat array and indices into it."""
    places, size = element_offsets(array) + offsets, array.itemsize
    lowest, raw = min(int(places.min()), 0), array.view(f"u{size}")
    start = as_strided(raw, (1 - lowest,), (-size,))[-1:]
    return as_strided(start, (int(places.max()) - lowest + 1,), (size,)).view(array.dtype), places - lowest
