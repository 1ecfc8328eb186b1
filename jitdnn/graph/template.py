"""A program that was traced with `Size`s, and so serves every shape that passes its guards.

An exact plan for a new shape takes one lowering for each distinct step, which can take longer than running
it. So a shape first gets a draft (see `draft`), whose steps were lowered once for all shapes.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from ..kernels.symbolic import Symbols
from .draft import Draft
from .executor import Executor
from .sizer import Sizer

_MOST_DRAFTS = 6


class Template:
    def __init__(self, example: Executor, symbols: Symbols) -> None:
        """Nothing may ask about its sizes after this."""
        self._example, self._sizer, self._drafts = example, Sizer(example.sized, symbols), list[Draft]()
        self._misses = 0
        self._add_draft([size.value for size in symbols.given])

    def instance(self, numbers: Sequence[int], exactly: bool) -> Executor | None:
        """For these values of the symbols, if it serves them."""
        for draft in () if exactly else self._drafts:
            if executor := draft.instance(numbers):
                return executor
        if not (sized := self._sizer.filled(numbers)):
            return None
        if not exactly:
            self._misses += 1
            if self._misses > 1 and self._misses.bit_count() == 1:  # ever more seldom, as a draft is costly
                self._add_draft(numbers)
        return self._example.resized(sized)

    def _add_draft(self, numbers: Sequence[int]) -> None:
        with suppress(Exception):  # what cannot take a size may still take an int
            if draft := Draft.made(self._example, self._sizer, numbers):
                self._drafts = [draft, *self._drafts][:_MOST_DRAFTS]
