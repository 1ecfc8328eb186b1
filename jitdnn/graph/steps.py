"""What fusion turns nodes into: Ops, with the views that they read and write."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, NoReturn

from ..ops.op import Op
from .nodes import Source
from .views import View


class Step(NamedTuple):
    op: Op | Callable[[], NoReturn]  # or what a check calls when it fails
    reads: tuple[View, ...]
    writes: tuple[View, ...]
    sources: tuple[Source, ...]
    position: int  # in the graph's list, of the last node that it computes
