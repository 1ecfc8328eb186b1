"""The arguments of one call of a jitted function: its arrays, and all that its trace depends on."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from ...api.arrays import view
from ...ops.run import overlap
from ...reference.cast import Array
from ...runtime import entry
from ...runtime.native import address_of
from .nesting import Flattening, Nest
from .trace import is_supported, refuse_matrix
from .tracer import Flavour
from .tracing import Argument


def _is_run_time(value: object) -> bool:
    if isinstance(value, np.generic):
        return not isinstance(value, np.flexible)
    return isinstance(value, np.ndarray | float) or (
        hasattr(value, "__dlpack__") and not isinstance(value, type)
    )


class Arguments:
    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.flattening = flattening = Flattening(_is_run_time, holds_weakly=True)
        self.structure: Nest = flattening.structure((args, tuple(kwargs), tuple(kwargs.values())))
        self.given = list(map(view, flattening.leaves))
        self.arrays = list(map(_readable, self.given))
        self.described = tuple(map(_described, flattening.leaves, self.arrays))

    @property
    def are_as_given(self) -> bool:
        return all(given is array for given, array in zip(self.given, self.arrays, strict=True))

    def with_sharing(self, written: Sequence[int]) -> tuple[Argument, ...]:
        """Arguments that overlap one that is written are traced as views of one memory."""
        arrays, groups = self.given, list(range(len(self.given)))
        for own, other in _neighbours(arrays, {*written}):
            if groups[other] != groups[own] and overlap(arrays[own], arrays[other]):
                first, second = sorted((groups[own], groups[other]))
                groups = [first if each == second else each for each in groups]
        described = list(self.described)
        for own, first in enumerate(groups):
            if own != first:
                places, rest = divmod(
                    address_of(arrays[own]) - address_of(arrays[first]), arrays[own].itemsize
                )
                if (
                    rest
                    or arrays[own].dtype != arrays[first].dtype
                    or any(arrays[n] is not self.arrays[n] for n in (own, first))
                ):
                    raise ValueError(
                        f"arrays {first} and {own} overlap as different types, and one is written: copy one"
                    )
                described[own] = described[own]._replace(shares=(first, places))
        return tuple(described)


def _neighbours(arrays: Sequence[Array], written: Collection[int]) -> Iterator[tuple[int, int]]:
    """The pairs whose spans of memory cross, and of which one is written."""
    spans = [[address_of(array) + edge for edge in entry.byte_range(array)] for array in arrays]
    reaching: list[int] = []
    for own in sorted(range(len(arrays)), key=spans.__getitem__):
        reaching = [other for other in reaching if spans[other][1] > spans[own][0]]
        yield from [(own, other) for other in reaching if own in written or other in written]
        reaching.append(own)


def _readable(array: Array) -> Array:
    if not is_supported(array.dtype):
        raise TypeError(f"an argument has type {array.dtype}: cast it to a float, an integer or bool")
    is_usable = array.dtype.isnative and not any(stride % array.itemsize for stride in array.strides)
    return array if is_usable else array.astype(array.dtype.newbyteorder("="))


def _described(given: object, array: Array) -> Argument:
    refuse_matrix(given)
    flavour = (
        Flavour.SCALAR
        if isinstance(given, np.generic)
        else Flavour.FLOAT
        if isinstance(given, float)
        else Flavour.ARRAY
    )
    return Argument(array.dtype, array.shape, array.strides, array.flags.writeable, flavour)


def with_same_strides(array: Array) -> Array:
    start, end = entry.byte_range(array)
    copy: Array = np.ndarray(array.shape, array.dtype, np.empty(end - start, np.uint8), -start, array.strides)
    copy[...] = array
    return copy
