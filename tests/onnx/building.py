"""Small models from a few lines, and the two runtimes that they are compared with."""

import itertools

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

import jitdnn as jd
from tests.jit.checking import assert_alike

MICROSOFT = "com.microsoft"


def described(name, array, shape=None):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape if shape is None else shape
    )


class Graph:
    """`graph.Add(x, array)` adds a node. A value is its name, and an array becomes a constant."""

    def __init__(self, opset=21, outer=None):
        self.opset, self.nodes, self.inputs, self.constants, self.feed = opset, [], [], [], {}
        self._names = outer._names if outer else (f"v{number}" for number in itertools.count())

    def input(self, example, shape=None, name=None):
        name = name or next(self._names)
        self.feed[name] = np.asarray(example)
        self.inputs.append(described(name, self.feed[name], shape))
        return name

    def value(self, given):
        if given is None or isinstance(given, str):
            return given or ""
        self.constants.append(numpy_helper.from_array(np.asarray(given), next(self._names)))
        return self.constants[-1].name

    def node(self, operator, *inputs, outputs=1, **attributes):
        names = list(itertools.islice(self._names, outputs))
        self.nodes.append(helper.make_node(operator, list(map(self.value, inputs)), names, **attributes))
        return names if outputs > 1 else names[0]

    def __getattr__(self, operator):
        if not operator[0].isupper():
            raise AttributeError(operator)
        return lambda *inputs, **attributes: self.node(operator, *inputs, **attributes)

    def proto(self, *outputs):
        results = list(map(helper.make_empty_tensor_value_info, outputs))
        return helper.make_graph(self.nodes, "graph", self.inputs, results, self.constants)

    def model(self, *outputs):
        domains = dict.fromkeys([node.domain for node in self.nodes], 1) | {"": self.opset}
        imports = [helper.make_opsetid(*each) for each in domains.items()]
        return helper.make_model(self.proto(*outputs), opset_imports=imports, ir_version=10)

    def check(self, *outputs, exact=False, **options):
        """Against ONNX Runtime, on the examples. Returns the loaded model."""
        ours = jd.load(model := self.model(*outputs), strict=True, **options)
        assert_alike(ours.run(None, self.feed), session(model).run(None, self.feed), exact)
        return ours


def session(model):
    """With no fusions of its own, which may round differently."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def kernels(model, feed):
    """The names of its steps' kernels."""
    return [each.plan.impl for each in jd.plan(model, **feed)._compiled.steps if each.plan]
