import pytest

import jitdnn as jd
from jitdnn.isa.levels import AMX_FP16
from jitdnn.kernels.target import Target
from jitdnn.ops.machine import machine
from jitdnn.runtime.memory import SCRATCH_BYTES
from tests.levels import NATIVE


def _with_fresh_plans():
    """Plans are not keyed by the machine, which these fixtures change."""
    jd.cache_clear()
    yield
    jd.cache_clear()


@pytest.fixture
def small_caches(monkeypatch):
    """The least that are planned for, so that a product small enough for Bochs is cut into blocks."""
    monkeypatch.setattr(machine(), "target", lambda level: Target(level, 16 << 10, 256 << 10, SCRATCH_BYTES))
    yield from _with_fresh_plans()


@pytest.fixture
def half_tiles(monkeypatch):
    """Makes `isa="amx"` mean a CPU with AMX-FP16."""
    if "amx" in NATIVE and not AMX_FP16.features <= jd.cpu().features:
        pytest.skip("AMX runs natively here, and lacks float16 tiles")
    monkeypatch.setattr(machine(), "_has_half_tiles", True)
    yield from _with_fresh_plans()


@pytest.fixture
def no_half_tiles(monkeypatch):
    monkeypatch.setattr(machine(), "_has_half_tiles", False)
    yield from _with_fresh_plans()
