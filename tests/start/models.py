"""Small models, with weights that a seed chooses."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import jitdnn as jd


def model_of(nodes, inputs, weights, opset=17):
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info(*each) for each in inputs],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(values, name) for name, values in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], producer_name="tests")


def text_weights(seed=0, width=64):
    rng = np.random.default_rng(seed)
    shapes = {"table": (100, width), "w": (width, width), "b": (width,)}
    return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def text_model(seed=0, width=64):
    """Any number of tokens. It has weights that are packed, weights that are not, and a check of indices."""
    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["x"], axis=0),
        helper.make_node("Gemm", ["x", "w", "b"], ["h"], alpha=0.5),
        helper.make_node("Relu", ["h"], ["y"]),
    ]
    return model_of(nodes, [("ids", TensorProto.INT64, ["length"])], text_weights(seed, width))


def text_result(ids, seed=0, width=64):
    table, w, b = text_weights(seed, width).values()
    return np.maximum(0.5 * table[ids].astype(float) @ w + b, 0)


def image_model():
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"], pads=[1, 1, 1, 1], auto_pad="NOTSET"),
        helper.make_node("MaxPool", ["c"], ["p"], kernel_shape=[2, 2]),
        helper.make_node("Constant", [], ["shape"], value=helper.make_tensor("", 7, [2], [0, -1])),
        helper.make_node("Reshape", ["p", "shape"], ["y"]),
    ]
    weights = {"w": np.random.default_rng(0).standard_normal((4, 3, 3, 3), np.float32)}
    return model_of(nodes, [("x", TensorProto.FLOAT, [None, 3, 8, 8])], weights)


def is_cached(model):
    """Whether it has run from the disk cache so far, without being read."""
    return getattr(model._call, "_flow", True) is None


def assert_runs(source, seed=0, length=5, width=64, **options):
    """Loads a `text_model`, and returns it if its result is right."""
    model, ids = jd.load(source, **options), np.arange(length)
    np.testing.assert_allclose(model(ids), text_result(ids, seed, width), atol=1e-3)
    return model
