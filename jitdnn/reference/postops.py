"""The post-ops."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .cast import Array

Step = tuple[Any, ...]  # a name and its parameters

_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "relu": lambda x: np.maximum(x, 0),
    "add": np.add,
    "mul": np.multiply,
}


def apply_chain(x: Array, chain: Sequence[Step], arrays: Sequence[Array]) -> Array:
    remaining = iter(arrays)
    for name, *parameters in chain:
        if name in ("add", "mul"):
            parameters = [next(remaining).astype(x.dtype)]
        x = np.asarray(_FUNCTIONS[name](x, *parameters), x.dtype)
    return x
