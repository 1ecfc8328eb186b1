"""What preparation learns from a pattern: how soon columns come round again, and which rows are alike."""

import numpy as np

from ...kernels.sparse.schedule import Profile
from ..arrays import Array
from .formats import Compressed, stable_order

_SAMPLE = 1 << 16  # entries


def profile(matrix: Compressed) -> Profile:
    """Estimates what caches of each size would miss, from the gaps between one column's entries.

    A window of w entries touches the mean of min(gap, w) columns. A cache that holds that many rows
    of B misses the entries whose gap is longer than w. A sample of the columns is enough.
    """
    entries = len(matrix.indices)
    step = entries // _SAMPLE | 1
    places = np.flatnonzero(matrix.indices % step == matrix.indices[:1] % step)
    if not places.size:
        return Profile(entries, is_prepared=True)
    places = places[stable_order(matrix.indices[places])]
    columns = matrix.indices[places]
    firsts = np.flatnonzero(np.diff(columns, prepend=-1))
    gaps = np.diff(places, prepend=0)
    gaps[firsts] = (
        entries + places[firsts] - places[np.append(firsts[1:], len(places)) - 1]
    )  # since the last call
    windows = (1 << bits for bits in range(entries.bit_length() + 1))
    reuse = {float(np.minimum(gaps, window).mean()): float(np.mean(gaps > window)) for window in windows}
    return Profile(entries, True, tuple(reuse.items()))


def shared_rows(matrix: Compressed, height: int) -> Array:
    """For each row, whether all `height` rows of its aligned group have the same indices."""
    lengths = np.diff(matrix.indptr)
    groups = len(lengths) // height
    grouped = lengths[: groups * height].reshape(groups, height)
    alike = np.flatnonzero((grouped == grouped[:, :1]).all(axis=1) & (grouped[:, 0] > 0))
    starts, lengths = matrix.indptr[alike * height], grouped[alike, 0]
    compared = lengths * (height - 1)  # each entry with the one below it
    places = spread(starts, compared, 1)
    differ = matrix.indices[places] != matrix.indices[places + np.repeat(lengths, compared)]
    is_shared = np.zeros(len(matrix.indptr) - 1, bool)
    if alike.size:
        same = ~np.logical_or.reduceat(differ, np.cumsum(compared) - compared)
        is_shared[: groups * height].reshape(groups, height)[alike[same]] = True
    return is_shared


def spread(starts: Array, lengths: Array, strides: Array | int) -> Array:
    """start + stride * arange(length) for each of the three, one after another."""
    places = np.arange(lengths.sum())
    places *= strides if isinstance(strides, int) else np.repeat(strides, lengths)
    places += np.repeat(starts - (np.cumsum(lengths) - lengths) * strides, lengths)
    return places
