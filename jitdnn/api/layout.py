"""`reorder`, `zero_pad` and `pad`.

Each hands plain arrays to its dispatcher. The fast entry cannot tell whose memory those are, so writes
to a tensor are recorded here.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy.typing as npt

from ..ops.format import Format, in_order
from ..ops.run import Call
from ..reference.cast import numpy_type
from . import tags
from .arrays import Array, as_array, as_dtype, as_out, element_type, named_type, new_array, record_write
from .blocked import Blocked, bind_physical, movable, reorder_physical
from .dispatch import LazyDispatcher, deferred, planned_by

_zero_pad_call: Callable[..., Call] = deferred("layout", "zero_pad")
_pad_call: Callable[..., Call] = deferred("layout", "pad")
_zero_pad = LazyDispatcher(_zero_pad_call, out_at=1)
_pad = LazyDispatcher(_pad_call, out_at=2)


def _reorder_arguments(
    x: object, tag: str, dtype: npt.DTypeLike | None, out: object, *options: object
) -> tuple[Blocked, tuple[Any, ...]]:
    if isinstance(x, Blocked):
        source, old = x._data, x._format
    else:
        old = in_order((source := as_array(x)).shape)
    new = tags.parse(tag, old.shape)
    wanted = None if dtype is None else as_dtype(dtype)
    if out is None:
        movable(source, "x")
        is_kept = wanted is None or wanted == source.dtype
        out = new_array(new.physical, source.dtype if is_kept else numpy_type(named_type(wanted)), source)
    result = out if isinstance(out, Blocked) else Blocked(as_out(out), old.shape, tag)
    if result._format is not new and result._format != new:
        raise ValueError(f"out is {result.shape} in {result.tag!r}, but the result is {old.shape} in {tag!r}")
    if wanted is not None and wanted != result.dtype:
        raise ValueError(f"dtype is {wanted}, but out has type {result.dtype}")
    if source.dtype != result.dtype:
        element_type(source.dtype, "x, which is to be converted,")
        element_type(result.dtype, "the converted result")
    if isinstance(x, Blocked) and not old.nests_with(new):
        source, old = x._copied(old.unblocked(), options[-1]), in_order(old.shape)
    return result, (movable(source, "x"), old, new, movable(result._data, "out"), *options)


def _bind_reorder(*arguments: Any) -> Call:
    return bind_physical(*_reorder_arguments(*arguments)[1])


@planned_by(_bind_reorder)
def reorder(
    x: npt.ArrayLike,
    tag: str,
    *,
    dtype: npt.DTypeLike | None = None,
    out: Blocked | Array | None = None,
    isa: str | None = None,
    threads: int | None = None,
) -> Blocked:
    """`x`, an array in logical order or a `Blocked`, copied into the layout `tag`, with its padding zero.

    `dtype` converts on the way, as `cast` does. `out` is a `Blocked` of that layout, or a buffer for one.
    """
    result, arguments = _reorder_arguments(x, tag, dtype, out, isa, threads)
    reorder_physical.call(*arguments)
    if result._is_tensor:
        record_write(result._view)
    return result


def _zero_pad_arguments(blocked: object) -> tuple[Format, Array]:
    if not isinstance(blocked, Blocked):
        raise TypeError(f"zero_pad takes a jitdnn.Blocked, not {type(blocked).__name__}")
    if not (data := blocked._data).flags.writeable:
        raise ValueError("zero_pad works in place, but this Blocked's data is read-only")
    return blocked._format, movable(data, "data")


@planned_by(lambda blocked, *options: _zero_pad_call(*_zero_pad_arguments(blocked), *options))
def zero_pad(blocked: Blocked, *, isa: str | None = None, threads: int | None = None) -> Blocked:
    """Clears the padding in place, writes nothing else, and returns `blocked`."""
    _zero_pad.call(*_zero_pad_arguments(blocked), isa, threads)
    if blocked._is_tensor:
        record_write(blocked._view)
    return blocked


def _pad_arguments(x: Array, pad_width: object, out: Array | None) -> tuple[Any, ...]:
    if out is not None and out.dtype.newbyteorder("=") != x.dtype:
        raise ValueError(f"out has type {out.dtype}, but x has type {x.dtype}")
    return movable(x, "x"), pad_width, None if out is None else movable(out.view(x.dtype), "out")


def _bind_pad(x: object, pad_width: object, out: object, *options: object) -> Call:
    return _pad_call(*_pad_arguments(as_array(x), pad_width, None if out is None else as_out(out)), *options)


@planned_by(_bind_pad)
def pad(
    x: npt.ArrayLike,
    pad_width: npt.ArrayLike,
    *,
    out: Array | None = None,
    isa: str | None = None,
    threads: int | None = None,
) -> Array:
    """`np.pad` with zeros. `pad_width` is an integer, a (before, after) pair, or a pair for each axis."""
    array, target = as_array(x), None if out is None else as_out(out)
    result = _pad.call(*_pad_arguments(array, pad_width, target), isa, threads)
    if out is None or target is None:
        return result if result.dtype == array.dtype else result.view(array.dtype)
    if not target.dtype.isnative:
        target.byteswap(inplace=True)
    if isinstance(out, Blocked):
        out._store(target, isa, threads)
    else:
        record_write(target)
    return out
