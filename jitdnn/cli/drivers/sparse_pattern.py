"""Where a sparse matrix's entries lie: drawn at random, or read from a file."""

from __future__ import annotations

import gzip
import io
import zipfile
import zlib
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from jitdnn.cli.arrays import Array
from jitdnn.cli.memory import require_memory
from jitdnn.isa.types import F32
from jitdnn.ops.sparse.formats import Compressed, check_contents, checked, index_type, parts_of

BYTES_PER_ENTRY = 100  # at the most, while a pattern is made, compressed and laid out
BYTES_PER_LINE = 200

_UNREADABLE = (OSError, EOFError, zipfile.BadZipFile, zlib.error)
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, OverflowError, NotImplementedError)


def scipy_module(name: str, purpose: str) -> Any:
    try:
        return import_module(f"scipy.{name}")
    except ImportError:
        raise ValueError(f"{purpose} needs scipy: pip install scipy") from None


def random_pattern(rng: np.random.Generator, rows: int, columns: int, entries: int) -> Compressed:
    """Distinct places, in memory that follows their number rather than the matrix's area."""
    places = np.sort(rng.integers(0, rows * columns - entries + 1, entries)) + np.arange(entries)
    indptr = np.searchsorted(places, np.arange(rows + 1) * columns)
    return _of_ones(places % max(columns, 1), indptr, (rows, columns))


def read_pattern(path: Path) -> Compressed:
    """In compressed rows. scipy only parses the file, since its conversions trust the indices."""
    sparse = scipy_module("sparse", "reading a matrix")
    try:
        matrix = _read_archive(sparse, path) if path.suffix.lower() == ".npz" else _read_market(path)
        if len(matrix.shape) != 2:
            raise ValueError(f"its shape is {matrix.shape}, which is not a matrix's")
        require_memory(matrix.data.size * BYTES_PER_ENTRY + matrix.shape[0] * BYTES_PER_LINE)
        matrix.data = (matrix.data != 0).astype(np.float32)  # whatever their type: only places matter
        stored = checked(parts_of(matrix, on_left=True), F32)
        check_contents(stored)
    except (*_UNREADABLE, *_MALFORMED) as error:
        raise ValueError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    by_rows = stored if stored.by_rows else stored.flipped()
    return _of_ones(by_rows.indices, by_rows.indptr, by_rows.shape)


def _of_ones(indices: Array, indptr: Array, shape: tuple[int, ...]) -> Compressed:
    """With the type of index that scipy would choose."""
    dtype = index_type(max(len(indices), *shape))
    ones = np.ones(len(indices), np.float32)
    return Compressed(ones, indices.astype(dtype), indptr.astype(dtype), shape, True)


def _read_archive(sparse: Any, path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        if "format.npy" not in archive.namelist():
            raise ValueError("it holds no sparse matrix: write it with scipy.sparse.save_npz")
        require_memory(sum(member.file_size for member in archive.infolist()))
    return sparse.load_npz(path)


def _read_market(path: Path) -> Any:
    """scipy's parser minds the banner's case, and crashes on a NUL or on a last line that has no end."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        text = file.read().strip().lower().replace("%matrixmarket", "%MatrixMarket", 1) + "\n"
    if "\0" in text:
        raise ValueError("it is not UTF-8 text; name a Matrix Market file, or an archive that ends in .npz")
    reader, content = scipy_module("io", "reading a matrix"), text.encode()
    _, _, entries, form, *_ = reader.mminfo(io.BytesIO(content))
    if form != "coordinate":
        raise ValueError("it holds a dense array, and not a sparse matrix's coordinates")
    require_memory(entries * BYTES_PER_ENTRY)
    return reader.mmread(io.BytesIO(content))
