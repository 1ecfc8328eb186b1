"""fma against exact rational arithmetic."""

import itertools
from functools import cache

import numpy as np
import pytest

import jitdnn as jd
from tests.elementwise.exact import (
    BF16,
    F16,
    F32,
    F64,
    FORMATS,
    LEVELS,
    assert_same_bits,
    bits,
    exact_fma,
    wide,
)
from tests.levels import on_levels

MODIFIERS = [(), ("ftz",), ("sat",), ("relu",), ("ftz", "sat"), ("ftz", "relu")]


@cache
def triples(form):
    """Every mix of special values, and ones that are hard to round, as three arrays."""
    rng, count, low = np.random.default_rng(0), 1500, form.least_normal
    rows = list(itertools.product(form.specials(), repeat=3))
    rows += bits(form.random(rng, (count, 3))).tolist()
    for a, b, tiny, nudge in rng.integers(0, 2 * form.sign, (count, 4)).tolist():
        tie = (a & ~(low - 1)) | low // 2, b | 1  # 1.5 times an odd fraction needs one more bit
        rows.append((*tie, tiny))
        rows.append((*tie, tiny & (form.sign | 3)))
        cancelling = form.nearest(-form.value(a) * form.value(b))
        rows.append((a, b, cancelling ^ nudge % 4))
        for edge in (1, low, form.infinity - 1):  # products at the ends of the range
            if abs(form.value(a)) > 0:
                factor = form.nearest(form.value(edge) / form.value(a) * 2.0 ** (nudge % 3 - 1))
                rows.append((a, factor, (nudge & form.sign) | max(edge - tiny % 3, 0)))
    return [form.array(column) for column in zip(*rows, strict=True)]


@cache
def rounded(form, result, ftz):
    rows = zip(*(bits(array).tolist() for array in triples(form)), strict=True)
    flush = form.flushed if ftz else int
    return [result.nearest(exact_fma(*(form.value(flush(pattern)) for pattern in row))) for row in rows]


@cache
def expected(form, result, modifiers):
    def finish(pattern):
        if "ftz" in modifiers:
            pattern = result.flushed(pattern)
        if "sat" in modifiers:
            return 0 if pattern > result.infinity else min(pattern, result.one)
        return 0 if "relu" in modifiers and pattern & result.sign else pattern

    return result.array([finish(pattern) for pattern in rounded(form, result, "ftz" in modifiers)])


@pytest.mark.parametrize("form", FORMATS, ids=str)
@on_levels(*LEVELS, "avx2_vnni", "avx512_vnni", "amx")
def test_rounds_once_with_every_modifier(isa, form):
    for modifiers in MODIFIERS:
        got = jd.fma(*triples(form), **dict.fromkeys(modifiers, True), isa=isa)
        assert_same_bits(got, expected(form, form, modifiers), *triples(form))


@pytest.mark.parametrize(
    ("form", "result"), [(F32, F16), (F32, BF16), (F32, F64), (F16, F32), (BF16, F32), (BF16, F16)], ids=str
)
@on_levels(*LEVELS)
def test_rounds_once_to_another_type(isa, form, result):
    modifiers = ("ftz", "relu") if form.sign == 0x8000 else ()
    got = jd.fma(*triples(form), **dict.fromkeys(modifiers, True), dtype=result.scalar, isa=isa)
    assert_same_bits(got, expected(form, result, modifiers), *triples(form))


@pytest.mark.parametrize(
    ("form", "a", "b", "c", "right"),
    [
        (F16, 0x3E00, 0x3C01, 0x8001, 0x3E01),
        (F16, 0x3E00, 0x3C03, 0x0001, 0x3E05),
        (BF16, 0x3FC0, 0x3F81, 0xB080, 0x3FC1),
        (BF16, 0x3FC0, 0x3F81, 0xA180, 0x3FC1),
    ],
    ids=str,
)
@on_levels(*LEVELS)
def test_ties_that_a_wider_type_gets_wrong(isa, form, a, b, c, right):
    assert bits(jd.fma(*form.array([[a], [b], [c]]), isa=isa)).tolist() == [right]


@on_levels(*LEVELS)
def test_rounds_once_to_an_integer(isa):
    a, c = np.float32([2.5, 2.5, 3.5, 2**24, 1e30, np.nan]), np.float32([0, 1e-30, -1e-30, 1, 0, 0])
    assert jd.fma(a, 1, c, dtype=np.int32, isa=isa).tolist() == [2, 3, 3, 2**24 + 1, 2**31 - 1, 0]


@on_levels(*LEVELS)
def test_mixed_types_are_widened_to_float32(isa, rng):
    operands = [form.random(rng, 2000) for form in FORMATS]
    for ftz in (False, True):
        widened = (jd.cast(array, np.float32, isa="reference") for array in operands)
        assert_same_bits(jd.fma(*operands, ftz=ftz, isa=isa), jd.fma(*widened, ftz=ftz, isa="reference"))


@pytest.mark.parametrize("form", [F16, BF16], ids=str)
def test_a_million_triples_match_the_reference(width_isa, emulated, form, rng):
    a, b, c = (form.random(rng, 20_000 if emulated else 1_000_000) for _ in range(3))
    with np.errstate(all="ignore"):  # every other c is near enough to the product to matter
        c[::2] = (wide(a) * wide(b) * 2 ** rng.uniform(-30, 12, a.size) * rng.choice([-1, 1], a.size))[::2]
    assert_same_bits(jd.fma(a, b, c, isa=width_isa), jd.fma(a, b, c, isa="reference"), a, b, c)
