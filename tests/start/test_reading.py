"""A usual model is read without importing `onnx`, and just as `onnx` would read it."""

import gc

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx import TensorProto, defs, helper, numpy_helper

import jitdnn as jd
from jitdnn.frontends.onnx import protos, schema_rows, schemas
from jitdnn.frontends.onnx.files import array_of
from jitdnn.frontends.onnx.protos import Message, quickly_parsed
from tests.start.models import image_model, model_of, text_model, text_result
from tests.tools import linux_only, run_python
from tools import list_schemas


def assert_same(ours, theirs):
    if isinstance(ours, Message):
        for name, kind, repeats in ours._fields.values():
            if kind != "view" or name == "raw_data":
                assert repeats or ours.HasField(name) == theirs.HasField(name)
                if repeats or ours.HasField(name):
                    assert_same(getattr(ours, name), getattr(theirs, name))
    elif isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert ours == theirs or (ours != ours and theirs != theirs)


def through_a_file(graph):
    return quickly_parsed(memoryview(helper.make_model(graph).SerializeToString())).graph


def test_a_usual_model_imports_neither_onnx_nor_ml_dtypes(tmp_path):
    onnx.save(image_model(), tmp_path / "image.onnx")
    onnx.save(text_model(), tmp_path / "text.onnx", save_as_external_data=True, size_threshold=0)
    run_python(f"""
        import sys, numpy as np, jitdnn as jd
        assert jd.load({str(tmp_path / "image.onnx")!r})(np.ones((2, 3, 8, 8), "f4")).shape == (2, 196)
        assert jd.load({str(tmp_path / "text.onnx")!r})(np.arange(3)).shape == (3, 64)
        assert not {{"onnx", "ml_dtypes", "google.protobuf"}} & set(sys.modules)
    """)


def test_damaged_files_are_read_as_onnx_reads_them_or_left_to_it(rng):
    whole, compared = image_model().SerializeToString(), 0
    assert_same(quickly_parsed(memoryview(whole)), image_model())
    for _ in range(3000):
        content = bytearray(whole[: None if rng.random() < 0.9 else rng.integers(1, len(whole))])
        for at in rng.integers(len(content), size=rng.integers(1, 4)):
            content[at] = rng.choice([content[at] ^ 1 << rng.integers(8), rng.integers(256)])
        if ours := quickly_parsed(memoryview(content)):
            try:
                theirs = onnx.load_model_from_string(bytes(content))
            except DecodeError:  # in a part that is never used
                continue
            if not has_unknown_numbers(ours):
                assert_same(ours, theirs)
                compared += 1
    assert compared > 1000


def has_unknown_numbers(model):
    """protobuf sets aside a number that an enum lacks."""
    attributes = [each for node in model.graph.node for each in node.attribute]
    tensors = [*model.graph.initializer, *[each.t for each in attributes]]
    return any(each.type > 14 for each in attributes) or any(each.data_location > 1 for each in tensors)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"])
def test_every_way_to_hold_a_tensor(dtype, raw):
    values = np.array([[0, 1, -1], [2**40 + 3, -(2**62), 127]]).astype("i2" if dtype == "f2" else "i8")
    values = values.astype(dtype)
    element = helper.np_dtype_to_tensor_dtype(values.dtype)
    tensor = helper.make_tensor("t", element, values.shape, values.tobytes() if raw else values, raw)
    (read,) = through_a_file(helper.make_graph([], "", [], [], [tensor])).initializer
    np.testing.assert_array_equal(array_of(read, None), numpy_helper.to_array(tensor), strict=True)
    tensor.dims[0] = 3
    (read,) = through_a_file(helper.make_graph([], "", [], [], [tensor])).initializer
    with pytest.raises(ValueError, match="does not hold"):
        array_of(read, None)


def test_a_file_with_very_many_values_is_left_to_onnx(monkeypatch):
    monkeypatch.setattr(protos, "_MOST_VALUES", 20)
    content = text_model().SerializeToString()
    assert quickly_parsed(memoryview(content)) is None
    np.testing.assert_allclose(jd.load(content)(np.arange(5)), text_result(np.arange(5)), atol=1e-4)


def test_the_table_has_the_installed_schemas():
    installed = {"": defs.onnx_opset_version(), "ai.onnx.ml": defs.onnx_ml_opset_version()}
    # The newest opset of a release may still change.
    shared = {domain: min(newest, installed[domain]) - 1 for domain, newest in schema_rows.NEWEST.items()}
    rows = set(list_schemas.rows(shared))
    assert len(rows) > 250 and rows <= set(schema_rows.ROWS.splitlines())


def test_the_table_accepts_no_node_that_the_checker_refuses(rng):
    examples = {1: 0.5, 2: 1, 3: "text", 6: [0.5], 7: [1], 8: ["text"]}
    accepted = 0
    for schema in defs.get_all_schemas_with_history():
        operator = schemas.Operator(schema.domain, schema.name, schema.since_version)
        for _ in range(12 if (row := schemas._row(operator)) else 0):
            counts = np.add([schema.min_input, schema.min_output], rng.choice([-1, 0, 0, 1, 1, 2], 2))
            names = [[f"v{at}" * (rng.random() < 0.95) for at in range(count)] for count in counts]
            attributes = {
                name: examples.get(number if rng.random() < 0.95 else 2, 1)
                for name, number in row.attributes.items()
                if rng.random() < 0.8
            }
            node = helper.make_node(schema.name, *names, domain=schema.domain, **attributes)
            if row.accepts(through_a_file(helper.make_graph([node], "", [], [])).node[0]):
                onnx.checker.check_node(node, schemas._context(((schema.domain, operator.opset),)))
                accepted += 1
    assert accepted > 500


def test_a_node_that_breaks_the_standard_is_refused_at_load():
    node = helper.make_node("Concat", ["x", "x"], ["y"], axis=0.5)
    with pytest.raises(ValueError, match="Concat 'y': Mismatched attribute type"):
        jd.load(model_of([node], [("x", TensorProto.FLOAT, [2])], {}))


def test_the_collector_is_left_as_it_was_found():
    def fails(x):
        assert not gc.isenabled()
        raise KeyError

    for switch, is_enabled in ((gc.disable, False), (gc.enable, True)):
        switch()
        jd.load(text_model())(np.arange(5))
        with pytest.raises(KeyError):
            jd.jit(fails)(1.0)
        assert gc.isenabled() == is_enabled


@linux_only
def test_also_in_a_child_that_is_forked_while_another_thread_traces():
    run_python("""
        import gc, os, threading, jitdnn as jd
        tracing, forked = threading.Event(), threading.Event()
        thread = threading.Thread(target=jd.jit(lambda x: tracing.set() or forked.wait() + x), args=(1.0,))
        thread.start()
        tracing.wait()
        if not (child := os.fork()):
            os._exit(not gc.isenabled())
        forked.set()
        assert os.waitpid(child, 0)[1] == 0
    """)
