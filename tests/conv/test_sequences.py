"""1-D convolutions, whose kernels serve every length."""

from dataclasses import replace

import numpy as np
import pytest

import jitdnn as jd
from tests.conv.layers import Layer, assert_matches, values
from tests.levels import on_levels
from tests.memory import guarded

SEQUENCES = {
    "in_place": Layer(32, 40, (0,), (7,), padding=36, dilation=12),
    "staged": Layer(19, 70, (0,), (3,), padding=((2, 0),), stride=2, groups=2),
    "first_layer": Layer(3, 18, (0,), (5,), padding=2),
    "unpadded": Layer(16, 16, (0,), (2,)),
    "in_chunks": Layer(1500, 64, (0,), (3,), padding=1),
    "depthwise": Layer(1, 1, (0,), (3,), groups=37, padding=9, dilation=9),
    "one_channel": Layer(1, 1, (0,), (9,), padding=4),
}


def check(layer, lengths, isa, rng, types=("float32", "float32"), **options):
    _, w = layer.operands(rng, types, signed=False)
    prepared, kernels = jd.Conv(w, isa=isa, post_ops=["add"], **layer.options, **options), set()
    for length in lengths:
        x, _ = replace(layer, size=(length,)).operands(rng, types, signed=False)
        wanted = jd.conv(x, w, isa="reference", **layer.options, **options)
        out = guarded(values(rng, wanted.shape, wanted.dtype.name))
        wanted = jd.conv(x, w, isa="reference", post_ops=["add"], post_args=[out], **layer.options, **options)
        assert_matches(
            prepared(guarded(x, "start" if length % 2 else "end"), post_args=[out], out=out), wanted
        )
        kernels.add(jd.plan(prepared, x, post_args=[out]).code)
    return kernels


@pytest.mark.parametrize("kind", SEQUENCES)
def test_one_kernel_serves_every_length(width_isa, kind, rng):
    lengths = [4, 5, 23, 200, 449] + [5003] * (kind != "in_chunks")
    assert len(check(SEQUENCES[kind], lengths, width_isa, rng)) == 1
    assert len(check(replace(SEQUENCES[kind], batch=3), [70, 901], width_isa, rng, threads=5)) == 1


@on_levels("avx512_vnni", "amx")
@pytest.mark.parametrize("kind", ["in_place", "first_layer", "depthwise"])
def test_narrow_types(isa, kind, rng):
    assert len(check(SEQUENCES[kind], [5, 70], isa, rng, ("uint8", "int8"), zero_point=3)) == 1
    assert len(check(SEQUENCES[kind], [5, 70], isa, rng, ("bfloat16", "bfloat16"), dtype="f4")) == 1


def test_the_tasks_do_not_grow_with_the_length():
    layer = jd.Conv(np.ones((32, 32, 3), "f"), padding=1, channels_last=True, threads=1)
    [launch] = jd.plan(layer, np.empty((1, 1_000_000, 32), "f"))._launches
    assert len(launch.shares[0]) <= 4


def test_a_transposed_one_has_no_kernel_for_a_new_length(rng):
    w = values(rng, (32, 16, 16))
    layer, kernels = jd.ConvTranspose(w, stride=8, padding=4, channels_last=True), set()
    for length in (3, 10, 333):
        x = values(rng, (1, length, 32))
        assert_matches(
            layer(x), jd.conv_transpose(x, w, stride=8, padding=4, channels_last=True, isa="reference")
        )
        kernels.add(jd.plan(layer, x).code)
    assert len(kernels) == 1
