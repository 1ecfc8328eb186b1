"""The measured speed of the multiply unit, which `jitdnn bench` compares kernels with."""

import time

import numpy.typing as npt

from ..isa.levels import REFERENCE
from ..kernels import peak
from .arrays import named_type
from .call import launch
from .machine import machine
from .options import Options
from .plan import Plan, kernel

_PASSES = 300_000
_ROUNDS = 12


def measure_peak(
    a: npt.DTypeLike,
    b: npt.DTypeLike,
    *,
    isa: str | None = None,
    threads: int | None = None,
    fpmath: str = "strict",
    accumulation: str = "strict",
) -> float | None:
    """Operations a second, two to each product, of the unit that these types get. None for the reference."""
    options = Options.parse(None, None, None, None, None, fpmath, accumulation, isa, threads)
    level = options.precision.level
    machine().require(level)
    if level is REFERENCE:
        return None
    unit = options.precision.unit(named_type(a), named_type(b))
    plan = Plan(
        level, kernel(peak.generate, unit), [[[_PASSES]]] * options.threads, lambda: ["measures the peak"]
    )

    def seconds() -> float:
        start = time.perf_counter()
        launch(plan, [])
        return time.perf_counter() - start

    products = options.threads * _PASSES * peak.products(unit)
    return 2 * products / min(seconds() for _ in range(_ROUNDS))
