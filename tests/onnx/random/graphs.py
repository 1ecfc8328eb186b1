"""From a seed to a model, and its checked calls.

Each of the two other runtimes has faults and gaps of its own, so a result must agree with either.
"""

import contextlib
from functools import cached_property

import numpy as np
import onnx

import jitdnn as jd
from tests.onnx.building import session
from tests.onnx.random import layers  # noqa: F401  which adds its moves
from tests.onnx.random.growing import Growing, Unsuitable, in_reference
from tests.onnx.random.moves import MOVES, TYPES

_TOLERANCES = {2: 2e-2, 4: 2e-4, 8: 1e-6}  # attributes are float32, even beside float64


def _first_input(graph):
    draw, dtype = graph.draw, graph.draw.choice(TYPES)
    shape = list(draw.shape(draw.choice([0, 1, 2, 2, 3, 3]), 300 if draw.is_emulated else 3000))
    if draw.chance(0.45):
        sides = [draw.randint(1, 6 if draw.is_emulated else 12) for _ in range(draw.choice([1, 2, 2, 2, 3]))]
        shape, dtype = [draw.randint(1, 2), draw.size(36), *sides], np.float32
    declared = [f"axis {at}" if draw.chance(0.3) else length for at, length in enumerate(shape)]
    graph.fresh(graph.numbers(shape, dtype), declared)


def _grown(draw):
    graph, wanted = Growing(draw), draw.size(20, 2)
    _first_input(graph)
    for _ in range(200):
        x = graph.tensors[-1] if draw.chance(0.7) else draw.choice(graph.tensors)
        with contextlib.suppress(Unsuitable):
            draw.choices(list(MOVES), MOVES.values())[0](graph, x)
        if len(graph.nodes) >= wanted:
            break
    return graph


def _difference(got, wanted, tolerance):
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        return f"{got.dtype} {got.shape}, not {wanted.dtype} {wanted.shape}"
    got, wanted = got.astype(float), wanted.astype(float)
    margin = tolerance * abs(wanted[np.isfinite(wanted)]).max(initial=1)
    wrong = ~np.isclose(got, wanted, 0, margin, equal_nan=True)
    return (
        f"{wrong.sum()} of {wrong.size} differ: {got[wrong][0]}, not {wanted[wrong][0]}"
        if wrong.any()
        else ""
    )


class RandomModel:
    def __init__(self, draw):
        self.graph = graph = _grown(draw)
        read = {name for node in graph.nodes for name in node.input}
        made = [each for each in graph.tensors if each.name not in graph.feed] or graph.tensors
        self.outputs = [each for each in made if each.name not in read or draw.chance(0.1)]
        self.model = graph.model(*[each.name for each in self.outputs])
        self.shapes = {name: each.shape for name, each in graph.feed.items()}
        self.tolerance = max(
            [_TOLERANCES[each.itemsize] for each in graph.tensors if each.dtype.kind == "f"], default=0
        )
        self.loaded, self.calls = None, 0

    def __str__(self):
        text = onnx.printer.to_text(self.model.graph)
        return f"opset {self.graph.opset}, inputs {self.shapes}\n{text[-6000:]}"

    @cached_property
    def _session(self):
        with contextlib.suppress(Exception):  # it lacks many operators for many types
            return session(self.model)

    def _feed(self, draw):
        first = self.graph.inputs[0]
        if 0 < self.calls < 4 or (self.calls and draw.chance(0.05)):
            self.shapes[first.name] = tuple(
                draw.size(2 * length + 3) if axis.dim_param else length
                for axis, length in zip(
                    first.type.tensor_type.shape.dim, self.graph.feed[first.name].shape, strict=True
                )
            )
        examples = self.graph.feed.items()
        return {
            name: self.graph.numbers(self.shapes[name], x.dtype) if self.calls else x for name, x in examples
        }

    def _answers(self, feed):
        """The reference takes much that is invalid, so it has no say alone on shapes that it has not met."""
        is_valid = all(self.shapes[name] == each.shape for name, each in self.graph.feed.items())
        with contextlib.suppress(Exception):
            yield self._session.run(None, feed)
            is_valid = True
        with contextlib.suppress(Exception):
            yield from [in_reference(self.model, feed)] if is_valid and self.graph.suits_the_reference else []

    def check(self, draw, isa, threads):
        self.loaded = self.loaded or jd.load(self.model, strict=True, isa=isa, threads=threads)
        feed, refusal = self._feed(draw), None
        placed = {name: draw.place(each, is_dense=self.calls % 8 != 4) for name, each in feed.items()}
        feed = {name: each.copy() for name, each in placed.items()}
        try:
            results = self.loaded.run(None, placed)
        except (ValueError, IndexError) as error:
            refusal = error
        faults = {}
        # Each of the two takes some invalid shapes, and both take a window that is larger than its image.
        is_doubted = refusal and "kernel is larger" not in str(refusal) and len([*self._answers(feed)]) == 2
        if is_doubted or (refusal and not self.calls):
            raise refusal
        # ONNX Runtime can crash on an array that a new size has left empty.
        is_emptied = not refusal and any(
            x.size > y.size == 0 for x, y in zip(self.outputs, results, strict=True)
        )
        for number, answers in enumerate(
            () if refusal or (is_emptied and self.calls) else self._answers(feed)
        ):
            for output, got, wanted in zip(self.outputs, results, answers, strict=True):
                is_exact = output.is_exact and abs(wanted.astype(float)).max(initial=0) < 2**20
                fault = _difference(got, wanted, 0 if is_exact else self.tolerance)
                earlier = faults.pop(output.name, [])
                faults |= {output.name: [*earlier, fault]} if fault and (earlier or not number) else {}
            if not faults:
                break
        self.calls += 1
        assert not faults, faults
        assert all(np.array_equal(placed[name], each) for name, each in feed.items()), "an input was changed"


def onnx_graph(draw):
    """For the stress runner: one model, on ever new data, and now and then new sizes."""
    model = RandomModel(draw)
    while True:
        yield model
