"""A jitted function: its traces, and the two ways into them."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import partial, update_wrapper
from types import MethodType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..._late import collector_paused, late_import
from ...api.arrays import record_write
from ...api.compiled import Compiled
from ...graph.executor import Executor
from ...graph.program import Program
from ...isa.levels import Level
from ...kernels.symbolic import Symbols
from ...ops.machine import machine
from ...ops.op import Context
from ...ops.precision import Precision
from ...reference.cast import Array
from ...runtime import entry, log, program_entry
from ...runtime.memory import release_own_arena
from ...runtime.program_entry import ProgramRoute
from ...runtime.runnable import Snapshot
from ...runtime.signature_code import MAX_PROGRAM_DEPTH, NUMPY_NUMBERS
from ..jit import TraceError, jit
from .arguments import Arguments, with_same_strides
from .families import MOST_TEMPLATES, Call, Family
from .nesting import Nest, Static
from .second_try import with_stand_ins
from .trace import Constants, PlainArrayError, Trace, active
from .tracing import Argument, Finish, graph_of

if TYPE_CHECKING:
    from ...graph.inspection import ProgramPlan

MOST_TRACES = 256
MOST_DRAFT_CALLS = 16  # after which a shape gets a plan of its own
_SEEN_BY_THE_ENTRY = frozenset({np.ndarray, float, *NUMPY_NUMBERS})


class Settings(NamedTuple):
    precision: Precision
    level: Level
    most_threads: int | None
    asked: dict[str, Any]  # the options as they were given, since the level suits only this CPU
    generalises: bool = False  # the function can take a `Size` for any int, also in a shape


class _Traced:
    def __init__(
        self, key: Hashable, program: Program, finish: Finish | None, executor: Executor | None = None
    ) -> None:
        self.key, self.program, self.finish = key, program, finish
        self.executor = executor  # or else the first call makes it
        self.watchers: list[object] = []
        self.calls = 0

    @property
    def is_draft(self) -> bool:
        return bool(self.executor and self.executor.is_draft)


class _Traces:
    """A jitted function's state. It does not refer back to that, which is thus freed at once."""

    def __init__(self, function: Callable[..., Any], settings: Settings) -> None:
        self.function, self.settings, self.routes = function, settings, entry.Routes(MOST_TRACES)
        self.skipped: Sequence[str] = ()  # passes, for the tests
        self.clear()

    def clear(self) -> None:
        self.routes.clear()
        self._known: dict[Hashable, _Traced] = {}  # the one that was used last comes last
        self._constants, self._needs_stand_ins = Constants(), False
        self._families: dict[Hashable, Family] = {}

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        if trace := active.get():  # it becomes a part of the function that is being traced
            outer = trace.precision
            trace.precision = self.settings.precision.within(outer)
            try:
                return (with_stand_ins(self.function) if trace.has_stand_ins else self.function)(
                    *args, **kwargs
                )
            finally:
                trace.precision = outer
        args = tuple(entry.snapshot(args, MAX_PROGRAM_DEPTH))
        kwargs = dict(zip(kwargs, entry.snapshot(kwargs.values(), MAX_PROGRAM_DEPTH), strict=True))
        with machine().default_rounding():
            traced, is_shared = self.traced(arguments := Arguments(args, kwargs), self._generalises())
            executor = traced.executor = traced.executor or Executor(traced.program, len(arguments.arrays))
            try:
                results = executor.run(arguments.arrays)
            finally:
                for number in traced.program.written:
                    if (given := arguments.given[number]) is not arguments.arrays[number]:
                        given[...] = arguments.arrays[number]
                    record_write(given)
        traced.calls += 1
        if executor.is_native and executor.runnable.uses_threads_arena and not (is_shared or traced.is_draft):
            self._add_route(args, kwargs, arguments, traced, results)
        return traced.finish(*results) if traced.finish else results[0]

    def _generalises(self) -> bool:
        """A template gives only native jobs."""
        return self.settings.generalises and self.settings.level in machine().levels and not log.wants("exec")

    def traced(self, arguments: Arguments, generalises: bool = False) -> tuple[_Traced, bool]:
        """And whether some arguments share their memory."""
        traced = self._for(arguments, arguments.described, generalises)
        written = traced.program.written
        if not written or (shared := arguments.with_sharing(written)) == arguments.described:
            return traced, False
        return self._for(arguments, shared, False), True

    def as_if_called(self, arguments: Arguments, threads: int) -> _Traced:
        """While that was the default number of threads. No argument may be written. It is no draft."""
        with machine().default_rounding():
            return self._for(arguments, arguments.described, self._generalises(), threads, exactly=True)

    def _for(
        self,
        arguments: Arguments,
        described: tuple[Argument, ...],
        generalises: bool,
        threads: int = 0,
        exactly: bool = False,
    ) -> _Traced:
        context = Context(self.settings.level, self.settings.most_threads or threads or machine().threads)
        known, key = self._known, (arguments.structure, described, context.threads, generalises)
        traced = known.pop(key, None)
        if traced and traced.is_draft and (exactly or traced.calls >= MOST_DRAFT_CALLS):
            traced, exactly = None, True
        if traced is None:
            if generalises:
                traced = self._from_a_family(key, arguments, context, exactly)
            else:
                traced = _Traced(key, *self._program(arguments.structure, described, context))
            traced.watchers = [self._watch(static, key) for static in arguments.flattening.statics]
            for oldest in list(known)[: max(len(known) + 1 - MOST_TRACES, 0)]:
                known.pop(oldest, None)
        known[traced.key] = traced
        return traced

    def _from_a_family(self, key: Hashable, arguments: Arguments, context: Context, exactly: bool) -> _Traced:
        def compiled(
            structure: Nest, described: tuple[Argument, ...], symbols: Symbols
        ) -> tuple[Executor, Finish | None]:
            program, finish = self._program(structure, described, context, symbols)
            return Executor(program, len(described)), finish

        dense = [array.flags.c_contiguous for array in arguments.arrays]
        call = Call(arguments.structure, arguments.flattening.statics, arguments.described, dense)
        if len(self._families) > MOST_TRACES:
            self._families = {}
        family = self._families.setdefault((call.kind, context), Family())
        if served := family.served(call, compiled, exactly):
            return _Traced(key, served[0].program, served[1], served[0])
        traced = _Traced(key, *self._program(arguments.structure, arguments.described, context))
        family.traced[MOST_TEMPLATES:] = [call.numbers]
        return traced

    def _program(
        self,
        structure: Nest,
        described: tuple[Argument, ...],
        context: Context,
        symbols: Symbols | None = None,
    ) -> tuple[Program, Finish | None]:
        with collector_paused():
            graph, finish = self._graph(structure, described)
            return Program(graph, context, self.skipped, symbols), finish

    def _graph(self, structure: Nest, described: tuple[Argument, ...]) -> Any:
        def attempt(has_stand_ins: bool) -> Any:
            trace = Trace(self._constants, self.settings.precision, self.settings.level, has_stand_ins)
            function = with_stand_ins(self.function) if has_stand_ins else self.function
            return graph_of(function, structure, described, trace)

        try:
            return attempt(self._needs_stand_ins)
        except TraceError as error:
            if self._needs_stand_ins or not isinstance(error, PlainArrayError):
                raise
        result = attempt(True)
        self._needs_stand_ins = True
        return result

    def _watch(self, static: Static, key: Hashable) -> object:
        """When an object that is known by its identity goes, such as `self`, so do its traces."""
        own = weakref.ref(self)

        def forget(_: object) -> None:
            if traces := own():
                traces._known.pop(key, None)
                traces.routes.clear()

        return static.is_weak and weakref.ref(static.value, forget)

    def _add_route(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        arguments: Arguments,
        traced: _Traced,
        results: Sequence[Array],
    ) -> None:
        executor, native, flattening = traced.executor, program_entry.builtins(), arguments.flattening
        assert executor
        is_seen = flattening.is_plain and _SEEN_BY_THE_ENTRY.issuperset(map(type, flattening.leaves))
        has_room = ProgramRoute.has_room(
            job := executor.runnable.jobs[0], len(arguments.arrays), len(results), len(traced.program.written)
        )
        if (
            native
            and arguments.are_as_given
            and is_seen
            and has_room
            and (signature := native.describe(*args, **kwargs))
        ):
            written, owners = traced.program.written, (traced, flattening.statics)
            self.routes.insert(
                ProgramRoute(
                    signature,
                    job,
                    executor.is_long,
                    arguments.arrays,
                    written,
                    results,
                    traced.finish,
                    owners,
                )
            )


class Jitted(Compiled):
    """What `jit` returns. `__call__` is a slot, so a repeated call passes through no Python frame."""

    __slots__ = ("__call__", "__dict__", "__weakref__", "_traces")
    __call__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], settings: Settings) -> None:
        update_wrapper(self, function, updated=())
        self._traces = traces = _Traces(function, settings)
        native = program_entry.builtins() if machine().levels else None
        self.__call__ = (
            native.entry(lambda *args, **kwargs: traces.call(*args, **kwargs), traces.routes)
            if native
            else traces.call
        )

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<jitted {self._name}>"

    def __reduce__(self) -> Any:
        """By its name, if that leads here; or else as its function and options."""
        found: Any = sys.modules.get(self.__module__)
        for part in (name := getattr(self, "__qualname__", "")).split("."):
            found = getattr(found, part, None)
        return (
            name if found is self else (partial(jit, **self._traces.settings.asked), (self._traces.function,))
        )

    @property
    def _name(self) -> str:
        return getattr(self, "__qualname__", "function")

    def clear(self) -> None:
        """Forgets every trace and every constant, and frees their memory. A call that is running finishes."""
        self._traces.clear()
        if machine().levels:
            release_own_arena()

    def _generalised(self) -> Jitted:
        """For a function of jitdnn's own, which knows about `Size`s."""
        self._traces.settings = self._traces.settings._replace(generalises=True)
        return self

    @property
    def _runs_here(self) -> bool:
        return machine().generates(self._traces.settings.level)

    def _trace_for(self, arrays: Sequence[Array], threads: int) -> None:
        self._traces.as_if_called(Arguments(tuple(arrays), {}), threads)

    def _snapshot(self, arrays: Sequence[Array], threads: int) -> Snapshot | None:
        """Of a call that has run, if that was just its jobs on these very arrays."""
        traced = self._traces.as_if_called(arguments := Arguments(tuple(arrays), {}), threads)
        if (
            traced.executor
            and traced.executor.is_native
            and arguments.are_as_given
            and not traced.program.written
        ):
            return traced.executor.snapshot()
        return None

    def _plan(self, /, *args: Any, **kwargs: Any) -> ProgramPlan:
        with late_import:
            from ...graph.inspection import ProgramPlan

        with machine().default_rounding():
            traced, is_shared = self._traces.traced(arguments := Arguments(args, kwargs))

        def inputs() -> list[Array]:
            if is_shared:
                raise ValueError("a profile needs arguments that do not overlap one that is written")
            written = traced.program.written
            return [
                with_same_strides(each) if at in written else each for at, each in enumerate(arguments.arrays)
            ]

        return ProgramPlan(self._name, traced.program, inputs)
