"""Every kernel on every shape of problem. Each operand touches an inaccessible page."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitdnn as jd
from tests.conv.layers import KINDS, Layer, algorithm_of, check, layers
from tests.levels import NATIVE, on_levels
from tests.memory import ENDS, guarded

CHANNELS = st.sampled_from([1, 2, 3, 4, 7, 8, 16, 17, 33, 70])
ANY_END = st.sampled_from(ENDS)


def check_guarded(layer, isa, end, types=("float32", "float32"), signed=True, **options):
    x, w = (guarded(array, end) for array in layer.operands(np.random.default_rng(0), types, signed))
    check(x, w, isa, place=lambda out: guarded(out, end), **layer.options, **options)


def by_definition(x, w, stride, padding, dilation, groups, channels_last):
    """One output at a time, sharing nothing with the reference."""
    x = np.pad(np.moveaxis(x, -1, 1) if channels_last else x, [(0, 0), (0, 0), *padding])
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(w.shape[2:], dilation, strict=True)]
    sides = [(n - span) // step + 1 for n, span, step in zip(x.shape[2:], spans, stride, strict=True)]
    y = np.empty((len(x), len(w), *sides), x.dtype)
    for image, output, *pixel in itertools.product(*map(range, y.shape)):
        first = output // (len(w) // groups) * w.shape[1]
        window = (
            slice(p * s, p * s + n, d) for p, s, n, d in zip(pixel, stride, spans, dilation, strict=True)
        )
        y[(image, output, *pixel)] = np.sum(x[(image, slice(first, first + w.shape[1]), *window)] * w[output])
    return np.moveaxis(y, 1, -1) if channels_last else y


@settings(max_examples=30)
@given(layers(st.integers(1, 3), st.integers(1, 2), st.integers(1, 2), longest=4))
def test_the_reference_follows_the_definition(layer):
    x, w = layer.operands(np.random.default_rng(0))
    expected = by_definition(x, w, **layer.options)
    np.testing.assert_array_equal(jd.conv(x, w, isa="reference", **layer.options), expected)


@settings(max_examples=60)
@given(layers(CHANNELS, CHANNELS, st.integers(1, 2)), ANY_END)
def test_direct(width_isa, layer, end):
    check_guarded(layer, width_isa, end)


@settings(max_examples=30)
@given(layers(*[st.integers(1, 3)] * 3, longest=4), st.integers(16, 300), st.integers(9, 40), ANY_END)
def test_few_channels_and_long_rows(width_isa, layer, more, taps, end):
    size = (*layer.size[:-1], more + taps * layer.dilation[-1])
    layer = replace(layer, size=size, taps=(*layer.taps[:-1], taps), stride=(*layer.stride[:-1], 1))
    check_guarded(layer, width_isa, end, ("float32", "float16" if more % 2 else "float32"))


@pytest.mark.parametrize(("kind", "words"), [("planar", "a pixel to each lane"), ("scaling", "scales each")])
def test_a_kind_gets_its_kernel(kind, words, rng):
    layer = replace(KINDS[kind], channels_last=False)
    plan = jd.plan(jd.conv, *layer.operands(rng), isa="avx2", **layer.options)
    assert words in plan.explain().split("passed over")[0]


@settings(max_examples=40)
@given(layers(st.integers(1, 8), st.integers(1, 8), st.integers(2, 40)), ANY_END)
def test_depthwise_and_small_groups(width_isa, layer, end):
    check_guarded(layer, width_isa, end)


@settings(max_examples=30)
@given(layers(CHANNELS, CHANNELS, st.integers(1, 2), rank=2, taps=3, longest=30), ANY_END)
def test_winograd(width_isa, layer, end):
    check_guarded(layer, width_isa, end, algorithm="winograd")


@settings(max_examples=20)
@given(layers(CHANNELS, CHANNELS, st.integers(1, 2), taps=1), st.integers(1, 2), ANY_END)
def test_pointwise(width_isa, layer, stride, end):
    check_guarded(replace(layer, padding=0, stride=stride), width_isa, end)


@pytest.mark.parametrize(
    ("isa", "types", "options"),
    [
        ("avx2", ("uint8", "int8"), {"zero_point": 3}),
        ("avx512_vnni", ("int8", "int8"), {}),
        ("avx512_bf16", ("bfloat16", "bfloat16"), {}),
        ("avx512_fp16", ("float16", "float16"), {"accumulation": "relaxed"}),
        ("amx", ("bfloat16", "bfloat16"), {}),
        ("amx", ("uint8", "int8"), {"zero_point": 3}),
    ],
    indirect=["isa"],
)
@settings(max_examples=12)
@given(layer=layers(CHANNELS, st.sampled_from([5, 16, 40]), st.just(1), rank=2, longest=6), end=ANY_END)
def test_units_that_take_several_channels_to_a_lane(isa, types, options, layer, end):
    check_guarded(layer, isa, end, types, signed=isa in NATIVE or isa != "amx", **options)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("channels_last", [False, True])
def test_any_strides(width_isa, rng, kind, channels_last):
    layer = replace(KINDS[kind], channels_last=channels_last)
    x, w = layer.operands(rng)

    def spread(array):
        return np.repeat(array, 2, -1)[..., ::2]

    def backwards(array):
        return np.flip(np.flip(array).copy())

    for view in (spread, backwards, np.asfortranarray):
        check(view(x), view(w), width_isa, place=view, algorithm=algorithm_of(kind), **layer.options)
    same_rows = np.broadcast_to(x[:, :, :1], x.shape)
    check(same_rows, w, width_isa, algorithm=algorithm_of(kind), **layer.options)


BLOCKED = {
    "many_pixels": Layer(20, 20, (70, 90), (3, 2), padding=1),
    "many_inputs": Layer(1100, 20, (4, 5), (2, 3), padding=1),
    "many_outputs": Layer(5, 1100, (4, 5), (2, 2), padding=1),
    "many_images": Layer(20, 20, (2, 2), (2, 2), batch=300),
    "many_groups": Layer(1, 1, (30, 41), (3, 3), groups=300, padding=1),
    "long_filter": Layer(32, 1, (192, 1, 1), (192, 1, 1)),
    "wide_filter": Layer(1, 1, (40, 40), (31, 31), groups=5, padding=15),
    "mostly_padding": Layer(16, 16, (1,), (3,), padding=[(100, 1)]),
    "far_apart": Layer(9, 17, (300, 300), (2, 2), stride=100, dilation=50, padding=20),
}


@pytest.mark.parametrize("name", BLOCKED)
@pytest.mark.parametrize("channels_last", [False, True])
def test_problems_that_are_cut_into_blocks(width_isa, small_caches, name, channels_last):
    check_guarded(replace(BLOCKED[name], channels_last=channels_last), width_isa, "end")


@pytest.mark.parametrize("channels_last", [False, True])
def test_winograd_in_blocks(width_isa, small_caches, channels_last):
    for layer in (Layer(20, 17, (50, 61), (3, 3), batch=2), Layer(17, 1100, (9, 9), (3, 3))):
        check_guarded(replace(layer, channels_last=channels_last), width_isa, "end", algorithm="winograd")


@on_levels("avx2", "avx512", "reference")
@pytest.mark.parametrize(
    ("x", "w", "shape"),
    [
        ((0, 3, 5, 5), (4, 3, 3, 3), (0, 4, 5, 5)),
        ((2, 3, 5, 5), (0, 3, 3, 3), (2, 0, 5, 5)),
        ((2, 0, 5, 5), (4, 0, 3, 3), (2, 4, 5, 5)),
        ((2, 3, 0, 5), (4, 3, 1, 3), (2, 4, 2, 5)),
    ],
)
def test_empty_axes(isa, x, w, shape):
    y = jd.conv(np.ones(x, np.float32), np.ones(w, np.float32), padding=1, bias=2, isa=isa)
    np.testing.assert_array_equal(y, np.full(shape, 2, np.float32), strict=True)


@pytest.mark.parametrize(
    ("padding", "stride", "expected"),
    [
        ("valid", 1, [10, 14]),
        ("same", 1, [6, 10, 14, 12, 9]),
        ("SAME", 2, [6, 14, 9]),
        (1, 2, [6, 14]),
        ((2, 0), 1, [3, 6, 10, 14]),
        ([(0, 1)], 1, [10, 14, 12]),
    ],
)
def test_ways_to_write_padding(padding, stride, expected):
    y = jd.conv([[[1, 2, 3, 4, 5]]], [[[1, 1, 1, 1]]], padding=padding, stride=stride)
    assert y.tolist() == [[expected]]


@pytest.mark.parametrize("step", [10_000, 2**31 - 1])
@pytest.mark.parametrize("channels", [2, 70])
def test_a_stride_far_beyond_the_image(isa, step, channels):
    x, w = np.ones((1, channels, 4, 4), np.float32), np.ones((3, channels, 3, 3), np.float32)
    y = jd.conv(x, w, stride=step, padding=step, isa=isa)
    assert y.tolist() == [[[[0, 0, 0], [0, 9 * channels, 0], [0, 0, 0]]] * 3]
