"""A model's file, and the tensors that it holds or points to. Whatever is wrong with them is a ValueError."""

from __future__ import annotations

import math
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import numpy as np

from ...reference.cast import Array
from ...runtime.memory import aligned_empty
from .protos import Message, for_onnx, onnx_package, quickly_parsed
from .source import Source, Span

if TYPE_CHECKING:
    from onnx import ModelProto, SparseTensorProto, TensorProto

_EXTERNAL = 1  # a tensor's `data_location`
_LARGEST_SPARSE = 1 << 31  # elements. Its declared shape is not bounded by the file's size


class Element(IntEnum):
    """Those of ONNX's element types that are named here."""

    UNDEFINED, FLOAT, UINT8, INT8, UINT16, INT16, INT32, INT64, STRING, BOOL = range(10)
    FLOAT16, DOUBLE, UINT32, UINT64 = range(10, 14)
    BFLOAT16, UINT4, INT4 = 16, 21, 22


_NUMPYS_OWN: dict[int, np.dtype[Any]] = {
    element: np.dtype({"FLOAT": "float32", "STRING": "object"}.get(element.name, element.name.lower()))
    for element in Element
    if Element.FLOAT <= element <= Element.UINT64
}
_BY_DTYPE = {dtype: element for element, dtype in _NUMPYS_OWN.items()}


def parsed(source: Source) -> ModelProto:
    fault = f"{source.path or 'this'} is not an ONNX model, or is damaged"
    model: ModelProto = source.proto or quickly_parsed(source.content())
    if model is None:
        onnx = onnx_package()
        from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

        try:
            model = onnx.load_model_from_string(bytes(source.content()))
        except DecodeError as error:
            raise ValueError(f"{fault}: {error}") from None
    if not (model.graph.output and model.opset_import):
        raise ValueError(f"{fault}: it has no outputs or no opset")
    return model


def dtype_of(code: int) -> np.dtype[Any]:
    if code in _NUMPYS_OWN:
        return _NUMPYS_OWN[code]
    try:
        dtype: np.dtype[Any] = np.dtype(onnx_package().helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise ValueError(f"{code} is not one of ONNX's element types") from None
    return dtype


def element_for(dtype: np.dtype[Any]) -> int:
    return _BY_DTYPE.get(dtype) or int(onnx_package().helper.np_dtype_to_tensor_dtype(dtype))


def name_of(code: int) -> str:
    name: str = Element(code).name if code in _NUMPYS_OWN else onnx_package().TensorProto.DataType.Name(code)
    return name.lower()


def _values(tensor: TensorProto, dtype: np.dtype[Any]) -> Array:
    """In the file's memory, if they lie there as numpy would have them."""
    element, held = tensor.data_type, None
    if (
        isinstance(tensor, Message)
        and element in _NUMPYS_OWN
        and not (dtype.hasobject or tensor.HasField("segment"))
    ):
        if tensor.HasField("raw_data") or element == Element.FLOAT:
            held = np.frombuffer(tensor.raw_data if tensor.HasField("raw_data") else tensor.float_data, dtype)
        elif element == Element.INT64:
            held = np.array(tensor.int64_data, np.int64)
        elif Element.UINT8 <= element <= Element.INT32:
            held = np.array(tensor.int32_data, np.int64).astype(dtype)
    values: Array = onnx_package().numpy_helper.to_array(for_onnx(tensor)) if held is None else held
    return values.reshape(tuple(tensor.dims))


def array_of(tensor: TensorProto, source: Source) -> Array:
    """A copy, which starts on a cache line."""
    if min(tensor.dims, default=0) < 0:
        raise ValueError(f"the tensor {tensor.name!r} has the impossible shape {list(tensor.dims)}")
    dtype = dtype_of(tensor.data_type)
    if tensor.data_location == _EXTERNAL:
        content = _external(tensor, source)
        if len(content) == math.prod(tensor.dims) * dtype.itemsize:
            return content.view(dtype).reshape(tuple(tensor.dims))
        tensor = onnx_package().TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
        tensor.raw_data = content.tobytes()  # several elements to a byte, or else damaged
    try:
        values = _values(tensor, dtype)
    except (ValueError, TypeError, MemoryError) as error:
        raise ValueError(
            f"the tensor {tensor.name!r} does not hold the {list(tensor.dims)} elements it declares: {error}"
        ) from None
    if dtype.hasobject or values.nbytes <= dtype.itemsize:
        return values.copy()
    copy = aligned_empty(values.shape, dtype)
    copy[...] = values
    return copy


def dense_array_of(sparse: SparseTensorProto, source: Source) -> Array:
    shape, name = tuple(sparse.dims), sparse.values.name
    if not 0 <= math.prod(shape) <= _LARGEST_SPARSE:
        raise ValueError(f"the sparse tensor {name!r} has the impossible shape {list(shape)}")
    values, places = array_of(sparse.values, source), array_of(sparse.indices, source)
    dense = np.zeros(shape, values.dtype)
    try:
        dense.reshape(-1)[places if places.ndim == 1 else np.ravel_multi_index(places.T, shape)] = values
    except IndexError as error:
        raise ValueError(f"the sparse tensor {name!r} is damaged: {error}") from None
    return dense


def _external(tensor: TensorProto, source: Source) -> Array:
    entries = {each.key: each.value for each in tensor.external_data}
    try:
        if not all(entries.get(key, "0").lstrip("-").isdecimal() for key in ("offset", "length")):
            raise ValueError("has an offset or a length that is no number")
        length = int(entries["length"]) if "length" in entries else None
        return source.external(Span(entries.get("location", ""), int(entries.get("offset", 0)), length))
    except ValueError as error:
        raise ValueError(f"the tensor {tensor.name!r} {error}") from None
