"""A graph that grows by valid nodes, with an example of each value."""

import math
import warnings
from typing import NamedTuple

import numpy as np
from onnx import checker, defs, helper, numpy_helper, shape_inference
from onnx.reference import ReferenceEvaluator

from tests.onnx.building import Graph, described

_LARGEST, _MOST_ELEMENTS = 2000, 40_000


class Unsuitable(Exception):
    """The opset lacks that node, or it does not suit its operands."""


class Tensor(NamedTuple):
    name: str
    example: np.ndarray
    is_exact: bool  # no rounding went into it, so comparing or rounding it gives one answer

    def __getattr__(self, name):
        return getattr(self.example, name)


def require(condition):
    if not condition:
        raise Unsuitable


def in_reference(model, feed):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return list(map(np.asarray, ReferenceEvaluator(model).run(None, feed)))


class Growing(Graph):
    def __init__(self, draw):
        super().__init__(draw.choice([7, 9, 10, 11, 12, 13, 14, 17, 18, 19, 20, 21, 22, 23]))
        self.draw, self.tensors, self.suits_the_reference = draw, [], True

    def numbers(self, shape, dtype, low=-3, high=3):
        low = max(low, 0) if np.dtype(dtype).kind in "ub" else low
        values = self.draw.numbers.integers(low, high, shape, endpoint=True)
        return np.asarray(values % 2 if dtype == np.bool_ else values).astype(dtype)

    def fresh(self, example, shape=None):
        self.tensors.append(Tensor(self.input(example, shape), example, True))
        return self.tensors[-1]

    def operand(self, shape, dtype, low=-3, high=3):
        """Mostly a constant."""
        values = self.numbers(shape, dtype, low, high)
        return self.fresh(values) if (low, high) == (-3, 3) and self.draw.chance(0.15) else values

    def maybe(self, value):
        """Or else the default."""
        return value if self.draw.chance(0.6) else None

    def axis(self, rank, axis=None):
        require(rank)
        axis = self.draw.randrange(rank) if axis is None else axis
        return axis - rank * (self.opset >= 11 and self.draw.chance(0.4))

    def axes(self, rank):
        require(rank)
        return [self.axis(rank, each) for each in self.draw.sample(range(rank), self.draw.randint(1, rank))]

    def add(self, operator, *inputs, outputs=1, rounds=False, **settings):
        """A setting is an attribute or an input, as the opset has it. One that it lacks is left out."""
        require(defs.has(operator, self.opset))
        schema, inputs = defs.get_schema(operator, self.opset), list(inputs)
        require(not schema.deprecated)
        inputs += [settings.get(each.name) for each in schema.inputs[len(inputs) :]]
        while inputs and inputs[-1] is None:
            inputs.pop()
        attributes = {
            name: each.tolist() if isinstance(each, np.ndarray | np.generic) else each
            for name, each in settings.items()
            if name in schema.attributes and each is not None
        }
        given = [each if each is None or type(each) is Tensor else self._constant(each) for each in inputs]
        self.node(operator, *[each and each.name for each in given], outputs=outputs, **attributes)
        try:
            examples = self._examples(schema, list(filter(None, given)))
        except Exception:  # the reference's errors are of any type
            self.nodes.pop()
            raise Unsuitable from None
        # It has these wrong: old axes, old batch norms as if in training, and a zero point before rounding.
        is_old = operator.endswith(("Softmax", "Hardmax", "BatchNormalization")) and self.opset < 14
        self.suits_the_reference &= not (is_old or operator.startswith("QLinear"))
        is_exact = not rounds and all(each.is_exact for each in given if each)
        made = [
            Tensor(name, each, is_exact and each.dtype != np.float16)
            for name, each in zip(self.nodes[-1].output, examples, strict=True)
        ]
        self.tensors += made
        return made if outputs > 1 else made[0]

    def _constant(self, given):
        return Tensor(self.value(given), np.asarray(given), True)

    def _examples(self, schema, given):
        node, imports = self.nodes[-1], [helper.make_opsetid("", self.opset)]
        feed = {each.name: each.example for each in given}
        infos = [described(*each) for each in feed.items()]
        (context := checker.C.CheckerContext()).opset_imports = {"": self.opset}
        context.ir_version = 10
        checker.check_node(node, context)
        known = {name: numpy_helper.from_array(each) for name, each in feed.items() if each.size <= 16}
        types = shape_inference.infer_node_outputs(
            schema, node, {each.name: each.type for each in infos}, known, opset_imports=imports
        )
        graph = helper.make_graph([node], "node", infos, [*map(helper.make_empty_tensor_value_info, types)])
        results = dict(
            zip(types, in_reference(helper.make_model(graph, opset_imports=imports), feed), strict=True)
        )
        for name, each in results.items():
            inferred = types[name].tensor_type  # which catches some of the reference's faults
            require(each.dtype == helper.tensor_dtype_to_np_dtype(inferred.elem_type))
            require(not inferred.HasField("shape") or len(inferred.shape.dim) == each.ndim)
            axes = zip(inferred.shape.dim, each.shape, strict=False)
            require(all(axis.dim_value == length for axis, length in axes if axis.HasField("dim_value")))
            require(each.ndim <= 6 and math.prod(filter(None, each.shape)) <= _MOST_ELEMENTS)
            require((abs(each.astype(float)) <= _LARGEST).all())
        return [results[name] for name in node.output]
