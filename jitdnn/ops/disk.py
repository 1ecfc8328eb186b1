"""The disk cache as this machine sees it, and keys that mean the same in every process."""

from __future__ import annotations

import dataclasses
import os
import sys
from enum import Enum
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from .._late import late_import
from ..isa.types import Type
from ..kernels.expr.node import Expr, walk
from ..runtime import folder, log
from .machine import machine

if TYPE_CHECKING:
    from ..runtime.store import Store

_WRITTEN_OUT = frozenset({int, bool, float, str, bytes, range, type(None)})


def store() -> Store | None:
    """None if it is turned off, or cannot serve."""
    return _opened(os.environ.get(folder.VARIABLE))


@cache
def _opened(_setting: str | None) -> Store | None:
    try:
        return open_store(path) if machine().levels and (path := folder.location()) else None
    except OSError as error:
        log.write("create", f"the disk cache is not used: {error}")
        return None


def open_store(path: str) -> Store:
    with late_import:
        from ..runtime.store import Store

    here = machine()  # numpy folds constants, with Python's help
    identity = here.processor.name, here.processor.features, here.target(here.fullest(None))
    return Store(path, key_of(*identity, sys.platform, sys.version, np.__version__))


def key_of(*values: object) -> str:
    """Equal only for equal values. Raises TypeError unless they are plain data."""
    return ",".join([repr(each) if type(each) in _WRITTEN_OUT else _text(each) for each in values])


def _text(value: Any) -> str:
    kind: Any = type(value)
    parts = value
    if kind is Type:
        return str(value.name)
    if kind is frozenset:
        return _set_text(value)
    if isinstance(value, np.number | np.bool_):
        return repr(value.item())
    if isinstance(value, Enum):
        parts = (value.name,)
    elif kind is Expr:
        numbers = {node: number for number, node in enumerate(walk([value]))}
        parts = [(each.op, each.type, each.value, *map(numbers.get, each.operands)) for each in numbers]
    elif not isinstance(value, tuple):
        parts = [getattr(value, name) for name in _fields(kind)]
    return f"{kind.__module__}.{kind.__qualname__}({key_of(*parts)})"


@lru_cache(64)
def _set_text(items: frozenset[object]) -> str:
    """Its own order differs from one process to the next."""
    return f"{{{','.join(sorted(map(key_of, items)))}}}"


@cache
def _fields(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]
