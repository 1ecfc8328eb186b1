"""Branches and loops, whose bodies are native calls of their own; and sequences and optionals.

While tracing, a sequence is a list and an empty optional is None, so they cost nothing.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..network import Network, Value
from ..stages import Flow
from ..table import Known, Shaped, Tensor, operator, rule
from .common import along, scalar_of


@rule("If")
def branch(network: Network, condition: Value, *, then_branch: Flow, else_branch: Flow) -> Sequence[Value]:
    def run(is_true: Tensor, *captured: Tensor) -> tuple[Any, ...]:
        split = len(then_branch.captured)
        return tuple(then_branch(*captured[:split]) if is_true.item() else else_branch(*captured[split:]))

    return network.between(
        len(then_branch.outputs), run, condition, *then_branch.captured, *else_branch.captured
    )


def _stacked(rows: Sequence[Any], body: Flow, place: int, axis: int = 0) -> Any:
    if rows:
        return np.stack(rows, axis)
    dtype, shape = body.declared[place]
    return np.moveaxis(np.empty((0, *shape), dtype), 0, axis if shape else 0)


@rule("Loop")
def loop(
    network: Network, most: Value | None = None, condition: Value | None = None, *initial: Value, body: Flow
) -> Sequence[Value]:
    count, stops = len(initial), condition is not None

    def run(trips: Tensor, goes_on: Tensor, *values: Tensor) -> tuple[Any, ...]:
        state, captured, rows = list(values[:count]), values[count:], []
        goes_on = np.asarray(True) if goes_on is None else goes_on
        for trip in itertools.count() if trips is None else range(trips.item()):
            if stops and not goes_on.item():
                break
            goes_on, *results = body(np.asarray(trip, np.int64), goes_on, *state, *captured)
            state = results[:count]
            rows.append(results[count:])
        places = range(len(body.outputs) - 1 - count)
        return *state, *[_stacked([row[at] for row in rows], body, 1 + count + at) for at in places]

    return network.between(len(body.outputs) - 1, run, most, condition, *initial, *body.captured)


@rule("Scan", since=9)
def scan(
    network: Network,
    *inputs: Value,
    body: Flow,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> Sequence[Value]:
    given, count = len(inputs), len(inputs) - num_scan_inputs

    def run(*values: Tensor) -> tuple[Any, ...]:
        state, captured, rows = list(values[:count]), values[given:], []
        ways: Any = itertools.zip_longest(
            values[count:given], scan_input_axes, scan_input_directions, fillvalue=0
        )
        series = [np.moveaxis(x, axis, 0)[:: -1 if is_reversed else 1] for x, axis, is_reversed in ways]
        for items in zip(*series, strict=True):
            results = body(*state, *map(np.asarray, items), *captured)
            state = results[:count]
            rows.append(results)
        ways = itertools.zip_longest(
            range(count, len(body.outputs)), scan_output_axes, scan_output_directions, fillvalue=0
        )
        return *state, *[
            _stacked([row[at] for row in rows][:: -1 if is_reversed else 1], body, at, axis)
            for at, axis, is_reversed in ways
        ]

    return network.between(len(body.outputs), run, *inputs, *body.captured)


@operator("SequenceEmpty")
def empty_sequence(*, dtype: int = 0) -> Tensor:
    return []


@operator("SequenceConstruct")
def sequence(*items: Tensor) -> Tensor:
    return list(items)


@operator("SequenceAt")
def item_at(items: Tensor, position: Known) -> Tensor:
    return items[scalar_of(position)]


@operator("SequenceLength")
def length_of(items: Shaped) -> Tensor:
    return np.array(len(items), np.int64)


@operator("SequenceInsert")
def inserted(items: Tensor, item: Tensor, position: Known = None) -> Tensor:
    place = len(items) if position is None else scalar_of(position)
    return [*items[:place], item, *items[place:]]


@operator("SequenceErase")
def erased(items: Tensor, position: Known = -1) -> Tensor:
    del (rest := list(items))[scalar_of(position)]
    return rest


@operator("SplitToSequence")
def split_up(x: Tensor, split: Known = None, *, axis: int = 0, keepdims: int = 1) -> Tensor:
    if split is None and not keepdims:
        return [x[along(axis, x.ndim, place)] for place in range(x.shape[axis])]
    edges = (
        list(itertools.accumulate(split[:-1]))
        if isinstance(split, list)
        else list(range(0, x.shape[axis], split or 1))[1:]
    )
    return np.split(x, edges, axis)


@operator("ConcatFromSequence")
def joined(items: Tensor, *, axis: int, new_axis: int = 0) -> Tensor:
    return np.stack(items, axis) if new_axis else np.concatenate(items, axis)


@operator("Optional OptionalGetElement")
def optional(x: Tensor = None, *, type: object = None) -> Tensor:
    return x


@operator("OptionalHasElement")
def has_element(x: Shaped = None) -> Tensor:
    return np.array(x is not None)
