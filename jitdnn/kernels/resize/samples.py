"""Where the outputs along one axis come from, and PyTorch's rules for that."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

Table: TypeAlias = npt.NDArray[Any]


class Samples(NamedTuple):
    """out[i] = the sum over t of weights[i, t] * x[indices[i, t]]. With no weights, it is a copy.

    The tables are held as bytes, so that equal ones share a plan.
    """

    outputs: int
    taps: int
    reach: int  # the inputs that the axis must have
    index_bytes: bytes
    weight_bytes: bytes

    @classmethod
    def of(cls, indices: npt.ArrayLike, weights: npt.ArrayLike | None = None) -> Samples:
        """Both are (outputs, taps)."""
        table = np.asarray(indices, np.int64)
        outputs, taps = table.shape
        assert table.min(initial=0) >= 0 and (
            taps == 1 if weights is None else np.shape(weights) == table.shape
        )
        factors = b"" if weights is None else np.asarray(weights, np.float64).tobytes()
        return cls(outputs, taps, int(table.max(initial=-1)) + 1, table.tobytes(), factors)

    @property
    def indices(self) -> Table:
        return np.frombuffer(self.index_bytes, np.int64).reshape(-1, self.taps)

    @property
    def weights(self) -> Table | None:
        return np.frombuffer(self.weight_bytes).reshape(-1, self.taps) if self.weight_bytes else None


@lru_cache(16)
def nearest(inputs: int, outputs: int, precision: str) -> Samples:
    """The ratio is rounded to the numpy type named by `precision`, and the places to float32."""
    real = np.dtype(precision).type
    places = (np.arange(outputs) * float(real(inputs) / real(outputs))).astype(np.float32)
    return Samples.of(np.minimum(places.astype(np.int64), inputs - 1)[:, None])


@lru_cache(16)
def linear(inputs: int, outputs: int, align_corners: bool, precision: str) -> Samples:
    """Places and weights are rounded to the numpy type named by `precision`."""
    real, steps = np.dtype(precision).type, np.arange(outputs, dtype=np.float64)
    if align_corners:
        places = steps * float(real(inputs - 1) / real(outputs - 1) if outputs > 1 else 0)
    else:
        places = np.maximum((steps + 0.5) * float(real(inputs) / real(outputs)) - 0.5, 0)
    places = places.astype(real)
    below = np.minimum(places.astype(np.int64), inputs - 1)
    past = np.minimum(places - below, 1).astype(real)
    return Samples.of(np.stack([below, np.minimum(below + 1, inputs - 1)], 1), np.stack([1 - past, past], 1))
