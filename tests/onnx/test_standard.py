"""The standard's own tests of its operators, from the installed `onnx` package, through the backend."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test import loader
from onnx.backend.test.runner import Runner

from jitdnn import onnx_backend
from tools import operator_table

LEAST_PASSED = 1200
_RANDOM = "test_bernoulli"  # these hold one generator's draws. Their shapes and types are compared


def _arrays(values):
    return [numpy_helper.to_array(each) if isinstance(each, TensorProto) else each for each in values]


def _compare(got, expected, case):
    """The runner's own comparison cannot take a sequence that holds a scalar."""
    if isinstance(expected, list):
        assert isinstance(got, list)
        for pair in zip(got, expected, strict=True):
            _compare(*pair, case)
    else:
        atol = 1 if case.name.startswith(_RANDOM) else case.atol
        Runner.assert_similar_outputs([expected], [got], case.rtol, atol)


def outcome(case):
    try:
        model = onnx_backend.prepare(case.model, strict=True)
    except NotImplementedError:
        return "refused"
    for inputs, expected in case.data_sets:
        _compare(list(model.run(_arrays(inputs))), _arrays(expected), case)
    return "passed"


@pytest.mark.filterwarnings("ignore:::onnx")
def test_each_node_test_passes_or_is_refused_at_load():
    """They are one test, since making them takes seconds."""
    passed, wrong = 0, {}
    for case in loader.load_model_tests(kind="node"):
        try:
            passed += outcome(case) == "passed"
        except Exception as error:
            wrong[case.name] = repr(error)[:200]
    assert wrong == {}
    assert passed >= LEAST_PASSED


def test_one_node_runs_alone():
    node, x = helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 5), np.float32)
    np.testing.assert_allclose(onnx_backend.run_node(node, [x])["y"], 0.2)
    np.testing.assert_allclose(onnx_backend.run_node(node, {"x": x}, opset_version=11)[0], 0.1)
    with pytest.raises(ValueError, match="not on 'CUDA'"):
        onnx_backend.run_node(node, [x], "CUDA")


def test_the_manuals_table_of_operators_is_current():
    page = operator_table.PAGE.read_text(encoding="utf-8")
    assert page == operator_table.updated(page), "run python -m tools.operator_table"
