"""One run of a function on stand-ins: the graph that it builds, its constants, and its errors."""

from __future__ import annotations

import linecache
import sys
import weakref
from collections.abc import Hashable
from contextvars import ContextVar
from functools import lru_cache, partial
from types import FrameType
from typing import Any

import numpy as np

from ...graph.builder import Builder
from ...graph.nodes import Graph, Source
from ...graph.views import View
from ...isa.levels import Level
from ...isa.types import BY_NUMPY_NAME
from ...ops.precision import Precision
from ...ops.run import Constant
from ...reference.cast import Array, bits_of
from ..jit import TraceError

MOST_NODES = 1_000_000
_LIBRARIES = ("jitdnn.", "numpy.", "scipy.")

Copies = weakref.WeakValueDictionary[Hashable, Constant]

active: ContextVar[Trace | None] = ContextVar("trace", default=None)


def users_line() -> Source | None:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
        frame = frame.f_back
    return frame and Source(frame.f_code.co_filename, frame.f_lineno)


def is_asked_by_user(frame: FrameType) -> bool:
    """Of a question about a value's class, which a helper may be asking for its caller."""
    while frame.f_code.co_name in ("__instancecheck__", "isscalar") and frame.f_back:
        frame = frame.f_back
    return not frame.f_globals.get("__name__", "").startswith(_LIBRARIES)


class PlainArrayError(TraceError):
    """A plain array met a traced one where numpy has no hook. `second_try` may get past that."""


def refusal(what: str, remedy: str, kind: type[TraceError] = TraceError) -> TraceError:
    file, line = users_line() or ("?", 0)
    text = linecache.getline(file, line).strip()
    return kind(f'jit cannot trace {what}. {remedy}\n  File "{file}", line {line}\n    {text}'.rstrip())


@lru_cache(256)
def is_supported(dtype: np.dtype[Any]) -> bool:
    return dtype.name in BY_NUMPY_NAME


def refuse_matrix(value: object) -> None:
    if isinstance(value, np.matrix):
        raise TypeError("jit cannot take an np.matrix, whose * and ** are not an array's: pass its .A")


def check_type(dtype: np.dtype[Any], what: str) -> None:
    if not is_supported(dtype):
        raise refusal(
            f"{what} of type {dtype}", "It takes the four floats, bool, and integers of 8 to 64 bits."
        )


class Constants:
    """The copies of the arrays that a function closes over, which all its traces share.

    An array is known by where its elements lie, for as long as that memory's owner lives.
    """

    def __init__(self) -> None:
        self._by_owner: dict[int, tuple[object, Copies]] = {}

    def of(self, array: Array) -> Copies:
        """Those of the views of its owner. Each lasts as long as some trace uses it."""
        owner, table = array, self._by_owner
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        if (key := id(owner)) not in table:
            table[key] = weakref.ref(owner, lambda _: table.pop(key, None)), weakref.WeakValueDictionary()
        return table[key][1]


def _source(graph: Graph) -> Source | None:
    """It is no method, since that cycle would keep the constants alive until the collector ran."""
    if len(graph.nodes) > MOST_NODES:
        raise refusal(f"more than {MOST_NODES:,} operations", "Put the loop outside the jitted function.")
    return users_line()


class Trace:
    def __init__(self, constants: Constants, precision: Precision, level: Level, has_stand_ins: bool) -> None:
        self.builder = Builder(graph := Graph(), partial(_source, graph))
        self.precision, self.level, self.has_stand_ins = precision, level, has_stand_ins
        self._constants = constants
        self._copied_here: dict[Hashable, Constant] = {}
        self._views: dict[Constant, View] = {}

    def view_of(self, values: Constant) -> View:
        if values not in self._views:
            self._views[values] = self.builder.constant(values)
        return self._views[values]

    def constant(self, array: Array) -> View:
        """One that an earlier trace met is closed over. One that this trace met may have changed since."""
        check_type(array.dtype, "an array")
        distinct = array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]
        shared, key = (
            self._constants.of(array),
            (array.ctypes.data, distinct.shape, distinct.strides, array.dtype),
        )
        values = self._copied_here.get(key) or shared.get(key)
        if key in self._copied_here and not np.array_equal(
            bits_of(self._copied_here[key].plain()), bits_of(distinct)
        ):
            shared.pop(key, None)  # it is scratch, so the next trace must look again
            values = self._copied_here[key] = Constant(distinct)
        elif values is None:
            values = self._copied_here[key] = shared[key] = Constant(distinct)
        return self.view_of(values).broadcast(array.shape)


def current() -> Trace:
    if (trace := active.get()) is None:
        raise refusal("an array that has outlived its trace", "Return it from the jitted function instead.")
    return trace
