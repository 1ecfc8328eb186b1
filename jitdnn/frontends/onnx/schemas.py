"""What the standard says of each operator. A table answers for the usual node, and `onnx` for any other.

    Conv 7 11? 1 0 auto_pad:3 group:2 ...

A row has the operator and its first opset; its inputs and its outputs, each `1` if it is required, `?` if it
is optional and `*` for any more; for each output, an input of the same type; and the attributes, with their
types' numbers, and `!` for those that are required.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from .protos import ATTRIBUTE_FIELDS, GRAPH, Message, for_onnx, onnx_package
from .schema_rows import NEWEST, ROWS
from .table import MICROSOFT, ML

if TYPE_CHECKING:
    from onnx import FunctionProto, NodeProto, TypeProto

OLDEST_OPSET = 7


class Operator(NamedTuple):
    domain: str
    name: str
    opset: int


class _Row(NamedTuple):
    inputs: str
    outputs: str
    like: list[int | None]
    attributes: dict[str, int]
    required: set[str]

    def accepts(self, node: NodeProto) -> bool:
        """If so, then so does onnx's checker."""
        names = {each.name for each in node.attribute}
        return (
            type(node).__base__ is Message
            and _fits(node.input, self.inputs)
            and _fits(node.output, self.outputs)
            and (len(node.output) in (1, len(self.outputs)) or "?" not in self.outputs)
            and len(names) == len(node.attribute)
            and self.required <= names
            and all(
                self.attributes.get(each.name) == each.type
                and vars(each).keys() == {"name", "type", ATTRIBUTE_FIELDS[each.type]}
                and getattr(each, ATTRIBUTE_FIELDS[each.type]) != []
                for each in node.attribute
            )
        )


def _fits(names: Sequence[str], marks: str) -> bool:
    required = [at for at, mark in enumerate(marks) if mark == "1"]
    has_room = len(names) <= len(marks) or "*" in marks
    return has_room and all(at < len(names) and names[at] for at in required)


@cache
def _row(operator: Operator) -> _Row | None:
    domain, name, opset = operator
    if not (1 if domain else OLDEST_OPSET) <= opset <= NEWEST.get(domain, 0):
        return None
    start = f"{'ml.' * (domain == ML)}{name} "
    rows = [row.split()[1:] for row in ROWS.splitlines() if row.startswith(start) and name.isidentifier()]
    if not (earlier := [row for row in rows if int(row[0]) <= opset]) or "deprecated" in earlier[-1]:
        return None
    _, inputs, outputs, like, *attributes = earlier[-1]
    pairs = [each.replace("!", ":").split(":") for each in attributes]
    return _Row(
        inputs.strip("-"),
        outputs,
        [None if each == "-" else int(each, 16) for each in like],
        {name: int(number) for name, number in pairs},
        {each.partition("!")[0] for each in attributes if "!" in each},
    )


@cache
def schema_of(operator: Operator) -> Any:
    domain, name, opset = operator
    if domain == MICROSOFT:
        return None
    defs = onnx_package().defs
    return defs.get_schema(name, opset, domain) if defs.has(name, opset, domain) else None


@cache
def outputs_like(operator: Operator) -> list[int | None]:
    """For each output, an input of the same type."""
    if row := _row(operator):
        return row.like
    schema = schema_of(operator)
    inputs = [each.type_str for each in schema.inputs] if schema else []
    return [
        inputs.index(each.type_str) if each.type_str in inputs and "(" not in each.type_str else None
        for each in (schema.outputs if schema else ())
    ]


def _since(operator: Operator) -> int | None:
    return getattr(schema_of(operator), "since_version", None)


@cache
def _context(opsets: tuple[tuple[str, int], ...]) -> Any:
    context = (onnx := onnx_package()).checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, dict(opsets)
    return context


def check(node: NodeProto, operator: Operator, opsets: Mapping[str, int]) -> None:
    """Raises ValueError if the node breaks the standard."""
    domain, _, opset = operator
    if (
        not domain
        and opset < OLDEST_OPSET
        and _since(operator) != _since(operator._replace(opset=OLDEST_OPSET))
    ):
        raise ValueError(
            f"opset {opset} is older than {OLDEST_OPSET}: convert it with onnx.version_converter"
        )
    if (row := _row(operator)) and row.accepts(node):
        return
    holds_graphs = any(each.type == GRAPH for each in node.attribute)
    if holds_graphs and row and GRAPH not in row.attributes.values():
        raise ValueError("an attribute is a graph, and this operator takes none")
    is_self_contained = not (holds_graphs or any(each.t.external_data for each in node.attribute))
    if is_self_contained and node.domain != "ai.onnx" and schema_of(operator):
        checker = onnx_package().checker
        try:
            checker.check_node(for_onnx(node), _context(tuple(opsets.items())))
        except checker.ValidationError as error:
            raise ValueError(str(error).splitlines()[0]) from None


def standard_function(
    operator: Operator, node: NodeProto, types: Sequence[TypeProto]
) -> FunctionProto | None:
    """The function that the standard defines the operator by, if it has one for these types."""
    if not (schema := schema_of(operator)):
        return None
    function, opset = onnx_package().FunctionProto(), operator.opset
    if versions := [each for each in schema.function_opset_versions if each <= opset]:
        function.ParseFromString(schema.get_function_with_opset_version(max(versions)))
    elif versions := [each for each in schema.context_dependent_function_opset_versions if each <= opset]:
        make, given = schema.get_context_dependent_function_with_opset_version, for_onnx(node)
        written = [each.SerializeToString() for each in types]
        try:
            function.ParseFromString(make(max(versions), given.SerializeToString(), written))
        except onnx_package().shape_inference.InferenceError as error:
            raise ValueError(str(error)) from None
    defaults = [each.default_value for each in schema.attributes.values()]
    function.attribute_proto.extend(each for each in defaults if each.name)
    return function if function.node else None
