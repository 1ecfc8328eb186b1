"""Calls that differ only in their shapes and their integers, and the templates that serve them.

A family's first call is traced as it is. From then on, a number that has changed is traced as a `Size`,
and numbers that have always been equal share one.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from ...graph.executor import Executor
from ...graph.template import Template
from ...graph.views import dense_strides
from ...kernels.symbolic import Symbols
from .nesting import Nest, Static, Structure
from .tracing import Argument, Finish

MOST_TEMPLATES = 24  # after which sizes evidently gain nothing

Compile = Callable[[Nest, tuple[Argument, ...], Symbols], tuple[Executor, Finish | None]]


def _with_integers(structure: Structure, numbers: Iterator[Any]) -> Any:
    if isinstance(structure, Nest):
        return structure._replace(items=tuple([_with_integers(item, numbers) for item in structure.items]))
    return (
        Static(next(numbers)) if isinstance(structure, Static) and type(structure.value) is int else structure
    )


class Call:
    """A call's numbers, and as its `kind`, all the rest. That has its strides, unless they are dense."""

    def __init__(
        self, structure: Nest, statics: Sequence[Static], described: Sequence[Argument], dense: Sequence[bool]
    ) -> None:
        self._structure, self._arguments = structure, list(zip(described, dense, strict=True))
        integers = [static.value for static in statics if type(static.value) is int]
        self.numbers = (*integers, *[length for each in described for length in each.shape])
        self.kind: Hashable = (
            _with_integers(structure, itertools.repeat(0)) if integers else structure,
            *[
                (each.dtype, len(each.shape), is_dense or each.strides, *each[3:])
                for each, is_dense in self._arguments
            ],
        )

    def with_numbers(self, given: Sequence[Any]) -> tuple[Nest, tuple[Argument, ...]]:
        structure, described = _with_integers(self._structure, numbers := iter(given)), []
        for each, is_dense in self._arguments:
            shape = tuple(itertools.islice(numbers, len(each.shape)))
            strides = tuple([step * each.dtype.itemsize for step in dense_strides(shape)])
            described.append(each._replace(shape=shape, strides=strides if is_dense else each.strides))
        return structure, tuple(described)


class Family:
    def __init__(self) -> None:
        self.traced: list[tuple[int, ...]] = []  # the numbers of each call that no template served
        self.templates: list[tuple[Template, Finish | None]] = []

    def served(self, call: Call, compiled: Compile, exactly: bool) -> tuple[Executor, Finish | None] | None:
        """None if the call must be traced as it is. Unless it is wanted `exactly`, it may be a draft."""
        for template, finish in self.templates:
            if executor := template.instance(call.numbers, exactly):
                return executor, finish
        if not 0 < len(self.traced) <= MOST_TEMPLATES:
            return None
        symbols, shared, numbers = Symbols(call.numbers), dict[Hashable, Any](), []
        for size, history in zip(symbols.given, zip(call.numbers, *self.traced, strict=True), strict=True):
            # 0 and 1 have rules of their own. Comparing is what leaves the guards.
            varies = len({*history}) > 1 and size > 1 and size == shared.setdefault(history, size)
            numbers.append(shared[history] if varies else int(size))
        # What cannot take a size may still take an int. If the fault is the call's, that trace reports it.
        with suppress(Exception):
            executor, finish = compiled(*call.with_numbers(numbers), symbols)
            self.templates.append((Template(executor, symbols), finish))
            self.traced.append(call.numbers)
            return executor, finish
        return None
