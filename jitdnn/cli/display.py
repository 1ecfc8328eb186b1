"""Tables and progress bars. rich is slow to import, so only the commands that draw load it."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.console import Console

_Item = TypeVar("_Item")

_UNLIMITED_WIDTH = 10_000


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]], numeric: Collection[str] = ()) -> None:
    """Print rows under their headers; the `numeric` columns are set right and never wrapped."""
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers:
        if header in numeric:
            table.add_column(header, justify="right", no_wrap=True)
        else:
            table.add_column(header, overflow="fold")
    for row in rows:
        table.add_row(*row)
    # A file or a pipe gets one line per row, however long.
    _console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH).print(table)


@contextmanager
def progress(items: Sequence[_Item], description: str) -> Iterator[Iterable[_Item]]:
    """The items, with a bar on stderr that follows their use, if stderr is a terminal."""
    if not sys.stderr.isatty():  # a disabled bar still writes a blank line, in some versions of rich
        yield items
        return
    from rich.progress import MofNCompleteColumn, Progress

    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=_console(stderr=True),
        auto_refresh=False,  # a thread that redraws would disturb the timings
        transient=True,
        redirect_stdout=False,
    ) as bar:
        yield bar.track(items, description=description)


def is_narrow_terminal(columns: int) -> bool:
    return sys.stdout.isatty() and _console().width < columns


def duration(seconds: float) -> str:
    for unit, size in (("ns", 1e-9), ("us", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.2f} s"


def _console(stderr: bool = False, width: int | None = None) -> Console:
    from rich.console import Console

    # Cells hold users' names, in which "[red]" and ":cat:" are just text.
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)
