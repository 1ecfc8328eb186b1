"""How a public function reaches its Op.

A function supplies `bind`, which checks its arguments and returns a `Call`. `dispatcher` makes a fast
callable of that, and `plan` stops short of running it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib import import_module
from types import MethodType
from typing import Any, TypeVar

import numpy as np

from .._late import late_import
from ..ops.machine import machine
from ..ops.op import Op
from ..ops.plan import Plan
from ..ops.run import Call, layout_of
from ..ops.subnormals import subnormal_notes
from ..runtime import entry
from .arrays import Array, Rearranged, Traced, callers_threads, check_out_shape, record_write
from .compiled import Compiled
from .cpu import settings
from .csr import CSR, Transposed
from .stored import Stored

_F = TypeVar("_F", bound=Callable[..., Any])
Detour = Callable[..., Array | None]


def bound(op: Op, inputs: Sequence[Array], out: Array | None, isa: object, threads: object) -> Call:
    """The last step of most `bind`s. `out` has the Op's type, and its shape is checked here."""
    if out is not None:
        check_out_shape(out, op.infer(list(map(layout_of, inputs)))[1])
    return Call(op, inputs, out, *settings(isa, threads))


def dispatcher(
    bind: Callable[..., Call],
    routes: int,
    out_at: int | None = None,
    detour: Detour | None = None,
    threads: int | None = None,
) -> Callable[..., Array]:
    """A callable that takes `bind`'s arguments and runs them.

    For a function, `out` is argument `out_at` and `threads` is the last. For a prepared primitive, `out` is
    a keyword, and `threads` is given here.
    A call that has no route is first offered to `detour`, which returns the result or else None.
    """
    known = entry.Routes(routes)

    def general_path(*args: object, **kwargs: object) -> Any:
        if detour and (result := detour(*args)) is not None:
            return result
        out, most = (kwargs.get("out"), threads) if out_at is None else (args[out_at], args[-1])
        args = tuple(entry.snapshot(args))
        kwargs = dict(zip(kwargs, entry.snapshot(kwargs.values()), strict=True))
        outer = callers_threads.set(most)
        try:
            with machine().default_rounding():
                call = bind(*args, **kwargs)
                operands: tuple[object, ...] = *call.inputs, call.out
                if traced := [each for each in operands if isinstance(each, Traced)]:
                    result = traced[0]._record(call)
                else:
                    result = call.run(lambda *launched: known.add(args, kwargs, *launched))
            if call.out is not None:
                record_write(call.out)
            if isinstance(out, Rearranged):
                out._take(result)
        finally:
            callers_threads.reset(outer)
        return result if out is None else out

    return entry.fast_entry(general_path, known) if machine().levels else general_path


def deferred(module: str, name: str, *first: object) -> Callable[..., Any]:
    """A function of `binding`, whose module and generators are loaded only when it is first called."""

    @cache
    def load() -> Any:
        with late_import:
            return getattr(import_module(f"{__package__}.binding.{module}"), name)

    return lambda *args: load()(*first, *args)


class LazyDispatcher:
    """For a module-level function. Nothing is generated until it is first called."""

    __slots__ = ("call",)
    call: Callable[..., Array]

    def __init__(self, bind: Callable[..., Call], out_at: int, detour: Detour | None = None) -> None:
        def first_call(*args: object) -> Array:
            self.call = dispatcher(bind, 256, out_at, detour)
            return self.call(*args)

        self.call = first_call


class Primitive(Stored):
    """The base of prepared primitives. `__call__` is a slot, so a call passes through no Python frame."""

    __slots__ = ("__call__", "__weakref__", "_bind", "_given")
    __call__: Callable[..., Array]

    def _prepare(
        self, bind: Callable[..., Call], given: Callable[[], dict[str, Any]], threads: int | None
    ) -> None:
        """`given` returns the arguments that would prepare it again."""
        name = type(self).__name__

        def checked(
            *operands: object, out: object = None, post_args: object = None, **others: object
        ) -> Call:
            if others:
                raise TypeError(
                    f"a prepared {name} takes only out= and post_args=, not {', '.join(others)}: "
                    f"options go to {name}(...)"
                )
            return bind(*operands, out=out, post_args=post_args)

        self._bind, self._given = checked, given
        self.__call__ = dispatcher(checked, 32, threads=threads)

    def __copy__(self) -> Primitive:
        return self  # it never changes

    def __deepcopy__(self, memo: object) -> Primitive:
        return self

    def _arguments(self) -> dict[str, Any]:
        return self._given()

    def _subnormal_notes(self) -> Iterator[str]:
        given = self._given()
        for name in () if given.get("ftz") else ("a", "b", "w"):
            value = given.get(name)
            value = value.T if isinstance(value, Transposed) else value
            if isinstance(values := value.data if isinstance(value, CSR) else value, np.ndarray):
                yield from subnormal_notes(name, values)


_binders: dict[Callable[..., Any], Callable[..., Call]] = {}


def planned_by(bind: Callable[..., Call]) -> Callable[[_F], _F]:
    """Tells `plan` that a public function hands its arguments, in order, to `bind`."""

    def register(function: _F) -> _F:
        _binders[function], function.__module__ = bind, "jitdnn"  # so that its pickles outlive any move
        return function

    return register


def plan(primitive: Callable[..., Any], /, *operands: object, **options: object) -> Plan:
    """Generates the code that `primitive(*operands, **options)` would run, without running it.

    Any `isa=` can be planned on any machine. Sparse indices are checked, and a `Blocked` is reordered.
    A model of several native calls runs all but the last, since what follows depends on their results.
    """
    if isinstance(primitive, MethodType):
        return plan(primitive.__func__, primitive.__self__, *operands, **options)
    if isinstance(primitive, Compiled):
        return primitive._plan(*operands, **options)._generated()
    if isinstance(primitive, Primitive):
        bind = primitive._bind
    elif callable(primitive) and primitive in _binders:
        with late_import:
            import inspect

        arguments = inspect.signature(primitive).bind(*operands, **options)
        arguments.apply_defaults()
        bind, operands, options = _binders[primitive], tuple(arguments.arguments.values()), {}
    else:
        raise TypeError(
            f"plan takes a jitdnn function, prepared primitive, jitted function or model, not {primitive!r}"
        )
    with machine().default_rounding():
        made = bind(*operands, **options).plan()
    return made._with_notes(primitive._subnormal_notes) if isinstance(primitive, Primitive) else made


plan.__module__ = "jitdnn"
