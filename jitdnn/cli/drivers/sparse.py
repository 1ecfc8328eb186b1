"""Products with a sparse operand: a random one of some density, or the pattern of a file."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

import jitdnn as jd
from jitdnn.cli.arrays import Array
from jitdnn.cli.case import QUOTES, Timed
from jitdnn.cli.drivers import sparse_pattern as patterns
from jitdnn.cli.drivers.matmul import DESCRIPTOR, read_shapes, stored
from jitdnn.cli.drivers.product import PREPARED, TRANSPOSE, ProductCase
from jitdnn.cli.flags import Flag, checked, one_of, positive_integer

_fraction = checked(float, lambda value: 0 <= value <= 1, "a number from 0 to 1")


class SparseCase(ProductCase, primitive="sparse"):
    function, library = "matmul", "scipy"
    grammar = (
        "A problem is MxK:KxN, as in 768x3072:3072x128, or a Matrix Market (.mtx, .mtx.gz) or .npz file, "
        "whose pattern is used."
    )
    default_batch = """
        --density=0.1 1024x1024:1024x64  --density=0.002 5000x5000:5000x32
        --prepared 5000x5000:5000x32 5000x5000:5000x1
        --density=0.1 1024x1024:1024x64  --sparse=b 64x768:768x1024
    """
    own_flags = (
        Flag("--density X", "of a random matrix; default: 0.05", _fraction, 0.05, note=""),
        Flag("--width N", "vectors to multiply a file by; default: 64", positive_integer, 64, note=""),
        Flag("--sparse a|b", "the operand that is sparse; default: a", one_of("a", "b"), "a", "sparse {}"),
        PREPARED,
        TRANSPOSE,
    )
    bytes_per_result = 56

    def read(self) -> None:
        settings, on_left = self.settings, self.settings.sparse == "a"
        self._path = None
        if DESCRIPTOR.fullmatch(self.descriptor) and self.descriptor.count("x") == 2:
            (m, k), (_, n), _ = read_shapes(self.descriptor)
            self._shape = (m, k) if on_left else (k, n)
            self.notes.insert(0, f"density={settings.density:g}")
        elif (path := Path(self.text.strip(QUOTES))).is_file():
            self._path, self.name = path, path.name
            rows, columns = self._pattern().shape
            m, k, n = (rows, columns, settings.width) if on_left else (settings.width, rows, columns)
            self.descriptor = f"{m}x{k}:{k}x{n}"
        else:
            raise ValueError(f"{self.text[:200]!r} is neither a file nor a problem such as 768x3072:3072x128")
        pattern, side = self._pattern(), "ab".index(settings.sparse)
        entries = len(pattern.data)
        terms = np.bincount(pattern.lines() if on_left else pattern.indices, minlength=1).max()
        self.result, self.operations = (m, n), 2 * entries * (n if on_left else m)
        self.operands = stored(self.read_product((m, k), (k, n), int(terms), n), settings.transpose)
        self.operands[side] = replace(self.operands[side], shape=(entries,), view=self._matrix)
        self.constant = settings.sparse if settings.prepared else None
        self.extra_bytes = patterns.pattern_bytes(pattern.shape, entries)

    def rival(self, expected: Array, *operands: Any) -> Timed:
        sparse = patterns.scipy_sparse("timing a sparse product")

        def converted(x: Any) -> Any:
            if isinstance(x, jd.CSR):
                return sparse.csr_array((np.asarray(x.data, self.float_type), x.indices, x.indptr), x.shape)
            return x.astype(self.float_type) if isinstance(x, np.ndarray) else converted(x.T).T

        a, b = map(converted, operands)
        return lambda: a @ b

    def peak(self, threads: int) -> None:
        """Loads are the limit."""

    @lru_cache(1)  # noqa: B019 (a long list must not hold every pattern at once)
    def _pattern(self) -> patterns.Pattern:
        if self._path:
            return patterns.read_pattern(self._path)
        rows, columns = self._shape
        entries = round(self.settings.density * rows * columns)
        return patterns.random_pattern(np.random.default_rng(1), rows, columns, entries)

    def _matrix(self, values: Array) -> object:
        if self.settings.sparse in (self.settings.transpose or ""):
            return jd.CSR(values, *self._pattern().transposed()[1:]).T
        return jd.CSR(values, *self._pattern()[1:])
