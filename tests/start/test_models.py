"""Whole models in the disk cache: when it serves them, and that nobody can tell."""

import gc
import os
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import jitdnn as jd
from jitdnn.frontends.onnx import cached
from jitdnn.graph import executor
from tests.start.conftest import restart
from tests.start.models import assert_runs, image_model, is_cached, model_of, text_model, text_result
from tests.tools import linux_only, run_python

FLOATS = [("x", TensorProto.FLOAT, None)]


@pytest.fixture
def file(tmp_path):
    onnx.save(text_model(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def overwrite(path, content):
    """In place, with the same size and times."""
    before = path.stat()
    with path.open("r+b") as stream:
        stream.write(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def test_a_second_process_imports_no_reader_and_generates_nothing(cache, file):
    program = f"""
        import sys, numpy as np, jitdnn as jd
        model = jd.load({str(file)!r})
        print(model(np.arange(5)).tobytes().hex(), model, model.get_outputs(), model.get_modelmeta())
        slow = ("onnx", "ml_dtypes", "jitdnn.graph", "jitdnn.ops.plan", "jitdnn.frontends.onnx.reader")
        print(any(name in sys.modules for name in slow))
    """
    first, second = (
        run_python(program, JITDNN_CACHE_DIR=str(cache), PYTHONHASHSEED=seed).stdout.splitlines()
        for seed in "12"
    )
    assert first[0] == second[0] and (first[1], second[1]) == ("True", "False")


@pytest.mark.parametrize("form", [Path, str, Path.read_bytes, onnx.load])
def test_every_form_of_a_model_finds_it(cache, file, form):
    assert not is_cached(assert_runs(file))
    model = assert_runs(form(file))
    assert is_cached(model)
    np.testing.assert_allclose(model(np.arange(9)), text_result(np.arange(9)), atol=1e-3)


def test_the_bits_are_those_of_a_process_with_no_cache(cache, monkeypatch, rng):
    """A later shape has another program than if it came first."""
    weights = {"w": rng.standard_normal((32, 32, 3, 3), np.float32)}
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"]),
        helper.make_node("ReduceSum", ["c"], ["y"], keepdims=0),
    ]
    content = model_of(nodes, FLOATS, weights).SerializeToString()
    images = [rng.standard_normal((1, 32, side, side), np.float32) for side in (4, 20, 5, 30, 6)]

    def results(order):
        model = jd.load(content)
        return [model(images[at]).tobytes() for at in order], is_cached(model)

    orders = [(0, 1, 2, 3, 0), (0, 1), (1, 0), (0, 3, 1), (0, 1, 2, 3, 4, 0)]
    first, second = (list(map(results, orders)) for _ in range(2))
    monkeypatch.setenv("JITDNN_CACHE_DIR", "")
    for order, *runs in zip(orders, first, second, strict=True):
        assert runs[0][0] == runs[1][0] == results(order)[0]
    assert [served for _, served in first] == [False, True, False, False, False]
    assert [served for _, served in second] == [True, True, True, True, False]


def test_any_strides_and_a_program_of_several_parts(cache, monkeypatch, rng):
    monkeypatch.setattr(executor, "PART_CYCLES", 0)
    x = rng.standard_normal((2, 8, 8, 3), np.float32).transpose(0, 3, 1, 2)[::-1]
    odd = np.zeros((2, 3, 8, 8), [("x", "f4"), ("gap", "u1")])["x"]
    odd[...] = x
    for given, is_stored in ((x, True), (x.copy(), True), (x.astype(">f4"), True), (odd, False)):
        expected = jd.load(image_model())(given)
        model = jd.load(image_model())
        np.testing.assert_array_equal(model(given), expected)
        assert is_cached(model) == is_stored
        np.testing.assert_allclose(model(given[:1]), expected[:1], atol=1e-4)


def test_inputs_and_outputs_keep_their_places_and_types(cache):
    nodes = [
        helper.make_node("Neg", ["b"], ["z"]),
        helper.make_node("Cast", ["a"], ["y"], to=TensorProto.BFLOAT16),
    ]
    inputs = [(name, TensorProto.INT32, None) for name in ("unused", "a", "b")]
    (proto := model_of(nodes, inputs, {})).graph.output.append(helper.make_tensor_value_info("z", 6, None))
    for is_second in (False, True):
        y, z = (model := jd.load(proto))([0], [1, 2], b=3)
        assert (y.dtype, y.tolist(), z.dtype, z.tolist()) == (jd.bfloat16, [1, 2], np.int32, -3)
        assert is_cached(model) == is_second


def test_a_cached_model_has_the_same_errors_and_plans(cache, file):
    def complaints(model):
        for ids in (np.arange(5) + 96, np.ones((2, 2), np.int64), np.ones(5)):
            with pytest.raises((IndexError, ValueError)) as error:
                model(ids)
            yield error.type, str(error.value)

    first, second = assert_runs(file), assert_runs(file)
    assert list(complaints(second)) == list(complaints(first)) and is_cached(second)
    assert jd.plan(second, np.arange(5)).code == jd.plan(first, np.arange(5)).code
    with pytest.raises(ValueError, match="fpmath must be"):
        jd.load(file, fpmath="quick")
    with pytest.raises(ValueError, match="threads must be"):
        jd.load(file, threads=[1])


def test_a_file_that_is_rewritten_in_place_gives_its_new_results(cache, file):
    assert_runs(file)
    overwrite(file, text_model(seed=1).SerializeToString())
    assert_runs(file, seed=1)


def test_so_does_external_data(cache, tmp_path):
    for seed in (0, 1):
        (tmp_path / str(seed)).mkdir()
        options = {"save_as_external_data": True, "location": "data", "size_threshold": 0}
        onnx.save(text_model(seed), tmp_path / f"{seed}/m.onnx", **options)
        assert not is_cached(assert_runs(tmp_path / f"{seed}/m.onnx", seed))
    assert (tmp_path / "0/m.onnx").read_bytes() == (tmp_path / "1/m.onnx").read_bytes()
    old = assert_runs(tmp_path / "0/m.onnx")
    assert is_cached(old)
    overwrite(tmp_path / "0/data", (tmp_path / "1/data").read_bytes())
    assert is_cached(assert_runs(tmp_path / "0/m.onnx", seed=1))
    (tmp_path / "0/data").unlink()
    np.testing.assert_allclose(old(np.arange(9)), text_result(np.arange(9)), atol=1e-3)
    with pytest.raises(ValueError, match="no such file"):
        jd.load(tmp_path / "0/m.onnx")
    with pytest.raises(ValueError, match="load the model by its path"):
        jd.load((tmp_path / "1/m.onnx").read_bytes())


def test_a_loaded_model_outlasts_its_file_and_the_cache(cache, file):
    assert_runs(file)
    model = jd.load(file)
    overwrite(file, text_model(seed=1).SerializeToString())
    for entry in cache.iterdir():
        entry.unlink()
    np.testing.assert_allclose(model(np.arange(9)), text_result(np.arange(9)), atol=1e-3)


def test_with_its_copy_spoiled_it_needs_its_file(cache, file):
    assert_runs(file)
    (copy,) = [each for each in cache.iterdir() if each.read_bytes().endswith(file.read_bytes())]
    overwrite(copy, copy.read_bytes()[:-100] + bytes(100))
    first, second = jd.load(file), jd.load(file)
    np.testing.assert_allclose(first(np.arange(9)), text_result(np.arange(9)), atol=1e-3)
    overwrite(file, text_model(seed=1).SerializeToString())
    with pytest.raises(ValueError, match="has changed since it was loaded"):
        second(np.arange(8))


@pytest.mark.parametrize("options", [{"fpmath": "bf16"}, {"ftz": True}, {"isa": "avx2"}, {"threads": 3}])
def test_options_are_part_of_the_key(cache, file, options):
    assert_runs(file)
    for is_second in (False, True):
        (model := jd.load(file, **options))(np.arange(5))
        assert is_cached(model) == is_second


def test_so_is_the_number_of_threads(cache, file):
    assert_runs(file)
    model, threads = assert_runs(file), jd.get_num_threads()
    try:
        jd.set_num_threads(threads + 1)
        model(np.arange(5))
    finally:
        jd.set_num_threads(threads)
    assert not is_cached(model)


@linux_only
def test_the_weights_are_held_once_in_memory_and_once_on_disk(cache, tmp_path):
    onnx.save(text_model(width=512), file := tmp_path / "wide.onnx")
    assert_runs(file, width=512)
    model = assert_runs(file, width=512)
    assert str(cache) in Path("/proc/self/maps").read_text()
    gc.disable()
    try:
        for length in range(6, 12):
            model(np.arange(length))
        assert str(cache) not in Path("/proc/self/maps").read_text()
    finally:
        gc.enable()
    assert 2 < sum(each.stat().st_size for each in cache.iterdir()) / file.stat().st_size < 2.5


def test_threads_may_bring_new_shapes_at_once(cache, file):
    assert_runs(file)
    model, results = jd.load(file), {}

    def call(length):
        results[length] = [model(np.arange(each)) for each in (5, length, 5)]

    threads = [threading.Thread(target=call, args=(length,)) for length in range(4, 10)]
    for method in ("start", "join"):
        for thread in threads:
            getattr(thread, method)()
    for length in range(4, 10):
        expected = text_result(np.r_[:5, :length, :5])
        np.testing.assert_allclose(np.concatenate(results[length]), expected, atol=1e-3)


def test_other_models_keep_just_their_kernels(cache, file, monkeypatch):
    several_calls = model_of([helper.make_node("NonZero", ["x"], ["y"])], FLOATS, {})
    own_input = model_of([helper.make_node("Identity", ["x"], ["y"])], FLOATS, {})
    for _ in range(2):
        restart()
        assert (model := jd.load(several_calls))(np.float32([0, 1])).tolist() == [[1]] and not is_cached(
            model
        )
        assert not np.shares_memory(jd.load(own_input)(x := np.float32([0, 1])), x)
        assert not is_cached(assert_runs(file, isa="reference"))
    monkeypatch.setattr(cached, "most_bytes", lambda: file.stat().st_size)
    assert not is_cached(assert_runs(file)) and not is_cached(assert_runs(file))
    assert max(each.stat().st_size for each in cache.iterdir()) < file.stat().st_size
