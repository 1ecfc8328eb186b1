"""A program that was traced with `Size`s, and so serves every shape that passes its guards.

One function is written for it, which checks the guards, works out each size, and fills them in:

    def sized(given):
        s0 = given[0]
        s1 = 1536*s0
        if not (s0 > 1 and s0 <= 512): return None
        return Sized([Problem(...s0...), ...], [((1, s1), ...), ...], ...)

So a new shape costs that call, one lowering for each distinct step, and the job's words.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from .executor import Executor, Sized
from .sizes import Size, Symbols, parts_of

_NAME = re.compile(r"\bs\d+")


class _Writer:
    def __init__(self) -> None:
        self.names: dict[str, Any] = {}

    def _held(self, value: Any) -> str:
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
        items = "".join([f"{code or self._held(part)}," for code, part in zip(codes, parts, strict=True)])
        return f"({items})" if make is tuple else f"{self._held(make)}(({items}))"


def _source(symbols: Symbols, result: str) -> str:
    guards = " and ".join(symbols.guards) or "True"
    needed, lines = {*_NAME.findall(f"{guards} {result}")}, []
    for size in reversed(symbols.sizes):
        if size.name in needed:
            needed.update(_NAME.findall(size.code))
            lines.append(f"{size.name} = {size.code}")
    body = [*reversed(lines), f"if not ({guards}): return None", f"return {result}"]
    return "\n    ".join(["def sized(given):", *body])


class Template:
    def __init__(self, example: Executor, symbols: Symbols) -> None:
        """Nothing may ask about its sizes after this."""
        self.example, writer = example, _Writer()
        result = writer.code(example.sized) or "same"
        names: dict[str, Any] = writer.names | {"same": example.sized}
        exec(_source(symbols, result), names)  # it holds only numbers and these names
        self._sized: Callable[[Sequence[int]], Sized | None] = names.pop("sized")

    def instance(self, values: Sequence[int]) -> Executor | None:
        """For these values of the symbols, if it serves them."""
        try:
            sized = self._sized(values)
        except ZeroDivisionError:  # which a guard would have ruled out
            return None
        return sized and self.example.resized(sized)
