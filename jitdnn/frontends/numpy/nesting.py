"""Takes nested arguments and results apart, into arrays and a structure, and puts them together again."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ...api.blocked import Blocked

MOST_DEPTH = 64

LEAF = "leaf"
Structure = Any  # LEAF, a `Static` or a `Nest`


class Static:
    """A constant. Two are the same if they are equal and of one type, or else one object."""

    __slots__ = ("_value", "is_weak", "key")

    def __init__(self, value: Any, may_be_weak: bool = False) -> None:
        has_value = _has_a_hash_of_its_own(value)
        self.key = (type(value), value) if has_value else id(value)
        self.is_weak = may_be_weak and not has_value and bool(type(value).__weakrefoffset__)
        self._value = weakref.ref(value) if self.is_weak else value

    @property
    def value(self) -> Any:
        return self._value() if self.is_weak else self._value

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self.key == other.key


def _has_a_hash_of_its_own(value: object) -> bool:
    try:
        return hash(value) != object.__hash__(value)
    except TypeError:
        return False


class Nest(NamedTuple):
    kind: type
    keys: Any  # a dict's, or the shape and tag of a `Blocked`
    items: tuple[Structure, ...]


class Flattening:
    def __init__(self, is_leaf: Callable[[Any], bool], holds_weakly: bool = False) -> None:
        self._is_leaf, self._holds_weakly = is_leaf, holds_weakly
        self.leaves: list[Any] = []
        self.statics: list[Static] = []
        self.is_plain = True  # the fast entry can look into all of it

    def structure(self, value: Any, depth: int = 0) -> Structure:
        kind = type(value)
        keys: Any = None
        if kind is Blocked:
            keys, items = (value.shape, value.tag), [value._data]
        elif self._is_leaf(value):
            self.leaves.append(value)
            return LEAF
        elif isinstance(value, dict):
            keys, items = tuple(map(Static, value)), list(value.values())
            kind = kind if kind is OrderedDict else dict
        elif isinstance(value, list | tuple):
            items = list(value)
        else:
            self.statics.append(static := Static(value, self._holds_weakly))
            return static
        if depth > MOST_DEPTH:
            raise ValueError(f"arguments and results may nest {MOST_DEPTH} deep at most")
        self.is_plain &= type(value) in (list, tuple) or (
            type(value) is dict and {*map(type, value)} <= {str, int}
        )
        return Nest(kind, keys, tuple([self.structure(item, depth + 1) for item in items]))


def rebuilt(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is LEAF:
        return next(leaves)
    if isinstance(structure, Static):
        return structure.value
    kind, keys, items = structure.kind, structure.keys, [rebuilt(item, leaves) for item in structure.items]
    if kind is Blocked:
        return Blocked(*items, *keys)
    if keys is not None:
        return kind(zip([key.value for key in keys], items, strict=True))
    return kind(*items) if hasattr(kind, "_fields") else kind(items)
