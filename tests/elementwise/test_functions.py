"""fmin, fmax, abs, neg, exp2 and cast, on every value of the half types."""

import itertools
import math
from functools import cache

import numpy as np
import pytest

import jitdnn as jd
from tests.elementwise.exact import BF16, F16, F32, F64, FORMATS, LEVELS, assert_same_bits, bits, ulps, wide
from tests.levels import on_levels

each_format = pytest.mark.parametrize("form", FORMATS, ids=str)
FLOATS = {form.scalar: form for form in (*FORMATS, F64)}
TYPES = [*FLOATS, np.int32, np.int8, np.uint8]


def flushed(form, array):
    patterns = bits(array)
    return np.where(patterns & form.nan < form.least_normal, patterns & form.sign, patterns)


@each_format
@pytest.mark.parametrize("ftz", [False, True])
def test_abs_and_neg_change_the_sign_bit_alone(isa, form, ftz, rng):
    x = form.every(rng)
    patterns = flushed(form, x) if ftz else bits(x)
    assert_same_bits(jd.abs(x, ftz=ftz, isa=isa), form.array(patterns & form.nan), x)
    assert_same_bits(jd.neg(x, ftz=ftz, isa=isa), form.array(patterns ^ form.sign), x)


@each_format
@on_levels(*LEVELS, "avx2_vnni", "avx512_vnni", "amx")
def test_exp2_is_within_its_bound(isa, form, rng):
    x = form.every(rng)
    if form is F32:
        x = np.concatenate([x, rng.uniform(-152, 130, 30_000), rng.uniform(-1, 1, 30_000)], dtype=np.float32)
    with np.errstate(all="ignore"):
        exact = np.exp2(wide(x))
    got = jd.exp2(x, isa=isa)
    assert ulps(got, exact, form).max() < 1
    assert_same_bits(jd.exp2(x, ftz=True, isa=isa), form.array(flushed(form, got)), x)


@each_format
@on_levels(*LEVELS)
def test_exp2_is_exact_at_integers_and_infinities(isa, form):
    powers = [*range(-160, 140), -math.inf, math.inf]
    expected = form.array([form.nearest(2.0**power) for power in powers])
    assert_same_bits(jd.exp2(np.array(powers).astype(form.scalar), isa=isa), expected)


def extreme(form, choose, a, b, ftz, propagate_nan, xorsign_abs):
    if ftz:
        a, b = form.flushed(a), form.flushed(b)
    numbers = [
        pattern & form.nan if xorsign_abs else pattern for pattern in (a, b) if not form.is_nan(pattern)
    ]
    if len(numbers) < 1 + propagate_nan:
        return form.nan
    chosen = choose(numbers, key=lambda pattern: (form.value(pattern), pattern < form.sign))
    return chosen | (a ^ b) & form.sign if xorsign_abs else chosen


@cache
def extremes(form, choose, *modifiers):
    pairs = list(itertools.product(form.specials(), repeat=2))
    pairs += bits(form.random(np.random.default_rng(0), (1500, 2))).tolist()
    return *form.array(pairs).T.copy(), form.array(
        [extreme(form, choose, *pair, *modifiers) for pair in pairs]
    )


@each_format
@on_levels(*LEVELS, "avx2_vnni", "avx512_vnni", "amx")
def test_fmin_and_fmax_with_every_modifier(isa, form):
    for function, choose in ((jd.fmin, min), (jd.fmax, max)):
        for modifiers in itertools.product([False, True], repeat=3):
            a, b, expected = extremes(form, choose, *modifiers)
            options = dict(zip(("ftz", "propagate_nan", "xorsign_abs"), modifiers, strict=True))
            assert_same_bits(function(a, b, **options, isa=isa), expected, a, b)


@pytest.mark.parametrize("dtype", TYPES)
@on_levels(*LEVELS[:-1])
def test_any_result_type_gives_the_references_bits(isa, dtype, rng):
    for first, second in ((F16, F16), (BF16, BF16), (F32, F32), (F16, BF16)):
        a, b = first.every(rng)[::37].copy(), second.every(rng)[::-37].copy()
        for function, operands in ((jd.neg, [a]), (jd.fmax, [a, b]), (jd.fma, [a, b, a])):
            for ftz in (False, True):
                got, expected = (
                    function(*operands, ftz=ftz, dtype=dtype, isa=on) for on in (isa, "reference")
                )
                assert_same_bits(got, expected, *operands)


@cache
def values_to_cast(dtype):
    rng = np.random.default_rng(0)
    if dtype in (np.int8, np.uint8):
        return np.arange(256).astype(dtype)
    if dtype is np.int32:  # with values beside the ties of every float type
        ties = [(2**digits + 1 << shift) for digits in (8, 11, 24) for shift in range(31 - digits)]
        near = [sign * (tie + step) for tie in ties for step in (-1, 0, 1) for sign in (-1, 1)]
        return np.int32([*near, *range(-300, 300), 65519, 65520, -(2**31), 2**31 - 1])
    form = FLOATS[dtype]
    if form in (F16, BF16):
        return form.every(rng)
    ties = [np.arange(-300, 300) + 0.5, [2.0**31, -(2.0**31), 2.0**31 - 0.5, 65520]]
    for narrow in FORMATS:
        patterns = np.concatenate([np.arange(20), rng.integers(0, 2 * narrow.sign - 1, 1000)])
        with np.errstate(invalid="ignore"):
            ties.append((wide(narrow.array(patterns)) + wide(narrow.array(patterns + 1))) / 2)
    centre = bits(np.concatenate(ties).astype(dtype))
    return np.concatenate([form.every(rng)[:3000], *map(form.array, (centre - 1, centre, centre + 1))])


@pytest.mark.parametrize("source", TYPES)
@pytest.mark.parametrize("target", TYPES)
def test_the_reference_cast_rounds_once(source, target):
    x = values_to_cast(source)
    x = x[::7] if x.size == 1 << 16 else x
    got, numbers = jd.cast(x, target, isa="reference"), wide(x).tolist()
    if target in FLOATS:
        form = FLOATS[target]
        patterns = [form.nan if form.is_nan(pattern) else pattern for pattern in bits(got).tolist()]
        assert patterns == list(map(form.nearest, numbers))
    else:
        low, high = np.iinfo(target).min, np.iinfo(target).max
        assert got.tolist() == [0 if math.isnan(n) else round(min(max(n, low), high)) for n in numbers]


@pytest.mark.parametrize("source", TYPES)
def test_cast_gives_the_references_bits(isa, source):
    x = values_to_cast(source)
    for target in TYPES:
        assert_same_bits(jd.cast(x, target, isa=isa), jd.cast(x, target, isa="reference"), x)


@on_levels(*LEVELS)
def test_narrowing_at_the_edges(isa):
    assert np.isnan(wide(jd.cast(F32.array([0x7F800001, 0x7FFFFFFF]), jd.bfloat16, isa=isa))).all()
    assert bits(jd.cast([1 + 2**-11 + 2**-40], np.float16, isa=isa)).tolist() == [0x3C01]
    assert bits(jd.cast(np.float32([2**-133]), jd.bfloat16, isa=isa)).tolist() == [0x0001]


@pytest.mark.parametrize(
    ("function", "operands", "instruction"),
    [(jd.fma, 3, "vfmadd231ph"), (jd.fmin, 2, "vminph"), (jd.fmax, 2, "vmaxph"), (jd.exp2, 1, "vscalefph")],
)
def test_native_half_instructions_are_used(function, operands, instruction):
    listing = jd.plan(function, *[np.ones(99, np.float16)] * operands, isa="avx512_fp16").asm()
    assert instruction in listing
    assert "vcvtph2ps" not in listing
