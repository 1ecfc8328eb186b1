"""Refuse work that does not fit in memory: Linux would grant the pages and kill the process later."""

import mmap
import sys

from jitdnn.runtime.host import system


def require_memory(needed: int) -> None:
    limit = memory_limit()
    if needed > limit:
        raise ValueError(f"too large: it needs {needed >> 20:,} MiB of memory, and there are {limit >> 20:,}")


def memory_limit() -> int:
    """The machine's memory, or the container's if that is less."""
    return system.memory_limit()


def untouched_pages(size: int, is_writable: bool) -> mmap.mmap:
    """Zeros. Windows counts them all against its limit; other systems count only writable ones."""
    if sys.platform == "win32":
        return mmap.mmap(-1, size)
    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ | mmap.PROT_WRITE * is_writable)
