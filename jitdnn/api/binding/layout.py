"""The arguments of `reorder`, `zero_pad` and `pad`, once they are plain arrays of a known type."""

from __future__ import annotations

import numpy as np

from ...ops.format import Format
from ...ops.layout import PadOp, ReorderOp, ZeroPadOp
from ...ops.run import Call
from ...reference.cast import type_of
from ..arrays import Array, as_out, view
from ..dispatch import bound


def reorder(x: Array, old: Format, new: Format, out: Array, *options: object) -> Call:
    return bound(ReorderOp(type_of(out.dtype), old, new), [x], as_out(out), *options)


def zero_pad(form: Format, data: Array, *options: object) -> Call:
    return bound(ZeroPadOp(form), [data], data, *options)


def pad(x: Array, pad_width: object, out: Array | None, *options: object) -> Call:
    return bound(PadOp(_widths(pad_width, x.ndim)), [x], out, *options)


def _widths(pad_width: object, rank: int) -> tuple[tuple[int, int], ...]:
    try:
        widths = np.broadcast_to(view(pad_width), (rank or 1, 2))[:rank]
    except ValueError:
        raise ValueError(
            f"pad_width must be an integer, a (before, after) pair, or a pair for each of {rank} axes, "
            f"not {pad_width!r}"
        ) from None
    if widths.size and (widths.dtype.kind not in "iu" or widths.min() < 0):
        raise ValueError(f"pad_width must hold integers from 0 up, not {pad_width!r}")
    return tuple((int(before), int(after)) for before, after in widths)
