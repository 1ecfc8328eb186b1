"""Pickles hold data, and open in every later release and on any CPU."""

import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.api import stored
from tests.stored.samples import results, samples
from tests.tools import run_python


class Layer(jd.Matmul):
    def __init__(self, size, name):
        super().__init__(b=2 * np.eye(size))
        self.name = name


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_a_round_trip_before_and_after_use(protocol):
    things = samples()
    unused, expected = pickle.dumps(things, protocol), results(things)
    assert results(pickle.loads(unused)) == expected
    assert results(pickle.loads(pickle.dumps(things, protocol))) == expected


@pytest.mark.parametrize("version", range(1, stored._VERSION + 1))
def test_each_format_version_opens(version):
    """Each file is `pickle.dumps(samples(), 4)`, as the first release with that version wrote it."""
    things = pickle.loads(Path(__file__).with_name(f"version{version}.pickle").read_bytes())
    assert results(things) == results(samples())


@pytest.mark.parametrize("level", ["avx2", "reference"])
def test_they_open_on_a_cpu_of_another_level(tmp_path, level):
    things = samples()
    (tmp_path / "things").write_bytes(pickle.dumps((things, results(things))))
    snippet = f"""
        import pickle, numpy as np, jitdnn as jd
        from tests.stored.samples import results

        things, expected = pickle.load(open({str(tmp_path / "things")!r}, "rb"))
        assert results(things) == expected
        assert jd.plan(things["dense"], np.ones(5, np.float32)).isa == {level!r}
    """
    run_python(snippet, JITDNN_MAX_ISA=level)


def test_they_hold_no_code_and_no_private_name():
    things, x = samples(), np.ones((5, 5), np.float32)
    results(things)
    data = pickle.dumps(things)
    assert jd.plan(things["dense"], x).code[:32] not in data
    words = {word for _, word, _ in pickletools.genops(data) if isinstance(word, str)}
    assert {word for word in words if word.startswith("jitdnn")} == {"jitdnn"}


def test_a_later_version_is_a_clear_error(monkeypatch):
    with monkeypatch.context() as changes:
        changes.setattr(stored, "_VERSION", 99)
        data = pickle.dumps(jd.Matmul())
    with pytest.raises(ValueError, match=r"Matmul was stored in format version 99.*upgrade"):
        pickle.loads(data)


def test_a_subclass_keeps_its_own_attributes():
    layer = pickle.loads(pickle.dumps(Layer(2, "double")))
    assert (type(layer), layer.name, layer([1, 2]).tolist()) == (Layer, "double", [2, 4])


@pytest.mark.parametrize(
    "path",
    [
        "ops.call plan",
        "ops.matmul matmul",
        "ops.conv conv",
        "ops.elementwise fma",
        "ops.layout pad",
        "ops.network softmax",
        "ops.machine cpu",
    ],
)
def test_a_function_loads_from_the_module_that_release_0_1_named(path):
    module, name = path.split()
    assert pickle.loads(f"cjitdnn.{module}\n{name}\n.".encode()) is getattr(jd, name)


def test_a_model_whose_source_is_gone_does_not_pickle(tmp_path, monkeypatch):
    content = Path(__file__).with_name("model.onnx").read_bytes()
    (path := tmp_path / "model.onnx").write_bytes(content)
    model = jd.load(path, threads=1)
    assert pickle.loads(pickle.dumps(model))([0, 0]).tolist() == [0.5, 0.5]
    path.write_bytes(content * 2)
    monkeypatch.setattr("jitdnn.frontends.onnx.origin.MOST_BYTES_KEPT", 10)
    for each, words in [(model, "has changed"), (jd.load(content), "by its path")]:
        with pytest.raises(pickle.PicklingError, match=words):
            pickle.dumps(each)
