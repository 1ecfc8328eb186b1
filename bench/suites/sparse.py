"""Sparse products: prepared against oneDNN, in one call against scipy, and against the dense kernel."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse

import jitdnn as jd
from bench import onednn
from bench.suite import Contestant, Suite, aligned, allocating, ours
from jitdnn.cli.arrays import Array
from jitdnn.cli.drivers.sparse_pattern import random_pattern


def _of_pattern(rng: np.random.Generator, rows: int, columns: int, density: float) -> Any:
    pattern = random_pattern(rng, rows, columns, round(rows * columns * density))
    return scipy.sparse.csr_array(pattern[:3], pattern.shape)


@dataclass(frozen=True)
class Scattered:
    """As pruning by magnitude leaves weights; or with `group` rows pruned together."""

    rows: int
    columns: int
    density: float
    group: int = 1

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns} at {self.density:g}" + f" in {self.group}x1 blocks" * (
            self.group > 1
        )

    def pattern(self, rng: np.random.Generator) -> Any:
        leaders = _of_pattern(rng, self.rows // self.group, self.columns, self.density)
        return leaders[np.arange(self.rows) // self.group]


@dataclass(frozen=True)
class Mesh:
    """A grid, on which each point has itself and its two neighbours along every axis."""

    sides: tuple[int, ...]

    def __str__(self) -> str:
        return f"{'x'.join(map(str, self.sides))} mesh"

    def pattern(self, rng: np.random.Generator) -> Any:
        grid, *others = (scipy.sparse.diags([1.0] * 3, [-1, 0, 1], (side, side)) for side in self.sides)
        for line in others:
            grid = scipy.sparse.kronsum(grid, line, "csr")
        return grid


@dataclass(frozen=True)
class Graph:
    """Degrees follow a power law, so a few rows hold much of the matrix."""

    nodes: int

    def __str__(self) -> str:
        return f"graph of {self.nodes} nodes"

    def pattern(self, rng: np.random.Generator) -> Any:
        degrees = np.minimum(rng.zipf(1.9, self.nodes) + 1, self.nodes // 2)
        rows = np.repeat(np.arange(self.nodes), degrees)
        edges = np.ones(len(rows)), (rows, rng.integers(0, self.nodes, len(rows)))
        return scipy.sparse.coo_array(edges, (self.nodes, self.nodes))


Kind = Scattered | Mesh | Graph


@cache
def _matrix(kind: Kind) -> Any:
    rng = np.random.default_rng(0)
    pattern = kind.pattern(rng).tocsr()
    values = rng.standard_normal(pattern.nnz, np.float32)
    parts = values, pattern.indices.astype(np.int32), pattern.indptr.astype(np.int32)
    return scipy.sparse.csr_array(parts, pattern.shape)


def _dense(*shape: int) -> Array:
    return aligned(np.random.default_rng(1).standard_normal(shape, np.float32))


@dataclass(frozen=True)
class Product:
    kind: Kind
    width: int  # vectors in the dense operand
    is_prepared: bool
    on_left: bool = True
    is_csc: bool = False

    @property
    def label(self) -> str:
        if self.on_left:
            return f"{self.kind}, {self.width} column{'s' * (self.width > 1)}"
        form = "prepared" if self.is_prepared else f"one call on {'CSC' if self.is_csc else 'CSR'}"
        return f"{self.width} row{'s' * (self.width > 1)}, {self.kind}, {form}"

    @property
    def work(self) -> int:
        return 2 * _matrix(self.kind).nnz * self.width

    def prepare(self) -> tuple[Array, list[Contestant]]:
        matrix = _matrix(self.kind).tocsc() if self.is_csc else _matrix(self.kind)
        rows, columns = matrix.shape
        dense = _dense(columns, self.width) if self.on_left else _dense(self.width, rows)
        a, b = (matrix, dense) if self.on_left else (dense, matrix)
        expected = a.astype(np.float64) @ b.astype(np.float64)
        out, matmul = aligned(np.empty(expected.shape, np.float32)), jd.matmul
        if self.is_prepared:
            layer = jd.Matmul(a=a) if self.on_left else jd.Matmul(b=b)
            contestants = [ours(lambda: layer(dense, out=out), out)]
        else:
            contestants = [ours(lambda: matmul(a, b, out=out), out)]
        if self.is_prepared and self.on_left and (loop := onednn.sparse_matmul(a, b, out)):
            contestants.append(Contestant("oneDNN", onednn.version(), loop, out))
        return expected, [*contestants, allocating("scipy", f"scipy {scipy.__version__}", lambda: a @ b)]


@dataclass(frozen=True)
class PrunedLayer:
    """The same weights, stored sparse and dense."""

    rows: int
    weights: Scattered

    @property
    def label(self) -> str:
        return f"{self.rows} row{'s' * (self.rows > 1)}, {self.weights}"

    @property
    def work(self) -> int:
        return 2 * self.rows * self.weights.rows * self.weights.columns

    def prepare(self) -> tuple[Array, list[Contestant]]:
        matrix, x = _matrix(self.weights), _dense(self.rows, self.weights.rows)
        sparse, dense = jd.Matmul(b=matrix), jd.Matmul(b=matrix.toarray())
        out = _dense(self.rows, self.weights.columns)
        return x.astype(np.float64) @ matrix.toarray().astype(np.float64), [
            ours(lambda: sparse(x, out=out), out),
            ours(lambda: dense(x, out=out), out, "jitdnn dense"),
        ]


_WEIGHTS, _PLANE, _GRAPH = Scattered(1024, 2048, 0.1), Mesh((80, 80)), Graph(10_000)
_WIDE = [
    (_WEIGHTS, 16),
    (_WEIGHTS, 128),
    (Scattered(1024, 2048, 0.1, group=4), 128),
    (Scattered(2048, 512, 0.25), 256),
    (Scattered(128, 128, 0.15), 784),
    (_PLANE, 32),
    (Mesh((30, 30, 30)), 64),
    (_GRAPH, 16),
    (_GRAPH, 64),
    (Scattered(30_000, 30_000, 0.0003), 48),
]
_NARROW = [(_WEIGHTS, 1), (_PLANE, 1), (_PLANE, 4), (Graph(200_000), 1), (_GRAPH, 8)]
_DENSITIES = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)

_COUNTED = (
    "Only stored entries count. Values are float32, and scipy, which has one thread, allocates its result."
)

SUITES = [
    Suite(
        "sparse",
        "A constant sparse matrix times a dense one",
        f"{_COUNTED} `jd.Matmul` lays the matrix out before the clock starts. oneDNN reads CSR, and is "
        "called from a native loop.",
        [Product(kind, width, is_prepared=True) for kind, width in (*_WIDE, *_NARROW)],
    ),
    Suite(
        "sparse-one-call",
        "A sparse matrix times a dense one, in one call",
        f"{_COUNTED} Both are given the same CSR array. `jd.matmul` checks every index on every call.",
        [Product(kind, width, is_prepared=False) for kind, width in _WIDE],
    ),
    Suite(
        "sparse-right",
        "A dense matrix times a sparse one",
        f"{_COUNTED} The dense matrix is stored by rows. One call includes the check of every index.",
        [
            Product(kind, rows, is_prepared, on_left=False, is_csc=is_csc)
            for kind, rows in ((_WEIGHTS, 1), (_WEIGHTS, 128), (_PLANE, 32), (_GRAPH, 64))
            for is_prepared, is_csc in ((True, False), (False, True), (False, False))
        ],
    ),
    Suite(
        "sparse-density",
        "The density at which sparse weights overtake dense ones",
        "Both sides are `jd.Matmul` in float32, and zeros count as work for both. Sparse weights are the "
        "faster wherever the ratio is above 1.",
        [PrunedLayer(rows, Scattered(1024, 1024, density)) for rows in (1, 128) for density in _DENSITIES],
    ),
]
