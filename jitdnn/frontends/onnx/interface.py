"""What a model takes and gives. It is plain data, so the disk cache can hold it."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..._late import late_import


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


class InputTypeError(TypeError, ValueError):
    """A wrong type is a TypeError throughout jitdnn, and any wrong input to a model is a ValueError."""


class Input:
    def __init__(self, declared: NodeArg, dtype: np.dtype[Any] | None, has_rank: bool) -> None:
        self.name, self.type, self.shape = self.declared = declared
        self.dtype, self.has_rank = dtype, has_rank
        self.is_tensor = self.type.startswith("tensor")
        self._accepted: object = None  # the last type and shape that passed

    def __str__(self) -> str:
        return f"{self.name!r}: {self.type}" + (f" of shape {self.shape}" if self.has_rank else "")

    def checked(self, given: Any) -> Any:
        if self.is_tensor and type(given) is np.ndarray and (given.dtype, given.shape) == self._accepted:
            return given
        if "map(" in self.type or (given is None and self.type.startswith("optional")):
            return given
        return list(map(self._array, given)) if "seq(" in self.type else self._array(given)

    def _array(self, given: Any) -> Any:
        if given is None:
            raise ValueError(f"the input {self} is None")
        if isinstance(given, dict):
            raise InputTypeError(f"the input {self} is a dict: call model(**feed) or model.run(None, feed)")
        is_ready = type(given) is np.ndarray and self.dtype is not None and given.dtype == self.dtype
        array = given if is_ready else self._converted(given)
        if self.dtype is not None and array.dtype != self.dtype:
            raise InputTypeError(f"the input {self} was given {array.dtype}: cast it to {self.dtype}")
        pairs = zip(self.shape, array.shape, strict=False)
        fits = array.ndim == len(self.shape) and all(type(a) is not int or a == b for a, b in pairs)
        if self.has_rank and not fits:
            raise ValueError(f"the input {self} was given the shape {list(array.shape)}")
        self._accepted = array.dtype, array.shape
        return array

    def _converted(self, given: Any) -> Any:
        arrays, is_text = _arrays(), self.dtype is not None and self.dtype.hasobject
        if is_text:
            return np.asarray(given, self.dtype)
        array = arrays.as_array(given)  # which also refuses a masked array inside a list
        return np.asarray(given, self.dtype) if arrays.is_untyped(given) else array


@cache
def _arrays() -> Any:
    with late_import:
        from ...api import arrays

    return arrays


class Interface(NamedTuple):
    inputs: list[Input]
    outputs: list[NodeArg]
    metadata: ModelMetadata
