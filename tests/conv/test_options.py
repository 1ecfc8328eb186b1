"""Types, zero points and epilogues, through each kernel."""

from dataclasses import replace

import numpy as np
import pytest

import jitdnn as jd
from tests.conv.layers import KINDS, TYPE_PAIRS, Layer, algorithm_of, assert_matches, check, values
from tests.levels import on_levels

each_kind = pytest.mark.parametrize("kind", KINDS)
each_order = pytest.mark.parametrize("channels_last", [False, True])

WIDE = Layer(40, 36, (5, 6), (2, 3), padding=1)  # enough for AMX


@pytest.mark.parametrize("types", TYPE_PAIRS, ids=":".join)
def test_every_pairing_on_every_level(isa, emulated, rng, types):
    signed = not (emulated and isa == "amx")  # Bochs reads a tile's signed bytes as unsigned
    for layer in (replace(WIDE, channels_last=False), KINDS["small_groups"]):
        check(*layer.operands(rng, types, signed), isa, **layer.options)


@each_kind
@each_order
@pytest.mark.parametrize("name", ["float64", "float16", "bfloat16", "int8"])
def test_each_kernel_in_each_type(width_isa, rng, kind, channels_last, name):
    layer = replace(KINDS[kind], channels_last=channels_last)
    algorithm = algorithm_of(kind) if "16" in name else "direct"
    check(*layer.operands(rng, (name, name)), width_isa, algorithm=algorithm, **layer.options)


@each_kind
@each_order
def test_scale_bias_and_a_residual(width_isa, rng, kind, channels_last):
    layer = replace(KINDS[kind], channels_last=channels_last)
    x, w = layer.operands(rng)
    plain = jd.conv(x, w, isa="reference", **layer.options)
    scale, bias, residual = values(rng, len(w)), values(rng, len(w)), values(rng, plain.shape)
    by_channel = (slice(None),) if channels_last else (slice(None), None, None)
    expected = np.maximum(plain * scale[by_channel] + bias[by_channel] + residual, 0)
    options = {"scale": scale, "bias": bias, "post_ops": ["add", "relu"], "algorithm": algorithm_of(kind)}
    jd.conv(x, w, out=residual, post_args=[residual], isa=width_isa, **options, **layer.options)
    assert_matches(residual, expected, exactly=kind != "winograd")


@each_kind
def test_a_heavy_chain_into_another_type(width_isa, rng, kind):
    layer = KINDS[kind]
    chain = [("linear", 0.125, 0), "gelu", "mul", ("linear", 4, 100)]
    options = {"post_ops": chain, "post_args": [[[-2.0]]], "dtype": np.uint8, **layer.options}
    check(*layer.operands(rng), width_isa, exactly=False, algorithm=algorithm_of(kind), **options)


@on_levels("avx2", "avx2_vnni", "avx512_vnni")
@each_kind
@pytest.mark.parametrize(("name", "zero_point"), [("uint8", 131), ("int8", -7), ("int8", 300)])
def test_padding_is_real_zero_whatever_the_zero_point(isa, rng, kind, name, zero_point):
    layer = KINDS[kind]
    x, w = layer.operands(rng, (name, "int8"))
    expected = jd.conv(x.astype(float) - zero_point, w.astype(float), isa="reference", **layer.options)
    y = jd.conv(x, w, zero_point=zero_point, isa=isa, **layer.options)
    assert_matches(y, expected.astype(np.int32))


@pytest.mark.parametrize(
    ("isa", "name", "options", "instruction"),
    [
        ("avx512_bf16", "float32", {"fpmath": "bf16"}, "vdpbf16ps"),
        ("avx512_fp16", "float16", {"accumulation": "relaxed"}, "vfmadd231ph"),
        ("avx512_fp16", "float32", {"fpmath": "f16", "accumulation": "relaxed"}, "vfmadd231ph"),
        ("amx", "bfloat16", {}, "tdpbf16ps"),
        ("amx", "float32", {"fpmath": "any"}, "tdpbf16ps"),
        ("amx", "uint8", {}, "tdpbuud"),
    ],
    indirect=["isa"],
)
def test_the_fast_units_convolve(isa, rng, name, options, instruction):
    x, w = WIDE.operands(rng, (name, name))
    assert instruction in jd.plan(jd.conv, x, w, isa=isa, **options, **WIDE.options).asm()
    check(x, w, isa, **options, **WIDE.options)


def test_the_defaults_never_narrow(rng):
    x, w = WIDE.operands(rng, ("float16", "float16"))
    plan = jd.plan(jd.conv, x, w, isa="avx512_fp16", **WIDE.options)
    assert "vfmadd231ph" not in plan.asm()
    assert "relaxed" in plan.explain()


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "winograd"])
@pytest.mark.parametrize(
    ("isa", "name"), [("avx2", "float32"), ("avx512_bf16", "bfloat16"), ("amx", "bfloat16")], indirect=["isa"]
)
def test_a_nan_reaches_only_the_outputs_that_read_it(isa, rng, kind, name):
    layer = KINDS[kind]
    x, w = layer.operands(rng, (name, name))
    x[0, 2, 4, 0] = np.nan
    spoilt = np.isnan(check(x, w, isa, **layer.options))
    assert spoilt.any()
    assert not spoilt.all()
