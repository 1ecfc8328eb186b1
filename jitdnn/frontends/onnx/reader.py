"""From a `ModelProto` to a `Flow`. Each node is checked and prepared here, once.

A node becomes its entry in the table; or else the nodes of the function that defines it, be that the model's
own or the standard's; or else a call of `onnx.reference`.
"""

from __future__ import annotations

import contextlib
import graphlib
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import operators  # noqa: F401  which fills the table
from .fallback import in_reference
from .files import Element, array_of, dense_array_of, dtype_of
from .network import Compiler, Network, Node, Value, blamed
from .protos import ATTRIBUTE_FIELDS, GRAPH, for_onnx, onnx_package
from .schemas import Operator, check, outputs_like, standard_function
from .source import Source
from .stages import Flow
from .table import COUNT, SWITCHES, Declined, Entry, entry_for, signature_of
from .types import Types

if TYPE_CHECKING:
    from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto

MOST_DEPTH, MOST_NODES = 64, 1_000_000  # once functions are inlined

Names = MutableMapping[str, Value]


class Scope(NamedTuple):
    network: Network
    names: Names
    opsets: Mapping[str, int]
    depth: int = 0
    label: str = ""  # of the node that a standard function stands for
    attributes: Mapping[str, AttributeProto] = {}  # that a function was called with


def opsets_of(owner: ModelProto | FunctionProto) -> dict[str, int]:
    # protobuf gives bytes for a text that is not UTF-8.
    return {str(each.domain).removesuffix("ai.onnx"): each.version for each in owner.opset_import}


def _reads(node: NodeProto) -> Iterator[str]:
    """From the graph that it is in. A subgraph's own names may come again later in that."""
    yield from node.input
    for attribute in node.attribute:
        if attribute.type == GRAPH:
            graph = attribute.g
            own = {name for each in graph.node for name in each.output}
            own |= {each.name for each in (*graph.input, *graph.initializer)}
            own |= {each.values.name for each in graph.sparse_initializer}
            read = [name for each in graph.node for name in _reads(each)] + [
                each.name for each in graph.output
            ]
            yield from (name for name in read if name not in own)


def _in_order(nodes: Sequence[NodeProto]) -> Sequence[NodeProto]:
    """The standard asks for them sorted, but some tools do not oblige."""
    makers = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    needs = {at: [makers[name] for name in _reads(node) if name in makers] for at, node in enumerate(nodes)}
    if all(each < at for at, earlier in needs.items() for each in earlier):
        return nodes
    try:
        return [nodes[at] for at in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        raise ValueError(f"the graph has a cycle through {_label(nodes[error.args[1][0]])}") from None


def _label(node: NodeProto) -> str:
    """Names are anyone's text, so they are quoted."""
    name = node.name or next(iter(node.output), "")
    return f"{node.op_type if str(node.op_type).isidentifier() else repr(node.op_type)} {name!r}"


def _resolved(node: NodeProto, given: Mapping[str, AttributeProto]) -> NodeProto:
    """A node of a function may refer to the attributes that the function was called with."""
    if not any(each.ref_attr_name for each in node.attribute):
        return node
    copy: NodeProto = onnx_package().NodeProto()
    copy.CopyFrom(for_onnx(node))
    del copy.attribute[:]
    for each in node.attribute:
        if not each.ref_attr_name or each.ref_attr_name in given:
            copy.attribute.append(for_onnx(given[each.ref_attr_name] if each.ref_attr_name else each))
            copy.attribute[-1].name = each.name
    return copy


class _Capturing(dict[str, Value]):
    """A subgraph's names. It shares the constants around it, and has its own stand-ins for other values."""

    def __init__(self, outer: Names, types: Types) -> None:
        self._outer, self._types = outer, types
        self.captured: dict[Value, Value] = {}

    def __missing__(self, name: str) -> Value:
        value = self._outer[name]
        if not value or value.constant is not None:
            return value
        self[name] = self.captured.setdefault(value, self._types.alias(value))
        return self[name]


class Reader:
    def __init__(self, model: ModelProto, source: Source, compiler: Compiler) -> None:
        self._model, self._source, self._compiler = model, source, compiler
        self._functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        self._types, self._count = Types(), 0
        self._flows: list[Flow] = []
        self.declined: dict[str, str] = {}  # the operators with no generated code, and why

    def flow(self) -> Flow:
        opsets = opsets_of(self._model)
        scope = Scope(Network(self._compiler, self._flows), {}, opsets)
        with np.errstate(all="ignore"):
            inputs, results = self._graph(self._model.graph, scope)
        Flow(scope.network, inputs, results)
        self._types = Types()
        del scope  # so that a weight that was folded into another is freed before the rest are copied
        for flow in self._flows:
            flow.settle()
        return self._flows[-1]

    def _graph(self, graph: GraphProto, scope: Scope) -> tuple[list[Value], list[Value]]:
        arrays = {each.name: array_of(each, self._source) for each in graph.initializer}
        arrays |= {each.values.name: dense_array_of(each, self._source) for each in graph.sparse_initializer}
        scope.names.update({name: self._types.constant(array) for name, array in arrays.items()})
        inputs = {
            each.name: self._types.declared(each.type) for each in graph.input if each.name not in arrays
        }
        scope.names.update(inputs)
        self._nodes(graph.node, scope)
        return list(inputs.values()), [self._named(each.name, scope) for each in graph.output]

    def _named(self, name: str, scope: Scope) -> Value:
        try:
            return scope.names[name]
        except KeyError:
            raise ValueError(f"nothing in the graph makes the value {name!r}") from None

    def _nodes(self, nodes: Sequence[NodeProto], scope: Scope) -> None:
        self._count += len(nodes)
        if scope.depth > MOST_DEPTH or self._count > MOST_NODES:
            raise ValueError(
                f"functions and graphs may nest {MOST_DEPTH} deep, and make {MOST_NODES:,} nodes"
            )
        label = ""
        nodes = _in_order(nodes)
        with blamed(lambda: label) if not scope.label else contextlib.nullcontext():
            for node in nodes:
                scope.network.label = label = scope.label or _label(node)
                outputs = self._node(_resolved(node, scope.attributes) if scope.depth else node, scope)
                scope.names.update(zip(node.output, outputs, strict=False))

    def _node(self, node: NodeProto, scope: Scope) -> Sequence[Value]:
        domain, name = node.domain.removesuffix("ai.onnx"), node.op_type
        if (domain, name) == ("", "Constant"):
            (attribute,) = node.attribute
            dtype = {"value_int": np.int64, "value_float": np.float32, "value_string": object}
            values = self._attribute(attribute)
            return [self._types.constant(np.asarray(values, dtype.get(attribute.name.removesuffix("s"))))]
        inputs = [self._named(each, scope) if each else None for each in node.input]
        if function := self._functions.get((node.domain, name, node.overload)):
            return self._inlined(function, node, inputs, scope._replace(opsets=opsets_of(function)))
        if domain not in scope.opsets:
            raise ValueError(f"the model imports no opset for the domain {domain!r}")
        check(node, key := Operator(domain, name, scope.opsets[domain]), scope.opsets)
        try:
            outputs = self._native(entry_for(*key), node, inputs, scope, outputs_like(key))
        except Declined as reason:
            if function := standard_function(key, node, list(map(self._types.of, inputs))):
                inner = scope._replace(
                    opsets={**scope.opsets, **opsets_of(function)}, label=scope.network.label
                )
                return self._inlined(function, node, inputs, inner)
            outputs = self._fall_back(node, inputs, scope, str(reason))
        read = {each: scope.names[each] for each in _reads(node) if each in scope.names}
        self._types.defer(node, key, scope.opsets, read, outputs)
        return outputs

    def _native(
        self,
        entry: Entry | None,
        node: NodeProto,
        inputs: list[Value | None],
        scope: Scope,
        like: Sequence[int | None],
    ) -> Sequence[Value]:
        if not entry:
            raise Declined("")
        signature, count = signature_of(entry.function), len(node.output)
        while count > 1 and not node.output[count - 1]:
            count -= 1
        while inputs and not inputs[-1]:
            inputs = inputs[:-1]
        given = [each for each in node.attribute if each.name not in SWITCHES or each.i > 0]
        names = {each.name for each in given}
        if signature.names is not None and (unknown := names - signature.names):
            raise Declined(f"with the attribute {min(unknown)!r}")
        if len(inputs) + entry.is_rule > len(signature.positional) and not signature.is_variadic:
            raise Declined(f"with {len(inputs)} inputs")
        attributes = {each.name: self._attribute(each, scope) for each in given}
        if signature.counts_outputs:
            attributes[COUNT] = count
        moves_text = self._types.moves_text(node.op_type, inputs)
        if not moves_text:
            self._types.require_supported(node.op_type, inputs, attributes)
        if entry.is_rule:
            made = entry.function(scope.network, *inputs, **attributes)
            if len(outputs := [made] if isinstance(made, Value) else made) < count:
                raise Declined(f"with {count} outputs")
            return list(outputs)
        made = Node(scope.network.label, entry.function, inputs, attributes, on_host=moves_text)
        made.like = [each if each is not None and each < len(inputs) else None for each in like[:count]]
        return scope.network.add(made, count)

    def _attribute(self, attribute: AttributeProto, scope: Scope | None = None) -> Any:
        if attribute.ref_attr_name or not (field := ATTRIBUTE_FIELDS.get(attribute.type)):
            return onnx_package().helper.get_attribute_value(for_onnx(attribute))
        value = getattr(attribute, field)
        match field:
            case "s":
                return value.decode()
            case "strings":
                return [each.decode() for each in value]
            case "t":
                return array_of(value, self._source)
            case "sparse_tensor":
                return dense_array_of(value, self._source)
            case "tp":
                return None  # only an empty optional has one
            case "g":
                return self._subgraph(value, scope) if scope else value
        return value if field in ("f", "i") else list(value)

    def _subgraph(self, graph: GraphProto, outer: Scope) -> Flow:
        """The values that it takes from the graphs around it become its last inputs."""
        names = _Capturing(outer.names, self._types)
        scope = outer._replace(
            network=Network(self._compiler, self._flows), names=names, depth=outer.depth + 1
        )
        inputs, outputs = self._graph(graph, scope)
        flow = Flow(scope.network, [*inputs, *names.captured.values()], outputs)
        flow.captured = list(names.captured)
        for each in (output.type.tensor_type for output in graph.output):
            shape = [max(length.dim_value, 0) for length in each.shape.dim]
            flow.declared.append((dtype_of(each.elem_type or Element.FLOAT), shape))
        return flow

    def _inlined(
        self, function: FunctionProto, node: NodeProto, inputs: Sequence[Value | None], scope: Scope
    ) -> list[Value]:
        names: Any = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        attributes = {each.name: each for each in (*function.attribute_proto, *node.attribute)}
        scope = scope._replace(names=names, depth=scope.depth + 1, attributes=attributes)
        self._nodes(function.node, scope)
        return [
            self._named(name, scope) if wanted else Value()
            for name, wanted in zip(function.output, node.output, strict=False)
        ]

    def _fall_back(
        self, node: NodeProto, inputs: Sequence[Value | None], scope: Scope, reason: str
    ) -> Sequence[Value]:
        function = in_reference(node, [self._types.of(each) for each in inputs], scope.opsets)
        self._types.are_usual = False
        made = Node(scope.network.label, function, inputs, {}, on_host=True)
        outputs = scope.network.add(made, len(node.output), folds=bool(inputs))
        if made.outputs:
            self.declined.setdefault(_label(node).split()[0], reason)
        return outputs
