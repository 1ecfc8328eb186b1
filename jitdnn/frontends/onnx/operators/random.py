"""Random numbers. Python draws one key for each call, and the kernel hashes it with each element's place."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..files import dtype_of
from ..network import Network, Value
from ..table import Function, Shaped, Tensor, rule
from .common import cast, positions, wide

# SplitMix64: the step between two elements' counters, and the shifts and factors that mix one
_STEP, _ROUNDS, _LAST_SHIFT = 0x9E3779B97F4A7C15, ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)), 31


def _key(network: Network, seed: float | None) -> Value:
    """With a seed, each load draws the same series."""
    if seed is None:
        return network.between(1, _from_the_os)[0]
    generator = np.random.default_rng(int(np.float32(seed).view(np.uint32)))

    def draw() -> Tensor:
        return generator.integers(2**64, dtype=np.uint64)

    return network.between(1, draw)[0]


def _from_the_os() -> Tensor:
    return np.uint64(int.from_bytes(os.urandom(8), "little"))


def _bits(key: Tensor, shape: Sequence[int]) -> Tensor:
    bits = cast(positions(math.prod(shape)), np.uint64) * np.uint64(_STEP) + key
    for shift, factor in _ROUNDS:
        bits = (bits ^ bits >> shift) * np.uint64(factor)
    return (bits ^ bits >> _LAST_SHIFT).reshape(shape)


def _fraction(bits: Tensor, dtype: Any) -> Tensor:
    """From 0 up to 1, with as many of the low bits as that type holds."""
    width = {"float64": 53, "float32": 24, "float16": 11}.get(np.dtype(dtype).name, 8)
    whole = cast(bits & 2**width - 1, np.int64 if width > 31 else np.int32)
    return cast(whole, np.float64 if width > 31 else np.float32) * 2.0**-width


def _uniform(key: Tensor, shape: Sequence[int], dtype: Any, low: float = 0.0, high: float = 1.0) -> Tensor:
    return _fraction(_bits(key, shape), dtype) * (high - low) + low


def _normal(key: Tensor, shape: Sequence[int], dtype: Any, mean: float = 0.0, scale: float = 1.0) -> Tensor:
    """By Box and Muller's transform."""
    bits = _bits(key, shape)
    first, second = (
        cast(_fraction(each, np.float32), "d" if dtype.itemsize == 8 else "f") for each in (bits, bits >> 32)
    )
    return np.sqrt(-2 * np.log(1 - first)) * np.cos(2 * math.pi * second) * scale + mean


def _drawn(
    key: Tensor, like: Shaped, *, draw: Function, dtype: int = 0, shape: Sequence[int] = (), **options: float
) -> Tensor:
    wanted = dtype_of(dtype) if dtype else np.dtype(np.float32) if like is None else like.dtype
    return cast(draw(key, shape if like is None else like.shape, wanted, **options), wanted)


def _drawing(draw: Function) -> Function:
    def function(
        network: Network, like: Value | None = None, *, seed: float | None = None, **options: Any
    ) -> Value:
        return network.apply(_drawn, _key(network, seed), like, draw=draw, **options)

    return function


rule("RandomUniform RandomUniformLike")(_drawing(_uniform))
rule("RandomNormal RandomNormalLike")(_drawing(_normal))


@rule("Bernoulli")
def bernoulli(network: Network, chances: Value, *, dtype: int = 0, seed: float | None = None) -> Value:
    """The function that the standard defines it by gives 1 with the opposite chance, against its own text."""
    return network.apply(_tossed, _key(network, seed), chances, dtype=dtype)


def _tossed(key: Tensor, chances: Tensor, *, dtype: int) -> Tensor:
    marks = _uniform(key, chances.shape, wide(chances).dtype)
    return cast(marks < wide(chances), dtype_of(dtype) if dtype else chances.dtype)


@rule("Multinomial")
def multinomial(
    network: Network, logits: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Value:
    return network.apply(_sampled, _key(network, seed), logits, dtype=dtype_of(dtype), count=sample_size)


def _sampled(key: Tensor, logits: Tensor, *, dtype: Any, count: int) -> Tensor:
    totals = np.cumsum(np.exp(wide(logits) - wide(logits).max(-1, keepdims=True)), -1)
    marks = _uniform(key, (logits.shape[0], count), totals.dtype) * totals[:, -1:]
    return cast((totals[:, None, :-1] <= marks[..., None]).sum(-1), dtype)
