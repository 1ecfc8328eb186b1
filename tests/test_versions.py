"""A short trip through each part, for `.ci/check-versions --short`. Every numpy gives these results."""

import numpy as np
import pytest

import jitdnn as jd
from tests.jit.checking import normal
from tests.start.models import text_model, text_result
from tests.stress import server
from tests.stress.trial import USUAL, try_seed


@pytest.mark.parametrize("name", [name for name in USUAL if name not in ("program", "onnx_graph")])
def test_a_few_random_cases_of_each_kind(name):
    for seed in range(4):
        try_seed(seed, jd.cpu().isas or ["reference"], effort=2, names=[name])


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x: x * 2.5, "f4"),
        (lambda x: x * np.float64(2.5), "f8"),
        (lambda x: x.sum() * 1e300, "f4"),
        (lambda x: x.astype("u1") + 1, "u1"),
        (lambda x: x.astype("u1") + np.int64(1), "i8"),
        (lambda x: x.astype("i1") * 0.5, "f8"),
        (lambda x: np.where(x > 0, x.astype("f2"), 0.5), "f2"),
        (lambda x: np.clip(x.astype("u1"), -1, 300), "u1"),
        (lambda x: x.astype("u1") < -1, "?"),
    ],
)
def test_a_trace_promotes_as_numpy_2_does(function, dtype):
    assert jd.jit(function)(normal(5)).dtype == dtype


def test_a_model_at_several_lengths():
    model = jd.load(text_model())
    for ids in map(np.arange, (3, 4, 50)):
        np.testing.assert_allclose(model(ids), text_result(ids), atol=1e-4)


def test_models_and_functions_agree_on_any_threads():
    one, several = server.services(1), server.services(3)
    for name in one:
        np.testing.assert_allclose(one[name](9), several[name](9), atol=1e-5)


def test_the_fast_entry_raises_an_index_error():
    """Python 3.10 has another way for generated code to call the function that raises it."""
    take = jd.jit(lambda x, places: x[places])
    assert take(np.arange(3), np.array([1])).tolist() == [1]
    with pytest.raises(IndexError, match="with size 3"):
        take(np.arange(3), np.array([3]))
