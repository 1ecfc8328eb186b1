"""What `load` takes and gives."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import helper

import jitdnn as jd
from tests.jit.checking import assert_alike, normal, whole
from tests.levels import on_levels
from tests.memory import guarded
from tests.onnx.building import Graph, session

W, X, Y = whole(12, 20), whole(3, 12), whole(3, 20)


def two_in_two_out(w=W):
    g = Graph()
    product = g.MatMul(g.input(X, ["rows", 12], "x"), w)
    model = g.model(product, g.Add(product, g.input(Y, ["rows", 20], "y")))
    for output in model.graph.output:
        output.CopyFrom(helper.make_tensor_value_info(output.name, 1, ["rows", 20]))
    return model


@pytest.fixture(scope="module")
def model():
    return jd.load(two_in_two_out())


def test_every_kind_of_source(tmp_path):
    onnx.save(proto := two_in_two_out(), path := tmp_path / "model.onnx")
    for source in (path, str(path), path.read_bytes(), proto):
        assert_alike(jd.load(source)(X, Y), (X @ W, X @ W + Y), exact=True)
    assert proto == two_in_two_out()
    with pytest.raises(TypeError, match="a path, bytes or a ModelProto"):
        jd.load(3)
    with pytest.raises(FileNotFoundError):
        jd.load(tmp_path / "none.onnx")


@on_levels("reference", "avx2", "avx512")
def test_inputs_go_by_place_or_name_with_any_strides(isa):
    model, x = jd.load(two_in_two_out(), isa=isa, threads=2), guarded(X.T.copy()[::-1].T)
    for results in (model(x, Y), model(x, y=Y.tolist()), model(y=Y, x=x)):
        assert_alike(results, (x @ W, x @ W + Y), exact=True)
    assert jd.plan(model, x, Y).isa == isa


def test_it_stands_in_for_a_session():
    proto = two_in_two_out()
    proto.producer_name, proto.model_version = "a test", 3
    helper.set_model_props(proto, {"labels": "a b"})
    ours, theirs, feed = jd.load(proto), session(proto), {"x": X, "y": Y}
    for method in ("get_inputs", "get_outputs"):
        own, other = ([(a.name, a.type, a.shape) for a in getattr(each, method)()] for each in (ours, theirs))
        assert own == other
    for field, value in ours.get_modelmeta()._asdict().items():
        assert value == getattr(theirs.get_modelmeta(), field)
    names = [each.name for each in ours.get_outputs()]
    for wanted in (None, names[::-1], names[1:]):
        assert_alike(ours.run(wanted, feed), theirs.run(wanted, feed), exact=True)
    with pytest.raises(ValueError, match="no output 'z'"):
        ours.run(["z"], feed)


@pytest.mark.parametrize(
    ("inputs", "named", "cause"),
    [
        ([X], {}, "'y' is missing"),
        ([X], {"why": Y}, "'why' is unknown"),
        ([X, Y], {"x": X}, "given twice"),
        ([X, Y, Y], {}, "3 inputs"),
        ([X[0], Y], {}, r"given the shape \[12\]"),
        ([Y, Y], {}, r"given the shape \[3, 20\]"),
        ([X, Y[:2]], {}, "Add 'v.'.*broadcast"),
        ([X.astype(float), Y], {}, "cast it to float32"),
        ([None, Y], {}, "is None"),
        ([{"x": X}, Y], {}, "is a dict: call model"),
    ],
)
def test_a_wrong_input_says_what_the_model_expects(model, inputs, named, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        model(*inputs, **named)
    assert "'x': tensor(float) of shape ['rows', 12]" in str(caught.value)


def test_results_are_new_arrays():
    g = Graph()
    x = g.input(X)
    doubled = g.Add(x, x)
    branch = Graph(outer=g)
    chosen = g.If(True, then_branch=branch.proto(x), else_branch=branch.proto(x))
    model = jd.load(g.model(g.Identity(x), g.Identity(W), doubled, g.Identity(doubled), chosen))
    for _ in range(3):
        given = X.copy()
        for result, wanted in zip(model(given), (X, W, 2 * X, 2 * X, X), strict=True):
            assert_alike(result, wanted, exact=True)
            result += 1
        assert_alike(given, X, exact=True)


def test_a_replaced_file_gives_the_new_weights_result(tmp_path):
    models = []
    for w in (W, -W):
        onnx.save(two_in_two_out(w), tmp_path / "model.onnx")
        models.append(jd.load(tmp_path / "model.onnx"))
        assert_alike(models[-1](X, Y)[0], X @ w, exact=True)
    assert_alike(models[0](X[:2], Y[:2])[0], X[:2] @ W, exact=True)


def test_threads_share_a_model(model):
    def call(rows):
        x, y = whole(rows, 12), whole(rows, 20)
        assert_alike(model(x, y)[1], x @ W + y, exact=True)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(call, [*range(24)] * 3))


def test_fpmath_reaches_the_products():
    g = Graph()
    proto = g.model(g.MatMul(g.input(x := normal(64, 64)), normal(64, 64, seed=1)))
    assert "vdpbf16ps" in jd.plan(jd.load(proto, fpmath="bf16", isa="avx512_bf16"), x).asm()
    assert "vdpbf16ps" not in jd.plan(jd.load(proto, isa="avx512_bf16"), x).asm()


def test_a_local_function_takes_attributes_and_their_defaults():
    node = helper.make_node("LeakyRelu", ["a"], ["b"])
    node.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    node.attribute[0].ref_attr_name = "slope"
    opsets, default = [helper.make_opsetid("", 21)], [helper.make_attribute("slope", 0.5)]
    g = Graph()
    proto = g.model(g.Leak(x := g.input(X), domain="own", slope=0.25), g.Leak(x, domain="own"))
    proto.functions.append(helper.make_function("own", "Leak", ["a"], ["b"], [node], opsets, [], default))
    assert_alike(jd.load(proto, strict=True)(X), (np.maximum(X, X / 4), np.maximum(X, X / 2)), exact=True)


def test_nodes_may_come_in_any_order():
    g = Graph()
    last = g.Neg(g.Abs(g.input(X)))
    g.nodes.reverse()
    assert_alike(jd.load(g.model(last))(X), -abs(X), exact=True)


def test_a_node_with_no_generated_code_runs_in_the_reference_after_one_warning():
    g, x = Graph(), np.float32([[[2, 1], [1, 3]], [[1, 0], [0, 4]], [[4, 0], [0, 1]]])
    first = g.Det(g.Neg(name := g.input(x)))
    proto = g.model(g.Neg(g.Unique(g.Round(g.Add(first, g.Det(name))))))
    with pytest.warns(RuntimeWarning, match="Det, Unique") as caught:
        model = jd.load(proto)
        results = [model(x), model(x)]
    assert [each.filename for each in caught] == [__file__]
    assert_alike(results, [np.float32([-8, -10])] * 2)
    assert "in Python: Unique" in jd.plan(model, x).explain()
    with pytest.raises(NotImplementedError, match="Det, Unique"):
        jd.load(proto, strict=True)


def test_an_operator_that_nothing_knows_is_named():
    g = Graph()
    with pytest.raises(NotImplementedError, match="'Magic' of the domain 'own'"):
        jd.load(g.model(g.Magic(g.input(X), domain="own")))


def test_a_missing_extra_names_its_command():
    code = "import sys; sys.modules['onnx'] = None; import jitdnn.onnx_backend"
    assert (
        'pip install "onnx>=1.19"'
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
