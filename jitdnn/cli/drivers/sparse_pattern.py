"""Where a sparse matrix's entries lie: drawn at random, or read from a file."""

from __future__ import annotations

import zipfile
import zlib
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jitdnn as jd
from jitdnn.cli.arrays import Array, Operand
from jitdnn.cli.drivers.matrix_market import read_places
from jitdnn.cli.memory import require_memory

_BYTES_PER_ENTRY = 100  # at the most, while a pattern is made, compressed and laid out
_BYTES_PER_LINE = 200

_UNREADABLE = (OSError, EOFError, zipfile.BadZipFile, zlib.error)
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, OverflowError, NotImplementedError)


class Pattern(NamedTuple):
    """A matrix of ones, as the arguments of `jd.CSR`."""

    data: Array
    indices: Array
    indptr: Array
    shape: tuple[int, int]

    @classmethod
    def of(cls, rows: Array, columns: Array, shape: tuple[int, int]) -> Pattern:
        """With the type of index that scipy would choose."""
        require_memory(pattern_bytes(shape, len(rows)))
        dtype = np.int32 if max(len(rows), *shape) < 2**31 else np.int64
        order = np.argsort(rows, kind="stable")
        indptr = np.searchsorted(rows[order], np.arange(shape[0] + 1))
        return cls(np.ones(len(rows), np.float32), columns[order].astype(dtype), indptr.astype(dtype), shape)

    def lines(self) -> Array:
        """Each entry's row."""
        return np.repeat(np.arange(self.shape[0]), np.diff(self.indptr))

    def transposed(self) -> Pattern:
        return Pattern.of(self.indices, self.lines(), self.shape[::-1])


def pattern_bytes(shape: tuple[int, ...], entries: int) -> int:
    return entries * _BYTES_PER_ENTRY + sum(shape) * _BYTES_PER_LINE


def scipy_sparse(purpose: str) -> Any:
    try:
        return import_module("scipy.sparse")
    except ImportError:
        raise ValueError(f"{purpose} needs scipy: pip install scipy") from None


def random_pattern(rng: np.random.Generator, rows: int, columns: int, entries: int) -> Pattern:
    """Distinct places, in memory that follows their number rather than the matrix's area."""
    require_memory(pattern_bytes((rows, columns), entries))
    places = np.sort(rng.integers(0, rows * columns - entries + 1, entries)) + np.arange(entries)
    return Pattern.of(*np.divmod(places, max(columns, 1)), (rows, columns))


def read_pattern(path: Path) -> Pattern:
    try:
        return _read_archive(path) if path.suffix.lower() == ".npz" else Pattern.of(*read_places(path))
    except (*_UNREADABLE, *_MALFORMED) as error:
        raise ValueError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def _read_archive(path: Path) -> Pattern:
    with zipfile.ZipFile(path) as archive:
        if "format.npy" not in archive.namelist():
            raise ValueError("it holds no sparse matrix: write it with scipy.sparse.save_npz")
        require_memory(sum(member.file_size for member in archive.infolist()))
    matrix = scipy_sparse("an archive").load_npz(path)
    if len(matrix.shape) != 2:
        raise ValueError(f"its shape is {matrix.shape}, which is not a matrix's")
    require_memory(pattern_bytes(matrix.shape, matrix.data.size))
    matrix.data = (matrix.data != 0).astype(np.float32)  # whatever their type: only places matter
    vector = Operand(matrix.shape[1:], matrix.dtype).placeholder()
    jd.plan(jd.matmul, matrix, vector, isa="avx2")  # checks the indices, which scipy's conversion trusts
    places = matrix.tocoo()
    return Pattern.of(places.row, places.col, matrix.shape)
