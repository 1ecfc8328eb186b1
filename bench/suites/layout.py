"""Reorders: in the cache against oneDNN and numpy, and beyond it against a plain copy."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

import jitdnn as jd
from bench import onednn
from bench.suite import Contestant, Suite, aligned, ours
from jitdnn.cli.arrays import Array, Shape
from jitdnn.cli.flags import dtype_named
from jitdnn.cli.timing import python_loop

_NUMPY_VERSION = f"numpy {np.__version__}"


def _values(shape: Shape, type_name: str) -> Array:
    return np.random.default_rng(0).integers(1, 100, shape, np.uint8).astype(dtype_named(type_name))


@dataclass(frozen=True)
class Reorder:
    shape: Shape
    source: str
    target: str
    type: str = "f32"
    is_large: bool = False

    @property
    def label(self) -> str:
        return f"{'x'.join(map(str, self.shape))} {self.type}, {self.source} to {self.target}"

    @property
    def work(self) -> int:
        return math.prod(self.shape) * dtype_named(self.type).itemsize

    def prepare(self) -> tuple[Array, list[Contestant]]:
        values = _values(self.shape, self.type)
        x, out = (jd.reorder(values, tag) for tag in (self.source, self.target))
        expected = aligned(jd.reorder(values, self.target, isa="reference").data)
        contestants = [ours(partial(jd.reorder, x, self.target, out=out), out.data)]
        if self.is_large:
            copy = python_loop(partial(np.copyto, out.data, expected))
            return expected, [*contestants, Contestant("plain copy", _NUMPY_VERSION, copy, out.data)]
        return expected, [
            *contestants,
            Contestant("oneDNN", onednn.version(), onednn.reorder(x, out), out.data),
        ]


@dataclass(frozen=True)
class ZeroPad:
    """The same padding, in ever larger tensors."""

    channels: int
    work: int = 56 * 56 * 15 * 4

    @property
    def label(self) -> str:
        return f"1x{self.channels}x56x56 f32 in nChw16c"

    def prepare(self) -> tuple[Array, list[Contestant]]:
        blocked = jd.reorder(_values((1, self.channels, 56, 56), "f32"), "nChw16c")
        lanes = blocked.data[:, -1, :, :, 1:]
        fill = Contestant("numpy", _NUMPY_VERSION, python_loop(partial(lanes.fill, 0)), lanes)
        return np.zeros(lanes.shape), [ours(partial(jd.zero_pad, blocked), lanes), fill]


_PAIRS = [("nchw", "nhwc"), ("nhwc", "nchw"), ("nchw", "nChw16c"), ("nChw16c", "nchw"), ("nhwc", "nChw16c")]
_COUNTED = "The bytes of the logical array count once."

SUITES = [
    Suite(
        "reorder",
        "Reorders",
        f"{_COUNTED} oneDNN is called from a native loop.",
        [
            *(Reorder((4, 100, 28, 28), *pair) for pair in _PAIRS),
            Reorder((4, 100, 28, 28), "nchw", "nhwc", "bf16"),
            Reorder((4, 100, 28, 28), "nchw", "nhwc", "u8"),
            Reorder((1, 3, 224, 224), "nhwc", "nchw"),
            Reorder((1, 3, 224, 224), "nchw", "nhwc"),
        ],
        unit="GB/s",
    ),
    Suite(
        "reorder-large",
        "Reorders far beyond the cache",
        f"{_COUNTED} The copy is `np.copyto`, on one thread.",
        [
            *(Reorder((32, 256, 56, 56), *pair, is_large=True) for pair in _PAIRS),
            Reorder((64, 256, 56, 56), "nchw", "nhwc", "bf16", is_large=True),
            Reorder((160, 200, 28, 28), "nchw", "nhwc", is_large=True),
            Reorder((4096, 8192), "ab", "ba", is_large=True),
            Reorder((5000, 5001), "ab", "ba", is_large=True),
            Reorder((2048, 2048, 3, 3), "oihw", "OIhw16i16o", is_large=True),
        ],
        unit="GB/s",
    ),
    Suite(
        "zero-pad",
        "Clearing padding",
        "Only the padding's bytes count, and they are the same in each row. numpy fills a view of them.",
        [ZeroPad(channels) for channels in (17, 257, 4097)],
        unit="GB/s",
    ),
]
