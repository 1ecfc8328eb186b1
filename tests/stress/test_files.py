"""Damaged files. `python -m tests.stress --kinds onnx_file ...` damages many more."""

from itertools import islice

import numpy as np
import pytest
from onnx import TensorProto, helper

import jitdnn as jd
from tests.start.models import image_model, model_of, text_model
from tests.stress import files
from tests.stress.draw import Draw
from tests.tools import linux_only


@linux_only
@pytest.mark.parametrize("kind", [files.gguf_file, files.batch_file, files.market_file])
def test_a_damaged_file_gives_a_result_or_a_clear_error(kind):
    for case in islice(kind(draw := Draw(0)), 30):
        case.check(draw, jd.cpu().isa, 1)


@linux_only
def test_so_does_a_damaged_model():
    draw = Draw(0)
    for model, x in [(text_model(width=4), np.arange(5)), (image_model(), np.ones((1, 3, 8, 8), "f4"))] * 60:
        files.damaged_model(draw, "model", model, x).check(draw, jd.cpu().isa, 1)


@linux_only
@pytest.mark.parametrize(
    ("use", "error"),
    [
        (lambda *_: np.ones(1 << 28), MemoryError),
        (lambda *_: any(False for _ in iter(int, 1)), AssertionError),
    ],
)
def test_the_caps_hold(use, error, monkeypatch):
    monkeypatch.setattr(files, "_SECONDS", 0.05)
    with pytest.raises(error):
        files.Damaged("empty", b"", [], use).check(Draw(0), "reference", 1)


@pytest.mark.filterwarnings("ignore:no generated code")
@pytest.mark.parametrize(
    ("node", "opset", "words"),
    [
        (helper.make_node("Asinh", ["x"], ["z", "y"]), 7, "more outputs"),
        (helper.make_node("Selu", ["x"], ["y"], alpha=helper.make_graph([], "g", [], [])), 17, "is a graph"),
        (helper.make_node("Det", ["x"], ["y"]), 17, "Det"),
    ],
)
def test_a_bad_node_is_a_value_error(node, opset, words):
    with pytest.raises(ValueError, match=words):
        jd.load(model_of([node], [("x", TensorProto.FLOAT, [2, 3])], {}, opset))(np.ones((2, 3), "f4"))


def test_a_model_refuses_a_masked_array_inside_a_list():
    with pytest.raises(TypeError, match="masked"):
        jd.load(image_model())([np.ma.ones((3, 8, 8), "f4")])
