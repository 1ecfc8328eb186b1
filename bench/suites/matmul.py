"""Dense products: with constant weights against oneDNN, and in one call against numpy."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

import jitdnn as jd
from bench import onednn
from bench.suite import Contestant, Suite, aligned, empty, ours, random
from jitdnn.cli.arrays import Array, Shape
from jitdnn.cli.timing import python_loop

# M, K, N
LAYERS = [
    (16, 16, 16),  # the call itself is most of the cost
    (64, 64, 64),
    (97, 203, 151),  # a tail along every axis
    (1, 2048, 2048),  # one token through a language model: bound by memory
    (8, 1024, 4096),
    (128, 384, 1536),  # a sentence through a small encoder
    (197, 3072, 768),  # an image through a vision transformer
    (784, 128, 512),  # a 1x1 convolution
    (2048, 512, 10),  # a classifier's head
    (512, 512, 512),
    (1024, 1024, 1024),
]


@dataclass(frozen=True)
class Layer:
    """Activations times weights that each library may pack beforehand."""

    m: int
    k: int
    n: int
    types: tuple[str, str, str]  # of the activations, the weights and the result
    isa: str | None = None
    with_numpy: bool = True

    @property
    def label(self) -> str:
        return f"{self.m}x{self.k}:{self.k}x{self.n}"

    @property
    def work(self) -> int:
        return 2 * self.m * self.k * self.n

    def prepare(self) -> tuple[Array, list[Contestant]]:
        rng = np.random.default_rng(0)
        a = random(rng, (self.m, self.k), self.types[0])
        weights = random(rng, (self.k, self.n), self.types[1])
        out = empty((self.m, self.n), self.types[2])
        dense = jd.Matmul(b=weights, isa=self.isa)
        contestants = [
            ours(lambda: dense(a, out=out), out),
            *_onednn("oneDNN", a, weights, self.types[2]),
        ]
        wide = aligned(a.astype(np.float32)), aligned(weights.astype(np.float32))
        if self.types[0] in ("f16", "bf16"):
            contestants += _onednn("oneDNN f32", *wide, "f32")
        if self.with_numpy:
            contestants.append(_numpy("numpy" if self.types[0] == "f32" else "numpy f32", *wide))
        return _exact_product(a, weights), contestants


@dataclass(frozen=True)
class OneCall:
    """Two arrays that neither library has seen before."""

    a: Shape
    b: Shape
    type: str = "f32"
    transposed: str = ""

    @property
    def label(self) -> str:
        shapes = ":".join("x".join(map(str, shape)) for shape in (self.a, self.b))
        return " ".join([shapes, self.type, *(f"{operand}.T" for operand in self.transposed)])

    @property
    def work(self) -> int:
        return 2 * math.prod(self.a) * self.b[-1]

    def prepare(self) -> tuple[Array, list[Contestant]]:
        rng = np.random.default_rng(0)
        a, b = random(rng, self.a, self.type), random(rng, self.b, self.type)
        if "a" in self.transposed:
            a = aligned(a.swapaxes(-1, -2)).swapaxes(-1, -2)
        if "b" in self.transposed:
            b = aligned(b.swapaxes(-1, -2)).swapaxes(-1, -2)
        expected = _exact_product(a, b)
        out, matmul = empty(expected.shape, self.type), jd.matmul
        return expected, [ours(lambda: matmul(a, b, out=out), out), _numpy("numpy", a, b)]


def _onednn(name: str, a: Array, weights: Array, result_type: str) -> list[Contestant]:
    out = empty((a.shape[0], weights.shape[1]), result_type)
    loop = onednn.matmul(a, weights, out)
    return [Contestant(name, onednn.version(), loop, out)] if loop else []


def _numpy(name: str, a: Array, b: Array) -> Contestant:
    out, matmul = aligned(a @ b), np.matmul
    blas = np.show_config(mode="dicts")["Build Dependencies"]["blas"]
    version = f"numpy {np.__version__} ({blas['name']} {blas['version']})"
    return Contestant(name, version, python_loop(lambda: matmul(a, b, out=out)), out)


def _exact_product(a: Array, b: Array) -> Array:
    return a.astype(np.float64) @ b.astype(np.float64)


def _layers(types: tuple[str, str, str], isa: str | None = None) -> list[Layer]:
    return [Layer(*shape, types, isa, with_numpy=isa is None) for shape in LAYERS]


_PACKED = (
    "`jd.Matmul` and oneDNN's matmul primitive each pack the weights before the clock starts. All write into "
    "an existing array, and arrays start on a cache line. oneDNN is called from a native loop with its "
    "arguments already bound, so it pays nothing for Python; the others' times include their Python call."
)
_WIDENED = " Columns marked f32 work on float32 copies, made before the clock starts."
_ABSENT = " A oneDNN figure is missing where it has no optimised kernel for the type on this CPU."

SUITES = [
    Suite("matmul-f32", "float32 matmul with constant weights", _PACKED, _layers(("f32",) * 3)),
    Suite(
        "matmul-avx2",
        "float32 matmul with constant weights, capped at AVX2",
        _PACKED + ' The caps are `isa="avx2"` and `ONEDNN_MAX_CPU_ISA=AVX2`.',
        _layers(("f32", "f32", "f32"), isa="avx2"),
        variables={"ONEDNN_MAX_CPU_ISA": "AVX2"},
    ),
    Suite(
        "matmul-bf16",
        "bfloat16 matmul with constant weights",
        _PACKED + _WIDENED + _ABSENT,
        _layers(("bf16", "bf16", "bf16")),
    ),
    Suite(
        "matmul-f16",
        "float16 matmul with constant weights",
        _PACKED + _WIDENED + _ABSENT,
        _layers(("f16", "f16", "f16")),
    ),
    Suite(
        "matmul-int8",
        "uint8 by int8 matmul with constant weights",
        _PACKED + _WIDENED,
        _layers(("u8", "s8", "s32")),
        unit="Gop/s",
    ),
    Suite(
        "matmul-one-call",
        "Matmul in one call",
        "`jd.matmul` and `np.matmul` are called from Python with `out=`, on arrays that start on a cache "
        "line. Any packing is inside the time; generating the kernel, which happens once, is not.",
        [
            OneCall((12, 12), (12, 12)),
            OneCall((100, 100), (100, 100)),
            OneCall((384, 384), (384, 384)),
            OneCall((1024, 1024), (1024, 1024)),
            OneCall((1, 1024), (1024, 1024)),
            OneCall((2000, 1000), (1000, 1)),
            OneCall((5000, 256), (256, 6)),
            OneCall((256, 768), (768, 768), transposed="b"),
            OneCall((96, 4000), (4000, 96), transposed="a"),
            OneCall((16, 100, 64), (16, 64, 100), transposed="b"),
            OneCall((10000, 4, 4), (10000, 4, 4)),
            OneCall((60, 60), (60, 60), "f64"),
            OneCall((700, 700), (700, 700), "f64"),
        ],
    ),
]
