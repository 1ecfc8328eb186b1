"""Writes the function that takes a shape's numbers, checks the guards, and fills each size into a value:

def sized(given):
    s0 = given[0]
    s1 = 1536*s0
    if not (s0 > 1 and s0 <= 512): return None
    return Sized([Problem(...s0...), ...], [((1, s1), ...), ...], ...)
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from ..kernels.symbolic import Size, Symbols, larger
from .sizes import parts_of

_V = TypeVar("_V")

_NAME = re.compile(r"\bs\d+")


class _Writer:
    def __init__(self) -> None:
        self.names: dict[str, Any] = {}

    def held(self, value: Any) -> str:
        if type(value) is int:
            return str(value)
        self.names[name := f"c{len(self.names)}"] = value
        return name

    def code(self, value: Any) -> str | None:
        """An expression that makes it anew. None if it holds no size."""
        if isinstance(value, Size):
            return value.name
        make, parts = parts_of(value)
        if not any(codes := list(map(self.code, parts))):
            return None
        items = "".join([f"{code or self.held(part)}," for code, part in zip(codes, parts, strict=True)])
        return f"({items})" if make is tuple else f"{self.held(make)}(({items}))"


def _source(symbols: Symbols, result: str) -> str:
    guards = " and ".join(symbols.guards) or "True"
    needed, lines = {*_NAME.findall(f"{guards} {result}")}, []
    for size in reversed(symbols.sizes):
        if size.name in needed:
            needed.update(_NAME.findall(code := size.code))
            lines.append(f"{size.name} = {code}")
    body = [*reversed(lines), f"if not ({guards}): return None", f"return {result}"]
    return "\n    ".join(["def sized(given, larger=max):", *body])


class Sizer(Generic[_V]):
    def __init__(self, value: _V, symbols: Symbols) -> None:
        """Nothing may ask about its sizes after this."""
        writer = _Writer()
        result = writer.code(value) or writer.held(value)
        exec(_source(symbols, result), writer.names)  # it holds only numbers and these names
        self._sized: Callable[..., _V | None] = writer.names.pop("sized")

    def filled(self, numbers: Sequence[int]) -> _V | None:
        """None unless they pass the guards."""
        try:
            return self._sized(numbers)
        except ZeroDivisionError:  # which a guard would have ruled out
            return None

    def in_terms_of(self, symbols: Symbols) -> _V | None:
        """The same value in other symbols, which take over the guards."""
        return self._sized(symbols.given, larger)
