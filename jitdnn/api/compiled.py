"""What `plan` knows of whole programs. It stands alone, so that a cached model imports no primitive."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..ops.plan import Plan


class Compiled:
    """The base of whole programs, which make their own plans."""

    __slots__ = ()

    def _plan(self, /, *args: Any, **kwargs: Any) -> Plan:
        raise NotImplementedError
