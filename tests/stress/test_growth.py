"""The work of compiling grows in step with a program or a model. Python's calls stand for its time."""

import cProfile
import pstats

import pytest

from jitdnn.runtime import program_entry
from tests.stress.growth import KINDS, peak_bytes


def calls(call):
    (profile := cProfile.Profile()).runcall(call)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("kind", KINDS)
def test_five_times_the_operations_take_about_five_times_the_calls_and_memory(kind, monkeypatch):
    monkeypatch.setattr(program_entry, "MOST_PAIRS", 500)  # up to which a route grows with their square
    small, large = kind(120), kind(600)
    small(), large()  # which generate the kernels
    assert calls(large) < 5.6 * calls(small)
    least = min(peak_bytes(large), peak_bytes(large))  # a table of the whole process may grow during one
    assert least < 8 * peak_bytes(small)  # tables double
