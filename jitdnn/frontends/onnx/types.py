"""The types of a model's values. Tracing finds them anyway, so `onnx` infers them only if asked at load.

That is when a standard function depends on them, or once some value is of a type with no generated code.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ...reference.cast import Array
from .files import Element, element_for, name_of
from .network import Value
from .protos import for_onnx, onnx_package
from .schemas import Operator, schema_of
from .table import Declined

if TYPE_CHECKING:
    from onnx import NodeProto, TypeProto

_NAMES = "FLOAT DOUBLE FLOAT16 BFLOAT16 BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 UNDEFINED"
_SUPPORTED = frozenset(Element[name] for name in _NAMES.split())
_FLOATS = (Element.FLOAT, Element.DOUBLE, Element.FLOAT16, Element.BFLOAT16)
_NIBBLES = (Element.INT4, Element.UINT4)
_MOST_SHARED = 8  # elements, of constants that are compared
_READ_NIBBLES = ("DequantizeLinear", "GatherBlockQuantized")
_MOVERS = ("ArrayFeatureExtractor", "Gather", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")


def element_of(declared: TypeProto) -> int:
    """Through sequences and optionals. A map counts as strings."""
    while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
        declared = getattr(declared, kind).elem_type
    return int(Element.STRING if kind == "map_type" else declared.tensor_type.elem_type)


def _require(element: int) -> None:
    if element not in _SUPPORTED:
        raise Declined(f"on {name_of(element)}")


class Types:
    def __init__(self) -> None:
        self._known: dict[Value, TypeProto | Value] = {}
        self._pending: deque[tuple[Any, ...]] = deque()
        self._shared: dict[object, Value] = {}
        self.are_usual = True

    def constant(self, array: Array) -> Value:
        self.are_usual &= element_for(array.dtype) in _SUPPORTED
        if array.size > _MOST_SHARED or array.dtype.hasobject:
            return Value(array, is_data=False)
        return self._shared.setdefault(
            (array.dtype, array.shape, array.tobytes()), Value(array, is_data=False)
        )

    def declared(self, given: TypeProto) -> Value:
        self.are_usual &= element_of(given) in _SUPPORTED
        self._known[value := Value()] = given
        return value

    def alias(self, original: Value) -> Value:
        self._known[value := Value()] = original
        return value

    def defer(
        self,
        node: NodeProto,
        operator: Operator,
        opsets: Mapping[str, int],
        inputs: Mapping[str, Value],
        outputs: Sequence[Value],
    ) -> None:
        self._pending.append((node, operator, opsets, inputs, outputs))

    def of(self, value: Value | None) -> TypeProto:
        """An empty one if it is not known."""
        while self._pending:
            self._infer(*self._pending.popleft())
        return self._found(value)

    def _found(self, value: Value | None) -> TypeProto:
        onnx = onnx_package()
        if value and hasattr(array := value.constant, "dtype"):
            made: TypeProto = onnx.helper.make_tensor_type_proto(element_for(array.dtype), array.shape)
            return made
        found = self._known.get(value) if value else None
        return self._found(found) if isinstance(found, Value) else for_onnx(found or onnx.TypeProto())

    def _infer(
        self,
        node: NodeProto,
        operator: Operator,
        opsets: Mapping[str, int],
        inputs: Mapping[str, Value],
        outputs: Sequence[Value],
    ) -> None:
        onnx, schema = onnx_package(), schema_of(operator)
        helper, shape_inference = onnx.helper, onnx.shape_inference
        given = {name: self._found(value) for name, value in inputs.items()}
        imports = [helper.make_opsetid(*each) for each in opsets.items()]
        # Other domains' operators mostly give floats of their first input's type, if that has floats.
        first = element_of(next(iter(given.values()), onnx.TypeProto()))
        first = first if first in _FLOATS else Element.UNDEFINED
        found = dict.fromkeys(node.output, helper.make_tensor_type_proto(first, None))
        try:
            if schema:
                found = shape_inference.infer_node_outputs(
                    schema, for_onnx(node), given, opset_imports=imports
                )
        except (shape_inference.InferenceError, onnx.checker.ValidationError, KeyError, ValueError):
            return  # it wants an input's type or values. Tracing will tell if the node is wrong
        for name, value in zip(node.output, outputs, strict=False):
            if name in found:
                self._known.setdefault(value, found[name])

    def moves_text(self, name: str, inputs: Sequence[Value | None]) -> bool:
        """A classifier's labels may be strings. Picking them is no arithmetic, so Python may do it."""
        return not self.are_usual and name in _MOVERS and element_of(self.of(inputs[0])) == Element.STRING

    def require_supported(
        self, name: str, inputs: Sequence[Value | None], attributes: dict[str, Any]
    ) -> None:
        for key in _TYPE_ATTRIBUTES:
            _require(attributes.get(key, 0))
        for value in () if self.are_usual else filter(None, inputs):
            element = element_of(self.of(value))
            if not (name in _READ_NIBBLES and element in _NIBBLES and value.constant is not None):
                _require(element)
