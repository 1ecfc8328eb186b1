"""A model once it is read: values, and the nodes that make them. It holds nothing of the file's."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ...isa.types import F32
from ...ops.machine import UnsupportedIsaError
from ..numpy.tracer import Tracer
from ..numpy.values import lanes_of
from .table import Function, signature_of

if TYPE_CHECKING:
    from ..numpy.jitted import Jitted
    from .stages import Flow

Compiler = Callable[[Function], "Jitted"]

_SIZES = np.dtype(object)


@dataclass(eq=False, slots=True)
class Value:
    """An array; or a list of them, for a sequence; or None, for an empty optional."""

    constant: Any = None
    maker: Node | None = field(default=None, repr=False)
    is_data: bool = True  # it depends on the inputs' values, and not just on their shapes


@dataclass(eq=False, slots=True)
class Node:
    label: str
    function: Function
    inputs: Sequence[Value | None]
    attributes: dict[str, Any]
    on_host: bool = False  # it runs in Python, between native calls
    outputs: Sequence[Value] = ()
    like: Sequence[int | None] = ()  # for each output, the input whose type it must have
    known: Sequence[int] = ()  # the places of the `Known` inputs

    def __call__(self, arguments: list[Any]) -> Sequence[Any]:
        for place in self.known:
            if arguments[place] is not None:
                arguments[place] = arguments[place].tolist()
        returned = self.function(*arguments, **self.attributes)
        results = list(returned) if type(returned) is tuple else [returned]
        for place, like in enumerate(self.like):
            dtype = None if like is None else getattr(arguments[like], "dtype", None)
            if (
                dtype is not None
                and dtype != _SIZES
                and getattr(results[place], "dtype", dtype) not in (dtype, _SIZES)
            ):
                results[place] = as_type(results[place], dtype)
        return results


@contextmanager
def blamed(label: Callable[[], str]) -> Iterator[None]:
    """What goes wrong in an operator is the fault of the node's inputs or attributes."""
    try:
        yield
    except (UnsupportedIsaError, NotImplementedError):
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, MemoryError) as error:
        raise ValueError(f"{label()}: {error}") from error


class Network:
    """Nodes in an order in which they can run. Those of constants alone are folded as they are added."""

    def __init__(self, compiler: Compiler, flows: list[Flow]) -> None:
        """`flows` are the whole model's."""
        self.compiler, self.flows, self.nodes, self.label = compiler, flows, list[Node](), ""
        self._made: dict[Hashable, Sequence[Value]] = {}

    def constant(self, values: Any, dtype: Any = None) -> Value:
        return Value(np.asarray(values, dtype), is_data=False)

    def apply(self, function: Function, /, *inputs: Value | None, **attributes: Any) -> Value:
        return self.several(1, function, *inputs, **attributes)[0]

    def several(
        self, outputs: int, function: Function, /, *inputs: Value | None, **attributes: Any
    ) -> Sequence[Value]:
        return self.add(Node(self.label, function, inputs, attributes), outputs)

    def between(self, outputs: int, function: Function, *inputs: Value | None) -> Sequence[Value]:
        """For a function that Python runs in every call. It may choose and move values, but computes none."""
        return self.add(Node(self.label, function, inputs, {}, on_host=True), outputs, folds=False)

    def add(self, node: Node, outputs: int, folds: bool = True) -> Sequence[Value]:
        """Exporters repeat their shape arithmetic, so equal nodes become one."""
        settings = [
            (name, *each) if type(each) is list else (name, each) for name, each in node.attributes.items()
        ]
        if node.on_host or any(isinstance(each, np.ndarray) for each in node.attributes.values()):
            return self._new(node, outputs, folds)
        if (key := (node.function, outputs, *node.inputs, *settings)) not in self._made:
            self._made[key] = self._new(node, outputs, folds)
        return self._made[key]

    def _new(self, node: Node, outputs: int, folds: bool) -> Sequence[Value]:
        signature = signature_of(node.function)
        given = [(place, value) for place, value in enumerate(node.inputs) if value]
        node.known = [place for place, _ in given if signature.annotation(place) == "Known"]
        if folds and all(value.constant is not None for _, value in given):
            results = node([value and value.constant for value in node.inputs])[:outputs]
            if all(result is not None for result in results):
                return [Value(plain(result), is_data=False) for result in results]
        is_data = node.on_host or any(
            value.is_data and signature.annotation(place) != "Shaped" for place, value in given
        )
        node.outputs = [Value(None, node, is_data) for _ in range(outputs)]
        self.nodes.append(node)
        return node.outputs


def as_type(x: Any, dtype: Any) -> Any:
    """A traced float32 takes a half type unrounded, as what the tracer computes in one does."""
    if isinstance(x, Tracer) and x.dtype == np.float32 and lanes_of(dtype) is F32:
        return Tracer.new(x._view, dtype)
    return x if x.dtype == dtype else x.astype(dtype)


def plain(result: Any) -> Any:
    """With arrays in place of numpy's scalars."""
    if isinstance(result, list):
        return list(map(plain, result))
    return np.asarray(result) if isinstance(result, np.generic) else result
