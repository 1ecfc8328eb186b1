"""softmax and layer_norm, against their formulas in float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitdnn as jd
from tests.layout.formula import any_view, shapes
from tests.levels import on_levels
from tests.memory import ENDS, guarded, poisoned

ROUNDING = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
FLOATS = st.sampled_from([np.float32, np.float16, jd.bfloat16, np.float64])

every_width = on_levels("avx2", "avx512", "reference")


def assert_close(result, expected, floor):
    """One rounding, and 32 epsilons of the lanes for values of at least `floor`."""
    noise = 32 * ROUNDING["float64" if result.dtype == np.float64 else "float32"]
    absolute = max(noise * floor, 2.0**-24 * (result.dtype == np.float16))
    np.testing.assert_allclose(result.astype(float), expected, ROUNDING[result.dtype.name] + noise, absolute)


def softmax(x, axis=-1):
    powers = np.exp(x.astype(float) - x.astype(float).max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def normalised(x, rank=1, eps=1e-5):
    wide, axes = x.astype(np.longdouble), tuple(range(-rank, 0))
    deviations = wide - wide.mean(axes, keepdims=True)
    return (deviations / np.sqrt(wide.var(axes, keepdims=True) + eps)).astype(float)


def operands(data, shape, dtype):
    end = data.draw(st.sampled_from(ENDS))
    x = (3 * np.random.default_rng(0).standard_normal(shape)).astype(dtype)
    return (guarded(any_view(data, array), end) for array in (x, poisoned(shape, dtype)))


@every_width
@settings(max_examples=80)
@given(st.data(), shapes(), FLOATS)
def test_softmax(isa, data, shape, dtype):
    (x, out), axis = operands(data, shape, dtype), data.draw(st.integers(-len(shape), len(shape) - 1))
    assert jd.softmax(x, axis, out=out, isa=isa) is out
    assert_close(out, softmax(x, axis), floor=0)


@every_width
@settings(max_examples=80)
@given(st.data(), shapes(), FLOATS, st.booleans(), st.booleans())
def test_layer_norm(isa, data, shape, dtype, has_weight, has_bias):
    (x, out), rank = operands(data, shape, dtype), data.draw(st.integers(1, len(shape))) if has_weight else 1
    weight, bias = map(guarded, np.random.default_rng(1).uniform(-1, 1, (2, *shape[-rank:])).astype(dtype))
    jd.layer_norm(x, weight if has_weight else None, bias if has_bias else None, out=out, isa=isa)
    expected = normalised(x.astype(float), rank) * (weight.astype(float) if has_weight else 1)
    assert_close(out, expected + has_bias * bias.astype(float), floor=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, jd.bfloat16])
def test_every_level_in_place(isa, rng, dtype):
    x = rng.standard_normal((5, 37)).astype(dtype)
    for function, expected in ((jd.softmax, softmax(x)), (jd.layer_norm, normalised(x.astype(float)))):
        assert_close(function(y := x.copy(), out=y, isa=isa), expected, floor=1)


@every_width
@pytest.mark.parametrize("order", "CF")
def test_rows_longer_than_the_cache(isa, small_caches, rng, order):
    """With few distinct values, the roundings of a plain sum would all go the same way."""
    x = np.asarray(rng.choice(np.float32([0.1, 0.7, -2.3]), (3, 100_003)), order=order)
    assert_close(jd.softmax(x, isa=isa), softmax(x), floor=0)
    assert_close(jd.layer_norm(x, isa=isa), normalised(x), floor=1)


@every_width
@pytest.mark.parametrize("order", "CF")
def test_softmax_at_the_edges(isa, order):
    inf, nan = np.inf, np.nan
    rows = [
        [3e38, 3e38, -3e38],
        [-1e4, -1e4, -inf],
        [-inf, -inf, -inf],
        [0, inf, 0],
        [nan, 0, 0],
        [0, 0, nan],
    ]
    y = jd.softmax(np.array(rows, np.float32, order=order), isa=isa)
    np.testing.assert_array_equal(y, [[0.5, 0.5, 0]] * 2 + [[nan] * 3] * 4)


@every_width
@pytest.mark.parametrize("order", "CF")
def test_layer_norm_of_large_values(isa, rng, order):
    noise = rng.uniform(-1, 1, 100)
    rows = [3e38 * noise, 1e6 + noise, 1e-30 * noise, np.full(100, 3e38), np.full(100, 0.1)]
    x = np.array([*rows, [np.inf, *noise[1:]], [*noise[1:], np.nan]], np.float32, order=order)
    y = jd.layer_norm(x, isa=isa)
    assert_close(y[:5], normalised(x[:5]), floor=1)
    assert np.isnan(y[5:]).all()
    assert jd.layer_norm(np.array([6e4, -6e4], np.float16), isa=isa).tolist() == [1, -1]


@every_width
def test_empty_axes_scalars_and_lists(isa):
    for shape in ((0, 3), (3, 0)):
        assert (
            jd.softmax(np.ones(shape), isa=isa).shape == jd.layer_norm(np.ones(shape), isa=isa).shape == shape
        )
    assert jd.softmax(5.0, isa=isa).tolist() == 1
    assert jd.layer_norm([1, 3], [2, 2], [1, 1], eps=0, dtype=np.int8, isa=isa).tolist() == [-1, 3]


def test_threads_change_no_bit(rng):
    x = rng.standard_normal((300, 301), np.float32)
    for call in (jd.softmax, jd.layer_norm):
        for array in (x, x.T):
            assert call(array, threads=1).tobytes() == call(array, threads=3).tobytes()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: jd.softmax(x, 2), "axis"),
        (lambda x: jd.softmax(x, None), "axis"),
        (lambda x: jd.softmax(x, out=x[0]), "out has shape"),
        (lambda x: jd.layer_norm(x, np.ones(2)), "weight has shape"),
        (lambda x: jd.layer_norm(x, np.ones((1, 2, 3))), "weight has shape"),
        (lambda x: jd.layer_norm(x, x, np.ones(3)), "bias has shape"),
        (lambda x: jd.layer_norm(x, eps=-1), "eps"),
        (lambda x: jd.layer_norm(x, eps=np.nan), "eps"),
        (lambda x: jd.layer_norm(x[0, 0]), "one dimension"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((2, 3), np.float32))


def test_integers_are_refused():
    with pytest.raises(TypeError, match="cast it"):
        jd.softmax(np.ones(3, np.int8))
