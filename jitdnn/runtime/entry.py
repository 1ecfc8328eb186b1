"""The fast entry's Python side: making the builtin, and adding routes to it. See entry_code."""

import ctypes
import os
import sys
import weakref
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt

from ..isa.program import Program
from . import entry_code, objects
from .cache import once
from .dlpack import capsule_pointer
from .entry_code import MAX_ADDRESSES, WAYS, Links, RouteField
from .memory import install_forever, keep_forever, scratch_key
from .native import address_of, read_word
from .pool import Job, pool
from .signature_code import MAX_DEPTH

Array = npt.NDArray[Any]


class Immutable:
    """The base of an argument that a route may know by its identity."""


_IMMUTABLE = (str, int, float, type, Immutable, np.number, np.bool_)
_MUTABLE = frozenset({np.ndarray, list, tuple, dict})  # or may hold what is
_METH_FASTCALL_WITH_KEYWORDS = 0x82
_NEW_FROM_DESCR = 94  # its place in numpy's C API, the same in every version

hits = np.zeros(1, np.int64)


def snapshot(values: Iterable[Any], depth: int = MAX_DEPTH) -> list[Any]:
    """The same arguments, with a copy of each list and dict, and a new view of each array.

    No other thread can then change them between their checking and `Routes.add`, and a buffer's
    identity tells which argument it came from.
    """
    copies = list(values)
    for index, value in enumerate(copies):
        if (kind := type(value)) in _MUTABLE:
            if kind is np.ndarray:
                copies[index] = value.view()
            elif depth and kind is dict:
                copies[index] = dict(
                    zip(value := value.copy(), snapshot(value.values(), depth - 1), strict=True)
                )
            elif depth:
                copies[index] = kind(snapshot(value, depth - 1))
    return copies


def _sort_arguments(values: Iterable[Any], arrays: list[Array], others: list[object]) -> bool:
    """Lists them in the signature's order. False if one could change while its signature stays the same."""
    for value in values:
        if value is None:
            continue
        kind = type(value)
        if kind is np.ndarray and _is_known_by_code(value.dtype):
            arrays.append(value)
        elif kind is list or kind is tuple:
            if not _sort_arguments(value, arrays, others):
                return False
        elif isinstance(value, _IMMUTABLE) or (isinstance(value, np.dtype) and _is_known_by_code(value)):
            others.append(value)
        else:
            return False
    return True


def _is_known_by_code(dtype: np.dtype[Any]) -> bool:
    """Numbers are, numpy's own or registered ones such as bfloat16. Records, strings and dates are not."""
    return dtype.kind in "fiubc" or dtype.isbuiltin == 2


def byte_range(buffer: Array) -> tuple[int, int]:
    """Where its bytes start and end, relative to its first element."""
    if buffer.flags.forc:
        return 0, buffer.nbytes
    spans = [(length - 1) * stride for length, stride in zip(buffer.shape, buffer.strides, strict=True)]
    return sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans) + buffer.itemsize


class Route:
    """One call, recorded so that generated code can repeat it on other arrays of the same layouts."""

    __slots__ = ("_alive", "address", "signature")

    def __init__(
        self,
        signature: bytes,
        numbers: Mapping[int, int],
        others: Sequence[object],
        job: Job,
        buffers: Sequence[Array],
        in_place: Sequence[bool],
        releases_gil: bool,
    ) -> None:
        """`numbers` counts the arrays among the arguments from 1, by their `id`. `others` are the rest."""
        *inputs, result = buffers
        is_new = id(result) not in numbers
        out = len(numbers) + 1 if is_new else numbers[id(result)]
        result_start, result_end = (0, 0) if is_new else byte_range(result)
        constants, tail = [], [*result.shape]
        for buffer, may_be_out in zip(inputs, in_place, strict=True):  # each in Binding's order
            if (number := numbers.get(id(buffer))) is None:
                constants.append(buffer)
                tail += 0, address_of(buffer), 0, 0, 0
            elif result_start == result_end:
                tail += number, 0, 0, 0, 0
            else:
                start, end = byte_range(buffer)
                first = result_start - end + 1
                tail += number, 0, first, result_end - start - first, may_be_out
        tail += out, 0, 0, 0, 0

        tail_at, dtype, rank = RouteField.SIGNATURE + len(signature), result.dtype, result.ndim
        head = id(self), job.address, releases_gil, out, id(dtype) if is_new else 0, rank
        words = array("q", (*head, tail_at + 8 * rank, tail_at + 8 * len(tail)))  # in RouteField's order
        words.frombytes(signature)
        words.fromlist(tail)
        self.signature, self.address = signature, words.buffer_info()[0]
        self._alive = words, job, constants, others, dtype


class AnyRoute(Protocol):
    signature: bytes
    address: int


class Routes:
    """The table behind one builtin. When a signature's few places are taken, one of them is overwritten."""

    def __init__(self, places: int) -> None:
        self.table = np.zeros(places + WAYS - 1, np.int64)
        self._cells = self.table.data.cast("B").cast("q")
        self._routes: list[AnyRoute | None] = [None] * len(self.table)
        self._added = 0
        _all_routes.add(weakref.ref(self, _all_routes.discard))

    def add(
        self,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        job: Job,
        buffers: Sequence[Array],
        in_place: Sequence[bool],
        releases_gil: bool,
    ) -> None:
        """Records a call, if its buffers follow from its signature. The arguments must be a `snapshot`.

        The last buffer is the result. One that is not among the arguments is a constant, or a new result.
        """
        native = _native()
        signature = native.describe(*args, **kwargs) if native else b""
        if not signature or len(buffers) + job.most_buffers > MAX_ADDRESSES:
            return
        arrays: list[Array] = []
        others: list[object] = []
        if not _sort_arguments((*kwargs, *args, *kwargs.values()), arrays, others):
            return
        numbers = {id(given): number for number, given in enumerate(arrays, 1)}
        if not set(map(id, buffers)).issuperset(numbers):
            return  # an argument was converted
        self.insert(Route(signature, numbers, others, job, buffers, in_place, releases_gil))

    def insert(self, route: AnyRoute) -> None:
        self._put(self._place_for(route.signature), route)

    def _place_for(self, signature: bytes) -> int:
        """Its own route's, or else a free one, or else each of its places in turn."""
        first = int.from_bytes(signature[8:16], "little") & (len(self._routes) - WAYS)
        self._added += 1
        chosen = first + self._added % WAYS
        for place in range(first, first + WAYS):
            if (route := self._routes[place]) is None:
                chosen = place  # the last, which the entry tries first
            elif route.signature == signature:
                return place
        return chosen

    def _put(self, place: int, route: AnyRoute | None) -> None:
        # One statement with no call in it, and the old route freed after: no other thread can run in between.
        old, address = self._routes[place], route.address if route else 0
        self._cells[place], self._routes[place] = address, route
        del old

    def clear(self) -> None:
        for place, route in enumerate(self._routes):
            if route:
                self._put(place, None)


_all_routes: set["weakref.ref[Routes]"] = set()


def forget_routes() -> None:
    for reference in _all_routes.copy():
        if routes := reference():
            routes.clear()


if hasattr(os, "register_at_fork"):  # a child has no workers, and only the general path starts them
    os.register_at_fork(after_in_child=forget_routes)


def fast_entry(fallback: Callable[..., Array], routes: Routes) -> Callable[..., Array]:
    """A callable that follows `routes`, and passes any other call to `fallback`."""
    native = _native()
    return native.entry(fallback, routes) if native else fallback


class Builtins:
    """An entry's code, and the function that gives the signatures that it looks for."""

    def __init__(self, enter: Callable[[Links], Program], is_program: bool) -> None:
        core = sys.modules.get("numpy._core._multiarray_umath") or sys.modules["numpy.core._multiarray_umath"]
        _, numpy_api = capsule_pointer(core._ARRAY_API)
        new_array = read_word(numpy_api + 8 * _NEW_FROM_DESCR)
        keep_forever(hits)
        links = Links(new_array, pool().run_address, scratch_key(), address_of(hits))
        self._enter = _method_definition(install_forever(enter(links)))
        self.describe = _builtin(
            _method_definition(install_forever(entry_code.describe(scratch_key(), is_program))), None
        )

    def entry(self, fallback: Callable[..., Any], routes: Routes) -> Callable[..., Any]:
        return _builtin(self._enter, (fallback, routes.table, routes))


def _method_definition(function: int) -> int:
    """A PyMethodDef, followed by its name."""
    words = np.zeros(5, np.int64)
    words[:] = (
        address_of(words) + 32,
        function,
        _METH_FASTCALL_WITH_KEYWORDS,
        0,
        int.from_bytes(b"jitdnn", "little"),
    )
    keep_forever(words)
    return address_of(words)


def _builtin(definition: int, state: object) -> Callable[..., Any]:
    """Made through ctypes, since cffi would release the GIL around the call."""
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    builtin: Callable[..., Any] = prototype(("PyCFunction_NewEx", ctypes.pythonapi))(definition, state, None)
    return builtin


@once
def _native() -> Builtins | None:
    return Builtins(entry_code.enter, False) if objects.are_as_expected() else None
