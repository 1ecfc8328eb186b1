"""A short run of the random tester. `python -m tests.stress` makes a long one."""

import numpy as np
import pytest

from jitdnn.isa.levels import LEVELS
from tests.stress.case import Case
from tests.stress.draw import Draw
from tests.stress.trial import USUAL, try_seed

_KINDS = [name for name in USUAL if name not in ("program", "onnx_graph")]  # which have tests of their own


def test_random_calls_agree_with_the_reference(isa, emulated):
    first = 1000 * [level.name for level in LEVELS].index(isa)
    for seed in range(first, first + (45 if emulated else 130)):
        try_seed(seed, [isa], emulated, effort=0 if emulated else 3, names=_KINDS)


def _skips_an_element(x, out):
    out[1:] = x[1:]


def _changes_its_operand(x, out):
    out[...] = x
    x[0] += 1


def _writes_a_gap(x, out):
    out[...] = x
    np.lib.stride_tricks.as_strided(out[:: np.sign(out.strides[0])], (2,), (4,))[1] = x[0]


@pytest.mark.parametrize("fault", [_skips_an_element, _changes_its_operand, _writes_a_gap])
def test_a_fault_is_noticed(fault):
    def copy(x, out=None, *, isa, threads=1):
        if out is None:
            return x.copy()
        fault(x, out)
        return out

    with pytest.raises(AssertionError):
        for seed in range(50):
            Case(copy, {"x": np.ones(5, np.float32)}, {}).check(Draw(seed), "avx2", 1)
