"""The table of operators, by name and opset.

An operator is a function written in numpy, which runs on tracers, or on plain arrays to fold constants.
Its parameters are the node's inputs, in order, and its attributes, by name. So an attribute that a later
opset made an input needs no second entry. A parameter's annotation says what the function must know of it:

    Tensor      nothing: it may be a tracer
    Known       its values, as Python's numbers and lists. If they depend on data, a native call ends first
    Shaped      only its shape and type
"""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

Tensor: TypeAlias = Any
Known: TypeAlias = Any
Shaped: TypeAlias = Any
Function = Callable[..., Any]

_F = TypeVar("_F", bound=Function)

MICROSOFT, ML = "com.microsoft", "ai.onnx.ml"
COUNT = "outputs"  # a parameter of this name gets the number of the node's outputs
# ONNX Runtime's tools write these out even when they are off, which is at 0 or less.
SWITCHES = (
    "is_packed_batching",
    "qk_output",
    "smooth_softmax",
    "transBatchA",
    "transBatchB",
    "weight_prepacked",
)


class Entry(NamedTuple):
    since: int
    function: Function
    is_rule: bool


class Declined(Exception):
    """From a rule: this node has no generated code, for the reason given."""


ENTRIES: defaultdict[tuple[str, str], list[Entry]] = defaultdict(list)  # by domain and name
KEEP_SIZES: set[Function] = set()


def _registering(names: str, since: int, domain: str, is_rule: bool) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        for name in names.split():
            ENTRIES[domain, name].append(Entry(since, function, is_rule))
        return function

    return register


def operator(names: str, since: int = 1, domain: str = "") -> Callable[[_F], _F]:
    return _registering(names, since, domain, False)


def rule(names: str, since: int = 1, domain: str = "") -> Callable[[_F], _F]:
    """For a function that runs once, at load. It gets the `Network` and then the node's `Value`s.

    It adds other nodes in this one's place, and returns their values. That is how weights are prepared.
    """
    return _registering(names, since, domain, True)


def on_sizes(function: _F) -> _F:
    """Marks one that also works on arrays of objects, which is how int64 holds a trace's `Size`s."""
    KEEP_SIZES.add(function)
    return function


@cache
def entry_for(domain: str, name: str, opset: int) -> Entry | None:
    entries = [each for each in ENTRIES.get((domain, name), ()) if each.since <= opset]
    return max(entries, key=lambda each: each.since, default=None)


def function_of(name: str, opset: int = 13) -> Function:
    """A standard operator's, for a rule to use."""
    entry = entry_for("", name, opset)
    assert entry
    return entry.function


class Signature(NamedTuple):
    positional: tuple[str, ...]  # the annotations. The last serves any further inputs, if it is variadic
    is_variadic: bool
    names: frozenset[str] | None  # None if it takes any attribute
    counts_outputs: bool

    def annotation(self, place: int) -> str:
        return self.positional[min(place, len(self.positional) - 1)]


@cache
def signature_of(function: Function) -> Signature:
    parameters = inspect.signature(function).parameters.values()
    kinds = {each.kind for each in parameters}
    return Signature(
        tuple(str(each.annotation) for each in parameters if each.kind <= each.VAR_POSITIONAL),
        inspect.Parameter.VAR_POSITIONAL in kinds,
        None if inspect.Parameter.VAR_KEYWORD in kinds else frozenset(each.name for each in parameters),
        any(each.name == COUNT for each in parameters),
    )
