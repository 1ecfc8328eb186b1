"""The measured speed of the multiply unit, which `jitdnn bench` compares kernels with."""

import time

from ..isa.dot import DotUnit
from ..kernels import peak
from ..kernels.spec import Launch
from . import run
from .machine import machine
from .op import Lowering
from .plan import Plan

_PASSES = 300_000
_ROUNDS = 12


def measure_peak(unit: DotUnit, threads: int) -> float:
    """Operations a second, two to each product."""
    machine().require(unit.level)
    launch = Launch(peak.PeakKernel(unit), [[[_PASSES]]] * threads, ())
    plan = Plan(unit.level, Lowering([launch], lambda: ["measures the peak"]), ())

    def seconds() -> float:
        start = time.perf_counter()
        run.launch(plan, [])
        return time.perf_counter() - start

    return 2 * threads * _PASSES * peak.products(unit) / min(seconds() for _ in range(_ROUNDS))
