"""From a model's bytes to its interface and its flow. One that the disk cache serves needs none of this."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ...ops.machine import machine
from ..jit import jit
from .files import dtype_of, name_of, parsed
from .interface import Input, Interface, ModelMetadata, NodeArg
from .reader import Reader
from .source import Source
from .stages import Flow
from .types import element_of

if TYPE_CHECKING:
    from onnx import ModelProto, TypeProto, ValueInfoProto


def _type_name(declared: TypeProto) -> str:
    match declared.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_type_name(declared.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_name(declared.optional_type.elem_type)})"
        case "map_type":
            return f"map({name_of(declared.map_type.key_type)},{_type_name(declared.map_type.value_type)})"
    return f"tensor({name_of(declared.tensor_type.elem_type)})"


def _described(info: ValueInfoProto) -> NodeArg:
    shape = [
        each.dim_value if each.HasField("dim_value") and each.dim_value >= 0 else each.dim_param or None
        for each in info.type.tensor_type.shape.dim
    ]
    return NodeArg(info.name, _type_name(info.type), shape)


def _input(info: ValueInfoProto) -> Input:
    dtype = dtype_of(element) if (element := element_of(info.type)) else None
    return Input(_described(info), dtype, info.type.tensor_type.HasField("shape"))


def _metadata(model: ModelProto) -> ModelMetadata:
    graph, custom = model.graph, {each.key: each.value for each in model.metadata_props}
    texts = model.producer_name, graph.name, model.domain, model.doc_string, graph.doc_string
    return ModelMetadata(*texts, model.model_version, custom)


def read(source: Source, options: Mapping[str, Any]) -> tuple[Interface, Flow, str]:
    """With the operators that have no generated code, and why. The options are those of `jit`."""
    compiled, proto = jit(**options), parsed(source)
    graph, reader = proto.graph, Reader(proto, source, lambda stage: compiled(stage)._generalised())
    weights = {each.name for each in graph.initializer} | {
        each.values.name for each in graph.sparse_initializer
    }
    inputs = [_input(each) for each in graph.input if each.name not in weights]
    interface = Interface(inputs, list(map(_described, graph.output)), _metadata(proto))
    with machine().default_rounding():  # for the constants that it folds
        flow = reader.flow()
    return interface, flow, ", ".join(f"{name} {why}".strip() for name, why in reader.declined.items())
