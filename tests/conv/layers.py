"""Layers of any geometry, with operands on which direct sums are exact, and their comparison."""

from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

import jitdnn as jd
from tests.memory import poisoned

FLOATS = ["float32", "float64", "float16", "bfloat16"]
TYPE_PAIRS = [
    *((name, name) for name in FLOATS),
    ("float16", "float32"),
    ("float32", "bfloat16"),
    ("bfloat16", "float64"),
    *((x, w) for x in ("uint8", "int8") for w in ("int8", "uint8")),
]
WINOGRAD_ERROR = 2e-5


def dtype_of(name):
    return np.dtype(jd.bfloat16 if name == "bfloat16" else name)


def values(rng, shape, name="float32", signed=True):
    """Small whole numbers in a float type; any value of a byte, or 0 to 127 unless `signed`."""
    dtype = dtype_of(name)
    if dtype.kind not in "iu":
        return rng.integers(-3, 4, shape).astype(dtype)
    low, high = (-128 * (dtype.kind == "i"), 128 + 128 * (dtype.kind == "u")) if signed else (0, 128)
    return rng.integers(low, high, shape).astype(dtype)


@dataclass(frozen=True)
class Layer:
    inputs: int  # channels of one group
    outputs: int
    size: tuple
    taps: tuple
    groups: int = 1
    batch: int = 1
    stride: object = 1
    padding: object = 0
    dilation: object = 1
    channels_last: bool = True

    @property
    def options(self):
        names = "stride", "padding", "dilation", "groups", "channels_last"
        return {name: getattr(self, name) for name in names}

    def operands(self, rng, types=("float32", "float32"), signed=True):
        channels = self.groups * self.inputs
        image = (*self.size, channels) if self.channels_last else (channels, *self.size)
        filters = self.groups * self.outputs, self.inputs, *self.taps
        return values(rng, (self.batch, *image), types[0], signed), values(rng, filters, types[1], signed)


# One for each kernel, with a tail of channels and ragged tiles.
KINDS = {
    "direct": Layer(19, 21, (7, 9), (3, 2), padding=1, stride=(1, 2)),
    "first_layer": Layer(3, 18, (11, 10), (5, 5), padding=2, stride=2),
    "pointwise": Layer(33, 17, (5, 7), (1, 1), batch=2),
    "wide_groups": Layer(17, 18, (4, 5), (2, 3), groups=2, padding=1),
    "winograd": Layer(18, 21, (9, 11), (3, 3), padding=1),
    "depthwise": Layer(1, 1, (7, 11), (3, 3), groups=21, padding=1),
    "planar": Layer(1, 1, (3, 150), (2, 7), padding=1),
    "scaling": Layer(1, 1, (5, 7), (1, 1), groups=21, stride=(2, 1)),
    "multiplier": Layer(1, 3, (6, 7), (3, 3), groups=7, padding=1, stride=2),
    "small_groups": Layer(4, 4, (5, 11), (3, 3), groups=5, padding=1),
}


def algorithm_of(kind):
    return "winograd" if kind == "winograd" else "direct"


def assert_matches(result, expected, exactly=True):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    got, wanted = result.astype(np.float64), expected.astype(np.float64)
    if exactly:
        np.testing.assert_array_equal(got, wanted)
        return
    last_place = 1 if result.dtype.kind in "iu" else 0
    rounding = {"float16": 2.0**-10, "bfloat16": 2.0**-7}.get(result.dtype.name, 0)
    noise = WINOGRAD_ERROR * np.abs(wanted).max(initial=1)
    np.testing.assert_allclose(got, wanted, rtol=rounding, atol=noise + last_place, equal_nan=False)


def check(x, w, isa, *, exactly=True, place=lambda array: array, algorithm="direct", **options):
    """Runs into a poisoned `out`, which `place` may move, and compares with the reference."""
    expected = jd.conv(x, w, isa="reference", **options)
    out = place(poisoned(expected.shape, expected.dtype))
    assert jd.conv(x, w, out=out, isa=isa, algorithm=algorithm, **options) is out
    assert_matches(out, expected, exactly and algorithm == "direct")
    return out


@st.composite
def layers(draw, inputs, outputs, groups, rank=None, taps=None, longest=12):
    """Any stride, dilation and padding. With `taps`, the filter is that wide, with no stride or dilation."""
    axes = []
    for _ in range(rank or draw(st.integers(1, 3))):
        width, stride, dilation = (taps, 1, 1) if taps else (draw(st.integers(1, n)) for n in (5, 3, 3))
        pair = draw(st.integers(0, 4)), draw(st.integers(0, 4))
        least = max(1, (width - 1) * dilation + 1 - sum(pair))
        axes.append(
            (least + draw(st.integers(0, longest // (1 + len(axes) // 2))), width, stride, pair, dilation)
        )
    size, widths, stride, padding, dilation = zip(*reversed(axes), strict=True)
    channels = draw(inputs), draw(outputs)
    batch, channels_last = draw(st.integers(1, 3)), draw(st.booleans())
    return Layer(*channels, size, widths, draw(groups), batch, stride, padding, dilation, channels_last)
