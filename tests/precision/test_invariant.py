"""`Matmul(invariant=True)`: a row's bits do not depend on its company."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import jitdnn as jd
from tests.levels import on_levels
from tests.matmul.products import LAYOUTS
from tests.precision.pairings import types_of

HEIGHTS = 1, 3, 7, 13, 40, 100  # one from each kind of size class


def noise(rng, shape, dtype=np.float32):
    if np.dtype(dtype).kind in "iu":
        return rng.integers(0, 100, shape).astype(dtype)
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def differing(layer, x, heights=HEIGHTS):
    """The heights at which the last rows alone get other bits than among all."""
    whole = layer(x)
    return [m for m in heights if layer(x[-m:]).tobytes() != whole[-m:].tobytes()]


@pytest.mark.parametrize(
    ("pairing", "k", "n"),
    [
        ("f32:f32", 2100, 200),
        ("f32:f32", 9001, 3),
        ("f64:f32", 1100, 33),
        ("f32:bf16", 1500, 130),
        ("f16:f16", 1301, 70),
        ("c64:c64", 1100, 40),
        ("s32:f32", 700, 9),
        ("u8:s8", 5000, 20),
    ],
)
def test_any_number_of_rows(width_isa, small_caches, rng, pairing, k, n):
    a_type, b_type = types_of(pairing)
    x, w = noise(rng, (130, k), a_type), noise(rng, (k, n), b_type)
    options = {
        "isa": width_isa,
        "scale": 0.01,
        "dtype": None if "64" in pairing or "s32" in pairing else "f4",
    }
    layer = jd.Matmul(b=w, invariant=True, **options)
    assert not differing(layer, x)
    expected = jd.matmul(x, w, **options | {"isa": "reference"})
    assert abs(layer(x) - expected).max() < 1e-5 * abs(expected).max()


def test_the_default_does_depend_on_them(small_caches, rng):
    """So the test above can fail."""
    assert differing(jd.Matmul(b=noise(rng, (2100, 200))), noise(rng, (130, 2100)))


@on_levels("avx512_bf16", "avx512_fp16", "amx")
def test_the_narrow_units(isa, rng):
    """By default, one row of so small a product would not take AMX."""
    narrow = np.float16 if isa == "avx512_fp16" else jd.bfloat16
    w = noise(rng, (133, 20), narrow)
    layer = jd.Matmul(b=w, invariant=True, dtype=np.float32, accumulation="relaxed", isa=isa)
    assert not differing(layer, noise(rng, (35, 133), narrow), [1, 7])


def test_any_strides_batch_and_threads(small_caches, rng):
    x, w, bias = noise(rng, (120, 700)), noise(rng, (700, 150)), noise(rng, 150)
    extra = noise(rng, (120, 150))
    options = {"b": w, "bias": bias, "post_ops": ["gelu", "add"], "invariant": True}
    layer = jd.Matmul(**options, threads=1)
    whole = layer(x, post_args=[extra])
    for name in ("transposed", "every other"):
        for m in (2, 120):
            own, added, out = (LAYOUTS[name](each[:m]) for each in (x, extra, 0 * extra))
            np.testing.assert_array_equal(layer(own, post_args=[added], out=out), whole[:m])
    np.testing.assert_array_equal(layer(x[5], post_args=[extra[5]]), whole[5])
    stacked, added, expected = (each.reshape(6, 20, -1)[:, :3] for each in (x, extra, whole))
    np.testing.assert_array_equal(layer(stacked, post_args=[added]), expected)
    np.testing.assert_array_equal(jd.Matmul(**options, threads=3)(x, post_args=[extra]), whole)
    traced = jd.jit(lambda x, extra: layer(x, post_args=[extra]), fpmath="any")
    np.testing.assert_array_equal(traced(x[:9], extra[:9]), whole[:9])


@pytest.mark.parametrize("fpmath", ["strict", "int8"])
@pytest.mark.parametrize("kind", ["symmetric", "zero points", "minimums"])
def test_quantized_weights(width_isa, small_caches, rng, kind, fpmath):
    if kind == "minimums":
        blocks = rng.integers(0, 256, (40, 19, 20), np.uint8)
        blocks[..., :4] = noise(rng, (40, 19, 2), np.float16).view(np.uint8)
        tensor = SimpleNamespace(tensor_type=SimpleNamespace(name="Q4_1"), data=blocks.reshape(40, -1))
        q = jd.Quantized.from_gguf(tensor)
    else:
        sides = {"bits": 4} if kind == "symmetric" else {"bits": 8, "group": 200, "symmetric": False}
        q = jd.quantize(noise(rng, (600, 40)), **sides)
    x = noise(rng, (21, q.shape[0]))
    layer = jd.Matmul(b=q, invariant=True, fpmath=fpmath, bias=1.5, isa=width_isa)
    assert not differing(layer, x, [1, 7])
    expected = x.astype(float) @ np.asarray(q) + 1.5
    assert abs(layer(x) - expected).max() < (1e-5 if fpmath == "strict" else 2e-2) * abs(expected).max()


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_the_reference(rng, dtype):
    x, w = noise(rng, (2, 50, 300), dtype), noise(rng, (300, 20), dtype)
    layer = jd.Matmul(b=w, invariant=True, isa="reference")
    assert not differing(layer, x[0], [1, 7])
    np.testing.assert_allclose(layer(x), x @ w, atol=1e-11)
    np.testing.assert_allclose(
        jd.Matmul(b=w[:, 0], invariant=True, isa="reference")(x[0, 0]), x[0, 0] @ w[:, 0]
    )


def test_a_list_and_a_pickle(rng):
    layer = pickle.loads(pickle.dumps(jd.Matmul(b=noise(rng, (900, 3)).tolist(), invariant=True)))
    x = noise(rng, (110, 900))
    assert not differing(layer, x, [1, 13])
    assert "invariant" in jd.plan(layer, x).explain()


def test_what_it_cannot_promise_is_refused():
    sparse, dense = jd.CSR([1.0], [0], [0, 1], (1, 1)), np.ones((1, 1))
    for operands in ({}, {"a": dense}, {"b": sparse}, {"a": sparse, "b": dense}):
        with pytest.raises(ValueError, match="invariant=True needs"):
            jd.Matmul(**operands, invariant=True)
    with pytest.raises(ValueError, match="invariant=True needs"):
        jd.Matmul(b=dense, invariant=True)(sparse)
    with pytest.raises(ValueError, match="invariant must be True or False"):
        jd.Matmul(b=dense, invariant="yes")


@on_levels("amx")
def test_quantized_weights_on_tile_registers(isa, rng):
    """Bochs misreads negative bytes there."""
    layer = jd.Matmul(b=jd.quantize(noise(rng, (128, 40)), group=64), invariant=True, fpmath="int8", isa=isa)
    x = abs(noise(rng, (35, 128)))
    assert "tdpb" in jd.plan(layer, x).asm()
    assert not differing(layer, x, [1, 7])
