"""The fast entry's Python side: making the builtin, and adding routes to it. See entry_code."""

import ctypes
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from . import entry_code
from .cache import once
from .dlpack import capsule_pointer
from .entry_code import MAX_BUFFERS, TUPLE_ITEMS, WAYS, ArrayField, Links, ObjectField, RouteField
from .memory import install_forever, keep_forever, scratch_key
from .native import address_of, read_word
from .pool import Job, pool

Array = npt.NDArray[Any]


class Immutable:
    """The base of an argument that a route may know by its identity."""


_IMMUTABLE = (Immutable, type(None), int, float, str, type, np.dtype, np.number, np.bool_)
_METH_FASTCALL_WITH_KEYWORDS = 0x82
_NEW_FROM_DESCR = 94  # its place in numpy's C API, the same in every version

hits = np.zeros(1, np.int64)


def leaves(values: Sequence[object], depth: int = 2) -> Iterator[object]:
    """The arguments in the order in which the signature lists them."""
    for value in values:
        if depth and (type(value) is list or type(value) is tuple):
            yield from leaves(value, depth - 1)
        else:
            yield value


def _byte_range(array: Array) -> tuple[int, int]:
    """Where its bytes start and end, relative to its first element."""
    spans = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
    return sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans) + array.itemsize


class Route:
    """One call, recorded so that generated code can repeat it on other arrays of the same layouts."""

    def __init__(
        self,
        signature: bytes,
        given: Sequence[object],
        job: Job,
        buffers: Sequence[Array],
        in_place: Sequence[bool],
        releases_gil: bool,
    ) -> None:
        """The last buffer is the result. One that is not among `given` is a constant, or a new result."""
        self.signature = signature
        arrays = [value for value in given if isinstance(value, np.ndarray)]
        numbers = {id(array): number for number, array in enumerate(arrays, 1)}
        *inputs, result = buffers
        is_new = id(result) not in numbers
        out = numbers.get(id(result), len(arrays) + 1)
        result_start, result_end = _byte_range(result)
        bindings: list[int] = []
        for array, may_be_out in zip(inputs, in_place, strict=True):  # each in Binding's order
            start, end = _byte_range(array)
            first = result_start - end + 1
            width = result_end - start - first if id(array) in numbers and not is_new else 0
            bindings += [numbers.get(id(array), 0), address_of(array), first, width, may_be_out]
        bindings += [out, 0, 0, 0, 0]

        shape_at = RouteField.SIGNATURE + len(signature)
        bindings_at = shape_at + 8 * result.ndim
        self._words = np.zeros(bindings_at // 8 + len(bindings), np.int64)
        self.address = start = address_of(self._words)
        self._words[:] = [  # in RouteField's order
            *(id(self), job.address, releases_gil, out, id(result.dtype) if is_new else 0, result.ndim),
            *(start + shape_at, start + bindings_at, start + self._words.nbytes),
            *memoryview(signature).cast("q"),
            *result.shape,
            *bindings,
        ]
        constants = [array for array in inputs if id(array) not in numbers]
        identities = [value.dtype if isinstance(value, np.ndarray) else value for value in given]
        self._alive = job, constants, identities, result.dtype


class Routes:
    """The table behind one builtin. When a signature's few places are taken, one of them is overwritten."""

    def __init__(self, places: int) -> None:
        self.table = np.zeros(places + WAYS - 1, np.int64)
        self._cells = self.table.data.cast("B").cast("q")
        self._routes: list[Route | None] = [None] * len(self.table)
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
        """Records a call, if its buffers follow from its signature. Each array must be a distinct object."""
        native = _native()
        signature = native.describe(*args, **kwargs) if native else b""
        if not signature or len(buffers) > MAX_BUFFERS:
            return
        given, used = [*leaves([*args, *kwargs.values()]), *kwargs], set(map(id, buffers))
        if not all(id(value) in used or isinstance(value, _IMMUTABLE) for value in given):
            return  # an argument was converted, or could change unnoticed
        if any(isinstance(value, np.ndarray) and type(value) is not np.ndarray for value in given):
            return
        first = memoryview(signature).cast("q")[1] & (len(self.table) - WAYS)
        self._added += 1
        ways = list(enumerate(self._routes[first : first + WAYS], first))
        same = [place for place, route in ways if route and route.signature == signature]
        free = [place for place, route in ways if not route]
        place, *_ = *same, *free, first + self._added % WAYS
        self._put(place, Route(signature, given, job, buffers, in_place, releases_gil))

    def _put(self, place: int, route: Route | None) -> None:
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
    return _builtin(native.enter, (fallback, routes.table, routes)) if native else fallback


class _Native:
    def __init__(self) -> None:
        core = sys.modules.get("numpy._core._multiarray_umath") or sys.modules["numpy.core._multiarray_umath"]
        _, numpy_api = capsule_pointer(core._ARRAY_API)
        new_array = read_word(numpy_api + 8 * _NEW_FROM_DESCR)
        keep_forever(hits)
        links = Links(id(np.ndarray), new_array, pool().run_address, scratch_key(), address_of(hits))
        self.enter = _method_definition(install_forever(entry_code.enter(links)))
        self.describe = _builtin(
            _method_definition(install_forever(entry_code.describe(id(np.ndarray)))), None
        )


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
def _native() -> _Native | None:
    return _Native() if _layouts_are_as_expected() else None


def _layouts_are_as_expected() -> bool:
    """False on other interpreters, and on builds without the GIL, whose objects have a longer head."""
    if sys.implementation.name != "cpython" or object.__basicsize__ != 16:
        return False
    array, number = np.zeros((3, 5), np.float32), 1.5
    pair, items = (array, number), [array, number]

    def field(value: object, offset: int) -> int:
        return read_word(id(value) + offset)

    return (
        field(array, ObjectField.TYPE) == id(np.ndarray)
        and field(array, ArrayField.DATA) == address_of(array)
        and field(array, ArrayField.RANK) & 0xFFFF_FFFF == 2
        and field(array, ArrayField.DTYPE) == id(array.dtype)
        and field(array, ArrayField.FLAGS) & 0xFFFF_FFFF == array.flags.num
        and read_word(field(array, ArrayField.SHAPE) + 8) == 5
        and read_word(field(array, ArrayField.STRIDES)) == 20
        and field(pair, ObjectField.LENGTH) == field(items, ObjectField.LENGTH) == 2
        and field(pair, TUPLE_ITEMS) == read_word(field(items, ObjectField.LIST_ITEMS)) == id(array)
        and field(number, ObjectField.FLOAT_VALUE) == 0x3FF8 << 48
    )
