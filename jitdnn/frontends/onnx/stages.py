"""Cuts a network into native calls, as few as can be, and runs them.

Most models are one call. Another begins where Python must see a value that depends on data: a shape, a
branch, or the input of a node that has no generated code. Each node goes to the earliest stage that has its
inputs. But one that depends only on weights and shapes is traced again in each stage that needs it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ...graph.nodes import Source
from ...ops.run import Constant
from ..numpy.trace import current, is_supported
from ..numpy.values import lift
from .network import Compiler, Network, Node, Value, blamed, plain
from .sizes import sizes, with_sizes
from .table import signature_of

_MOST_FOLDED = 64  # elements. A larger constant is a weight, which the graph packs and folds

Values = dict[Value | None, Any]


def _ancestors(values: Iterable[Value | None], stops_at: Callable[[Node], bool]) -> set[Node]:
    found, pending = set[Node](), list(values)
    while pending:
        node = (value := pending.pop()) and value.maker
        if node and node not in found and not stops_at(node):
            found.add(node)
            pending += node.inputs
    return found


def _is_data(node: Node) -> bool:
    return node.outputs[0].is_data


def _reads_shapes(node: Node) -> bool:
    return not _is_data(node) and signature_of(node.function).positional[:1] == ("Shaped",)


def _make_weight(value: Value) -> None:
    """It becomes a `Constant`, which drops its plain values once they are packed."""
    array = value.constant
    if isinstance(array, np.ndarray) and array.size > _MOST_FOLDED and is_supported(array.dtype):
        is_whole = array.flags.c_contiguous and getattr(array.base, "nbytes", 0) <= 2 * array.nbytes
        if is_whole or all(array.strides):
            value.constant = Constant.around(array) if is_whole else Constant(array)


def _on_host(value: Value) -> Any:
    return value.constant.plain() if isinstance(value.constant, Constant) else value.constant


def _traced(values: Any) -> Any:
    return (
        list(map(_traced, values)) if isinstance(values, list) else values if values is None else lift(values)
    )


def _operand(value: Value | None, values: Values, in_numpy: bool) -> Any:
    if not value or value.constant is None:
        return values[value]
    return lift(value.constant) if isinstance(value.constant, Constant) and not in_numpy else _on_host(value)


def _frozen(array: Any) -> Any:
    """As constants of a trace. Integers stay such, so that it can take them for sizes that vary."""
    return array.tolist() if array.dtype.kind in "iu" else (array.dtype.str, array.shape, array.tobytes())


def _thawed(frozen: Any) -> Any:
    if isinstance(frozen, tuple):
        return np.frombuffer(frozen[2], frozen[0]).reshape(frozen[1])
    return sizes(frozen)


class Stage:
    """One native call."""

    def __init__(self, nodes: Sequence[Node], results: Sequence[Value], compiler: Compiler) -> None:
        made = {value for node in nodes for value in node.outputs}
        read = dict.fromkeys(
            value for node in nodes for at, value in enumerate(node.inputs) if value and at not in node.known
        )
        known = dict.fromkeys(value for node in nodes for at in node.known if (value := node.inputs[at]))
        self.results = results
        self.arrays = [value for value in read if value not in made and value.constant is None]
        self.fixed = [value for value in known if value.is_data]
        # These must stay numpy's, even if they read a weight.
        in_numpy = _ancestors(known, lambda node: _is_data(node) or _reads_shapes(node))
        self.call = compiler(_Body(nodes, in_numpy, self.fixed, self.arrays, results).model)

    def arguments(self, values: Values) -> list[Any]:
        return [*[values[each] for each in self.arrays], *[_frozen(values[each]) for each in self.fixed]]

    def run(self, values: Values) -> None:
        values.update(zip(self.results, self.call(*self.arguments(values)), strict=True))


class _Body:
    """What a stage traces. It does not refer back to that, which is thus freed at once."""

    def __init__(
        self,
        nodes: Sequence[Node],
        in_numpy: set[Node],
        fixed: Sequence[Value],
        arrays: Sequence[Value],
        results: Sequence[Value],
    ) -> None:
        self._nodes, self._in_numpy = nodes, in_numpy
        self._fixed, self._arrays, self._results = fixed, arrays, results

    def model(self, *arguments: Any) -> tuple[Any, ...]:
        values: Values = {None: None, **dict(zip(self._arrays, arguments, strict=False))}
        fixed: Values = dict(zip(self._fixed, map(_thawed, arguments[len(self._arrays) :]), strict=True))
        node: Node
        current().builder.source = lambda: Source(f"<{node.label}>", 0)
        with blamed(lambda: node.label), np.errstate(all="ignore"):
            for node in self._nodes:
                in_numpy = node in self._in_numpy
                operands = [
                    fixed.get(value)
                    if value in fixed and at in node.known
                    else _operand(value, values, in_numpy or at in node.known)
                    for at, value in enumerate(node.inputs)
                ]
                results = with_sizes(node, operands, in_numpy)
                values.update(
                    zip(node.outputs, map(_traced, results) if _is_data(node) else results, strict=False)
                )
        if not all(each in values for each in self._results):
            raise ValueError("a node names more outputs than its operator has")
        return tuple([_as_result(values[each]) for each in self._results])

    model.__qualname__ = "model"  # which heads its plan


def _as_result(values: Any) -> Any:
    if isinstance(values, list):
        return list(map(_as_result, values))
    return values if values is None else lift(values)[...]


class Between:
    """A node that Python runs."""

    def __init__(self, node: Node) -> None:
        self.node = node

    def run(self, values: Values) -> None:
        node = self.node
        operands = [_operand(each, values, True) for each in node.inputs]
        values.update(zip(node.outputs, map(plain, node(operands)), strict=False))


def _steps(nodes: Sequence[Node], outputs: Sequence[Value], compiler: Compiler) -> Iterator[Stage | Between]:
    # The first stage that can read each value, and the first before which Python can see it
    ready, seen = defaultdict[Value | None, int](int), defaultdict[Value | None, int](int)
    for node in nodes:
        whole = [
            seen[value] if node.on_host or (at in node.known and value and value.is_data) else ready[value]
            for at, value in enumerate(node.inputs)
        ]
        for value in node.outputs:
            ready[value] = max(whole, default=0)
            seen[value] = ready[value] + (not node.on_host)

    wanted, steps = dict.fromkeys(outputs), list[Stage | Between]()
    places, by_stage = {node: at for at, node in enumerate(nodes)}, defaultdict[int, list[Node]](list)
    for node in nodes:
        by_stage[ready[node.outputs[0]]].append(node)
    for number, here in sorted(by_stage.items(), reverse=True):
        results = [value for node in here if not node.on_host for value in node.outputs if value in wanted]
        if results:
            own = _ancestors(
                results,
                lambda node: node.on_host or (_is_data(node) and ready[node.outputs[0]] < number),  # noqa: B023
            )
            steps.append(stage := Stage(sorted(own, key=places.__getitem__), results, compiler))
            wanted.update(dict.fromkeys(stage.arrays + stage.fixed))
        for node in reversed([node for node in here if node.on_host]):
            steps.append(Between(node))
            wanted.update(dict.fromkeys(filter(None, node.inputs)))
    return reversed(steps)


def _only_call(
    steps: Sequence[Stage | Between], inputs: Sequence[Value], outputs: Sequence[Value]
) -> tuple[Any, list[int], list[int]] | None:
    """If one native call does it all: that, which inputs it takes, and which of its results are wanted."""
    match steps:
        case [Stage(fixed=[]) as stage] if {*outputs} <= {*stage.results} and {*stage.arrays} <= {*inputs}:
            taken, given = ({each: at for at, each in enumerate(own)} for own in (inputs, stage.results))
            return stage.call, [taken[each] for each in stage.arrays], [given[each] for each in outputs]
    return None


def _copied(result: Any) -> Any:
    """A map is made anew by each call."""
    if isinstance(result, list):
        return result if result and type(result[0]) is dict else list(map(_copied, result))
    return result.copy() if isinstance(result, np.ndarray) else result


class Flow:
    """A graph that can be called: a model's, a branch or a loop's body."""

    def __init__(self, network: Network, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        needed = _ancestors(outputs, lambda _: False)
        self.nodes = [node for node in network.nodes if node in needed]
        self.inputs, self.outputs, self.compiler = inputs, outputs, network.compiler
        self.steps = list(_steps(self.nodes, outputs, network.compiler))
        # The places of the results that may be its arguments, its constants, or other results
        firsts = {each: place for place, each in reversed(list(enumerate(outputs)))}
        self.borrowed = [
            place
            for place, each in enumerate(outputs)
            if not each.maker or each.maker.on_host or firsts[each] < place
        ]
        self.captured: list[Value] = []  # of the graph around it, for its last inputs
        # Its outputs' types and shapes, for a loop of no trips
        self.declared: list[tuple[Any, list[int]]] = []
        self._all_nodes, self.only_call = network.nodes, _only_call(self.steps, inputs, outputs)
        network.flows.append(self)

    def settle(self) -> None:
        """Once the model is read. With no cycles left, what is not needed is freed at once."""
        while self._all_nodes:
            for value in self._all_nodes.pop().outputs:
                value.maker = None
        for node in self.nodes:
            for value in filter(None, node.inputs):
                _make_weight(value)

    def __call__(self, *arguments: Any) -> list[Any]:
        if self.only_call and len(arguments) == len(self.inputs):
            call, taken, given = self.only_call
            results = call(*[arguments[at] for at in taken])
            return [results[at] for at in given]
        values = self.start(arguments)
        for step in self.steps:
            step.run(values)
        return [_operand(each, values, True) for each in self.outputs]

    def owned(self, *arguments: Any) -> list[Any]:
        """As a call, but each result is the caller's own."""
        results = self(*arguments)
        for place in self.borrowed:
            results[place] = _copied(results[place])
        return results

    def start(self, arguments: Sequence[Any]) -> Values:
        values: Values = dict(zip(self.inputs, arguments, strict=True))
        values[None] = None
        return values

    def alone(self, node: Node) -> Stage | Between:
        """One node as a step, with the weights and the shape arithmetic that it reads."""
        if node.on_host:
            return Between(node)
        wanted, own = set(node.inputs), [node]
        for each in reversed(self.nodes[: self.nodes.index(node)]):
            if not _is_data(each) and not wanted.isdisjoint(each.outputs):
                own.append(each)
                wanted.update(each.inputs)
        return Stage(own[::-1], node.outputs, self.compiler)
