"""A model in the disk cache. A process that repeats an earlier one's first calls neither reads nor traces it.

    entry       key                                     holds
    spans       the file's bytes, the options           where its external data lies
    source      the file's bytes, the external data     the interface; and those bytes, for other shapes
    weights     all of those                            the constants of the first call that was stored
    call        and the layouts of each call so far     a `Snapshot`, and any other constants

The program for a new shape depends on the shapes before it (see `families`), and so may its last bits. That
is why a call's key has them all, and why they are traced again once the model must be read after all.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..._late import late_import
from ...ops.disk import key_of
from ...ops.machine import machine
from ...runtime import log
from ...runtime.runnable import Array, Runnable, Snapshot, dtype_named
from ...runtime.store import Entry, Store, most_bytes
from .interface import Input, Interface, ModelMetadata, NodeArg
from .source import Source, Span

if TYPE_CHECKING:
    from ..numpy.jitted import Jitted
    from .stages import Flow

MOST_CALLS = 4  # with different layouts, that a process may store
Signature = tuple[Any, ...]  # the number of threads, and each input's dtype, shape, strides and writeability


def largest_source() -> int:
    """Its weights must fit beside it, and they grow when they are packed."""
    return most_bytes() * 2 // 5


class _Call(NamedTuple):
    runnable: Runnable
    inputs: Sequence[int]  # the places of those of the model's that it takes
    outputs: Sequence[int]  # for each of the model's, a place among its results


class Shelf:
    """One model's entries."""

    def __init__(self, store: Store, options: Mapping[str, object]) -> None:
        """Raises TypeError if an option is no plain value."""
        self._store, self._digest = store, store.digester.of
        installed = os.stat(getattr(find_spec("onnx"), "origin", None) or os.curdir)  # it expands functions
        self._options = key_of(*options.items(), installed.st_size, installed.st_mtime)
        self._digests: list[str] = []  # of the file, and of each span
        self._spans: list[Span] = []
        self._copy: Entry | None = None
        self._size = 0

    def _key(self, entry: str, *more: object) -> str:
        return key_of(entry, *self._digests, self._options, *more)

    def find(self, source: Source) -> Interface | None:
        try:
            if not (own := source.digest(self._store.digester)):
                return None
            if not (spans := self._store.read(key_of("spans", own, self._options))):
                return None
            self._spans = [Span(*each) for each in spans.record]
            others = [source.digest(self._store.digester, each) for each in self._spans]
        except (OSError, ValueError):  # reading the model will say what is wrong
            return None
        self._digests = [own, *map(str, others)]
        # A model that came from no file has nothing else to fall back on.
        if not ((source.is_file or self._copy_is_whole()) and self._has_copy()):
            return None
        assert self._copy
        inputs, outputs, metadata = self._copy.record
        return Interface(
            [Input(NodeArg(*declared), dtype_named(name), has_rank) for declared, name, has_rank in inputs],
            [NodeArg(*each) for each in outputs],
            ModelMetadata(*metadata),
        )

    def _has_copy(self) -> bool:
        """While it is mapped, it outlasts both the model's file and its own entry."""
        self._copy = self._store.read(key_of("source", *self._digests))
        self._size = len(self._copy.body) if self._copy else 0
        return bool(self._copy)

    def _copy_is_whole(self) -> bool:
        """With a mapping of its own, whose pages are then let go."""
        copy = self._store.read(key_of("source", *self._digests))
        return bool(copy and copy.part(self._digests[0]))

    def keep(self, source: Source, interface: Interface) -> bool:
        """Just the bytes that were read, whatever has become of the files since. False if it cannot."""
        if (contents := source.all_read()) is None:
            return False
        self._digests = list(map(self._digest, contents))
        if not self._has_copy():
            inputs = [
                (each.declared, getattr(each.dtype, "name", ""), each.has_rank) for each in interface.inputs
            ]
            parts = dict(zip(self._digests, contents, strict=True))
            self._store.write(key_of("source", *self._digests), [inputs, *interface[1:]], parts)
        self._store.write(key_of("spans", self._digests[0], self._options), list(source.spans), {})
        self._copy, self._size = None, sum(map(len, contents))
        return True

    def source(self, path: Path | None) -> Source:
        """The model as it was when it was found."""
        assert self._copy
        contents = [each for each in map(self._copy.part, self._digests) if each is not None]
        is_whole = len(contents) == len(self._digests)
        if path and not is_whole and path.is_file():
            with contextlib.suppress(OSError, ValueError):
                files = Source(path)
                contents = [files.content(), *[files.external(each).data for each in self._spans]]
                is_whole = list(map(self._digest, contents)) == self._digests
        if is_whole:
            return Source.held(path, contents[0], dict(zip(self._spans, contents[1:], strict=True)))
        raise ValueError("the model's file has changed since it was loaded, and its cached copy is spoiled")

    def let_go(self) -> None:
        self._copy = None

    def find_call(self, history: Sequence[Signature], known: dict[str, memoryview]) -> _Call | None:
        """`known` are the parts that earlier calls have mapped and checked. This adds its own."""
        if not (entry := self._store.read(self._call_key(history))):
            return None
        record, codes, constants, inputs, outputs = entry.record
        wanted = [each for each in (*codes, *constants) if each not in known]
        weights = self._store.read(self._key("weights")) if {*wanted} - entry.places.keys() else None
        for digest in dict.fromkeys(wanted):
            if (part := (entry if digest in entry.places else weights or entry).part(digest)) is None:
                return None
            known[digest] = part
        snapshot = Snapshot(record, [known[each] for each in codes], [known[each] for each in constants])
        log.write("create", f"a model's {len(codes)} kernels and its weights, from the disk cache")
        return _Call(snapshot.runnable(), inputs, outputs)

    def keep_call(self, history: Sequence[Signature], snapshot: Snapshot, *places: Sequence[int]) -> None:
        if not self._store.is_writable or self._size + sum(map(len, snapshot.constants)) > most_bytes():
            return
        codes, constants = (list(map(self._digest, each)) for each in snapshot[1:])
        own = dict(zip(constants, snapshot.constants, strict=True))
        if weights := self._store.read(self._key("weights")):
            own = {digest: part for digest, part in own.items() if digest not in weights.places}
        else:
            self._store.write(self._key("weights"), None, own)
            own = {}
        record = [snapshot.record, codes, constants, *places]
        self._store.write(
            self._call_key(history), record, {**own, **dict(zip(codes, snapshot.codes, strict=True))}
        )

    def _call_key(self, history: Sequence[Signature]) -> str:
        return self._key("call", *[(n, *[(own[0].name, *own[1:]) for own in each]) for n, *each in history])


def only_call(flow: Flow, interface: Interface) -> tuple[Jitted, list[int], list[int]] | None:
    """If the model is one native call on arrays: that, and the places that a `_Call` has."""
    takes_arrays = all(
        each.is_tensor
        and each.dtype is not None
        and (each.dtype.kind in "biuf" or each.dtype.name == "bfloat16")
        for each in interface.inputs
    )
    call = flow.only_call
    return call if call and takes_arrays and not flow.borrowed and call[0]._runs_here else None


def _stand_in(
    dtype: np.dtype[Any], shape: Sequence[int], strides: Sequence[int], is_writeable: bool
) -> Array:
    spans = [max(length - 1, 0) * stride for length, stride in zip(shape, strides, strict=True)]
    memory = np.empty(sum(map(abs, spans)) + dtype.itemsize, np.uint8)
    array: Array = np.ndarray(shape, dtype, memory, -sum(min(each, 0) for each in spans), strides)
    array.flags.writeable = is_writeable
    return array


class CachedFlow:
    """It is called as a `Flow` is. It holds either the stored calls or the model itself, and never both."""

    def __init__(
        self, shelf: Shelf, interface: Interface, flow: Flow | None, read: Callable[[], Flow]
    ) -> None:
        self._shelf, self._interface, self._flow, self._read = shelf, interface, flow, read
        self._calls: dict[Hashable, _Call] = {}
        self._parts: dict[str, memoryview] = {}
        self._history: dict[Signature, bool] = {}  # in order, with whether the call is yet to be stored

    def __call__(self, *arrays: Array) -> list[Any]:
        threads = machine().threads
        signature = (threads, *[(x.dtype, x.shape, x.strides, x.flags.writeable) for x in arrays])
        if call := self._calls.get(signature) or (not self._flow and self._found(signature)):
            results = call.runnable.run([arrays[at] for at in call.inputs])
            return [results[at] for at in call.outputs]
        flow = self._flow or self.flow()
        if len(self._history) < MOST_CALLS:
            self._history.setdefault(signature, True)
        results = flow(*arrays)
        if self._history.get(signature):
            self._history[signature] = False
            self._keep(signature, flow, arrays, results)
        return results

    def _found(self, signature: Signature) -> _Call | None:
        with late_import:  # which a fork waits for
            if self._flow or signature in self._calls:
                return self._calls.get(signature)
            if call := self._shelf.find_call([*self._history, signature], self._parts):
                self._history[signature], self._calls[signature] = False, call
            return call

    def flow(self) -> Flow:
        """The model itself, as it would be had it run the calls so far."""
        with late_import:
            if not self._flow:
                self._calls, self._parts = {}, {}
                flow = self._read()
                if call := only_call(flow, self._interface):
                    for threads, *layouts in self._history:
                        call[0]._trace_for([_stand_in(*layouts[at]) for at in call[1]], threads)
                self._flow = flow
                self._shelf.let_go()
            return self._flow

    def _keep(
        self, signature: Signature, flow: Flow, arrays: Sequence[Array], results: Sequence[Any]
    ) -> None:
        if (call := only_call(flow, self._interface)) and all(type(each) is np.ndarray for each in results):
            (jitted, inputs, outputs), history = call, list(self._history)
            if snapshot := jitted._snapshot([arrays[at] for at in inputs], signature[0]):
                self._shelf.keep_call(history[: history.index(signature) + 1], snapshot, inputs, outputs)
