"""Programs and models of any size, to show that time and memory grow in step with the work.

`python -m tests.stress.growth` prints what each takes at its usual size, and at ten times that.
"""

import sys
import time
import tracemalloc
import warnings

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import jitdnn as jd
from jitdnn.cli.display import print_table
from tests.jit.checking import normal

X = normal(4, 16)


def _traced(function, *arguments):
    return lambda: jd.jit(function)(*arguments)


def chain(size):
    def function(x):
        for _ in range(size // 2):
            x = x * 0.5 + 1
        return x

    return _traced(function, X)


def layers(size):
    weights = list(normal(size // 20, 3, 16, 16) / 4)

    def function(x):
        for w in weights:
            scores = (x @ w[0]) @ (x @ w[1]).T
            e = np.exp(scores - scores.max(-1, keepdims=True))
            x = x + e / e.sum(-1, keepdims=True) @ (x @ w[2])
            x = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1)
        return x

    return _traced(function, X)


def convolutions(size):
    weights = list(normal(size // 5, 4, 4, 3) / 4)

    def function(x):
        for w in weights:
            x = np.maximum(jd.conv(x, w, padding=1) * 0.5 + 0.25, 0) + x[..., ::-1] * 0.5
        return x

    return _traced(function, X[None])


def writes(size):
    def function(x):
        for row in range(1, len(x)):
            x[row] = x[row - 1] * 0.5 + 1

    return _traced(function, normal(size // 3, 16))


def long_lives(size):
    """Every value lives until the second half reads it."""

    def function(x):
        kept = [x := np.cumsum(x, 1) / 16 for _ in range(size // 4)]
        for each in reversed(kept):
            x = np.cumsum(x * each, 1)
        return x

    return _traced(function, X)


def fan_out(size):
    weights = list(normal(size // 2, 16, 2))
    return _traced(lambda x: np.stack([(x @ w).sum(1) for w in weights]), X)


def arguments(size):
    """As an optimiser's step has."""

    def function(parameters, gradients):
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter -= 0.5 * gradient
        return [each.sum() for each in parameters]

    return _traced(function, *([X.copy() for _ in range(size // 10)] for _ in range(2)))


def _loaded(nodes, outputs, weights=()):
    """It meets three lengths, so a template is made and used."""
    x, *results = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 16]) for name in ["v0", *outputs]
    )
    tensors = [numpy_helper.from_array(array, name) for name, array in weights]
    graph = helper.make_graph(nodes, "grown", [x], results, tensors)
    content = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]).SerializeToString()
    return lambda: list(map(jd.load(content), (normal(rows, 16) for rows in (5, 6, 7))))


def model_layers(size):
    nodes, count = [], size // 4
    for at in range(count):
        nodes += [
            helper.make_node("MatMul", [f"v{at}", f"w{at}"], [f"p{at}"]),
            helper.make_node("Shape", [f"p{at}"], [f"s{at}"]),
            helper.make_node("Softmax", [f"p{at}"], [f"q{at}"]),
            helper.make_node("Reshape", [f"q{at}", f"s{at}"], [f"v{at + 1}"]),
        ]
    return _loaded(nodes, [f"v{count}"], [(f"w{at}", normal(16, 16, seed=at)) for at in range(count)])


def model_outputs(size):
    nodes = [helper.make_node("Softmax", [f"v{at}"], [f"v{at + 1}"]) for at in range(size // 4)]
    return _loaded(nodes[::-1], [f"v{at + 1}" for at in range(len(nodes))])


def model_stages(size):
    """Each branch ends a native call."""
    nodes, count = [], size // 20
    for at in range(count):
        result = helper.make_tensor_value_info("r", TensorProto.FLOAT, None)
        branch = helper.make_graph([helper.make_node("Neg", [f"v{at}"], ["r"])], "branch", [], [result])
        nodes += [
            helper.make_node("ReduceMax", [f"v{at}"], [f"m{at}"], keepdims=0),
            helper.make_node("Cast", [f"m{at}"], [f"c{at}"], to=TensorProto.BOOL),
            helper.make_node("If", [f"c{at}"], [f"v{at + 1}"], then_branch=branch, else_branch=branch),
        ]
    return _loaded(nodes, [f"v{count}"])


KINDS = [chain, layers, convolutions, writes, long_lives, fan_out, arguments]
KINDS += [model_layers, model_outputs, model_stages]
USUAL = 1000  # operations, about as many as a model with twelve layers of attention has


def _seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


if __name__ == "__main__":
    warnings.simplefilter("error")
    rows = []
    for kind in (each for each in KINDS if each.__name__ in sys.argv[1:] or not sys.argv[1:]):
        (calls := [kind(USUAL), kind(10 * USUAL)])[0]()  # which generates the kernels
        times, sizes = ([measure(call) for call in calls] for measure in (_seconds, peak_bytes))
        rows.append(
            [kind.__name__, *(f"{each:.2f}" for each in times), *(f"{each / 2**20:.1f}" for each in sizes)]
        )
    print_table(["kind", "seconds", "at ten times", "MiB", "at ten times"], rows)
