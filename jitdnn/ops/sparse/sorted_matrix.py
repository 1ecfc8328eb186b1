"""The copy that a prepared primitive keeps, whose size follows the entries and not the shape."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...reference.cast import Array
from ..op import Shape
from .compressed import Compressed, check_range, index_type, line_count, stable_order

_FEW_EMPTY_ROWS = 4096


class SortedMatrix(NamedTuple):
    """Doubly compressed rows (DCSR) with ascending indices. A row is what gives one output.

    `indptr` covers only the rows that `rows` lists. That is all of them, unless most are empty.
    """

    data: Array
    indices: Array
    indptr: Array
    rows: Array
    shape: Shape  # as the caller sees it
    by_rows: bool  # whether these rows are the caller's, rather than its columns

    @classmethod
    def of(cls, matrix: Compressed, on_left: bool) -> SortedMatrix:
        """`matrix` has been checked. Its data and indices may be kept, but not its `indptr`."""
        data, indices, _, shape, by_rows = matrix
        rows = matrix.lines()
        check_range(rows, line_count(shape, by_rows), "lines")  # another thread may have changed `indptr`
        if not matrix.lines_are_outputs(on_left):
            rows, indices, by_rows = indices, rows, not by_rows
        is_same_row = rows[1:] == rows[:-1]
        if np.any((indices[1:] < indices[:-1]) & is_same_row) or np.any(rows[1:] < rows[:-1]):
            order = stable_order(rows, indices) if by_rows == matrix.by_rows else stable_order(rows)
            data, indices, rows = data[order], indices[order], rows[order]

        starts, m = np.flatnonzero(np.diff(rows, prepend=-1)), line_count(shape, by_rows)
        listed, indptr = rows[starts].astype(np.int64), np.append(starts, len(rows))
        copy = cls(data, indices, indptr, listed, shape, by_rows)
        if m - len(listed) > max(len(listed), _FEW_EMPTY_ROWS):
            return copy
        return copy._replace(indptr=copy.full_indptr(), rows=np.arange(m))

    @property
    def m(self) -> int:
        return line_count(self.shape, self.by_rows)

    @property
    def k(self) -> int:
        return self.shape[-1 if self.by_rows else 0]

    @property
    def omits_empty_rows(self) -> bool:
        return len(self.rows) < self.m

    def full_indptr(self) -> Array:
        """Over every row, as in CSR."""
        indptr = np.zeros(self.m + 1, index_type(len(self.data)))
        indptr[self.rows + 1] = np.diff(self.indptr)
        return np.cumsum(indptr, out=indptr)
