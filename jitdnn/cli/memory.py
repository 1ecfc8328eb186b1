"""Refuse work that does not fit in memory: Linux would grant the pages and kill the process later."""

import os

from jitdnn.runtime import cgroups


def require_memory(needed: int) -> None:
    limit = memory_limit()
    if needed > limit:
        raise ValueError(f"too large: it needs {needed >> 20:,} MiB of memory, and there are {limit >> 20:,}")


def memory_limit() -> int:
    """The machine's memory, or the container's if that is less."""
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *cgroups.memory_limits()])
