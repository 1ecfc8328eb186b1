"""From a function and its arguments to a graph, and from that graph's results to the call's own."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...graph.nodes import Graph
from ...graph.views import View
from ...kernels.symbolic import Size
from ...reference.cast import Array, type_of
from ..jit import TraceError
from .nesting import LEAF, Flattening, Nest, Structure, rebuilt
from .trace import Trace, active, refusal
from .tracer import Flavour, Memory, Tracer
from .values import lift, stored

Finish = Callable[..., Any]

_CONVERSIONS: dict[Flavour, Callable[[Array], Any]] = {
    Flavour.ARRAY: lambda array: array,
    Flavour.SCALAR: lambda array: array[()],
    Flavour.FLOAT: float,
}


class Argument(NamedTuple):
    """All that a trace may depend on."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_writeable: bool
    flavour: Flavour
    shares: tuple[int, int] | None = None  # the memory of that earlier argument, from so many elements on


def graph_of(
    function: Callable[..., Any], structure: Nest, arguments: Sequence[Argument], trace: Trace
) -> tuple[Graph, Finish | None]:
    """The function that comes with it makes the call's result. None if that is just the one array."""
    tracers: list[Tracer] = []
    for number, (dtype, shape, strides, is_writeable, flavour, shares) in enumerate(arguments):
        memory = (
            tracers[shares[0]]._memory
            if shares
            else Memory(trace.builder.input(number, type_of(dtype)), trace)
        )
        axes = zip(shape, [stride // dtype.itemsize for stride in strides], strict=True)
        view = View.of(memory.node).with_axes(axes, shares[1] if shares else 0)
        tracers.append(Tracer(memory, view, dtype, flavour, is_writeable))
    outer = active.set(trace)
    try:
        args, names, values = rebuilt(structure, iter(tracers))
        returned = function(*args, **dict(zip(names, values, strict=True)))
        flattening = Flattening(lambda value: isinstance(value, Tracer | np.ndarray))
        shape_of_result, results = flattening.structure(returned), list(map(lift, flattening.leaves))
        for static in flattening.statics:
            if isinstance(static.value, Size):
                raise refusal("a result that is a size", "Return it in an array.")
            if _hides_a_tracer(static.value):
                raise refusal(
                    f"a result inside a {type(static.value).__name__}", "Return a tuple, a list or a dict."
                )
        trace.builder.graph.results = list(map(stored, results))
    except (ValueError, IndexError) as error:  # numpy puts its own in front, as when it sets an element
        if isinstance(cause := error.__cause__ or error.__context__, TraceError):
            raise cause from None
        raise
    finally:
        active.reset(outer)
    return trace.builder.graph, _finish(shape_of_result, [each._flavour for each in results])


def _hides_a_tracer(value: object) -> bool:
    """An iterator may make one later, and would be spent by the second call."""
    parts = *getattr(value, "__dict__", {}).values(), *gc.get_referents(value)
    return isinstance(value, Iterator) or any(isinstance(each, Tracer) for each in parts)


def _finish(structure: Structure, flavours: Sequence[Flavour]) -> Finish | None:
    conversions, are_arrays = [_CONVERSIONS[each] for each in flavours], {*flavours} <= {Flavour.ARRAY}
    if structure is LEAF:
        return None if are_arrays else lambda array: conversions[0](array)
    if are_arrays and structure == Nest(tuple, None, (LEAF,) * len(flavours)):
        return lambda *arrays: arrays
    return lambda *arrays: rebuilt(
        structure, (convert(each) for convert, each in zip(conversions, arrays, strict=True))
    )
