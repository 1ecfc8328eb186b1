"""A few random graphs. `python -m tests.stress` draws more."""

import pytest

import jitdnn as jd
from jitdnn.frontends.onnx.model import Model
from tests.onnx.random.graphs import RandomModel
from tests.stress.draw import Draw


def test_random_graphs_agree_with_another_runtime():
    levels = (*jd.cpu().isas, "reference")
    for seed in range(40):
        model = RandomModel(draw := Draw(seed))
        for _ in range(3):
            model.check(draw, levels[seed % len(levels)], 1 + seed // 7 % 2)


def test_a_fault_is_noticed(monkeypatch):
    run = Model.run
    monkeypatch.setattr(Model, "run", lambda *arguments: [each[..., None] for each in run(*arguments)])
    with pytest.raises(AssertionError, match="not"):
        RandomModel(draw := Draw(0)).check(draw, "reference", 1)
