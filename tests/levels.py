"""Which CPU levels a test runs on. The fixtures are in conftest."""

import pytest

import jitdnn as jd

NATIVE = (*jd.cpu().isas, "reference")

on_levels = pytest.mark.levels  # narrows the `isa` fixture to these names, which may include "reference"


def level_parameters(names):
    return [pytest.param(name, marks=[] if name in NATIVE else [pytest.mark.emulated]) for name in names]
