"""Functions from several fields, under numpy, `jd.jit` and JAX. `xp` is numpy or jax.numpy."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import jitdnn as jd
from bench.suite import OUR_VERSION, OURS, Contestant, Suite, allocating
from jitdnn.cli.arrays import Array

_ERROR = 1e-4  # of the largest result


def fir_filter(xp, signal, taps):
    return sum(tap * signal[at : len(signal) - len(taps) + 1 + at] for at, tap in enumerate(taps))


def tones(xp, times, frequencies, amplitudes):
    return (amplitudes * xp.sin(2 * np.pi * 100 * frequencies * times[:, None])).sum(1)


def edges(xp, image):
    grey = image.astype(np.float32) @ np.float32([0.299, 0.587, 0.114])
    across, down = grey[:, 2:] - grey[:, :-2], grey[2:] - grey[:-2]
    return xp.hypot(
        across[:-2] + 2 * across[1:-1] + across[2:], down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
    )


def blend(xp, front, back, alpha):
    return xp.clip(
        (front * alpha[..., None] + back * (1 - alpha[..., None])) * np.float32([1.1, 1, 0.9]), 0, 1
    )


def game_of_life(xp, board):
    padded, (rows, columns) = xp.pad(board, 1, "wrap"), board.shape
    around = sum(padded[i : i + rows, j : j + columns] for i in range(3) for j in range(3)) - board
    return ((around == 3) | (around == 2) & (board == 1)).astype(np.uint8)


def logistic_gradient(xp, x, labels, w):
    return x.T @ (1 / (1 + xp.exp(-(x @ w))) - labels) / len(x) + 0.01 * w


def correlations(xp, x):
    z = (x - x.mean(0)) / x.std(0)
    return z.T @ z / len(x)


def moments(xp, x):
    z = (x - x.mean()) / x.std()
    return xp.stack([(z**3).mean(), (z**4).mean(), x.min(), x.max()])


def black_scholes(xp, spot, strike, years):
    def normal_distribution(x):
        return 0.5 + 0.5 * xp.tanh(0.7978845608 * (x + 0.044715 * x**3))

    spread = 0.3 * xp.sqrt(years + 0.1)
    d = (xp.log((spot + 1) / (strike + 1)) + 0.065 * years) / spread
    return spot * normal_distribution(d) - strike * xp.exp(-0.02 * years) * normal_distribution(d - spread)


def asian_option(xp, shocks):
    paths = 100 * xp.exp(xp.cumsum(0.0002 + 0.02 * (shocks - 0.5), axis=1))
    return xp.maximum(paths.mean(1) - 100, 0)


def lennard_jones(xp, places):
    squares = ((places[:, None] - places) ** 2).sum(-1) + 0.5
    sixths = 1 / squares**3
    return (4 * (sixths * sixths - sixths)).sum(1)


def springs(xp, places, first, second):
    gaps = places[first] - places[second]
    return gaps * (1 - 1 / (xp.linalg.norm(gaps, axis=1, keepdims=True) + 0.1))


def mandelbrot(xp, real, imaginary):
    x, y, count = 0 * real, 0 * real, xp.zeros_like(real, np.int32)
    for _ in range(20):
        x, y = x * x - y * y + real - 1, 2 * x * y + imaginary
        count = count + (x * x + y * y < 4)
    return count.mean()


@dataclass(frozen=True)
class Program:
    function: Callable[..., Array]
    arguments: tuple[tuple[str, tuple[int, ...], int], ...]  # each one's type, shape, and bound if an integer
    work = 10**9  # which makes the rate one of calls

    @property
    def label(self) -> str:
        dtype, shape, _ = self.arguments[0]
        return f"{self.function.__name__.replace('_', ' ')}, {'x'.join(map(str, shape))} {np.dtype(dtype)}"

    def arrays(self) -> list[Array]:
        rng = np.random.default_rng(0)
        return [(rng.random(shape) * bound).astype(dtype) for dtype, shape, bound in self.arguments]

    def prepare(self) -> tuple[Array, list[Contestant]]:
        import jax

        jax.config.update("jax_enable_x64", True)
        arrays, plain = self.arrays(), partial(self.function, np)
        ours, theirs, placed = (
            jd.jit(plain),
            jax.jit(partial(self.function, jax.numpy)),
            jax.device_put(arrays),
        )
        contestants = [
            allocating(OURS, OUR_VERSION, lambda: ours(*arrays)),
            allocating("numpy", f"numpy {np.__version__}", lambda: plain(*arrays)),
            allocating("JAX", f"JAX {jax.__version__}", lambda: theirs(*placed).block_until_ready()),
        ]
        with np.errstate(all="ignore"):
            return np.asarray(plain(*arrays), float), [replace(each, error=_ERROR) for each in contestants]


def _array(dtype: str, *shape: int, bound: int = 1) -> tuple[str, tuple[int, ...], int]:
    return dtype, shape, bound


PROGRAMS = [
    Program(fir_filter, (_array("f4", 200_000), _array("f4", 16))),
    Program(tones, (_array("f4", 48_000), _array("f4", 24), _array("f4", 24))),
    Program(edges, (_array("u1", 720, 1280, 3, bound=256),)),
    Program(blend, (_array("f4", 512, 512, 3), _array("f4", 512, 512, 3), _array("f4", 512, 512))),
    Program(game_of_life, (_array("u1", 1024, 1024, bound=2),)),
    Program(logistic_gradient, (_array("f8", 20_000, 50), _array("f8", 20_000), _array("f8", 50))),
    Program(correlations, (_array("f8", 5000, 40),)),
    Program(moments, (_array("f8", 1_000_000),)),
    Program(black_scholes, (_array("f8", 200_000),) * 3),
    Program(asian_option, (_array("f4", 4000, 252),)),
    Program(lennard_jones, (_array("f8", 800, 3, bound=9),)),
    Program(springs, (_array("f4", 20_000, 3), *[_array("i8", 100_000, bound=20_000)] * 2)),
    Program(mandelbrot, (_array("f4", 400, 400),) * 2),
]

SUITES = [
    Suite(
        "programs",
        "numpy functions under jit",
        "The functions are in `bench/suites/programs.py`. JAX has its arguments on its device already, and "
        "its results stay there. It takes as many threads as the process has CPUs.",
        PROGRAMS,
        unit="calls/s",
    )
]
