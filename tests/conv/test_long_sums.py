"""Equal terms all round the same way, so they show a sum's drift at its worst."""

import numpy as np
import pytest

import jitdnn as jd
from tests.conv.layers import Layer, check, dtype_of

DRIFT = 1.2e-4

LONG = {
    "taps": ("direct", Layer(1, 17, (300_002,), (300_000,))),
    "square_filter": ("direct", Layer(1, 17, (500, 502), (500, 500))),
    "one_output_channel": ("direct", Layer(1, 1, (1000, 1001), (1000, 1000))),
    "joined_taps": ("direct", Layer(15, 17, (4001,), (4000,))),
    "channels": ("direct", Layer(100_000, 3, (2, 3), (2, 2))),
    "channels_first": ("direct", Layer(30_000, 17, (3, 4), (3, 3), channels_last=False)),
    "pointwise": ("matmul", Layer(300_000, 17, (2, 3), (1, 1))),
    "depthwise": ("depthwise", Layer(1, 1, (128, 130), (128, 128), groups=5)),
    "depthwise_beyond_its_tables": ("direct", Layer(1, 1, (200_001,), (200_000,), groups=3)),
    "planar": ("planar", Layer(2, 1, (200_040,), (200_000,), channels_last=False)),
    "small_groups": ("groups_of_8", Layer(8, 8, (120, 121), (120, 120), groups=2)),
    "winograd": ("winograd", Layer(20_000, 3, (4, 4), (3, 3))),
    "winograd_large_tiles": ("winograd", Layer(8000, 3, (10, 10), (3, 3))),
}


def equal_terms(layer, name):
    x, w = layer.operands(np.random.default_rng(0))
    return np.full(x.shape, 0.7, dtype_of(name)), np.ones(w.shape, dtype_of(name))


def options_of(kernel, layer):
    return layer.options | {"algorithm": "winograd" if kernel == "winograd" else "direct"}


def assert_no_drift(y, x, w):
    np.testing.assert_allclose(y, float(x.flat[0]) * w[0].size, rtol=DRIFT)


@pytest.mark.parametrize("case", LONG)
def test_a_long_sum_does_not_drift(width_isa, emulated, case):
    if emulated:
        pytest.skip("too slow on Bochs")
    kernel, layer = LONG[case]
    x, w = equal_terms(layer, "float32")
    options = options_of(kernel, layer) | {"isa": width_isa}
    assert kernel in jd.plan(jd.conv, x, w, **options).impl
    assert_no_drift(jd.conv(x, w, **options), x, w)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_no_unit_drifts(isa, name):
    layer = Layer(64, 17, (4097,), (4096,))
    x, w = equal_terms(layer, name)
    assert_no_drift(jd.conv(x, w, isa=isa, dtype=np.float32, **layer.options), x, w)


CHUNKED = {
    "direct": Layer(1001, 19, (3, 5), (3, 3), padding=1, batch=2),
    "first_layer": Layer(3, 17, (70, 75), (66, 67), padding=2, stride=(3, 2), channels_last=False),
    "depthwise": Layer(1, 1, (93, 95), (92, 93), groups=19, padding=1),
    "winograd": Layer(8201, 19, (3, 7), (3, 3), padding=1),
}


@pytest.mark.parametrize("kernel", CHUNKED)
def test_every_chunk_counts_once(width_isa, rng, kernel):
    layer = CHUNKED[kernel]
    x, w = layer.operands(rng)
    bias = np.arange(len(w), dtype=np.float32)
    check(x, w, width_isa, bias=bias, **options_of(kernel, layer))


@pytest.mark.parametrize(
    ("isa", "name", "options", "instruction"),
    [
        ("avx512_bf16", "bfloat16", {}, "vdpbf16ps"),
        ("avx512_fp16", "float16", {"accumulation": "relaxed"}, "vfmadd231ph"),
        ("amx", "bfloat16", {}, "tdpbf16ps"),
    ],
    indirect=["isa"],
)
def test_every_chunk_counts_once_in_the_fast_units(isa, rng, name, options, instruction):
    layer = CHUNKED["direct"]
    x, w = layer.operands(rng, (name, name))
    options = options | layer.options | {"dtype": np.float32}
    assert instruction in jd.plan(jd.conv, x, w, isa=isa, algorithm="direct", **options).asm()
    check(x, w, isa, **options)


@pytest.mark.parametrize("kernel", CHUNKED)
def test_threads_change_no_bit_of_a_long_sum(rng, kernel):
    layer = CHUNKED[kernel]
    x, w = (rng.standard_normal(operand.shape, np.float32) for operand in layer.operands(rng))
    one, several = (jd.conv(x, w, threads=count, **options_of(kernel, layer)) for count in (1, 3))
    np.testing.assert_array_equal(one, several)


@pytest.mark.parametrize("kernel", ["direct", "depthwise"])
def test_an_infinity_survives_a_long_sum(width_isa, kernel):
    layer = CHUNKED[kernel]
    x, w = equal_terms(layer, "float32")
    x[0, 1, 1] = np.inf
    assert np.isposinf(jd.conv(x, w, isa=width_isa, **options_of(kernel, layer))[0, 0, 0]).all()
