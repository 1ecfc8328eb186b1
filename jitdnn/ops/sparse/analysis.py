"""What preparation learns from a pattern: how soon columns come round again, and which rows are alike."""

import numpy as np

from ...kernels.sparse.schedule import PatternProfile
from ...reference.cast import Array
from .compressed import spread, stable_order
from .sorted_matrix import SortedMatrix

_SAMPLE = 1 << 16  # entries


def profile(matrix: SortedMatrix) -> PatternProfile:
    """Estimates what caches of each size would miss, from the gaps between one column's entries.

    A window of w entries touches the mean of min(gap, w) columns. A cache that holds that many rows
    of B misses the entries whose gap is longer than w. A sample of the columns is enough.
    """
    entries = len(matrix.indices)
    step = entries // _SAMPLE | 1
    places = np.flatnonzero(matrix.indices % step == matrix.indices[:1] % step)
    if not places.size:
        return PatternProfile(entries, is_prepared=True)
    places = places[stable_order(matrix.indices[places])]
    columns = matrix.indices[places]
    firsts = np.flatnonzero(np.diff(columns, prepend=-1))
    gaps = np.diff(places, prepend=0)
    lasts = np.append(firsts[1:], len(places)) - 1
    gaps[firsts] = entries + places[firsts] - places[lasts]  # from its last entry in the call before
    windows = (1 << bits for bits in range(entries.bit_length() + 1))
    reuse = {float(np.minimum(gaps, window).mean()): float(np.mean(gaps > window)) for window in windows}
    return PatternProfile(entries, True, tuple(reuse.items()))


def shared_rows(matrix: SortedMatrix, group_rows: int) -> Array:
    """For each listed row, whether all `group_rows` rows of its aligned group have the same indices."""
    lengths = np.diff(matrix.indptr)
    groups = len(lengths) // group_rows
    grouped = lengths[: groups * group_rows].reshape(groups, group_rows)
    rows = matrix.rows[: groups * group_rows].reshape(groups, group_rows)
    is_aligned = (rows[:, 0] % group_rows == 0) & (rows[:, -1] - rows[:, 0] == group_rows - 1)
    alike = np.flatnonzero(is_aligned & (grouped == grouped[:, :1]).all(axis=1) & (grouped[:, 0] > 0))
    starts, lengths = matrix.indptr[alike * group_rows], grouped[alike, 0]
    compared = lengths * (group_rows - 1)  # each entry with the one below it
    places = spread(starts, compared, 1)
    differ = matrix.indices[places] != matrix.indices[places + np.repeat(lengths, compared)]
    is_shared = np.zeros(len(matrix.indptr) - 1, bool)
    if alike.size:
        same = ~np.logical_or.reduceat(differ, np.cumsum(compared) - compared)
        is_shared[: groups * group_rows].reshape(groups, group_rows)[alike[same]] = True
    return is_shared
