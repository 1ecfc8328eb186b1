"""A second try at a function that indexes or fills a plain array with traced values.

numpy has no hook for `table[ids]` or `out[i] = y` when the outer array is its own. So a copy of the function
is traced, whose names give other things: the arrays that it closes over can take traced indices, and
`np.zeros` and its kin make traced arrays. The function itself is left as it is.
"""

from __future__ import annotations

import contextlib
import copy
import operator
from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from .tracer import HANDLERS, Tracer
from .values import holds_a_tracer, lift

_MAKERS = ("zeros", "ones", "empty", "full", "eye", "identity")
_CONVERTERS = ("array", "asarray", "asanyarray", "ascontiguousarray")


class _Table(np.ndarray[Any, Any]):
    def __getitem__(self, key: Any) -> Any:
        return lift(self)[key] if holds_a_tracer(key) else super().__getitem__(key)

    def take(self, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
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


class _StandIns:
    """For the functions and objects of one module. Whatever needs no stand-in is given back as it is."""

    def __init__(self, module: dict[str, Any]) -> None:
        self._module, self._names, self._numpy = module, _Namespace(module, self.of), _Numpy("numpy")
        self._made: dict[int, tuple[Any, Any]] = {}  # by id, with the original, which keeps that taken

    def of(self, value: Any) -> Any:
        if id(value) not in self._made:
            self._made[id(value)] = value, value  # in case it holds itself
            self._made[id(value)] = value, self._new(value)
        return self._made[id(value)][1]

    def _new(self, value: Any) -> Any:
        kind = type(value)
        if value is np or any(value is getattr(np, name) for name in _MAKERS + _CONVERTERS):
            return self._numpy if value is np else getattr(self._numpy, value.__name__)
        if kind in (np.ndarray, np.memmap):
            return value.view(_Table)
        if kind is partial:
            return partial(self.of(value.func), *self.of(value.args), **self.of(value.keywords))
        if kind is MethodType:
            return MethodType(self.of(value.__func__), self.of(value.__self__))
        if kind is FunctionType:
            return self._function(value) if value.__globals__ is self._module else value
        if kind in (list, tuple, dict):
            old = list(value.values() if kind is dict else value)
            if not all(map(operator.is_, old, new := list(map(self.of, old)))):
                return dict(zip(value, new, strict=True)) if kind is dict else kind(new)
        is_own = kind.__module__ == self._module.get("__name__") and hasattr(value, "__dict__")
        if is_own and not isinstance(value, type) and (attributes := self.of(vars(value))) is not vars(value):
            vars(value := copy.copy(value)).update(attributes)
        return value

    def _function(self, original: FunctionType) -> FunctionType:
        cells = tuple(map(self._cell, original.__closure__ or ()))
        function = FunctionType(original.__code__, self._names, None, self.of(original.__defaults__), cells)
        function.__kwdefaults__ = self.of(original.__kwdefaults__)
        return function

    def _cell(self, cell: CellType) -> CellType:
        with contextlib.suppress(ValueError):  # its variable has no value yet
            if (new := self.of(cell.cell_contents)) is not cell.cell_contents:
                return CellType(new)
        return cell


def with_stand_ins(function: Callable[..., Any]) -> Callable[..., Any]:
    own = function
    while isinstance(own, partial | MethodType):
        own = own.func if isinstance(own, partial) else own.__func__
    stand_in = _StandIns(getattr(own, "__globals__", {})).of
    return lambda *args, **kwargs: stand_in(function)(*stand_in(args), **stand_in(kwargs))
