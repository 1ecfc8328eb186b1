"""The post-ops: their documented error bounds, their edges, and that fusing them changes nothing."""

import math
import re
from functools import cache

import numpy as np
import pytest
from scipy.special import erfc

import jitdnn as jd
from tests.elementwise.exact import BF16, F16, F32, F64, LEVELS, assert_same_bits, ulps, wide
from tests.levels import on_levels
from tests.tools import CHECKOUT

ONE = np.longdouble(1)
PI = np.arctan(ONE) * 4


def sigmoid(x):
    return np.where(x > 0, 1, np.exp(-abs(x))) / (1 + np.exp(-abs(x)))


def normal_distribution(x):
    """scipy's erfc is not accurate enough in float64, and libm's has to be told what its argument lost."""
    t = -x / np.sqrt(2 * ONE)
    near = t.astype(np.float64)
    return (np.array(list(map(math.erfc, near))) - (t - near) * 2 / np.sqrt(PI) * np.exp(-t * t)) / 2


TRUTH = {  # in long double
    "gelu": lambda x: x * normal_distribution(x),
    "gelu_tanh": lambda x: x * sigmoid(np.sqrt(8 / PI) * (x + np.longdouble("0.044715") * x**3)),
    "silu": lambda x: x * sigmoid(x),
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "exp": np.exp,
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
}
CURVES = list(TRUTH)
EVERY_OP = [*CURVES, "relu", ("leaky_relu", 0.1), ("clip", -1.5, 2), ("linear", 3, 0.1)]
FLUSH_BELOW = 1e-35  # where float32's gelus may give zero


@cache
def documented():
    """The docs' table: for each function, ulps above and below zero in float32, then in float64."""
    text = (CHECKOUT / "docs/elementwise.md").read_text()
    rows = re.findall(r'^\| `"(\w+)"` ((?:\| [\d.]+ ){4})\|$', text, re.MULTILINE)
    return {name: [float(bound) for bound in bounds.split("|")[1:]] for name, bounds in rows}


@cache
def samples(name, form, count=8000):
    rng = np.random.default_rng(0)
    spread = [rng.uniform(-reach, reach, count) for reach in (0.5, 2, 6, 14, 40, 110, 750)]
    x = np.concatenate([np.concatenate(spread).astype(form.scalar), form.random(rng, count)])
    x = x[np.isfinite(x)]
    with np.errstate(all="ignore"):
        return x, TRUTH[name](x.astype(np.longdouble))


def errors(name, form, x, truth, isa):
    got = jd.eltwise(x, [name], isa=isa)
    flushed = (got == 0) & (abs(truth) < FLUSH_BELOW) & (x < -9) & (form is F32 and "gelu" in name)
    return np.where(flushed, 0, ulps(got, truth, form))


@pytest.mark.parametrize("name", CURVES)
@pytest.mark.parametrize("form", [F32, F64], ids=str)
def test_the_documented_bounds_hold(width_isa, name, form):
    x, truth = samples(name, form)
    above, below = documented()[name][2:] if form is F64 else documented()[name][:2]
    found = errors(name, form, x, truth, width_isa)
    assert found[x >= 0].max() <= above
    assert found[x < 0].max() <= below


@pytest.mark.parametrize("name", ["gelu", "gelu_tanh"])
def test_the_gelus_have_a_small_absolute_error_below_zero(width_isa, name):
    x, truth = samples(name, F32)
    assert abs(jd.eltwise(x, [name], isa=width_isa) - truth)[x < 0].max() < 4e-7


@pytest.mark.parametrize("name", CURVES)
def test_the_reference_is_accurate(name):
    x, truth = samples(name, F32)
    assert errors(name, F32, x, truth, "reference").max() < 0.51


@pytest.mark.parametrize("form", [F16, BF16], ids=str)
@on_levels(*LEVELS[:-1])
def test_every_half_value_is_the_float32_result_rounded(isa, form, rng):
    x = form.every(rng)
    single = jd.cast(x, np.float32)
    for op in EVERY_OP:
        expected = jd.cast(jd.eltwise(single, [op]), form.scalar, isa="reference")
        got, is_nan = jd.eltwise(x, [op], isa=isa), np.isnan(wide(x))
        assert np.isnan(wide(got[is_nan])).all(), op
        assert_same_bits(got[~is_nan], expected[~is_nan], x[~is_nan])


@pytest.mark.parametrize("form", [F16, BF16], ids=str)
def test_gelu_of_every_half_value_is_within_an_ulp(form, rng):
    x = form.every(rng)
    x = x[np.isfinite(wide(x)) & (wide(x) > -12)]
    assert ulps(jd.eltwise(x, ["gelu"]), wide(x) * erfc(-wide(x) / math.sqrt(2)) / 2, form).max() < 0.51


@pytest.mark.parametrize("form", [F32, F64], ids=str)
def test_both_vector_widths_give_the_same_bits(make_runnable, form):
    x, _ = samples("exp", form)
    for op in EVERY_OP:
        narrow, broad = (jd.eltwise(x, [op], isa=make_runnable(level)) for level in ("avx2", "avx512"))
        assert_same_bits(narrow, broad, x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@on_levels("avx2", "avx512", "reference")
def test_edges(isa, dtype):
    huge, inf = np.finfo(dtype).max, math.inf
    x = np.array([-inf, -huge, 0, huge, inf, math.nan], dtype)
    limits = {
        **dict.fromkeys(("relu", "gelu", "gelu_tanh", "silu", "hardswish"), (0, 0, 0, huge, inf)),
        "sigmoid": (0, 0, 0.5, 1, 1),
        "tanh": (-1, -1, 0, 1, 1),
        "exp": (0, 0, 1, inf, inf),
        ("leaky_relu", 0.5): (-inf, -huge / 2, 0, huge, inf),
        ("clip", -1, 6): (-1, -1, 0, 6, 6),
        ("clip", -inf, inf): x[:-1],
        ("linear", -2, 1): (inf, inf, 1, -inf, -inf),
    }
    for op, expected in limits.items():
        np.testing.assert_array_equal(jd.eltwise(x, [op], isa=isa), [*expected, math.nan], err_msg=str(op))
    assert jd.eltwise(dtype(10.6), ["gelu_tanh"], isa=isa) == dtype(10.6)


@on_levels("avx2", "avx512", "reference")
def test_parameters(isa):
    x = np.float32([-3, 1 + 2**-12, 1e38])
    assert jd.eltwise(x, [("clip", -1e300, np.array(2))], isa=isa).tolist() == [-3, 1 + 2**-12, 2]
    assert jd.eltwise(x, [("leaky_relu", jd.bfloat16(-2))], isa=isa)[0] == 6
    assert jd.eltwise(x, [("linear", x[1], -1)], isa=isa)[1] == 2**-11 + 2**-24  # rounded once
    assert jd.eltwise(x, [("linear", 10, 3)], dtype=np.uint8, isa=isa).tolist() == [0, 13, 255]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_fused_chain_gives_the_same_bits(width_isa, dtype, rng):
    a, b = (rng.integers(-4, 5, shape).astype(dtype) / 4 for shape in ((13, 9), (9, 67)))
    side = rng.standard_normal(67).astype(dtype)
    for op in EVERY_OP:
        options = {"post_ops": ["add", op, "mul"], "post_args": [side, side], "isa": width_isa}
        assert_same_bits(jd.matmul(a, b, **options), jd.eltwise(a @ b, **options))


@on_levels("avx2", "avx512", "reference")
def test_integer_sums_stay_exact(isa):
    a, b, bias = np.int8([[1]]), np.int8([[1, -1, 3]]), np.int32([2**24, -(2**30), 2**30])
    for post_ops, expected in [
        (["relu"], [2**24 + 1, 0, 2**30 + 3]),
        ([("clip", -math.inf, 2**30 + 1)], [2**24 + 1, -(2**30) - 1, 2**30 + 1]),
        ([("clip", -5, 1e12)], [2**24 + 1, -5, 2**30 + 3]),
    ]:
        assert jd.matmul(a, b, bias=bias, post_ops=post_ops, isa=isa).tolist() == [expected]
