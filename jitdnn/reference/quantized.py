"""Decodes the layout of `kernels/quantized/form.py`. It also runs traced, and is then generated code."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .cast import Array


def decoded(planes: Mapping[str, Array], bits: int, group: int, zero_point: Any) -> Array:
    """From planes as (columns, records, rows) to float32 as (columns, records, groups, group)."""
    columns, records, _ = planes["low"].shape

    def fields(words: Array, width: int) -> Array:
        """In the order of K: each word's quads in turn, and each quad's bytes."""
        places = (np.arange(0, 8, width)[:, None] + np.arange(0, 32, 8)).astype(np.uint32).ravel()
        depth = words.shape[2] * len(places)
        return (words[..., None] >> places & np.uint32(2**width - 1)).reshape(
            columns, records, depth // group, group
        )

    def factor(name: str, multipliers: str) -> Array:
        values = planes[name].astype(np.float32)
        return (values * planes[multipliers] if multipliers in planes else values)[..., None]

    codes = fields(planes["low"], 8 if bits == 8 else 4)
    if "high" in planes:
        codes = codes | fields(planes["high"], bits - 4) << np.uint32(4)
    zeros = planes["zero_points"][..., None] if "zero_points" in planes else np.float32(zero_point)
    weights: Array = factor("scales", "multipliers") * (codes.astype(np.int32).astype(np.float32) - zeros)
    return weights + factor("minimums", "minimum_multipliers") if "minimums" in planes else weights
