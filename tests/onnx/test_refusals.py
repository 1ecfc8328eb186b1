"""Files that are damaged, or that reach outside their folder."""

import numpy as np
import onnx
import pytest
from onnx import helper

import jitdnn as jd
from jitdnn.frontends.onnx import reader
from tests.jit.checking import assert_alike, whole
from tests.onnx.building import Graph

W, X = whole(12, 20), whole(3, 12)


@pytest.fixture
def proto():
    g = Graph()
    return g.model(g.Relu(g.MatMul(g.input(X), W)))


def refuses(source, cause):
    with pytest.raises(ValueError, match=cause):
        jd.load(source)


def test_a_damaged_file(proto):
    content = proto.SerializeToString()
    for damaged in (b"", b"no protobuf at all", *[content[:end] for end in range(1, len(content), 97)]):
        refuses(damaged, "not an ONNX model, or is damaged")


def test_a_cycle(proto):
    proto.graph.node[0].input[0] = proto.graph.node[1].output[0]
    refuses(proto, "a cycle through")


def test_a_value_that_nothing_makes(proto):
    proto.graph.node[1].input[0] = "nowhere"
    refuses(proto, "Relu 'v.': nothing in the graph makes the value 'nowhere'")


def test_a_node_that_breaks_the_standard(proto):
    del proto.graph.node[0].input[1]
    refuses(proto, "MatMul 'v.'.*input size 1")


def test_an_old_opset(proto):
    proto.opset_import[0].version = 5
    refuses(proto, "older than 7")


@pytest.mark.parametrize("shape", [[2**40, 2**40], [2**31, 8], [-12, -20], [12, 21]])
def test_an_absurd_declared_size(proto, shape):
    proto.graph.initializer[0].dims[:] = shape
    refuses(proto, "the tensor 'v2'")


def test_an_absurd_sparse_tensor(proto):
    values, places = (onnx.numpy_helper.from_array(each, "v2") for each in (W[0, :2], np.int64([0, 21])))
    del proto.graph.initializer[:]
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, W.shape))
    assert_alike(jd.load(proto)(X)[:, :3], np.maximum(X[:, :3] * [*W[0, :2], np.float32(0)], 0))
    proto.graph.sparse_initializer[0].dims[:] = 2**30, 2**30
    refuses(proto, "impossible shape")


def calling(calls, depth):
    """Each function calls the next so many times."""
    g, opsets = Graph(), [helper.make_opsetid("", 21), helper.make_opsetid("own", 1)]
    model = g.model(g.F0(g.input(X), domain="own"))
    for at in range(depth):
        name, domain = (f"F{at + 1}", "own") if at + 1 < depth else ("Neg", "")
        nodes = [helper.make_node(name, [f"x{n}"], [f"x{n + 1}"], domain=domain) for n in range(calls)]
        model.functions.append(helper.make_function("own", f"F{at}", ["x0"], [f"x{calls}"], nodes, opsets))
    return model


def test_functions_nest_up_to_the_limit():
    assert_alike(jd.load(calling(1, reader.MOST_DEPTH))(X), -X)
    refuses(calling(1, reader.MOST_DEPTH + 1), "may nest 64 deep")


def test_functions_that_multiply_their_nodes(monkeypatch):
    monkeypatch.setattr(reader, "MOST_NODES", 1000)
    refuses(calling(2, 40), "1,000 nodes")


@pytest.fixture
def external(proto, tmp_path):
    """Saves the model in a folder, with its weights said to be at that location."""
    (folder := tmp_path / "folder").mkdir()
    for each in (tmp_path / "outside.bin", folder / "inside.bin"):
        each.write_bytes(b"skip" + W.tobytes())

    def save(location, offset=4, length=W.nbytes):
        tensor = proto.graph.initializer[0]
        tensor.ClearField("raw_data")
        tensor.data_location = tensor.EXTERNAL
        del tensor.external_data[:]
        for key, value in {"location": location, "offset": offset, "length": length}.items():
            tensor.external_data.add(key=key, value=str(value))
        (folder / "model.onnx").write_bytes(proto.SerializeToString())
        return folder / "model.onnx"

    return save


def test_external_data_is_read_once(external):
    model = jd.load(path := external("inside.bin"))
    (path.parent / "inside.bin").unlink()
    assert_alike(model(X), np.maximum(X @ W, 0), exact=True)
    refuses(path, "no such file")
    refuses(path.read_bytes(), "load the model by its path")


def test_external_data_outside_the_folder(external, tmp_path):
    for location in ("../outside.bin", tmp_path / "outside.bin", "../folder/../outside.bin"):
        refuses(external(location), "outside the model's folder")


def test_links_that_lead_outside_the_folder(external, tmp_path):
    (tmp_path / "folder/link.bin").symlink_to(tmp_path / "outside.bin")
    (tmp_path / "folder/up").symlink_to(tmp_path)
    for location in ("link.bin", "up/outside.bin"):
        refuses(external(location), "outside the model's folder")


def test_a_linked_model_may_have_its_data_beside_its_target(external, tmp_path):
    """As in Hugging Face's cache."""
    (snapshot := tmp_path / "snapshot").mkdir()
    (snapshot / "model.onnx").symlink_to(external("weights"))
    (snapshot / "weights").symlink_to(tmp_path / "folder/inside.bin")
    assert_alike(jd.load(snapshot / "model.onnx")(X), np.maximum(X @ W, 0), exact=True)


@pytest.mark.parametrize(("offset", "length"), [(8, W.nbytes), (-4, W.nbytes), (0, 2**60), (4, 16), ("x", 4)])
def test_external_data_of_the_wrong_size(external, offset, length):
    refuses(external("inside.bin", offset, length), "the tensor 'v2'")
