"""Floats as bit patterns and as fractions: an oracle that shares nothing with the package."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

import jitdnn as jd


@dataclass(frozen=True)
class Format:
    name: str
    scalar: type
    exponent_bits: int
    fraction_bits: int

    def __str__(self):
        return self.name

    @property
    def sign(self):
        return 1 << self.exponent_bits + self.fraction_bits

    @property
    def nan(self):
        return self.sign - 1

    @property
    def least_normal(self):
        return 1 << self.fraction_bits

    @property
    def infinity(self):
        return self.sign - self.least_normal

    @property
    def bias(self):
        return (1 << self.exponent_bits - 1) - 1

    @property
    def one(self):
        return self.bias << self.fraction_bits

    def array(self, patterns):
        return np.array(patterns, f"u{np.dtype(self.scalar).itemsize}").view(self.scalar)

    def specials(self):
        """Zeros, subnormals, the edges of the normals, infinities, and signalling and quiet NaNs."""
        low, top = self.least_normal, self.infinity
        positive = [0, 1, low - 1, low, self.one - low, self.one, self.one + 1, top - 1, top]
        positive += [top + 1, top + low // 2, self.nan]
        return positive + [pattern | self.sign for pattern in positive]

    def random(self, rng, count):
        return self.array(rng.integers(0, 2 * self.sign, count, np.uint64))

    def every(self, rng):
        """Every pattern of a half type, and as many of a wider one."""
        if self.sign == 0x8000:
            return self.array(range(1 << 16))
        return np.concatenate([self.array(self.specials()), self.random(rng, 1 << 16)])

    def is_nan(self, pattern):
        return pattern & self.nan > self.infinity

    def flushed(self, pattern):
        return pattern & self.sign if pattern & self.nan < self.least_normal else pattern

    def value(self, pattern):
        """A Python float, which holds any of these exactly."""
        exponent, fraction = divmod(pattern & self.nan, self.least_normal)
        if pattern & self.nan >= self.infinity:
            size = math.nan if fraction else math.inf
        else:
            whole = fraction + self.least_normal * (exponent > 0)
            size = math.ldexp(whole, max(exponent, 1) - self.bias - self.fraction_bits)
        return -size if pattern & self.sign else size

    def nearest(self, number):
        """The pattern for a float or a Fraction; a tie goes to the even one."""
        if isinstance(number, float) and math.isnan(number):
            return self.nan
        sign = self.sign * (math.copysign(1, number) < 0 if isinstance(number, float) else number < 0)
        if abs(number) in (0, math.inf):
            return sign | (self.infinity if number else 0)
        size = abs(Fraction(number))
        exponent = size.numerator.bit_length() - size.denominator.bit_length()
        exponent = max(exponent - (size < Fraction(2) ** exponent), 1 - self.bias)
        steps = round(size / Fraction(2) ** (exponent - self.fraction_bits))
        return sign | min((exponent + self.bias - 1 << self.fraction_bits) + steps, self.infinity)


F16, BF16 = Format("f16", np.float16, 5, 10), Format("bf16", jd.bfloat16, 8, 7)
F32, F64 = Format("f32", np.float32, 8, 23), Format("f64", np.float64, 11, 52)
FORMATS = (F16, BF16, F32)

# Elementwise code differs between these. The others are the same code under another name.
LEVELS = ("avx2", "avx512", "avx512_bf16", "avx512_fp16", "reference")


def bits(array):
    return np.asarray(array).view(f"u{array.itemsize}")


def wide(array):
    with np.errstate(invalid="ignore"):
        return array.astype(np.float64)


def assert_same_bits(got, expected, *operands):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    wrong = np.flatnonzero(bits(got) != bits(expected))
    if wrong.size:
        *given, have, want = (f"{bits(array).flat[wrong[0]]:#x}" for array in (*operands, got, expected))
        raise AssertionError(f"{wrong.size} differ; at {wrong[0]}, {given} gave {have}, not {want}")


def exact_fma(a, b, c):
    """Of three floats: a Fraction, or a float where that could not say it."""
    if not all(map(math.isfinite, (a, b, c))):
        return a * b + c
    return Fraction(a) * Fraction(b) + Fraction(c) or a * b + c  # the product is exact, so is a zero's sign


def ulps(got, expected, form):
    """The distance from a float64 result, in units of the format's last place there."""
    largest = form.value(form.infinity - 1)
    with np.errstate(all="ignore"):
        got, exponent = wide(got), np.frexp(np.minimum(np.abs(expected), largest))[1] - 1
        unit = np.ldexp(
            1.0, np.where(expected == 0, -form.bias, exponent).clip(1 - form.bias) - form.fraction_bits
        )
        both_overflow = np.isinf(got) & (np.sign(got) * expected > largest)
        agree = both_overflow | (np.isnan(got) & np.isnan(expected))
        return np.where(agree, 0, np.nan_to_num(np.abs(got - expected) / unit, nan=np.inf))
