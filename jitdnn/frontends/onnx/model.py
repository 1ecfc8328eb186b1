"""What `load` returns: a callable, with the methods of ONNX Runtime's `InferenceSession`."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...api.arrays import as_array, is_untyped
from ...api.dispatch import Compiled
from ...ops.plan import Plan
from .files import dtype_of, name_of, parsed
from .network import Compiler
from .plans import plan_of
from .reader import Reader
from .source import Source
from .types import element_of

if TYPE_CHECKING:
    from onnx import ModelProto, TypeProto, ValueInfoProto


class NodeArg(NamedTuple):
    """An input or an output. A dimension is a number, a name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


class ModelMetadata(NamedTuple):
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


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


class Input:
    def __init__(self, info: ValueInfoProto) -> None:
        self.name, self.type, self.shape = _described(info)
        self.dtype = dtype_of(element) if (element := element_of(info.type)) else None
        self._has_rank = info.type.tensor_type.HasField("shape")
        self._is_tensor = self.type.startswith("tensor")
        self._accepted: object = None  # the last type and shape that passed

    def __str__(self) -> str:
        return f"{self.name!r}: {self.type}" + (f" of shape {self.shape}" if self._has_rank else "")

    def checked(self, given: Any) -> Any:
        if self._is_tensor and type(given) is np.ndarray and (given.dtype, given.shape) == self._accepted:
            return given
        if "map(" in self.type or (given is None and self.type.startswith("optional")):
            return given
        return list(map(self._array, given)) if "seq(" in self.type else self._array(given)

    def _array(self, given: Any) -> Any:
        if given is None:
            raise ValueError(f"the input {self} is None")
        is_text = self.dtype is not None and self.dtype.hasobject
        array = as_array(np.asarray(given, self.dtype) if is_untyped(given) or is_text else given)
        if self.dtype is not None and array.dtype != self.dtype:
            raise InputTypeError(f"the input {self} was given {array.dtype}: cast it to {self.dtype}")
        pairs = zip(self.shape, array.shape, strict=False)
        fits = array.ndim == len(self.shape) and all(type(a) is not int or a == b for a, b in pairs)
        if self._has_rank and not fits:
            raise ValueError(f"the input {self} was given the shape {list(array.shape)}")
        self._accepted = array.dtype, array.shape
        return array


class InputTypeError(TypeError, ValueError):
    """A wrong type is a TypeError throughout jitdnn, and any wrong input to a model is a ValueError."""


def _metadata(model: ModelProto) -> ModelMetadata:
    graph, custom = model.graph, {each.key: each.value for each in model.metadata_props}
    texts = model.producer_name, graph.name, model.domain, model.doc_string, graph.doc_string
    return ModelMetadata(*texts, model.model_version, custom)


class Model(Compiled):
    """An ONNX model, compiled for each new shape of its inputs. Any number of threads may call it at once."""

    def __init__(self, source: Source, compiler: Compiler, strict: bool) -> None:
        proto, path = parsed(source), source.path
        graph, reader = proto.graph, Reader(proto, source, compiler)
        weights = {each.name for each in graph.initializer} | {
            each.values.name for each in graph.sparse_initializer
        }
        self._inputs = [Input(each) for each in graph.input if each.name not in weights]
        self._outputs, self._metadata = list(map(_described, graph.output)), _metadata(proto)
        self._name, self._flow = path.name if path else "model", reader.flow()
        self._places = {each.name: place for place, each in enumerate(self._outputs)}
        if declined := ", ".join(f"{name} {why}".strip() for name, why in reader.declined.items()):
            if strict:
                raise NotImplementedError(
                    f"no generated code for {declined}; strict=False would use onnx.reference"
                )
            warnings.warn(
                f"no generated code for {declined}: onnx.reference runs them", RuntimeWarning, stacklevel=3
            )

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """One array, or a tuple of several."""
        results = self._results(self._arguments(inputs, named))
        return results[0] if len(results) == 1 else tuple(results)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: object = None
    ) -> list[Any]:
        """Those outputs, or all of them for None."""
        if output_names and (unknown := [name for name in output_names if name not in self._places]):
            raise ValueError(f"the model has no output {unknown[0]!r}: it has {list(self._places)}")
        results = self._results(self._arguments((), input_feed))
        return [results[self._places[name]] for name in output_names] if output_names else results

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg(each.name, each.type, list(each.shape)) for each in self._inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [each._replace(shape=list(each.shape)) for each in self._outputs]

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def __repr__(self) -> str:
        return f"<ONNX model {self._name!r}, which takes {self._expected()}>"

    def _expected(self) -> str:
        return "; ".join(map(str, self._inputs)) or "no input"

    def _arguments(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        rest = self._inputs[len(inputs) :]
        fault = f"{len(inputs)} inputs were given" if len(inputs) > len(self._inputs) else ""
        if named or rest:
            if unknown := named.keys() - {each.name for each in rest}:
                fault = f"the input {min(unknown, key=str)!r} is unknown, or was given twice"
            elif missing := [
                e.name for e in rest if e.name not in named and not e.type.startswith("optional")
            ]:
                fault = f"the input {missing[0]!r} is missing"
            inputs = [*inputs, *[named.get(each.name) for each in rest]]
        if fault:
            raise ValueError(f"{fault}. The model expects {self._expected()}")
        return list(map(Input.checked, self._inputs, inputs))

    def _results(self, arguments: Sequence[Any]) -> list[Any]:
        try:
            results = self._flow(*arguments)
        except ValueError as error:
            raise ValueError(f"{error}. The model expects {self._expected()}") from error
        for place in self._flow.borrowed:
            results[place] = copy.deepcopy(results[place])
        return results

    def _plan(self, /, *inputs: Any, **named: Any) -> Plan:
        return plan_of(self._flow, self._arguments(inputs, named))
