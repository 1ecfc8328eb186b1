"""A model's file, and the tensors that it holds or points to. Whatever is wrong with them is a ValueError."""

from __future__ import annotations

import math
import os
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import ModelProto, SparseTensorProto, TensorProto, helper, numpy_helper

from ...reference.cast import Array
from ...runtime.memory import aligned_empty

OLDEST_OPSET = 7
_LARGEST_SPARSE = 1 << 31  # elements. Its declared shape is not bounded by the file's size


def parsed(source: object) -> tuple[ModelProto, Path | None]:
    """With the path that it came from, if any."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if isinstance(source, ModelProto):
        model = source
    elif path or isinstance(source, bytes | bytearray | memoryview):
        try:
            model = onnx.load_model_from_string(path.read_bytes() if path else bytes(source))  # type: ignore[call-overload]
        except DecodeError as error:
            raise ValueError(f"{path or 'this'} is not an ONNX model, or is damaged: {error}") from None
    else:
        raise TypeError(f"load takes a path, bytes or a ModelProto, not {type(source).__name__}")
    if not (model.graph.output and model.opset_import):
        raise ValueError(
            f"{path or 'this'} is not an ONNX model, or is damaged: it has no outputs or no opset"
        )
    return model, path


def dtype_of(code: int) -> np.dtype[np.generic]:
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise ValueError(f"{code} is not one of ONNX's element types") from None


def array_of(tensor: TensorProto, model: Path | None) -> Array:
    """A copy, which starts on a cache line."""
    if min(tensor.dims, default=0) < 0:
        raise ValueError(f"the tensor {tensor.name!r} has the impossible shape {list(tensor.dims)}")
    dtype = dtype_of(tensor.data_type)
    if tensor.data_location == TensorProto.EXTERNAL:
        content = _external(tensor, model)
        tensor = TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
        if len(content) == math.prod(tensor.dims) * dtype.itemsize:
            return content.view(dtype).reshape(tuple(tensor.dims))
        tensor.raw_data = content.tobytes()  # several elements to a byte, or else damaged
    try:
        values = numpy_helper.to_array(tensor)
    except (ValueError, TypeError, MemoryError) as error:
        raise ValueError(
            f"the tensor {tensor.name!r} does not hold the {list(tensor.dims)} elements it declares: {error}"
        ) from None
    if dtype.hasobject or values.nbytes <= dtype.itemsize:
        return values
    copy = aligned_empty(values.shape, dtype)
    copy[...] = values
    return copy


def dense_array_of(sparse: SparseTensorProto, model: Path | None) -> Array:
    shape, name = tuple(sparse.dims), sparse.values.name
    if not 0 <= math.prod(shape) <= _LARGEST_SPARSE:
        raise ValueError(f"the sparse tensor {name!r} has the impossible shape {list(shape)}")
    values, places = array_of(sparse.values, model), array_of(sparse.indices, model)
    dense = np.zeros(shape, values.dtype)
    try:
        dense.reshape(-1)[places if places.ndim == 1 else np.ravel_multi_index(places.T, shape)] = values
    except IndexError as error:
        raise ValueError(f"the sparse tensor {name!r} is damaged: {error}") from None
    return dense


def _external(tensor: TensorProto, model: Path | None) -> Array:
    """Its bytes. A model that is a link, as in Hugging Face's cache, also has the folder of its target."""
    entries = {each.key: each.value for each in tensor.external_data}
    location, name = entries.get("location", ""), tensor.name
    if model is None:
        raise ValueError(f"the tensor {name!r} is in the file {location!r}, so load the model by its path")
    file = (model.parent / location).resolve()
    if not any(map(file.is_relative_to, (model.parent.resolve(), model.resolve().parent))):
        raise ValueError(f"the tensor {name!r} is in {location!r}, which is outside the model's folder")
    if not file.is_file():
        raise ValueError(f"the tensor {name!r} is in {location!r}, but there is no such file")
    size, offset = file.stat().st_size, int(entries.get("offset", 0))
    length = int(entries.get("length", size - offset))
    if not 0 <= offset <= offset + length <= size:
        raise ValueError(
            f"the tensor {name!r} has {length} bytes at {offset} in {location!r}, of {size} bytes"
        )
    content = aligned_empty((length,), np.dtype(np.uint8))
    with file.open("rb") as stream:
        stream.seek(offset)
        stream.readinto(content.data)
    return content
