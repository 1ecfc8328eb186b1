"""Operands of every pairing of types, with sums that are exact in any order."""

import numpy as np

import jitdnn as jd
from jitdnn.cli.flags import dtype_named
from tests.levels import NATIVE
from tests.matmul.products import assert_same, product
from tests.memory import guarded, poisoned

FLOATS = ["f64", "f32", "f16", "bf16"]
BYTE_PAIRINGS = ["u8:s8", "s8:s8", "u8:u8", "s8:u8"]
NARROW_PAIRINGS = [f"{a}:{b}" for a in FLOATS for b in FLOATS if "16" in a + b] + BYTE_PAIRINGS


def types_of(pairing):
    return [dtype_named(name) for name in pairing.split(":")]


def operands(rng, pairing, m, k, n, isa):
    """Floats are so small that a run in float16 is exact too. Bytes take their whole range."""
    bochs_tiles = isa == "amx" and isa not in NATIVE  # which read signed bytes as unsigned
    ranges = {"uint8": (0, 256), "int8": (0 if bochs_tiles else -128, 128)}
    return [
        rng.integers(*ranges.get(dtype.name, (-4, 5)), shape).astype(dtype)
        for dtype, shape in zip(types_of(pairing), [(m, k), (k, n)], strict=True)
    ]


def check_both_ways(a, b, expected=None, *, dtype=None, **options):
    """In one call and prepared, against inaccessible pages. Returns the two plans."""
    expected = product(a, b) if expected is None else expected
    dtype = dtype or (np.int32 if a.dtype.kind in "iu" else np.float32)
    a, b = guarded(a), guarded(b)
    plans = []
    for target, arguments, keywords in ((jd.matmul, (a, b), options), (jd.Matmul(b=b, **options), (a,), {})):
        out = guarded(poisoned(expected.shape, dtype))
        assert_same(target(*arguments, out=out, **keywords), expected)
        plans.append(jd.plan(target, *arguments, out=out, **keywords))
    return plans


def placeholders(pairing, m=256, k=256, n=256):
    a, b = types_of(pairing)
    return np.zeros((m, k), a), np.zeros((k, n), b)


def plan_of(pairing, *shape, **options):
    return jd.plan(jd.matmul, *placeholders(pairing, *shape), **options)
