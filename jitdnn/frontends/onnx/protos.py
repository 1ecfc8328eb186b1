"""Reads a model's file without the `onnx` package, whose import takes longer than all the rest of a start.

A protobuf message is a run of fields. Each is a varint `number << 3 | wire type`, and then a varint, four or
eight bytes, or a length and so many bytes. A `Message` has the attributes of onnx's class of the same name,
so the reader takes either. Whatever is unusual, be it damaged or just very long, is left to `onnx`.
"""

from __future__ import annotations

import struct
from typing import Any, ClassVar, TypeVar

from ..._late import late_import, load_bfloat16

_M = TypeVar("_M")

# The fields that are used, from onnx.proto. A star marks one that repeats.
_MESSAGES = {
    "ModelProto": "2 producer_name text, 4 domain text, 5 model_version int, 6 doc_string text, "
    "7 graph GraphProto, 8 opset_import *OperatorSetIdProto, 14 metadata_props *StringStringEntryProto, "
    "25 functions *FunctionProto",
    "GraphProto": "1 node *NodeProto, 2 name text, 5 initializer *TensorProto, 10 doc_string text, "
    "11 input *ValueInfoProto, 12 output *ValueInfoProto, 15 sparse_initializer *SparseTensorProto",
    "FunctionProto": "1 name text, 4 input *text, 5 output *text, 7 node *NodeProto, "
    "9 opset_import *OperatorSetIdProto, 10 domain text, 11 attribute_proto *AttributeProto, "
    "13 overload text",
    "NodeProto": "1 input *text, 2 output *text, 3 name text, 4 op_type text, 5 attribute *AttributeProto, "
    "7 domain text, 8 overload text",
    "AttributeProto": "1 name text, 2 f float, 3 i int, 4 s bytes, 5 t TensorProto, 6 g GraphProto, "
    "7 floats *float, 8 ints *int, 9 strings *bytes, 10 tensors *TensorProto, 11 graphs *GraphProto, "
    "14 tp TypeProto, 15 type_protos *TypeProto, 20 type int, 21 ref_attr_name text, "
    "22 sparse_tensor SparseTensorProto, 23 sparse_tensors *SparseTensorProto",
    # Exporters pack `float_data`, which is then just what `raw_data` would be.
    "TensorProto": "1 dims *int, 2 data_type int, 3 segment view, 4 float_data view, 5 int32_data *int, "
    "7 int64_data *int, 8 name text, 9 raw_data view, 13 external_data *StringStringEntryProto, "
    "14 data_location int",
    "SparseTensorProto": "1 values TensorProto, 2 indices TensorProto, 3 dims *int",
    "ValueInfoProto": "1 name text, 2 type TypeProto",
    "TypeProto": "1 tensor_type Tensor, 4 sequence_type Holder, 5 map_type Map, 7 opaque_type view, "
    "8 sparse_tensor_type view, 9 optional_type Holder",
    "Tensor": "1 elem_type int, 2 shape Shape",
    "Holder": "1 elem_type TypeProto",
    "Map": "1 key_type int, 2 value_type TypeProto",
    "Shape": "1 dim *Dimension",
    "Dimension": "1 dim_value int, 2 dim_param text",
    "OperatorSetIdProto": "1 domain text, 2 version int",
    "StringStringEntryProto": "1 key text, 2 value text",
}
# By the number of an attribute's type, the field that holds its value
_ATTRIBUTE_FIELDS = "f i s t g floats ints strings tensors graphs sparse_tensor sparse_tensors tp type_protos"
ATTRIBUTE_FIELDS = dict(enumerate(_ATTRIBUTE_FIELDS.split(), 1))
GRAPH = 5

_VARINT, _EIGHT_BYTES, _LENGTH, _FOUR_BYTES = 0, 1, 2, 5
_DEFAULTS = {"int": 0, "float": 0.0, "text": "", "bytes": b"", "view": b""}
_MOST_VALUES = 500_000  # by when `onnx`, which is in C, has made up for its import
_MOST_DEPTH = 64


class Unusual(Exception):
    """This file is for `onnx` to read, or to refuse."""


class Message:
    """A field that is absent is its class's attribute."""

    __slots__ = ("__dict__", "_content")
    _content: memoryview
    _fields: ClassVar[dict[int, tuple[str, str, bool]]]  # by number: its name, its kind, and if it repeats

    def HasField(self, name: str) -> bool:
        return name in vars(self)

    def WhichOneof(self, _: str) -> str | None:
        return next(iter(vars(self)), None)


def _classes() -> dict[str, type[Message]]:
    classes = {name: type(name, (Message,), {"_fields": {}}) for name in _MESSAGES}
    for message, own in classes.items():
        for number, name, marked in map(str.split, _MESSAGES[message].split(",")):
            kind = marked.lstrip("*")
            own._fields[int(number)] = name, kind, kind != marked  # type: ignore[attr-defined]
            default = () if kind != marked else _DEFAULTS[kind] if kind in _DEFAULTS else classes[kind]()
            setattr(own, name, default)
    return classes


_CLASSES = _classes()


def _varint(content: memoryview, at: int) -> tuple[int, int]:
    """As a signed number of 64 bits, with the place after it."""
    value = 0
    for shift in range(0, 70, 7):
        byte, at = content[at], at + 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return (value + (1 << 63)) % (1 << 64) - (1 << 63), at
    raise Unusual


class _Parser:
    def __init__(self) -> None:
        self._values_left = _MOST_VALUES

    def message(self, kind: str, content: memoryview, depth: int) -> Message:
        message = _CLASSES[kind]()
        message._content, found, fields, at, end = content, vars(message), message._fields, 0, len(content)
        while at < end:
            tag, at = (content[at], at + 1) if content[at] < 0x80 else _varint(content, at)
            value: Any
            if (wire := tag & 7) in (_VARINT, _LENGTH):
                value, at = (content[at], at + 1) if content[at] < 0x80 else _varint(content, at)
            else:
                value = {_FOUR_BYTES: 4, _EIGHT_BYTES: 8}[wire]
            if wire != _VARINT:
                if not 0 <= value <= end - at:
                    raise Unusual
                value, at = content[at : at + value], at + value
            self._values_left -= 1
            if tag < 8 or self._values_left < 0 or depth > _MOST_DEPTH:
                raise Unusual
            if field := fields.get(tag >> 3):
                name, kind, repeats = field
                if repeats:
                    found.setdefault(name, []).extend(self._values(kind, wire, value, depth))
                elif name in found or (wire == _LENGTH and kind in ("int", "float")):
                    raise Unusual
                else:
                    (found[name],) = self._values(kind, wire, value, depth)
        if len(found) > 1 and type(message).__name__ in ("TypeProto", "Dimension"):  # only the last counts
            raise Unusual
        return message

    def _values(self, kind: str, wire: int, value: Any, depth: int) -> Any:
        """Numbers may be packed, many to a field."""
        if wire == _LENGTH:
            if kind not in _DEFAULTS:
                return (self.message(kind, value, depth + 1),)
            if kind not in ("int", "float"):
                return (
                    str(value, "utf-8") if kind == "text" else bytes(value) if kind == "bytes" else value,
                )
        if kind == "int" and wire == _VARINT:
            return (value,)
        if kind == "float" and wire in (_FOUR_BYTES, _LENGTH):
            return struct.unpack(f"<{len(value) // 4}f", value)
        if kind != "int" or wire != _LENGTH or len(value) > self._values_left:
            raise Unusual
        numbers, at = [], 0
        while at < len(value):
            number, at = _varint(value, at)
            numbers.append(number)
        self._values_left -= len(numbers)
        return numbers


def quickly_parsed(content: memoryview) -> Any:
    """A model whose tensors are views of `content`; or None if it is unusual."""
    try:
        return _Parser().message("ModelProto", content, 0)
    except (Unusual, LookupError, UnicodeDecodeError, struct.error):
        return None


def onnx_package() -> Any:
    with late_import:
        load_bfloat16()  # which onnx would import with less care
        import onnx

    return onnx


def for_onnx(message: _M) -> _M:
    """As an object of onnx's own class."""
    if not isinstance(message, Message):
        return message
    own: _M = getattr(onnx_package(), type(message).__name__)()
    own.ParseFromString(bytes(getattr(message, "_content", b"")))  # type: ignore[attr-defined]
    return own
