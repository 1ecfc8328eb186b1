"""The post-ops. Each is computed in float64, in a form that keeps its tails, and then rounded."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .cast import Array

Step = tuple[Any, ...]  # a name and its parameters

_FAR = 1e4  # every gate is exactly 0 or 1 from here on


def _sigmoid(x: Array) -> Array:
    e = np.exp(-np.abs(x))
    return np.asarray(np.where(x > 0, 1, e) / (1 + e))


def _normal_distribution(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erfc, 1, 1)(-x / math.sqrt(2)), np.float64) / 2


def _gated(gate: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """x * gate(x), which goes to zero at -inf."""
    return lambda x: np.maximum(x, -_FAR) * gate(np.clip(x, -_FAR, _FAR))


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": _gated(_normal_distribution),
    "gelu_tanh": _gated(lambda x: _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))),
    "silu": _gated(_sigmoid),
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
    "exp": np.exp,
    "hardswish": _gated(lambda x: np.clip(x + 3, 0, 6) / 6),
    "leaky_relu": lambda x, slope: np.where(x < 0, x * slope, x),
    "clip": np.clip,
    "linear": lambda x, scale, shift: x * scale + shift,
    "add": np.add,
    "mul": np.multiply,
}


def _is_whole(name: str, parameters: Sequence[Any]) -> bool:
    if name == "add":
        return parameters[0].dtype.kind in "biu"
    return name in ("relu", "clip") and all(bound == np.rint(bound) for bound in parameters)


def apply_chain(x: Array, chain: Sequence[Step], arrays: Sequence[Array]) -> Array:
    """In the type of `x`. Integers wrap, and move to float32 at the first step that is not whole."""
    remaining = iter(arrays)
    with np.errstate(all="ignore"):
        for name, *parameters in chain:
            if name in ("add", "mul"):
                parameters = [next(remaining)]
            stays_whole = x.dtype.kind == "i" and _is_whole(name, parameters)
            lanes: np.dtype[Any] = x.dtype if stays_whole or x.dtype.kind == "f" else np.dtype(np.float32)
            wide = np.int64 if stays_whole else np.float64
            if stays_whole and name == "clip":
                parameters = list(np.clip(parameters, np.iinfo(lanes).min, np.iinfo(lanes).max))
            operands = [np.asarray(value).astype(lanes).astype(wide) for value in (x, *parameters)]
            x = np.asarray(_FUNCTIONS[name](*operands)).astype(lanes)
    return x
