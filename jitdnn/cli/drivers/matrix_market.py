"""The places of a Matrix Market file's entries: a banner, a line of sizes, then a line for each entry."""

import gzip
import re
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jitdnn.cli.arrays import Array
from jitdnn.cli.memory import require_memory

_BANNER = re.compile(
    r"%%? ?matrixmarket matrix (coordinate|array) (real|double|complex|pattern|(?:unsigned-)?integer) "
    r"(general|symmetric|skew-symmetric|hermitian)"
)
_LAYOUTS = {"pattern": "ROW COLUMN [VALUE]", "complex": "ROW COLUMN REAL IMAGINARY"}
_NUMBER = re.compile(r"[-+\u2212]?([0-9.,]+([ed][-+\u2212]?[0-9]+)?|inf|infinity|nan)")  # C's or Fortran's
_BYTES_PER_ENTRY = 64

Line = tuple[int, list[str]]  # its number, and its words


def read_places(path: Path) -> tuple[Array, Array, tuple[int, int]]:
    """Each entry's row and column, from 0, and the shape."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        texts = ((number, text.lower()) for number, text in enumerate(file, 1) if not text.isspace())
        number, text = next(texts, (1, ""))
        if not (banner := _BANNER.match(" ".join(text.split()))):
            wanted = "a banner such as '%%MatrixMarket matrix coordinate real general', in UTF-8"
            raise _unexpected((number, text.split()), wanted)
        form, field, symmetry = banner.groups()
        if form != "coordinate":
            raise ValueError("it holds a dense array, and not a sparse matrix's coordinates")
        lines = ((number, words) for number, text in texts if (words := text.partition("%")[0].split()))
        number, sizes = next(lines, (number + 1, []))
        if len(sizes) != 3 or not all(re.fullmatch(r"\+?[0-9]{1,18}", size) for size in sizes):
            raise _unexpected((number, sizes), "the sizes, ROWS COLUMNS ENTRIES")
        height, width, count = map(int, sizes)
        if symmetry != "general" and height != width:
            raise ValueError(f"line {number}: a {symmetry} matrix must be square, not {height}x{width}")
        require_memory(count * _BYTES_PER_ENTRY)
        places = _entries(lines, _LAYOUTS.get(field, "ROW COLUMN VALUE"), height, width, count)
    if len(places) < count:
        raise ValueError(f"line {number} promises {count} entries, but the file ends after {len(places)}")
    if symmetry != "general":
        places = np.concatenate([places, places[places[:, 0] != places[:, 1], ::-1]])
    return places[:, 0], places[:, 1], (height, width)


def _entries(lines: Iterator[Line], layout: str, height: int, width: int, count: int) -> Array:
    places, most = array("q"), len(layout.split())
    lengths = most, most - layout.count("[")
    for number, words in lines:
        try:
            row, column = int(words[0]), int(words[1])
        except (ValueError, IndexError):
            raise _unexpected((number, words), f"{layout}, with whole numbers for the place") from None
        if len(words) not in lengths or not all(map(_NUMBER.fullmatch, words[2:])):
            raise _unexpected((number, words), layout)
        if not (0 < row <= height and 0 < column <= width):
            raise _unexpected((number, words), f"a row from 1 to {height} and a column from 1 to {width}")
        if len(places) == 2 * count:
            raise _unexpected((number, words), f"the end, after the {count} entries that were promised")
        places.extend((row - 1, column - 1))
    return np.asarray(places).reshape(-1, 2)


def _unexpected(line: Line, wanted: str) -> ValueError:
    number, words = line
    return ValueError(f"line {number}: expected {wanted}, but found {' '.join(words)[:60]!r}")
