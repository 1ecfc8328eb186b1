import pytest

import jitdnn as jd
from jitdnn.isa.levels import AMX_FP16
from jitdnn.ops.machine import machine
from tests.levels import NATIVE


@pytest.fixture
def half_tiles(monkeypatch, fresh_plans):
    """Makes `isa="amx"` mean a CPU with AMX-FP16."""
    if "amx" in NATIVE and not AMX_FP16.features <= jd.cpu().features:
        pytest.skip("AMX runs natively here, and lacks float16 tiles")
    monkeypatch.setattr(machine(), "_has_half_tiles", True)


@pytest.fixture
def no_half_tiles(monkeypatch, fresh_plans):
    monkeypatch.setattr(machine(), "_has_half_tiles", False)
