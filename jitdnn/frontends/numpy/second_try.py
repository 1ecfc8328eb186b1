"""A second try at a function that indexes or fills a plain array with traced values.

numpy has no hook for `table[ids]` or `out[i] = y` when the outer array is its own. So a copy of the function
is traced, whose names give other things: the arrays that it closes over can take traced indices, and
`np.zeros` and its kin make traced arrays. The function itself is left as it is.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from .tracer import HANDLERS, Tracer
from .values import holds_a_tracer, lift

_MAKERS = ("zeros", "ones", "empty", "full")
_CONVERTERS = ("array", "asarray", "asanyarray", "ascontiguousarray")


class _Table(np.ndarray[Any, Any]):
    def __getitem__(self, key: Any) -> Any:
        return lift(self)[key] if holds_a_tracer(key) else super().__getitem__(key)

    def take(self, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:  # type: ignore[override]
        return (
            np.take(lift(self), indices, axis, out=out, mode=mode)
            if isinstance(indices, Tracer)
            else super().take(indices, axis, out, mode)
        )


def _if_traced(name: str, *args: Any, **keywords: Any) -> Any:
    return (HANDLERS[name] if holds_a_tracer(args) else getattr(np, name))(*args, **keywords)


class _Numpy(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name in _CONVERTERS or name == "take":
            return partial(_if_traced, name)
        return HANDLERS[name] if name in _MAKERS else getattr(np, name)


class _Namespace(dict[str, Any]):
    """A module's names, each stood in for when it is first looked up."""

    def __init__(self, original: dict[str, Any], stand_in: Callable[[Any], Any]) -> None:
        super().__init__({name: original[name] for name in ("__name__", "__builtins__") if name in original})
        self._original, self._stand_in = original, stand_in

    def __missing__(self, name: str) -> Any:
        return self._stand_in(self._original[name])


def with_stand_ins(function: Callable[..., Any]) -> Callable[..., Any]:
    numpy, own = _Numpy("numpy"), function
    while isinstance(own, partial | MethodType):
        own = own.func if isinstance(own, partial) else own.__func__
    module = getattr(own, "__globals__", {})

    def stand_in(value: Any) -> Any:
        if value is np or any(value is getattr(np, name) for name in _MAKERS + _CONVERTERS):
            return numpy if value is np else getattr(numpy, value.__name__)
        if isinstance(value, np.ndarray) and type(value) in (np.ndarray, np.memmap):
            return value.view(_Table)
        if isinstance(value, partial):
            return partial(stand_in(value.func), *map(stand_in, value.args), **value.keywords)
        if isinstance(value, MethodType):
            return MethodType(stand_in(value.__func__), value.__self__)
        return copied(value) if isinstance(value, FunctionType) and value.__globals__ is module else value

    def copied(original: FunctionType) -> FunctionType:
        if original not in copies:
            cells = [CellType() for _ in original.__closure__ or ()]
            copy = copies[original] = FunctionType(
                original.__code__, names, None, original.__defaults__, tuple(cells)
            )
            copy.__kwdefaults__ = original.__kwdefaults__
            for new, old in zip(cells, original.__closure__ or (), strict=True):
                new.cell_contents = stand_in(old.cell_contents)
        return copies[original]

    names, copies = _Namespace(module, stand_in), dict[FunctionType, FunctionType]()
    result: Callable[..., Any] = stand_in(function)
    return result
