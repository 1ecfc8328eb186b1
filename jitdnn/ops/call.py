"""What every primitive shares: from checked arguments to a plan, and from a plan to the result.

A primitive supplies one function, `bind`, that checks its arguments and returns a `Call`.
`dispatcher` makes a fast callable of it, and `plan` stops short of running it.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

import numpy as np

from .._late import late_import
from ..isa.levels import LEVELS, REFERENCE, Level
from ..isa.types import Type
from ..runtime import entry, log
from ..runtime.entry_code import MAX_BUFFERS
from ..runtime.native import address_of
from ..runtime.pool import pool
from .arrays import Array, Layout, Rearranged, Shape, callers_threads, numpy_type, overlap
from .machine import machine
from .plan import Plan, plans
from .stored import Stored

_F = TypeVar("_F", bound=Callable[..., Any])
Detour = Callable[..., Array | None]

_LARGEST_RESULT = 1 << 40  # bytes; a plan lists its tasks, so it grows with the result


@dataclass
class Call:
    """One call's checked arguments.

    `inputs` are the kernel's buffers, less the result; a constant may be a function that makes it.
    Those from `first_elementwise` on are read just where the result is written, so may be `out` itself.
    """

    level: Level
    inputs: Sequence[Array | Callable[[], Array]]
    out: Array | None
    shape: Shape
    type: Type
    planner: Callable[..., Plan]  # planner(*key, the result's layout)
    key: tuple[Hashable, ...]
    reference: Callable[[], Array]
    first_elementwise: int

    def in_place(self) -> list[bool]:
        """For each input, whether it is `out` itself, and may be."""
        return [
            self.out is not None
            and index >= self.first_elementwise
            and isinstance(source, np.ndarray)
            and _is_same_view(source, self.out)
            for index, source in enumerate(self.inputs)
        ]

    def direct_out(self, in_place: Sequence[bool]) -> Array | None:
        """`out`, if the kernel may write straight into it."""
        if self.out is None or not self.out.dtype.isnative:
            return None
        others = (source for source, allowed in zip(self.inputs, in_place, strict=True) if not allowed)
        spoils = any(isinstance(source, np.ndarray) and overlap(source, self.out) for source in others)
        return None if spoils else self.out

    def plan(self, out: Array | None) -> Plan:
        if self.level is REFERENCE:
            return Plan(REFERENCE, None, (), _why_reference)
        if math.prod(self.shape) * self.type.size > _LARGEST_RESULT:
            raise ValueError(
                f"a result of shape {self.shape} is past the limit of {_LARGEST_RESULT >> 40} TiB"
            )
        result = Layout.contiguous(self.type, self.shape) if out is None else Layout.of(out)
        return plans.get((self.planner, self.key, result), lambda: self.planner(*self.key, result))


def _why_reference() -> list[str]:
    here = machine()
    reason = f"isa={here.best.name!r} would run generated code" if here.levels else here.obstacles[LEVELS[0]]
    return [f"plain numpy, with no generated code: {reason}"]


def launch(plan: Plan, buffers: Sequence[Array]) -> None:
    """The only way from Python into a kernel."""
    start = time.perf_counter()
    pool().run(plan._job, [address_of(buffer) for buffer in buffers])
    if log.wants("exec"):
        milliseconds = (time.perf_counter() - start) * 1e3
        shapes = ", ".join("x".join(map(str, buffer.shape)) or "scalar" for buffer in buffers)
        log.write("exec", f"{plan.impl} ({shapes}), {plan.threads} threads: {milliseconds:.4f} ms")


def _is_same_view(first: Array, second: Array) -> bool:
    return (
        address_of(first) == address_of(second)
        and first.itemsize == second.itemsize
        and Layout.of(first).strides_as(second.shape) == Layout.of(second).strides_as(second.shape)
    )


def run(call: Call, record: Callable[..., None] | None = None) -> Array:
    """Computes the result, into `call.out` if given. `record` hears of a launch that can be repeated."""
    machine().require(call.level)
    out = call.out
    if call.level is REFERENCE:
        log.write("exec", "reference")
        result = call.reference()
    else:
        in_place = call.in_place()
        direct = call.direct_out(in_place)
        result = np.empty(call.shape, numpy_type(call.type)) if direct is None else direct
        plan = call.plan(direct)  # second, so that a result too large for memory is refused at once
        inputs = [source if isinstance(source, np.ndarray) else source() for source in call.inputs]
        inputs[: len(plan._order)] = [inputs[index] for index in plan._order]
        launch(plan, [*inputs, result])
        if record and direct is out and not log.wants("exec"):
            record(plan._job, [*inputs, result], in_place, plan._is_long)
    if out is None or result is out:
        return result
    out[...] = result
    return out


def _distinct(value: Any, depth: int = 2) -> Any:
    """The same argument with a new view for each array, so that identity tells where each one came from."""
    if type(value) is np.ndarray:
        return value.view()
    if depth and (type(value) is list or type(value) is tuple) and len(value) <= MAX_BUFFERS:
        return type(value)(_distinct(item, depth - 1) for item in value)
    return value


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
        args, kwargs = tuple(map(_distinct, args)), {name: _distinct(value) for name, value in kwargs.items()}
        outer = callers_threads.set(most)
        try:
            with machine().default_rounding():
                result = run(bind(*args, **kwargs), lambda *launched: known.add(args, kwargs, *launched))
            if isinstance(out, Rearranged):
                out._take(result)
        finally:
            callers_threads.reset(outer)
        return result if out is None else out

    return entry.fast_entry(general_path, known) if machine().levels else general_path


def deferred(module: str, name: str, *first: object) -> Callable[..., Any]:
    """A function whose module, with its generators, is loaded only when it is first called."""

    @cache
    def load() -> Any:
        with late_import:
            return getattr(import_module(module), name)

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


_binders: dict[Callable[..., Any], Callable[..., Call]] = {}


def planned_by(bind: Callable[..., Call]) -> Callable[[_F], _F]:
    """Tells `plan` that a public function hands its arguments, in order, to `bind`."""

    def register(function: _F) -> _F:
        _binders[function] = bind
        return function

    return register


def plan(primitive: Callable[..., Any], /, *operands: object, **options: object) -> Plan:
    """Generates the code that `primitive(*operands, **options)` would run, without running it.

    Any `isa=` can be planned on any machine. Sparse indices are checked, and a `Blocked` is reordered.
    """
    if isinstance(primitive, Primitive):
        bind = primitive._bind
    elif callable(primitive) and primitive in _binders:
        with late_import:
            import inspect

        arguments = inspect.signature(primitive).bind(*operands, **options)
        arguments.apply_defaults()
        bind, operands, options = _binders[primitive], tuple(arguments.arguments.values()), {}
    else:
        raise TypeError(f"plan takes a jitdnn function or a prepared primitive, not {primitive!r}")
    with machine().default_rounding():
        call = bind(*operands, **options)
        return call.plan(call.direct_out(call.in_place()))
