"""Refuse work that does not fit in memory: Linux would grant the pages and kill the process later."""

import os
from pathlib import Path

_CGROUP_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def require_memory(needed: int) -> None:
    limit = memory_limit()
    if needed > limit:
        raise ValueError(f"too large: it needs {needed >> 20:,} MiB of memory, and there are {limit >> 20:,}")


def memory_limit() -> int:
    """The machine's memory, or the container's if that is less."""
    quotas = (path.read_text().strip() for path in _CGROUP_LIMITS if path.exists())
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(quota) for quota in quotas if quota != "max")])
